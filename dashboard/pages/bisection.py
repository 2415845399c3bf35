"""The page of one search for the first bad build."""

from torchtrend import formatting
from torchtrend.dashboard.parts import badges, controls, tables
from torchtrend.dashboard.parts.layout import (
    Page,
    breadcrumbs,
    heading,
    lead,
    note,
    panel,
    run_link,
    spread,
    table,
)
from torchtrend.dashboard.parts.paging import PAGE_ROWS
from torchtrend.dashboard.visit import Visit, parse_id
from torchtrend.model.builds import version_key
from torchtrend.model.metrics import METRICS
from torchtrend.model.report import ACTIVE
from torchtrend.runs import bisecting, reports
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter

TITLES = {
    "running": "Bisecting {}",
    "finished": "There is nothing to bisect {}",
    "failed": "The bisection {} failed",
    "cancelled": "The bisection {} was cancelled",
}


def page(visit: Visit, id: str) -> Page:
    bisection = bisecting.report(visit.database, parse_id("bisection", id))
    last_run = reports.overview(visit.database, bisection.steps[-1].run)
    name, active = f"Bisection {bisection.id}", bisection.state in ACTIVE
    title = TITLES[bisection.state].format(f"from {bisection.good} to {bisection.bad}")
    state = badges.state("waiting" if active and last_run.waiting else bisection.state)
    cancel = controls.button("Cancel", "cancel_bisection", bisection.id) if active else None
    header = heading(
        f"{bisection.first_bad} is the first bad build" if bisection.first_bad else title,
        lead(bisection.message),
        note(bisection.cause),
        spread(note(state, f" {last_run.progress or ''}"), cancel),
        above=breadcrumbs("Runs", name, last_run.testbed or last_run.device),
    )
    rows = (
        [
            step.build,
            state if last_run.waiting and step.run == last_run.id else badges.state(step.outcome),
            formatting.step_result(step),
            run_link(step.run),
        ]
        for step in sorted(bisection.steps, key=lambda step: version_key(step.build))
    )
    metric = bisection.metric or "time"
    columns = ["Build", "Outcome", "Ratio" if metric == "time" else METRICS[metric].title, "Run"]
    steps = panel(f"Each against {bisection.good}", table("Steps", columns, rows, "wrapping"))
    placed = reports.in_history(visit.database, bisection.steps[0].run).cases
    cases = dict(of for name, of in placed.items() if bisection.case in (None, name))
    query = Filter(cases=cases, testbed_id=min(cases.values(), default=None))
    groups = triage.summaries(visit.database, query, PAGE_ROWS)
    regressions = panel("Regressions of its case", tables.regression_groups(visit, groups))
    return Page(name, [header, steps, regressions if groups else None], live=active)
