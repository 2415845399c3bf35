"""The page that compares any two builds."""

from dataclasses import replace

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import comparisons as figures
from torchtrend.dashboard.pages import no_history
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
    with_commas,
)
from torchtrend.dashboard.parts.ranking import best_version
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import pairs, search
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.regressions import Regression
from torchtrend.model.report import Summary
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter


def page(visit: Visit) -> Page:
    if (testbed := visit.testbed) is None:
        return no_history.page(visit)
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
    cases = search.chosen(visit.database, testbed, visit.get("q"))
    if cases == set():
        clear = html.P(button_link("Clear the filter", visit.with_query(q=None)))
        header = heading(f"No measured case matches “{visit.get('q')}”", clear)
        return Page("Compare", [toolbar, header])
    pair = pairs.compare_builds(visit.database, testbed, old, new, cases)
    title, ranking = f"{old} → {new}", best_version(visit, testbed, pair, cases)
    if not pair.comparisons:
        header = _not_compared_header(visit, testbed, pair)
        return Page(title, [toolbar, header, _other_regressions(visit, testbed, old, new), ranking])
    chart = None
    if pair.summary.cases:
        figure = figures.ranking(pair.comparisons, lambda c: visit.on_testbed("/trend", case=c))
        plot = graph(f"{title}/{testbed.id}/{visit.get('q')}", figure, _overall(pair.summary))
        chart = panel("Every case, with its 95 % interval", plot, half=ranking is not None)
    table = _cases(visit, testbed, pair)
    return Page(title, [toolbar, _header(visit, pair), chart, ranking, table])


def _header(visit: Visit, pair: pairs.Pair) -> Component:
    runs = with_commas(link(f"run {id}", f"/runs/{id}") for id in pair.runs[:6])
    sources = note("Measured together in ", *runs, " and others" if pair.runs[6:] else None)
    return heading(
        formatting.decision(pair.decision),
        lead(_overall(pair.summary)),
        spread(badges.tiles(pair.comparisons, visit.with_query), sources),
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
    device, threads = testbed.device, testbed.hardware.threads
    href = address("/runs", builds=[old, new], device=device, threads=threads, workloads=workloads)
    start = button_link(f"Measure {old} against {new}", href, main=True)
    return heading(title, lead(why), _missing_runs(pair), html.P(start))


def _cases(visit: Visit, testbed: KnownTestbed, pair: pairs.Pair) -> Component:
    old, new = pair.summary.baseline, pair.summary.candidate
    comparisons, pager = tables.comparison_page(visit, pair.comparisons)
    regressed = [comparison.case for comparison in comparisons if comparison.regressed]
    regressions = _worst_regressions(visit, testbed, old, new, regressed)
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


def _other_regressions(visit: Visit, testbed: KnownTestbed, old: str, new: str) -> Component | None:
    if not (groups := triage.summaries(visit.database, _began_between(testbed, old, new), limit=8)):
        return None
    href = visit.on_testbed("/regressions", after=old, up_to=new, state="all")
    title = "Regressions that other runs found between them"
    return panel(title, tables.regression_groups(visit, groups), aside=link("All of them →", href))


def _worst_regressions(
    visit: Visit, testbed: KnownTestbed, old: str, new: str, cases: list[str]
) -> dict[str, Regression]:
    """Return each case's worst regression that began after `old`, and that `new` still has."""
    query = _began_between(testbed, old, new)
    between = {build.name for build in testbed.builds if build.id in (query.candidate_ids or ())}
    regressions = triage.find(visit.database, replace(query, cases=cases))
    return {r.case: r for r in reversed(regressions) if r.fixed_in not in between}
