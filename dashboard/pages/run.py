"""The page of one run: its decision, then the worst cases as charts, then all of them."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    run_link,
    spread,
    warning,
    with_commas,
)
from torchtrend.dashboard.parts.paging import PAGE_ROWS
from torchtrend.dashboard.visit import Visit, address, parse_id
from torchtrend.exports.layout import is_of_one_program
from torchtrend.history import search
from torchtrend.history.findings import FindingInBuilds
from torchtrend.history.run_in_history import RunInHistory
from torchtrend.model.comparisons import Comparison
from torchtrend.model.regressions import Regression
from torchtrend.model.report import ACTIVE, Report, RunOverview
from torchtrend.runs import reports
from torchtrend.server.services import triage, workers
from torchtrend.store.regressions import Filter

MAX_GROUPS = 5  # of regressions; the table of cases links to each of them
MAX_LOGS = 12  # logs are read anew at each live update, so further jobs only link to theirs


@dataclass(frozen=True)
class _Context:
    """What the history adds to a run's results."""

    visit: Visit
    run: RunInHistory
    regressions: dict[tuple[str, str, str], list[Regression]]  # behind each comparison

    def case_link(self, case: str, text: str | None = None) -> Component:
        name, testbed_id = self.run.cases.get(case, (case, None))
        href = address("/trend", case=name, testbed=testbed_id)
        return html.Span([link(text or case, href, "name"), badges.muted(self.visit, name)])

    def lines(self, comparison: Comparison) -> list[Component]:
        lines = tables.regression_lines(comparison, self.regressions.get(comparison.key, []))
        if other := self.run.other_links.get(comparison.key):
            verdict = f": {formatting.verdicts(other.comparison)}."
            lines.append(html.Small(["The other pages go by ", run_link(other.run), verdict]))
        return lines


def page(visit: Visit, id: str) -> Page:
    report = reports.report(visit.database, parse_id("run", id), measurements=False)
    context, checks = _read_context(visit, report), reports.checks(visit.database, report.id)
    panels = [
        _header(context, report),
        _regressions(context, report, checks),
        tables.unconfirmed_panel(visit, Filter(), report.id),
        *(_results(context, report) if report.comparisons else [None] * 3),
        _findings(context, report) if report.findings else None,
        _logs(visit, report),
    ]
    live = any(run.state in ACTIVE for run in (report, *checks))
    return Page(f"Run {report.id}", panels, live)


def _read_context(visit: Visit, report: Report) -> _Context:
    run = reports.in_history(visit.database, report.id)
    regressions: dict[tuple[str, str, str], list[Regression]] = {}
    regressed = [c for c in report.comparisons if c.regressed and c.case in run.cases]
    for testbed in visit.testbeds if regressed else ():
        spans = {
            c.key: (run.cases[c.case][0], run.build_ids[c.baseline], run.build_ids[c.candidate])
            for c in regressed
            if run.cases[c.case][1] == testbed.id and set(c.pair) <= run.build_ids.keys()
        }
        behind = triage.behind(visit.database, testbed, spans.values())
        regressions |= {key: behind[span] for key, span in spans.items()}
    return _Context(visit, run, regressions)


def _header(context: _Context, report: Report) -> Component:
    visit = context.visit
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
        lead(
            f"{run_status.builds(report)}. ", " ".join(formatting.beside_decision(report.decision))
        ),
        spread(*status),
        run_status.progress(report),
        total if has_counts and len(report.builds) > 2 else None,
        tiles,
        row(*map(note, means), css="summaries") if means else None,
        _other_runs(context, report),
        *map(warning, problems + report.notes),
        above=breadcrumbs("Runs", f"Run {report.id}", report.testbed or report.device),
    )


def _other_runs(context: _Context, report: Report) -> Component | None:
    """Return a note that these are the run's own figures, where other pages go by other runs."""
    links = [
        context.run.other_links[c.key]
        for c in report.comparisons
        if c.key in context.run.other_links
    ]
    if not links:
        return None
    ids = sorted({other.run for other in links}, reverse=True)
    runs = [
        *with_commas(link(f"run {id}", f"/runs/{id}") for id in ids[:3]),
        " and others" if ids[3:] else "",
    ]
    share = f"For {len(links):,} of its {len(report.comparisons):,} comparisons, the"
    which = "The" if len(links) == len(report.comparisons) else share
    return note(f"These are its own figures. {which} other pages go by ", *runs, ".")


def _regressions(
    context: _Context, report: Report, checks: Sequence[RunOverview]
) -> Component | None:
    """Return the regressions that the run has opened or seen again, and its checks."""
    visit = context.visit
    new = triage.find(visit.database, Filter(opened_by=report.id))
    seen = {regression.id: regression for of in context.regressions.values() for regression in of}
    new_ids = {regression.id for regression in new}
    known = [seen[id] for id in seen if id not in new_ids]
    if not (checks or known):
        return None
    tracked = formatting.count(len(known), "regression")
    tracked += f" that {'is' if len(known) == 1 else 'are'} tracked already"
    if active := [check for check in checks if check.state in ACTIVE]:
        waiting = all(check.waiting for check in active)
        title = f"What it suggests is {'waiting to be' if waiting else 'being'} measured again"
    elif checks and not reports.is_reviewed(visit.database, report.id):
        title = "Its checks have ended, and are being judged"
    elif known and all(regression.run == report.id for regression in known):
        title = f"It confirmed {formatting.count(len(known), 'regression')}"
    elif new:
        title = f"Its checks confirmed {formatting.count(len(new), 'new regression')}"
        title += f", and it shows {tracked}" if known else ""
    else:
        title = f"It shows {tracked}" if known else "Its checks confirmed no new regression"
    groups = [*triage.summarize(new), *triage.summarize(known)]
    runs = run_status.runs_table(visit, checks[:PAGE_ROWS])
    return panel(
        title,
        tables.regression_groups(visit, groups[:MAX_GROUPS]) if groups else None,
        note(f"And {len(groups) - MAX_GROUPS:,} more.") if groups[MAX_GROUPS:] else None,
        collapsible(formatting.count(len(checks), "check"), runs) if checks else None,
        aside=link("All regressions →", "/regressions") if groups else None,
    )


def _results(context: _Context, report: Report) -> list[Panel]:
    """Return the toolbar, charts of the first three cases, and the table of comparisons."""
    visit = context.visit
    name, api_path = f"run-{report.id}", f"/api/v1/runs/{report.id}"
    markdown = button_link("Markdown", f"{api_path}/report.md", download=f"{name}.md")
    if is_of_one_program(report):
        csv = button_link("Download CSV", f"{api_path}/comparisons.csv", download=f"{name}.csv")
        return _program_results(context, report, row(csv, markdown))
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
    cards = row(*(_card(context, report, case) for case in charted), css="cards")
    has_many = len(report.builds) > 2
    table = tables.comparisons(visit, shown, context.case_link, context.lines, show_builds=has_many)
    return [toolbar, cards, panel("Cases", table, pager)]


def _program_results(context: _Context, report: Report, downloads: Component) -> list[Panel]:
    """Return the figures of the run's one program for each pair of builds, and its chart."""
    first, *others = report.comparisons
    rest = [
        tables.program_panel(" → ".join(other.pair), other, context.lines(other))
        for other in others
    ]
    is_timed = any(comparison.time for comparison in report.comparisons)
    return [
        tables.program_panel(" → ".join(first.pair), first, context.lines(first), downloads),
        row(*rest, css="stacked") if rest else None,
        row(_card(context, report, first.case), css="cards") if is_timed else None,
    ]


def _card(context: _Context, report: Report, case: str) -> Component:
    comparisons = [comparison for comparison in report.comparisons if comparison.case == case]
    worst, builds = comparisons[0], [build.name for build in report.builds if not build.error]
    name, leading = formatting.case_name(worst), worst.leading
    description = f"{name}: {formatting.verdicts(worst)} in {worst.candidate}"
    plot = graph(f"{report.id}/{case}", figures.case_times(builds, comparisons), description)
    title = html.H2(context.case_link(case, name))
    drawn = (
        note(formatting.figure_title(worst, leading.metric)) if worst.program and leading else None
    )
    css = "card regressed" if worst.regressed else "card"
    return html.Section([title, drawn, plot], className=css)


def _findings(context: _Context, report: Report) -> Component:
    findings = [
        FindingInBuilds(
            **vars(group[-1]), builds=[finding.build for finding in group], run=report.id
        )
        for group in formatting.grouped_findings(report.findings)
    ]
    aside = link(f"All {len(findings):,} →", "/findings") if findings[PAGE_ROWS:] else None
    return panel("Findings", tables.findings(findings[:PAGE_ROWS], context.case_link), aside=aside)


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
