"""The page that compares any two builds, and says which version is the best."""

from collections.abc import Collection
from dataclasses import replace

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import comparisons as figures
from torchtrend.dashboard.parts import badges, controls, tables
from torchtrend.dashboard.parts.layout import (
    Page,
    button_link,
    graph,
    heading,
    lead,
    link,
    note,
    panel,
    row,
    spread,
    table,
    with_commas,
)
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import heatmap, pairs, search
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.report import Summary
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter
from torchtrend.tracking.ranking import TIE, Ranking


def page(visit: Visit) -> Page:
    testbed = visit.testbed
    last_releases = [testbed.names[build.id] for build in testbed.releases[-2:]]
    defaults = pairs.newest(visit.database, testbed) or last_releases
    old = testbed.name_of(visit.get("baseline", defaults[0]))
    new = testbed.name_of(visit.get("candidate", defaults[-1]))
    toolbar = controls.toolbar(
        controls.select("From", "baseline", controls.build_options(testbed), old),
        controls.select("To", "candidate", controls.build_options(testbed), new),
        controls.text_filter(visit, "Workloads", "All; or models, op_conv*, torch.sinh"),
        controls.select_testbed(testbed, visit.testbeds),
    )
    if old == new:
        return Page("Compare", [toolbar, heading("Choose two different builds")])
    cases = search.matching_cases(visit.database, testbed, visit.get("q"))
    if cases == set():
        clear = html.P(button_link("Clear the filter", visit.with_query(q=None)))
        header = heading(f"No measured case matches “{visit.get('q')}”", clear)
        return Page("Compare", [toolbar, header])
    pair = pairs.compare_builds(visit.database, testbed, old, new, cases)
    title, ranking = f"{old} → {new}", _best_version(visit, pair, cases)
    if not pair.comparisons:
        header = _not_compared_header(visit, testbed, pair)
        return Page(title, [toolbar, header, _other_regressions(visit, old, new), ranking])
    chart = None
    if pair.summary.cases and not pair.decision.program:
        figure = figures.ranking(pair.comparisons, lambda c: visit.on_testbed("/trend", case=c))
        plot = graph(f"{title}/{testbed.id}/{visit.get('q')}", figure, _overall(pair.summary))
        chart = panel("Every case, with its 95 % interval", plot, half=ranking is not None)
    return Page(title, [toolbar, _header(visit, pair), chart, ranking, _cases(visit, pair)])


def _header(visit: Visit, pair: pairs.Pair) -> Component:
    runs = with_commas(link(f"run {id}", f"/runs/{id}") for id in pair.runs[:6])
    tiles = None if pair.decision.program else badges.tiles(pair.comparisons, visit.with_query)
    sources = note("Measured together in ", *runs, " and others" if pair.runs[6:] else None)
    return heading(
        formatting.decision(pair.decision),
        None if pair.decision.program else lead(_overall(pair.summary)),
        spread(tiles, sources),
        _missing_runs(pair),
    )


def _missing_runs(pair: pairs.Pair) -> Component | None:
    reasons = {"lost the samples to compare them": len(pair.pruned), "went unread": pair.unread}
    clauses = [
        f"{formatting.count(n, 'run')} with both builds {why}" for why, n in reasons.items() if n
    ]
    return note(f"Cases may be missing: {'; '.join(clauses)}.") if clauses else None


def _overall(summary: Summary) -> str:
    if summary.ratio is None:
        return "No case ran in both."
    change = "Overall there is no clear change"
    if summary.high is None:
        change = "Too few rounds were measured to tell"
    elif formatting.has_moved(summary):
        change = f"Overall it is {formatting.change(summary.ratio)}"
    return f"{change}: the geometric mean ratio is {formatting.interval(summary)}."


def _not_compared_header(visit: Visit, testbed: KnownTestbed, pair: pairs.Pair) -> Component:
    old, new = pair.summary.baseline, pair.summary.candidate
    if pair.pruned:
        title = f"The samples that could set {new} against {old} have been dropped"
    elif pair.runs:
        title = f"{old} and {new} were measured together, but not on these workloads"
    elif pairs.have_met(visit.database, testbed, old, new):
        title = f"No run of {old} and {new} has compared a case"
    else:
        title = f"{old} and {new} were never measured together"
    why = (
        "Times from separate runs differ by more than most regressions do, so no ratio is shown. "
        "One run of both builds will give it."
    )
    workloads = search.selectors(visit.database, testbed, visit.get("q"))
    hardware = testbed.hardware
    device = "" if testbed.device == "cpu" and hardware.gpu else testbed.device
    threads = "" if hardware.own_threads else hardware.threads
    href = address("/runs", builds=[old, new], device=device, threads=threads, workloads=workloads)
    start = button_link(f"Measure {old} against {new}", href, main=True)
    return heading(title, lead(why), _missing_runs(pair), html.P(start))


def _cases(visit: Visit, pair: pairs.Pair) -> Component:
    testbed = visit.testbed
    old, new = pair.summary.baseline, pair.summary.candidate
    comparisons, pager = tables.comparison_page(visit, pair.comparisons)
    regressed = [comparison.case for comparison in comparisons if comparison.regressed]
    began = _began_between(testbed, old, new)
    between = {build.name for build in testbed.builds if build.id in (began.candidate_ids or ())}
    worst_first = triage.find(visit.database, replace(began, cases=regressed))
    # Each case links to its worst regression that `new` still has.
    regressions = {r.case: r for r in reversed(worst_first) if r.fixed_in not in between}
    query = {"baseline": old, "candidate": new, "testbed": testbed.id}
    tools = tables.comparison_controls(visit, "comparisons.csv", "/api/v1/comparisons.csv", **query)
    table = tables.comparisons(visit, comparisons, testbed.id, regressions=regressions)
    return panel("Cases", table, pager, aside=row(*tools))


def _began_between(testbed: KnownTestbed, old: str, new: str) -> Filter:
    """Return a filter for the regressions that began after `old`, and no later than `new`."""
    first, last, ids = testbed.find(old), testbed.find(new), []
    if first and last:
        ids = [build.id for build in testbed.builds if first.order < build.order <= last.order]
    return Filter(testbed_id=testbed.id, candidate_ids=ids)


def _other_regressions(visit: Visit, old: str, new: str) -> Component | None:
    query = _began_between(visit.testbed, old, new)
    if not (groups := triage.summaries(visit.database, query, limit=8)):
        return None
    href = visit.on_testbed("/regressions", after=old, up_to=new, state="all")
    title = "Regressions that other runs found between them"
    return panel(title, tables.regression_groups(visit, groups), aside=link("All of them →", href))


def _best_version(
    visit: Visit, pair: pairs.Pair, cases: Collection[str] | None
) -> Component | None:
    summary, testbed = pair.summary, visit.testbed
    old, new = summary.baseline, summary.candidate
    # The rows of the pair's two builds take their ratio from it, and so agree with the heading.
    ratio = summary.ratio if summary.ratio is None or formatting.has_moved(summary) else 1
    builds = [build for name in (old, new) if (build := testbed.find(name))]
    builds = builds or testbed.releases[-1:]
    if (ranking := heatmap.ranking(visit.database, testbed, builds, cases, ratio)) is None:
        return None
    if ranking.best is None:
        why = (
            f"{ranking.unsure:,} of {formatting.count(ranking.cases, 'case')} changed by an amount "
            "that is unsure, which could decide it. Measure them again with a larger budget."
        )
        return panel("No version can be called the best yet", note(why), half=True)
    best, answer = testbed.names[ranking.best], pair.decision.answer
    title, best_label = f"{best} is the best for these workloads", "best"
    if best == new and pair.comparisons and answer != "safe":
        safety = "not safe" if answer == "not_safe" else "not known to be safe"
        title = f"{new} is as fast as any on average, but {safety} to move to"
        best_label = "fastest"
    method = f"Geometric mean of {formatting.count(ranking.cases, 'case')}, from version to version"
    method += f", and directly from {old} to {new}." if ratio else "."
    if ranking.unsure:
        method += f" {ranking.unsure:,} have an unsure step, which counts as no change."
    return panel(title, _ranking_table(visit, ranking, best_label), note(method), half=True)


def _ranking_table(visit: Visit, ranking: Ranking, best_label: str) -> Component:
    rows, slowest = [], max(ranking.ratios.values())
    for id, ratio in reversed(ranking.ratios.items()):
        text = formatting.change(ratio) if ratio > TIE else "as fast"
        failing = ranking.failing[id]
        standing = row(
            html.B(best_label) if id == ranking.best and ratio <= TIE else text,
            badges.verdict("fails", f"{failing:,} not run") if failing else None,
        )
        name = visit.testbed.names[id]
        bar = html.Meter(value=f"{ratio / slowest:.3f}", title="Time")
        rows.append([link(name, visit.with_query(candidate=name)), standing, bar])
    return table("Ranking", ["Version", "Against the fastest", "Time"], rows, "ranking")
