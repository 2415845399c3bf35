"""What changed in the newest release, the worst open regressions, and the heat map."""

from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import wording
from torchtrend.builds import KnownBuild
from torchtrend.dashboard.pages import first, run
from torchtrend.dashboard.parts import controls, lists, marks
from torchtrend.dashboard.parts.heat_map import COLUMNS, NO_FAMILY, baseline, heat_map
from torchtrend.dashboard.parts.layout import Child, Page, heading, link, panel, quiet, row
from torchtrend.dashboard.visit import Visit
from torchtrend.runs.history import heat
from torchtrend.runs.history.beds import Bed
from torchtrend.server import triage
from torchtrend.steps import WORSE, Tally
from torchtrend.store.regressions import Filter

WORST_SHOWN = 4


def page(visit: Visit) -> Page:
    if asked := visit.get("run"):
        return run.page(visit, asked)
    if (bed := visit.bed) is None:
        return first.no_history(visit)
    return Page("Overview", [_answer(visit, bed), _worst(visit, bed), _map(visit, bed)])


def _answer(visit: Visit, bed: Bed) -> Component:
    where = controls.testbed(bed, visit.beds)
    for build in reversed(bed.releases[-COLUMNS:]):
        ops = heat.heat(visit.database, bed, [build], "op")
        if tally := ops.columns.get(build.id):
            break
    else:
        start = link("Start a run of two versions", "/runs", "button main")
        return heading("No two versions have been compared here", html.P(start), above=where)
    new, old, worst = bed.names[build.id], baseline(bed, tally), next(iter(ops.rows))
    pair = {"baseline": old, "candidate": new}
    others = tally.marks.total() - max(tally.baselines.values())
    lead = [*_harm(visit, worst, ops.rows[worst][build.id]), _gain(tally)]
    lead += _inherited(visit, bed, old)
    return heading(
        _sentence(new, old, tally),
        html.P(lead, className="lead"),
        quiet(
            f"{others:,} were not measured in {old}, and are set against the build before."
            * bool(others)
        ),
        row(
            marks.tiles(tally.marks, lambda mark: visit.to("/compare", **pair, show=mark)),
            link("Compare any two builds →", visit.to("/compare", **pair), "button"),
            kind="row apart",
        ),
        above=where,
    )


def _sentence(new: str, old: str, tally: Tally) -> str:
    worse = sum(tally.marks[mark] for mark in WORSE)
    cases, undecided = wording.count(tally.marks.total(), "case"), tally.marks["unsure"]
    if worse:
        how = "slower" if worse == tally.marks["slower"] else "worse"
        return f"torch {new} is {how} than {old} in {worse:,} of {cases}"
    if undecided + tally.marks["fails"] > tally.marks.total() / 2:
        return f"torch {new} against {old}: most cases have no verdict"
    return f"No regression was found from {old} to torch {new} in {cases}"


def _harm(visit: Visit, op: str, tally: Tally) -> list[Child]:
    harms = {
        "broken": "newly fails",
        "differs": "gives other results",
        "slower": f"is {'up to ' * (tally.marks.total() > 1)}{wording.change(tally.slowest)}",
    }
    name = link(op, visit.to("/trend", op=op), "name")
    return ["The worst is ", name, f", which {harms[tally.mark]}. "] if tally.mark in harms else []


def _gain(tally: Tally) -> str:
    faster = tally.marks["faster"]
    size = f"{'up to ' * (faster > 1)}{wording.change(tally.fastest)}"
    return f"{wording.count(faster, 'case')} got better, {size}. " * bool(faster)


def _inherited(visit: Visit, bed: Bed, old: str) -> list[Child]:
    """What someone who comes from further back would meet too."""
    ids = list(bed.names)[: list(bed.names.values()).index(old) + 1]
    wanted = Filter(states=["open", "acknowledged"], testbed_id=bed.id, candidate_ids=ids)
    unfixed = triage.count(visit.database, wanted).total()
    words = (
        f"{wording.count(unfixed, 'older regression')} {'is' if unfixed == 1 else 'are'} unfixed"
    )
    return [link(words, visit.to("/regressions", up_to=old)), "."] if unfixed else []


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

    which = {"": "Releases", "all": "With nightlies"}
    return [
        controls.choice("Builds", "builds", which, visit.get("builds"), "until")
        if len(bed.builds) > len(bed.releases)
        else None,
        until("← Older", end - COLUMNS - 1) if end > COLUMNS + 1 else None,
        until("Newer →", min(end + COLUMNS, len(builds)) - 1) if end < len(builds) else None,
    ]
