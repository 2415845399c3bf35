"""Many cases in two builds, and one case in the builds of a run."""

import math
from collections.abc import Callable, Sequence

from torchtrend import formatting
from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import GREY, Figure
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import mark_of

AT_EACH_END, IN_THE_MIDDLE = 100, 100  # of a long ranking, whose flat middle is thinned
UNSURE_REACH = 1.5


def ranked(found: Sequence[Comparison], href: Callable[[str], str]) -> Figure:
    """The slowest on the left. A point leads to `href` of its case."""
    timed = sorted((one for one in found if one.ratio), key=_place)
    every = math.ceil(max(1, len(timed) - 2 * AT_EACH_END) / IN_THE_MIDDLE)
    shown = {
        rank: one
        for rank, one in enumerate(timed, 1)
        if min(rank, len(timed) - rank) <= AT_EACH_END or rank % every == 0
    }
    ratios = [one.ratio or 1 for one in shown.values()]
    decided = [one.ratio or 1 for one in shown.values() if mark_of(one) != "unsure"]
    # One wild `unsure` ratio must not flatten the real changes.
    low, high = min([1, *decided]) / UNSURE_REACH, max([1, *decided]) * UNSURE_REACH
    y = style.ratio_axis([min(max(one, low), high) for one in ratios] if decided else ratios)
    points = {
        "type": "scatter",
        "x": list(shown),
        "y": ratios,
        "mode": "markers",
        "marker": style.marker(map(mark_of, shown.values()), 1 if len(shown) < 60 else 0.7),
        "error_y": _bars([(one, one.ratio) for one in shown.values()], "rgba(131, 140, 153, 0.45)"),
        "customdata": [href(one.case) for one in shown.values()],
        **style.hover(
            [one.case, formatting.verdicts(one), formatting.interval(one)] for one in shown.values()
        ),
    }
    x = style.reach(0.5 - len(timed) / 80, len(timed) * 1.0125 + 0.5)
    x |= {"showgrid": False, "showticklabels": False}
    x["title"] = {"text": f"{formatting.count(len(timed), 'case')}, ranked", "standoff": 4}
    return style.figure([points], 300, x, y, shapes=[style.no_change_line()])


def case(builds: Sequence[str], changes: Sequence[Comparison]) -> Figure:
    """Its time in each build. A bar is the interval against that build's baseline."""
    into = {change.candidate: change for change in changes}
    seconds = {change.baseline: change.seconds[0] for change in changes}
    seconds |= {change.candidate: change.seconds[1] for change in changes}
    axis, unit = style.time_axis(seconds.values())
    values = [(one := seconds.get(build)) and one / unit for build in builds]
    marks = [mark_of(into[build]) if build in into else None for build in builds]
    bars = _bars(list(zip(map(into.get, builds), values, strict=True)), GREY)
    line = {
        "type": "scatter",
        "y": values,
        "mode": "lines+markers",
        "line": {"color": GREY, "width": 1.5},
        "marker": style.marker(marks),
        "error_y": bars,
        **style.hover(_said(build, seconds.get(build), into.get(build)) for build in builds),
    }
    tops = [(value or 0) + up for value, up in zip(values, bars["array"], strict=True)]
    highest = min(max(tops), 2 * max(filter(None, values), default=1)) or 1
    labels = [
        {
            "x": at,
            "y": min(tops[at], highest),  # Plotly leaves out a label beyond the axis
            "text": formatting.verdicts(into[build]),
            "xanchor": "right" if tops[at] > highest else "center",  # beside a bar that is cut off
            "yshift": 15,
            "showarrow": False,
        }
        for at, build in enumerate(builds)
        if marks[at] in ("slower", "faster", "broken", "worse")
    ]
    axis |= style.reach(0, 1.25 * highest)
    return style.figure([line], 190, style.builds_axis(builds), axis, annotations=labels)


def _place(one: Comparison) -> tuple[int, float]:
    """Verdicts at the two ends, where nothing is thinned."""
    return -1 if one.regressed else int(mark_of(one) == "faster"), -(one.ratio or 1)


def _bars(points: Sequence[tuple[Comparison | None, float | None]], colour: str) -> Figure:
    """Each interval, scaled to the height at which its point is drawn."""
    below, above = [], []
    for found, height in points:
        scale = height / found.ratio if found and found.ratio and height else 0
        below.append((height or 0) - found.low * scale if found and found.low else 0)
        above.append(found.high * scale - (height or 0) if found and found.high else 0)
    return {"arrayminus": below, "array": above, "color": colour, "thickness": 1, "width": 0}


def _said(build: str, seconds: float | None, change: Comparison | None) -> list[str]:
    lines = [f"{build}: {formatting.duration(seconds)}"]
    if change and change.ratio:
        lines += [
            f"{formatting.time_verdict(change)}, against {change.baseline}",
            formatting.interval(change),
        ]
    return lines
