"""The heat map. It is a table of links, so it works by keyboard and needs no chart library."""

from collections.abc import Callable, Mapping

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import badges
from torchtrend.dashboard.parts.layout import Child, attributes, link, note, row, scroll_box
from torchtrend.dashboard.parts.paging import paginate
from torchtrend.dashboard.visit import Visit
from torchtrend.history.heatmap import Heatmap
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.deltas import MARKS, Mark, Tally
from torchtrend.model.metrics import METRICS

COLUMNS = 10  # builds that fit across a laptop's screen
NO_FAMILY = "models and others"


def columns(visit: Visit) -> int:
    """Return how many builds a page of the heat map has. The reference shows all its releases."""
    return len(visit.testbed.builds) if visit.on_reference else COLUMNS


def heatmap_table(
    visit: Visit, testbed: KnownTestbed, heatmap: Heatmap, row_href: Callable[[str], str]
) -> list[Child]:
    """Return the table, its pager and its key."""
    head, body = [html.Th(heatmap.level, scope="col")], []
    for id, baseline_id in heatmap.columns.items():
        baseline = html.Small(f"from {_name(testbed, baseline_id)}")
        head.append(html.Th([_name(testbed, id), baseline], scope="col"))
    names, pager = paginate(visit, list(heatmap.rows))
    for name in names:
        href, muted = row_href(name), badges.muted(visit, name) if heatmap.level == "case" else None
        cells = (
            _cell(testbed, column, heatmap.rows[name].get(column[0], {}), href)
            for column in heatmap.columns.items()
        )
        body.append(html.Tr([html.Th([link(name or NO_FAMILY, href), muted], scope="row"), *cells]))
    table = html.Table(
        [html.Thead(html.Tr(head)), html.Tbody(body)],
        className=f"heat {heatmap.level}{' dense' if len(heatmap.columns) > COLUMNS else ''}",
        style={"--columns": len(heatmap.columns)},
    )
    shown = (
        tally for name in names for cell in heatmap.rows[name].values() for tally in cell.values()
    )
    used_marks = {mark for tally in shown for mark in tally.shown_marks}
    key = [badges.verdict(mark) for mark in MARKS if mark in used_marks]
    hint = note(
        "A cell has the worst change, and how many cases have that mark. Blank: not compared."
    )
    return [scroll_box("Heat map", table), pager, row(*key, hint, css="row key")]


def _name(testbed: KnownTestbed, build_id: int) -> str:
    return formatting.short_build(testbed.names[build_id])


def _cell(
    testbed: KnownTestbed, column: tuple[int, int], tallies: Mapping[int, Tally], href: str
) -> Component:
    """Return a part for each baseline. One that is not the column's names its own."""
    (build_id, usual), parts = column, []
    cases = sum(tally.cases for tally in tallies.values())
    for id in sorted(tallies, key=lambda id: (id != usual, id)):
        pair = f"{testbed.names[build_id]} against {testbed.names[id]}"
        own = f"from {_name(testbed, id)}" if id != usual else None
        tally = tallies[id]
        chips = [_chip(pair, tally, mark, href, own, cases) for mark in tally.shown_marks]
        span = attributes(data_span=f"{_name(testbed, id)} → {_name(testbed, build_id)}")
        parts.append(html.Div(chips, **span))
    return html.Td(parts)


def _chip(
    pair: str, tally: Tally, mark: Mark, href: str, baseline: str | None, cases: int
) -> Component:
    """Return one mark of a part. `cases` counts those of the whole cell."""
    counts = ", ".join(f"{tally.marks[m]:,} {badges.LABELS[m]}" for m in MARKS if tally.marks[m])
    text, title, shade = badges.SIGNS[mark], f"{pair}: {counts}", 0
    if ratio := {"slower": tally.slowest, "faster": tally.fastest}.get(mark):
        text += f" {formatting.short_change(ratio)}"
        title += f"; {'up to ' if tally.marks[mark] > 1 else ''}{formatting.change(ratio)}"
        shade = sum(max(ratio, 1 / ratio) >= darker_from for darker_from in (1.25, 2))
    if mark == "worse":
        text += f" {', '.join(METRICS[m].label for m in METRICS if m in tally.worse_in)}"
    share = f"{tally.marks[mark]}/{cases}" if cases > 1 else None
    hatching = {"--part": f"{tally.marks[mark] / tally.cases:.0%}"} if mark == "unsure" else None
    extra = attributes(title=title, aria_label=title, style=hatching)
    content = [html.Span(text, **attributes(data_share=share)), baseline and html.Small(baseline)]
    return link(content, href, f"{mark} shade{shade}", **extra)
