"""The front page: what changed in the newest release, the worst regressions, and the heat map."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.pages import run
from torchtrend.dashboard.parts import badges, controls, reference, tables
from torchtrend.dashboard.parts.heatmap import NO_FAMILY, columns, heatmap_table
from torchtrend.dashboard.parts.layout import (
    Child,
    Page,
    attributes,
    button_link,
    collapsible,
    heading,
    lead,
    link,
    note,
    panel,
    row,
    spread,
    stack,
    table,
    with_commas,
)
from torchtrend.dashboard.parts.next_step import next_step
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import heatmap, orders, pairs, testbeds
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import mark_of, other_harms
from torchtrend.model.metrics import METRICS
from torchtrend.model.regressions import UNFIXED
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter


def page(visit: Visit) -> Page:
    if run_id := visit.get("run"):
        return run.page(visit, run_id)
    testbed = visit.testbed
    if visit.on_reference:
        return Page("Overview", [_all_releases(visit), _heatmap(visit), _open_regressions(visit)])
    builds = pairs.newest(visit.database, testbed)
    pair = pairs.compare_builds(visit.database, testbed, *builds) if builds else None
    if pair and pair.comparisons:
        old, new = pair.summary.baseline, pair.summary.candidate
        compare_href = partial(visit.on_testbed, "/compare", baseline=old, candidate=new)
        top = [_header(visit, pair, compare_href), next_step(visit, pair)]
        top.append(_largest_changes(visit, pair.comparisons, compare_href))
    else:
        start = html.P(button_link("Start a run of two versions", "/runs", main=True))
        title = "The newest version has not been compared here"
        above = controls.select_testbed(testbed, visit.testbeds)
        top = [heading(title, _other_testbeds(visit), start, above=above)]
    unconfirmed = tables.unconfirmed_panel(visit, Filter(testbed_id=testbed.id))
    return Page("Overview", [*top, _open_regressions(visit), unconfirmed, _heatmap(visit)])


def _all_releases(visit: Visit) -> Component:
    """Return the heading of the shipped reference, which is about all releases and not a pair."""
    testbed = visit.testbed
    first, last = testbed.builds[0].name, testbed.builds[-1].name
    _, cases = testbeds.count_cases(visit.database)[testbed.id]
    counts = triage.count(visit.database, Filter(testbed_id=testbed.id))
    href = partial(visit.on_testbed, "/regressions")
    return heading(
        f"How {formatting.count(cases, 'case')} fared from torch {first} to {last}",
        lead(
            link(formatting.count(counts.total(), "regression"), href(state="all")),
            " were confirmed by a second run, and ",
            link(f"{counts['open']:,} are not known to be fixed", href()),
            f" in {last}. Search for an op, or open a row.",
        ),
        reference.what_was_checked(visit),
        above=controls.select_testbed(testbed, visit.testbeds) if visit.own_testbeds else None,
    )


def _other_testbeds(visit: Visit) -> Child:
    links = []
    for other in visit.testbeds:
        _, count = visit.unfixed_by_testbed.get(other.id, (0, 0))
        if other != visit.testbed and count:
            text = f"{formatting.count(count, 'unfixed regression')} on {other.name}"
            links.append(link(text, address("/", testbed=other.id)))
    return note("Other testbeds have ", *with_commas(links), ".") if links else None


def _header(visit: Visit, pair: pairs.Pair, compare_href: Callable[..., str]) -> Component:
    worst = pair.comparisons[0]
    unfixed = _unfixed(visit, worst.baseline if worst.regressed else worst.candidate)
    tiles = None if pair.decision.program else badges.tiles(pair.comparisons, compare_href)
    gains = None if pair.decision.program else _gains(pair.comparisons)
    compare = button_link("Compare any two builds →", compare_href())
    return heading(
        formatting.decision(pair.decision),
        lead(*_worst_harm(visit, pair), gains, *unfixed),
        note(formatting.outdated(pair.outdated)),
        _other_testbeds(visit),
        spread(tiles, compare),
        above=controls.select_testbed(visit.testbed, visit.testbeds),
    )


def _worst_harm(visit: Visit, pair: pairs.Pair) -> list[Child]:
    worst = pair.comparisons[0]
    if not worst.regressed or pair.decision.program:  # whose sentence has said it
        return []
    kind = worst.harms[0]
    harm = formatting.harm(kind, worst.ratio, worst.change_of(kind))
    among = " of your own cases" if worst.own and not all(c.own for c in pair.comparisons) else ""
    case = link(worst.case, visit.on_testbed("/trend", case=worst.case), "name")
    return [f"The worst{among} is ", case, f", which {'is ' if kind == 'slower' else ''}{harm}. "]


def _gains(comparisons: Sequence[Comparison]) -> str:
    if not (
        ratios := [c.leading.ratio for c in comparisons if c.leading and mark_of(c) == "faster"]
    ):
        return ""
    size = f"{'up to ' if len(ratios) > 1 else ''}{formatting.change(min(ratios))}"
    return f"{formatting.count(len(ratios), 'case')} got better, {size}. "


def _unfixed(visit: Visit, up_to: str) -> list[Child]:
    """Return a sentence on the unfixed regressions that began in a build or before it."""
    names = visit.testbed.names
    ids = list(names)[: list(names.values()).index(up_to) + 1]
    query = Filter(states=UNFIXED, testbed_id=visit.testbed.id, candidate_ids=ids)
    if not (count := triage.count(visit.database, query).total()):
        return []
    text = f"{formatting.count(count, 'regression')} up to {up_to} {'is' if count == 1 else 'are'}"
    return [link(f"{text} unfixed", visit.on_testbed("/regressions", up_to=up_to)), "."]


def _open_regressions(visit: Visit) -> Component | None:
    query = Filter(states=["open"], testbed_id=visit.testbed.id)
    title, shown, limit = "Worst open regressions", query, 4
    if visit.on_reference:  # where other results are often torch's own fixes
        title = "The largest slowdowns that came and are still open"
        shown, limit = replace(query, kind="slower"), 8
    if not (groups := triage.summaries(visit.database, shown, limit=limit)):
        return None
    count = triage.count(visit.database, query).total()
    aside = link(f"{count:,} open →", visit.on_testbed("/regressions", state="open"))
    return panel(title, tables.regression_groups(visit, groups), aside=aside)


def _heatmap(visit: Visit) -> Component:
    """Return the heat map of all families, or of the ops of the one that the address names."""
    testbed = visit.testbed
    builds = testbed.builds if visit.get("builds") == "all" else testbed.releases
    names = [testbed.names[build.id] for build in builds]
    end = names.index(visit.get("until")) + 1 if visit.get("until") in names else len(names)
    width = columns(visit)
    shown, family = builds[max(0, end - width) : end], visit.get("family")
    tallies = None if family else heatmap.tallies(visit.database, testbed, shown, "family")
    if tallies is None or len(tallies.rows) < 2:
        stored_family = "" if family == NO_FAMILY else family or None
        tallies = heatmap.tallies(visit.database, testbed, shown, "op", family=stored_family)

    def row_href(name: str) -> str:
        if tallies.level == "family":
            return visit.with_query(family=name or NO_FAMILY)
        return visit.on_testbed("/trend", op=name)

    tools = [button_link("← All families", visit.with_query(family=None))] if family else []
    if len(testbed.builds) > len(testbed.releases):
        options = {"": "On the branch" if testbed.branch else "Releases", "all": "All builds"}
        tools.append(controls.select("Builds", "builds", options, visit.get("builds"), "until"))
    if end > width + 1:
        tools.append(button_link("← Older", visit.with_query(until=names[end - width - 1])))
    if newer := names[end : end + width]:
        tools.append(button_link("Newer →", visit.with_query(until=newer[-1])))
    if_empty = [note("None of these builds has been compared yet.")]
    content = heatmap_table(visit, testbed, tallies, row_href) if tallies.rows else if_empty
    title = f"Each {'commit' if testbed.branch else 'version'} against an older one"
    return panel(f"{title}: {family}" if family else title, *content, aside=row(*tools))


def _largest_changes(
    visit: Visit, comparisons: Sequence[Comparison], compare_href: Callable[..., str]
) -> Component:
    """Return a row for each cause, with a bar in plain HTML that needs no chart library."""
    worse = _group_by_cause(
        c for c in orders.filter_and_sort(comparisons, None, "worst") if c.regressed
    )
    faster = orders.filter_and_sort(comparisons, "faster", "best")
    better = _group_by_cause(c for c in sorted(faster, key=lambda c: not c.own) if not c.regressed)
    groups, footer = list[list[Comparison]](), list[Child]()
    for word, mark, candidates, limit in ("worse", None, worse, 8), ("faster", "faster", better, 3):
        groups += candidates[:limit]
        if hidden := sum(map(len, candidates[limit:])):
            footer += [link(f"{hidden:,} more got {word}", compare_href(show=mark)), ". "]
    unchanged = [[c] for c in comparisons if mark_of(c) in ("same", "unsure")]
    groups += unchanged[: max(0, 6 - len(groups))]  # they only fill up a short table
    ratios = [group[0].leading.ratio for group in groups if group[0].leading]
    # The scale reaches at least 1.25x each way, so that a few percent do not look like much.
    logs = [math.log(ratio) for ratio in (1 / 1.25, 1.25, *ratios)]
    scale = min(logs) * 1.1, max(logs) * 1.1
    rows = ([_label(visit, g), _bar(g[0], *scale), badges.verdicts(g[0])] for g in groups)
    titles = ["Op or case", "Faster to the left, slower to the right", "Change"]
    key = "A bar is the largest change of its row, on a log scale, and the line its 95 % interval. "
    bars = table("Changes", titles, rows, "figures changes")
    return panel("The largest changes, by cause", bars, note(key, *footer))


def _cause_name(comparison: Comparison) -> str:
    """Return the op to blame, or if none is known, the case's own op or workload."""
    return (comparison.blamed_op or comparison.op or comparison.workload).removeprefix("aten::")


def _group_by_cause(comparisons: Iterable[Comparison]) -> list[list[Comparison]]:
    groups = defaultdict(list)
    for comparison in comparisons:
        groups[comparison.own, mark_of(comparison), _cause_name(comparison)].append(comparison)
    return list(groups.values())


def _label(visit: Visit, group: Sequence[Comparison]) -> Component:
    case_link = partial(badges.trend_link, visit, visit.testbed.id)
    if len(group) == 1:
        return stack(case_link(group[0].case), html.Small(group[0].blamed_op))
    members, rest = group[:12], group[12:]
    cause = next((c.blamed_op for c in group if c.blamed_op), _cause_name(group[0]))
    return collapsible(
        f"{cause}, in {formatting.count(len(group), 'case')}",
        *(html.Small([case_link(c.case), f" {formatting.verdicts(c)}"]) for c in members),
        html.Small(f"And {len(rest):,} more.") if rest else None,
    )


def _bar(comparison: Comparison, log_min: float, log_max: float) -> Component | None:
    if (speed := comparison.leading) is None:
        return None
    if (mark := mark_of(comparison)) == "worse":
        change = other_harms(comparison)[0]
        return html.Small(f"{METRICS[change.metric].title}: {formatting.metric_step(change)}")

    def span(css: str, *ratios: float) -> Component:
        places = ((math.log(ratio) - log_min) / (log_max - log_min) for ratio in ratios)
        left, right = sorted(min(max(place, 0), 1) for place in places)
        return html.Span(className=css, style={"left": f"{left:.1%}", "right": f"{1 - right:.1%}"})

    spans = [span("zero", 1, 1), span("size", 1, speed.ratio)]
    if speed.ratio_low and speed.ratio_high:
        spans.append(span("interval", speed.ratio_low, speed.ratio_high))
    title = f"Ratio {formatting.interval(speed)}"
    labels = attributes(aria_label=title, title=title)
    return html.Div(spans, className=f"change {mark}", role="img", **labels)
