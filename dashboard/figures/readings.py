"""Charts of the times that one run measured of a case and its relatives."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, cycle

from torchtrend import formatting
from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import COLOURS, ORANGE, PATTERNS, SYMBOLS, Figure

SecondsByName = Mapping[str, Sequence[float | None]]


def lines(builds: Sequence[str], seconds: SecondsByName) -> Figure:
    """Return a line across the builds for each name, such as a variant's."""
    return _line_chart(list(range(len(builds))), builds, style.builds_axis(builds), seconds)


def sweep(
    parameter: str, sizes: Sequence[float], seconds: SecondsByName, cliffs: Collection[float]
) -> Figure:
    """Return a line across the sizes for each build. `cliffs` are the sizes to mark as such."""
    ticks = [f"{size:,g}" if size < 1e6 else f"{size:,.0f}" for size in sizes]
    axis = {"type": "log", "tickvals": sizes, "ticktext": ticks, "showgrid": False}
    axis["title"] = {"text": style.escape(parameter), "standoff": 6}
    figure = _line_chart(sizes, [f"{parameter}={tick}" for tick in ticks], axis, seconds)
    figure["layout"]["shapes"] = [style.vertical_line(size, ORANGE) for size in cliffs]
    figure["layout"]["annotations"] = [
        style.annotation("cliff", math.log10(size), 0, yref="paper", xanchor="right")
        for size in cliffs
    ]
    return figure


def phases(builds: Sequence[str], seconds: SecondsByName) -> Figure:
    axis, unit = style.time_axis(chain(*seconds.values()))
    traces = []
    for name, colour, shape in zip(seconds, cycle(COLOURS), cycle(PATTERNS)):
        pattern = {"shape": shape, "fillmode": "overlay", "fgopacity": 0.3}
        bar = {"type": "bar", "marker": {"color": colour, "pattern": pattern}}
        traces.append(bar | _time_series(name, builds, seconds[name], unit))
    x_axis = style.builds_axis(builds)
    return style.figure(traces, x_axis, axis, barmode="stack", bargap=0.45, showlegend=True)


def _line_chart(
    x: Sequence[float], x_labels: Sequence[str], x_axis: Figure, seconds: SecondsByName
) -> Figure:
    axis, unit = style.time_axis(chain(*seconds.values()), log=True)
    traces = (
        {
            "x": x,
            "mode": "lines+markers",
            "line": {"color": colour, "width": 1.5},
            "marker": {"symbol": symbol, "size": 7},
            **_time_series(name, x_labels, seconds[name], unit),
        }
        for name, colour, symbol in zip(seconds, cycle(COLOURS), cycle(SYMBOLS))
    )
    return style.figure(traces, x_axis, axis, showlegend=True)


def _time_series(
    name: str, x_labels: Sequence[str], seconds: Sequence[float | None], unit: float
) -> Figure:
    """Return a trace's name, heights and hover texts."""
    times = (f"{name}: {formatting.duration(time)}" for time in seconds)
    hover = style.hover(zip(x_labels, times, strict=True))
    return {"name": style.escape(name), "y": [time and time / unit for time in seconds], **hover}
