import pytest

from tests.support.samples import change, comparison, failed, timed
from torchtrend.model.builds import Build, KnownBuild
from torchtrend.tracking.linking import Inbound, bears_out, delta_baseline, supersedes

VERSIONS = ["2.8.0", "2.9.0", "2.10.0.dev20261201+cpu", "2.10.0", "2.10.0+cpu"]
BUILDS = {id: KnownBuild(id, name, None, Build(name, name)) for id, name in enumerate(VERSIONS)}
SAME = change("time", "same", 1, 1)


def baseline(into, *links):
    """Each link is a baseline's id, or an Inbound."""
    links = [Inbound(one, 1, 1, False) if isinstance(one, int) else one for one in links]
    return delta_baseline(BUILDS[into], links, BUILDS)


def leaking(verdict):
    return comparison(SAME, change("memory_growth", verdict, 10, 9000))


def test_a_release_is_set_against_the_nearest_release_and_never_against_its_own_variant():
    assert (baseline(3, 0, 1, 2), baseline(2, 0, 1), baseline(3, 2)) == (1, 1, 2)
    assert baseline(4, 3) is None


def test_a_build_in_which_the_case_failed_is_passed_over():
    assert baseline(3, 0, Inbound(1, 1, 1, mended=True)) == 0


def test_the_code_that_last_met_a_build_gives_its_delta():
    assert baseline(3, Inbound(0, 2, 2, False), Inbound(1, 1, 1, False)) == 0


@pytest.mark.parametrize(
    ("later", "earlier", "expected"),
    [
        (timed("same", 1), timed("worse", 2), True),
        (timed("unsure", 1), timed("worse", 2), False),
        (timed("unsure", 1), timed("same", 1), False),
        (timed("unsure", 1), timed("unsure", 2), True),
        (timed("unsure", 2, 1.9, 2.1), timed("same", 1), True),
        (failed(), timed("same", 1), True),
        (timed("unsure", 1), failed(), True),
        (leaking("unsure"), leaking("worse"), False),
        (leaking("same"), leaking("worse"), True),
        (comparison(SAME), comparison(SAME, outputs="differ"), False),
        (comparison(SAME, outputs="agree"), comparison(SAME, outputs="differ"), True),
    ],
)
def test_what_is_settled_gives_way_only_to_evidence(later, earlier, expected):
    assert supersedes(later, earlier) == expected


@pytest.mark.parametrize(
    ("check", "suspect", "expected"),
    [
        (timed("worse", 14), timed("worse", 15), True),
        (timed("worse", 1.5), timed("worse", 2), False),
        (timed("same", 1), timed("worse", 2), False),
        (timed("worse", 2), timed("unsure", 2, 1.2, 3), False),
    ],
)
def test_a_check_leaves_its_runs_figure_only_where_it_repeats_it(check, suspect, expected):
    assert bears_out(check, suspect) == expected
