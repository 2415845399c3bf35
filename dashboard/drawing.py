"""What a browser must be sent to show a page, given what it shows already.

A page's panels go into a fixed row of slots, and a slot is sent only when it has changed. So a live
update leaves the zoom, the focus and half-typed text of all other panels alone.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from dash.development.base_component import Component
from sqlalchemy.exc import OperationalError

from torchtrend.dashboard import routing
from torchtrend.dashboard.parts.layout import Steady, fingerprint
from torchtrend.dashboard.visit import Visit
from torchtrend.store import charts

SLOTS = 12


@dataclass(frozen=True)
class Drawn:
    """Kept by the browser."""

    href: str = ""
    actions_done: int = 0
    database_down: bool = False
    title: str = ""
    live: bool = True
    stamp: list[int] | None = None  # of the database
    slots: list[str] = field(default_factory=lambda: [""] * SLOTS)  # a fingerprint of each


def draw(
    visit: Visit, done: Mapping[str, int], before: Drawn
) -> tuple[Drawn, dict[int, Component | None]]:
    """With the slots that have changed. `done` counts the actions of this tab, by name."""
    view, stamp = (visit.href, sum(done.values())), None
    with suppress(OperationalError), visit.database.read() as session:  # the page will say so
        stamp = charts.stamp(session)
    # While the database is away, what is shown stays, and so does what has been typed.
    unchanged = stamp is None or (stamp == before.stamp and not before.live)
    if view == (before.href, before.actions_done) and unchanged:
        return replace(before, database_down=stamp is None), {}
    page = routing.page(visit)
    prints, changed = [], {}
    for slot, panel in enumerate([*page.panels, *[None] * (SLOTS - len(page.panels))]):
        if isinstance(panel, Steady):
            text = repr((visit.path, panel.action, panel.prefilled, done.get(panel.action)))
        else:
            text = repr(panel)
        prints.append(fingerprint(text))
        if prints[slot] != before.slots[slot]:
            changed[slot] = panel.panel if isinstance(panel, Steady) else panel
    return Drawn(*view, stamp is None, page.title, page.live, stamp, prints), changed
