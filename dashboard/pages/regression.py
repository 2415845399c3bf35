"""One regression: its evidence, and what to do about it. Mail links here."""

from typing import get_args

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import evidence
from torchtrend.dashboard.pages import case_panels, cause_panels
from torchtrend.dashboard.pages.trend import chart_of
from torchtrend.dashboard.parts import controls, lists, marks
from torchtrend.dashboard.parts.layout import (
    Page,
    Panel,
    Steady,
    copyable,
    fingerprint,
    folded,
    graph,
    heading,
    link,
    panel,
    problem,
    quiet,
    row,
    run_link,
    table,
)
from torchtrend.dashboard.visit import Visit, address, id_of
from torchtrend.errors import NotFoundError
from torchtrend.exports.markdown import render
from torchtrend.exports.reproducer import reproducer
from torchtrend.history import trends
from torchtrend.model.changes import Change
from torchtrend.model.metrics import METRICS
from torchtrend.model.regressions import LOSES_TIME, RegressionDetail, RegressionState
from torchtrend.model.report import Report
from torchtrend.runs import bisecting, reports
from torchtrend.server.services import triage, triage_changes

EVENTS_SHOWN, BISECTIONS_SHOWN = 20, 5


def page(visit: Visit, id: str) -> Page:
    seen_event = triage_changes.last_event(visit.database)  # first, so that it misses nothing
    one = triage.detail(visit.database, id_of("regression", id))
    bisections = bisecting.newest(visit.database, BISECTIONS_SHOWN, case=one.case)
    report = reports.of_case(visit.database, one.run, one.case)
    timed = one.kind in LOSES_TIME
    panels: list[Panel] = [
        _answer(visit, one),
        cause_panels.remedies(one.comparison) if timed else None,
        panel("Bisections of this case", lists.bisections(bisections)) if bisections else None,
        _trend(visit, one),
        _blame(one),
        cause_panels.native(one.comparison, one.commits) if timed else None,
        cause_panels.lines(one.comparison) if timed else None,
        _trials(visit, one, one.change) if one.change else _samples(visit, one),
        Steady(_triage(visit, one, seen_event), "triage"),
        _environment(report),
        _to_copy(visit, one, report),
        _history(one),
    ]
    return Page(f"{one.case}: {formatting.harm(one.kind, one.ratio, one.change)}", panels)


def _answer(visit: Visit, one: RegressionDetail) -> Component:
    ratio = f"Ratio {formatting.interval(one)}. " * (one.kind == "slower")
    ratio += f"{formatting.metric_evidence(one.change)} " if one.change else ""
    crumbs = row(link("Regressions", "/regressions"), html.Span(f"#{one.id}"), kind="crumbs")
    return heading(
        formatting.regression(one).removesuffix("."),
        html.P(
            [
                link(one.case, address("/trend", case=one.case, testbed=one.testbed_id), "name"),
                marks.muted(visit, one.case),
            ],
            className="lead",
        ),
        html.P(one.cause, className="lead") if one.cause else None,
        quiet(used) if (used := formatting.used_by(one.case, one.used_by)) else None,
        row(
            quiet(
                marks.state(one.state),
                f" {ratio}Confirmed by ",
                link(f"run {one.run}", f"/runs/{one.run}"),
                f", and seen in {formatting.count(one.seen, 'run')}.",
            ),
            row(
                controls.button("Measure again", "again", one.id),
                controls.button("Find remedies", "remedies", one.id)
                if one.kind in LOSES_TIME
                else None,
                controls.button("Bisect", "bisect", one.id),
            ),
            kind="row apart",
        ),
        above=row(crumbs, html.P(f"On {one.testbed}", className="testbed"), kind="row apart"),
    )


def _trend(visit: Visit, one: RegressionDetail) -> Component | None:
    testbed = next((testbed for testbed in visit.testbeds if testbed.id == one.testbed_id), None)
    for last in (trends.DEFAULT_BUILDS, 1000):  # as far back as it lies
        its = trends.of_cases(visit.database, case=one.case, testbed_id=one.testbed_id, last=last)
        trend = next(trend for trend in its if trend.revision == one.revision)
        if {one.baseline, one.candidate} <= {point.build for point in trend.points}:
            break
    if one.change:
        names = [point.build for point in trend.points]
        return case_panels.metric_panel(one.case, one.change.metric, names, trend.points)
    return chart_of(visit, testbed, trend, [one]) if testbed else None


def _blame(one: RegressionDetail) -> Component | None:
    found = one.comparison
    if error := formatting.error(found):
        return panel("The error", copyable("the error", error))
    if one.kind == "differs":
        return case_panels.other_results([found])
    if one.kind not in LOSES_TIME:
        return None
    if not found.diagnosis.ops:
        why = "No ranking of ops is stored. " + (
            formatting.cause(found) or "“Measure again” profiles it afresh."
        )
        return panel("Where the time went", quiet(why), half=True)
    drawn = graph(
        f"blame/{one.id}", evidence.waterfall(found), formatting.cause(found) or "The ops to blame"
    )
    return panel("Where the time went", drawn, half=True)


def _samples(visit: Visit, one: RegressionDetail) -> Component | None:
    try:
        found = reports.samples(visit.database, one.run, one.comparison)
    except NotFoundError as error:
        return panel("Raw samples", quiet(str(error)), half=True)
    if not all(found.values()):
        return None
    drawn = graph(f"samples/{one.id}", evidence.samples(found), "The time of every block, by round")
    download = link("Download CSV", f"/api/v1/runs/{one.run}/samples.csv", download="samples.csv")
    return panel("Raw samples", drawn, aside=download, half=True)


def _trials(visit: Visit, one: RegressionDetail, change: Change) -> Component:
    rows = (
        [build, ", ".join(formatting.amount(change.metric, trial.value) for trial in trials)]
        for build, trials in reports.trials(
            visit.database, one.run, one.comparison, change.metric
        ).items()
    )
    listed = table(
        "Trials",
        ["Build", f"{METRICS[change.metric].title} {METRICS[change.metric].per}"],
        rows,
        "wrapping",
    )
    floor = f"A change counts from {formatting.amount(change.metric, change.floor)}. "
    timed = f"Its verdict on time is “{formatting.verdict(one.comparison)}”."
    return panel("Each trial, in a process of its own", listed, quiet(floor, timed), half=True)


def _triage(visit: Visit, one: RegressionDetail, seen_event: int) -> Component:
    siblings = triage.count_siblings(visit.database, one.id)
    scopes = {"case": "This case", "group": f"All {siblings + 1} of {one.op}"}
    states = {"": "Leave as it is"} | {
        state: state.capitalize() for state in get_args(RegressionState)
    }
    fields = controls.form(
        controls.note("Note", "triage", "note", one.note),
        controls.picker("State", "triage", "state", states, ""),
        controls.picker("For", "triage", "scope", scopes, "case") if siblings else None,
        controls.button(
            "Save", "triage", f"{one.id}/{fingerprint(one.note)}/{seen_event}", main=True
        ),
    )
    return panel(
        "Triage", fields, quiet("An ignored regression sends no mail when it is fixed."), half=True
    )


def _environment(report: Report) -> Component:
    rows = [[one.name, _words(one.before), _words(one.after)] for one in report.differences]
    columns = ["What", *(build.name for build in report.builds)]
    same = quiet("Nothing but torch itself: libraries, compiler and defaults are the same.")
    return panel(
        "What else changed",
        table("Differences", columns, rows, "wrapping") if rows else same,
        half=True,
    )


def _words(value: str | None) -> Component:
    """A line breaks between compiler flags, not at their hyphens."""
    return html.Span(
        [html.Span(f"{word} ") for word in (value or "none").split()], className="words"
    )


def _to_copy(visit: Visit, one: RegressionDetail, report: Report) -> Component:
    where = visit.database, visit.service.settings, one.run, one.case
    kinds = {"Minimal reproducer: the one op": True} if one.kind in LOSES_TIME else {}
    kinds |= {} if one.comparison.program else {"Reproducer: one Python file": False}
    parts, programs = [], []
    for title, minimal in kinds.items():
        try:
            programs.append(reproducer(*where, minimal=minimal))
            name = "the minimal reproducer" if minimal else "the reproducer"
            parts.append(folded(title, copyable(name, programs[-1])))
        except NotFoundError as error:
            parts.append(folded(title, problem(str(error))))
    text = render(report, lambda _: next(iter(programs), None))
    title = "Report: Markdown" + ", with the reproducer inside" * bool(programs)
    return panel("For an issue", *parts, folded(title, copyable("the report", text)))


def _history(one: RegressionDetail) -> Component:
    rows = (
        [formatting.moment(event.at), event.what, event.text, run_link(event.run)]
        for event in reversed(one.history[-EVENTS_SHOWN:])
    )
    return panel(
        "History", table("History", ["When", "Event", "What happened", "Run"], rows, "wrapping")
    )
