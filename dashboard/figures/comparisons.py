"""Charts of many cases in two builds, and of one case in the builds of a run."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from torchtrend import formatting
from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import GREY, Figure
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import HARM_MARKS, mark_of

POINTS_PER_PART = 100  # a long ranking keeps so many at each end and in its middle, to draw fast


def ranking(comparisons: Sequence[Comparison], case_href: Callable[[str], str]) -> Figure:
    """Return each case's ratio as a point that links to the case, with the slowest on the left."""
    timed = sorted((c for c in comparisons if c.time), key=_ranking_key)
    stride = math.ceil(max(1, len(timed) - 2 * POINTS_PER_PART) / POINTS_PER_PART)
    ranks = [
        rank
        for rank in range(1, len(timed) + 1)
        if min(rank, len(timed) - rank) <= POINTS_PER_PART or rank % stride == 0
    ]
    shown = [timed[rank - 1] for rank in ranks]
    ratios = [_ratio(c) for c in shown]
    decided = [_ratio(c) for c in shown if mark_of(c) != "unsure"]
    # One wild `unsure` ratio must not flatten the real changes, so it is cut off at 1.5x beyond.
    low, high = min([1, *decided]) / 1.5, max([1, *decided]) * 1.5
    y = style.ratio_axis([min(max(ratio, low), high) for ratio in ratios] if decided else ratios)
    points = {
        "x": ranks,
        "y": ratios,
        "mode": "markers",
        "marker": style.markers(map(mark_of, shown), 1 if len(shown) < 60 else 0.7),
        "error_y": _error_bars((c.leading for c in shown), ratios, "rgba(131, 140, 153, 0.45)"),
        "customdata": [case_href(c.case) for c in shown],
        **style.hover(
            [c.case, formatting.verdicts(c), formatting.interval(c.leading or c)] for c in shown
        ),
    }
    x = style.limits(0.5 - len(timed) / 80, len(timed) * 1.0125 + 0.5)
    x |= {"showgrid": False, "showticklabels": False}
    x["title"] = {"text": f"{formatting.count(len(timed), 'case')}, ranked", "standoff": 4}
    return style.figure([points], x, y, height=300, shapes=[style.no_change_line()])


def case_times(builds: Sequence[str], comparisons: Sequence[Comparison]) -> Figure:
    """Return the time of a case or its step in each build, with the interval of its change."""
    by_candidate = {c.candidate: c for c in comparisons}
    changes = {c.candidate: c.leading for c in comparisons}
    seconds = {c.baseline: _seconds(c)[0] for c in comparisons}
    seconds |= {c.candidate: _seconds(c)[1] for c in comparisons}
    axis, unit = style.time_axis(seconds.values())
    heights = [(time := seconds.get(build)) and time / unit for build in builds]
    marks = [mark_of(by_candidate[build]) if build in by_candidate else None for build in builds]
    error_bars = _error_bars(map(changes.get, builds), heights, GREY)
    line = {
        "y": heights,
        "mode": "lines+markers",
        "line": {"color": GREY, "width": 1.5},
        "marker": style.markers(marks),
        "error_y": error_bars,
        **style.hover(_hover_lines(b, seconds.get(b), by_candidate.get(b)) for b in builds),
    }
    tops = [(height or 0) + up for height, up in zip(heights, error_bars["array"], strict=True)]
    ceiling = min(max(tops), 2 * max(filter(None, heights), default=1)) or 1
    labels = []
    for x, build in enumerate(builds):
        if marks[x] in ("slower", "faster", "broken", "worse"):
            # Plotly leaves out a label beyond the axis, so it goes beside a bar that is cut off.
            y, anchor = (ceiling, "right") if tops[x] > ceiling else (tops[x], "center")
            (_, worst), *others = formatting.marked_verdicts(by_candidate[build])
            has_more = any(mark in HARM_MARKS for mark, _ in others)
            text = f"{worst}, and more" if has_more else worst  # a card has room for one
            labels.append(style.annotation(text, x, y, xanchor=anchor, yshift=15))
    axis |= style.limits(0, 1.25 * ceiling)
    return style.figure([line], style.builds_axis(builds), axis, height=190, annotations=labels)


def _ratio(comparison: Comparison) -> float:
    return comparison.leading.ratio if comparison.leading else 1


def _seconds(comparison: Comparison) -> tuple[float | None, float | None]:
    change = comparison.leading
    return (change.baseline, change.candidate) if change else comparison.seconds


def _ranking_key(comparison: Comparison) -> tuple[bool, bool, float]:
    """Sort regressions and gains to the two ends, where no point is left out."""
    is_gain = not comparison.regressed and mark_of(comparison) == "faster"
    return not comparison.regressed, is_gain, -_ratio(comparison)


def _error_bars(
    changes: Iterable[Change | None], heights: Iterable[float | None], colour: str
) -> Figure:
    """Return each change's interval, scaled to the height at which its point is drawn."""
    below, above = [], []
    for c, height in zip(changes, heights, strict=True):
        below.append(height * (1 - c.ratio_low / c.ratio) if height and c and c.ratio_low else 0)
        above.append(height * (c.ratio_high / c.ratio - 1) if height and c and c.ratio_high else 0)
    return {"arrayminus": below, "array": above, "color": colour, "thickness": 1, "width": 0}


def _hover_lines(build: str, seconds: float | None, comparison: Comparison | None) -> Iterator[str]:
    yield f"{build}: {formatting.duration(seconds)}"
    if comparison and formatting.has_figures(comparison):
        leading = formatting.figures(comparison)[0]
        yield f"{leading.verdict}, against {comparison.baseline}"
        yield leading.change
    elif comparison and comparison.time:
        yield f"{formatting.time_verdict(comparison)}, against {comparison.baseline}"
        yield formatting.interval(comparison)
