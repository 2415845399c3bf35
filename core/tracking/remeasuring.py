"""What becomes of a regression when its own two builds are measured again.

Someone may ask for that. And an edit of the workload calls for it: the regression then moves to the
new revision, with its state, note and history, or is closed.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from torchtrend import formatting
from torchtrend.model.regressions import Check, TrackedRegression
from torchtrend.model.report import Comparison
from torchtrend.tracking.observations import Observation, confirms, refutes
from torchtrend.tracking.regression_rules import Event, Unmeasured, overlaps, reopened


def measured_again(regression: TrackedRegression, check: Check, threshold: float) -> Event:
    if confirms(check.comparison, regression.kind, threshold):
        if regression.marked_fixed:
            return reopened(regression, check)
        regression.evidence = _with_remedies(check, regression.evidence.comparison)
        return Event(
            regression, "measured", f"Measured again, and still there: {_result(regression, check)}"
        )
    if _is_gone(regression, check, threshold):
        return _closed(
            regression, f"Measured again, and no longer there: {_result(regression, check)}"
        )
    return Event(
        regression, "measured", f"Measured again, without an answer: {_result(regression, check)}"
    )


def carry_over(
    tracked: Sequence[TrackedRegression],
    revision: str,
    observations: Sequence[Observation],
    checks: Mapping[tuple[int, int], Sequence[Check | None]],
    threshold: float,
) -> Iterator[Event]:
    """Changes those of `tracked` that belong to other revisions of the case than `revision`."""
    for regression in (one for one in reversed(tracked) if one.revision != revision):
        ends = regression.baseline, regression.candidate
        own = (one for one in tracked if (one.revision, one.kind) == (revision, regression.kind))
        copied = any(overlaps(one, Observation(*ends, ())) for one in own)
        seen = any(regression.kind in s.kinds and overlaps(regression, s) for s in observations)
        if copied or not (seen or (regression.state != "fixed" and regression.fixed_in is None)):
            continue
        if not (tried := checks.get((regression.baseline.id, regression.candidate.id))):
            raise Unmeasured(*ends)
        ended = [check for check in tried if check]
        if proofs := [c for c in ended if confirms(c.comparison, regression.kind, threshold)]:
            regression.revision, regression.evidence = revision, proofs[0]
            text = f"The workload was edited, and still has it: {_result(regression, proofs[0])}"
            yield Event(regression, "edited", text)
        elif gone := [check for check in ended if _is_gone(regression, check, threshold)]:
            text = f"The workload was edited, and no longer has it: {_result(regression, gone[0])}"
            yield _closed(regression, text)


def _with_remedies(check: Check, earlier: Comparison) -> Check:
    """A check that sought none leaves standing those that were found for the same two builds."""
    if check.comparison.remedies or check.comparison.tried:
        return check
    kept = replace(check.comparison, remedies=earlier.remedies, tried=earlier.tried)
    return replace(check, comparison=kept)


def _is_gone(regression: TrackedRegression, check: Check, threshold: float) -> bool:
    """Of a slowdown, by the strict rule: the whole interval lies below the threshold."""
    level = regression.kind != "slower" or (check.comparison.high or math.inf) < 1 + threshold
    return level and refutes(check.comparison, regression.kind, threshold)


def _closed(regression: TrackedRegression, text: str) -> Event:
    regression.state = "fixed"
    return Event(regression, "fixed", text)


def _result(regression: TrackedRegression, check: Check) -> str:
    found = check.comparison
    if change := found.metric(regression.kind):
        return formatting.metric_change(change)
    if found.ratio is None:
        return (found.error or found.reason or "").partition("\n")[0]
    outputs = ", with other results" * (found.outputs == "differ")
    return f"{formatting.verdict(found)}, ratio {formatting.interval(found)}{outputs}."
