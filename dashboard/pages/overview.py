"""The front page: what changed in the newest release, the worst regressions, and the heat map."""

from collections.abc import Callable, Sequence
from functools import partial

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.pages import no_history, run
from torchtrend.dashboard.parts import badges, controls, tables
from torchtrend.dashboard.parts.changes import largest_changes
from torchtrend.dashboard.parts.heatmap import COLUMNS, NO_FAMILY, heatmap_table
from torchtrend.dashboard.parts.layout import (
    Child,
    Page,
    button_link,
    heading,
    lead,
    link,
    note,
    panel,
    row,
    spread,
    with_commas,
)
from torchtrend.dashboard.parts.next_step import next_step
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import heatmap, pairs
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import mark_of
from torchtrend.model.regressions import UNFIXED
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter


def page(visit: Visit) -> Page:
    if run_id := visit.get("run"):
        return run.page(visit, run_id)
    if (testbed := visit.testbed) is None:
        return no_history.page(visit)
    builds = pairs.newest(visit.database, testbed)
    pair = pairs.compare_builds(visit.database, testbed, *builds) if builds else None
    if pair and pair.comparisons:
        old, new = pair.summary.baseline, pair.summary.candidate
        compare_href = partial(visit.on_testbed, "/compare", baseline=old, candidate=new)
        top = [_header(visit, testbed, pair, compare_href), next_step(visit, testbed, pair)]
        top.append(largest_changes(visit, pair.comparisons, compare_href))
    else:
        top = [_not_compared_header(visit, testbed)]
    regressions = _open_regressions(visit, testbed)
    unconfirmed = tables.unconfirmed_panel(visit, testbed_id=testbed.id)
    return Page("Overview", [*top, regressions, unconfirmed, _heatmap(visit, testbed)])


def _not_compared_header(visit: Visit, testbed: KnownTestbed) -> Component:
    return heading(
        "The newest version has not been compared here",
        _other_testbeds(visit, testbed),
        html.P(button_link("Start a run of two versions", "/runs", main=True)),
        above=controls.select_testbed(testbed, visit.testbeds),
    )


def _other_testbeds(visit: Visit, testbed: KnownTestbed) -> Child:
    links = []
    for other in visit.testbeds:
        if other != testbed and (count := visit.unfixed_by_testbed[other.id]):
            text = f"{formatting.count(count, 'unfixed regression')} on {other.name}"
            links.append(link(text, address("/", testbed=other.id)))
    return note("Other testbeds have ", *with_commas(links), ".") if links else None


def _header(
    visit: Visit, testbed: KnownTestbed, pair: pairs.Pair, compare_href: Callable[..., str]
) -> Component:
    worst = pair.comparisons[0]
    unfixed = _unfixed(visit, testbed, worst.baseline if worst.regressed else worst.candidate)
    compare = button_link("Compare any two builds →", compare_href())
    return heading(
        formatting.decision(pair.decision),
        lead(*_worst_harm(visit, testbed, worst), _gains(pair.comparisons), *unfixed),
        _other_testbeds(visit, testbed),
        spread(badges.tiles(pair.comparisons, compare_href), compare),
        above=controls.select_testbed(testbed, visit.testbeds),
    )


def _worst_harm(visit: Visit, testbed: KnownTestbed, worst: Comparison) -> list[Child]:
    if not worst.regressed:
        return []
    _, op = heatmap.place(visit.database, testbed, worst.case)
    kind = worst.harms[0]
    harm = formatting.harm(kind, worst.ratio, worst.change_of(kind))
    op_link = link(op, visit.on_testbed("/trend", op=op), "name")
    return ["The worst is ", op_link, f", which {'is up to ' if kind == 'slower' else ''}{harm}. "]


def _gains(comparisons: Sequence[Comparison]) -> str:
    if not (ratios := [c.ratio or 1 for c in comparisons if mark_of(c) == "faster"]):
        return ""
    size = f"{'up to ' if len(ratios) > 1 else ''}{formatting.change(min(ratios))}"
    return f"{formatting.count(len(ratios), 'case')} got better, {size}. "


def _unfixed(visit: Visit, testbed: KnownTestbed, up_to: str) -> list[Child]:
    """Return a sentence on the unfixed regressions that began in a build or before it."""
    ids = list(testbed.names)[: list(testbed.names.values()).index(up_to) + 1]
    query = Filter(states=UNFIXED, testbed_id=testbed.id, candidate_ids=ids)
    if not (count := triage.count(visit.database, query).total()):
        return []
    text = f"{formatting.count(count, 'regression')} up to {up_to} {'is' if count == 1 else 'are'}"
    return [link(f"{text} unfixed", visit.on_testbed("/regressions", up_to=up_to)), "."]


def _open_regressions(visit: Visit, testbed: KnownTestbed) -> Component | None:
    query = Filter(states=["open"], testbed_id=testbed.id)
    if not (groups := triage.summaries(visit.database, query, limit=4)):
        return None
    count = triage.count(visit.database, query).total()
    aside = link(f"{count:,} open →", visit.on_testbed("/regressions", state="open"))
    return panel("Worst open regressions", tables.regression_groups(visit, groups), aside=aside)


def _heatmap(visit: Visit, testbed: KnownTestbed) -> Component:
    """Return the heat map of all families, or of the ops of the one that the address names."""
    builds = testbed.builds if visit.get("builds") == "all" else testbed.releases
    names = [testbed.names[build.id] for build in builds]
    end = names.index(visit.get("until")) + 1 if visit.get("until") in names else len(names)
    columns, family = builds[max(0, end - COLUMNS) : end], visit.get("family")
    tallies = None if family else heatmap.tallies(visit.database, testbed, columns, "family")
    if tallies is None or len(tallies.rows) < 2:
        stored_family = "" if family == NO_FAMILY else family or None
        tallies = heatmap.tallies(visit.database, testbed, columns, "op", family=stored_family)

    def row_href(name: str) -> str:
        if tallies.level == "family":
            return visit.with_query(family=name or NO_FAMILY)
        return visit.on_testbed("/trend", op=name)

    tools = [button_link("← All families", visit.with_query(family=None))] if family else []
    if len(testbed.builds) > len(testbed.releases):
        options = {"": "Releases", "all": "All builds"}
        tools.append(controls.select("Builds", "builds", options, visit.get("builds"), "until"))
    if end > COLUMNS + 1:
        tools.append(button_link("← Older", visit.with_query(until=names[end - COLUMNS - 1])))
    if newer := names[end : end + COLUMNS]:
        tools.append(button_link("Newer →", visit.with_query(until=newer[-1])))
    if_empty = [note("None of these builds has been compared yet.")]
    content = heatmap_table(visit, testbed, tallies, row_href) if tallies.rows else if_empty
    title = "Each version against the one before"
    return panel(f"{title}: {family}" if family else title, *content, aside=row(*tools))
