"""The chart of a case or an op across builds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from torchtrend import formatting
from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import BLUE, GREY, ORANGE, PALE_GREY, Figure
from torchtrend.model.deltas import Mark
from torchtrend.model.regressions import Regression
from torchtrend.model.trends import Point


def trend(
    points: Sequence[Point], marks: Mapping[str, Mark], regressions: Sequence[Regression]
) -> Figure:
    """Return a line and a band for each segment. `marks` has each build's mark, by its name."""
    segments, shapes, event_labels, gap_labels = defaultdict(list), [style.no_change_line()], [], []
    events = {regression.fixed_in: ("fixed", BLUE) for regression in regressions}
    events |= {regression.candidate: ("regressed", ORANGE) for regression in regressions}
    for x, point in enumerate(points):
        if point.ratio:
            segments[point.segment].append(x)
        if point.build in events:
            text, colour = events[point.build]
            shapes.append(style.vertical_line(x, colour))
            event_labels.append(style.annotation(text, x, 1, yref="paper", yanchor="bottom"))
        if point.gap:
            stripe = {"x0": x - 0.3, "x1": x + 0.3, "yref": "paper", "y0": 0, "y1": 1}
            shapes.append({"type": "rect", **stripe, "fillcolor": PALE_GREY, "line": {"width": 0}})
            label = style.annotation(point.failure or "", x, 0.5, yref="paper", textangle=-90)
            gap_labels.append(label | {"hovertext": style.escape(point.gap[:200])})
    ratios = [point.ratio for point in points if point.ratio] or [1]
    # The band is cut off at 1.5x beyond the line, so that one wide interval cannot flatten it.
    low, high = min(ratios) / 1.5, max(ratios) * 1.5
    edges = [min(max(edge, low), high) for p in points for edge in (p.low, p.high) if edge]
    return style.figure(
        (trace for xs in segments.values() for trace in _segment_traces(points, xs, marks)),
        style.builds_axis([point.build for point in points]),
        style.ratio_axis(ratios + edges),
        height=320,
        shapes=shapes,
        annotations=event_labels[-6:] + gap_labels,  # more labels would overlap
    )


def _segment_traces(
    all_points: Sequence[Point], xs: list[int], marks: Mapping[str, Mark]
) -> Iterator[Figure]:
    points = [all_points[x] for x in xs]
    band = [p.low or p.ratio for p in points] + [p.high or p.ratio for p in reversed(points)]
    fill = {"mode": "none", "fill": "toself", "fillcolor": PALE_GREY, "hoverinfo": "skip"}
    yield {"x": xs + xs[::-1], "y": band, **fill}
    marker_scale = min(1, 6 / math.sqrt(len(all_points)))
    yield {
        "x": xs,
        "y": [point.ratio for point in points],
        "mode": "lines+markers",
        "line": {"color": GREY, "width": 2},
        "marker": style.markers((marks.get(point.build) for point in points), marker_scale),
        **style.hover(_hover_lines(point, points[0], marks.get(point.build)) for point in points),
    }


def _hover_lines(point: Point, first: Point, mark: Mark | None) -> Iterator[str]:
    yield point.build
    if point is not first:
        yield f"Against {first.build}: {formatting.interval(point)}"
    if mark:
        yield f"From the build before: {mark}"
    if point.seconds:
        step = point.metrics.get("step")
        seconds, unit = (step, "step") if step else (point.seconds, "call")
        yield f"{formatting.duration(seconds)} a {unit}, as last measured"
