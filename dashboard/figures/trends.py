"""A chain of ratios across builds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from torchtrend import formatting
from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import BAND, BLUE, GREY, ORANGE, Figure
from torchtrend.model.deltas import Mark
from torchtrend.model.regressions import Regression
from torchtrend.model.trends import Point, Trend

MOST_LABELS = 6
WIDEST_BAND = 1.5  # beyond the line's own reach: one wide interval must not flatten the rest


def trend(of: Trend, marks: Mapping[str, Mark], regressions: Sequence[Regression]) -> Figure:
    """A line and a band for each segment. `marks` go by build."""
    segments = defaultdict(list)
    for place, point in enumerate(of.points):
        if point.ratio:
            segments[point.segment].append(place)
    traces = [trace for places in segments.values() for trace in _segment(of, places, marks)]
    ratios = [point.ratio for point in of.points if point.ratio] or [1]
    low, high = min(ratios) / WIDEST_BAND, max(ratios) * WIDEST_BAND
    edges = [min(max(edge, low), high) for p in of.points for edge in (p.low, p.high) if edge]
    shapes, labels = [style.no_change_line()], []
    for place, text, colour in _events(of.points, regressions):
        upright = {"x0": place, "x1": place, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
        shapes.append(
            {"type": "line", **upright, "line": {"color": colour, "dash": "dot", "width": 1}}
        )
        labels.append({"x": place, "y": 1, "yref": "paper", "yanchor": "bottom", "text": text})
    labels = labels[-MOST_LABELS:]
    for place, point in enumerate(of.points):
        if point.gap:
            stripe = {"x0": place - 0.3, "x1": place + 0.3, "yref": "paper", "y0": 0, "y1": 1}
            shapes.append({"type": "rect", **stripe, "fillcolor": BAND, "line": {"width": 0}})
            why = {"text": point.failure, "hovertext": style.plain(point.gap[:200])}
            labels.append({"x": place, "y": 0.5, "yref": "paper", "textangle": -90, **why})
    return style.figure(
        traces,
        320,
        style.builds_axis([point.build for point in of.points]),
        style.ratio_axis(ratios + edges),
        shapes=shapes,
        annotations=[label | {"showarrow": False} for label in labels],
    )


def _segment(of: Trend, places: list[int], marks: Mapping[str, Mark]) -> Iterator[Figure]:
    points = [of.points[place] for place in places]
    band = [p.low or p.ratio for p in points] + [p.high or p.ratio for p in reversed(points)]
    filled = {"mode": "none", "fill": "toself", "fillcolor": BAND, "hoverinfo": "skip"}
    yield {"type": "scatter", "x": places + places[::-1], "y": band, **filled}
    yield {
        "type": "scatter",
        "x": places,
        "y": [point.ratio for point in points],
        "mode": "lines+markers",
        "line": {"color": GREY, "width": 2},
        "marker": style.marker(
            (marks.get(point.build) for point in points),
            min(1, 6 / math.sqrt(len(of.points))),
        ),
        **style.hover(_said(point, points[0], marks.get(point.build)) for point in points),
    }


def _said(point: Point, first: Point, mark: Mark | None) -> list[str | None]:
    against = f"Against {first.build}: {formatting.interval(point)}" if point is not first else None
    time = point.seconds and f"{formatting.duration(point.seconds)} a call, as last measured"
    return [point.build, against, mark and f"From the build before: {mark}", time or None]


def _events(
    points: Sequence[Point], regressions: Sequence[Regression]
) -> Iterator[tuple[int, str, str]]:
    for place, point in enumerate(points):
        if any(one.candidate == point.build for one in regressions):
            yield place, "regressed", ORANGE
        elif any(one.fixed_in == point.build for one in regressions):
            yield place, "fixed", BLUE
