"""The page of one op or case across versions."""

from collections import defaultdict
from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import trends as figures
from torchtrend.dashboard.pages import search
from torchtrend.dashboard.pages.case_panels import case_panels, other_results_panel
from torchtrend.dashboard.parts import badges, controls, tables
from torchtrend.dashboard.parts.heatmap import COLUMNS, NO_FAMILY, heatmap_table
from torchtrend.dashboard.parts.layout import (
    Page,
    button_link,
    collapsible,
    graph,
    heading,
    lead,
    link,
    message_page,
    note,
    panel,
    row,
    run_link,
    spread,
    table,
)
from torchtrend.dashboard.parts.paging import PAGE_ROWS
from torchtrend.dashboard.visit import NoHistory, Visit, address
from torchtrend.history import heatmap, pairs, trends
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.comparisons import Comparison
from torchtrend.model.metrics import METRICS
from torchtrend.model.regressions import UNFIXED, Regression
from torchtrend.model.trends import Trend
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter

MAX_BUILDS = 1000  # bounds the work that an address can ask for


def page(visit: Visit) -> Page:
    case, op = visit.get("case"), visit.get("op")
    if not (case or op):
        if not visit.testbeds:
            raise NoHistory
        return search.page(visit)
    last = min(MAX_BUILDS, visit.number("last") or trends.DEFAULT_BUILDS)
    if case:
        all_trends = trends.of_cases(visit.database, case=case, last=last)
    else:
        all_trends = trends.of_op(visit.database, op, last=last)
    testbed_ids = {trend.testbed_id for trend in all_trends}
    testbeds = [testbed for testbed in visit.testbeds if testbed.id in testbed_ids]
    testbed = visit.testbed if visit.get("testbed") else next(iter(testbeds), None)
    if testbed is None or testbed not in testbeds:
        return _not_measured_page(visit, case or op, testbed, testbeds)
    revisions = {str(t.revision): t for t in all_trends if t.testbed_id == testbed.id}
    trend = revisions.get(visit.get("revision")) or next(iter(revisions.values()))
    tools = [controls.select_testbed(testbed, testbeds)]
    if len(revisions) > 1:
        runs = {name: max(p.run or 0 for p in t.points) for name, t in revisions.items()}
        options = {revision: f"{revision} (as in run {run})" for revision, run in runs.items()}
        current = str(trend.revision)
        tools.append(controls.select("Revision of the workload", "revision", options, current))
    if len(testbed.builds) > 20:
        options = {"20": "Last 20", "": f"Last {trends.DEFAULT_BUILDS}", "300": "Last 300"}
        tools.append(controls.select("Builds", "last", options, visit.get("last")))
    return _trend_page(visit, testbed, trend, row(*tools))


def _trend_page(visit: Visit, testbed: KnownTestbed, trend: Trend, tools: Component) -> Page:
    name, query = trend.case or trend.op or "", Filter(testbed_id=testbed.id, cases=trend.cases)
    regressions = triage.find(visit.database, query, limit=10 * PAGE_ROWS)
    regressions = [r for r in regressions if trend.revision in (None, r.revision)]
    build_names = {point.build for point in trend.points}
    builds = [build for build in testbed.builds if build.name in build_names]
    chart = trend_panel(visit, testbed, trend, regressions)
    groups = triage.summarize(regressions)[:PAGE_ROWS]
    listing = panel("Regressions", tables.regression_groups(visit, groups)) if groups else None
    differing = _with_other_results(visit, testbed, trend) if trend.case else []
    summary = _summary(trend)
    if differing:
        summary += f" It gives other results in {', '.join(c.candidate for c in differing)}."
    # A confirmed regression can be lost in the wide interval of a long chain, or in a mean.
    if unfixed := sum(regression.state in UNFIXED for regression in regressions):
        summary += f" It has {formatting.count(unfixed, 'unfixed regression')}."
    title = [html.Code(name), badges.muted(visit, name) if trend.case else None]
    header = heading(title, lead(summary), above=spread(_crumbs(visit, testbed, trend), tools))
    if trend.case:
        results = other_results_panel(differing) if differing else None
        details = case_panels(visit, testbed, trend, builds)
        return Page(name, [header, chart, results, listing, *details])
    tallies = heatmap.tallies(visit.database, testbed, builds[-COLUMNS:], "case", op=name)
    cases = heatmap_table(
        visit, testbed, tallies, lambda case: address("/trend", case=case, testbed=testbed.id)
    )
    cases_panel = panel("Its cases, each against the build before", *cases)
    return Page(name, [header, chart, cases_panel, listing])


def trend_panel(
    visit: Visit, testbed: KnownTestbed, trend: Trend, regressions: Sequence[Regression]
) -> Component:
    """Return the chart of a trend's time, with the regressions that added to it marked."""
    marks = heatmap.marks(visit.database, testbed, trend) if trend.case else {}
    in_time = [r for r in regressions if r.metric == "time" or METRICS[r.metric].part_of_time]
    key = f"{trend.case or trend.op}/{testbed.id}/{visit.get('last')}"
    plot = graph(key, figures.trend(trend.points, marks, in_time), _summary(trend))
    mean = f"Geometric mean of {formatting.count(len(trend.cases), 'case')}"
    title = "Time" if trend.case else mean
    if first := next((point.build for point in trend.points if point.ratio), None):
        title += f", against {first}"
    unsure = " ◇ is an unsure change." if "unsure" in marks.values() else ""
    rows = (
        [p.build, p.gap or formatting.interval(p), formatting.duration(p.seconds), run_link(p.run)]
        for p in reversed(trend.points[-PAGE_ROWS:])
    )
    points = table("Points", ["Build", "Ratio", "A call", "Last in"], rows, css="")
    below = [*map(note, _gap_notes(trend)), collapsible("As a table", points)]
    return panel(title, plot, *below, aside=note(f"The band is the 95 % interval.{unsure}"))


def _summary(trend: Trend) -> str:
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
    if step := last.metrics.get("step"):  # its whole time may be an estimate
        time = f" as a whole, at {formatting.duration(step)} a step"
    return f"{mean}{formatting.change(last.ratio)} in {last.build} than in {start.build}{time}."


def _with_other_results(visit: Visit, testbed: KnownTestbed, trend: Trend) -> list[Comparison]:
    marks = heatmap.marks(visit.database, testbed, trend)
    builds = [testbed.build(name) for name, mark in marks.items() if mark == "differs"]
    return pairs.differing(visit.database, testbed, trend.cases[0], builds[-PAGE_ROWS:])


def _gap_notes(trend: Trend) -> list[str]:
    """Return sentences on why the line has gaps, or starts afresh."""
    reasons = defaultdict(list)
    for point in trend.points:
        if point.gap:
            reasons[formatting.first_line(point.gap)].append(point.build)
    notes = [f"No time in {', '.join(builds)}: {reason}" for reason, builds in reasons.items()]
    if starts := {p.segment: p.build for p in reversed(trend.points) if p.segment}:
        names = ", ".join(starts[segment] for segment in sorted(starts))
        notes.append(f"The line starts afresh at {names}, which no run joins to the builds before.")
    return notes


def _crumbs(visit: Visit, testbed: KnownTestbed, trend: Trend) -> Component:
    family, op = heatmap.place(visit.database, testbed, trend.cases[0])
    return row(
        link("Overview", address("/", testbed=testbed.id)),
        link(family or NO_FAMILY, address("/", testbed=testbed.id, family=family or NO_FAMILY)),
        link(op, address("/trend", testbed=testbed.id, op=op)) if trend.case else None,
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
    return message_page(
        f"{name} has not been measured{' on this testbed' if others else ''}",
        note(testbed.name) if testbed else None,
        *(html.P(link(f"See it on {t.name}", visit.with_query(testbed=t.id))) for t in others),
        html.P(offer),
    )
