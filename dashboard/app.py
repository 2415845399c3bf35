"""The Dash application: its frame, and the callbacks that fill it."""

import hashlib
from pathlib import Path
from typing import Any, cast
from urllib.parse import parse_qs

from a2wsgi import WSGIMiddleware
from dash import Dash, Input, Output, State, dcc, html, no_update
from dash.development.base_component import Component
from starlette.types import ASGIApp

from torchtrend.dashboard import run_page
from torchtrend.errors import NotFoundError
from torchtrend.report import ACTIVE
from torchtrend.runs import reports
from torchtrend.store.database import Database

REFRESH_MILLISECONDS = 3000
RUNS_OFFERED = 50


def create_dashboard(database: Database) -> ASGIApp:
    """On threads of its own, so that a slow callback does not hold up the API."""
    assets = Path(__file__).with_name("assets")
    app = Dash(__name__, title="torchtrend", update_title="", assets_folder=str(assets))
    app.layout = _frame()

    @app.callback(
        output={
            "runs": Output("runs", "children"),
            "heading": Output("heading", "children"),
            "charts": Output("charts", "children"),
            "no_more": Output("more", "hidden"),
            "settled": Output("tick", "disabled"),
            "drawn": Output("drawn", "data"),
        },
        inputs={
            "query": Input("address", "search"),
            "search": Input("search", "value"),
            "more": Input("more", "n_clicks"),
            "_": Input("tick", "n_intervals"),
            "drawn": State("drawn", "data"),
        },
    )
    def draw(query: str, search: str, more: int, _: int, drawn: str) -> dict[str, Any]:
        return _page(database, query or "", search or "", more or 0, drawn)

    return cast(ASGIApp, WSGIMiddleware(app.server))


def _frame() -> Component:
    search = dcc.Input(id="search", type="search", placeholder="Filter cases", debounce=0.3)
    return html.Div(
        [
            dcc.Location(id="address"),
            dcc.Interval(id="tick", interval=REFRESH_MILLISECONDS),
            dcc.Store(id="drawn"),
            html.Header(
                [html.H1(dcc.Link("torchtrend", href="/")), search, html.A("API", href="/docs")],
                className="bar",
            ),
            html.Nav(id="runs"),
            html.Main(
                [
                    html.Div(id="heading"),
                    html.Div(id="charts"),
                    html.Button("Show more cases", id="more", hidden=True),
                ]
            ),
        ],
        className="frame",
    )


def _page(database: Database, query: str, search: str, more: int, drawn: str) -> dict[str, Any]:
    runs = reports.overviews(database, RUNS_OFFERED)
    asked = parse_qs(query.lstrip("?")).get("run", [str(runs[0].id) if runs else ""])[0]
    links = [
        dcc.Link(
            run_page.run_label(run),
            href=f"/?run={run.id}",
            className="current" if str(run.id) == asked else "",
        )
        for run in runs
    ]
    page = {"runs": links, "charts": [], "no_more": True, "settled": False, "drawn": None}
    try:
        report = reports.report(database, int(asked))
    except (ValueError, NotFoundError):
        return page | {"heading": run_page.no_such_run() if runs else run_page.no_runs()}
    page |= {"heading": run_page.heading(report), "settled": report.state not in ACTIVE}
    # Progress moves every second, results once a round. Charts are drawn for the latter only.
    shown = (report.id, report.state, report.comparisons, search, more)
    fingerprint = hashlib.sha256(repr(shown).encode()).hexdigest()
    if fingerprint == drawn:
        return page | {"charts": no_update, "no_more": no_update, "drawn": no_update}
    charts, left = run_page.charts(report, search, run_page.CHARTS_A_PAGE * (1 + more))
    return page | {"charts": charts, "no_more": not left, "drawn": fingerprint}
