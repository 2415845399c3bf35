"""Whether a workload's call gives the same result in two builds."""

from collections.abc import Sequence

from torchtrend.diagnosis import round_off
from torchtrend.diagnosis.leaves import difference_between
from torchtrend.model.digests import Digest, Leaf
from torchtrend.model.results import Difference, ResultCheck


def judge(baseline: Digest, candidate: Digest) -> ResultCheck:
    """Judge by the baseline's controls. Without any, `changed` only means that it needs some."""
    if not baseline.outputs or not candidate.outputs:
        return ResultCheck("unchecked", "it returns nothing to compare")
    if baseline.unstable or candidate.unstable:
        return ResultCheck("unchecked", "its result is random, or varies from call to call")
    check = _first_change(baseline, candidate)
    is_drawn = baseline.random_inputs or candidate.random_inputs
    if check.verdict == "changed" and is_drawn and not _have_equal_inputs(baseline, candidate):
        return ResultCheck("unchecked", "the builds draw other inputs from the same seed")
    return check


def _first_change(baseline: Digest, candidate: Digest) -> ResultCheck:
    counts = len(baseline.outputs), len(candidate.outputs)
    if counts[0] != counts[1]:
        before, after = (f"{count} tensors" for count in counts)
        return ResultCheck.of_change(Difference("shape", before, after), "result")
    check = ResultCheck("identical")
    for number, (old, new) in enumerate(zip(baseline.outputs, candidate.outputs, strict=True)):
        if not (difference := difference_between(old, new)):
            continue
        control = max((_size(old, each[number:]) for each in baseline.controls), default=0.0)
        allowed = round_off.allowance(difference.dtype, control, baseline.nudged_dtypes)
        if difference.size > allowed:
            return ResultCheck.of_change(difference, "result", old.path, allowed)
        if min(difference.size, control) > round_off.BLIND:
            check = ResultCheck("unchecked", "round-off alone gives it a wholly other result")
        elif check.verdict == "identical":
            check = ResultCheck("round_off")
    return check


def _size(leaf: Leaf, in_control: Sequence[Leaf]) -> float:
    difference = difference_between(leaf, in_control[0]) if in_control else None
    return difference.size if difference else 0.0


def _have_equal_inputs(first: Digest, second: Digest) -> bool:
    """True if both had the same inputs. Builds may order a module's attributes differently."""

    def are_equal(mine: Leaf, theirs: Leaf) -> bool:
        difference = difference_between(mine, theirs)
        return not difference or difference.size <= round_off.floor(difference.dtype)

    return len(first.inputs) == len(second.inputs) and all(
        any(are_equal(mine, theirs) for theirs in second.inputs) for mine in first.inputs
    )
