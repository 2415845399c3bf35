"""Data in, Plotly figures out."""

import html
from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from torchtrend import wording
from torchtrend.measurements import Measurement
from torchtrend.regressions import Regression
from torchtrend.report import Comparison
from torchtrend.trends import Trend

INK, GRID, LINE = "#57606a", "#e6e9ed", "#8c959f"
# Okabe and Ito's colours. Each verdict has a shape of its own too.
MARKS = {
    "slower": ("#d55e00", "triangle-up", 14),
    "faster": ("#0072b2", "triangle-down", 14),
    "same": (INK, "circle", 9),
    "unsure": ("#a67c00", "diamond-open", 11),
}
BASELINE_MARK = (INK, "square", 8)


def case_figure(
    builds: Sequence[str], measurements: Mapping[str, Measurement], changes: Sequence[Comparison]
) -> go.Figure:
    """One case's time in each build. A bar is the interval against that build's baseline."""
    by_candidate = {change.candidate: change for change in changes}
    seconds = {b: m.timing.seconds for b, m in measurements.items() if m.timing and not m.failure}
    unit, scale = wording.time_unit(max(seconds.values(), default=1e-3))
    top = max(seconds.values(), default=scale) / scale
    values = [seconds[build] / scale if build in seconds else None for build in builds]
    marks = [_mark(by_candidate.get(build)) for build in builds]
    spans = [_span(by_candidate.get(b), value) for b, value in zip(builds, values, strict=True)]
    figure = go.Figure(
        go.Scatter(
            x=list(range(len(builds))),
            y=values,
            mode="lines+markers",
            line={"color": LINE, "width": 1.5},
            marker=dict(zip(("color", "symbol", "size"), zip(*marks, strict=True), strict=True)),
            error_y={
                "arrayminus": [below for below, _ in spans],
                "array": [above for _, above in spans],
                "color": LINE,
                "thickness": 1,
                "width": 0,
            },
            hovertext=[_hover(b, seconds.get(b), by_candidate.get(b)) for b in builds],
            hoverinfo="text",
        )
    )
    for at, (build, value) in enumerate(zip(builds, values, strict=True)):
        if label := _label(measurements.get(build), by_candidate.get(build)):
            font = {"color": marks[at][0], "size": 12}
            figure.add_annotation(
                x=at, y=value or 0, text=label, showarrow=False, yshift=17, font=font
            )
    unit_axis = {"title": {"text": f"{unit} a call", "standoff": 6}, "range": [0, top * 1.3]}
    return _across_builds(figure, builds, 210, unit_axis)


def trend_figure(trend: Trend, regression: Regression) -> go.Figure:
    """A line for each segment, with its uncertainty, and a mark where it broke and was fixed."""
    figure = go.Figure()
    for segment in {point.segment for point in trend.points} - {None}:
        places = [at for at, point in enumerate(trend.points) if point.segment == segment]
        its = [trend.points[at] for at in places]
        band = [point.low for point in its] + [point.high for point in reversed(its)]
        outline = {"mode": "none", "fill": "toself", "fillcolor": GRID, "hoverinfo": "skip"}
        figure.add_scatter(x=places + places[::-1], y=band, **outline)
        figure.add_scatter(
            x=places,
            y=[point.ratio for point in its],
            mode="lines+markers",
            line={"color": INK, "width": 1.5},
            hovertext=[_plain(f"{p.build}: {wording.interval(p)}") for p in its],
            hoverinfo="text",
        )
    marks = {
        regression.candidate: ("first bad", "slower"),
        regression.fixed_in: ("fixed", "faster"),
    }
    for at, point in enumerate(trend.points):
        if point.build in marks:
            text, colour = marks[point.build][0], MARKS[marks[point.build][1]][0]
            figure.add_vline(at, line_color=colour, line_dash="dot", annotation_text=text)
        if point.gap:
            figure.add_annotation(x=at, y=0.5, yref="paper", text="fails", showarrow=False)
    axis = {"title": {"text": "time, against the first build", "standoff": 6}, "type": "log"}
    axis |= {"ticksuffix": "x", "minorloglabels": "complete"}
    return _across_builds(figure, [point.build for point in trend.points], 300, axis)


def _across_builds(
    figure: go.Figure, builds: Sequence[str], height: int, y_axis: Mapping[str, object]
) -> go.Figure:
    return figure.update_layout(
        template="none",
        height=height,
        showlegend=False,
        margin={"l": 46, "r": 8, "t": 8, "b": 28},
        font={"family": "system-ui, sans-serif", "color": INK, "size": 12},
        uirevision="kept",
        xaxis={
            "tickvals": list(range(len(builds))),
            "ticktext": [_plain(build) for build in builds],
            "range": [-0.5, len(builds) - 0.5],
            "showgrid": False,
            "zeroline": False,
            "automargin": True,
        },
        yaxis={"gridcolor": GRID, "zerolinecolor": LINE, "automargin": True, **y_axis},
    )


def _mark(change: Comparison | None) -> tuple[str, str, int]:
    return MARKS.get(change.verdict, BASELINE_MARK) if change else BASELINE_MARK


def _span(change: Comparison | None, value: float | None) -> tuple[float, float]:
    if not (change and value and change.ratio and change.low and change.high):
        return 0, 0
    return value * (1 - change.low / change.ratio), value * (change.high / change.ratio - 1)


def _label(measurement: Measurement | None, change: Comparison | None) -> str | None:
    if measurement and measurement.failure:
        return measurement.failure.verdict
    if change and change.verdict in ("slower", "faster"):
        return f"<b>{wording.verdict(change)}</b>"
    return "unsure" if change and change.verdict == "unsure" and change.ratio else None


def _hover(build: str, seconds: float | None, change: Comparison | None) -> str:
    lines = [f"{build}: {wording.duration(seconds)}"]
    if change and change.ratio:
        lines += [f"{change.verdict}, against {change.baseline}", wording.interval(change)]
    return "<br>".join(map(_plain, lines))


def _plain(text: str) -> str:
    """Plotly reads tags in any label."""
    return html.escape(text, quote=False)
