"""The chart of one metric of a case or an op across builds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from torchtrend import formatting
from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import BLUE, GREY, ORANGE, PALE_GREY, Figure
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.regressions import Regression
from torchtrend.model.trends import Point, Trend


def trend(of: Trend, regressions: Sequence[Regression], height: int = 320) -> Figure:
    """Return a line and a band for each segment, with gaps, edits and regressions marked."""
    points, segments = of.points, defaultdict(list)
    for x, point in enumerate(points):
        if point.value is not None:
            segments[point.segment].append(x)
    is_speed = METRICS[of.metric].is_speed
    axis, unit = (_ratio_axis(points), 1.0) if is_speed else _amount_axis(of.metric, points)
    event_lines, event_labels = _events(points, regressions)
    gap_stripes, gap_labels = _gaps(points)
    return style.figure(
        (trace for xs in segments.values() for trace in _segment_traces(of, xs, unit)),
        style.builds_axis([point.build for point in points]),
        axis,
        height=height,
        margin={"l": 84, "r": 12, "t": 24, "b": 30},
        shapes=[style.no_change_line(1 if is_speed else 0), *event_lines, *gap_stripes],
        annotations=event_labels[-6:] + gap_labels,  # more labels would overlap
    )


def _ratio_axis(points: Sequence[Point]) -> Figure:
    ratios = [point.ratio for point in points if point.ratio] or [1]
    # The band is cut off at 1.5x beyond the line, so that one wide interval cannot flatten it.
    low, high = min(ratios) / 1.5, max(ratios) * 1.5
    edges = [min(max(edge, low), high) for p in points for edge in (p.low, p.high) if edge]
    return style.ratio_axis(ratios + edges)


def _amount_axis(metric: Metric, points: Sequence[Point]) -> tuple[Figure, float]:
    """Return an axis and its unit. It reaches the floor each way, so that noise looks small."""
    floors = (point.delta.change.floor for point in points if point.delta)
    floor = max(floors, default=METRICS[metric].floor) or 1e-3
    amounts = [floor, -floor, *(point.added for point in points if point.added is not None)]
    room = (max(amounts) - min(amounts)) / 2
    edges = [edge for point in points for edge in (point.low, point.high) if edge is not None]
    amounts += [min(max(edge, min(amounts) - room), max(amounts) + room) for edge in edges]
    unit_of = (
        formatting.time_unit if METRICS[metric].quantity == "seconds" else formatting.size_unit
    )
    name, unit = unit_of(max(map(abs, amounts)))
    margin = (max(amounts) - min(amounts)) / 10
    ends = style.limits((min(amounts) - margin) / unit, (max(amounts) + margin) / unit)
    return {"ticksuffix": f" {name}", "tickformat": "+~g"} | ends, unit


def _events(
    points: Sequence[Point], regressions: Sequence[Regression]
) -> tuple[list[Figure], list[Figure]]:
    events = {regression.fixed_in: ("fixed", BLUE) for regression in regressions}
    events |= {regression.candidate: ("regressed", ORANGE) for regression in regressions}
    lines, labels = [], []
    for x, point in enumerate(points):
        if point.edited:
            lines.append(style.vertical_line(x - 0.5, GREY))
            labels.append(style.annotation("other code", x - 0.5, 0, yref="paper", yshift=9))
        if point.build in events:
            text, colour = events[point.build]
            lines.append(style.vertical_line(x, colour))
            labels.append(style.annotation(text, x, 1, yref="paper", yanchor="bottom"))
    return lines, labels


def _gaps(points: Sequence[Point]) -> tuple[list[Figure], list[Figure]]:
    stripes, labels = [], []
    for x, point in enumerate(points):
        if point.value is None:
            stripe = {"x0": x - 0.3, "x1": x + 0.3, "yref": "paper", "y0": 0, "y1": 1}
            stripes.append({"type": "rect", **stripe, "fillcolor": PALE_GREY, "line": {"width": 0}})
            text = point.failure or ("not compared" if point.measured else "not measured")
            label = style.annotation(text, x, 0.5, yref="paper", textangle=-90)
            labels.append(label | {"hovertext": style.escape((point.gap or text)[:200])})
    return stripes, labels


def _segment_traces(of: Trend, xs: list[int], unit: float) -> Iterator[Figure]:
    """Yield the band, the line with its markers, and where it has gaps, its solid parts."""
    points = [of.points[x] for x in xs]
    heights = [(point.value or 0) / unit for point in points]
    lows, highs = (
        [height if end is None else end / unit for end, height in zip(ends, heights, strict=True)]
        for ends in ([point.low for point in points], [point.high for point in points])
    )
    fill = {"mode": "none", "fill": "toself", "fillcolor": PALE_GREY, "hoverinfo": "skip"}
    yield {"x": xs + xs[::-1], "y": lows + highs[::-1], **fill}
    is_whole, line = xs[-1] - xs[0] == len(xs) - 1, {"color": GREY, "width": 2}
    # A marker tells of the stretch of line before it, so a delta from further back gets none.
    marks = (
        point.delta.mark if point.delta and point.delta.baseline == before.build else None
        for before, point in pairwise([points[0], *points])
    )
    yield {
        "x": xs,
        "y": heights,
        "mode": "lines+markers",
        "line": line if is_whole else line | {"dash": "dot", "width": 1},
        "marker": style.markers(marks, min(1, 6 / math.sqrt(len(of.points)))),
        "cliponaxis": False,
        **style.hover(_hover_lines(of.metric, point) for point in points),
    }
    if not is_whole:
        by_x, span = dict(zip(xs, heights, strict=True)), range(xs[0], xs[-1] + 1)
        solid = {"x": list(span), "y": [by_x.get(x) for x in span], "hoverinfo": "skip"}
        yield solid | {"mode": "lines", "line": line, "zorder": -1}


def _hover_lines(metric: Metric, point: Point) -> Iterator[str]:
    yield point.build
    if point.against != point.build:
        yield f"{formatting.point_figure(metric, point)} {formatting.point_source(point)}"
    if delta := point.delta:
        yield f"From {delta.baseline}, in run {delta.run}: {formatting.delta_figures(delta.change)}"
