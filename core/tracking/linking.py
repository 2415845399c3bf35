"""Which of a case's comparisons stands for two builds, and which of its links is a delta."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from torchtrend.model.builds import KnownBuild
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison, Kind
from torchtrend.model.deltas import mark_of, marks_of
from torchtrend.model.metrics import METRICS

ALIKE_SHARE = 0.2  # of a change. On a shared machine, two runs of one case often differ by a tenth


class Inbound(NamedTuple):
    """A link into a build, as far as the choice of its delta needs it."""

    baseline_id: int
    run_id: int
    series_id: int
    mended: bool  # the case failed in the baseline alone


def supersedes(later: Comparison, earlier: Comparison) -> bool:
    """True if a later comparison of the same code takes the place of an earlier one.

    It does, unless it says less: it leaves open what the earlier one had settled and shows no new
    harm, it did not run in the older build, or it only repeats the earlier one without its cause.
    """
    if later.failure or earlier.failure:
        return bool(earlier.failure) or later.newly_fails
    if any(not earlier.shows(kind) for kind in later.harms):
        return True
    if any(_leaves_open(later, kind) or later.overlooks(earlier, kind) for kind in earlier.harms):
        return False
    if earlier.regressed and earlier.blamed_op and not later.cause and bears_out(later, earlier):
        return False
    return mark_of(later) != "unsure" or mark_of(earlier) == "unsure"


def bears_out(check: Comparison, suspect: Comparison) -> bool:
    """True if a check only repeats its run, whose figures people have seen and which so stay."""
    if marks_of(check) != marks_of(suspect) or check.harms != suspect.harms:
        return False
    return all(
        change.verdict == "worse"
        and math.isclose(_size(change), _size(check.changes[change.metric]), rel_tol=ALIKE_SHARE)
        for change in suspect.worse_changes
    )


def delta_baseline(
    build: KnownBuild, links: Collection[Inbound], builds: Mapping[int, KnownBuild]
) -> int | None:
    """Return the nearest older build that links join to this one, on the code that last met it.

    A release is nearest to a release, whatever nightlies lie between.
    """
    older = [link for link in links if builds[link.baseline_id].precedes(build) and not link.mended]
    if not older:
        return None
    last_series = max(older, key=lambda link: link.run_id).series_id
    baselines = (builds[link.baseline_id] for link in older if link.series_id == last_series)
    return max(
        baselines,
        key=lambda b: (b.released or not build.released, b.variant == build.variant, b.order),
    ).id


def _size(change: Change) -> float:
    return math.log(change.ratio) if METRICS[change.metric].is_speed else change.added


def _leaves_open(comparison: Comparison, kind: Kind) -> bool:
    if kind == "differs":
        return comparison.outputs == "unchecked"
    change = comparison.change_of(kind)
    return change is None or change.stated_verdict == "unsure"
