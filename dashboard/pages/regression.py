"""The page of one regression: what changed, the op and the line, the kernel, and what to do."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import get_args

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import evidence
from torchtrend.dashboard.pages import case_panels, regression_cause
from torchtrend.dashboard.pages.trend import MAX_BUILDS
from torchtrend.dashboard.parts import badges, controls, reference, tables, trend_chart
from torchtrend.dashboard.parts.layout import (
    Child,
    FormPanel,
    Page,
    Panel,
    breadcrumbs,
    collapsible,
    copy_box,
    fingerprint,
    graph,
    heading,
    lead,
    link,
    note,
    panel,
    row,
    run_link,
    table,
    warning,
)
from torchtrend.dashboard.parts.remedies import code_boxes
from torchtrend.dashboard.visit import Visit, address, parse_id
from torchtrend.errors import NotFoundError
from torchtrend.exports.markdown import render
from torchtrend.exports.reproducer import reproducer
from torchtrend.history import trends
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.regressions import LOSES_TIME, RegressionDetail, RegressionState
from torchtrend.model.report import Report
from torchtrend.runs import bisecting, reports
from torchtrend.server.services import triage, triage_changes
from torchtrend.stats.decision import decide


def page(visit: Visit, id: str) -> Page:
    # This is read first, so that any triage that the page does not show counts as newer.
    seen_event = triage_changes.last_event(visit.database)
    regression = triage.detail(visit.database, parse_id("regression", id))
    comparison, change = regression.comparison, regression.change
    report = reports.of_case(visit.database, regression.run, comparison.case)
    decision = decide(*comparison.pair, [comparison], 1, report.decision.gaps)
    report = replace(report, comparisons=[comparison], decision=decision)
    panels: list[Panel] = [
        _header(visit, regression, report),
        _what_changed(visit, regression),
        regression_cause.op_panel(regression),
        regression_cause.kernel_panel(regression, report),
        _what_to_do(visit, regression, report),
        None if visit.on_reference else _triage_form(visit, regression, seen_event),
        _trials(visit, regression, change) if change else _samples(visit, regression),
        _history(regression),
    ]
    harm = formatting.harm(regression.kind, regression.ratio, change)
    return Page(f"{regression.case}: {harm}", panels)


def _header(visit: Visit, regression: RegressionDetail, report: Report) -> Component:
    title, history, program = formatting.regression(regression), None, report.decision.program
    if program and not program.failure:
        tells_more = regression.fixed_in or regression.gradual or program.harms[1:]
        title, history = formatting.grounds(report.decision), lead(title) if tells_more else None
    status = note(
        badges.state(regression.state),
        " Confirmed by ",
        link(f"run {regression.run}", f"/runs/{regression.run}"),
        f", and seen in {formatting.count(regression.seen, 'run')}.",
    )
    back = address("/regressions", testbed=regression.testbed_id if visit.on_reference else None)
    return heading(
        title.removesuffix("."),
        history,
        lead(regression.blame) if regression.blame else None,
        lead(badges.trend_link(visit, regression.testbed_id, regression.case)),
        warning(regression.disputed) if regression.disputed else None,
        status,
        above=breadcrumbs("Regressions", f"#{regression.id}", regression.testbed, back),
    )


def _what_changed(visit: Visit, regression: RegressionDetail) -> Component:
    comparison, parts = regression.comparison, list[Child]()
    if regression.kind == "differs":
        parts += case_panels.other_results([comparison])
    elif error := formatting.error(comparison):
        parts.append(copy_box("the error", error))
    elif regression.change and not formatting.has_figures(comparison):
        parts.append(html.P(formatting.metric_evidence(regression.change)))
    elif comparison.time and not formatting.has_figures(comparison):
        parts.append(html.P(f"A call: {formatting.delta_figures(comparison.time)}."))
    if formatting.has_figures(comparison):
        parts += [tables.figures(comparison), note(" ".join(formatting.how_it_ran(comparison)))]
    parts += [] if regression.kind == "differs" else _trend(visit, regression)
    return panel("What changed", *parts, aside=note("From ", run_link(regression.measured_in)))


def _testbed_of(visit: Visit, regression: RegressionDetail) -> KnownTestbed | None:
    return next((one for one in visit.testbeds if one.id == regression.testbed_id), None)


def _trend(visit: Visit, regression: RegressionDetail) -> list[Child]:
    if (testbed := _testbed_of(visit, regression)) is None:
        return []
    for last in (trends.DEFAULT_BUILDS, MAX_BUILDS):  # an old regression needs the longer trend
        if not (histories := trends.of_case(visit.database, testbed, regression.case, last)):
            return []
        history = histories[0]
        if {regression.baseline, regression.candidate} <= {
            p.build for p in history.points.values()
        }:
            break
    trend = history.trend(history.metrics[0] if regression.kind == "broken" else regression.metric)
    chart = trend_chart.content(testbed, trend, [regression], small=True)
    return [html.H3(trend_chart.title(trend)), *chart]


def _what_to_do(visit: Visit, regression: RegressionDetail, report: Report) -> Component:
    id, loses_time = regression.id, regression.kind in LOSES_TIME
    buttons = row(
        controls.button("Find remedies", "remedies", id) if loses_time else None,
        None if regression.branch else controls.button("Bisect", "bisect", id),
        controls.button("Measure again", "again", id),
    )
    advice: str | list[Child] = (
        f"Stay on {regression.baseline}, or bisect it to find the first bad build."
    )
    if visit.on_reference:
        builds = [regression.baseline, regression.candidate]
        buttons = row(reference.measure_button(builds, [regression.case]))
        advice = "See whether your machine has it too."
    if regression.branch:
        command = html.Code(f"git log -p {regression.baseline}..{regression.candidate}")
        advice = ["See what changed with ", command, ". A commit that mends it closes this."]
    if _is_of_a_lost_commit(visit, regression):
        advice, buttons = "Its commit is no longer on the branch, so it cannot be measured.", row()
    elif regression.fixed_in:
        advice = f"Move on to {regression.fixed_in}, which does not have it."
    elif regression.state == "fixed":
        advice = "It is closed, and its history says why. If you doubt that, measure it again."
    bisections = bisecting.newest(visit.database, 5, case=regression.comparison.case)
    return panel(
        "What to do",
        html.P(advice),
        *(_remedies(regression.comparison) if loses_time and not visit.on_reference else ()),
        buttons,
        tables.bisections(bisections) if bisections else None,
        html.H3("For an issue"),
        *_issue_texts(visit, regression, report),
    )


def _is_of_a_lost_commit(visit: Visit, regression: RegressionDetail) -> bool:
    builds = testbed.builds if (testbed := _testbed_of(visit, regression)) else []
    return any(build.dropped and build.name == regression.candidate for build in builds)


def _remedies(comparison: Comparison) -> list[Child]:
    rows = [
        [remedy.description, formatting.interval(remedy), formatting.remedy_results(remedy)]
        for remedy in comparison.diagnosis.remedies
    ]
    attempts = [html.Li(formatting.attempt(attempt)) for attempt in comparison.diagnosis.tried]
    if not (rows or attempts):
        return [note("No remedy has been searched for yet.")]
    columns = ["Remedy", f"Ratio to {comparison.baseline}", "Results"]
    if_empty = note("Nothing that was tried was shown to win the time back.")
    failures = collapsible(f"{len(attempts)} tried without success", html.Ul(attempts))
    successes = table("Remedies", columns, rows, "wrapping") if rows else if_empty
    return [successes, *code_boxes(comparison), failures if attempts else None]


def _issue_texts(visit: Visit, regression: RegressionDetail, report: Report) -> list[Component]:
    """Return the reproducers and the Markdown report, ready to be pasted into an issue."""
    kinds = []
    if regression.kind in LOSES_TIME:
        kinds.append(("Minimal reproducer: the one op", "the minimal reproducer", True))
    if not regression.comparison.program:
        kinds.append(("Reproducer: one Python file", "the reproducer", False))
    sections, scripts = [], []
    for title, name, minimal in kinds:
        try:
            script = _reproducer(visit, regression, minimal)
            scripts.append(script)
            sections.append(collapsible(title, copy_box(name, script)))
        except NotFoundError as error:
            sections.append(collapsible(title, warning(str(error))))
    markdown = render(report, lambda _: scripts[0] if scripts else None)
    title = "Report: Markdown, with the reproducer inside" if scripts else "Report: Markdown"
    return [*sections, collapsible(title, copy_box("the report", markdown))]


def _reproducer(visit: Visit, regression: RegressionDetail, minimal: bool) -> str:
    """Return the reproducer of the run that the page's figures are from, or else its check's."""
    comparison = regression.comparison
    of_run = partial(reproducer, visit.database, visit.service.settings, minimal=minimal)
    if minimal and regression.measured_in:
        with suppress(NotFoundError):
            return of_run(regression.measured_in, comparison.case, comparison.pair)
    return of_run(regression.run, comparison.case)


def _triage_form(visit: Visit, regression: RegressionDetail, seen_event: int) -> FormPanel:
    siblings = triage.count_siblings(visit.database, regression.id)
    scopes = {"case": "This case", "group": f"All {siblings + 1} of {regression.op}"}
    states = {state: state.capitalize() for state in get_args(RegressionState)}
    target = f"{regression.id}/{fingerprint(regression.note)}/{seen_event}"
    form = controls.form(
        controls.text_area("Note", "triage", "note", regression.note),
        controls.picker("State", "triage", "state", {"": "Leave as it is"} | states, ""),
        controls.picker("For", "triage", "scope", scopes, "case") if siblings else None,
        controls.button("Save", "triage", target, main=True),
    )
    hint = note("An ignored regression sends no mail when it is fixed.")
    return FormPanel(panel("Triage", form, hint, half=True), "triage")


def _samples(visit: Visit, regression: RegressionDetail) -> Component | None:
    if visit.on_reference:
        return None
    try:
        samples = reports.samples(visit.database, regression.run, regression.comparison)
    except NotFoundError as error:
        return panel("Raw samples", note(str(error)), half=True)
    if regression.kind != "slower" or not all(samples.values()):
        return None
    figure, href = evidence.samples(samples), f"/api/v1/runs/{regression.run}/samples.csv"
    plot = graph(f"samples/{regression.id}", figure, "The time of every block, by round")
    download = link("Download CSV", href, download="samples.csv")
    return panel("Raw samples of its check", plot, aside=download, half=True)


def _trials(visit: Visit, regression: RegressionDetail, change: Change) -> Component:
    metric = change.metric
    by_build = reports.trials(visit.database, regression.run, regression.comparison, metric)
    rows = (
        [build, ", ".join(formatting.amount(metric, trial.value) for trial in trials)]
        for build, trials in by_build.items()
    )
    values = table(
        "Trials",
        ["Build", formatting.figure_title(regression.comparison, metric)],
        rows,
        "wrapping",
    )
    footer = note(
        f"A change counts from {formatting.amount(metric, max(change.floor, change.limit))}. "
        f"The case's verdict on time is “{formatting.verdict(regression.comparison)}”."
    )
    return panel("Each trial of its check, in a process of its own", values, footer, half=True)


def _history(regression: RegressionDetail) -> Component:
    rows = (
        [formatting.moment(event.at), event.what, event.text, run_link(event.run)]
        for event in reversed(regression.history[-20:])
    )
    columns = ["When", "Event", "What happened", "Run"]
    return panel("History", table("History", columns, rows, "wrapping"))
