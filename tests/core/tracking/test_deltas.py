import math

import pytest

from tests.support.samples import timed
from torchtrend.model.builds import Build, KnownBuild
from torchtrend.model.deltas import Delta
from torchtrend.model.trends import Link
from torchtrend.tracking.chains import Chain
from torchtrend.tracking.deltas import Evidence, delta_into

VERSIONS = ["2.8.0", "2.9.0", "2.10.0.dev20261201+cpu", "2.10.0", "2.10.0+cpu"]
BUILDS = {id: KnownBuild(id, name, None, Build(name, name)) for id, name in enumerate(VERSIONS)}


def delta(into, *runs, before=None, failing=()):
    """Each of `runs` is a baseline, a candidate, a verdict and a ratio."""
    compared = {(a, b): timed(verdict, ratio) for a, b, verdict, ratio in runs}
    links = [Link(a, b, math.log(ratio), 0.01) for a, b, _, ratio in runs]
    works = {id: id not in failing for id in BUILDS}
    evidence = Evidence(BUILDS, works, compared, lambda: Chain(list(BUILDS), links), 0.05)
    return delta_into(BUILDS[into], evidence, before)


def test_builds_given_newest_first_make_the_same_delta():
    assert delta(1, (1, 0, "better", 0.5)) == delta(1, (0, 1, "worse", 2)) == Delta(0, "slower", 2)


def test_a_slowdown_shows_once_where_all_were_set_against_one_baseline():
    found = delta(3, (0, 1, "worse", 2), (0, 3, "worse", 2))
    assert (found.baseline_id, found.mark, found.chained) == (1, "same", True)


def test_a_release_is_set_against_a_release_and_never_against_its_own_variant():
    assert delta(3, (1, 2, "worse", 2), (2, 3, "same", 1)).mark == "slower"
    assert delta(4, (3, 4, "worse", 2)) is None


def test_a_nearer_build_replaces_a_further_one_but_not_the_other_way():
    near = Delta(1, "same", 1)
    assert delta(3, (1, 3, "same", 1), before=Delta(0, "slower", 2)) == near
    assert delta(3, (0, 3, "worse", 2), before=near) == near


@pytest.mark.parametrize(("verdict", "mark"), [("unsure", "slower"), ("same", "same")])
def test_a_verdict_gives_way_only_to_another_verdict(verdict, mark):
    assert delta(1, (0, 1, verdict, 1), before=Delta(0, "slower", 2)).mark == mark


def test_a_failure_is_new_once_and_goes_when_the_case_runs_again():
    assert [delta(into, failing=(1, 3)).mark for into in (1, 3)] == ["broken", "fails"]
    assert delta(1, before=Delta(0, "broken")) is None
