"""The page of one op or case across versions."""

from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.pages import case_panels, search
from torchtrend.dashboard.parts import badges, controls, reference, tables, trend_chart
from torchtrend.dashboard.parts.heatmap import NO_FAMILY, columns, heatmap_table
from torchtrend.dashboard.parts.layout import (
    Child,
    Page,
    button_link,
    heading,
    lead,
    link,
    message_page,
    note,
    panel,
    row,
    spread,
    stack,
)
from torchtrend.dashboard.parts.paging import PAGE_ROWS
from torchtrend.dashboard.visit import NoHistory, Visit, address
from torchtrend.history import heatmap, trends
from torchtrend.history.search import blamed_cases
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.history.trends import CaseHistory
from torchtrend.model.regressions import UNFIXED, Regression
from torchtrend.model.trends import Trend
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter

MAX_BUILDS = 1000  # bounds the work that an address can ask for


def on_its_testbed(visit: Visit) -> Visit:
    """Return the visit with the first testbed that has its op or case, unless it names one."""
    cases = {} if visit.get("testbed") else _cases_by_testbed(visit)
    if first := next((testbed for testbed in visit.testbeds if testbed.id in cases), None):
        return Visit(visit.service, visit.with_query(testbed=first.id, page=visit.get("page")))
    return visit


def _cases_by_testbed(visit: Visit) -> dict[int, list[str]]:
    case, op = visit.get("case") or None, visit.get("op").removeprefix("aten::")
    databases = {visit.service.database_of(testbed.id) for testbed in visit.testbeds}
    found = (trends.cases_by_testbed(one, case, None if case else op) for one in databases)
    return {id: cases for by_testbed in found for id, cases in by_testbed.items()}


def page(visit: Visit) -> Page:
    case, op = visit.get("case"), visit.get("op").removeprefix("aten::")
    if not (case or op):
        if not visit.testbeds:
            raise NoHistory
        return search.page(visit)
    cases = _cases_by_testbed(visit)
    testbeds = [testbed for testbed in visit.testbeds if testbed.id in cases]
    testbed = visit.testbed if visit.get("testbed") else None
    if testbed is None or testbed not in testbeds:
        return _not_measured_page(visit, case or op, testbed, testbeds)
    tools = [*_other_axes(visit, testbed, testbeds), controls.select_testbed(testbed, testbeds)]
    if len(testbed.builds) > 20:
        options = {"20": "Last 20", "": f"Last {trends.DEFAULT_BUILDS}", "300": "Last 300"}
        tools.append(controls.select("Builds", "last", options, visit.get("last")))
    last, names = min(MAX_BUILDS, visit.number("last") or trends.DEFAULT_BUILDS), cases[testbed.id]
    if case in names or len(names) == 1:
        name = case if case in names else names[0]
        if histories := trends.of_case(visit.database, testbed, name, last):
            return _case_page(visit, histories[0], tools)
        return message_page(f"{name} is still being added to the history")
    if not case and (trend := trends.of_op(visit.database, testbed, op, last=last)):
        return _op_page(visit, testbed, trend, tools)
    links = (html.P(badges.trend_link(visit, testbed.id, name)) for name in names[:PAGE_ROWS])
    return message_page(f"{formatting.count(len(names), 'case')} were run as {case}", *links)


def _other_axes(
    visit: Visit, current: KnownTestbed, testbeds: Sequence[KnownTestbed]
) -> list[Component]:
    """Return a link to the trend along each other branch, and from a branch to the versions."""
    firsts = {testbed.branch: testbed.id for testbed in reversed(testbeds)}
    return [
        button_link(
            f"By commit on {branch.name}" if branch else "By torch version",
            visit.with_query(testbed=id),
        )
        for branch, id in firsts.items()
        if branch != current.branch
    ]


def _case_page(visit: Visit, history: CaseHistory, tools: list[Component]) -> Page:
    testbed, name = history.testbed, history.case
    by_metric = {metric: history.trend(metric) for metric in history.metrics}
    chosen = next((metric for metric in by_metric if metric == visit.get("metric")), None)
    trend = by_metric.pop(chosen or history.metrics[0])
    if by_metric:
        options = {str(metric): controls.METRIC_OPTIONS[metric] for metric in history.metrics}
        tools.append(controls.select("Metric", "metric", options, trend.metric))
    regressions = _regressions(visit, trend)
    differing = [link.comparison for link in history.deltas if link.comparison.outputs == "differ"]
    sentences = [
        formatting.trend_summary(trend),
        *formatting.harms_in_trends([trend, *by_metric.values()]),
    ]
    if differing:
        sentences.append(f"It gives other results in {', '.join(c.candidate for c in differing)}.")
    header = heading(
        [html.Code(name), badges.muted(visit, name)],
        lead(" ".join([*sentences, *_unfixed(regressions)])),
        _measure_here(visit, trend, regressions),
        above=spread(_crumbs(visit, testbed, trend), row(*tools)),
    )
    panels = [
        header,
        _chart(testbed, trend, regressions),
        case_panels.other_metrics(visit, testbed, list(by_metric.values()), regressions),
        case_panels.other_results_panel(differing[-PAGE_ROWS:]) if differing else None,
        _listing(visit, regressions),
        _blamed_panel(visit, visit.get("op"), [name]),
    ]
    return Page(name, [*panels, *case_panels.relative_panels(visit, history)])


def _op_page(visit: Visit, testbed: KnownTestbed, trend: Trend, tools: list[Component]) -> Page:
    name, regressions = trend.op or "", _regressions(visit, trend)
    summary = lead(" ".join([formatting.trend_summary(trend), *_unfixed(regressions)]))
    above = spread(_crumbs(visit, testbed, trend), row(*tools))
    builds = [testbed.build(point.build) for point in trend.points if point.measured]
    tallies = heatmap.tallies(visit.database, testbed, builds[-columns(visit) :], "case", op=name)
    cases = heatmap_table(
        visit, testbed, tallies, lambda case: address("/trend", case=case, testbed=testbed.id)
    )
    panels = [
        heading(html.Code(name), summary, _measure_here(visit, trend, regressions), above=above),
        _chart(testbed, trend, regressions),
        panel("Its cases, each against an older build", *cases),
        _listing(visit, regressions),
        _blamed_panel(visit, name, trend.cases),
    ]
    return Page(name, panels)


def _measure_here(visit: Visit, trend: Trend, regressions: Sequence[Regression]) -> Child:
    """Return, on the reference, a button for the worst regression's builds, or the last two."""
    builds = [point.build for point in trend.points][-2:]
    if worst := min(regressions, key=lambda r: r.state not in UNFIXED, default=None):
        builds = [worst.baseline, worst.candidate]
    return html.P(reference.measure_button(builds, trend.cases)) if visit.on_reference else None


def _regressions(visit: Visit, trend: Trend) -> list[Regression]:
    query = Filter(testbed_id=trend.testbed_id, cases=trend.cases)
    return triage.find(visit.database, query, limit=10 * PAGE_ROWS)


def _unfixed(regressions: Sequence[Regression]) -> list[str]:
    """Count the regressions, since one can be lost in a chain's wide interval, or in a mean."""
    unfixed = sum(regression.state in UNFIXED for regression in regressions)
    return [f"It has {formatting.count(unfixed, 'unfixed regression')}."] if unfixed else []


def _chart(testbed: KnownTestbed, trend: Trend, regressions: Sequence[Regression]) -> Component:
    band = "the mean of its cases' 95 % intervals" if trend.cases[1:] else "the 95 % interval"
    content = trend_chart.content(testbed, trend, regressions)
    return panel(trend_chart.title(trend), *content, aside=note(f"The band is {band}."))


def _listing(visit: Visit, regressions: Sequence[Regression]) -> Component | None:
    groups = triage.summarize(regressions)[:PAGE_ROWS]
    return panel("Regressions", tables.regression_groups(visit, groups)) if groups else None


def _blamed_panel(visit: Visit, op: str, shown: Sequence[str]) -> Component | None:
    cases = [case for case in blamed_cases(visit.database, op) if case not in shown] if op else []
    links = (stack(badges.trend_link(visit, None, case)) for case in cases[: search.MAX_NAMES])
    title = f"Cases that lost time to {op}"
    return panel(title, row(*links, css="names case")) if cases else None


def _crumbs(visit: Visit, testbed: KnownTestbed, trend: Trend) -> Component:
    family, op = heatmap.place(visit.database, testbed, trend.cases[0])
    has_own_page = trend.case not in (None, op) and visit.get("op") != op
    return row(
        link("Overview", address("/", testbed=testbed.id)),
        link(family or NO_FAMILY, address("/", testbed=testbed.id, family=family or NO_FAMILY)),
        link(op, address("/trend", testbed=testbed.id, op=op)) if has_own_page else None,
        css="crumbs",
    )


def _not_measured_page(
    visit: Visit, name: str, testbed: KnownTestbed | None, others: Sequence[KnownTestbed]
) -> Page:
    cases = visit.service.runnable_cases
    workloads = sorted({case.workload for case in cases if case.subject == name})
    if selectors := [name] if any(case.name == name for case in cases) else workloads:
        offer = button_link("Measure it", address("/runs", workloads=selectors), main=True)
    else:
        offer = link("Search for its name", address("/search", q=name))
    blamed = _blamed_panel(visit, visit.get("op"), [])
    how = " on this testbed" if others else " by itself" if blamed else ""
    message = message_page(
        f"{name} has not been measured{how}",
        note(testbed.name) if testbed else None,
        *(html.P(link(f"See it on {t.name}", visit.with_query(testbed=t.id))) for t in others),
        html.P(offer),
    )
    return Page(message.title, [*message.panels, blamed])
