"""Which ops are blamed for the time that a case lost, and which only hide a loss."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from torchtrend.diagnosis.op_changes import FIRM_SHARE, OpChanges, Pair, kernels
from torchtrend.model.causes import (
    Cause,
    Gain,
    HiddenLoss,
    OpCause,
    OpChange,
    OverheadCause,
    UnknownCause,
)
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison

FEWEST_PAIRS, KEPT_OPS = 3, 20
PAIRS_FOR_TWO = 7  # among many ops, some other one leans the same way in three pairs by chance
BLAMED_SHARE = 0.15  # of the time added; an op that added less is not named as the cause
OUTSIDE_SHARE, PHASE_SHARE = 0.5, 0.6
# Where its tensors happen to lie can move an op by a fifth for as long as one process lives.
CLEAR_RATIO, HIDDEN_RATIO = 1.25, 1.5
SMALLEST_GAIN = 0.05  # of the time added


@dataclass(frozen=True)
class Profiles:
    """The profiles of a case in two builds."""

    pairs: list[Pair] = field(default_factory=list)
    missing: UnknownCause | None = None  # why there are none
    repeated: bool = False  # in a second pair of processes

    def with_repeat(self, again: "Profiles") -> "Profiles":
        return Profiles(self.pairs + again.pairs, repeated=len(again.pairs) >= FEWEST_PAIRS)


@dataclass(frozen=True)
class Breakdown:
    """What profiles show of a change in time."""

    cause: Cause | None
    ops: list[OpChange] = field(default_factory=list)
    unexplained_seconds: float | None = None


def blame(comparison: Comparison, change: Change, profiles: Profiles) -> Breakdown:
    """Return the cause of the time that `change` lost."""
    pairs = profiles.pairs
    if len(pairs) < FEWEST_PAIRS:
        return Breakdown(UnknownCause("few_profiles") if pairs else profiles.missing)
    seconds, lost = (change.baseline, change.candidate), max(0.0, change.added)
    changes = OpChanges(pairs, is_on_device(comparison, pairs), seconds)
    ranked = changes.ranked()
    gains = _faster_ops(changes, ranked, lost * SMALLEST_GAIN)
    gross_loss = lost - _added(gains)
    ranked = _fitted(changes, ranked, gross_loss)
    # An op that moved less than the case did may only have had a bad process.
    least_ratio = min(CLEAR_RATIO, 1 + 0.8 * lost / change.baseline)
    blamed = [
        op
        for op in ranked[: 2 if len(pairs) >= PAIRS_FOR_TWO else 1]
        if changes.is_firm(op) and op.added_seconds >= lost * BLAMED_SHARE > 0
        if op.candidate_seconds >= least_ratio * op.baseline_seconds
    ]
    unshared = gross_loss * (1 - sum(op.share or 0 for op in ranked))
    unexplained = max(0.0, min(lost, lost - _added(ranked), unshared))
    rest: OverheadCause | UnknownCause | None = None
    if unexplained >= lost * OUTSIDE_SHARE:
        rest = UnknownCause("not_in_profile", seconds=unexplained)
        if not comparison.program and _is_between_ops(pairs, unexplained / changes.scale):
            rest = OverheadCause(unexplained)
    cause: OpCause | OverheadCause | UnknownCause
    if blamed:
        cause = OpCause(blamed, _gain(gains) if gains and _added(blamed) > lost else None, rest)
    elif rest:
        cause = rest
    else:
        is_spread = ranked[0].added_seconds < lost * BLAMED_SHARE
        cause = UnknownCause("spread" if is_spread else "noisy_profiles")
    ops = _largest([*blamed, *(op for op in ranked if op not in blamed)])
    return Breakdown(replace(cause, phase=_losing_phase(comparison, lost)), ops, unexplained)


def find_hidden_loss(comparison: Comparison, change: Change, pairs: Sequence[Pair]) -> Breakdown:
    """Return an op that got slower although `change` did not, if there is one."""
    if len(pairs) < FEWEST_PAIRS:
        return Breakdown(None)
    changes = OpChanges(pairs, is_on_device(comparison), (change.baseline, change.candidate))
    ranked = changes.ranked()
    gains = _faster_ops(changes, ranked, change.floor * SMALLEST_GAIN)
    gained = -_added(gains)
    for op in (op for op in ranked if change.floor <= op.added_seconds <= 2 * gained):
        in_every_pair = all(new >= HIDDEN_RATIO * old for old, new in changes.by_op[op.op])
        if in_every_pair and not _has_only_moved(changes, op):
            share = min(1.0, op.added_seconds / max(change.floor, change.added + gained))
            ops = [replace(op, share=share), *(other for other in ranked if other is not op)]
            return Breakdown(HiddenLoss(op, _gain(gains)), _largest(ops))
    return Breakdown(None)


def is_on_device(comparison: Comparison, pairs: Sequence[Pair] = ()) -> bool:
    """True if it is the kernels that got slower, and not the host that launches them."""
    if comparison.program and pairs:  # which has device times only in its profiles
        spent = [[sum(kernels(profile.ops).values()) for profile in pair] for pair in pairs]
        lost = median(new.plain_seconds - old.plain_seconds for old, new in pairs)
        return median(new - old for old, new in spent) > max(0, lost / 2)
    time, timings = comparison.time, (comparison.baseline_timing, comparison.candidate_timing)
    before, after = (timing.device_seconds if timing else None for timing in timings)
    if time is None or before is None or after is None:
        return False
    return after - before >= time.added / 2 if time.is_worse else after >= time.candidate / 2


def agree_on_an_op(pairs: Sequence[Pair], on_device: bool) -> bool:
    """True if one op has added most in all pairs, or in three more than any other has."""
    if len(pairs) < FEWEST_PAIRS or not (by_op := OpChanges(pairs, on_device, (1, 1)).by_op):
        return len(pairs) >= FEWEST_PAIRS
    firsts = Counter(
        max(by_op, key=lambda op: by_op[op][index][1] - by_op[op][index][0])
        for index in range(len(pairs))
    )
    best, second, *_ = [*sorted(firsts.values(), reverse=True), 0]
    return best - second >= FEWEST_PAIRS


def needs_more_pairs(comparison: Comparison, change: Change, pairs: Sequence[Pair]) -> bool:
    """True if the profiles blame no op, or two, or leave time over. Noise can cause all three."""
    breakdown = blame(comparison, change, Profiles(list(pairs)))
    if not isinstance(breakdown.cause, OpCause) or breakdown.cause.rest:
        return True
    has_second = any(op.added_seconds >= change.added * BLAMED_SHARE for op in breakdown.ops[1:2])
    return has_second and len(pairs) < PAIRS_FOR_TWO


def _added(ops: Sequence[OpChange]) -> float:
    return sum(op.added_seconds for op in ops)


def _gain(ops: Sequence[OpChange]) -> Gain:
    return Gain([op.op for op in ops], -_added(ops))


def _has_only_moved(changes: OpChanges, op: OpChange) -> bool:
    """True if work passed to the op from another, within one call of the user's."""
    surroundings = [changes.totals(lambda sample: sample.inside or sample.op)[op.inside or op.op]]
    if op.change == "appeared":
        surroundings.append(changes.totals(lambda sample: sample.source)[op.source])
    added = (median(new - old for old, new in totals) * changes.scale for totals in surroundings)
    return min(added) < op.added_seconds / 2


def _faster_ops(changes: OpChanges, ranked: Sequence[OpChange], least: float) -> list[OpChange]:
    """Return the ops that are beyond doubt faster or gone, the largest gain first."""
    return [
        op
        for op in reversed(ranked)
        if -op.added_seconds >= least and op.baseline_seconds >= CLEAR_RATIO * op.candidate_seconds
        if changes.is_firm(op)
    ]


def _fitted(changes: OpChanges, ranked: Sequence[OpChange], loss: float) -> list[OpChange]:
    """Scale the ops' losses to fit the timed loss, which is more exact than any profile."""
    firm_loss = _added([op for op in ranked if op.added_seconds > 0 and changes.is_firm(op)])

    def fit(op: OpChange) -> OpChange:
        added = min(loss, op.added_seconds * loss / max(loss, firm_loss))
        share = added / loss if changes.is_firm(op) else None
        return replace(op, candidate_seconds=op.baseline_seconds + added, share=share)

    return [fit(op) if op.added_seconds > 0 and loss > 0 else op for op in ranked]


def _largest(ranked: Sequence[OpChange]) -> list[OpChange]:
    """Return the ops that moved most, either way, in the order given."""
    largest = sorted(ranked, key=lambda op: -abs(op.added_seconds))[:KEPT_OPS]
    return [op for op in ranked if op in largest]


def _is_between_ops(pairs: Sequence[Pair], seconds: float) -> bool:
    """True if the profiled processes lost that time too, and lost it between their ops."""
    plain = [new.plain_seconds - old.plain_seconds for old, new in pairs]
    outside = [new.outside_seconds - old.outside_seconds for old, new in pairs]
    is_firm = sum(added > 0 for added in outside) >= FIRM_SHARE * len(pairs)
    return is_firm and min(median(plain), median(outside)) >= seconds / 2


def _losing_phase(comparison: Comparison, lost: float) -> str | None:
    if len(comparison.phases) < 2:
        return None
    added = {p.phase: p.candidate_seconds - p.baseline_seconds for p in comparison.phases}
    phase = max(added, key=added.__getitem__)
    return phase if added[phase] >= lost * PHASE_SHARE else None
