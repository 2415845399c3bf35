"""How the change in one metric reads."""

import math

from torchtrend.formatting.units import (
    at_most,
    change,
    count,
    duration,
    percent_or_times,
    size,
    three_digits,
)
from torchtrend.model.changes import Change, Unsettled
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE


def amount(metric: Metric, value: float) -> str:
    """Return a figure in the metric's unit, such as "1.50 MiB"."""
    if not value:
        return "0"
    in_unit = duration if METRICS[metric].quantity == "seconds" else size
    return f"{'-' if value < 0 else ''}{in_unit(abs(value))}"


def amount_with_interval(
    metric: Metric, added: float, low: float | None, high: float | None
) -> str:
    """Return words such as "+12.0 MiB (+11.0 MiB to +13.0 MiB)"."""

    def signed(value: float) -> str:
        return f"{'+' if value > 0 else ''}{amount(metric, value)}"

    if low is None or high is None:
        return signed(added)
    return f"{signed(added)} ({signed(low)} to {signed(high)})"


def metric_harm(worse: Change, *, several: bool = False) -> str:
    """Return what a case does that got worse, such as "needs 12.0 MiB more memory"."""
    metric, definition = worse.metric, METRICS[worse.metric]
    ratio = worse.ratio if definition.is_speed else 1.0
    harm = (definition.plural_harm if several else definition.sized_harm).format(
        baseline=amount(metric, worse.baseline),
        candidate=amount(metric, worse.candidate),
        added=amount(metric, worse.added),
        more=" more" if worse.baseline else "",
        times=f"{three_digits(ratio)}x",
        percent=percent_or_times(ratio),
        per=per(worse),
    )
    total = None if several else over_run(worse)
    return f"{harm} ({total})" if total else harm


def per(of: Change) -> str:
    """Return what a leak or a drift is counted by, such as "a call" or "a step"."""
    return METRICS[of.metric].per_step if of.per_step else METRICS[of.metric].per


def over_run(of: Change) -> str | None:
    """Return what a program's new leak or drift comes to, if the length of its run is known."""
    if not (of.over_run and of.has_worsened):
        return None
    return f"about {amount(of.metric, of.over_run)} over a plain run"


def metric_step(of: Change) -> str:
    """Return the two figures, such as "0 → 1.50 MiB a call"."""
    before, after = amount(of.metric, of.baseline), amount(of.metric, of.candidate)
    return f"{before} → {after} {per(of)}".strip()


def metric_evidence(of: Change) -> str:
    """Return a sentence with the metric's title, its two figures and their interval."""
    definition, evidence = METRICS[of.metric], f"in {count(of.trials, 'trial')}"
    if of.low is not None and of.high is not None:
        bounds = f"{amount(of.metric, of.low)} and {amount(of.metric, of.high)}"
        evidence = f"the change lies between {bounds}, {evidence}"
    ratio = f", {change(of.ratio)}" if definition.is_speed and of.verdict != "unsure" else ""
    return f"{definition.title}: {metric_step(of)}{ratio} ({evidence})."


def metric_change(of: Change, cause: str | None = None) -> str:
    """Return the evidence of a change, followed by its cause or by why it has no verdict."""
    endings = {"unsure": why_unsure(of), "better": "That is better."}
    if of.is_tolerated:
        endings[of.verdict] = "That is too small to decide."
    return " ".join(filter(None, [metric_evidence(of), endings.get(of.verdict), cause]))


def why_unsure(of: Change) -> str:
    """Return why a change has no verdict, what it rules out, and what would settle it."""
    if of.screened and METRICS[of.metric].paired:
        return (
            f"Only screened, which rules out a change of {of.ratio_high:g} times or more. "
            "Select it by its name to have it decided."
        )
    if of.screened:
        return (
            f"Only a large change would have shown in so few {'steps' if of.per_step else 'calls'}."
        )
    if of.unsettled is None and of.per_step:
        return "The rounds disagree on it. A larger budget gives each of them more steps."
    if of.unsettled is None:
        return "That is unsure: run the case alone, with no budget, on a quiet machine."
    return f"{_obstacle(of, of.unsettled)} {_ruled_out(of)} {_advice(of.unsettled)}"


def _obstacle(of: Change, unsettled: Unsettled) -> str:
    if unsettled.why == "few_rounds":
        return f"Measuring ended after {of.trials} of the {ROUNDS_FOR_A_CHANGE} rounds needed."
    if unsettled.why == "near_threshold":
        threshold = of.floor / of.baseline
        return f"The change is too close to the {threshold * 100:.3g} % threshold to call."
    spread = (of.ratio_high or math.inf) / of.ratio - 1
    return f"Too noisy: ±{spread * 100:.0f} % after {of.trials} rounds."


def _ruled_out(of: Change) -> str:
    if of.ratio_low is None or of.ratio_high is None:
        return "That rules out nothing."
    if of.is_worse:
        return f"It is at least {change(of.ratio_low)}."
    if of.ratio_high <= 1:
        return "It is not slower."
    return f"It is at most {at_most(of.ratio_high)} slower."


def _advice(unsettled: Unsettled) -> str:
    if unsettled.more_rounds_help:
        return "More rounds may settle it: run it again, alone or with a larger budget."
    if wider := unsettled.wider_threshold:
        return f"A quieter machine, or a threshold of {wider * 100:.0f} %, would settle it."
    return "A quieter machine would settle it."
