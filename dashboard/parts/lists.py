"""The tables that several pages show."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import controls, marks
from torchtrend.dashboard.parts.layout import (
    PAGE_ROWS,
    Child,
    copyable,
    folded,
    link,
    offset,
    pager,
    panel,
    quiet,
    table,
)
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import orders
from torchtrend.history.findings import Known
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import MARKS, Mark, marks_of
from torchtrend.model.findings import FindingKind
from torchtrend.model.regressions import GroupSummary, Regression
from torchtrend.model.report import Bisection
from torchtrend.server.services import triage
from torchtrend.stats.estimates import LEVEL

UNCONFIRMED_SHOWN = 8
ORDERS = {
    "": "Worst first",
    "best": "Best first",
    "added": "Most time added",
    "longest": "Longest first",
    "name": "By name",
}
FINDINGS: dict[FindingKind, str] = {
    "faster_variant": "Faster variant",
    "variants_disagree": "Variants disagree",
    "cliff": "Cliff",
    "hidden_sync": "Hidden sync",
    "recompiles": "Recompiles",
    "held_heap": "Hidden by the held heap",
}


def tally(found: Sequence[Comparison]) -> Counter[Mark]:
    return Counter(mark for one in found for mark in marks_of(one))


def comparison_controls(visit: Visit) -> list[Component]:
    verdicts = {"": "All"} | {mark: marks.WORDS[mark].capitalize() for mark in MARKS}
    return [
        controls.choice("Verdict", "show", verdicts, visit.get("show")),
        controls.choice("Order", "sort", ORDERS, visit.get("sort")),
    ]


def page_of(visit: Visit, found: Sequence[Comparison]) -> tuple[list[Comparison], int]:
    """With how many pass the filter."""
    passed = orders.arranged(found, visit.get("show"), visit.get("sort"))
    return passed[offset(visit) :][:PAGE_ROWS], len(passed)


def csv_link(visit: Visit, file: str, path: str, **query: object) -> Component:
    """Of the table as it is filtered and ordered."""
    show, sort = visit.get("show"), visit.get("sort")
    valid = {"show": show * (show in MARKS), "sort": sort * (sort in ORDERS)}
    href = address(path, **query, workloads=visit.get("q"), **valid)
    return link("Download CSV", href, "button", download=file, data_filtered="")


def comparisons(
    visit: Visit,
    shown: Sequence[Comparison],
    total: int,
    href: Callable[[str], str],
    *,
    builds: bool = False,
    causes: Mapping[str, Regression] | None = None,
) -> list[Child]:
    if not shown:
        return [quiet("No case fits. ", link("Clear the filters", visit.changed(show="", q="")))]
    columns = ["Case", "Verdict", f"Ratio ({LEVEL * 100:g} % interval)", "A call"]
    rows = []
    for one in shown:
        case: list[Child] = [link(one.case, href(one.case), "name"), marks.muted(visit, one.case)]
        case += map(html.Small, formatting.remarks(one) + formatting.error_places(one))
        if known := (causes or {}).get(one.case):
            words = f"Regression in {known.candidate}, {known.state}"
            cause = f": {known.cause}" if known.cause and not one.cause else ""
            case.append(html.Small([link(words, f"/regressions/{known.id}"), cause]))
        times = " → ".join(map(formatting.duration, one.seconds))
        cells = [
            html.Div(case),
            marks.of_comparison(one),
            formatting.interval(one),
            times * bool(one.ratio),
        ]
        rows.append(cells + [f"{one.baseline} → {one.candidate}"] * builds)
    return [
        table("Comparisons", columns + ["Builds"] * builds, rows, "figures"),
        pager(visit, total > offset(visit) + PAGE_ROWS, total),
    ]


def regression_groups(
    visit: Visit, groups: Sequence[GroupSummary], *, testbeds: Mapping[int, str] | None = None
) -> Component:
    """A row for each: its worst case, and a link to the others."""
    rows = []
    for worst, states in ((group.worst, group.states) for group in groups):
        case = [
            link(worst.case, f"/regressions/{worst.id}", "name"),
            marks.muted(visit, worst.case),
        ]
        if others := len(states) - 1:
            query = {"after": worst.baseline, "up_to": worst.candidate, "testbed": worst.testbed_id}
            words = f"and {others:,} more of {worst.op}"
            case.append(
                link(words, address("/regressions", op=worst.op, state="all", **query), "more")
            )
        case += map(
            html.Small, filter(None, [worst.cause, formatting.used_by(worst.case, worst.used_by)])
        )
        state: list[Child] = [
            *map(marks.state, dict.fromkeys(states)),
            html.Small(f"in {worst.fixed_in}") if worst.fixed_in else None,
        ]
        step = (
            f"{formatting.short_build(worst.baseline)} → {formatting.short_build(worst.candidate)}"
        )
        cells = [html.Div(case), marks.of_regression(worst), step, html.Div(state)]
        rows.append(cells + ([html.Small(testbeds.get(worst.testbed_id))] if testbeds else []))
    columns = ["Case", "Change", "Builds", "State"] + ["Testbed"] * bool(testbeds)
    return table("Regressions", columns, rows, "figures")


def unconfirmed(
    visit: Visit, *, testbed_id: int | None = None, run_id: int | None = None
) -> Component | None:
    found, total = triage.unconfirmed(
        visit.database, UNCONFIRMED_SHOWN, testbed_id=testbed_id, run_id=run_id
    )
    rows = (
        [
            html.Div([link(one.case, f"/runs/{one.run}", "name"), html.Small(one.status)]),
            marks.badge(marks.of_kind(one.kind), formatting.harm(one.kind, one.ratio)),
            " → ".join(map(formatting.short_build, (one.baseline, one.candidate))),
            marks.state("unconfirmed"),
        ]
        for one in found
    )
    listed = table("Unconfirmed", ["Case", "Change", "Builds", "State"], rows, "figures")
    rest = total - UNCONFIRMED_SHOWN
    more = quiet(f"And {rest:,} more.") if rest > 0 else None
    title = formatting.count(total, "unconfirmed regression")
    return panel(title, listed, more) if found else None


def findings(visit: Visit, found: Sequence[Known], href: Callable[[str], str]) -> Component:
    rows = (
        [
            html.Div(
                [
                    link(one.case, href(one.case), "name"),
                    marks.muted(visit, one.case),
                    html.P(one.message),
                    _code(one),
                ]
            ),
            marks.state(FINDINGS[one.kind]),
            html.Small(", ".join(map(formatting.short_build, one.builds))),
        ]
        for one in found
    )
    return table("Findings", ["Case", "Kind", "Seen in"], rows, "figures")


def bisections(found: Sequence[Bisection]) -> Component:
    rows = (
        [
            html.Div(
                [
                    link(f"Bisection {one.id}: {one.good} → {one.bad}", f"/bisections/{one.id}"),
                    html.Small(one.message),
                ]
            ),
            marks.state(one.state),
        ]
        for one in found
    )
    return table("Bisections", ["Bisection", "State"], rows, "figures")


def _code(found: Known) -> Child:
    title = f"The code of {found.variant}"
    return folded(title, copyable(title.lower(), found.code)) if found.code else None
