"""Which ops are blamed for the time that a case lost, and which only hide a loss."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from torchtrend import formatting
from torchtrend.diagnosis.op_changes import FIRM_SHARE, OpChanges, Pair, kernels
from torchtrend.model.causes import OpChange
from torchtrend.model.metrics import METRICS
from torchtrend.model.options import DEFAULT_THRESHOLD
from torchtrend.model.report import Comparison

FEWEST_PAIRS, KEPT_OPS = 3, 20
PAIRS_FOR_TWO = 7  # among many ops, some other one leans the same way in three pairs by chance
BLAMED_SHARE = 0.15  # of the time added; an op that added less is not named as the cause
OUTSIDE_SHARE, PHASE_SHARE = 0.5, 0.6
# Where its tensors happen to lie can move an op by a fifth for as long as one process lives.
CLEAR_RATIO, HIDDEN_RATIO = 1.25, 1.5
SMALLEST_GAIN = 0.05  # of the time added
TOO_FEW = "No cause is known: it ended before enough profiles had been taken."
NO_CLEAR_OP = "No cause is known: no op stands out from the noise of the profiles"


@dataclass(frozen=True)
class Profiles:
    pairs: list[Pair] = field(default_factory=list)
    missing: str | None = None  # why there are none
    repeated: bool = False  # in a second pair of processes

    @classmethod
    def too_old(cls, builds: Sequence[str]) -> "Profiles":
        old = " and ".join(builds)
        return cls(missing=f"The cause is not available: {old} is older than torch 1.13.")

    def with_repeat(self, again: "Profiles") -> "Profiles":
        return Profiles(self.pairs + again.pairs, repeated=len(again.pairs) >= FEWEST_PAIRS)


def explain(comparison: Comparison, profiles: Profiles) -> Comparison:
    """For a `slower` comparison."""
    before, after = comparison.baseline_seconds, comparison.candidate_seconds
    if not profiles.pairs or not before or not after:
        return replace(comparison, cause=profiles.missing)
    if len(profiles.pairs) < FEWEST_PAIRS:
        return replace(comparison, cause=TOO_FEW)
    changes = OpChanges(profiles.pairs, is_on_device(comparison, profiles.pairs), (before, after))
    lost, ranked = max(0.0, after - before), changes.ranked()
    gains = _gains(changes, ranked, lost * SMALLEST_GAIN)
    loss = lost - sum(op.added_seconds for op in gains)
    ranked = _within(changes, ranked, loss)
    # An op that moved less than the case did may only have had a bad process.
    least_ratio = min(CLEAR_RATIO, 1 + 0.8 * lost / before)
    blamed = [
        op
        for op in ranked[: 1 + (len(profiles.pairs) >= PAIRS_FOR_TWO)]
        if changes.is_firm(op) and op.added_seconds >= lost * BLAMED_SHARE > 0
        if op.candidate_seconds >= least_ratio * op.baseline_seconds
    ]
    named, every = (sum(op.added_seconds for op in ops) for ops in (blamed, ranked))
    unshared = loss * (1 - sum(op.share or 0 for op in ranked))
    left, parts = max(0.0, min(lost, lost - every, unshared)), list(map(_blame, blamed))
    if gains and named > lost:
        parts.append(f"{_gain(gains)}, which hides part of that")
    if left >= lost * OUTSIDE_SHARE:
        outside = _is_outside(comparison, profiles.pairs, left / changes.scale)
        parts.append(f"{formatting.duration(left)} {_what_is_left(comparison, outside)}")
    elif not blamed:
        spread = ranked[0].added_seconds < lost * BLAMED_SHARE
        parts.append("The time is spread over many ops" if spread else NO_CLEAR_OP)
    ops = _kept([*blamed, *(op for op in ranked if op not in blamed)])
    return replace(
        comparison, ops=ops, unexplained_seconds=left, cause=_sentence(comparison, parts, lost)
    )


def with_hidden_loss(comparison: Comparison, profiles: Profiles) -> Comparison:
    """For a comparison that is not slower. One pair of processes is not enough to say so."""
    return _with_hidden_loss(comparison, profiles.pairs) if profiles.repeated else comparison


def may_hide_a_loss(comparison: Comparison, pairs: Sequence[Pair]) -> bool:
    return bool(_with_hidden_loss(comparison, pairs).hidden_loss)


def is_on_device(comparison: Comparison, pairs: Sequence[Pair] = ()) -> bool:
    """Whether it is the kernels that got slower, and not the host that launches them."""
    if comparison.program and pairs:  # which has device times only in its profiles
        spent = [[sum(kernels(one.ops).values()) for one in pair] for pair in pairs]
        lost = median(new.plain_seconds - old.plain_seconds for old, new in pairs)
        return median(new - old for old, new in spent) > max(0, lost / 2)
    before, after = comparison.baseline_device_seconds, comparison.candidate_device_seconds
    if before is None or after is None:
        return False
    if not comparison.is_slower:
        return after >= (comparison.candidate_seconds or 0) / 2
    added = (comparison.candidate_seconds or 0) - (comparison.baseline_seconds or 0)
    return after - before >= added / 2


def settled(pairs: Sequence[Pair], on_device: bool) -> bool:
    """Whether one op has come first in all pairs, or in three more than any other."""
    if len(pairs) < FEWEST_PAIRS or not (by_op := OpChanges(pairs, on_device, (1, 1)).by_op):
        return len(pairs) >= FEWEST_PAIRS
    firsts = Counter(
        max(by_op, key=lambda op: by_op[op][index][1] - by_op[op][index][0])
        for index in range(len(pairs))
    )
    best, second, *_ = [*sorted(firsts.values(), reverse=True), 0]
    return best - second >= FEWEST_PAIRS


def needs_more_pairs(comparison: Comparison, pairs: Sequence[Pair]) -> bool:
    """Spoilt profiles look just like time outside any op, or like a second op to blame."""
    added = (comparison.candidate_seconds or 0) - (comparison.baseline_seconds or 0)
    found = explain(comparison, Profiles(list(pairs)))
    second = any(op.added_seconds >= added * BLAMED_SHARE for op in found.ops[1:2])
    if not found.blamed_op or (second and len(pairs) < PAIRS_FOR_TWO):
        return True
    return (found.unexplained_seconds or 0) >= added * OUTSIDE_SHARE


def _with_hidden_loss(comparison: Comparison, pairs: Sequence[Pair]) -> Comparison:
    before, after = comparison.baseline_seconds, comparison.candidate_seconds
    if len(pairs) < FEWEST_PAIRS or not before or not after:
        return comparison
    changes = OpChanges(pairs, is_on_device(comparison), (before, after))
    least, ranked = before * (comparison.threshold or DEFAULT_THRESHOLD), changes.ranked()
    gains = _gains(changes, ranked, least * SMALLEST_GAIN)
    gained = -sum(op.added_seconds for op in gains)
    for op in (op for op in ranked if least <= op.added_seconds <= 2 * gained):
        always = all(new >= HIDDEN_RATIO * old for old, new in changes.by_op[op.op])
        if always and not _has_only_moved(changes, op):
            loss = replace(
                op, share=min(1.0, op.added_seconds / max(least, after - before + gained))
            )
            said = ", ".join(filter(None, [formatting.op_change(op), formatting.op_place(op)]))
            return replace(
                comparison,
                ops=_kept([loss, *(other for other in ranked if other is not op)]),
                hidden_loss=f"A gain hides a loss. {said}; {_gain(gains)}.",
            )
    return comparison


def _has_only_moved(changes: OpChanges, op: OpChange) -> bool:
    """Work that passes from one op to another, within one call of the user's, is no loss."""
    around = [changes.totals(lambda one: one.inside or one.op)[op.inside or op.op]]
    if op.change == "appeared":
        around.append(changes.totals(lambda one: one.source)[op.source])
    added = (median(new - old for old, new in its) * changes.scale for its in around)
    return min(added) < op.added_seconds / 2


def _gains(changes: OpChanges, ranked: Sequence[OpChange], least: float) -> list[OpChange]:
    """The ops that are beyond doubt faster or gone, the largest gain first."""
    return [
        op
        for op in reversed(ranked)
        if -op.added_seconds >= least and op.baseline_seconds >= CLEAR_RATIO * op.candidate_seconds
        if changes.is_firm(op)
    ]


def _within(changes: OpChanges, ranked: Sequence[OpChange], loss: float) -> list[OpChange]:
    """Profiles are rougher than the timing, so the ops' losses are made to fit the timed one."""
    firm = sum(op.added_seconds for op in ranked if op.added_seconds > 0 and changes.is_firm(op))

    def fitted(op: OpChange) -> OpChange:
        added = min(loss, op.added_seconds * loss / max(loss, firm))
        share = added / loss if changes.is_firm(op) else None
        return replace(op, candidate_seconds=op.baseline_seconds + added, share=share)

    return [fitted(op) if op.added_seconds > 0 and loss > 0 else op for op in ranked]


def _kept(ranked: Sequence[OpChange]) -> list[OpChange]:
    largest = sorted(ranked, key=lambda op: -abs(op.added_seconds))[:KEPT_OPS]
    return [op for op in ranked if op in largest]


def _is_outside(comparison: Comparison, pairs: Sequence[Pair], seconds: float) -> bool:
    """Whether the profiled processes showed that time, and showed it between their ops."""
    plain = [new.plain_seconds - old.plain_seconds for old, new in pairs]
    outside = [new.outside_seconds - old.outside_seconds for old, new in pairs]
    firm = sum(added > 0 for added in outside) >= FIRM_SHARE * len(pairs)
    return firm and min(median(plain), median(outside)) >= seconds / 2 and not comparison.program


def _what_is_left(comparison: Comparison, outside: bool) -> str:
    if not outside:
        return "is not explained by the profile"
    # What piles up costs time too, so it cannot be said what that time is.
    return "is outside any op" + " (Python overhead, or code that is not torch's)" * (
        not comparison.piling_up
    )


def _blame(op: OpChange) -> str:
    share = f"{formatting.op_share(op)} of the time added" * ((op.share or 0) < 0.995)
    return ", ".join(filter(None, [formatting.op_change(op), share, formatting.op_place(op)]))


def _gain(gains: Sequence[OpChange]) -> str:
    names = gains[0].op + f" and {formatting.count(len(gains) - 1, 'other op')}" * (len(gains) > 1)
    return f"{names} took {formatting.duration(-sum(op.added_seconds for op in gains))} less"


def _sentence(comparison: Comparison, parts: list[str], added: float) -> str:
    for phase in comparison.phases if len(comparison.phases) > 1 else ():
        if phase.candidate_seconds - phase.baseline_seconds >= added * PHASE_SHARE:
            parts.append(f"mostly in the {phase.phase} phase")
    for change in comparison.piling_up[:1]:  # fresh memory and longer lists slow other ops too
        parts[0] = f"It {METRICS[change.metric].harm}, which may be why it is slower. {parts[0]}"
    return "; ".join(parts) + "."
