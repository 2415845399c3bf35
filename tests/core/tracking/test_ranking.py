import math

import pytest

from torchtrend.model.links import Edge
from torchtrend.tracking.chains import Chain
from torchtrend.tracking.ranking import rank_builds


def rank(*cases, baseline=0, failing=None):
    """Each case is a list of steps from build to build, each a mark and a ratio."""
    builds = range(1 + max(map(len, cases)))
    edges = (
        [Edge(n, n + 1, math.log(ratio), 0.01, 0.01, mark) for n, (mark, ratio) in enumerate(case)]
        for case in cases
    )
    return rank_builds(builds, [Chain(builds, of) for of in edges], baseline, failing or {})


def test_noise_picks_no_winner_and_is_no_gain():
    ranked = rank([("same", 0.96), ("same", 0.98), ("same", 1.04)])
    assert ranked.best == 3 and not any(place.has_moved for place in ranked.places.values())


def test_a_build_in_which_cases_fail_is_not_the_best():
    ranked = rank([("same", 1), ("faster", 0.5)], failing={2: 1})
    assert (ranked.best, ranked.places[2].ratio, ranked.places[2].chained) == (1, 0.5, 1)


def test_a_build_that_lacks_a_case_is_not_ranked():
    ranked = rank([("same", 1), ("faster", 0.1)], [("same", 1)])
    assert (ranked.best, ranked.cases, ranked.places[2].cases) == (1, 2, 1)


def test_older_builds_are_set_against_the_baseline_too():
    ranked = rank([("slower", 2), ("same", 1)], baseline=1)
    assert ranked.best == 0 and ranked.places[0].ratio == pytest.approx(0.5)


def test_no_build_is_the_best_where_an_unsure_change_could_decide_it():
    steady = [[("same", 1)]] * 9
    assert rank(*steady, [("unsure", 15)]).best is None
    assert rank(*steady, [("unsure", 1.04)]).best == 1
    assert rank([("unsure", 1)]).best is None
