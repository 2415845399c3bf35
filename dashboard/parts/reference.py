"""What a page of the shipped reference has beside its figures."""

import json
from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend.bundles.reference import (
    CHECKED_SLOWDOWN,
    CHECKED_SLOWDOWN_IN_OPS,
    UNCHECKED_METRICS,
)
from torchtrend.dashboard.parts import controls
from torchtrend.dashboard.parts.layout import Child, button_link, link, note, row
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.metrics import METRICS
from torchtrend.model.report import ACTIVE
from torchtrend.runs import reports


def banner(visit: Visit, reference: KnownTestbed) -> Component:
    """Return the panel that says whose figures these are, and leads to the team's own."""
    hardware = reference.hardware
    text = html.P(
        [
            html.B("The shipped reference. "),
            f"It was measured on {hardware.shipped}, on {hardware.machine}. "
            "Your machine may differ, even in direction.",
        ]
    )
    return row(text, _to_own_results(visit), css="row apart panel next")


def what_was_checked(visit: Visit) -> Child:
    """Return a note for the reference's counts of regressions, which leave smaller ones out."""
    if not visit.on_reference:
        return None
    usual, in_ops = (f"{100 * size:.0f} %" for size in (CHECKED_SLOWDOWN, CHECKED_SLOWDOWN_IN_OPS))
    metrics = " and ".join(METRICS[metric].label for metric in UNCHECKED_METRICS)
    return note(
        f"Slowdowns were checked from {usual}, and for single ops from {in_ops}. "
        f"Smaller ones show only in the heat map and the trends, as do {metrics}."
    )


def offer(visit: Visit, path: str, text: str) -> Child:
    """Return a link from a page of the team's own to the same page of the reference."""
    reference = visit.service.reference_testbed
    return note(link(text, address(path, testbed=reference.id))) if reference else None


def measure_button(builds: Sequence[str], cases: Sequence[str]) -> Component:
    label = f"Measure {' → '.join(builds)} on your machine"
    target = json.dumps({"builds": builds, "workloads": cases})
    return controls.button(label, "measure_here", target, main=True)


def _to_own_results(visit: Visit) -> Component:
    if visit.own_testbeds:
        return button_link("Your results", "/")
    for run in reports.overviews(visit.service.database, 1):
        state = "is under way" if run.state == "running" else "is queued"
        state = state if run.state in ACTIVE else "has no results"
        return button_link(f"Your run {run.id} {state} →", f"/runs/{run.id}", main=True)
    return button_link("Start a run", "/runs", main=True)
