"""The Dash application and its callbacks. The scripts in assets/ are the browser's half."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, cast
from urllib.parse import urlsplit

import flask
from a2wsgi import WSGIMiddleware
from dash import ALL, MATCH, ClientsideFunction, Dash, Input, Output, State, ctx, no_update
from dash.development.base_component import Component
from dash.exceptions import PreventUpdate
from pydantic import AfterValidator, Field
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp

from torchtrend.dashboard import actions, drawing, frame, scripts
from torchtrend.dashboard.drawing import SLOTS, Drawn
from torchtrend.dashboard.forms import Press
from torchtrend.dashboard.malformed import Malformed, checked, refuse_malformed
from torchtrend.dashboard.pages import search
from torchtrend.dashboard.parts import patterns
from torchtrend.dashboard.visit import Visit
from torchtrend.server.api import auth
from torchtrend.server.api.refusals import shortened
from torchtrend.server.service import Service
from torchtrend.store.database import Database

log = logging.getLogger(__name__)


def create_dashboard(database: Database | None = None) -> ASGIApp:
    """It reads the service of the app that it is given to, so `database` may be left out.

    It has threads of its own, so that a slow page does not hold up the API.
    """
    assets = str(Path(__file__).with_name("assets"))
    app = Dash(
        __name__,
        title="torchtrend",
        update_title="",
        assets_folder=assets,
        index_string=frame.INDEX,
    )
    app.layout = frame.frame()
    app.callback(
        Output("drawn", "data"),
        Output("logout", "hidden"),
        *(Output(f"slot{number}", "children") for number in range(SLOTS)),
        Input("address", "href"),
        Input("done", "data"),
        Input("tick", "data"),
        State("drawn", "data"),
    )(checked(_draw))
    app.callback(
        Output("outcome", "data"),
        Input("press", "data"),
        State({"form": ALL, "field": ALL}, "value"),
        prevent_initial_call=True,
    )(checked(_act))
    app.callback(
        Output("suggestions", "children"),
        Input("search", "value"),
        State("address", "href"),
        prevent_initial_call=True,
    )(checked(_suggest))
    app.callback(
        Output({"form": MATCH, "preview": "pattern"}, "children"),
        Input({"form": MATCH, "field": "pattern"}, "value"),
        prevent_initial_call=True,
    )(checked(_preview))
    versions = {"form": MATCH, "field": "builds"}
    in_the_browser: dict[str, list[object]] = {
        "tick": [Output("tick", "data"), Input("clock", "n_intervals")],
        "drawn": [Input("drawn", "data")],
        "acted": [Output("done", "data"), Input("outcome", "data"), State("done", "data")],
        "pointed": [Input({"graph": ALL}, "clickData")],
        "typedVersion": [
            Output(versions, "options"),
            Input(versions, "search_value"),
            State(versions, "options"),
            State(versions, "value"),
        ],
    }
    for name, dependencies in in_the_browser.items():
        function = ClientsideFunction("torchtrend", name)
        app.clientside_callback(function, *dependencies, prevent_initial_call=True)
    scripts.serve_plotly(app.server)
    refuse_malformed(app.server)
    return GZipMiddleware(cast(ASGIApp, WSGIMiddleware(app.server)), compresslevel=2)


def _parsable(href: str) -> str:
    urlsplit(href)
    return href


def _with_every_slot(drawn: Drawn) -> Drawn:
    if len(drawn.slots) != SLOTS:
        raise ValueError("it is not of this page")
    return drawn


Text = Annotated[str, Field(min_length=0)]  # with a constraint, a lone surrogate is refused
Href = Annotated[Text, AfterValidator(_parsable)]


@dataclass(frozen=True)
class _Pressed:
    action: Text
    of: Text


def _draw(
    href: Href | None,
    done: dict[str, int] | None,
    _: object,
    before: Annotated[Drawn, AfterValidator(_with_every_slot)] | None,
) -> list[Any]:
    if href is None:
        raise PreventUpdate
    drawn, changed = drawing.draw(Visit(_service(), href), done or {}, before or Drawn())
    slots = (changed.get(slot, no_update) for slot in range(SLOTS))
    return [asdict(drawn), auth.COOKIE not in flask.request.cookies, *slots]


def _act(pressed: _Pressed, _: object) -> dict[str, Any]:
    if not auth.may_write(_service(), flask.request.environ["asgi.scope"]):
        revoked = auth.COOKIE in flask.request.cookies
        message = "Your token is no longer valid." if revoked else "This needs a token."
        return {"failed": True, "message": message, "login": True}
    try:
        name, (states,) = pressed.action, ctx.states_list
        fields = {s["id"]["field"]: s.get("value") for s in states if s["id"]["form"] == name}
        outcome = actions.perform(name, Press(_service(), pressed.of, fields))
    except (LookupError, TypeError, ValueError, AttributeError):
        # Only an action knows which fields it needs. The log has it, in case the fault is ours.
        log.warning("A button's request did not fit its action", exc_info=True)
        raise Malformed from None
    return asdict(outcome) | {"message": shortened(outcome.message)}


def _suggest(text: Text | None, href: Href) -> list[Component]:
    return search.suggestions(Visit(_service(), href), text or "")


def _preview(pattern: Text | None) -> str:
    return shortened(patterns.preview(_service(), pattern or ""))


def _service() -> Service:
    service: Service = flask.request.environ["asgi.scope"]["app"].state.service
    return service
