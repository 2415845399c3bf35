"""The page that finds any op or case, whether it has been measured or not."""

from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import badges, controls
from torchtrend.dashboard.parts.layout import Page, heading, link, note, panel, row, stack
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import heatmap, search
from torchtrend.server.services import rules

MAX_NAMES = 60  # about one screen of a list


def page(visit: Visit) -> Page:
    text = visit.get("q")
    box = row(controls.text_filter(visit, "An op or a case", "sinh, or conv2d bfloat16"))
    if not text:
        ops = _measured_ops(visit) if visit.testbeds else None
        return Page("Trend", [heading("Choose an op or a case", box), ops])
    matches = _matches(visit, text)
    if not any(matches.values()):
        hint = note("Try fewer words. `torchtrend workloads` lists every case.")
        return Page("Search", [heading(f"Nothing is named like “{text}”", box, hint)])
    counts = " and ".join(formatting.count(len(names), kind) for kind, names in matches.items())
    hint = note(f"The first {MAX_NAMES}. Add a word to narrow them.")
    panels = [
        panel(f"{kind.title()}s", _links(visit, kind, names), hint if names[MAX_NAMES:] else None)
        for kind, names in matches.items()
        if names
    ]
    return Page("Search", [heading(f"{counts} for “{text}”", box), *panels])


def suggestions(visit: Visit, text: str) -> list[Component]:
    """Return the links that drop down from the search box of the navigation bar."""
    if not text.strip():
        return []
    links = [
        link([html.Small(kind), name], _trend_href(visit, kind, name))
        for kind, names in _matches(visit, text).items()
        for name in names[:5]
    ]
    return links or [note("No op or case is named like that.")]


def _matches(visit: Visit, text: str) -> dict[str, list[str]]:
    matches = search.search(
        text, rules.known_cases(visit.service), search.blamed_ops(visit.database)
    )
    return {"op": matches.ops, "case": matches.cases}


def _measured_ops(visit: Visit) -> Component:
    testbed = visit.testbed
    ops = heatmap.tallies(visit.database, testbed, testbed.releases[-4:], "op").rows
    title = "Your own, and then the ops that moved most in the last releases"
    return panel(title, _links(visit, "op", list(ops)), aside=note(testbed.name))


def _links(visit: Visit, kind: str, names: Sequence[str]) -> Component:
    links = (badges.case_link(visit, n, _trend_href(visit, kind, n)) for n in names[:MAX_NAMES])
    return row(*map(stack, links), css=f"names {kind}")


def _trend_href(visit: Visit, kind: str, name: str) -> str:
    return address("/trend", **{kind: name}, testbed=visit.get("testbed"))
