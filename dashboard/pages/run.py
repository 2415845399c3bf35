"""The page of one run: its decision, then the worst cases as charts, then all of them."""

from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import comparisons as figures
from torchtrend.dashboard.parts import badges, controls, run_status, tables
from torchtrend.dashboard.parts.layout import (
    Page,
    Panel,
    breadcrumbs,
    button_link,
    collapsible,
    graph,
    heading,
    lead,
    link,
    note,
    panel,
    row,
    spread,
    warning,
)
from torchtrend.dashboard.parts.paging import PAGE_ROWS
from torchtrend.dashboard.visit import Visit, address, parse_id
from torchtrend.exports.layout import is_of_one_program
from torchtrend.history import search, testbeds
from torchtrend.history.findings import FindingInBuilds
from torchtrend.model.report import ACTIVE, Report, RunOverview
from torchtrend.runs import reports
from torchtrend.server.services import triage, workers
from torchtrend.store.regressions import Filter

MAX_LOGS = 12  # logs are read anew at each live update, so further jobs only link to theirs


def page(visit: Visit, id: str) -> Page:
    report = reports.report(visit.database, parse_id("run", id), measurements=False)
    testbed_id = testbeds.id_of_run(visit.database, report.id)
    checks = reports.checks(visit.database, report.id)
    panels = [
        _header(visit, report),
        _checks(visit, report, checks) if checks else None,
        tables.unconfirmed_panel(visit, run_id=report.id),
        *(_results(visit, report, testbed_id) if report.comparisons else [None] * 3),
        _findings(visit, report, testbed_id) if report.findings else None,
        _logs(visit, report),
    ]
    live = any(run.state in ACTIVE for run in (report, *checks))
    return Page(f"Run {report.id}", panels, live)


def _header(visit: Visit, report: Report) -> Component:
    left_out = [f"{b.name} was left out: {b.error}" for b in report.builds if b.error]
    problems = [report.error] if report.error else left_out
    request = f" Queued {formatting.moment(report.created_at)} · {run_status.workloads(report)}"
    status = [note(run_status.state(report), request), html.P(run_status.origin(report))]
    if report.state in ACTIVE:
        status.append(controls.button("Cancel the run", "cancel", report.id))
    has_counts = report.comparisons and not is_of_one_program(report)
    tiles = badges.tiles(report.comparisons, visit.with_query) if has_counts else None
    total = note(f"In {formatting.count(len(report.comparisons), 'comparison')}:")
    means = [formatting.summary(summary) for summary in report.summaries if summary.cases != 1]
    return heading(
        formatting.decision(report.decision),
        lead(". ".join([run_status.builds(report), *formatting.beside_decision(report.decision)])),
        spread(*status),
        run_status.progress(report),
        total if has_counts and len(report.builds) > 2 else None,
        tiles,
        row(*map(note, means), css="summaries") if means else None,
        *map(warning, problems + report.notes),
        above=breadcrumbs("Runs", f"Run {report.id}", report.testbed or report.device),
    )


def _checks(visit: Visit, report: Report, checks: Sequence[RunOverview]) -> Component:
    """Return the runs that measured this one's suspects again, and what they confirmed."""
    query = Filter(check_ids=[check.id for check in checks])
    groups = triage.summaries(visit.database, query, limit=3)
    if reports.is_reviewed(visit.database, report.id):
        confirmed = triage.count(visit.database, query).total()
        title = f"Its checks confirmed {formatting.count(confirmed, 'new regression')}"
    else:
        active = [check for check in checks if check.state in ACTIVE]
        waiting = active and all(check.waiting for check in active)
        title = f"What it suggests is {'waiting to be' if waiting else 'being'} measured again"
    runs = run_status.runs_table(checks[:PAGE_ROWS])
    return panel(
        title,
        tables.regression_groups(visit, groups) if groups else None,
        collapsible(formatting.count(len(checks), "check"), runs),
        aside=link("All regressions →", "/regressions") if groups else None,
    )


def _results(visit: Visit, report: Report, testbed_id: int | None) -> list[Panel]:
    """Return the toolbar, charts of the first three cases, and the table of comparisons."""
    name, api_path = f"run-{report.id}", f"/api/v1/runs/{report.id}"
    markdown = button_link("Markdown", f"{api_path}/report.md", download=f"{name}.md")
    if is_of_one_program(report):
        csv = button_link("Download CSV", f"{api_path}/comparisons.csv", download=f"{name}.csv")
        return _program_results(report, testbed_id, row(csv, markdown))
    toolbar = controls.toolbar(
        controls.text_filter(visit, "Case", "Filter cases"),
        *tables.comparison_controls(visit, f"{name}.csv", f"{api_path}/comparisons.csv"),
        markdown,
    )
    cases = search.matching_cases_in_run(visit.database, report.id, visit.get("q"))
    comparisons = [c for c in report.comparisons if cases is None or c.case in cases]
    shown, pager = tables.comparison_page(visit, comparisons)
    timed = {comparison.case for comparison in comparisons if any(comparison.seconds)}
    charted = list(dict.fromkeys(c.case for c in shown if c.case in timed))[:3]
    cards = row(*(_card(report, case, testbed_id) for case in charted), css="cards")
    table = tables.comparisons(visit, shown, testbed_id, show_builds=len(report.builds) > 2)
    return [toolbar, cards, panel("Cases", table, pager)]


def _program_results(report: Report, testbed_id: int | None, downloads: Component) -> list[Panel]:
    """Return the figures of the run's one program for each pair of builds, and its chart."""
    first, *others = report.comparisons
    rest = [tables.program_panel(" → ".join(other.pair), other) for other in others]
    is_timed = any(comparison.time for comparison in report.comparisons)
    return [
        tables.program_panel(" → ".join(first.pair), first, downloads),
        row(*rest, css="stacked") if rest else None,
        row(_card(report, first.case, testbed_id), css="cards") if is_timed else None,
    ]


def _card(report: Report, case: str, testbed_id: int | None) -> Component:
    comparisons = [comparison for comparison in report.comparisons if comparison.case == case]
    worst, builds = comparisons[0], [build.name for build in report.builds if not build.error]
    name, leading = formatting.case_name(worst), formatting.leading_change(worst)
    description = f"{name}: {formatting.verdicts(worst)} in {worst.candidate}"
    plot = graph(f"{report.id}/{case}", figures.case_times(builds, comparisons), description)
    title = html.H2(link(name, address("/trend", case=case, testbed=testbed_id), "name"))
    drawn = (
        note(formatting.figure_title(worst, leading.metric)) if worst.program and leading else None
    )
    css = "card regressed" if worst.regressed else "card"
    return html.Section([title, drawn, plot], className=css)


def _findings(visit: Visit, report: Report, testbed_id: int | None) -> Component:
    findings = [
        FindingInBuilds(
            **vars(group[-1]), builds=[finding.build for finding in group], run=report.id
        )
        for group in formatting.grouped_findings(report.findings)
    ]
    aside = link(f"All {len(findings):,} →", "/findings") if findings[PAGE_ROWS:] else None
    return panel("Findings", tables.findings(visit, findings[:PAGE_ROWS], testbed_id), aside=aside)


def _logs(visit: Visit, report: Report) -> Component:
    jobs, sections = workers.run_jobs(visit.service, report.id), []
    for number, job in enumerate(jobs, 1):
        title = f"Job {number} of {len(jobs)}: {job.state}"
        title += f" on {job.worker}" if job.worker else ""
        lines = workers.job_log(visit.service, job.id).splitlines() if number <= MAX_LOGS else []
        tail = html.Pre("\n".join(lines[-40:]), tabIndex=0) if lines else None
        whole_log = html.P(link("The whole log", f"/api/v1/jobs/{job.id}/log"))
        sections.append(collapsible(title, tail, whole_log))
    return panel("Logs", *sections)
