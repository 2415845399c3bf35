"""The dropdowns that the forms for a run and for a watch share."""

from dash.development.base_component import Component

from torchtrend.catalog import list_catalog
from torchtrend.catalog.selection import DEFAULT_SUITE, WIDE_SUITE
from torchtrend.dashboard.parts import controls
from torchtrend.dashboard.visit import Visit
from torchtrend.loading import BUILT_IN_PACKAGE
from torchtrend.model.options import device_type
from torchtrend.server.services import workers


def workloads(visit: Visit, action: str) -> Component:
    """Return a dropdown of the suites, then the team's workloads, then the built-in ones."""
    by_device = list_catalog(visit.service.settings.workloads).cases
    cases = by_device["cpu"] + by_device["cuda"]
    cases.sort(key=lambda case: case.source.startswith(BUILT_IN_PACKAGE))
    suites = dict.fromkeys(
        [DEFAULT_SUITE, *(suite for case in cases for suite in case.suites), WIDE_SUITE]
    )
    options = {f"suite:{suite}": f"{suite} (suite)" for suite in suites}
    options |= {case.workload: case.workload for case in cases}
    chosen, placeholder = visit.get_all("workloads"), f"The suite {DEFAULT_SUITE}, or choose…"
    return controls.picker("Workloads", action, "workloads", options, chosen, placeholder)


def device(visit: Visit, action: str) -> Component:
    """Return a dropdown of devices and pools, with values such as "cpu" and "cuda/POOL"."""
    options = {"cpu": "Any CPU", "cuda": "Any GPU"}
    for worker in workers.alive(visit.service):
        options[f"{device_type(worker.device)}/{worker.pool}"] = worker.pool
    return controls.picker("Where", action, "where", options, visit.get("device", "cpu"))
