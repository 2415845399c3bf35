"""The life of regressions in a world where each build's time is known."""

import math
from dataclasses import replace
from itertools import count, pairwise

import pytest

from tests.support.samples import change, record
from torchtrend import formatting
from torchtrend.model.builds import Build, KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.links import Edge
from torchtrend.model.measurements import Failure
from torchtrend.model.programs import ProgramRun
from torchtrend.model.regressions import Check
from torchtrend.model.results import ResultCheck
from torchtrend.stats.comparisons import compare
from torchtrend.tracking.chains import Chain
from torchtrend.tracking.observations import observe
from torchtrend.tracking.regression_rules import Past, Review, Unmeasured

NIGHT = "2.9.0.dev2026010"


class World:
    def __init__(self, times, results=None):
        """A time of None is a failure."""
        self.times, self.results = times, results or {}
        self.builds = {v: KnownBuild(n, v, None, Build(v, v)) for n, v in enumerate(times)}
        self.tracked, self.links, self.measured, self.checked = [], [], set(), []
        self.ids = count(1)
        self.spoil = lambda check: check

    def measure(self, one, other, times):
        records = [record(times[name] or 1, build=name) for name in (one, other)]
        for found in records:
            if times[found.measurement.build] is None:
                found.measurement.timing, found.measurement.failure = None, Failure("error", "No")
        same = self.results.get(one) == self.results.get(other)
        records[0].measurement.results[other] = ResultCheck("identical" if same else "changed")
        found = compare(Case("case"), *records, 0.05)
        self.measured |= {one, other}
        if found.ratio:
            ids = self.builds[one].id, self.builds[other].id
            self.links.append(Edge(*ids, math.log(found.ratio), 0.01, 0.01))
        return found

    def past(self):
        builds = sorted((self.builds[name] for name in self.measured), key=lambda b: b.order)
        chain = Chain([build.id for build in builds], self.links)
        return Past(chain, [build for build in builds if self.times[build.name]])

    def run(self, *names, seeming=None, pairs=None):
        """The news. `seeming` is what this run alone takes the times to be."""
        seen = [
            observe(
                self.measure(a, b, self.times | (seeming or {})),
                self.builds[a],
                self.builds[b],
                0.05,
            )
            for a, b in pairs or pairwise(names)
        ]
        checks = {}
        while True:
            tracked = [replace(regression) for regression in self.tracked]
            try:
                self.happened = Review(
                    tracked, list(filter(None, seen)), 0.05, checks, self.past
                ).run()
            except Unmeasured as lacking:
                one, other = lacking.pair
                self.checked.append((one.name, other.name))
                check = Check(0, self.measure(one.name, other.name, self.times))
                checks.setdefault((one.id, other.id), []).append(self.spoil(check))
            else:
                self.tracked = [
                    replace(regression, id=regression.id or next(self.ids))
                    for regression in tracked
                ]
                return [event.news for event in self.happened if event.news]

    @property
    def known(self):
        return [
            (one.kind, one.baseline.name, one.candidate.name, one.fixed_in and one.fixed_in.name)
            for one in self.tracked
        ]


def test_a_slowdown_opens_only_once_a_check_confirms_it():
    world = World({"2.6": 1, "2.7": 1, "2.8": 2})
    assert world.run("2.6", "2.7", seeming={"2.7": 2}) == [] and world.checked == [("2.6", "2.7")]
    assert world.run("2.7", "2.8") == ["new"]
    assert world.known == [("slower", "2.7", "2.8", None)]


@pytest.mark.parametrize("again", [("2.7", "2.8"), ("2.8", "2.7"), ("2.6", "2.9"), ("2.6", "2.8")])
def test_the_same_change_seen_again_is_no_news_and_costs_no_check(again):
    world = World({"2.6": 1, "2.7": 1, "2.8": 2, "2.9": 2})
    world.run("2.7", "2.8")
    assert world.run(*again) == [] and len(world.checked) == 1
    assert [regression.seen for regression in world.tracked] == [2]


def test_a_run_that_puts_the_newer_build_first_finds_the_same():
    world = World({"2.6": 1, "2.7": 2, "2.8": None})
    assert world.run("2.8", "2.7", "2.6") == ["new", "new"]
    assert world.known == [("slower", "2.6", "2.7", None), ("broken", "2.7", "2.8", None)]


def test_a_newer_build_that_is_faster_or_another_variant_is_no_regression():
    world = World({"2.6": 2, "2.7": 1, "2.7+cpu": 3})
    assert world.run("2.7", "2.6") == world.run("2.7", "2.7+cpu") == world.checked == []


@pytest.mark.parametrize(("between", "news"), [(1, "new"), (2, "worsened")])
def test_within_one_run_a_step_is_on_top_only_of_what_has_not_been_fixed(between, news):
    world = World({"2.6": 1, "2.7": 2, "2.8": between, "2.9": 4})
    assert world.run("2.6", "2.7", "2.8", "2.9")[-1] == news
    assert any("on top" in formatting.development(one) for one in world.happened) == (
        news == "worsened"
    )


def test_a_narrower_run_moves_the_regression_to_its_step():
    world = World({"2.6": 1, "2.7": 1, "2.8": 2, "2.9": 2})
    world.run("2.6", "2.9")
    assert world.run("2.6", "2.7", "2.8", "2.9") == []
    assert world.known == [("slower", "2.7", "2.8", None)]


@pytest.mark.parametrize("pair", [("2.8", "2.9"), ("2.6", "2.9")])
def test_a_second_slowdown_on_top_of_an_open_one_worsens_it(pair):
    world = World({"2.6": 1, "2.7": 2, "2.8": 2, "2.9": 4})
    world.run("2.6", "2.7")
    assert world.run(*pair) == ["worsened"]
    assert [regression.candidate.name for regression in world.tracked] == ["2.7", "2.9"]
    assert world.run(*pair) == []


def test_a_known_range_that_only_overlaps_does_not_hide_a_new_step():
    world = World({"2.6": 1, "2.7": 2, "2.8": 2, "2.9": 4})
    world.run("2.6", "2.8")
    assert world.run("2.7", "2.9") == ["worsened"]
    assert world.known[1] == ("slower", "2.8", "2.9", None)


def test_a_step_that_has_grown_opens_an_ignored_regression_again():
    world = World({"2.6": 1, "2.7": 1.2})
    world.run("2.6", "2.7")
    world.tracked[0].state, world.times["2.7"] = "ignored", 3
    assert world.run("2.6", "2.7") == ["worsened"]
    assert [regression.state for regression in world.tracked] == ["open"]


@pytest.mark.parametrize(
    ("kind", "time", "result"), [("slower", 2, None), ("broken", None, None), ("differs", 1, "odd")]
)
def test_it_closes_when_a_later_release_recovers_and_can_come_back(kind, time, result):
    bad = ["2.6", "2.7", "2.9"]
    times = dict.fromkeys(["2.5", "2.8"], 1) | dict.fromkeys(bad, time)
    world = World(times, dict.fromkeys(bad, result))
    news = [world.run(*pair) for pair in pairwise(sorted(times))]
    assert news == [["new"], [], ["fixed"], ["new"]]
    assert world.known == [(kind, "2.5", "2.6", "2.8"), (kind, "2.8", "2.9", None)]
    assert world.run("2.5", "2.6") == [] and world.tracked[0].state == "fixed"


def test_half_a_recovery_closes_nothing():
    world = World({"2.6": 1, "2.7": 4, "2.8": 1.3})
    assert world.run("2.6", "2.7", "2.8") == ["new"] and world.tracked[0].state == "open"


def test_a_regression_found_late_is_closed_by_what_was_measured_before():
    world = World({"2.6": 1, "2.7": 2, "2.8": 1})
    world.run("2.7", "2.8")
    world.run("2.6", "2.7")
    assert world.known == [("slower", "2.6", "2.7", "2.8")]


def test_a_nightlys_recovery_is_noted_once_and_closes_nothing_that_releases_have():
    world = World({"2.7": 1, "2.8": 2, f"{NIGHT}1": 1, f"{NIGHT}2": 1, "2.9": 1})
    world.run("2.7", "2.8")
    assert world.run("2.8", f"{NIGHT}1") == [] and world.happened[0].what == "recovering"
    assert world.run("2.8", f"{NIGHT}2") == world.happened == []
    assert world.tracked[0].state == "open" and world.run("2.8", "2.9") == ["fixed"]


@pytest.mark.parametrize(
    ("later", "time", "news"), [(f"{NIGHT}4", 1, "fixed"), ("2.9", 2, "worsened")]
)
def test_a_nightlys_regression_is_told_once_until_it_goes_or_is_released(later, time, news):
    world = World({"2.8": 1, f"{NIGHT}1": 1, f"{NIGHT}2": 2, f"{NIGHT}3": 2, later: time})
    nights = pairwise([f"{NIGHT}1", f"{NIGHT}2", f"{NIGHT}3", later])
    told = [world.run(pairs=[("2.8", new), (old, new)]) for old, new in nights]
    assert told == [["new"], [], [news]] and len(world.tracked) == 1
    assert world.tracked[0].baseline.name == f"{NIGHT}1"


def test_small_steps_that_add_up_are_reported_once():
    world = World({f"2.{n}": 1.02**n for n in range(5)})
    assert [world.run(*pair) for pair in pairwise(world.times)] == [[], [], ["new"], []]
    assert world.known == [("slower", "2.0", "2.3", None)] and world.tracked[0].gradual


def test_a_slowdown_does_not_hide_behind_a_release_that_fails():
    world = World({"2.6": 1, "2.7": None, "2.8": 2})
    assert [world.run(*pair) for pair in pairwise(world.times)] == [["new"], ["fixed", "new"]]
    assert world.known[1] == ("slower", "2.6", "2.8", None) and not world.tracked[1].gradual


def test_one_step_that_no_run_could_call_is_not_taken_for_many_small_ones():
    world = World({"2.6": 1, "2.7": 8, "2.8": 8})
    world.measure("2.6", "2.7", world.times)
    assert world.run("2.7", "2.8") == ["new"]
    assert world.known == [("slower", "2.6", "2.7", None)] and not world.tracked[0].gradual


def test_a_large_change_that_a_budget_left_unsure_is_worth_a_check():
    found = compare(Case("case"), record(1, rounds=4), record(8, build="b", rounds=4), 0.05)
    seen = observe(found, *World({"2.6": 1, "2.7": 8}).builds.values(), 0.05)
    assert (found.time.verdict, seen.kinds) == ("unsure", ("slower",))


def with_time(check, **fields):
    time = replace(check.comparison.time, **fields)
    return Check(0, replace(check.comparison, changes={"time": time}))


def unsure(check):
    return with_time(check, verdict="unsure", low=-0.1)


@pytest.mark.parametrize("spoilt", [unsure, lambda check: None])
@pytest.mark.parametrize(("times", "news"), [(2, ["new"]), (3, [])])
def test_a_check_that_fails_or_is_unsure_refutes_nothing_and_is_repeated(spoilt, times, news):
    world = World({"2.7": 1, "2.8": 2})
    world.spoil = lambda check: spoilt(check) if len(world.checked) <= times else check
    assert world.run("2.7", "2.8") == news and len(world.checked) == 3


def test_only_an_interval_wholly_below_the_threshold_closes_a_regression():
    world = World({"2.7": 1, "2.8": 1.2, "2.9": 1})
    world.run("2.7", "2.8")
    world.spoil = lambda check: with_time(check, high=0.06)
    assert world.run("2.8", "2.9") == []
    world.spoil = lambda check: check
    assert world.run("2.8", "2.9") == ["fixed"]


def test_an_unsure_slowdown_is_suspected_in_either_order_of_the_builds():
    old, new = record(1.0, rounds=4), record(8.0, build="b", rounds=4)
    builds = list(World({"2.7": 1, "2.8": 8}).builds.values())
    forwards = observe(compare(Case("case"), old, new, 0.05), *builds, 0.05)
    backwards = observe(compare(Case("case"), new, old, 0.05), *builds[::-1], 0.05)
    assert forwards.kinds == backwards.kinds == ("slower",)
    assert forwards.comparison.low == pytest.approx(backwards.comparison.low)


class ProgramWorld(World):
    """All of a program's time is in its ten steps, on which the first run may have no verdict."""

    def measure(self, one, other, times):
        found = super().measure(one, other, times)
        verdict = "unsure" if self.undecided and not self.checked else found.time.verdict
        step = change("step", verdict, *(seconds / 10 for seconds in found.seconds))
        changes = found.changes | {"step": step}
        return replace(found, changes=changes, program=ProgramRun("", "optimizer", 10))


@pytest.mark.parametrize("undecided", [False, True])
def test_a_slow_program_has_one_regression(undecided):
    world = ProgramWorld({"2.6": 1, "2.7": 2, "2.8": 2})
    world.undecided = undecided
    assert [world.run(*pair) for pair in pairwise(world.times)] == [["new"], []]
    assert world.known == [("step", "2.6", "2.7", None)]


def slow_program(times):
    world = ProgramWorld(times)
    world.undecided = False
    return world


def test_a_second_slowdown_of_a_program_is_found_beside_a_known_one():
    world = slow_program({"2.6": 1, "2.7": 1.2, "2.8": 3})
    world.run("2.6", "2.7")
    assert world.run("2.6", "2.8") == ["worsened"]
    assert world.known == [("step", "2.6", "2.7", None), ("step", "2.7", "2.8", None)]


def test_a_slowdown_of_a_program_that_grows_is_news():
    world = slow_program({"2.6": 1, "2.7": 1.2})
    world.run("2.6", "2.7")
    world.times["2.7"] = 3
    assert world.run("2.6", "2.7") == ["worsened"] and len(world.known) == 1


def test_a_slowdown_of_a_program_is_not_narrowed_to_a_small_part_of_it():
    world = slow_program({"2.6": 1, "2.7": 1.2, "2.8": 3})
    world.run("2.6", "2.8")
    world.run("2.6", "2.7")
    assert world.known == [("step", "2.6", "2.8", None)]
