"""Pages, panels, tables and links. A parameter named `css` holds classes of the style sheets."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from torchtrend.dashboard.figures.style import Figure

Child = Component | str | None


@dataclass(frozen=True)
class FormPanel:
    """A panel that people type into. It is redrawn only after its own action has succeeded."""

    content: Component
    action: str
    prefilled: str = ""  # the values that it took from the address; other values redraw it


Panel = Component | FormPanel | None


@dataclass(frozen=True)
class Page:
    title: str
    panels: Sequence[Panel]  # None stands for an absent one, so that the others keep their slots
    live: bool = False  # it changes by the second, and not only when a run ends


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def attributes(**values: object) -> dict[str, Any]:
    """Return the HTML attributes that are not None, with hyphens as in `aria-label`."""
    return {name.replace("_", "-"): value for name, value in values.items() if value is not None}


def link(
    text: Child | Sequence[Child], href: str, css: str | None = None, **extra: object
) -> Component:
    return html.A(text, href=href, **attributes(className=css, **extra))


def button_link(text: str, href: str, *, main: bool = False, **extra: object) -> Component:
    return link(text, href, "button main" if main else "button", **extra)


def run_link(run_id: int | None) -> Child:
    return link(f"Run {run_id}", f"/runs/{run_id}") if run_id else None


def with_commas(children: Iterable[Child]) -> list[Child]:
    return [part for child in children for part in (", ", child)][1:]


def row(*children: Child, css: str = "row") -> Component:
    return html.Div(list(children), className=css)


def spread(*children: Child) -> Component:
    """Return a row whose children are spread over its whole width."""
    return row(*children, css="row apart")


def stack(*children: Child) -> Component:
    return html.Div(list(children))


def lead(*children: Child) -> Component:
    return html.P(list(children), className="lead")


def note(*children: Child) -> Component:
    return html.P(list(children), className="quiet")


def warning(text: str) -> Component:
    return html.P(text, className="problem")


def heading(title: Child | Sequence[Child], *below: Child, above: Child = None) -> Component:
    return html.Header([above, html.H1(title), *below], className="answer")


def testbed_label(testbed: object) -> Component:
    return html.P(f"On {testbed}", className="testbed")


def breadcrumbs(section: str, name: str, testbed: object, href: str | None = None) -> Component:
    """Return the line above the heading of one run, regression or bisection."""
    crumbs = row(link(section, href or f"/{section.lower()}"), html.Span(name), css="crumbs")
    return spread(crumbs, testbed_label(testbed))


def panel(title: str, *children: Child, aside: Child = None, half: bool = False) -> Component:
    header = html.Header([html.H2(title), aside])
    return html.Section([header, *children], className="panel half" if half else "panel")


def message_page(title: str, *children: Child, live: bool = False) -> Page:
    """Return a page that only says why there is nothing to show, and what to do next."""
    return Page(title, [html.Section([html.H1(title), *children], className="panel advice")], live)


def table(
    name: str, columns: Sequence[Child], rows: Iterable[Sequence[Any]], css: str = "figures"
) -> Component:
    head = html.Thead(html.Tr([html.Th(column, scope="col") for column in columns]))
    body = html.Tbody([html.Tr([html.Td(cell) for cell in cells]) for cells in rows])
    return scroll_box(name, html.Table([head, body], className=css))


def scroll_box(name: str, child: Component) -> Component:
    """Return a box that scrolls sideways. `name` is what screen readers call it."""
    label = attributes(aria_label=name)
    return html.Div(child, className="scrolling", role="group", tabIndex=0, **label)


def collapsible(title: str, *children: Child) -> Component:
    return html.Details([html.Summary(title), *children])


def copy_box(name: str, text: str) -> Component:
    button = html.Button("Copy", **attributes(data_copy="", aria_label=f"Copy {name}"))
    return row(button, html.Pre(text, tabIndex=0), css="copyable")


def graph(key: str, figure: Figure, description: str) -> Component:
    """Return a chart that keeps the user's zoom for as long as `key` stays the same."""
    key, height = fingerprint(key), f"{figure['layout']['height']}px"
    chart = dcc.Graph(
        id={"graph": key},
        figure=figure | {"layout": figure["layout"] | {"uirevision": key}},
        config={"displayModeBar": False, "showTips": False, "doubleClick": "reset"},
        style={"height": height},
    )
    # Dash fetches a chart's script late. Its room is kept, or buttons would move under the pointer.
    aria = attributes(aria_label=description)
    return html.Div(chart, className="graph", role="img", style={"minHeight": height}, **aria)
