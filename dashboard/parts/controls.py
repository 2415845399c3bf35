"""The controls of a view change its address, and those of a form go to an action."""

from collections.abc import Mapping, Sequence
from typing import Literal

from dash import dcc, html
from dash.development.base_component import Component

from torchtrend.dashboard.parts.layout import Child, attributes
from torchtrend.dashboard.visit import Visit
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.metrics import METRICS

METRIC_NAMES: dict[str, str] = {name: metric.title for name, metric in METRICS.items()}


def choice(
    label: str, name: str, options: Mapping[str, str], value: str, clears: str = ""
) -> Component:
    """`clears` names the parameters that mean nothing once this one has changed."""
    shown = options if value in options else {value: value, **options}
    items = [html.Option(text, value=key, selected=key == value) for key, text in shown.items()]
    select = html.Select(items, name=name, **attributes(data_clears=clears))
    return html.Label([html.Span(label), select], className="view")


def text_filter(visit: Visit, label: str, name: str, example: str) -> Component:
    box = dcc.Input(name=name, value=visit.get(name), placeholder=example, autoComplete="off")
    return html.Label([html.Span(label), box], className="view grow")


def build_choice(
    label: str, name: str, testbed: KnownTestbed, value: str, nothing: str = ""
) -> Component:
    names = {name: name for name in reversed(testbed.names.values())}
    return choice(label, name, ({"": nothing} if nothing else {}) | names, value)


def testbed_choice(testbed: KnownTestbed, testbeds: Sequence[KnownTestbed]) -> Component:
    if len(testbeds) < 2:
        return html.P(f"On {testbed.name}", className="testbed")
    options = {str(one.id): one.name for one in testbeds}
    return choice("Testbed", "testbed", options, str(testbed.id), "revision until build")


def form(*children: Child, kind: str = "fields") -> Component:
    return html.Form([child for child in children if child is not None], className=kind)


def button(
    text: str, action: str, of: object = "", *, main: bool = False, about: str = ""
) -> Component:
    """`action` is a key of `actions.ACTIONS`. It gets `of`, and the fields of its own name."""
    label = f"{text} {about}" if about else None
    marked = attributes(aria_label=label, data_action=action, data_of=str(of))
    return html.Button(text, className="main" if main else None, **marked)


def field(
    label: str,
    action: str,
    name: str,
    value: str = "",
    example: str = "",
    keys: Literal["verbatim", "numeric", "email"] = "verbatim",
) -> Component:
    box = dcc.Input(
        id={"form": action, "field": name}, value=value, placeholder=example, inputMode=keys
    )
    return html.Label([html.Span(label), box], className="small" if keys == "numeric" else "")


def note(label: str, action: str, name: str, value: str) -> Component:
    box = dcc.Textarea(id={"form": action, "field": name}, value=value, rows=3)
    return html.Label([html.Span(label), box], className="whole")


def picker(
    label: str,
    action: str,
    name: str,
    options: Mapping[str, str],
    value: str | list[str],
    unset: str = "Choose…",
) -> Component:
    """Of several, where `value` is a list."""
    several = isinstance(value, list)
    chosen = value if isinstance(value, list) else [value]
    unlisted = {one: one for one in chosen if one not in options}
    picking = dcc.Dropdown(
        id={"form": action, "field": name},
        options=[{"value": key, "label": text} for key, text in (unlisted | dict(options)).items()],
        value=value,
        multi=several,
        clearable=several,  # or the last one could not be unticked
        searchable=several,
        closeOnSelect=not several,
        placeholder=unset,
        maxHeight=360,
        labels={"select_all": "Select all listed", "deselect_all": "Deselect all listed"},
    )
    kind, named = "picker wide" if several else "picker", attributes(aria_label=label)
    return html.Div([html.Span(label), picking], className=kind, role="group", **named)
