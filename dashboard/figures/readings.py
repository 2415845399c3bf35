"""Times and memory as they were last measured."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from torchtrend import formatting
from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import BLUE, COLOURS, PATTERNS, SYMBOLS, Figure
from torchtrend.model.metrics import METRICS, Metric

HEIGHT = 260
Lines = Mapping[str, Sequence[float | None]]


def lines(builds: Sequence[str], seconds: Lines) -> Figure:
    """Variants, or the host beside the device."""
    return _lines(list(range(len(builds))), builds, style.builds_axis(builds), seconds)


def sweep(name: str, sizes: Sequence[float], seconds: Lines, cliffs: Collection[float]) -> Figure:
    """A line for each build, the newest first. `cliffs` are the sizes at their tops."""
    words = [f"{size:,g}" if size < 1e6 else f"{size:,.0f}" for size in sizes]
    axis = {"type": "log", "tickvals": sizes, "ticktext": words, "showgrid": False}
    axis["title"] = {"text": style.plain(name), "standoff": 6}
    drawn = _lines(sizes, [f"{name}={word}" for word in words], axis, seconds)
    upright = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    dotted = {"color": style.ORANGE, "dash": "dot", "width": 1}
    label = {"y": 0, "yref": "paper", "text": "cliff", "showarrow": False, "xanchor": "right"}
    drawn["layout"]["shapes"] = [upright | {"x0": x, "x1": x, "line": dotted} for x in cliffs]
    drawn["layout"]["annotations"] = [label | {"x": math.log10(size)} for size in cliffs]
    return drawn


def phases(builds: Sequence[str], seconds: Lines) -> Figure:
    axis, unit = style.time_axis(one for its in seconds.values() for one in its)
    traces = (
        {
            "type": "bar",
            "name": style.plain(name),
            "y": [one and one / unit for one in its],
            "marker": {
                "color": COLOURS[at % len(COLOURS)],
                "pattern": {
                    "shape": PATTERNS[at % len(PATTERNS)],
                    "fillmode": "overlay",
                    "fgopacity": 0.3,
                },
            },
            **style.hover(
                [b, f"{name}: {formatting.duration(s)}"] for b, s in zip(builds, its, strict=True)
            ),
        }
        for at, (name, its) in enumerate(seconds.items())
    )
    more = {"barmode": "stack", "bargap": 0.45, "showlegend": True}
    return style.figure(traces, HEIGHT, style.builds_axis(builds), axis, **more)


def metric(builds: Sequence[str], name: Metric, values: Sequence[float | None]) -> Figure:
    return _bars(
        builds, name, values, _levelled(values, METRICS[name].floor, METRICS[name].share or 0)
    )


def _bars(
    builds: Sequence[str],
    name: Metric,
    values: Sequence[float | None],
    heights: Iterable[float | None],
) -> Figure:
    unit_of = formatting.time_unit if METRICS[name].quantity == "seconds" else formatting.size_unit
    unit, length = unit_of(max(filter(None, values), default=0))
    words = ["not known" if one is None else formatting.amount(name, one) for one in values]
    said = map(list, zip(builds, words, strict=True))
    sizes = [one and one / length for one in heights]
    bars = {"type": "bar", "y": sizes, "marker": {"color": BLUE}, **style.hover(said)}
    # No bar must not look the same for nothing and for not known.
    labels = [
        {"x": at, "y": 0, "yshift": 10, "text": "?" if one is None else "0", "showarrow": False}
        for at, one in enumerate(values)
        if not one
    ]
    axis = {"ticksuffix": f" {unit}", "rangemode": "tozero"}
    return style.figure(
        [bars], HEIGHT, style.builds_axis(builds), axis, bargap=0.45, annotations=labels
    )


def _levelled(values: Iterable[float | None], floor: float, share: float) -> Iterator[float | None]:
    level = None
    for value in values:
        if value is not None and (level is None or abs(value - level) >= max(floor, share * level)):
            level = value
        yield None if value is None else level


def _lines(x: Sequence[float], words: Sequence[str], x_axis: Figure, seconds: Lines) -> Figure:
    axis, unit = style.time_axis((one for its in seconds.values() for one in its), log=True)
    traces = (
        {
            "type": "scatter",
            "name": style.plain(name),
            "x": x,
            "y": [one and one / unit for one in its],
            "mode": "lines+markers",
            "line": {"color": COLOURS[at], "width": 1.5},
            "marker": {"symbol": SYMBOLS[at], "size": 7},
            **style.hover(
                [w, f"{name}: {formatting.duration(s)}"] for w, s in zip(words, its, strict=True)
            ),
        }
        for at, (name, its) in enumerate(seconds.items())
    )
    return style.figure(traces, HEIGHT, x_axis, axis, showlegend=True)
