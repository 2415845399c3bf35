"""What figures share. Text and grid lines take their colours from the style sheet's theme."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

from torchtrend import formatting
from torchtrend.model.deltas import Mark

Figure = dict[str, Any]  # a figure, or any part of one

# The palette of Okabe and Ito, in tones that stand out from a light ground and from a dark one.
ORANGE, BLUE, GREY, AMBER, PURPLE = "#dd6410", "#2b8bd0", "#838c99", "#b08a1e", "#c466a0"
PALE_GREY = "rgba(131, 140, 153, 0.2)"
COLOURS = [BLUE, ORANGE, "#12a07a", PURPLE, AMBER, GREY, "#6cb8e6", "#8d78dd"]
SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "x", "star", "hexagon"]
PATTERNS = ["", "/", ".", "\\", "x", "-", "|", "+"]
MARKERS: dict[Mark | None, tuple[str, str, int]] = {
    None: (GREY, "square", 5),
    "broken": (PURPLE, "x", 11),
    "differs": (PURPLE, "star", 12),
    "slower": (ORANGE, "triangle-up", 12),
    "worse": (ORANGE, "square", 10),
    "faster": (BLUE, "triangle-down", 12),
    "unsure": (AMBER, "diamond-open", 9),
    "same": (GREY, "circle", 7),
    "fails": (GREY, "x", 9),
}


def figure(
    traces: Iterable[Figure], x: Figure, y: Figure, height: int = 260, **extra_layout: object
) -> Figure:
    # Margins are fixed, because Plotly draws twice to find them.
    left, bottom = 84 if "ticktext" in y else 60, 50 if "title" in x else 30
    axis = {"zeroline": False, "gridcolor": PALE_GREY, "ticklabelstandoff": 6}
    layout = {
        "height": height,
        "margin": {"l": left, "r": 12, "t": 24, "b": bottom},
        "font": {"family": "Inter, system-ui, sans-serif", "color": GREY, "size": 12},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "#1d232b", "bordercolor": GREY, "font": {"color": "#fff"}},
        "showlegend": False,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "xaxis": axis | x,
        "yaxis": axis | y,
    }
    return {"data": list(traces), "layout": layout | extra_layout}


def builds_axis(names: Sequence[str]) -> Figure:
    """Return an axis with builds at their index, so that 2.10 is never read as a number."""
    stride = math.ceil(len(names) / 10) or 1  # at most ten ticks, counted from the newest build
    indices = sorted(range(len(names) - 1, -1, -stride))
    ticks = [escape(formatting.short_build(names[index])) for index in indices]
    return {
        "tickvals": indices,
        "ticktext": ticks,
        "showgrid": False,
        "automargin": len("".join(ticks)) > 32,  # so many letters may be slanted on a phone
        "autotickangles": [0, -45],  # slanted the other way, the newest is cut off
    } | limits(-0.5, len(names) - 0.5)


def ratio_axis(ratios: Iterable[float]) -> Figure:
    """Return a log axis, on which twice as slow lies as far up as twice as fast lies down."""
    logs = [math.log10(ratio) for ratio in (1.06, 1 / 1.06, *ratios)]
    span = max(logs) - min(logs)
    ticks, previous = {1.0: "no change"}, 1.0
    for size in (1.02, 1.05, 1.1, 1.2, 1.5, 2, 3, 5, 10, 20, 50, 100, 300, 1000, 10_000):
        if math.log10(size / previous) >= span / 7:  # at most seven ticks are in view
            ticks |= {1 / size: f"{size:g}x faster", size: f"{size:g}x slower"}
            previous = size
    ends = limits(10 ** (min(logs) - span / 12), 10 ** (max(logs) + span / 8))
    return {"type": "log", "tickvals": list(ticks), "ticktext": list(ticks.values())} | ends


def time_axis(seconds: Iterable[float | None], *, log: bool = False) -> tuple[Figure, float]:
    """Return an axis and the seconds in its unit. With `log`, a wide range gets a log scale."""
    times = list(filter(None, seconds)) or [1e-3]
    unit, unit_seconds = formatting.time_unit(max(times))
    if not log or max(times) <= 5 * min(times):
        return {"ticksuffix": f" {unit}", "rangemode": "tozero"}, unit_seconds
    steps = (1, 2, 5) if max(times) < 100 * min(times) else (1,)
    ticks = {}
    for tick in (step * 10.0**power for power in range(-9, 4) for step in steps):
        tick_unit, tick_unit_seconds = formatting.time_unit(tick)
        ticks[tick / unit_seconds] = f"{tick / tick_unit_seconds:g} {tick_unit}"
    return {"type": "log", "tickvals": list(ticks), "ticktext": list(ticks.values())}, unit_seconds


def limits(low: float, high: float) -> Figure:
    """Return the ends of an axis. A `range` would reset the user's zoom whenever it changed."""
    return {"autorangeoptions": {"include": [low, high], "clipmin": low, "clipmax": high}}


def no_change_line(y: float = 1) -> Figure:
    ends = {"xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y}
    return {"type": "line", **ends, "layer": "below", "line": {"color": GREY, "width": 1}}


def vertical_line(x: float, colour: str) -> Figure:
    ends = {"x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1}
    line = {"color": colour, "dash": "dot", "width": 1}
    return {"type": "line", **ends, "layer": "below", "line": line}


def annotation(text: str, x: float, y: float, **extra: object) -> Figure:
    return {"text": text, "x": x, "y": y, "showarrow": False, **extra}


def markers(marks: Iterable[Mark | None], scale: float = 1) -> Figure:
    colours, symbols, sizes = zip(*(MARKERS[mark] for mark in marks), strict=True)
    return {
        "color": colours,
        "symbol": symbols,
        "size": [size * scale for size in sizes],
        "opacity": 1,
        "line": {"width": [1.5 if symbol.endswith("-open") else 0 for symbol in symbols]},
    }


def hover(lines_by_point: Iterable[Iterable[str | None]]) -> Figure:
    texts = ["<br>".join(map(escape, filter(None, lines))) for lines in lines_by_point]
    return {"hovertext": texts, "hoverinfo": "text"}


def escape(text: str) -> str:
    """Return the text safe for a label. Plotly reads HTML tags in all of them."""
    return html.escape(text, quote=False)
