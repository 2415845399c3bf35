"""The page of workers, the queue and testbeds, with the alerts below them."""

from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.pages import alerts
from torchtrend.dashboard.parts import badges
from torchtrend.dashboard.parts.layout import (
    Page,
    copy_box,
    heading,
    lead,
    link,
    note,
    panel,
    run_link,
    stack,
    table,
)
from torchtrend.dashboard.visit import Visit, address
from torchtrend.server.api.schemas import WorkerInfo
from torchtrend.server.services import workers


def page(visit: Visit) -> Page:
    alive, backlog = workers.alive(visit.service), workers.backlog(visit.service)
    busy = sum(worker.run is not None for worker in alive)
    title = f"{formatting.count(len(alive), 'worker')}, {busy or 'none'} busy"
    jobs = sum(queue.jobs for queue in backlog)
    status = f"{formatting.count(jobs, 'job')} in the queue." if jobs else "The queue is empty."
    header = heading(title if alive else "No workers", lead(status))
    panels = [header, _workers(alive), _queue(backlog), _testbeds(visit), *alerts.panels(visit)]
    return Page("Workers and alerts", panels, live=True)


def _workers(alive: Sequence[WorkerInfo]) -> Component:
    if not alive:
        hint = note("Runs wait until one starts, with the server's settings:")
        return panel("Workers", hint, copy_box("the command", "torchtrend worker --device cpu"))
    rows = (
        [stack(w.name, html.Small(str(w.testbed))), w.pool, run_link(w.run) or badges.state("idle")]
        for w in sorted(alive, key=lambda worker: worker.pool)
    )
    return panel("Workers", table("Workers", ["Worker", "Pool", "Doing"], rows))


def _queue(backlog: Sequence[workers.Backlog]) -> Component | None:
    rows = [
        [queue.pool or "any", formatting.count(queue.jobs, "job"), formatting.moment(queue.since)]
        for queue in backlog
    ]
    queues = table("Queue", ["Pool", "Waiting", "Oldest run"], rows)
    return panel("Queue", queues, aside=link("Runs →", "/runs")) if rows else None


def _testbeds(visit: Visit) -> Component | None:
    rows = [
        [
            link(testbed.name, address("/", testbed=testbed.id)),
            formatting.count(len(testbed.builds), "build"),
            f"to {testbed.builds[-1].name}",
        ]
        for testbed in visit.testbeds
    ]
    testbeds = table("Testbeds", ["Testbed", "Measured", "Newest"], rows)
    return panel("Testbeds", testbeds) if rows else None
