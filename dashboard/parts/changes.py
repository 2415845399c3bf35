"""The largest changes as bars, a row for each cause. Plain HTML, so it needs no chart library."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import badges
from torchtrend.dashboard.parts.layout import (
    Child,
    attributes,
    collapsible,
    link,
    note,
    panel,
    stack,
    table,
)
from torchtrend.dashboard.visit import Visit
from torchtrend.history import orders
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import mark_of
from torchtrend.model.metrics import METRICS


def largest_changes(
    visit: Visit, comparisons: Sequence[Comparison], compare_href: Callable[..., str]
) -> Component:
    worse = _group_by_cause(c for c in orders.arranged(comparisons, None, "worst") if c.regressed)
    faster = orders.arranged(comparisons, "faster", "best")
    better = _group_by_cause(c for c in faster if not c.regressed)
    groups, footer = list[list[Comparison]](), list[Child]()
    for word, mark, candidates, limit in ("worse", None, worse, 8), ("faster", "faster", better, 3):
        groups += candidates[:limit]
        if hidden := sum(map(len, candidates[limit:])):
            footer += [link(f"{hidden:,} more got {word}", compare_href(show=mark)), ". "]
    unchanged = [[c] for c in comparisons if mark_of(c) in ("same", "unsure")]
    groups += unchanged[: max(0, 6 - len(groups))]  # they only fill up a short table
    # The scale reaches at least 1.25x each way, so that a few percent do not look like much.
    logs = [math.log(ratio) for ratio in (1 / 1.25, 1.25, *(g[0].ratio or 1 for g in groups))]
    scale = min(logs) * 1.1, max(logs) * 1.1
    rows = ([_label(visit, g), _bar(g[0], *scale), badges.verdicts(g[0])] for g in groups)
    columns = ["Op or case", "Faster to the left, slower to the right", "Change"]
    key = "A bar is the largest change of its row, on a log scale, and the line its 95 % interval. "
    bars = table("Changes", columns, rows, "figures changes")
    return panel("The largest changes, by cause", bars, note(key, *footer))


def _cause_name(comparison: Comparison) -> str:
    """Return the op to blame, or if none is known, the case's own op or workload."""
    return (comparison.blamed_op or comparison.op or comparison.workload).removeprefix("aten::")


def _group_by_cause(comparisons: Iterable[Comparison]) -> list[list[Comparison]]:
    groups = defaultdict(list)
    for comparison in comparisons:
        groups[mark_of(comparison), _cause_name(comparison)].append(comparison)
    return list(groups.values())


def _label(visit: Visit, group: Sequence[Comparison]) -> Component:
    def case_link(case: str) -> Component:
        return badges.case_link(visit, case, visit.on_testbed("/trend", case=case))

    if len(group) == 1:
        return stack(case_link(group[0].case), html.Small(group[0].blamed_op))
    members, rest = group[:12], group[12:]
    cause = next((c.blamed_op for c in group if c.blamed_op), _cause_name(group[0]))
    return collapsible(
        f"{cause}, in {formatting.count(len(group), 'case')}",
        *(html.Small([case_link(c.case), f" {formatting.verdicts(c)}"]) for c in members),
        html.Small(f"And {len(rest):,} more.") if rest else None,
    )


def _bar(comparison: Comparison, log_min: float, log_max: float) -> Component | None:
    if comparison.ratio is None:
        return None
    if (mark := mark_of(comparison)) == "worse":
        change = comparison.worse_changes[0]
        return html.Small(f"{METRICS[change.metric].title}: {formatting.metric_step(change)}")

    def span(css: str, *ratios: float) -> Component:
        places = ((math.log(ratio) - log_min) / (log_max - log_min) for ratio in ratios)
        left, right = sorted(min(max(place, 0), 1) for place in places)
        return html.Span(className=css, style={"left": f"{left:.1%}", "right": f"{1 - right:.1%}"})

    spans = [span("zero", 1, 1), span("size", 1, comparison.ratio)]
    if comparison.low and comparison.high:
        spans.append(span("interval", comparison.low, comparison.high))
    title = f"Ratio {formatting.interval(comparison)}"
    labels = attributes(aria_label=title, title=title)
    return html.Div(spans, className=f"change {mark}", role="img", **labels)
