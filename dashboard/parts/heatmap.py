"""The heat map. It is a table of links, so it works by keyboard and needs no chart library."""

from collections.abc import Callable

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import marks
from torchtrend.dashboard.parts.layout import (
    PAGE_ROWS,
    Child,
    attributes,
    link,
    offset,
    pager,
    row,
    scrolling,
)
from torchtrend.dashboard.visit import Visit
from torchtrend.history.heatmap import Heatmap
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.deltas import Tally

COLUMNS = 10
SHADES = 1.25, 2.0  # the ratios from which a cell is darker, and darker still
NO_FAMILY = "models and others"


def heatmap_table(
    visit: Visit, testbed: KnownTestbed, heat: Heatmap, href: Callable[[str], str]
) -> list[Child]:
    """`href` gives the address that a row leads to."""

    def muted(name: str) -> Child:
        return marks.muted(visit, name) if heat.level == "case" else None

    names, start = list(heat.rows), offset(visit)
    head = [html.Th(heat.level, scope="col")]
    for id, tally in heat.columns.items():
        before = html.Small(f"from {formatting.short_build(baseline(testbed, tally))}")
        head.append(html.Th([formatting.short_build(testbed.names[id]), before], scope="col"))
    body = [
        html.Tr(
            [
                html.Th([link(name or NO_FAMILY, href(name)), muted(name)], scope="row"),
                *(_cell(testbed, id, heat.rows[name].get(id), href(name)) for id in heat.columns),
            ]
        )
        for name in names[start : start + PAGE_ROWS]
    ]
    drawn = html.Table(
        [html.Thead(html.Tr(head)), html.Tbody(body)],
        className=f"heat {heat.level}",
        style={"--columns": len(heat.columns)},
    )
    shown = {mark for tally in heat.columns.values() for mark in tally.marks}
    key = [marks.badge(mark) for mark in marks.SIGNS if mark in shown]
    how = (
        "A cell shows its worst change, and how many cases share that verdict. Blank: not measured."
    )
    return [
        scrolling("Heat map", drawn),
        pager(visit, len(names) > start + PAGE_ROWS, len(names)),
        row(*key, html.Span(how, className="quiet"), kind="row key"),
    ]


def baseline(testbed: KnownTestbed, tally: Tally) -> str:
    """That of most cases."""
    return testbed.names[tally.baselines.most_common(1)[0][0]]


def _cell(testbed: KnownTestbed, build_id: int, tally: Tally | None, href: str) -> Component:
    if tally is None:
        return html.Td()
    mark, total = tally.mark, tally.marks.total()
    ratio = {"slower": tally.slowest, "faster": tally.fastest}.get(mark)
    shade = sum(max(ratio, 1 / ratio) >= start for start in SHADES) if ratio else 0
    against = " or ".join(testbed.names[id] for id in tally.baselines)
    said = f"{testbed.names[build_id]} against {against}: {marks.counts(tally.marks)}"
    said += f"; {'up to ' * (total > 1)}{formatting.change(ratio)}" if ratio else ""
    share = f"{tally.marks[mark]}/{total}" if total > 1 else None
    text = f"{marks.SIGNS[mark]} {formatting.short_change(ratio)}" if ratio else marks.SIGNS[mark]
    more = attributes(title=said, aria_label=said, data_share=share)
    if mark == "unsure":  # hatched as far as it is unsure
        more["style"] = {"--part": f"{tally.marks['unsure'] / total:.0%}"}
    return html.Td(link(text, href, f"{mark} shade{shade}", **more))
