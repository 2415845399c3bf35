"""Pages, panels, tables and links."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from torchtrend.dashboard.figures.style import Figure
from torchtrend.dashboard.visit import Visit
from torchtrend.store.rows import MAX_ID

Child = Component | str | None
PAGE_ROWS = 25


@dataclass(frozen=True)
class Steady:
    """A panel that people type into. It is drawn afresh only once its own action is done."""

    panel: Component
    action: str
    prefilled: str = ""  # from the address; another value makes it another form


Panel = Component | Steady | None


@dataclass(frozen=True)
class Page:
    """A panel that is absent for now is None, so that the others keep their places."""

    title: str
    panels: Sequence[Panel]
    live: bool = False  # it shows what changes by the second, and not only when a run ends


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def attributes(**named: object) -> dict[str, Any]:
    """For `aria_label` and the like."""
    return {name.replace("_", "-"): value for name, value in named.items() if value is not None}


def link(
    text: Child | Sequence[Child], href: str, kind: str | None = None, **more: object
) -> Component:
    return html.A(text, href=href, **attributes(className=kind, **more))


def run_link(run_id: int | None) -> Child:
    return link(f"Run {run_id}", f"/runs/{run_id}") if run_id else None


def row(*children: Child, kind: str = "row") -> Component:
    return html.Div([child for child in children if child is not None], className=kind)


def quiet(*children: Child) -> Component:
    return html.P([child for child in children if child is not None], className="quiet")


def heading(title: Child | Sequence[Child], *below: Child, above: Child = None) -> Component:
    return html.Header([above, html.H1(title), *below], className="answer")


def panel(title: str, *children: Child, aside: Child = None, half: bool = False) -> Component:
    top = html.Header([html.H2(title), aside])
    return html.Section([top, *children], className="panel half" if half else "panel")


def advice(title: str, *children: Child, live: bool = False) -> Page:
    """For a page with nothing to show: what is the matter, and what to do next."""
    return Page(title, [html.Section([html.H1(title), *children], className="panel advice")], live)


def problem(text: str) -> Component:
    return html.P(text, className="problem")


def table(
    name: str, columns: Sequence[Child], rows: Iterable[Sequence[Any]], kind: str = ""
) -> Component:
    """It scrolls sideways where it must. `kind` is the class by which its columns are styled."""
    head = html.Thead(html.Tr([html.Th(column, scope="col") for column in columns]))
    body = html.Tbody([html.Tr([html.Td(cell) for cell in cells]) for cells in rows])
    return scrolling(name, html.Table([head, body], className=kind))


def scrolling(name: str, child: Component) -> Component:
    label = attributes(aria_label=name)
    return html.Div(child, className="scrolling", role="group", tabIndex=0, **label)


def folded(title: str, *children: Child) -> Component:
    return html.Details([html.Summary(title), *children])


def copyable(name: str, text: str) -> Component:
    button = html.Button(
        "Copy", type="button", **attributes(data_copy="", aria_label=f"Copy {name}")
    )
    return html.Div([button, html.Pre(text, tabIndex=0)], className="copyable")


def graph(name: str, figure: Figure, description: str) -> Component:
    """`name` stands for what is drawn: while it stays the same, so does the zoom."""
    key = fingerprint(name)
    drawn = dcc.Graph(
        id={"graph": key},
        figure=figure | {"layout": figure["layout"] | {"uirevision": key}},
        config={"displayModeBar": False, "showTips": False, "doubleClick": "reset"},
        style={"height": f"{figure['layout']['height']}px"},
    )
    return html.Div(drawn, className="graph", role="img", **attributes(aria_label=description))


def offset(visit: Visit) -> int:
    return min(MAX_ID, (max(1, visit.number("page", 1)) - 1) * PAGE_ROWS)


def pager(visit: Visit, more: bool, total: int | None = None) -> Child:
    start = offset(visit)
    if not (start or more):
        return None
    page = start // PAGE_ROWS + 1
    span = f"{start + 1:,} to {min(start + PAGE_ROWS, total):,} of {total:,}" if total else None
    return row(
        link("← Previous", visit.changed(page=page - 1), "button") if start else None,
        html.Span(span or f"Page {page}", className="quiet"),
        link("Next →", visit.changed(page=page + 1), "button") if more else None,
        kind="row pager",
    )
