"""The page of one regression: its evidence, and what to do about it. Mail links here."""

from typing import get_args

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import evidence
from torchtrend.dashboard.pages import case_panels
from torchtrend.dashboard.pages.trend import MAX_BUILDS, trend_panel
from torchtrend.dashboard.parts import badges, controls, tables
from torchtrend.dashboard.parts.layout import (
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
    spread,
    stack,
    table,
    warning,
)
from torchtrend.dashboard.visit import Visit, parse_id
from torchtrend.errors import NotFoundError
from torchtrend.exports.markdown import render
from torchtrend.exports.reproducer import reproducer
from torchtrend.history import trends
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.regressions import LOSES_TIME, RegressionDetail, RegressionState
from torchtrend.model.report import Report
from torchtrend.runs import bisecting, reports
from torchtrend.server.services import triage, triage_changes


def page(visit: Visit, id: str) -> Page:
    # This is read first, so that any triage that the page does not show counts as newer.
    seen_event = triage_changes.last_event(visit.database)
    regression = triage.detail(visit.database, parse_id("regression", id))
    comparison, change = regression.comparison, regression.change
    bisections = bisecting.newest(visit.database, 5, case=regression.case)
    report = reports.of_case(visit.database, regression.run, regression.case)
    loses_time = _is_profiled(regression)
    parts = [
        _figures(comparison) if formatting.has_figures(comparison) else None,
        _cause(regression),
    ]
    first, later = reversed(parts) if regression.kind == "differs" else parts
    panels: list[Panel] = [
        _header(visit, regression, report),
        first,
        _remedies(comparison) if loses_time else None,
        panel("Bisections of this case", tables.bisections(bisections)) if bisections else None,
        _trend(visit, regression),
        later,
        _native_code(comparison, regression.commits) if loses_time else None,
        _source_lines(comparison) if loses_time else None,
        _trials(visit, regression, change) if change else _samples(visit, regression),
        _triage_form(visit, regression, seen_event),
        _environment(report),
        _issue_texts(visit, regression, report),
        _history(regression),
    ]
    harm = formatting.harm(regression.kind, regression.ratio, change)
    return Page(f"{regression.case}: {harm}", panels)


def _is_profiled(regression: RegressionDetail) -> bool:
    return regression.kind in (*LOSES_TIME, regression.comparison.profiled_metric)


def _figures(comparison: Comparison) -> Component:
    how = " ".join(formatting.how_it_ran(comparison))
    return panel("As the check measured it", tables.figures(comparison), note(how))


def _header(visit: Visit, regression: RegressionDetail, report: Report) -> Component:
    id, case = regression.id, regression.case
    size = f"Ratio {formatting.interval(regression)}. " if regression.kind == "slower" else ""
    status = note(
        badges.state(regression.state),
        f" {formatting.metric_evidence(regression.change)} " if regression.change else f" {size}",
        "Confirmed by ",
        link(f"run {regression.run}", f"/runs/{regression.run}"),
        f", and seen in {formatting.count(regression.seen, 'run')}.",
    )
    buttons = row(
        controls.button("Measure again", "again", id),
        controls.button("Find remedies", "remedies", id) if regression.kind in LOSES_TIME else None,
        controls.button("Bisect", "bisect", id),
    )
    title, history = formatting.regression(regression), None
    if (
        (program := report.decision.program)
        and program.key == regression.comparison.key
        and not program.failure
    ):
        history = (
            lead(title) if regression.fixed_in or regression.gradual or program.harms[1:] else None
        )
        title = formatting.grounds(report.decision)
    return heading(
        title.removesuffix("."),
        history,
        lead(badges.trend_link(visit, regression.testbed_id, case)),
        None if regression.kind == "differs" else lead(regression.cause),  # its panel has it
        note(formatting.used_by(case, regression.used_by)),
        spread(status, buttons),
        above=breadcrumbs("Regressions", f"#{id}", regression.testbed),
    )


def _trend(visit: Visit, regression: RegressionDetail) -> Component | None:
    case, testbed_id = regression.case, regression.testbed_id
    for last in (trends.DEFAULT_BUILDS, MAX_BUILDS):  # an old regression needs the longer trend
        revisions = trends.of_cases(visit.database, case=case, testbed_id=testbed_id, last=last)
        trend = next(trend for trend in revisions if trend.revision == regression.revision)
        builds = [point.build for point in trend.points]
        if regression.baseline in builds and regression.candidate in builds:
            break
    if regression.change:
        return case_panels.metric_panel(case, regression.metric, builds, trend.points)
    testbed = next((testbed for testbed in visit.testbeds if testbed.id == testbed_id), None)
    return trend_panel(visit, testbed, trend, [regression]) if testbed else None


def _cause(regression: RegressionDetail) -> Component | None:
    comparison = regression.comparison
    if error := formatting.error(comparison):
        return panel("The error", copy_box("the error", error))
    if regression.kind == "differs":
        return case_panels.other_results_panel([comparison])
    return _ops(comparison, regression.id) if _is_profiled(regression) else None


def _samples(visit: Visit, regression: RegressionDetail) -> Component | None:
    try:
        samples = reports.samples(visit.database, regression.run, regression.comparison)
    except NotFoundError as error:
        return panel("Raw samples", note(str(error)), half=True)
    if not all(samples.values()):
        return None
    figure, href = evidence.samples(samples), f"/api/v1/runs/{regression.run}/samples.csv"
    plot = graph(f"samples/{regression.id}", figure, "The time of every block, by round")
    download = link("Download CSV", href, download="samples.csv")
    return panel("Raw samples", plot, aside=download, half=True)


def _trials(visit: Visit, regression: RegressionDetail, change: Change) -> Component:
    metric = change.metric
    by_build = reports.trials(visit.database, regression.run, regression.comparison, metric)
    rows = (
        [build, ", ".join(formatting.amount(metric, trial.value) for trial in trials)]
        for build, trials in by_build.items()
    )
    values = table(
        "Trials",
        ["Build", case_panels.metric_title(metric, per_step=change.per_step)],
        rows,
        "wrapping",
    )
    footer = note(
        f"A change counts from {formatting.amount(metric, max(change.floor, change.limit))}. "
        f"Its verdict on time is “{formatting.verdict(regression.comparison)}”."
    )
    return panel("Each trial, in a process of its own", values, footer, half=True)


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


def _environment(report: Report) -> Component:
    rows = [[d.name, _whole_words(d.before), _whole_words(d.after)] for d in report.differences]
    columns = ["What", *(build.name for build in report.builds)]
    if_empty = note("Nothing but torch itself: libraries, compiler and defaults are the same.")
    content = table("Differences", columns, rows, "wrapping") if rows else if_empty
    return panel("What else changed", content, half=True)


def _whole_words(text: str | None) -> Component:
    """Return text whose lines break between compiler flags, and not at their hyphens."""
    return row(*(html.Span(f"{word} ") for word in (text or "none").split()), css="words")


def _issue_texts(visit: Visit, regression: RegressionDetail, report: Report) -> Component:
    """Return the reproducers and the Markdown report, ready to be pasted into an issue."""
    kinds = []
    if regression.kind in LOSES_TIME:
        kinds.append(("Minimal reproducer: the one op", "the minimal reproducer", True))
    if not regression.comparison.program:
        kinds.append(("Reproducer: one Python file", "the reproducer", False))
    settings, case, sections, scripts = visit.service.settings, regression.case, [], []
    for title, name, minimal in kinds:
        try:
            script = reproducer(visit.database, settings, report.id, case, minimal=minimal)
            scripts.append(script)
            sections.append(collapsible(title, copy_box(name, script)))
        except NotFoundError as error:
            sections.append(collapsible(title, warning(str(error))))
    markdown = render(report, lambda _: scripts[0] if scripts else None)
    title = "Report: Markdown, with the reproducer inside" if scripts else "Report: Markdown"
    return panel("For an issue", *sections, collapsible(title, copy_box("the report", markdown)))


def _history(regression: RegressionDetail) -> Component:
    rows = (
        [formatting.moment(event.at), event.what, event.text, run_link(event.run)]
        for event in reversed(regression.history[-20:])
    )
    columns = ["When", "Event", "What happened", "Run"]
    return panel("History", table("History", columns, rows, "wrapping"))


def _ops(comparison: Comparison, regression_id: int) -> Component:
    cause = formatting.cause(comparison)
    if not comparison.diagnosis.ops:
        why = f"No ranking of ops is stored. {cause or '“Measure again” profiles it afresh.'}"
        return panel("Where the time went", note(why), half=True)
    figure = evidence.waterfall(comparison)
    plot = graph(f"blame/{regression_id}", figure, cause or "The ops to blame")
    return panel("Where the time went", note(formatting.summed_steps(comparison)), plot, half=True)


def _source_lines(comparison: Comparison) -> Component | None:
    rows = [
        [html.Span(op.op, className="name"), formatting.op_share(op), formatting.op_place(op)]
        for op in comparison.diagnosis.ops[:5]
        if (op.share or 0) >= 0.05 and (op.source or op.module)
    ]
    lines = table("Lines", ["Op", "Share of the time added", "Where"], rows, "wrapping")
    return panel("In your code", lines, half=True) if rows and comparison.blamed_op else None


def _native_code(comparison: Comparison, commits: str | None) -> Component:
    diagnosis = comparison.diagnosis
    rows = [
        [
            stack(html.Span(native.function, className="name"), html.Small(native.library)),
            *map(formatting.sampled_time, (native.baseline_seconds, native.candidate_seconds)),
        ]
        for native in diagnosis.native
    ]
    why = diagnosis.native_missing or "The run that confirmed it did not sample its native code."
    return panel(
        f"Native code of {diagnosis.native_op or 'the case'}",
        table("Native functions", ["Function", *comparison.pair], rows) if rows else note(why),
        aside=link("The commits between them →", commits, rel="noreferrer") if commits else None,
        half=True,
    )


def _remedies(comparison: Comparison) -> Component | None:
    rows = [
        [remedy.description, formatting.interval(remedy), formatting.OUTPUTS[remedy.outputs]]
        for remedy in comparison.diagnosis.remedies
    ]
    attempts = [html.Li(formatting.attempt(attempt)) for attempt in comparison.diagnosis.tried]
    if not (rows or attempts):
        return None
    columns = ["Change", f"Ratio to {comparison.baseline}", "Results"]
    if_empty = note("Nothing that was tried was shown to win the time back.")
    failures = collapsible(f"{len(attempts)} tried without success", html.Ul(attempts))
    successes = table("Remedies", columns, rows, "wrapping") if rows else if_empty
    return panel("Remedies", successes, failures if attempts else None)
