"""Any op or case, whether it has been measured or not."""

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.dashboard.parts import controls, marks
from torchtrend.dashboard.parts.layout import Page, heading, link, panel, quiet, row
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import heatmap, search
from torchtrend.history.heatmap import RANKED_RELEASES
from torchtrend.model.cases import Case
from torchtrend.server.services import rules

SHOWN, SUGGESTED = 60, 5


def page(visit: Visit) -> Page:
    text = visit.get("q")
    box = row(controls.text_filter(visit, "An op or a case", "q", "sinh, or conv2d bfloat16"))
    if not text:
        return Page("Trend", [heading("Choose an op or a case", box), _starters(visit)])
    found = search.search(text, rules.known_cases(visit.service))
    if not (found.ops or found.cases):
        how = quiet("Try fewer words. `torchtrend workloads` lists every case.")
        return Page("Search", [heading(f"Nothing is named like “{text}”", box, how)])
    title = (
        f"{formatting.count(len(found.ops), 'op')} and {formatting.count(len(found.cases), 'case')}"
    )
    more = quiet(f"The first {SHOWN}. Add a word to narrow them.")
    return Page(
        "Search",
        [
            heading(f"{title} for “{text}”", box),
            *(
                panel(title, _links(visit, kind, its[:SHOWN]), more if its[SHOWN:] else None)
                for title, kind, its in [("Ops", "op", found.ops), ("Cases", "case", found.cases)]
                if its
            ),
        ],
    )


def suggestions(visit: Visit, text: str) -> list[Component]:
    if not text.strip():
        return []
    found = search.search(text, rules.known_cases(visit.service))
    items = [
        link([html.Small(kind), name], _href(visit, kind, name))
        for kind, its in [("op", found.ops), ("case", found.cases)]
        for name in its[:SUGGESTED]
    ]
    return items or [quiet("No op or case is named like that.")]


def selectors(visit: Visit, name: str) -> list[str]:
    """What a run would ask for to measure a case or an op."""
    cases = _runnable(visit)
    if any(case.name == name for case in cases):
        return [name]
    return sorted({case.workload for case in cases if name == case.subject})


def _starters(visit: Visit) -> Component | None:
    if (testbed := visit.testbed) is None:
        return None
    ops = heatmap.tallies(
        visit.database, testbed, testbed.releases[-RANKED_RELEASES // 2 :], "op"
    ).rows
    title = "Ops, those that moved most in the last releases first"
    return panel(title, _links(visit, "op", list(ops)[:SHOWN]), aside=quiet(testbed.name))


def _links(visit: Visit, kind: str, its: list[str]) -> Component:
    return row(
        *(row(link(n, _href(visit, kind, n), "name"), marks.muted(visit, n), kind="") for n in its),
        kind=f"names {kind}",
    )


def _href(visit: Visit, kind: str, name: str) -> str:
    return address("/trend", **{kind: name}, testbed=visit.get("testbed"))


def _runnable(visit: Visit) -> list[Case]:
    catalog = list_catalog(visit.service.settings.workloads)
    return [case for cases in catalog.cases.values() for case in cases]
