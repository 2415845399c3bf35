"""What a run measures, and how far it has got."""

from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import badges
from torchtrend.dashboard.parts.layout import Child, attributes, link, row, stack, table
from torchtrend.dashboard.visit import Visit
from torchtrend.model.report import ACTIVE, RunOverview
from torchtrend.runs import reports


def builds(run: RunOverview) -> str:
    return " → ".join(build.name for build in run.builds)


def workloads(run: RunOverview) -> str:
    if run.confirms:
        return f"Checks {formatting.count(len(run.workloads), 'case')} of run {run.confirms}"
    if run.command and len(run.workloads) == 1:
        return f"{formatting.short_command(run.command)} in {run.project}"
    first, rest = ", ".join(run.workloads[:3]), run.workloads[3:]
    return f"{first} and {len(rest)} more" if rest else first


def state(run: RunOverview) -> Component:
    return badges.state("waiting" if run.waiting else run.state)


def origin(run: RunOverview) -> Child:
    """Return a link to the bisection, regression or run for which a run was started, if any."""
    if run.bisection:
        return link(f"A step of bisection {run.bisection}", f"/bisections/{run.bisection}")
    if run.regression:
        return link(f"Measures regression {run.regression} again", f"/regressions/{run.regression}")
    if run.confirms:
        return link(f"A check of run {run.confirms}", f"/runs/{run.confirms}")
    return "Imported from a bundle" if run.imported else None


def progress(run: RunOverview) -> Child:
    if run.state not in ACTIVE:
        return None
    if run.waiting:
        return row(html.Small(run.progress), css="progress")
    time_left, share = "Time left is known after the first round", None
    if run.seconds_left is not None:
        time_left = f"{formatting.about(run.seconds_left).capitalize()} left"
        share = f"{run.share_done or 0:.2f}"
    bar = html.Progress(**attributes(value=share, aria_label=f"Run {run.id}"))
    return row(bar, html.B(time_left), html.Small(run.progress), css="progress")


def runs_table(visit: Visit, runs: Sequence[RunOverview]) -> Component:
    rows, decisions = [], reports.decisions(visit.database, runs)
    for run in runs:
        decision = decisions.get(run.id)
        grounds = (
            [formatting.grounds(decision), *formatting.beside_decision(decision)]
            if decision
            else []
        )
        description = stack(
            link(f"Run {run.id}: {builds(run)}", f"/runs/{run.id}"),
            html.P(" ".join(grounds)),
            html.Small(f"{workloads(run)} · {run.testbed or run.device}"),
            None if run.confirms else html.Small(origin(run)),
            progress(run) or html.Small(formatting.first_line(run.error or "")),
        )
        answer = badges.answer(decision) if decision else None
        rows.append([description, answer, state(run), formatting.moment(run.created_at)])
    return table("Runs", ["Run", "Decision" if decisions else "", "State", "Queued"], rows)
