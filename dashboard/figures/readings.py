"""Charts of a case's times and other metrics, as they were last measured."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, cycle

from torchtrend import formatting
from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import BLUE, COLOURS, ORANGE, PATTERNS, SYMBOLS, Figure
from torchtrend.model.metrics import METRICS, Definition, Metric
from torchtrend.model.options import DEFAULT_THRESHOLD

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


def metric(builds: Sequence[str], name: Metric, values: Sequence[float | None]) -> Figure:
    unit_of = formatting.time_unit if METRICS[name].quantity == "seconds" else formatting.size_unit
    unit, unit_size = unit_of(max(filter(None, values), default=0))
    amounts = ["not known" if v is None else formatting.amount(name, v) for v in values]
    heights = [value and value / unit_size for value in _flatten_noise(values, METRICS[name])]
    hover = style.hover(zip(builds, amounts, strict=True))
    bars = {"type": "bar", "y": heights, "marker": {"color": BLUE}, **hover}
    # Zero and an unknown value both have no bar, so a label tells them apart.
    labels = [
        style.annotation("?" if value is None else "0", x, 0, yshift=10)
        for x, value in enumerate(values)
        if not value
    ]
    axis = {"ticksuffix": f" {unit}", "rangemode": "tozero"}
    return style.figure([bars], style.builds_axis(builds), axis, bargap=0.45, annotations=labels)


def _flatten_noise(values: Iterable[float | None], metric: Definition) -> Iterator[float | None]:
    """Yield the values, but repeat the last level while the change is too small to count."""
    level, share = None, metric.share or DEFAULT_THRESHOLD
    for value in values:
        if value is None:
            yield None
            continue
        if level is None or abs(value - level) >= max(metric.floor, share * level):
            level = value
        yield level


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
