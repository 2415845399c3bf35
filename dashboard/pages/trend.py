"""One op or case across versions."""

from collections.abc import Mapping, Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import trends as figures
from torchtrend.dashboard.pages import first, search
from torchtrend.dashboard.pages.case_panels import case_panels, other_results
from torchtrend.dashboard.parts import controls, lists, marks
from torchtrend.dashboard.parts.heatmap import COLUMNS, NO_FAMILY, heatmap_table
from torchtrend.dashboard.parts.layout import (
    PAGE_ROWS,
    Child,
    Page,
    advice,
    folded,
    graph,
    heading,
    link,
    panel,
    quiet,
    row,
    run_link,
    table,
)
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import heatmap, pairs, trends
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import Mark
from torchtrend.model.regressions import UNFIXED, Regression
from torchtrend.model.trends import Trend
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter

SPANS = {"20": "Last 20", "": f"Last {trends.DEFAULT_BUILDS}", "300": "Last 300"}
MOST_BUILDS = 1000


def page(visit: Visit) -> Page:
    case, op = visit.get("case"), visit.get("op")
    if not (case or op):
        return search.page(visit) if visit.testbeds else first.no_history(visit)
    last = min(MOST_BUILDS, visit.number("last") or trends.DEFAULT_BUILDS)
    if case:
        found = trends.of_cases(visit.database, case=case, last=last)
    else:
        found = trends.of_op(visit.database, op, last=last)
    having = [
        testbed for testbed in visit.testbeds if any(one.testbed_id == testbed.id for one in found)
    ]
    testbed = visit.testbed if visit.get("testbed") else next(iter(having), None)
    if testbed is None or testbed not in having:
        return _not_measured(visit, case or op, testbed, having)
    its = [one for one in found if one.testbed_id == testbed.id]
    trend = next((one for one in its if one.revision == visit.get("revision")), its[0])
    tools = [controls.testbed_choice(testbed, having)]
    if len(its) > 1:
        runs = {str(one.revision): max(point.run or 0 for point in one.points) for one in its}
        labels = {revision: f"{revision} (as in run {run})" for revision, run in runs.items()}
        tools.append(
            controls.choice("Revision of the workload", "revision", labels, str(trend.revision))
        )
    if len(testbed.builds) > min(map(int, filter(None, SPANS))):
        tools.append(controls.choice("Builds", "last", SPANS, visit.get("last")))
    return _page(visit, testbed, trend, row(*tools))


def _page(visit: Visit, testbed: KnownTestbed, trend: Trend, tools: Component) -> Page:
    database, name = visit.database, trend.case or trend.op or ""
    every = triage.find(
        database, Filter(testbed_id=testbed.id, cases=trend.cases), limit=10 * PAGE_ROWS
    )
    regressions = [one for one in every if trend.revision in (None, one.revision)]
    shown = {point.build for point in trend.points}
    builds = [build for build in testbed.builds if build.name in shown]
    chart = chart_of(visit, testbed, trend, regressions)
    groups = triage.summarized(regressions)[:PAGE_ROWS]
    listed = panel("Regressions", lists.regression_groups(visit, groups)) if groups else None
    differing = _differing(visit, testbed, trend) if trend.case else []
    top = heading(
        [html.Code(name), marks.muted(visit, name) if trend.case else None],
        html.P(
            _sentence(trend) + _other_results(differing) + _unfixed(regressions), className="lead"
        ),
        above=row(_crumbs(visit, testbed, trend), tools, kind="row apart"),
    )
    if trend.case:
        how = other_results(differing) if differing else None
        return Page(name, [top, chart, how, listed, *case_panels(visit, testbed, trend, builds)])
    cases = heatmap.tallies(database, testbed, builds[-COLUMNS:], "case", op=name)
    drawn = heatmap_table(
        visit, testbed, cases, lambda case: address("/trend", case=case, testbed=testbed.id)
    )
    return Page(
        name, [top, chart, panel("Its cases, each against the build before", *drawn), listed]
    )


def chart_of(
    visit: Visit, testbed: KnownTestbed, trend: Trend, regressions: Sequence[Regression]
) -> Component:
    name, start = trend.case or trend.op, next((p.build for p in trend.points if p.ratio), None)
    marked: Mapping[str, Mark] = heatmap.marks(visit.database, testbed, trend) if trend.case else {}
    drawn = graph(
        f"{name}/{testbed.id}/{visit.get('last')}",
        figures.trend(trend, marked, [one for one in regressions if one.metric == "time"]),
        _sentence(trend),
    )
    what = (
        "Time" if trend.case else f"Geometric mean of {formatting.count(len(trend.cases), 'case')}"
    )
    unsure = " ◇ is an unsure change." * ("unsure" in marked.values())
    band = html.Span(f"The band is the 95 % interval.{unsure}", className="quiet")
    title = f"{what}, against {start}" if start else what
    return panel(title, drawn, *_gaps(trend), folded("As a table", _table(trend)), aside=band)


def _table(trend: Trend) -> Component:
    rows = (
        [p.build, p.gap or formatting.interval(p), formatting.duration(p.seconds), run_link(p.run)]
        for p in reversed(trend.points[-PAGE_ROWS:])
    )
    return table("Points", ["Build", "Ratio", "A call", "Last in"], rows)


def _sentence(trend: Trend) -> str:
    last = trend.points[-1]
    if last.gap:
        return f"It does not run in {last.build}."
    start = next(point for point in trend.points if point.segment == last.segment)
    if start is last or not last.ratio:
        return f"{last.build} has not been compared with an older build yet."
    if not formatting.has_moved(last):
        ratio = formatting.interval(last)
        return f"No clear change in time from {start.build} to {last.build}: ratio {ratio}."
    mean = "On average " if trend.case is None and len(trend.cases) > 1 else ""
    time = f", at {formatting.duration(last.seconds)} a call" if last.seconds else ""
    return f"{mean}{formatting.change(last.ratio)} in {last.build} than in {start.build}{time}."


def _differing(visit: Visit, testbed: KnownTestbed, trend: Trend) -> list[Comparison]:
    marked = heatmap.marks(visit.database, testbed, trend)
    builds = [testbed.build(name) for name, mark in marked.items() if mark == "differs"]
    return pairs.differing(visit.database, testbed, trend.cases[0], builds[-PAGE_ROWS:])


def _other_results(differing: Sequence[Comparison]) -> str:
    builds = ", ".join(one.candidate for one in differing)
    return f" It gives other results in {builds}." * bool(builds)


def _unfixed(regressions: Sequence[Regression]) -> str:
    """A confirmed step can be lost in the width of a long chain, or in a mean."""
    count = sum(one.state in UNFIXED for one in regressions)
    return f" It has {formatting.count(count, 'unfixed regression')}." * bool(count)


def _gaps(trend: Trend) -> list[Child]:
    reasons: dict[str, list[str]] = {}
    for point in trend.points:
        if point.gap:
            reasons.setdefault(point.gap.partition("\n")[0], []).append(point.build)
    lines = [f"No time in {', '.join(builds)}: {reason}" for reason, builds in reasons.items()]
    starts = {p.segment: p.build for p in reversed(trend.points) if p.segment}
    if starts:
        again = ", ".join(starts[segment] for segment in sorted(starts))
        lines.append(f"The line starts afresh at {again}, which no run joins to the builds before.")
    return [quiet(line) for line in lines]


def _crumbs(visit: Visit, testbed: KnownTestbed, trend: Trend) -> Component:
    family, op = heatmap.place(visit.database, testbed, trend.cases[0])
    crumbs = [
        link("Overview", address("/", testbed=testbed.id)),
        link(family or NO_FAMILY, address("/", testbed=testbed.id, family=family or NO_FAMILY)),
        link(op, address("/trend", testbed=testbed.id, op=op)) if trend.case else None,
    ]
    return row(*crumbs, kind="crumbs")


def _not_measured(
    visit: Visit, name: str, testbed: KnownTestbed | None, having: Sequence[KnownTestbed]
) -> Page:
    selectors = search.selectors(visit, name)
    start = link("Measure it", address("/runs", workloads=selectors), "button main")
    return advice(
        f"{name} has not been measured{' on this testbed' * bool(having)}",
        quiet(testbed.name) if testbed else None,
        *(html.P(link(f"See it on {one.name}", visit.changed(testbed=one.id))) for one in having),
        html.P(start if selectors else link("Search for its name", address("/search", q=name))),
    )
