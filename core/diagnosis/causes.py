"""From paired profiles to the ops that added the time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from torchtrend import formatting
from torchtrend.model.measurements import OpSample, Profile
from torchtrend.model.metrics import METRICS
from torchtrend.model.report import Comparison, OpChange

Pair = tuple[Profile, Profile]  # of the baseline and the candidate, taken one after the other

FEWEST_PAIRS = 3
KEPT_OPS, KEPT_DETAILS = 20, 3
BLAMED_SHARE = 0.15  # of the time added; an op that added less is not named as the cause
OUTSIDE_SHARE, PHASE_SHARE = 0.5, 0.6


@dataclass(frozen=True)
class Profiles:
    pairs: list[Pair] = field(default_factory=list)
    missing: str | None = None  # why there are none

    @classmethod
    def too_old(cls, builds: Sequence[str]) -> "Profiles":
        old = " and ".join(builds)
        return cls(missing=f"The cause is not available: {old} is older than torch 1.13.")


def explain(comparison: Comparison, profiles: Profiles) -> Comparison:
    """For a `slower` comparison."""
    before, after = comparison.baseline_seconds, comparison.candidate_seconds
    if not profiles.pairs or not before or not after:
        return replace(comparison, cause=profiles.missing)
    on_device = is_on_device(comparison)
    ranked = _ranked(profiles.pairs, on_device, _scale(profiles.pairs, on_device, before + after))
    largest = sorted(ranked, key=lambda op: -abs(op.added_seconds))[:KEPT_OPS]
    left = max(0.0, after - before - sum(op.added_seconds for op in ranked))
    explained = replace(
        comparison,
        ops=[op for op in ranked if op in largest],
        unexplained_seconds=min(left, max(0.0, after - before)),
    )
    return replace(explained, cause=_sentence(explained, after - before))


def is_on_device(comparison: Comparison) -> bool:
    """Whether it is the kernels that got slower, and not the host that launches them."""
    before, after = comparison.baseline_device_seconds, comparison.candidate_device_seconds
    if before is None or after is None:
        return False
    added = (comparison.candidate_seconds or 0) - (comparison.baseline_seconds or 0)
    return after - before >= added / 2


def settled(pairs: Sequence[Pair], on_device: bool) -> bool:
    """Whether one op has come first in all pairs, or in three more than any other."""
    added = _added(pairs, on_device)
    if len(pairs) < FEWEST_PAIRS or not added:
        return len(pairs) >= FEWEST_PAIRS
    firsts = Counter(max(added, key=lambda op: added[op][index]) for index in range(len(pairs)))
    best, second, *_ = [*sorted(firsts.values(), reverse=True), 0]
    return best - second >= FEWEST_PAIRS


def blames_no_op(comparison: Comparison, pairs: Sequence[Pair]) -> bool:
    """Spoilt profiles look just like time outside any op, so that claim needs all the pairs."""
    added = (comparison.candidate_seconds or 0) - (comparison.baseline_seconds or 0)
    left = explain(comparison, Profiles(list(pairs))).unexplained_seconds or 0
    return left >= added * OUTSIDE_SHARE


def _seconds(op: OpSample, on_device: bool) -> float:
    return sum(op.kernels.values()) if on_device else op.host_seconds


def _by_op(profile: Profile, on_device: bool) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for op in profile.ops:
        totals[op.op] += _seconds(op, on_device)
    return totals


def _added(pairs: Sequence[Pair], on_device: bool) -> dict[str, list[float]]:
    totals = [(_by_op(one, on_device), _by_op(other, on_device)) for one, other in pairs]
    names = dict.fromkeys(name for one, other in totals for name in (*one, *other))
    return {name: [other[name] - one[name] for one, other in totals] for name in names}


def _scale(pairs: Sequence[Pair], on_device: bool, timed_seconds: float) -> float:
    """From the profiles' weather, and the profiler's own cost, to the times that are reported."""
    return timed_seconds / median(
        max(
            sum(profile.plain_seconds for profile in pair),
            sum(_seconds(op, on_device) for profile in pair for op in profile.ops),
        )
        for pair in pairs
    )


def _ranked(pairs: Sequence[Pair], on_device: bool, scale: float) -> list[OpChange]:
    sides: list[dict[str, list[OpSample]]] = [defaultdict(list), defaultdict(list)]
    for pair in pairs:
        for side, profile in zip(sides, pair, strict=True):
            for op in profile.ops:
                side[op.op].append(op)
    baselines = [_by_op(one, on_device) for one, _ in pairs]
    changes = []
    for name, differences in _added(pairs, on_device).items():
        old, new = sides[0][name], sides[1][name]
        before, added = median(totals[name] for totals in baselines), median(differences)
        shapes: Counter[str] = Counter()
        callers: Counter[str | None] = Counter()
        for sign, ops in [(-1, old), (1, new)]:
            for op in ops:
                moved = sign * round(_seconds(op, on_device) * 1e9) * (1 if added >= 0 else -1)
                shapes[op.shapes] += moved
                callers[op.inside] += moved
        changes.append(
            OpChange(
                op=name,
                baseline_seconds=before * scale,
                candidate_seconds=max(0.0, before + added) * scale,
                baseline_calls=round(sum(op.calls for op in old) / len(pairs), 2),
                candidate_calls=round(sum(op.calls for op in new) / len(pairs), 2),
                change="appeared" if not old else "vanished" if not new else None,
                inside=callers.most_common(1)[0][0],
                shapes=[shape for shape, _ in shapes.most_common(KEPT_DETAILS) if shape],
                baseline_kernels=_kernels(old),
                candidate_kernels=_kernels(new),
            )
        )
    return sorted(changes, key=lambda op: -op.added_seconds)


def _kernels(ops: Sequence[OpSample]) -> list[str]:
    totals: dict[str, float] = defaultdict(float)
    for op in ops:
        for name, seconds in op.kernels.items():
            totals[name] += seconds
    return sorted(totals, key=lambda name: -totals[name])[:KEPT_DETAILS]


def _sentence(comparison: Comparison, added: float) -> str:
    blamed = [op for op in comparison.ops[:2] if op.added_seconds >= added * BLAMED_SHARE > 0]
    parts = [formatting.op_change(op) for op in blamed]
    left = comparison.unexplained_seconds or 0.0
    if left >= added * OUTSIDE_SHARE:
        # What piles up costs time too, so it cannot be said what that time is.
        what = "is outside any op" + " (Python and dispatch overhead)" * (not comparison.piling_up)
        # A program also reads files and waits, and only a few of its steps are profiled.
        what = "is not explained by the profile" if comparison.program else what
        parts.append(f"{formatting.duration(left)} {what}")
    elif not blamed:
        parts.append("The time is spread over many ops")
    for phase in comparison.phases if len(comparison.phases) > 1 else ():
        if phase.candidate_seconds - phase.baseline_seconds >= added * PHASE_SHARE:
            parts.append(f"mostly in the {phase.phase} phase")
    for change in comparison.piling_up[:1]:  # fresh memory and longer lists slow other ops too
        parts[0] = f"It {METRICS[change.metric].harm}, which may be why it is slower. {parts[0]}"
    return "; ".join(parts) + "."
