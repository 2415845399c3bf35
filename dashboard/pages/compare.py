"""Any two builds."""

from dataclasses import replace
from functools import partial

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import comparisons as figures
from torchtrend.dashboard.pages import first
from torchtrend.dashboard.parts import controls, lists, marks
from torchtrend.dashboard.parts.layout import (
    Page,
    graph,
    heading,
    link,
    panel,
    quiet,
    row,
)
from torchtrend.dashboard.parts.ranking import best_version
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import pairs, search
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.regressions import Regression
from torchtrend.model.report import Summary
from torchtrend.server.services import triage
from torchtrend.store.regressions import Filter

GROUPS_SHOWN, RUNS_SHOWN = 8, 6


def page(visit: Visit) -> Page:
    if (testbed := visit.testbed) is None:
        return first.no_history(visit)
    last = pairs.newest(visit.database, testbed) or [
        testbed.names[one.id] for one in testbed.releases[-2:]
    ]
    old = testbed.name_of(visit.get("baseline", last[0]))
    new = testbed.name_of(visit.get("candidate", last[-1]))
    tools = row(
        controls.build_choice("From", "baseline", testbed, old),
        controls.build_choice("To", "candidate", testbed, new),
        controls.text_filter(visit, "Workloads", "q", "All; or models, op_conv*, torch.sinh"),
        controls.testbed_choice(testbed, visit.testbeds),
        kind="row tools",
    )
    if old == new:
        return Page("Compare", [tools, heading("Choose two different builds")])
    cases = search.chosen(visit.database, testbed, visit.get("q"))
    if cases == set():
        clear = html.P(link("Clear the filter", visit.changed(q=None), "button"))
        return Page(
            "Compare", [tools, heading(f"No measured case matches “{visit.get('q')}”", clear)]
        )
    pair = pairs.compare_builds(visit.database, testbed, old, new, cases)
    title, best = f"{old} → {new}", best_version(visit, testbed, pair, cases)
    if not pair.comparisons:
        return Page(
            title, [tools, _apart(visit, testbed, pair), _known(visit, testbed, old, new), best]
        )
    href = partial(_trend, visit)
    shown, total = lists.page_of(visit, pair.comparisons)
    causes = _causes(visit, testbed, old, new, [one.case for one in shown if one.regressed])
    plot = None
    if pair.summary.cases:
        name, figure = (
            f"{title}/{testbed.id}/{visit.get('q')}",
            figures.ranked(pair.comparisons, href),
        )
        drawn = graph(name, figure, _overall(pair.summary))
        plot = panel("Every case, with its 95 % interval", drawn, half=best is not None)
    listed = lists.comparisons(visit, shown, total, href, causes=causes)
    cases_panel = panel("Cases", *listed, aside=_table_tools(visit, testbed, old, new))
    return Page(title, [tools, _answer(visit, pair), plot, best, cases_panel])


def _table_tools(visit: Visit, testbed: KnownTestbed, old: str, new: str) -> Component:
    pair = {"baseline": old, "candidate": new, "testbed": testbed.id}
    download = lists.csv_link(visit, "comparisons.csv", "/api/v1/comparisons.csv", **pair)
    return row(*lists.comparison_controls(visit), download)


def _answer(visit: Visit, pair: pairs.Pair) -> Component:
    tally, summary = lists.tally(pair.comparisons), pair.summary
    runs = [
        part for id in pair.runs[:RUNS_SHOWN] for part in (", ", link(f"run {id}", f"/runs/{id}"))
    ]
    return heading(
        formatting.decision(pair.decision),
        html.P(_overall(summary), className="lead"),
        row(
            marks.tiles(tally, lambda mark: visit.changed(show=mark)),
            quiet(
                "Measured together in ", *runs[1:], " and others" * (len(pair.runs) > RUNS_SHOWN)
            ),
            kind="row apart",
        ),
        _left_out(pair),
    )


def _left_out(pair: pairs.Pair) -> Component | None:
    reasons = {"lost the samples to compare them": len(pair.pruned), "went unread": pair.unread}
    said = [
        f"{formatting.count(n, 'run')} with both builds {why}" for why, n in reasons.items() if n
    ]
    return quiet(f"Cases may be missing: {'; '.join(said)}.") if said else None


def _overall(summary: Summary) -> str:
    if summary.ratio is None:
        return "No case ran in both."
    change = "Overall there is no clear change"
    if summary.high is None:
        change = "Too few rounds were measured to tell"
    elif formatting.has_moved(summary):
        change = f"Overall it is {formatting.change(summary.ratio)}"
    return f"{change}: the geometric mean ratio is {formatting.interval(summary)}."


def _apart(visit: Visit, testbed: KnownTestbed, pair: pairs.Pair) -> Component:
    old, new = pair.summary.baseline, pair.summary.candidate
    run = {
        "device": testbed.device,
        "threads": testbed.hardware.threads,
        "workloads": search.selectors(visit.database, testbed, visit.get("q")),
    }
    why = (
        "Times from separate runs differ by more than most regressions do, so no ratio is shown. "
        "One run of both builds will give it."
    )
    offer = link(
        f"Measure {old} against {new}", address("/runs", builds=[old, new], **run), "button main"
    )
    title = f"{old} and {new} were never measured together"
    if pair.runs:
        title = f"{old} and {new} were measured together, but not on these workloads"
    elif pairs.have_met(visit.database, testbed, old, new):
        title = f"No run of {old} and {new} has compared a case"
    if pair.pruned:
        title = f"The samples that could set {new} against {old} have been dropped"
    return heading(title, html.P(why, className="lead"), _left_out(pair), html.P(offer))


def _between(testbed: KnownTestbed, old: str, new: str) -> Filter:
    ends = [build.order for name in (old, new) if (build := testbed.find(name))]
    ids = [
        build.id for build in testbed.builds if len(ends) == 2 and ends[0] < build.order <= ends[1]
    ]
    return Filter(testbed_id=testbed.id, candidate_ids=ids)


def _known(visit: Visit, testbed: KnownTestbed, old: str, new: str) -> Component | None:
    groups = triage.summaries(visit.database, _between(testbed, old, new), GROUPS_SHOWN)
    every = link("All of them →", visit.to("/regressions", after=old, up_to=new, state="all"))
    title = "Regressions that other runs found between them"
    return panel(title, lists.regression_groups(visit, groups), aside=every) if groups else None


def _causes(
    visit: Visit, testbed: KnownTestbed, old: str, new: str, cases: list[str]
) -> dict[str, Regression]:
    """Of each case, the worst regression that `new` still has."""
    between = _between(testbed, old, new)
    gone = {build.name for build in testbed.builds if build.id in (between.candidate_ids or ())}
    found = triage.find(visit.database, replace(between, cases=cases))
    return {one.case: one for one in reversed(found) if one.fixed_in not in gone}


def _trend(visit: Visit, case: str) -> str:
    return visit.to("/trend", case=case)
