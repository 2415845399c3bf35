"""Which build a case's step is taken from, and what it shows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torchtrend.analysis.chains import Chain
from torchtrend.builds import KnownBuild
from torchtrend.report import Comparison
from torchtrend.steps import Mark, Step, mark_of
from torchtrend.trends import Link

MIRRORED: dict[Mark, Mark] = {"slower": "faster", "faster": "slower"}


@dataclass(frozen=True)
class Evidence:
    """Of one series, just after a run. Builds go by id."""

    builds: Mapping[int, KnownBuild]
    works: Mapping[int, bool]  # for the builds that have met the case
    compared: Mapping[tuple[int, int], Comparison]  # in this run, by baseline and candidate
    chain: Callable[[], Chain]  # asked only where it is needed
    threshold: float


def step_into(build: KnownBuild, evidence: Evidence, before: Step | None) -> Step | None:
    """From the nearest older build that runs join it to. `before` is the step so far."""
    works = evidence.works[build.id]
    if before and works == (before.mark in ("broken", "fails")):
        before = None
    older = [other for id in evidence.works if (other := evidence.builds[id]).precedes(build)]
    floor = _nearness(evidence.builds[before.baseline_id], build) if before else ()
    for other in sorted(older, key=lambda other: _nearness(other, build), reverse=True):
        if _nearness(other, build) < floor:
            break
        if not works:
            return Step(other.id, "broken" if evidence.works[other.id] else "fails")
        direct = (
            before if before and before.baseline_id == other.id and not before.chained else None
        )
        if step := _compared(other.id, build.id, evidence):
            return direct if direct and step.mark == "unsure" != direct.mark else step
        if direct:
            return direct
        if link := evidence.chain().between(other.id, build.id):
            return Step(other.id, _mark(link, evidence.threshold), math.exp(link.centre), True)
    return before


def _nearness(other: KnownBuild, build: KnownBuild) -> tuple[object, ...]:
    """A release is set against a release, however many nightlies lie between."""
    return other.released or not build.released, other.variant == build.variant, other.order


def _compared(older: int, newer: int, evidence: Evidence) -> Step | None:
    if (found := evidence.compared.get((older, newer))) and found.ratio:
        return Step(older, mark_of(found), found.ratio)
    if (found := evidence.compared.get((newer, older))) and found.ratio:
        return Step(older, MIRRORED.get(mark_of(found), mark_of(found)), 1 / found.ratio)
    return None


def _mark(link: Link, threshold: float) -> Mark:
    """The rule of a verdict, on the chain's interval."""
    size, moved = math.log1p(threshold), abs(link.centre)
    if moved >= size and moved - link.radius > size / 2:
        return "slower" if link.centre > 0 else "faster"
    return "same" if moved + link.radius < size else "unsure"
