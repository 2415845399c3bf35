"""Runs as they go."""

from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import marks
from torchtrend.dashboard.parts.layout import Child, attributes, link, table
from torchtrend.model.report import ACTIVE, RunOverview
from torchtrend.store.columns import now

SELECTORS_SHOWN = 3


def builds(run: RunOverview) -> str:
    return " → ".join(build.name for build in run.builds)


def workloads(run: RunOverview) -> str:
    if run.confirms:
        return f"Checks {formatting.count(len(run.workloads), 'case')} of run {run.confirms}"
    rest = len(run.workloads) - SELECTORS_SHOWN
    return ", ".join(run.workloads[:SELECTORS_SHOWN]) + f" and {rest} more" * (rest > 0)


def state(run: RunOverview) -> Component:
    return marks.state("waiting" if run.waiting else run.state)


def origin(run: RunOverview) -> Child:
    """What it was started for."""
    if run.bisection:
        return link(f"A step of bisection {run.bisection}", f"/bisections/{run.bisection}")
    if run.regression:
        return link(f"Measures regression {run.regression} again", f"/regressions/{run.regression}")
    return link(f"A check of run {run.confirms}", f"/runs/{run.confirms}") if run.confirms else None


def progress(run: RunOverview) -> Child:
    if run.state not in ACTIVE:
        return None
    if run.waiting:
        return html.Div(html.Small(run.progress), className="progress")
    left, share = "Time left is known after the first round", None
    if run.seconds_left is not None:
        spent = (now() - run.created_at).total_seconds()
        left = f"{formatting.about(run.seconds_left).capitalize()} left"
        share = f"{spent / max(1, spent + run.seconds_left):.2f}"
    bar = html.Progress(**attributes(value=share, aria_label=f"Run {run.id}"))
    return html.Div([bar, html.B(left), html.Small(run.progress)], className="progress")


def runs(found: Sequence[RunOverview]) -> Component:
    rows = (
        [
            html.Div(
                [
                    link(f"Run {run.id}: {builds(run)}", f"/runs/{run.id}"),
                    html.Small(f"{workloads(run)} · {run.testbed or run.device}"),
                    html.Small(origin(run)) if not run.confirms else None,
                    progress(run) or html.Small((run.error or "").partition("\n")[0]),
                ]
            ),
            state(run),
            formatting.moment(run.created_at),
        ]
        for run in found
    )
    return table("Runs", ["Run", "State", "Queued"], rows, "figures")
