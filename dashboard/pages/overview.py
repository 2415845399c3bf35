"""What changed in the newest release, the worst open regressions, and the heat map."""

from collections.abc import Callable, Sequence
from functools import partial

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.pages import first, run
from torchtrend.dashboard.parts import controls, lists, marks
from torchtrend.dashboard.parts.changes import changes
from torchtrend.dashboard.parts.heatmap import COLUMNS, NO_FAMILY, heatmap_table
from torchtrend.dashboard.parts.layout import Child, Page, heading, link, panel, quiet, row
from torchtrend.dashboard.parts.next_step import next_step
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import heatmap, pairs
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import mark_of
from torchtrend.model.regressions import UNFIXED
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter

WORST_SHOWN = 4


def page(visit: Visit) -> Page:
    if asked := visit.get("run"):
        return run.page(visit, asked)
    if (testbed := visit.testbed) is None:
        return first.no_history(visit)
    names = pairs.newest(visit.database, testbed)
    pair = pairs.compare_builds(visit.database, testbed, *names) if names else None
    if pair and pair.comparisons:
        old, new = pair.summary.baseline, pair.summary.candidate
        compare = partial(visit.to, "/compare", baseline=old, candidate=new)
        top = [_answer(visit, testbed, pair, compare), next_step(visit, testbed, pair)]
        top.append(changes(visit, pair.comparisons, compare))
    else:
        top = [_not_compared(visit, testbed)]
    unconfirmed = lists.unconfirmed(visit, testbed_id=testbed.id)
    return Page("Overview", [*top, _worst(visit, testbed), unconfirmed, _map(visit, testbed)])


def _not_compared(visit: Visit, testbed: KnownTestbed) -> Component:
    start = link("Start a run of two versions", "/runs", "button main")
    title, where = (
        "The newest version has not been compared here",
        controls.testbed_choice(testbed, visit.testbeds),
    )
    return heading(title, _elsewhere(visit, testbed), html.P(start), above=where)


def _elsewhere(visit: Visit, testbed: KnownTestbed) -> Child:
    others = [one for one in visit.testbeds if one != testbed and visit.unfixed[one.id]]
    links = [
        link(
            f"{formatting.count(visit.unfixed[one.id], 'unfixed regression')} on {one.name}",
            address("/", testbed=one.id),
        )
        for one in others
    ]
    return (
        quiet("Other testbeds have ", *[p for one in links for p in (", ", one)][1:], ".")
        if links
        else None
    )


def _answer(
    visit: Visit, testbed: KnownTestbed, pair: pairs.Pair, compare: Callable[..., str]
) -> Component:
    """From the two builds as they were measured together, which is what Compare shows."""
    found = pair.comparisons
    old, new, tally = pair.summary.baseline, pair.summary.candidate, lists.tally(found)
    lead = [*_harm(visit, testbed, found[0]), _gain(found)]
    lead += _unfixed(visit, testbed, old if found[0].regressed else new)
    return heading(
        formatting.decision(pair.decision),
        html.P(lead, className="lead"),
        _elsewhere(visit, testbed),
        row(
            marks.tiles(tally, lambda mark: compare(show=mark)),
            link("Compare any two builds →", compare(), "button"),
            kind="row apart",
        ),
        above=controls.testbed_choice(testbed, visit.testbeds),
    )


def _harm(visit: Visit, testbed: KnownTestbed, worst: Comparison) -> list[Child]:
    if not worst.regressed:
        return []
    _, op = heatmap.place(visit.database, testbed, worst.case)
    harms = {"broken": "newly fails", "differs": "gives other results"}
    harm = harms.get(mark_of(worst)) or f"is up to {formatting.change(worst.ratio or 1)}"
    if mark_of(worst) == "worse":
        harm = formatting.harm(worst.harms[0], None, worst.worse_changes[0])
    return ["The worst is ", link(op, visit.to("/trend", op=op), "name"), f", which {harm}. "]


def _gain(found: Sequence[Comparison]) -> str:
    if not (ratios := [one.ratio or 1 for one in found if mark_of(one) == "faster"]):
        return ""
    size = f"{'up to ' * (len(ratios) > 1)}{formatting.change(min(ratios))}"
    return f"{formatting.count(len(ratios), 'case')} got better, {size}. "


def _unfixed(visit: Visit, testbed: KnownTestbed, up_to: str) -> list[Child]:
    """What someone who comes from further back, or with other cases, would meet too."""
    ids = list(testbed.names)[: list(testbed.names.values()).index(up_to) + 1]
    wanted = Filter(states=UNFIXED, testbed_id=testbed.id, candidate_ids=ids)
    if not (count := triage.count(visit.database, wanted).total()):
        return []
    words = f"{formatting.count(count, 'regression')} up to {up_to} {'is' if count == 1 else 'are'}"
    return [link(f"{words} unfixed", visit.to("/regressions", up_to=up_to)), "."]


def _worst(visit: Visit, testbed: KnownTestbed) -> Component | None:
    wanted = Filter(states=["open"], testbed_id=testbed.id)
    groups = triage.summaries(visit.database, wanted, WORST_SHOWN)
    if not groups:
        return None
    every = f"{triage.count(visit.database, wanted).total():,} open →"
    aside = link(every, visit.to("/regressions", state="open"))
    return panel("Worst open regressions", lists.regression_groups(visit, groups), aside=aside)


def _map(visit: Visit, testbed: KnownTestbed) -> Component:
    """It drills down from families to the ops of one, and from an op to its trend and cases."""
    builds = testbed.builds if visit.get("builds") == "all" else testbed.releases
    names = [testbed.names[build.id] for build in builds]
    end = names.index(visit.get("until")) + 1 if visit.get("until") in names else len(names)
    shown, family = builds[max(0, end - COLUMNS) : end], visit.get("family")
    found = heatmap.tallies(visit.database, testbed, shown, "family") if not family else None
    title: Child = None
    if found is None or len(found.rows) < 2:
        stored = "" if family == NO_FAMILY else family or None
        found = heatmap.tallies(visit.database, testbed, shown, "op", family=stored)
        title = link("← All families", visit.changed(family=None), "button") if family else None

    def href(name: str) -> str:
        if found.level == "family":
            return visit.changed(family=name or NO_FAMILY)
        return visit.to("/trend", op=name)

    tools = row(title, *_paging(visit, testbed, builds, end))
    drawn = (
        heatmap_table(visit, testbed, found, href)
        if found.rows
        else [quiet("None of these builds has been compared yet.")]
    )
    return panel(
        f"Each version against the one before{f': {family}' * bool(family)}", *drawn, aside=tools
    )


def _paging(
    visit: Visit, testbed: KnownTestbed, builds: Sequence[KnownBuild], end: int
) -> list[Child]:
    def until(words: str, place: int) -> Component:
        return link(words, visit.changed(until=testbed.names[builds[place].id]), "button")

    which = {"": "Releases", "all": "All builds"}
    return [
        controls.choice("Builds", "builds", which, visit.get("builds"), "until")
        if len(testbed.builds) > len(testbed.releases)
        else None,
        until("← Older", end - COLUMNS - 1) if end > COLUMNS + 1 else None,
        until("Newer →", min(end + COLUMNS, len(builds)) - 1) if end < len(builds) else None,
    ]
