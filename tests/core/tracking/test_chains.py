import math

import pytest

from torchtrend.model.trends import Link
from torchtrend.tracking.chains import Chain, mean_chain


def test_ratios_multiply_and_uncertainty_grows_along_the_chain():
    chain = Chain([1, 2, 3], [Link(1, 2, 0.2, 0.03), Link(3, 2, 0.5, 0.04)])
    assert vars(chain.between(1, 3)) == pytest.approx(vars(Link(1, 3, -0.3, 0.05)))
    assert chain.between(2, 3).radius == pytest.approx(0.04)


def test_a_direct_measurement_keeps_errors_from_piling_up():
    steps = [Link(n, n + 1, 0.01, 0.02) for n in range(100)]
    assert Chain(range(101), steps).between(0, 100).radius == pytest.approx(0.2)
    pinned = Chain(range(101), [*steps, Link(0, 100, 0.0, 0.02)]).between(0, 100)
    assert pinned.radius < 0.02 and pinned.centre == pytest.approx(0.01, abs=1e-3)


def test_builds_that_no_run_joins_are_not_compared():
    chain = Chain([1, 2, 3, 4, 5], [Link(1, 3, 0.1, 0.01), Link(4, 2, 0.1, 0.01)])
    assert [chain.first(build) for build in chain.builds] == [1, 2, 1, 2, 5]
    assert chain.between(1, 2) is chain.between(1, 9) is None


def test_a_case_that_joins_an_op_late_makes_no_jump():
    builds = [1, 2, 3]
    old = Chain(builds, [Link(1, 2, math.log(4), 0.01), Link(2, 3, 0, 0.01)])
    new = Chain(builds, [Link(2, 3, 0, 0.01)])
    assert math.exp(mean_chain(builds, [old, new]).between(1, 3).centre) == pytest.approx(4)
