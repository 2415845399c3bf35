"""The Dash application and its callbacks. The scripts in assets/ are the browser's half."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import flask
from a2wsgi import WSGIMiddleware
from dash import ALL, MATCH, ClientsideFunction, Dash, Input, Output, State, ctx, no_update
from dash.development.base_component import Component
from dash.exceptions import PreventUpdate
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp

from torchtrend.dashboard import actions, drawing, frame, scripts
from torchtrend.dashboard.drawing import SLOTS, Drawn
from torchtrend.dashboard.forms import Press
from torchtrend.dashboard.pages import search
from torchtrend.dashboard.parts import patterns
from torchtrend.dashboard.visit import Visit
from torchtrend.server.api import auth
from torchtrend.server.service import Service
from torchtrend.store.database import Database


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
    )(_draw)
    app.callback(
        Output("outcome", "data"),
        Input("press", "data"),
        State({"form": ALL, "field": ALL}, "value"),
        prevent_initial_call=True,
    )(_act)
    app.callback(
        Output("suggestions", "children"),
        Input("search", "value"),
        State("address", "href"),
        prevent_initial_call=True,
    )(_suggest)
    app.callback(
        Output({"form": MATCH, "preview": "pattern"}, "children"),
        Input({"form": MATCH, "field": "pattern"}, "value"),
        prevent_initial_call=True,
    )(_preview)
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
    return GZipMiddleware(cast(ASGIApp, WSGIMiddleware(app.server)), compresslevel=2)


def _draw(
    href: str | None, done: dict[str, int] | None, _: int, before: dict[str, Any] | None
) -> list[Any]:
    if href is None:
        raise PreventUpdate
    drawn, changed = drawing.draw(Visit(_service(), href), done or {}, Drawn(**before or {}))
    slots = (changed.get(slot, no_update) for slot in range(SLOTS))
    return [asdict(drawn), auth.COOKIE not in flask.request.cookies, *slots]


def _act(pressed: dict[str, str], _: object) -> dict[str, Any]:
    if not auth.may_write(_service(), flask.request.environ["asgi.scope"]):
        revoked = auth.COOKIE in flask.request.cookies
        message = "Your token is no longer valid." if revoked else "This needs a token."
        return {"failed": True, "message": message, "login": True}
    name, (states,) = pressed["action"], ctx.states_list
    fields = {one["id"]["field"]: one.get("value") for one in states if one["id"]["form"] == name}
    return asdict(actions.perform(name, Press(_service(), pressed["of"], fields)))


def _suggest(text: str | None, href: str) -> list[Component]:
    return search.suggestions(Visit(_service(), href), text or "")


def _preview(pattern: str | None) -> str:
    return patterns.preview(_service(), pattern or "")


def _service() -> Service:
    service: Service = flask.request.environ["asgi.scope"]["app"].state.service
    return service
