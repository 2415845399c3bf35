import math

import pytest

from torchtrend.model.links import Edge
from torchtrend.tracking.chains import Chain, mean_chain


def edge(old, new, centre, radius=0.01):
    return Edge(old, new, centre, radius, radius)


def test_ratios_multiply_and_uncertainty_grows_along_the_chain():
    chained = Chain([1, 2, 3], [edge(1, 2, 0.2, 0.03), edge(3, 2, 0.5, 0.04)]).between(1, 3)
    assert (chained.centre, chained.radius) == pytest.approx((-0.3, 0.05))
    assert (chained.through, chained.mark) == ((2,), None)


def test_two_builds_that_were_compared_keep_that_figure_whatever_the_steps_say():
    steps, direct = [edge(n, n + 1, 0.01, 0.02) for n in range(100)], edge(0, 100, 0.0, 0.5)
    assert Chain(range(101), steps).between(0, 100).radius == pytest.approx(0.2)
    chain = Chain(range(101), [*steps, direct])
    assert chain.between(0, 100) == direct and chain.between(7, 8) == steps[7]


def test_a_short_way_is_taken_unless_it_is_unsure():
    steps = [edge(n, n + 1, 0) for n in range(1, 4)]
    ways = [
        Chain([1, 2, 3, 4], [*steps, Edge(1, 3, 0, 0.03, 0.03, mark)])
        for mark in ("same", "unsure")
    ]
    assert [chain.between(1, 4).through for chain in ways] == [(3,), (2, 3)]


def test_of_equally_long_ways_the_narrowest_is_taken():
    edges = [edge(1, 2, 1, math.inf), edge(2, 4, 1), edge(1, 3, 0.1, 0.05), edge(3, 4, 0.1, 0.05)]
    assert Chain([1, 2, 3, 4], edges).between(1, 4).through == (3,)


def test_builds_that_no_run_joins_are_not_compared():
    chain = Chain([1, 2, 3, 4, 5], [edge(1, 3, 0.1), edge(4, 2, 0.1)])
    assert [chain.first(build) for build in chain.builds] == [1, 2, 1, 2, None]
    assert chain.between(1, 2) is chain.between(1, 9) is None


def test_a_case_that_joins_an_op_late_makes_no_jump():
    builds = [1, 2, 3]
    old = Chain(builds, [edge(1, 2, math.log(4)), edge(2, 3, 0)])
    new = Chain(builds, [edge(2, 3, 0)])
    assert math.exp(mean_chain(builds, [old, new]).between(1, 3).centre) == pytest.approx(4)


def test_a_mean_is_direct_only_where_all_its_cases_are():
    builds, steps = [1, 2, 3], [edge(1, 2, 0.1), edge(2, 3, 0.1)]
    direct, chained = Chain(builds, [*steps, edge(1, 3, 0.4)]), Chain(builds, steps)
    means = [mean_chain(builds, [direct, other]).between(1, 3) for other in (direct, chained)]
    assert [(round(mean.centre, 3), mean.through) for mean in means] == [(0.4, ()), (0.2, (2,))]
