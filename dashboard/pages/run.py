"""One run: its answer first, then the worst cases as charts, then all of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import comparisons as figures
from torchtrend.dashboard.parts import controls, lists, marks, progress
from torchtrend.dashboard.parts.layout import (
    PAGE_ROWS,
    Page,
    folded,
    graph,
    heading,
    link,
    panel,
    problem,
    quiet,
    row,
)
from torchtrend.dashboard.visit import Visit, address, id_of
from torchtrend.history import search, testbeds
from torchtrend.history.findings import Known
from torchtrend.model.comparisons import Comparison
from torchtrend.model.report import ACTIVE, Report, RunOverview
from torchtrend.runs import reports
from torchtrend.server.services import triage, workers
from torchtrend.store.regressions import Filter

CARDS, GROUPS, LOG_LINES, LOGS = 3, 3, 40, 12


def page(visit: Visit, id: str) -> Page:
    report = reports.report(visit.database, id_of("run", id), measurements=False)
    testbed = testbeds.id_of_run(visit.database, report.id)

    def href(case: str) -> str:
        return address("/trend", case=case, testbed=testbed)

    cases = search.chosen_in_run(visit.database, report.id, visit.get("q"))
    found = [one for one in report.comparisons if cases is None or one.case in cases]
    shown, total = lists.page_of(visit, found)
    listed = lists.comparisons(visit, shown, total, href, builds=len(report.builds) > 2)
    tools = row(
        controls.text_filter(visit, "Case", "q", "Filter cases"),
        *lists.comparison_controls(visit),
        lists.csv_link(visit, f"run-{id}.csv", f"/api/v1/runs/{id}/comparisons.csv"),
        link("Markdown", f"/api/v1/runs/{id}/report.md", "button", download=f"run-{id}.md"),
        kind="row tools",
    )
    results = [tools, _cards(report, found, shown, href), panel("Cases", *listed)]
    checks = reports.checks(visit.database, report.id)
    panels = [_answer(visit, report), _checked(visit, report, checks)]
    panels.append(lists.unconfirmed(visit, run_id=report.id))
    panels += results if report.comparisons else [None] * len(results)
    panels += [_findings(visit, report, href), _logs(visit, report)]
    return Page(f"Run {report.id}", panels, live=any(r.state in ACTIVE for r in (report, *checks)))


def _answer(visit: Visit, report: Report) -> Component:
    left_out = [f"{one.name} was left out: {one.error}" for one in report.builds if one.error]
    problems = [report.error] if report.error else left_out
    crumbs = row(link("Runs", "/runs"), html.Span(f"Run {report.id}"), kind="crumbs")
    cancel = (
        controls.button("Cancel the run", "cancel", report.id) if report.state in ACTIVE else None
    )
    tally = lists.tally(report.comparisons)
    means = [formatting.summary(one) for one in report.summaries if one.cases != 1]
    asked = f" Queued {formatting.moment(report.created_at)} · {progress.workloads(report)}"
    return heading(
        formatting.decision(report.decision),
        html.P(
            ". ".join([progress.builds(report), *formatting.beside_decision(report.decision)]),
            className="lead",
        ),
        row(
            quiet(progress.state(report), asked),
            html.P(progress.origin(report)),
            cancel,
            kind="row apart",
        ),
        progress.progress(report),
        quiet(f"In {formatting.count(tally.total(), 'comparison')}:")
        if len(report.builds) > 2 and tally
        else None,
        marks.tiles(tally, lambda mark: visit.changed(show=mark)) if tally else None,
        row(*map(quiet, means), kind="summaries") if means else None,
        *map(problem, problems + report.notes),
        above=row(
            crumbs,
            html.P(f"On {report.testbed or report.device}", className="testbed"),
            kind="row apart",
        ),
    )


def _checked(visit: Visit, report: Report, checks: Sequence[RunOverview]) -> Component | None:
    """A check may confirm what the run itself was unsure of."""
    if not checks:
        return None
    wanted = Filter(check_ids=[check.id for check in checks])
    groups = triage.summaries(visit.database, wanted, GROUPS)
    confirmed = triage.count(visit.database, wanted).total()
    title = f"Its checks confirmed {formatting.count(confirmed, 'new regression')}"
    if not reports.is_reviewed(visit.database, report.id):
        active = [check for check in checks if check.state in ACTIVE]
        waiting = active and all(check.waiting for check in active)
        title = f"What it suggests is {'waiting to be' if waiting else 'being'} measured again"
    listed = folded(formatting.count(len(checks), "check"), progress.runs(checks[:PAGE_ROWS]))
    every = link("All regressions →", "/regressions") if groups else None
    return panel(
        title, lists.regression_groups(visit, groups) if groups else None, listed, aside=every
    )


def _cards(
    report: Report,
    found: Sequence[Comparison],
    shown: Sequence[Comparison],
    href: Callable[[str], str],
) -> Component:
    changes = defaultdict(list)
    for one in found:
        changes[one.case].append(one)
    timed = {one.case for one in found if any(one.seconds)}
    builds, cards = [one.name for one in report.builds if not one.error], []
    for case in list(dict.fromkeys(one.case for one in shown if one.case in timed))[:CARDS]:
        worst = changes[case][0]
        said = f"{case}: {formatting.verdicts(worst)} in {worst.candidate}"
        drawn = graph(f"{report.id}/{case}", figures.case(builds, changes[case]), said)
        kind = "card regressed" if worst.regressed else "card"
        cards.append(html.Section([html.H2(link(case, href(case), "name")), drawn], className=kind))
    return row(*cards, kind="cards")


def _findings(visit: Visit, report: Report, href: Callable[[str], str]) -> Component | None:
    known = [
        Known(**vars(group[-1]), builds=[one.build for one in group], run=report.id)
        for group in formatting.grouped_findings(report.findings)
    ]
    more = link(f"All {len(known):,} →", "/findings") if known[PAGE_ROWS:] else None
    return (
        panel("Findings", lists.findings(visit, known[:PAGE_ROWS], href), aside=more)
        if known
        else None
    )


def _logs(visit: Visit, report: Report) -> Component:
    its, logs = workers.jobs_of(visit.service, report.id), []
    for number, job in enumerate(its, 1):
        title = f"Job {number} of {len(its)}: {job.state}" + f" on {job.worker}" * bool(job.worker)
        lines = workers.log_of(visit.service, job.id).splitlines() if number <= LOGS else []
        text = html.Pre("\n".join(lines[-LOG_LINES:]), tabIndex=0) if lines else None
        logs.append(
            folded(title, text, html.P(link("The whole log", f"/api/v1/jobs/{job.id}/log")))
        )
    return panel("Logs", *logs)
