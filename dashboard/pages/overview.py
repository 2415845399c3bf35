"""What changed in the newest release, the worst open regressions, and the heat map."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from dash import html
from dash.development.base_component import Component

from torchtrend import wording
from torchtrend.builds import KnownBuild
from torchtrend.dashboard.pages import first, run
from torchtrend.dashboard.parts import controls, lists, marks
from torchtrend.dashboard.parts.heat_map import COLUMNS, NO_FAMILY, heat_map
from torchtrend.dashboard.parts.layout import Child, Page, heading, link, panel, quiet, row
from torchtrend.dashboard.visit import Visit
from torchtrend.regressions import UNFIXED
from torchtrend.report import Comparison
from torchtrend.runs.history import heat, pairs
from torchtrend.runs.history.beds import Bed
from torchtrend.server import triage
from torchtrend.steps import WORSE, Mark, mark_of, mostly_undecided
from torchtrend.store.regressions import Filter

WORST_SHOWN = 4


def page(visit: Visit) -> Page:
    if asked := visit.get("run"):
        return run.page(visit, asked)
    if (bed := visit.bed) is None:
        return first.no_history(visit)
    return Page("Overview", [_answer(visit, bed), _worst(visit, bed), _map(visit, bed)])


def _answer(visit: Visit, bed: Bed) -> Component:
    """From the two builds as they were measured together, which is what Compare shows."""
    where, names = controls.testbed(bed, visit.beds), pairs.newest(visit.database, bed)
    found = pairs.compare(visit.database, bed, *names).comparisons if names else []
    if not (names and found):
        start = link("Start a run of two versions", "/runs", "button main")
        return heading("The newest version has not been compared here", html.P(start), above=where)
    (old, new), tally = names, lists.tally(found)
    compare = partial(visit.to, "/compare", baseline=old, candidate=new)
    lead = [*_harm(visit, bed, found[0]), _gain(found)]
    lead += _unfixed(visit, bed, old if found[0].regressed else new)
    return heading(
        _sentence(new, old, tally),
        html.P(lead, className="lead"),
        row(
            marks.tiles(tally, lambda mark: compare(show=mark)),
            link("Compare any two builds →", compare(), "button"),
            kind="row apart",
        ),
        above=where,
    )


def _sentence(new: str, old: str, tally: Counter[Mark]) -> str:
    worse, cases = sum(tally[mark] for mark in WORSE), wording.count(tally.total(), "case")
    if worse:
        how = "slower" if worse == tally["slower"] else "worse"
        return f"torch {new} is {how} than {old} in {worse:,} of {cases}"
    if mostly_undecided(tally):
        return f"torch {new} against {old}: most cases have no verdict"
    return f"No regression was found from {old} to torch {new} in {cases}"


def _harm(visit: Visit, bed: Bed, worst: Comparison) -> list[Child]:
    if not worst.regressed:
        return []
    _, op = heat.place(visit.database, bed, worst.case)
    harms = {"broken": "newly fails", "differs": "gives other results"}
    harm = harms.get(mark_of(worst)) or f"is up to {wording.change(worst.ratio or 1)}"
    return ["The worst is ", link(op, visit.to("/trend", op=op), "name"), f", which {harm}. "]


def _gain(found: Sequence[Comparison]) -> str:
    if not (ratios := [one.ratio or 1 for one in found if mark_of(one) == "faster"]):
        return ""
    size = f"{'up to ' * (len(ratios) > 1)}{wording.change(min(ratios))}"
    return f"{wording.count(len(ratios), 'case')} got better, {size}. "


def _unfixed(visit: Visit, bed: Bed, up_to: str) -> list[Child]:
    """What someone who comes from further back, or with other cases, would meet too."""
    ids = list(bed.names)[: list(bed.names.values()).index(up_to) + 1]
    wanted = Filter(states=UNFIXED, testbed_id=bed.id, candidate_ids=ids)
    if not (count := triage.count(visit.database, wanted).total()):
        return []
    words = f"{wording.count(count, 'regression')} up to {up_to} {'is' if count == 1 else 'are'}"
    return [link(f"{words} unfixed", visit.to("/regressions", up_to=up_to)), "."]


def _worst(visit: Visit, bed: Bed) -> Component:
    wanted = Filter(states=["open"], testbed_id=bed.id)
    groups = triage.groups(visit.database, wanted, WORST_SHOWN)
    if not groups:
        how = "One opens when a run of the service shows it and a second measurement confirms it."
        return panel(
            "No open regressions",
            quiet(how),
            aside=link("All regressions", visit.to("/regressions", state="all")),
        )
    every = f"{triage.count(visit.database, wanted).total():,} open →"
    aside = link(every, visit.to("/regressions", state="open"))
    return panel("Worst open regressions", lists.regression_groups(groups), aside=aside)


def _map(visit: Visit, bed: Bed) -> Component:
    """It drills down from families to the ops of one, and from an op to its trend and cases."""
    builds = bed.builds if visit.get("builds") == "all" else bed.releases
    names = [bed.names[build.id] for build in builds]
    end = names.index(visit.get("until")) + 1 if visit.get("until") in names else len(names)
    shown, family = builds[max(0, end - COLUMNS) : end], visit.get("family")
    found = heat.heat(visit.database, bed, shown, "family") if not family else None
    title: Child = None
    if found is None or len(found.rows) < 2:
        stored = "" if family == NO_FAMILY else family or None
        found = heat.heat(visit.database, bed, shown, "op", family=stored)
        title = link("← All families", visit.changed(family=None), "button") if family else None

    def href(name: str) -> str:
        if found.level == "family":
            return visit.changed(family=name or NO_FAMILY)
        return visit.to("/trend", op=name)

    tools = row(title, *_paging(visit, bed, builds, end))
    drawn = (
        heat_map(visit, bed, found, href)
        if found.rows
        else [quiet("None of these builds has a step yet.")]
    )
    return panel(
        f"Each version against the one before{f': {family}' * bool(family)}", *drawn, aside=tools
    )


def _paging(visit: Visit, bed: Bed, builds: Sequence[KnownBuild], end: int) -> list[Child]:
    def until(words: str, place: int) -> Component:
        return link(words, visit.changed(until=bed.names[builds[place].id]), "button")

    which = {"": "Releases", "all": "All builds"}
    return [
        controls.choice("Builds", "builds", which, visit.get("builds"), "until")
        if len(bed.builds) > len(bed.releases)
        else None,
        until("← Older", end - COLUMNS - 1) if end > COLUMNS + 1 else None,
        until("Newer →", min(end + COLUMNS, len(builds)) - 1) if end < len(builds) else None,
    ]
