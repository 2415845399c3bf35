"""Pools, testbeds and the queue; and below them, the alerts."""

from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.pages import alerts
from torchtrend.dashboard.parts import marks
from torchtrend.dashboard.parts.layout import (
    Page,
    copyable,
    heading,
    link,
    panel,
    quiet,
    run_link,
    table,
)
from torchtrend.dashboard.visit import Visit, address
from torchtrend.server.api.schemas import WorkerInfo
from torchtrend.server.services import workers


def page(visit: Visit) -> Page:
    alive, backlog = workers.alive(visit.service), workers.backlog(visit.service)
    busy, waiting = (
        sum(worker.run is not None for worker in alive),
        sum(one.jobs for one in backlog),
    )
    title = (
        f"{formatting.count(len(alive), 'worker')}, {busy or 'none'} busy"
        if alive
        else "No workers"
    )
    queue = (
        f"{formatting.count(waiting, 'job')} in the queue." if waiting else "The queue is empty."
    )
    top = heading(title, html.P(queue, className="lead"))
    panels = [top, _workers(alive), _queue(backlog), _testbeds(visit), *alerts.panels(visit)]
    return Page("Workers and alerts", panels, live=True)


def _workers(alive: Sequence[WorkerInfo]) -> Component:
    if not alive:
        how = quiet("Runs wait until one starts, with the server's settings:")
        return panel("Workers", how, copyable("the command", "torchtrend worker --device cpu"))
    rows = (
        [
            html.Div([one.name, html.Small(str(one.testbed))]),
            one.pool,
            run_link(one.run) or marks.state("idle"),
        ]
        for one in sorted(alive, key=lambda one: one.pool)
    )
    return panel("Workers", table("Workers", ["Worker", "Pool", "Doing"], rows, "figures"))


def _queue(backlog: Sequence[workers.Backlog]) -> Component | None:
    rows = [
        [one.pool or "any", formatting.count(one.jobs, "job"), formatting.moment(one.since)]
        for one in backlog
    ]
    listed = table("Queue", ["Pool", "Waiting", "Oldest run"], rows, "figures")
    return panel("Queue", listed, aside=link("Runs →", "/runs")) if rows else None


def _testbeds(visit: Visit) -> Component | None:
    rows = [
        [
            link(testbed.name, address("/", testbed=testbed.id)),
            formatting.count(len(testbed.builds), "build"),
            f"to {testbed.builds[-1].name}",
        ]
        for testbed in visit.testbeds
    ]
    listed = table("Testbeds", ["Testbed", "Measured", "Newest"], rows, "figures")
    return panel("Testbeds", listed) if rows else None
