"""One op or case across versions."""

from collections.abc import Mapping, Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import wording
from torchtrend.dashboard.figures import trends as figures
from torchtrend.dashboard.pages import first, search
from torchtrend.dashboard.pages.case_panels import case_panels
from torchtrend.dashboard.parts import controls, lists
from torchtrend.dashboard.parts.heat_map import COLUMNS, NO_FAMILY, heat_map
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
from torchtrend.regressions import UNFIXED, Regression
from torchtrend.runs import trends
from torchtrend.runs.history import heat
from torchtrend.runs.history.beds import Bed
from torchtrend.server import triage
from torchtrend.steps import Mark
from torchtrend.store.regressions import Filter
from torchtrend.trends import Trend

SPANS = {"20": "Last 20", "": f"Last {trends.DEFAULT_BUILDS}", "300": "Last 300"}
MOST_BUILDS = 1000


def page(visit: Visit) -> Page:
    case, op = visit.get("case"), visit.get("op")
    if not (case or op):
        return search.page(visit) if visit.beds else first.no_history(visit)
    last = min(MOST_BUILDS, visit.number("last") or trends.DEFAULT_BUILDS)
    if case:
        found = trends.of_cases(visit.database, case=case, last=last)
    else:
        found = trends.of_op(visit.database, op, last=last)
    having = [bed for bed in visit.beds if any(one.testbed_id == bed.id for one in found)]
    bed = visit.bed if visit.get("testbed") else next(iter(having), None)
    if bed is None or bed not in having:
        return _not_measured(visit, case or op, bed, having)
    its = [one for one in found if one.testbed_id == bed.id]
    trend = next((one for one in its if one.revision == visit.get("revision")), its[0])
    tools = [controls.testbed(bed, having)]
    if len(its) > 1:
        runs = {str(one.revision): max(point.run or 0 for point in one.points) for one in its}
        labels = {revision: f"{revision} (as in run {run})" for revision, run in runs.items()}
        tools.append(
            controls.choice("Revision of the workload", "revision", labels, str(trend.revision))
        )
    if len(bed.builds) > min(map(int, filter(None, SPANS))):
        tools.append(controls.choice("Builds", "last", SPANS, visit.get("last")))
    return _page(visit, bed, trend, row(*tools))


def _page(visit: Visit, bed: Bed, trend: Trend, tools: Component) -> Page:
    database, name = visit.database, trend.case or trend.op or ""
    every = triage.find(
        database, Filter(testbed_id=bed.id, cases=trend.cases), limit=10 * PAGE_ROWS
    )
    regressions = [one for one in every if trend.revision in (None, one.revision)]
    shown = {point.build for point in trend.points}
    builds = [build for build in bed.builds if build.name in shown]
    chart = chart_of(visit, bed, trend, regressions)
    groups = triage.grouped(regressions)[:PAGE_ROWS]
    listed = panel("Regressions", lists.regression_groups(groups)) if groups else None
    top = heading(
        html.Code(name),
        html.P(_sentence(trend) + _unfixed(regressions), className="lead"),
        above=row(_crumbs(visit, bed, trend), tools, kind="row apart"),
    )
    if trend.case:
        return Page(name, [top, chart, listed, *case_panels(visit, bed, trend, builds)])
    cases = heat.heat(database, bed, builds[-COLUMNS:], "case", op=name)
    drawn = heat_map(visit, bed, cases, lambda case: address("/trend", case=case, testbed=bed.id))
    return Page(
        name, [top, chart, panel("Its cases, each against the build before", *drawn), listed]
    )


def chart_of(visit: Visit, bed: Bed, trend: Trend, regressions: Sequence[Regression]) -> Component:
    name, start = trend.case or trend.op, next((p.build for p in trend.points if p.ratio), None)
    marks: Mapping[str, Mark] = heat.marks(visit.database, bed, trend) if trend.case else {}
    drawn = graph(
        f"{name}/{bed.id}/{visit.get('last')}",
        figures.trend(trend, marks, regressions),
        _sentence(trend),
    )
    what = "Time" if trend.case else f"Geometric mean of {wording.count(len(trend.cases), 'case')}"
    unsure = " ◇ is an unsure step." * ("unsure" in marks.values())
    band = html.Span(f"The band is the 95 % interval.{unsure}", className="quiet")
    title = f"{what}, against {start}" if start else what
    return panel(title, drawn, *_gaps(trend), folded("As a table", _table(trend)), aside=band)


def _table(trend: Trend) -> Component:
    rows = (
        [p.build, p.gap or wording.interval(p), wording.duration(p.seconds), run_link(p.run)]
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
    if not wording.has_moved(last):
        return (
            f"No clear change from {start.build} to {last.build}: ratio {wording.interval(last)}."
        )
    mean = "On average " if trend.case is None and len(trend.cases) > 1 else ""
    time = f", at {wording.duration(last.seconds)} a call" if last.seconds else ""
    return f"{mean}{wording.change(last.ratio)} in {last.build} than in {start.build}{time}."


def _unfixed(regressions: Sequence[Regression]) -> str:
    """A confirmed step can be lost in the width of a long chain, or in a mean."""
    count = sum(one.state in UNFIXED for one in regressions)
    return f" It has {wording.count(count, 'unfixed regression')}." * bool(count)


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


def _crumbs(visit: Visit, bed: Bed, trend: Trend) -> Component:
    family, op = heat.place(visit.database, bed, trend.cases[0])
    crumbs = [
        link("Overview", address("/", testbed=bed.id)),
        link(family or NO_FAMILY, address("/", testbed=bed.id, family=family or NO_FAMILY)),
        link(op, address("/trend", testbed=bed.id, op=op)) if trend.case else None,
    ]
    return row(*crumbs, kind="crumbs")


def _not_measured(visit: Visit, name: str, bed: Bed | None, having: Sequence[Bed]) -> Page:
    selectors = search.selectors(visit, name)
    start = link("Measure it", address("/runs", workloads=selectors), "button main")
    return advice(
        f"{name} has not been measured{' on this testbed' * bool(having)}",
        quiet(bed.name) if bed else None,
        *(html.P(link(f"See it on {one.name}", visit.changed(testbed=one.id))) for one in having),
        html.P(start if selectors else link("Search for its name", address("/search", q=name))),
    )
