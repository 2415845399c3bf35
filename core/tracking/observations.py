"""What a comparison says of an older build and a newer one, whichever the run put first."""

from dataclasses import dataclass

from torchtrend.model.builds import KnownBuild
from torchtrend.model.measurements import Outputs
from torchtrend.model.regressions import Kind
from torchtrend.model.report import Comparison


@dataclass(frozen=True)
class Observation:
    older: KnownBuild
    newer: KnownBuild
    kinds: tuple[Kind, ...]
    low: float = 1.0  # the ratio is at least this
    faster: bool = False
    outputs: Outputs = "unchecked"


def observe(
    found: Comparison, baseline: KnownBuild, candidate: KnownBuild, threshold: float
) -> Observation | None:
    """None where neither is the newer: two variants of a version, or one build twice.

    Named interpreters of one version may be patched, and count in the order given.
    """
    named = baseline.request.alias or candidate.request.alias
    if baseline.id == candidate.id or (baseline.public == candidate.public and not named):
        return None
    if baseline.public <= candidate.public:
        shown, faster = kinds(found, threshold), found.verdict == "faster"
        if found.verdict == "unsure" and (found.low or 0) > 1 + threshold:
            shown += ("slower",)  # a budget cut it short, and a check has none
        return Observation(baseline, candidate, shown, found.low or 1, faster, found.outputs)
    mirrored: dict[Kind, bool] = {
        "slower": found.verdict == "faster" and (found.ratio or 1) <= 1 / (1 + threshold),
        "broken": bool(found.error and found.candidate_seconds and not found.baseline_seconds),
        "differs": found.outputs == "differ",
    }
    shown, faster = tuple(kind for kind in mirrored if mirrored[kind]), found.verdict == "slower"
    return Observation(candidate, baseline, shown, 1 / (found.high or 1), faster, found.outputs)


def kinds(found: Comparison, threshold: float) -> tuple[Kind, ...]:
    shown: dict[Kind, bool] = {
        "slower": found.verdict == "slower" and (found.ratio or 1) >= 1 + threshold,
        "broken": found.newly_fails,
        "differs": found.outputs == "differ",
    }
    return tuple(kind for kind in shown if shown[kind])
