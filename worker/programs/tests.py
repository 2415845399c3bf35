"""A project's tests as cases. In a round each build has one pytest, and they take turns at each."""

import math
import random
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torchtrend import formatting
from torchtrend.diagnosis import causes
from torchtrend.diagnosis.op_changes import Pair
from torchtrend.errors import TorchtrendError
from torchtrend.limits import MAX_TESTS
from torchtrend.model.cases import Case
from torchtrend.model.causes import OpCall, OpChange
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Failure, Profile, Sample, Survey
from torchtrend.model.programs import ProgramRun
from torchtrend.sandbox.plan import Refusal
from torchtrend.stats import schedule
from torchtrend.worker.explaining import minimal
from torchtrend.worker.measuring.failures import failure_of_case
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.profiling import HIDDEN_SECONDS
from torchtrend.worker.programs import profiling
from torchtrend.worker.programs.blame import Blame, Suspect
from torchtrend.worker.programs.launcher import Lane, Launcher
from torchtrend.worker.programs.needs import Needs, without_torch
from torchtrend.worker.programs.running import Running
from torchtrend.worker.programs.turns import in_groups

PLUGIN = "torchtrend.worker.probe.program.pytest_plugin"
BLOCK_SECONDS, LEAD_IN_BELOW_SECONDS = 0.002, 0.01
TURN_SECONDS, MOST_BLOCKS = 0.3, 24  # of a test in a round, with its fixtures
NAMED_SKIPS = 3
COLLECTING = ""  # stands for a test's name while pytest imports the files


class Tests:
    def __init__(self, launcher: Launcher, results: JobResults) -> None:
        self.needs = Needs()
        self._launcher, self._results, self._bench = launcher, results, launcher.bench
        self._call_seconds: dict[str, float] = {}  # by test, in its slowest build
        self._block_seconds: dict[str, float] = {}  # the same, with its fixtures
        self._test_ids: dict[str, str] = {}  # by the case's name, which holds no secret
        self._chosen = [case.variant for case in results.cases if case.variant]
        self._all = len(self._chosen) < len(results.cases)
        self._blame = Blame(launcher.has_network)
        self._collecting: dict[str, list[Refusal]] = {}  # by build, what was refused meanwhile
        self._failures: list[tuple[Case, Suspect]] = []  # not yet blamed
        self._doubts: dict[str, str | None] = {}  # by build

    def first_runs(self, lane: Lane) -> None:
        """Each build alone runs each test twice: the first call is not like the later ones."""
        try:
            collected = {build: self._first_run(lane, build) for build in self._results.builds}
        finally:  # a run that is cancelled keeps its results too
            self._lay_blame()
        tests = dict.fromkeys([*self._chosen, *(t for its, _ in collected.values() for t in its)])
        if not tests:
            for build, (_, uncollected) in collected.items():
                for failure in uncollected.values():
                    why = self._blame.on_sandbox(
                        Suspect(COLLECTING, build, failure, self._collecting[build])
                    )
                    ending = f"{why or failure.reason}\n{failure.traceback}"
                    raise TorchtrendError(f"pytest found no test to run. {ending}".strip())
            raise TorchtrendError("pytest found no test to run.")
        files = {test.partition("::")[0] for test in tests}
        broken = {  # a file that no build can collect is a case without a comparison
            file: None
            for _, its in collected.values()
            for file, failure in its.items()
            if file and file not in files and failure.verdict == "error" and self._all
        }
        cases = [self._case(test) for test in tests | broken]
        for case in cases:
            for build, (its, uncollected) in collected.items():
                measurement = self._results.change(case, build)
                command = shlex.join(["pytest", case.name])
                measurement.program = ProgramRun(command, doubt=self._doubts.get(build))
                if case.name not in its:
                    measurement.failure = failure = _why_missing(case.name, uncollected)
                    suspect = Suspect(COLLECTING, build, failure, self._collecting[build])
                    self._failures.append((case, suspect))
        self._lay_blame()
        self._bench.notes += [*self._blame.notes(), *self._launcher.kept.notes()]
        skipped = [case for case in cases if self._all and self._is_skipped(case)]
        self._results.cases[:] = [case for case in cases if case not in skipped] or cases
        if 0 < len(skipped) < len(cases):
            names = ", ".join(case.name for case in skipped[:NAMED_SKIPS])
            count = formatting.count(len(skipped), "test")
            self._bench.notes.append(f"Every build skipped {count}, such as {names}.")

    def _first_run(self, lane: Lane, build: str) -> tuple[list[str], dict[str, Failure]]:
        """The tests that the build has, and by file why it lacks others."""
        done: list[str] = []
        while True:  # a test that ends the process must not hide the rest
            with self._started(lane, [build]) as runs:
                run = runs[build]
                self._collecting[build] = run.sandbox.take_refusals()
                if run.gate is None:
                    return done, {"": run.failure or Failure("error", "pytest ran nothing.")}
                uncollected = {
                    file: self._failure(report) for file, report in run.gate["uncollected"].items()
                }
                if not uncollected:
                    self._blame.note_pass(COLLECTING, self._collecting[build])
                names = self._bench.secrets.mask_test_ids(run.gate["tests"])
                self._test_ids |= names
                tests = [name for name in names if self._all or name in self._chosen]
                if len(tests) > MAX_TESTS:
                    raise TorchtrendError(
                        f"There are {len(tests):,} tests. Choose {MAX_TESTS:,} at most."
                    )
                for test in (one for one in tests if one not in done and not run.ended):
                    self._bench.progress(f"First run under {build}: {test}")
                    self._first_calls(run, self._case(test), build)
                    done.append(test)
                run.group.weigh()
                self.needs.note(self._bench, build, run)
                if run.events["torch"] or build not in self._doubts:
                    self._doubts[build] = without_torch(build, run)
                if set(tests) <= set(done):
                    return done, uncollected

    def _first_calls(self, run: Running, case: Case, build: str) -> None:
        measurement = self._results.change(case, build)
        if first := self._ask(run, case, build, calls=1, lead_in=0):
            before = run.seconds
            if second := self._ask(run, case, build, calls=1, lead_in=0):
                measurement.survey = Survey(first["seconds"])
                blocks, calls = self._block_seconds, self._call_seconds
                blocks[case.name] = max(blocks.get(case.name, 0), run.seconds - before)
                calls[case.name] = max(calls.get(case.name, 0), second["seconds"])
            elif failure := measurement.failure:
                why = f"It passes once, but not when it is run again: {failure.reason}"
                measurement.failure = replace(failure, reason=why)

    def _lay_blame(self) -> None:
        """A test that the sandbox may have failed has no verdict, whichever build that was in."""
        failures, self._failures = self._failures, []
        for case, suspect in failures:
            if why := self._blame.on_sandbox(suspect):
                failure = Failure("error", why, suspect.failure.traceback)
                for build in self._results.builds:
                    self._results.change(case, build).failure = failure

    def undecided(self) -> list[Case]:
        paired = (case for case in self._results.cases if len(self._results.working(case)) > 1)
        return [case for case in paired if self._results.needs([case])]

    def run_round(self, lane: Lane, number: int) -> None:
        cases, builds = self.undecided(), self._results.builds
        together = self.needs.together(len(builds))
        for group, some in enumerate(in_groups(builds, together, number)):
            with self._started(lane, some) as runs:
                for case in cases:
                    able = {b: runs[b] for b in self._results.working(case) if b in runs}
                    for build, blocks in self._blocks(able, case, together).items():
                        seconds, calls = [one["seconds"] for one in blocks], blocks[0]["calls"]
                        sample = Sample(number, calls, seconds, group=group, alone=not together)
                        self._results.add_sample(case, build, sample)
                    self._lay_blame()

    def _blocks(
        self, runs: Mapping[str, Running], case: Case, together: bool
    ) -> dict[str, list[dict[str, Any]]]:
        """Empty where a build fails at it. Beside another build, that is not yet its fault."""
        each, with_fixtures = self._call_seconds[case.name], self._block_seconds[case.name]
        order = {"calls": math.ceil(BLOCK_SECONDS / each), "lead_in": each < LEAD_IN_BELOW_SECONDS}
        fewest = 2 if with_fixtures > schedule.SLOW_CALL_SECONDS else schedule.MIN_BLOCKS
        count = min(max(round(TURN_SECONDS / with_fixtures), fewest), MOST_BLOCKS)
        blocks: dict[str, list[dict[str, Any]]] = {build: [] for build in runs}
        for _ in range(1 + count):  # the first warms up
            for build in random.sample(list(runs), len(runs)):
                if runs[build].ended:
                    return {}
                if not (reply := self._ask(runs[build], case, build, blame=not together, **order)):
                    self.needs.failures += together
                    return {}
                blocks[build].append(reply)
        return {build: its[1:] for build, its in blocks.items()}

    def explain(self, lane: Lane) -> None:
        """After the slower tests come the longest of the others, which may hide a loss."""
        results = self._results
        found = [(c, one) for c in results.cases for one in results.compared(c, results.pairs)]
        found = [(case, one) for case, one in found if one.ratio]
        found.sort(
            key=lambda both: (both[1].verdict != "slower", -(both[1].candidate_seconds or 0))
        )
        builds = list(dict.fromkeys(build for _, one in found for build in one.pair))
        suspects, left = [], HIDDEN_SECONDS
        with self._started(lane, builds) as runs:
            for case, one in found:
                if (slower := one.verdict == "slower") or left > 0:
                    self._bench.progress(f"Profiling {case.name}")
                    before, profiles = self._bench.now(), self._profiles(runs, case, one)
                    results.add_profiles(one, profiles)
                    left -= (self._bench.now() - before) * (not slower)
                    if not slower and causes.may_hide_a_loss(one, profiles.pairs):
                        suspects.append((case, one, profiles))
        with self._started(lane, builds if suspects else []) as runs:
            for case, one, first in suspects:
                results.add_profiles(one, first.with_repeat(self._profiles(runs, case, one)))

    def op_calls(self, lane: Lane, case: Case, build: str, op: OpChange) -> list[OpCall]:
        order = {"calls": 1, "lead_in": 0, "calls_of": minimal.wanted(op)}
        with self._started(lane, [build]) as runs:
            reply = self._ask(runs[build], case, build, blame=False, **order)
        return minimal.read_calls(reply["ops"] if reply else [])

    def _profiles(
        self, runs: Mapping[str, Running], case: Case, found: Comparison
    ) -> causes.Profiles:
        if missing := profiling.too_old(self._bench, found):
            return missing
        pairs: list[Pair] = []
        most = profiling.MOST_PAIRS if found.verdict == "slower" else causes.FEWEST_PAIRS
        while len(pairs) <= most and not causes.settled(pairs[1:], False):
            pair = []
            for build in found.pair:
                order = {"blame": False, "calls": 1, "lead_in": 0}
                plain = self._ask(runs[build], case, build, **order)
                seen = plain and self._ask(runs[build], case, build, profile=True, **order)
                if not plain or not seen:
                    return causes.Profiles(missing=f"No cause is known: profiling {build} failed.")
                pair.append(Profile(profiling.read_ops(seen["ops"]), plain["seconds"]))
            pairs.append((pair[0], pair[1]))
        return causes.Profiles(pairs[1:])  # the profiler's first use loads and allocates

    def _ask(
        self, run: Running, case: Case, build: str, *, blame: object = True, **order: object
    ) -> dict[str, Any] | None:
        """One turn at a test. With `blame`, a failure goes on record."""
        if not run.ended:
            run.allow(self._bench.options.timeout_seconds)
            run.order(test=self._test_ids.get(case.name, case.name), **order)
            run.run()
        reply = {} if run.ended else run.gate or {}
        refusals = run.sandbox.take_refusals()
        if "seconds" in reply and "failure" not in reply:
            self._blame.note_pass(case.name, refusals)
            return reply
        if blame:
            why = "It ended pytest." if run.ended else "It never calls its `benchmark` fixture."
            failure = self._failure(reply["failure"]) if "failure" in reply else run.failure
            failure = failure or Failure("error", why)
            self._results.change(case, build).failure = failure
            self._failures.append((case, Suspect(case.name, build, failure, refusals)))
        return None

    @contextmanager
    def _started(self, lane: Lane, builds: Sequence[str]) -> Iterator[dict[str, Running]]:
        """Each has collected its tests, or has ended."""
        command = ["python", "-m", "pytest", "-p", PLUGIN, "--rootdir=.", "--tb=short"]
        command += [f"./{target}" for target in self._launcher.program.tests]
        limit = self._bench.options.timeout_seconds
        with self._launcher.start_each(lane, builds, command, limit) as runs:
            for run in runs.values():
                run.run()
            yield runs
            for run in (run for run in runs.values() if not run.ended):
                run.allow(limit)
                run.order(test=None)  # its fixtures may have things to clear away
                run.run()

    def _case(self, test: str) -> Case:
        return replace(self._launcher.case, variant=test)

    def _is_skipped(self, case: Case) -> bool:
        every = (self._results.record(case, b).measurement.failure for b in self._results.builds)
        return all(one and one.verdict == "unsupported" for one in every)

    def _failure(self, report: Mapping[str, Any]) -> Failure:
        verdict, reason, traceback = report["verdict"], report["reason"], report["traceback"]
        return failure_of_case(verdict, reason, traceback, self._bench.secrets)


def _why_missing(test: str, uncollected: Mapping[str, Failure]) -> Failure:
    whys = (failure for place, failure in uncollected.items() if test.startswith(place))
    return next(whys, Failure("unsupported", "pytest finds no such test."))
