"""Filters, which change the address, and the fields and buttons of forms, which run an action."""

from collections.abc import Mapping, Sequence
from typing import Literal

from dash import dcc, html
from dash.development.base_component import Component

from torchtrend.catalog.selection import DEFAULT_SUITE, WIDE_SUITE
from torchtrend.dashboard.forms import DEFAULT_PLACE
from torchtrend.dashboard.parts.layout import Child, attributes, row, testbed_label
from torchtrend.dashboard.visit import Visit
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.loading import BUILT_IN_PACKAGE
from torchtrend.model.metrics import METRICS
from torchtrend.model.options import device_type
from torchtrend.server.services import workers

METRIC_OPTIONS = {"": "Any", "time": "Time"}  # time comes first, as the one most often chosen
METRIC_OPTIONS |= {name: metric.title for name, metric in METRICS.items()}


def toolbar(*filters: Child) -> Component:
    return row(*filters, css="row tools")


def select(
    label: str, name: str, options: Mapping[str, str], value: str, clears: str = ""
) -> Component:
    """Return a menu that sets the parameter `name`, and removes the parameters in `clears`."""
    options = options if value in options else {value: value, **options}
    items = [html.Option(text, value=key, selected=key == value) for key, text in options.items()]
    menu = html.Select(items, name=name, **attributes(data_clears=clears))
    return html.Label([html.Span(label), menu], className="view")


def text_filter(visit: Visit, label: str, example: str) -> Component:
    box = dcc.Input(name="q", value=visit.get("q"), placeholder=example, autoComplete="off")
    return html.Label([html.Span(label), box], className="view grow")


def build_options(testbed: KnownTestbed) -> dict[str, str]:
    names = ((testbed.names[build.id], build.dropped) for build in reversed(testbed.builds))
    return {name: f"{name} (rewritten away)" if dropped else name for name, dropped in names}


def select_testbed(current: KnownTestbed, testbeds: Sequence[KnownTestbed]) -> Component:
    if len(testbeds) < 2:
        return testbed_label(current.name)
    options = {str(testbed.id): testbed.name for testbed in testbeds}
    return select("Testbed", "testbed", options, str(current.id), "until build")


def form(*children: Child) -> Component:
    return html.Form(list(children), className="fields")


def button(
    text: str, action: str, target: object = "", *, main: bool = False, about: str = ""
) -> Component:
    """Return a button that runs one of `actions.ACTIONS`, with the fields made for that action.

    `about` follows the text for screen readers, where several buttons have the same text.
    """
    label = f"{text} {about}" if about else None
    extra = attributes(aria_label=label, data_action=action, data_target=str(target))
    return html.Button(text, className="main" if main else None, **extra)


def field(
    label: str,
    action: str,
    name: str,
    value: str = "",
    example: str = "",
    mode: Literal["verbatim", "numeric", "email"] = "verbatim",
) -> Component:
    id = {"form": action, "field": name}
    box = dcc.Input(id=id, value=value, placeholder=example, inputMode=mode)
    return html.Label([html.Span(label), box], className="small" if mode == "numeric" else "")


def pattern_preview(action: str) -> Component:
    """Return the line that shows what the form's field `pattern` matches as one types."""
    return html.P(id={"form": action, "preview": "pattern"}, className="quiet whole", role="note")


def text_area(label: str, action: str, name: str, value: str) -> Component:
    box = dcc.Textarea(id={"form": action, "field": name}, value=value, rows=3)
    return html.Label([html.Span(label), box], className="whole")


def picker(
    label: str,
    action: str,
    name: str,
    options: Mapping[str, str],
    value: str | list[str],
    placeholder: str = "Choose…",
) -> Component:
    """Return a form's dropdown. If `value` is a list, several options can be chosen."""
    multiple = isinstance(value, list)
    values = value if isinstance(value, list) else [value]
    options = {key: key for key in values if key not in options} | dict(options)
    dropdown = dcc.Dropdown(
        id={"form": action, "field": name},
        options=[{"value": key, "label": text} for key, text in options.items()],
        value=value,
        multi=multiple,
        clearable=multiple,  # or the last option could not be unticked
        searchable=multiple,
        search_order="original",  # which pickers.js sets
        closeOnSelect=not multiple,
        placeholder=placeholder,
        maxHeight=360,
        labels={"select_all": "Select all listed", "deselect_all": "Deselect all listed"},
    )
    css, aria = "picker wide" if multiple else "picker", attributes(aria_label=label)
    return html.Div([html.Span(label), dropdown], className=css, role="group", **aria)


def workloads_picker(visit: Visit, action: str, otherwise: str = "choose…") -> Component:
    """Return a dropdown of the suites, then the team's workloads, then the built-in ones."""
    cases = visit.service.runnable_cases
    cases.sort(key=lambda case: case.source.startswith(BUILT_IN_PACKAGE))
    suites = dict.fromkeys(
        [DEFAULT_SUITE, *(suite for case in cases for suite in case.suites), WIDE_SUITE]
    )
    options = {f"suite:{suite}": f"{suite} (suite)" for suite in suites}
    options |= {case.workload: case.workload for case in cases}
    chosen, placeholder = visit.get_all("workloads"), f"The suite {DEFAULT_SUITE}, or {otherwise}"
    return picker("Workloads", action, "workloads", options, chosen, placeholder)


def device_picker(visit: Visit, action: str) -> Component:
    """Return a dropdown of devices and pools, with values such as "cpu" and "cuda/POOL"."""
    options = {DEFAULT_PLACE: "Default", "cpu": "Any CPU", "cuda": "Any GPU"}
    for worker in workers.alive(visit.service):
        options[f"{device_type(worker.device)}/{worker.pool}"] = worker.pool
    return picker("Where", action, "where", options, visit.get("device", DEFAULT_PLACE))
