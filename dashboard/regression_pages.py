"""The list of regressions, and the page of one, to which mail links."""

from collections.abc import Iterable, Sequence
from urllib.parse import urlencode

from dash import dcc, html
from dash.development.base_component import Component

from torchtrend import wording
from torchtrend.dashboard.figures import trend_figure
from torchtrend.regressions import Group, Regression, RegressionDetail
from torchtrend.trends import Trend

GROUPS_SHOWN, CASES_SHOWN, OPS_SHOWN = 200, 8, 5


def listing(groups: Sequence[Group]) -> list[Component]:
    if not groups:
        advice = "A run of the service opens one once a second measurement has confirmed it."
        return [html.H2("No regressions"), html.P(advice)]
    found = [one for group in groups for one in group.regressions]
    unfixed = sum(one.state in ("open", "acknowledged") for one in found)
    by_state = sorted(
        groups, key=lambda g: all(r.state in ("fixed", "ignored") for r in g.regressions)
    )
    rows = (_group_row(group.regressions) for group in by_state[:GROUPS_SHOWN])
    return [
        html.H2(f"{unfixed} of {wording.count(len(found), 'regression')} open"),
        _table(["op", "worst change", "cases", "testbed"], rows),
        html.P("Filter by case to see the others.", hidden=len(groups) <= GROUPS_SHOWN),
    ]


def no_such_regression() -> list[Component]:
    return [html.H2("There is no such regression"), dcc.Link("See all", href="/regressions")]


def detail(one: RegressionDetail, trend: Trend) -> list[Component]:
    api, its = f"/api/v1/runs/{one.run}", urlencode({"case": one.case})
    links = [
        dcc.Link("The run that confirmed it", href=f"/runs/{one.run}"),
        html.A("Report", href=f"{api}/report.md?{its}"),
        html.A("Reproducer", href=f"{api}/reproducer.py?{its}"),
    ]
    ratio = f" Ratio {wording.interval(one)}." if one.kind == "slower" else ""
    graph = dcc.Graph(figure=trend_figure(trend, one), config={"displayModeBar": False})
    ops = [[wording.op_change(op)] for op in one.comparison.ops[:OPS_SHOWN] if op.added_seconds > 0]
    events = ([f"{e.at:%Y-%m-%d %H:%M}", e.what, e.text] for e in one.history)
    return [
        html.H2(one.case),
        html.P([html.Span(one.state, className="state"), str(one.testbed)], className="quiet"),
        html.P(wording.regression(one) + ratio),
        html.P(one.cause, className="quiet"),
        html.P(links, className="links"),
        html.Section(graph, className="card"),
        *([_table(["ops that added time"], ops)] if ops else []),
        *([html.Pre(one.comparison.error)] if one.comparison.error else []),
        _table(["UTC", "event", "what happened"], events),
    ]


def _group_row(its: Sequence[Regression]) -> list[Component | str]:
    cases = [
        html.Div([dcc.Link(one.case, href=f"/regressions/{one.id}"), f" · {one.state}"])
        for one in its[:CASES_SHOWN]
    ]
    more = [html.Div(f"and {len(its) - CASES_SHOWN} more")] * (len(its) > CASES_SHOWN)
    return [its[0].op, wording.regression(its[0]), html.Div(cases + more), str(its[0].testbed)]


def _table(columns: Sequence[str], rows: Iterable[Sequence[Component | str]]) -> Component:
    head = html.Thead(html.Tr([html.Th(column) for column in columns]))
    return html.Table(
        [head, html.Tbody([html.Tr([html.Td(cell) for cell in row]) for row in rows])]
    )
