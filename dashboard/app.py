"""The Dash application: its frame, and the callbacks that fill it."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast
from urllib.parse import parse_qs

from a2wsgi import WSGIMiddleware
from dash import Dash, Input, Output, State, dcc, html, no_update
from dash.development.base_component import Component
from starlette.types import ASGIApp

from torchtrend.dashboard import regression_pages, run_page
from torchtrend.errors import NotFoundError
from torchtrend.report import ACTIVE, RunOverview
from torchtrend.runs import reports, trends
from torchtrend.server import triage
from torchtrend.store.database import Database
from torchtrend.store.regressions import Filter

REFRESH_MILLISECONDS = 3000
RUNS_OFFERED = 50
EMPTY: dict[str, Any] = {"charts": [], "no_more": True, "settled": False, "drawn": None}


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
            "last_tick": Output("tick", "max_intervals"),
            "drawn": Output("drawn", "data"),
        },
        inputs={
            "path": Input("address", "pathname"),
            "query": Input("address", "search"),
            "search": Input("search", "value"),
            "more": Input("more", "n_clicks"),
            "tick": Input("tick", "n_intervals"),
            "drawn": State("drawn", "data"),
        },
    )
    def draw(path: str, query: str, search: str, more: int, tick: int, drawn: str) -> Any:
        page = _page(database, path or "", query or "", search or "", more or 0, drawn)
        # One more tick, and only now: Dash drops an answer that a later tick has overtaken.
        page["last_tick"] = (tick or 0) + (not page.pop("settled"))
        return page

    return cast(ASGIApp, WSGIMiddleware(app.server))


def _frame() -> Component:
    search = dcc.Input(id="search", type="search", placeholder="Filter cases", debounce=0.3)
    pages = dcc.Link("Regressions", href="/regressions"), html.A("API", href="/docs")
    return html.Div(
        [
            dcc.Location(id="address"),
            dcc.Interval(id="tick", interval=REFRESH_MILLISECONDS, n_intervals=0, max_intervals=0),
            dcc.Store(id="drawn"),
            html.Header(
                [html.H1(dcc.Link("torchtrend", href="/")), search, *pages],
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


def _page(
    database: Database, path: str, query: str, search: str, more: int, drawn: str
) -> dict[str, Any]:
    section, _, asked = path.strip("/").partition("/")
    runs = reports.overviews(database, RUNS_OFFERED)
    if section == "regressions":
        return _regressions(database, asked, search) | {"runs": _links(runs, "")}
    newest = str(min(runs, key=lambda run: run.confirms is not None).id) if runs else ""
    asked = asked or parse_qs(query.lstrip("?")).get("run", [newest])[0]
    return _run(database, asked, bool(runs), search, more, drawn) | {"runs": _links(runs, asked)}


def _links(runs: Sequence[RunOverview], current: str) -> list[Component]:
    return [
        dcc.Link(
            run_page.run_label(run),
            href=f"/runs/{run.id}",
            className="current" if str(run.id) == current else "",
        )
        for run in runs
    ]


def _regressions(database: Database, asked: str, search: str) -> dict[str, Any]:
    if not asked:
        found = triage.find(database, Filter())
        shown = [one for one in found if search.strip().lower() in one.case.lower()]
        return EMPTY | {"heading": regression_pages.listing(triage.grouped(shown))}
    try:
        one = triage.detail(database, int(asked))
    except (ValueError, NotFoundError):
        return EMPTY | {"heading": regression_pages.no_such_regression()}
    its = trends.of_cases(database, case=one.case, testbed_id=one.testbed_id)
    trend = next(trend for trend in its if trend.revision == one.revision)
    return EMPTY | {"heading": regression_pages.detail(one, trend), "settled": True}


def _run(
    database: Database, asked: str, any_run: bool, search: str, more: int, drawn: str
) -> dict[str, Any]:
    page = dict(EMPTY)
    try:
        report = reports.report(database, int(asked))
    except (ValueError, NotFoundError):
        return page | {"heading": run_page.no_such_run() if any_run else run_page.no_runs()}
    page |= {"heading": run_page.heading(report), "settled": report.state not in ACTIVE}
    # Progress moves every second, results once a round. Charts are drawn for the latter only.
    shown = (report.id, report.state, report.comparisons, search, more)
    fingerprint = hashlib.sha256(repr(shown).encode()).hexdigest()
    if fingerprint == drawn:
        return page | {"charts": no_update, "no_more": no_update, "drawn": no_update}
    charts, left = run_page.charts(report, search, run_page.CHARTS_A_PAGE * (1 + more))
    return page | {"charts": charts, "no_more": not left, "drawn": fingerprint}
