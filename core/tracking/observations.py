"""What a comparison says of an older build and a newer one, whichever the run put first."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from torchtrend.model.builds import KnownBuild
from torchtrend.model.comparisons import KINDS, Comparison, Kind, kind_of
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.stats.verdicts import SAME_THRESHOLDS


@dataclass(frozen=True)
class Span:
    """The builds after `older`, up to `newer`."""

    older: KnownBuild
    newer: KnownBuild

    @property
    def changes_only_code(self) -> bool:
        """True of two commits under one torch, whose results may differ on purpose."""
        return bool(self.newer.commit) and self.older.public == self.newer.public

    def contains(self, other: "Span") -> bool:
        return self.older.order <= other.older.order and other.newer.order <= self.newer.order


@dataclass(frozen=True)
class Observation:
    span: Span
    comparison: Comparison  # with the older build as its baseline
    kinds: tuple[Kind, ...]  # of harm that are worth a check


def observe(
    comparison: Comparison,
    baseline: KnownBuild,
    candidate: KnownBuild,
    threshold: float,
    muted: Collection[Metric] = (),
) -> Observation | None:
    """Return None where neither build is the newer: two variants of a version, or one build twice.

    Named interpreters of one version may be patched, and count in the order given. So do commits,
    while their branch has them.
    """
    in_order = baseline.request.alias or candidate.request.alias or candidate.commit
    if baseline.id == candidate.id or (baseline.public == candidate.public and not in_order):
        return None
    if baseline.dropped or candidate.dropped:
        return None
    if baseline.public > candidate.public and not candidate.commit:
        comparison, baseline, candidate = comparison.mirrored(), candidate, baseline
    kinds = suspected_harms(comparison, threshold, muted)
    if candidate.commit:  # one that does not run is told at once, and the next may well mend it
        kinds = tuple(kind for kind in kinds if kind != "broken")
    return Observation(Span(baseline, candidate), comparison, kinds)


def suspected_harms(
    comparison: Comparison, threshold: float, muted: Collection[Metric] = ()
) -> tuple[Kind, ...]:
    """Return the harms under today's rules, and those that there was no time to confirm."""
    changes = {m: change for m, change in comparison.changes.items() if m not in muted}
    if time := changes.get("time"):  # a rule's threshold may be newer than the comparison
        changes["time"] = time = replace(time, floor=threshold * time.baseline)
        if time.added < time.floor:
            del changes["time"]
    kinds = set(replace(comparison, changes=changes).harms)
    kinds |= {
        kind_of(metric)
        for metric, change in changes.items()
        if not METRICS[metric].is_speed and change.is_above(max(change.floor, change.limit))
    }
    return tuple(sorted(kinds, key=KINDS.index))


def confirms(check: Comparison, kind: Kind, threshold: float) -> bool:
    """True if a check has reached a verdict on that harm."""
    if (change := check.change_of(kind)) is None:
        return kind in check.harms
    counts = change.verdict == "worse" and change.is_worse
    return counts and (kind != "slower" or change.ratio >= 1 + threshold)


def refutes(check: Comparison, kind: Kind, threshold: float) -> bool:
    """True if a check shows that the harm is not there. One that failed or is unsure does not."""
    if check.time is None or confirms(check, kind, threshold):
        return False
    if kind in ("broken", "differs"):
        return kind == "broken" or check.outputs == "agree"
    if (change := check.change_of(kind)) is None:
        return False
    floor = threshold * change.baseline
    is_small = change.added < floor and change.is_below(SAME_THRESHOLDS * floor)
    return change.verdict != "unsure" or (kind == "slower" and is_small)


def rules_out_slowdown(check: Comparison, threshold: float) -> bool:
    """True if the whole interval of the time lies below the threshold."""
    return check.high is not None and check.high < 1 + threshold
