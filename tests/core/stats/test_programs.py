import random

import pytest

from torchtrend.model.metrics import Trial
from torchtrend.stats.growth import Level
from torchtrend.stats.programs import Memory, covered, drifts, leak, without_caches
from torchtrend.stats.rounds import change_in_paired_trials


def rounds(dice, before, after, count=6):
    """A machine that drifts by half, and hits both builds of a round alike."""
    weather = [dice.uniform(1, 1.5) for _ in range(count)]
    return [[Trial(one * w * dice.gauss(1, 0.005), 0) for w in weather] for one in (before, after)]


@pytest.mark.parametrize(
    ("metric", "before", "after", "verdict"),
    [
        ("step", 0.010, 0.011, "worse"),
        ("step", 0.010, 0.0102, "same"),
        ("step", 0.010, 0.005, "better"),
        ("import", 2.0, 3.0, "worse"),
        ("import", 0.0, 0.05, "same"),
    ],
)
def test_a_change_counts_from_its_floor_however_the_machine_drifts(metric, before, after, verdict):
    found = change_in_paired_trials(metric, *rounds(random.Random(1), before, after), 0.05, False)
    assert found.verdict == verdict and found.low <= found.added <= found.high


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_few_rounds_give_a_figure_but_never_show_a_change(count):
    found = change_in_paired_trials("step", *rounds(random.Random(2), 1, 2, count), 0.05, False)
    assert found.verdict == "unsure" and found.ratio == pytest.approx(2, rel=0.05)


def memory(used=lambda n: 0, resident=lambda n: 0, others=lambda n: 0, steps=1200):
    """Resident memory comes and goes by a few tensors, as it does in any training."""
    dice = random.Random(3)
    wobble = {n: dice.randrange(6) * 2**19 for n in range(0, steps, 20)}
    return [Memory(n, used(n), used(n) + resident(n) + wobble[n], others(n)) for n in wobble]


@pytest.mark.parametrize(
    ("readings", "leaked"),
    [
        (memory(), 0),
        (memory(used=lambda n: 2048 * n), 2048),
        (memory(used=lambda n: 2**20 * min(n, 200)), 0),
        (memory(used=lambda n: 2**26 * (n > 700)), 0),
        (memory(resident=lambda n: 2**19 * n), 2**19),
        (memory(others=lambda n: 2**16 * n), 2**16),
    ],
    ids=["none", "small", "a cache", "a jump", "fragmentation", "in a worker"],
)
def test_a_leak_is_memory_that_grows_in_every_stretch_of_steps(readings, leaked):
    assert leak(readings).value == pytest.approx(leaked, rel=0.01)


def test_what_levels_off_in_a_longer_run_is_no_leak():
    short, longer = (leak(memory(lambda n: 2048 * min(n, 1500), steps=s)) for s in (1200, 4000))
    assert short.value and not without_caches(short, longer).value


@pytest.mark.parametrize("slope", [0, 0.05, 0.3])
def test_drift_is_told_from_a_machine_that_slows_all_builds(slope):
    def times(rise):
        return [Level(n, 1e-3 * (1 + n / 4000) * (1 + rise * n / 1000)) for n in range(0, 1200, 20)]

    found = drifts({"a": times(0), "b": times(slope)}, {"a": 1e-3, "b": 1e-3})
    assert (found["a"].value, found["b"].value) == (0, pytest.approx(slope * 1e-3, rel=0.1))


def test_imports_that_overlap_count_once():
    assert covered([(1, 3), (2, 4), (2, 3), (6, 9), (10, 11)], until=7) == 4
