"""Which build a case's delta is taken from, and what it shows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torchtrend.model.builds import KnownBuild
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import TIME_MARKS, Delta, mark_of
from torchtrend.stats.comparisons import mirrored
from torchtrend.stats.verdicts import judge_interval
from torchtrend.tracking.chains import Chain


@dataclass(frozen=True)
class Evidence:
    """What is known of one series just after a run. Builds go by id."""

    builds: Mapping[int, KnownBuild]
    works: Mapping[int, bool]  # for the builds that have met the case
    compared: Mapping[tuple[int, int], Comparison]  # in this run, by baseline and candidate
    chain: Callable[[], Chain]  # asked only where it is needed
    threshold: float


def delta_into(build: KnownBuild, evidence: Evidence, before: Delta | None) -> Delta | None:
    """Return the delta from the nearest older build that runs join it to. `before` is the last."""
    works = evidence.works[build.id]
    if before and works == (before.mark in ("broken", "fails")):
        before = None
    older = [other for id in evidence.works if (other := evidence.builds[id]).precedes(build)]
    floor = _nearness(evidence.builds[before.baseline_id], build) if before else ()
    for other in sorted(older, key=lambda other: _nearness(other, build), reverse=True):
        if _nearness(other, build) < floor:
            break
        if not works:
            return Delta(other.id, "broken" if evidence.works[other.id] else "fails")
        direct = (
            before if before and before.baseline_id == other.id and not before.chained else None
        )
        if delta := _compared(other.id, build.id, evidence):
            return direct if direct and delta.mark == "unsure" != direct.mark else delta
        if direct:
            return direct
        if link := evidence.chain().between(other.id, build.id):
            mark = TIME_MARKS[judge_interval(link.centre, link.radius, evidence.threshold)]
            ratio = math.exp(link.centre)
            if mark == "slower" and _is_tolerated(ratio, evidence):
                mark = "same"
            return Delta(other.id, mark, ratio, True)
    return before


def _is_tolerated(ratio: float, evidence: Evidence) -> bool:
    """True if the ratio adds less to a program's whole time than the limit that this run has."""
    times = (comparison.time for comparison in evidence.compared.values())
    return any(time and (ratio - 1) * time.baseline < time.limit for time in times)


def _nearness(other: KnownBuild, build: KnownBuild) -> tuple[object, ...]:
    """Return a key by which a release is nearest to a release, whatever nightlies lie between."""
    return other.released or not build.released, other.variant == build.variant, other.order


def _compared(older: int, newer: int, evidence: Evidence) -> Delta | None:
    if (comparison := evidence.compared.get((older, newer))) and comparison.ratio:
        return Delta(older, mark_of(comparison), comparison.ratio)
    if (comparison := evidence.compared.get((newer, older))) and comparison.ratio:
        return Delta(older, mark_of(mirrored(comparison)), 1 / comparison.ratio)
    return None
