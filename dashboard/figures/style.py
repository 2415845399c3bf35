"""What figures share. Text and grid lines take their colours from the style sheet's theme."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

from torchtrend import formatting
from torchtrend.model.deltas import Mark

Figure = dict[str, Any]

# After Okabe and Ito, in tones that stand out from a light ground and from a dark one.
ORANGE, BLUE, GREY, AMBER, PURPLE = "#dd6410", "#2b8bd0", "#838c99", "#b08a1e", "#c466a0"
BAND = "rgba(131, 140, 153, 0.2)"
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
ROUND_RATIOS = [1.02, 1.05, 1.1, 1.2, 1.5, 2, 3, 5, 10, 20, 50, 100, 300, 1000, 10_000]
MOST_TICKS, MOST_BUILD_TICKS = 7, 10


def figure(traces: Iterable[Figure], height: int, x: Figure, y: Figure, **more: object) -> Figure:
    # Margins are fixed, because Plotly draws twice to find them.
    axis = {"zeroline": False, "gridcolor": BAND, "ticklabelstandoff": 6}
    layout = {
        "height": height,
        "margin": {
            "l": 84 if "ticktext" in y else 60,
            "r": 12,
            "t": 24,
            "b": 50 if "title" in x else 30,
        },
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
    return {"data": list(traces), "layout": layout | more}


def builds_axis(names: Sequence[str]) -> Figure:
    """Builds go by place, so that they keep their order and 2.10 is never read as a number."""
    places = list(range(len(names)))[:: -math.ceil(len(names) / MOST_BUILD_TICKS) or 1][::-1]
    ticks = [plain(formatting.short_build(names[place])) for place in places]
    crowded = len("".join(ticks)) > 32  # on a phone they may then be slanted
    return {
        "tickvals": places,
        "ticktext": ticks,
        "showgrid": False,
        "automargin": crowded,
        "autotickangles": [0, -45],  # slanted the other way, the newest is cut off
    } | reach(-0.5, len(names) - 0.5)


def ratio_axis(ratios: Iterable[float]) -> Figure:
    """Logarithmic, so that twice as slow lies as far up as twice as fast lies down."""
    logs = [math.log10(ratio) for ratio in (1.06, 1 / 1.06, *ratios)]
    span = max(logs) - min(logs)
    sizes = [1.0]
    for size in ROUND_RATIOS:
        sizes += [size] * (math.log10(size / sizes[-1]) >= span / MOST_TICKS)
    ticks = {1 / size: f"{size:g}x faster" for size in sizes} | {
        size: f"{size:g}x slower" for size in sizes
    }
    ticks[1] = "no change"
    ends = reach(10 ** (min(logs) - span / 12), 10 ** (max(logs) + span / 8))
    return {"type": "log", "tickvals": list(ticks), "ticktext": list(ticks.values())} | ends


def reach(low: float, high: float) -> Figure:
    """Not as a `range`: a new one would take the place of the user's zoom."""
    return {"autorangeoptions": {"include": [low, high], "clipmin": low, "clipmax": high}}


def no_change_line() -> Figure:
    line = {"color": GREY, "width": 1}
    return {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": 1,
        "y1": 1,
        "line": line,
        "layer": "below",
    }


def time_axis(seconds: Iterable[float | None], *, log: bool = False) -> tuple[Figure, float]:
    """With the length of its unit in seconds."""
    times = [one for one in seconds if one] or [1e-3]
    unit, length = formatting.time_unit(max(times))
    if log and max(times) > 5 * min(times):
        steps = (1, 2, 5) if max(times) < 100 * min(times) else (1,)
        ticks = [step * 10.0**power for power in range(-9, 4) for step in steps]
        words = ["{:g} {}".format(*_in_its_unit(tick)) for tick in ticks]
        return {"type": "log", "tickvals": [t / length for t in ticks], "ticktext": words}, length
    return {"ticksuffix": f" {unit}", "rangemode": "tozero"}, length


def marker(marks: Iterable[Mark | None], scale: float = 1) -> Figure:
    colours, symbols, sizes = zip(*(MARKERS[mark] for mark in marks), strict=True)
    sized = [size * scale for size in sizes]
    return {
        "color": colours,
        "symbol": symbols,
        "size": sized,
        "opacity": 1,
        "line": {"width": [1.5 * ("open" in s) for s in symbols]},
    }


def hover(points: Iterable[Iterable[str | None]]) -> Figure:
    """The lines of each point."""
    texts = ["<br>".join(plain(line) for line in lines if line) for lines in points]
    return {"hovertext": texts, "hoverinfo": "text"}


def plain(text: str) -> str:
    """Plotly reads tags in any label."""
    return html.escape(text, quote=False)


def _in_its_unit(seconds: float) -> tuple[float, str]:
    unit, length = formatting.time_unit(seconds)
    return seconds / length, unit
