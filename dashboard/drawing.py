"""Works out what a browser must be sent to show a page, given what it shows already.

A page's panels go into a fixed row of slots, and a slot is sent only when it has changed. So a live
update leaves the zoom, the focus and half-typed text of all other panels alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dash.development.base_component import Component

from torchtrend.dashboard import routing
from torchtrend.dashboard.parts.layout import FormPanel, fingerprint
from torchtrend.dashboard.visit import Visit

SLOTS = 13  # as many as the longest page has panels


@dataclass(frozen=True)
class PageState:
    """What a browser shows. The browser stores this, and sends it with each request."""

    href: str = ""
    actions_done: int = 0
    database_down: bool = False
    title: str = ""
    live: bool = True
    stamp: list[int] | None = None  # changes whenever the stored history does
    fingerprints: list[str] = field(default_factory=lambda: [""] * SLOTS)


def draw(
    visit: Visit, action_counts: Mapping[str, int], before: PageState
) -> tuple[PageState, dict[int, Component | None]]:
    """Return the browser's new state, and the content of the slots that have changed.

    `action_counts` says how often each action has succeeded in this browser tab.
    """
    view, stamp = (visit.href, sum(action_counts.values())), visit.service.history_stamp()
    # While the database is down, the page stays as it is, and so does what has been typed.
    unchanged = stamp is None or (stamp == before.stamp and not before.live)
    if view == (before.href, before.actions_done) and unchanged:
        return replace(before, database_down=stamp is None), {}
    page = routing.page(visit)
    fingerprints, changed = [], {}
    for slot, panel in enumerate([*page.panels, *[None] * (SLOTS - len(page.panels))]):
        identity: object = panel
        if isinstance(panel, FormPanel):
            identity = visit.path, panel.action, panel.prefilled, action_counts.get(panel.action)
        fingerprints.append(fingerprint(repr(identity)))
        if fingerprints[slot] != before.fingerprints[slot]:
            changed[slot] = panel.content if isinstance(panel, FormPanel) else panel
    return PageState(*view, stamp is None, page.title, page.live, stamp, fingerprints), changed
