"""What a page of the shipped reference has beside its figures."""

import json
from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend.dashboard.parts import controls
from torchtrend.dashboard.parts.layout import Child, button_link, link, note, row
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history.testbeds import KnownTestbed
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
