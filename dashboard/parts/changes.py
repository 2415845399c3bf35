"""The largest changes as bars, a row for each cause. Plain HTML, so it needs no chart library."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import marks
from torchtrend.dashboard.parts.layout import Child, attributes, folded, link, panel, quiet, table
from torchtrend.dashboard.visit import Visit
from torchtrend.history import orders
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import mark_of
from torchtrend.model.metrics import METRICS

WORSE_ROWS, BETTER_ROWS, CALM_ROWS, MEMBERS_SHOWN = 8, 3, 6, 12
LEAST_REACH = math.log(1.25)  # of the scale, so that a few percent do not look like much

Group = list[Comparison]  # the largest change first


def changes(visit: Visit, found: Sequence[Comparison], compare: Callable[..., str]) -> Component:
    """`compare` gives the address of the whole list."""
    worse = _by_cause([one for one in orders.arranged(found, None, "worst") if one.regressed])
    better = _by_cause(
        [one for one in orders.arranged(found, "faster", "best") if not one.regressed]
    )
    calm = [[one] for one in found if mark_of(one) in ("same", "unsure")]
    shown = worse[:WORSE_ROWS] + better[:BETTER_ROWS]
    shown += calm[: max(0, CALM_ROWS - len(shown))]
    logs = [math.log(group[0].ratio or 1) for group in shown]
    scale = min([-LEAST_REACH, *logs]) * 1.1, max([LEAST_REACH, *logs]) * 1.1
    rows = ([_name(visit, its), _bar(its[0], *scale), marks.of_comparison(its[0])] for its in shown)
    left_out = [("worse", worse[WORSE_ROWS:], None), ("faster", better[BETTER_ROWS:], "faster")]
    more = [
        link(f"{sum(map(len, groups)):,} more got {words}", compare(show=mark))
        for words, groups, mark in left_out
        if groups
    ]
    how = "A bar is the largest change of its row, on a log scale, and the line its 95 % interval. "
    return panel(
        "The largest changes, by cause",
        table(
            "Changes",
            ["Op or case", "Faster to the left, slower to the right", "Change"],
            rows,
            "figures changes",
        ),
        quiet(how, *(part for one in more for part in (one, ". "))),
    )


def _cause(one: Comparison) -> str:
    """The op to blame, or where none is known, the op or workload that the case goes under."""
    return (one.blamed_op or one.op or one.workload).removeprefix("aten::")


def _by_cause(found: Sequence[Comparison]) -> list[Group]:
    groups = defaultdict(list)
    for one in found:
        groups[mark_of(one), _cause(one)].append(one)
    return list(groups.values())


def _name(visit: Visit, group: Group) -> Component:
    def case(one: Comparison) -> list[Child]:
        return [
            link(one.case, visit.to("/trend", case=one.case), "name"),
            marks.muted(visit, one.case),
        ]

    first = group[0]
    if len(group) == 1:
        return html.Div([*case(first), html.Small(first.blamed_op)])
    members = [
        html.Small([*case(one), f" {formatting.verdicts(one)}"]) for one in group[:MEMBERS_SHOWN]
    ]
    rest = len(group) - MEMBERS_SHOWN
    blamed = next(filter(None, (one.blamed_op for one in group)), None)
    return folded(
        f"{blamed or _cause(first)}, in {formatting.count(len(group), 'case')}",
        *members,
        html.Small(f"And {rest:,} more.") if rest > 0 else None,
    )


def _bar(one: Comparison, least: float, most: float) -> Child:
    if one.ratio is None:
        return None
    if mark_of(one) == "worse":
        return html.Small(
            f"{METRICS[one.worse_changes[0].metric].title}: {formatting.metric_step(one.worse_changes[0])}"
        )

    def span(kind: str, *ratios: float) -> Component:
        left, right = sorted(min(max((math.log(r) - least) / (most - least), 0), 1) for r in ratios)
        return html.Span(className=kind, style={"left": f"{left:.1%}", "right": f"{1 - right:.1%}"})

    parts = [span("zero", 1, 1), span("size", 1, one.ratio)]
    parts += [span("interval", one.low, one.high)] if one.low and one.high else []
    said = f"Ratio {formatting.interval(one)}"
    named = attributes(aria_label=said, title=said)
    return html.Div(parts, className=f"change {mark_of(one)}", role="img", **named)
