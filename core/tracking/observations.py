"""What a comparison says of an older build and a newer one, whichever the run put first."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from torchtrend.model.builds import KnownBuild
from torchtrend.model.measurements import Outputs
from torchtrend.model.metrics import MetricChange
from torchtrend.model.regressions import KINDS, Kind, metric_of
from torchtrend.model.report import Comparison
from torchtrend.stats.comparisons import mirrored
from torchtrend.stats.verdicts import same_margin


@dataclass(frozen=True)
class Observation:
    older: KnownBuild
    newer: KnownBuild
    kinds: tuple[Kind, ...]
    low: float = 1.0  # the ratio is at least this
    faster: bool = False
    outputs: Outputs = "unchecked"
    ratio: float | None = None
    metrics: Mapping[str, MetricChange] = field(default_factory=dict)


def observe(
    found: Comparison, baseline: KnownBuild, candidate: KnownBuild, threshold: float
) -> Observation | None:
    """None where neither is the newer: two variants of a version, or one build twice.

    Named interpreters of one version may be patched, and count in the order given.
    """
    named = baseline.request.alias or candidate.request.alias
    if baseline.id == candidate.id or (baseline.public == candidate.public and not named):
        return None
    if baseline.public > candidate.public:
        found, baseline, candidate = mirrored(found), candidate, baseline
    shown, faster = kinds(found, threshold), found.verdict == "faster"
    return Observation(
        baseline,
        candidate,
        shown,
        found.low or 1,
        faster,
        found.outputs,
        found.ratio,
        {one.metric: one for one in found.metrics},
    )


def kinds(found: Comparison, threshold: float) -> tuple[Kind, ...]:
    """`threshold` may be a rule's that is newer than the comparison."""
    size = found.ratio if found.verdict == "slower" else found.low
    shown: dict[Kind, bool] = {
        "slower": (size or 0) >= 1 + threshold and found.verdict in ("slower", "unsure"),
        "broken": found.newly_fails,
        "differs": found.outputs == "differ",
        # One that there was no time to confirm is worth a check too.
        **{one.metric: one.verdict == "worse" or one.low >= one.floor for one in found.metrics},
    }
    return tuple(kind for kind in KINDS if shown.get(kind))


def confirms(check: Comparison, kind: Kind, threshold: float) -> bool:
    if change := check.metric(kind):
        return change.verdict == "worse"
    return kind in kinds(check, threshold) and (kind != "slower" or check.verdict == "slower")


def refutes(check: Comparison, kind: Kind, threshold: float) -> bool:
    """A check that failed, or is unsure, neither confirms nor refutes."""
    if check.ratio is None or confirms(check, kind, threshold):
        return False
    if metric_of(kind) != "time":
        return (change := check.metric(kind)) is not None and change.verdict != "unsure"
    if kind != "slower":
        return kind == "broken" or check.outputs == "agree"
    small = check.ratio < 1 + threshold and (check.high or math.inf) < 1 + same_margin(threshold)
    return check.verdict != "unsure" or small
