"""The heat map. It is a table of links, so it works by keyboard and needs no chart library."""

from collections.abc import Callable

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import badges
from torchtrend.dashboard.parts.layout import Child, attributes, link, note, row, scroll_box
from torchtrend.dashboard.parts.paging import paginate
from torchtrend.dashboard.visit import Visit
from torchtrend.history.heatmap import Heatmap
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.deltas import MARKS, Tally

COLUMNS = 10  # builds that fit across a laptop's screen
NO_FAMILY = "models and others"


def heatmap_table(
    visit: Visit, testbed: KnownTestbed, heatmap: Heatmap, row_href: Callable[[str], str]
) -> list[Child]:
    """Return the table, its pager and its key."""
    head, body = [html.Th(heatmap.level, scope="col")], []
    for id, tally in heatmap.columns.items():
        commonest_baseline = testbed.names[tally.baselines.most_common(1)[0][0]]
        baseline = html.Small(f"from {formatting.short_build(commonest_baseline)}")
        head.append(html.Th([formatting.short_build(testbed.names[id]), baseline], scope="col"))
    names, pager = paginate(visit, list(heatmap.rows))
    for name in names:
        href, muted = row_href(name), badges.muted(visit, name) if heatmap.level == "case" else None
        cells = (_cell(testbed, id, heatmap.rows[name].get(id), href) for id in heatmap.columns)
        body.append(html.Tr([html.Th([link(name or NO_FAMILY, href), muted], scope="row"), *cells]))
    table = html.Table(
        [html.Thead(html.Tr(head)), html.Tbody(body)],
        className=f"heat {heatmap.level}",
        style={"--columns": len(heatmap.columns)},
    )
    used_marks = {mark for tally in heatmap.columns.values() for mark in tally.marks}
    key = [badges.verdict(mark) for mark in MARKS if mark in used_marks]
    hint = note(
        "A cell shows its worst change, and how many cases share that verdict. Blank: not measured."
    )
    return [scroll_box("Heat map", table), pager, row(*key, hint, css="row key")]


def _cell(testbed: KnownTestbed, build_id: int, tally: Tally | None, href: str) -> Component:
    if tally is None:
        return html.Td()
    mark, total = tally.mark, tally.marks.total()
    baselines = " or ".join(testbed.names[id] for id in tally.baselines)
    counts = ", ".join(f"{tally.marks[m]:,} {badges.LABELS[m]}" for m in MARKS if tally.marks[m])
    text, shade = badges.SIGNS[mark], 0
    title = f"{testbed.names[build_id]} against {baselines}: {counts}"
    if ratio := {"slower": tally.slowest, "faster": tally.fastest}.get(mark):
        text += f" {formatting.short_change(ratio)}"
        title += f"; {'up to ' if total > 1 else ''}{formatting.change(ratio)}"
        shade = sum(max(ratio, 1 / ratio) >= darker_from for darker_from in (1.25, 2))
    share = f"{tally.marks[mark]}/{total}" if total > 1 else None
    hatching = {"--part": f"{tally.marks[mark] / total:.0%}"} if mark == "unsure" else None
    extra = attributes(title=title, aria_label=title, data_share=share, style=hatching)
    return html.Td(link(text, href, f"{mark} shade{shade}", **extra))
