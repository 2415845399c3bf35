"""The Dash application and its callbacks. The scripts in assets/ are the browser's half."""

import functools
import inspect
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any, cast
from urllib.parse import urlsplit

import flask
from a2wsgi import WSGIMiddleware
from dash import ALL, MATCH, ClientsideFunction, Dash, Input, Output, State, ctx, no_update
from dash.development.base_component import Component
from dash.exceptions import DependencyException, PreventUpdate
from pydantic import AfterValidator, Field, TypeAdapter
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp
from werkzeug.exceptions import BadRequest, HTTPException, NotFound

from torchtrend.dashboard import actions, drawing, frame
from torchtrend.dashboard.drawing import SLOTS, PageState
from torchtrend.dashboard.forms import ButtonPress, preview_pattern
from torchtrend.dashboard.pages import search
from torchtrend.dashboard.visit import Visit
from torchtrend.server.api import auth
from torchtrend.server.api.refusals import shorten
from torchtrend.server.service import Service

log = logging.getLogger(__name__)


def create_dashboard() -> ASGIApp:
    """Return the dashboard, which uses the service of the app that it is mounted in.

    It runs on threads of its own, so that a slow page does not hold up the API.
    """
    app = Dash(
        __name__,
        title="torchtrend",
        update_title="",
        index_string=frame.INDEX_HTML,
        assets_ignore=frame.EARLY_SCRIPT,
    )
    app.layout = frame.frame()
    app.callback(
        Output("state", "data"),
        Output("login", "hidden"),
        Output("logout", "hidden"),
        *(Output(f"slot{number}", "children") for number in range(SLOTS)),
        Input("address", "href"),
        Input("counts", "data"),
        Input("tick", "data"),
        State("state", "data"),
    )(_validate_arguments(_draw))
    app.callback(
        Output("outcome", "data"),
        Input("press", "data"),
        State({"form": ALL, "field": ALL}, "value"),
        prevent_initial_call=True,
    )(_validate_arguments(_act))
    app.callback(
        Output("suggestions", "children"),
        Input("search", "value"),
        State("address", "href"),
        prevent_initial_call=True,
    )(_validate_arguments(_suggest))
    app.callback(
        Output({"form": MATCH, "preview": "pattern"}, "children"),
        Input({"form": MATCH, "field": "pattern"}, "value"),
        prevent_initial_call=True,
    )(_validate_arguments(_preview))
    versions, workloads = ({"form": MATCH, "field": name} for name in ("builds", "workloads"))
    browser_callbacks: dict[str, list[object]] = {
        "torchtrend.onTick": [Output("tick", "data"), Input("clock", "n_intervals")],
        "torchtrend.onDraw": [Input("state", "data")],
        "torchtrend.onOutcome": [
            Output("counts", "data"),
            Input("outcome", "data"),
            State("counts", "data"),
        ],
        "torchtrend.onChartClick": [Input({"graph": ALL}, "clickData")],
        "pickers.orderVersions": [*_search_of(versions), State(versions, "value")],
        "pickers.orderWorkloads": _search_of(workloads),
    }
    for name, dependencies in browser_callbacks.items():
        function = ClientsideFunction(*name.split("."))
        app.clientside_callback(function, *dependencies, prevent_initial_call=True)
    app.server.add_url_rule(frame.PLOTLY_PATH, view_func=frame.serve_plotly)
    app.server.register_error_handler(Exception, _handle_error)
    return GZipMiddleware(cast(ASGIApp, WSGIMiddleware(app.server)), compresslevel=2)


def _search_of(picker: dict[str, Any]) -> list[object]:
    """Return the dependencies of a callback that changes a picker's options as someone types."""
    return [Output(picker, "options"), Input(picker, "search_value"), State(picker, "options")]


def _check_href(href: str) -> str:
    urlsplit(href)
    return href


def _check_slots(state: PageState) -> PageState:
    if len(state.fingerprints) != SLOTS:
        raise ValueError("the number of slots is wrong")
    return state


Text = Annotated[str, Field(min_length=0)]  # any constraint makes pydantic refuse surrogates
Href = Annotated[Text, AfterValidator(_check_href)]


@dataclass(frozen=True)
class _Button:
    action: Text
    target: Text


def _draw(
    href: Href | None,
    action_counts: dict[str, int] | None,
    _: object,
    before: Annotated[PageState, AfterValidator(_check_slots)] | None,
) -> list[Any]:
    if href is None:
        raise PreventUpdate
    visit = Visit(_service(), href)
    state, changed = drawing.draw(visit, action_counts or {}, before or PageState())
    slots = (changed.get(slot, no_update) for slot in range(SLOTS))
    return [asdict(state), _may_write(), auth.COOKIE not in flask.request.cookies, *slots]


def _act(button: _Button, _: object) -> dict[str, Any]:
    if not _may_write():
        revoked = auth.COOKIE in flask.request.cookies
        message = "Your token is no longer valid." if revoked else "This needs a token."
        return {"failed": True, "message": message, "login": True}
    try:
        name, (states,) = button.action, ctx.states_list
        fields = {s["id"]["field"]: s.get("value") for s in states if s["id"]["form"] == name}
        outcome = actions.perform(name, ButtonPress(_service(), button.target, fields))
    except (LookupError, TypeError, ValueError, AttributeError):
        # Only an action knows which fields it needs. It is logged in case the fault is ours.
        log.warning("A button's request did not fit its action", exc_info=True)
        raise MalformedRequest from None
    return asdict(outcome) | {"message": shorten(outcome.message)}


def _suggest(text: Text | None, href: Href) -> list[Component]:
    return search.suggestions(Visit(_service(), href), text or "")


def _preview(pattern: Text | None) -> str:
    return shorten(preview_pattern(_service(), pattern or ""))


def _may_write() -> bool:
    return auth.may_write(_service(), flask.request.environ["asgi.scope"])


def _service() -> Service:
    service: Service = flask.request.environ["asgi.scope"]["app"].state.service
    return service


class MalformedRequest(BadRequest):
    """Answers a malformed callback with a 400, where Dash by itself would answer with a 500."""

    description = "This request does not fit the dashboard. Reload the page, and try again."


def _handle_error(error: Exception) -> HTTPException:
    """Blame the request for any error that comes before a callback's arguments are validated."""
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, DependencyException):  # a script of a package that Dash does not have
        return NotFound()
    if flask.request.path == auth.DASH_CALLBACKS and not flask.g.get("validated"):
        return MalformedRequest()
    raise error


def _validate_arguments(callback: Callable[..., object]) -> Callable[..., object]:
    """Wrap a callback so that it gets only the types that it declares. Every callback needs it."""
    parameters = inspect.signature(callback).parameters.values()
    adapters = [TypeAdapter(parameter.annotation) for parameter in parameters]

    @functools.wraps(callback)
    def call(*values: object) -> object:
        arguments = [a.validate_python(value) for a, value in zip(adapters, values, strict=True)]
        # Dash would fail on malformed outputs only after the call. Each of ours is one component.
        outputs = ctx.outputs_list if isinstance(ctx.outputs_list, list) else [ctx.outputs_list]
        if not outputs or not all(output and isinstance(output, dict) for output in outputs):
            raise MalformedRequest
        flask.g.validated = True
        return callback(*arguments)

    return call
