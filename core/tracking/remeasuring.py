"""What becomes of a regression when its own two builds are measured again.

Someone may ask for that, and a run that does not see the regression calls for it. So does an edit
of the workload: the regression then moves to the new revision, with its state, note and history,
or is closed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchtrend.model.comparisons import Comparison
from torchtrend.model.regressions import Check, Development, Step, TrackedRegression
from torchtrend.tracking.observations import Observation, confirms, refutes, rules_out_slowdown
from torchtrend.tracking.regression_rules import Checks, checks_of, overlaps, reopen, span_of


def measured_again(regression: TrackedRegression, check: Check, threshold: float) -> Development:
    if confirms(check.comparison, regression.kind, threshold):
        if regression.marked_fixed:
            return reopen(regression, check)
        regression.evidence = _with_remedies(check, regression.evidence.comparison)
        return _development("still_there", regression, check)
    if _is_gone(regression, check.comparison, threshold):
        regression.state = "fixed"
        return _development("gone", regression, check)
    return _development("no_answer", regression, check)


def carry_over(
    tracked: Sequence[TrackedRegression],
    revision: str,
    observations: Sequence[Observation],
    checks: Checks,
    threshold: float,
) -> Iterator[Development]:
    """Move to `revision`, or close, the regressions that belong to other revisions of the case."""
    for regression in (known for known in reversed(tracked) if known.revision != revision):
        kind, span = regression.kind, span_of(regression)
        has_a_copy = any(
            (known.revision, known.kind) == (revision, kind) and overlaps(known, span)
            for known in tracked
        )
        is_seen = any(
            kind in seen.kinds and overlaps(regression, seen.span) for seen in observations
        )
        is_unfixed = regression.state != "fixed" and regression.fixed_in is None
        if has_a_copy or not (is_seen or is_unfixed):
            continue
        ended = [check for check in checks_of(checks, span) if check]
        if proofs := [check for check in ended if confirms(check.comparison, kind, threshold)]:
            regression.revision, regression.evidence = revision, proofs[0]
            yield _development("survived_edit", regression, proofs[0])
        elif disproofs := [c for c in ended if _is_gone(regression, c.comparison, threshold)]:
            regression.state = "fixed"
            yield _development("edited_away", regression, disproofs[0])


def disputed(
    tracked: Sequence[TrackedRegression],
    observations: Sequence[Observation],
    checks: Checks,
    threshold: float,
) -> Iterator[Development]:
    """Have a check decide on each open regression whose own builds a run found to be rid of it."""
    for regression in (known for known in tracked if known.state != "fixed"):
        span = span_of(regression)
        seen = (o.comparison for o in observations if o.span == span)
        is_disputed = any(_is_gone(regression, comparison, threshold) for comparison in seen)
        if is_disputed and (check := checks_of(checks, span)[-1]):
            yield measured_again(regression, check, threshold)


def _development(step: Step, regression: TrackedRegression, check: Check) -> Development:
    return Development(step, regression, replace(regression, evidence=check))


def _with_remedies(check: Check, earlier: Comparison) -> Check:
    """Give a check that sought no remedies those that were found for the same two builds."""
    diagnosis, before = check.comparison.diagnosis, earlier.diagnosis
    if diagnosis.remedies or diagnosis.tried:
        return check
    diagnosis = replace(diagnosis, remedies=before.remedies, tried=before.tried)
    return replace(check, comparison=replace(check.comparison, diagnosis=diagnosis))


def _is_gone(regression: TrackedRegression, check: Comparison, threshold: float) -> bool:
    if check.overlooks(regression.evidence.comparison, regression.kind):
        return False
    if regression.kind == "slower":
        return rules_out_slowdown(check, threshold)
    return refutes(check, regression.kind, threshold)
