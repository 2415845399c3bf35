"""The page that compares any two builds, and says which version is the best."""

from functools import partial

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
    stack,
    table,
    with_commas,
)
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import pairs, ranking, search
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.report import Summary
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter
from torchtrend.tracking.ranking import Ranking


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
    title = f"{old} → {new}"
    if not pair.comparisons:
        header = _not_compared_header(visit, testbed, pair)
        return Page(title, [toolbar, header, _other_regressions(visit, old, new)])
    chart, best = None, _best_version(visit, pair)
    if pair.summary.cases and not pair.decision.program:
        figure = figures.ranking(pair.comparisons, lambda c: visit.on_testbed("/trend", case=c))
        plot = graph(f"{title}/{testbed.id}/{visit.get('q')}", figure, "The ratio of every case")
        chart = panel("Every case, with its 95 % interval", plot, half=best is not None)
    return Page(title, [toolbar, _header(visit, pair), chart, best, _cases(visit, pair)])


def _header(visit: Visit, pair: pairs.Pair) -> Component:
    runs = with_commas(link(f"run {id}", f"/runs/{id}") for id in pair.runs[:6])
    tiles = None if pair.decision.program else badges.tiles(pair.comparisons, visit.with_query)
    sources = note("Measured together in ", *runs, " and others" if pair.runs[6:] else None)
    return heading(
        formatting.decision(pair.decision),
        # One case has its own verdict, and the mean of whole times would hide a program's steps.
        None if pair.summary.cases == 1 or _has_steps(pair) else lead(_overall(pair.summary)),
        spread(tiles, sources),
        note(formatting.outdated(pair.outdated)),
        _missing_runs(pair),
    )


def _has_steps(pair: pairs.Pair) -> bool:
    return any("step" in comparison.changes for comparison in pair.comparisons)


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
    if visit.on_reference:
        title = f"The reference does not set {new} directly against {old}"
    elif pair.pruned:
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
    if testbed.branch:
        target = f"{testbed.id}/{testbed.build(old).id}/{testbed.build(new).id}"
        start = controls.button(f"Measure {old} against {new}", "measure_pair", target, main=True)
    return heading(title, lead(why), _missing_runs(pair), html.P(start))


def _cases(visit: Visit, pair: pairs.Pair) -> Component:
    testbed = visit.testbed
    old, new = pair.summary.baseline, pair.summary.candidate
    ends = testbed.build(old).id, testbed.build(new).id
    comparisons, pager = tables.comparison_page(visit, pair.comparisons)
    behind = triage.behind(
        visit.database, testbed, [(c.case, *ends) for c in comparisons if c.regressed]
    )
    query = {"baseline": old, "candidate": new, "testbed": testbed.id}
    tools = tables.comparison_controls(visit, "comparisons.csv", "/api/v1/comparisons.csv", **query)
    table = tables.comparisons(
        visit,
        comparisons,
        partial(badges.trend_link, visit, testbed.id),
        lambda c: tables.regression_lines(c, behind.get((c.case, *ends), [])),
    )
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


def _best_version(visit: Visit, pair: pairs.Pair) -> Component | None:
    testbed, old = visit.testbed, pair.summary.baseline
    if (ranked := ranking.around(visit.database, testbed, pair)) is None:
        return None
    cases = formatting.count(ranked.cases, "case")
    steps = ", by the step of a program" if _has_steps(pair) else ""
    method = f"The geometric mean of the {cases} timed here{steps}."
    content = _ranking_table(visit, ranked, old), note(method)
    if ranked.best is None:
        why = note("Changes that are unsure could decide it. Measure them with a larger budget.")
        return panel("No version can be called the best yet", why, *content, half=True)
    best, slower = testbed.names[ranked.best], ranked.places[ranked.best].slower
    title = f"{best} is the best for these workloads"
    fastest = f"No version is faster than {best} on average"
    if not ranked.best_is_fastest:
        title = f"{best} runs the most cases, but is not the fastest"
    elif best == pair.summary.candidate and pair.decision.answer != "safe":
        safety = "not safe" if pair.decision.answer == "not_safe" else "not known to be safe"
        title = f"{fastest}, but it is {safety} to move to"
    elif slower:
        title = f"{fastest}, but it is slower in {formatting.count(slower, 'case')}"
    elif best not in (old, pair.summary.candidate):  # this page has not seen its other metrics
        title = fastest
    return panel(title, *content, half=True)


def _ranking_table(visit: Visit, ranked: Ranking, baseline: str) -> Component:
    rows, whole = [], [p.ratio for p in ranked.places.values() if p.cases == ranked.cases]
    for id, place in reversed(ranked.places.items()):
        name, is_ranked = visit.testbed.names[id], place.cases == ranked.cases
        text = formatting.change(place.ratio) if place.has_moved else "no clear change"
        how = f"chained in {formatting.count(place.chained, 'case')}" if place.chained else None
        if name == baseline:
            text = "the baseline"
        elif not is_ranked:
            text, how = "not ranked", f"it has {place.cases:,} of the cases"
        failing = badges.verdict("fails", f"{place.failing:,} not run") if place.failing else None
        label = html.B(name) if id == ranked.best else name
        rows.append(
            [
                label
                if name == baseline
                else link(label, visit.with_query(baseline=baseline, candidate=name)),
                row(stack(text, html.Small(how)), failing),
                html.Meter(value=f"{place.ratio / max(whole):.3f}", title="Time")
                if is_ranked
                else None,
            ]
        )
    return table("Ranking", ["Version", f"Against {baseline}", "Time"], rows, "ranking")
