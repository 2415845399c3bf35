import random

import pytest

from tests.support.samples import record
from torchtrend import formatting
from torchtrend.diagnosis.causes import explain
from torchtrend.model.cases import Case
from torchtrend.model.metrics import Trial
from torchtrend.stats import growth
from torchtrend.stats.comparisons import compare
from torchtrend.stats.decision import decide
from torchtrend.stats.growth import Level
from torchtrend.stats.trials import change_in_trials, level, wants_trials

MIB = 2**20


def first_calls(*seconds):
    return [Trial(one, one / 10, one) for one in seconds]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ([0.01], [0.05], "same"),
        ([0.01], [2.0], "unsure"),
        ([0.01] * 2, [2.0] * 2, "unsure"),
        ([0.01] * 3, [2.0] * 3, "worse"),
        ([0.01] * 3, [0.2] * 3, "unsure"),
        ([0.01] * 4, [0.2] * 4, "worse"),
        ([0.2] * 4, [0.01] * 4, "better"),
        ([0.01, 0.01], [3.0, 0.01], "same"),  # a cold disk
        ([30.0] * 4, [32.0] * 4, "same"),  # two seconds, but a small share
        ([0.01] * 6 + [5.0], [0.3] * 7, "worse"),
    ],
)
def test_a_verdict_needs_the_floor_and_enough_trials(before, after, verdict):
    found = change_in_trials("first_call", first_calls(*before), first_calls(*after))
    assert found.verdict == verdict and found.low <= found.added <= found.high


def test_equal_builds_with_noise_as_large_as_the_floor_are_almost_never_worse():
    dice, worse = random.Random(0), 0
    for _ in range(2000):
        before, after = [], []
        while not before or wants_trials(found := change_in_trials("first_call", before, after)):
            for side in (before, after):
                side += first_calls(dice.lognormvariate(0, 0.15))
        worse += found.verdict == "worse"
    assert worse <= 2


def test_too_few_calls_are_never_same_and_draw_no_trend():
    blind = [Trial(0, 0.5, 0.1)] * 8
    found = change_in_trials("drift", blind, blind)
    assert (found.verdict, found.screened, wants_trials(found)) == ("unsure", True, False)
    assert level("drift", blind) is None and level("drift", [Trial(0, 0.001, 0.1)]) == 0


def memory(function):
    return [Level(calls, function(calls)) for calls in (1, 2, 7, 100, 150, 225, 340)]


@pytest.mark.parametrize(
    ("in_use", "leaked", "peak"),
    [
        (lambda calls: 65536 * calls, 65536, 10 * MIB - 2 * 65536),
        (lambda calls: MIB * min(calls, 200), 0, 208 * MIB),  # a cache
        (lambda calls: 8 * MIB * (calls > 300), 0, 10 * MIB),
        (lambda calls: 1000 * calls, 0, 10 * MIB),
    ],
)
def test_only_memory_that_goes_on_growing_is_a_leak(in_use, leaked, peak):
    assert growth.leak(memory(in_use)).value == leaked
    assert growth.peak(10 * MIB, memory(in_use)) == peak


@pytest.mark.parametrize("calls", [300, 1000, 2000])
def test_drift_does_not_depend_on_how_long_it_was_watched(calls):
    times = [Level(n, 1e-3 * (1 + n / 1000) * (5 if n % 17 == 0 else 1)) for n in range(calls)]
    assert growth.drift(times).value == pytest.approx(1e-3, rel=0.02)


def test_a_slow_start_does_not_mask_the_drift_of_quick_calls():
    times = [Level(n, (1 + n / 1000) * (2.5 if n < 800 else 1)) for n in range(0, 6000, 10)]
    assert growth.drift(times).value == pytest.approx(1, rel=0.3)


def test_a_burst_and_a_warm_up_are_no_drift():
    assert growth.drift([Level(n, 3 if 700 < n < 900 else 1) for n in range(1000)]).value == 0
    assert growth.drift([Level(n, 1 + 9 / (1 + n)) for n in range(1000)]).value == 0


def compared(metric, before, after):
    one, other = record(1e-3, build="a"), record(1e-3, build="b")
    one.measurement.trials[metric], other.measurement.trials[metric] = before, after
    return compare(Case("case"), one, other, 0.05)


def test_each_metric_has_a_voice_in_the_decision():
    def said(found):
        return formatting.decision(decide("a", "b", [found], 1))

    none, leak = [Trial(0, 100)], [Trial(1.5 * MIB, 100)]
    worse = compared("memory_growth", none * 3, leak * 3)
    assert said(worse) == "Not safe: From a to b, case leaks 1.50 MiB a call."
    assert (worse.time.verdict, worse.regressed) == ("same", True)
    assert said(compared("memory_growth", none, leak)) == (
        "Not known: From a to b, case perhaps leaks."
    )
    assert said(compared("memory_growth", leak, none)).endswith("in 1 case.")
    assert "only a large change" in said(compared("memory_growth", *[[Trial(0, MIB)]] * 2))
    assert (
        worse.mirrored().changes["memory_growth"]
        == compared("memory_growth", leak * 3, none * 3).changes["memory_growth"]
    )


@pytest.mark.parametrize(
    ("imported", "cause"),
    [(78, "Imports take 78.0 MiB, against 60.0 MiB; the largest is torch._dynamo."), (65, None)],
)
def test_imports_are_blamed_for_a_peak_only_where_they_hold_most_of_it(imported, cause):
    both = [record(1, import_bytes={"torch._dynamo": size * MIB}) for size in (60, imported)]
    for one, peak in zip(both, (70, 90), strict=True):
        one.measurement.trials["peak_memory"] = [Trial(peak * MIB, MIB)] * 3
    found = explain(compare(Case("case"), *both, 0.05), *(one.measurement.survey for one in both))
    assert found.harms == ["peak_memory"] and formatting.cause(found, "peak_memory") == cause


@pytest.mark.parametrize(
    ("imported", "tensors", "verdict"), [(80, 40, "same"), (70, 50, "worse"), (110, 40, "worse")]
)
def test_imports_alone_must_add_more_to_a_peak_than_tensors(imported, tensors, verdict):
    both = []
    for parts in ((70, 40), (imported, tensors)):
        both.append(record(1, import_bytes={"torch._dynamo": parts[0] * MIB}))
        both[-1].measurement.trials["peak_memory"] = [Trial(sum(parts) * MIB, MIB)] * 3
    assert compare(Case("case"), *both, 0.05).changes["peak_memory"].verdict == verdict
