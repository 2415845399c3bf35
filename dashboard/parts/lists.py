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
    link,
    offset,
    pager,
    panel,
    quiet,
    table,
)
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history.findings import Known
from torchtrend.model.deltas import MARKS, Mark, mark_of
from torchtrend.model.regressions import Group, Regression, Unconfirmed
from torchtrend.model.report import Comparison, FindingKind
from torchtrend.stats.estimates import LEVEL

UNCONFIRMED_SHOWN = 8
ORDERS: dict[str, tuple[str, Callable[[Comparison], float | str]]] = {
    "": ("Worst first", lambda found: 0),
    "best": ("Best first", lambda found: found.ratio or float("inf")),
    "added": ("Most time added", lambda found: -_added_seconds(found)),
    "longest": ("Longest first", lambda found: -(found.candidate_seconds or 0)),
    "name": ("By name", lambda found: found.case),
}
FINDINGS: dict[FindingKind, str] = {
    "faster_variant": "Faster variant",
    "variants_disagree": "Variants disagree",
    "cliff": "Cliff",
    "hidden_sync": "Hidden sync",
    "slow_first_call": "Slow first call",
}


def tally(found: Sequence[Comparison]) -> Counter[Mark]:
    return Counter(map(mark_of, found))


def comparison_controls(visit: Visit) -> list[Component]:
    verdicts = {"": "All"} | {mark: marks.WORDS[mark].capitalize() for mark in MARKS}
    orders = {key: label for key, (label, _) in ORDERS.items()}
    return [
        controls.choice("Verdict", "show", verdicts, visit.get("show")),
        controls.choice("Order", "sort", orders, visit.get("sort")),
    ]


def page_of(visit: Visit, found: Sequence[Comparison]) -> tuple[list[Comparison], int]:
    """`found` comes worst first. With how many pass the filter."""
    passed = [one for one in found if visit.get("show") in ("", mark_of(one))]
    passed.sort(key=ORDERS.get(visit.get("sort"), ORDERS[""])[1])
    return passed[offset(visit) :][:PAGE_ROWS], len(passed)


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
        case: list[Child] = [link(one.case, href(one.case), "name")]
        case += map(html.Small, formatting.remarks(one) + formatting.error_places(one))
        if known := (causes or {}).get(one.case):
            words = f"Regression in {known.candidate}, {known.state}"
            cause = f": {known.cause}" if known.cause and not one.cause else ""
            case.append(html.Small([link(words, f"/regressions/{known.id}"), cause]))
        times = " → ".join(map(formatting.duration, (one.baseline_seconds, one.candidate_seconds)))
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
    groups: Sequence[Group], *, testbeds: Mapping[int, str] | None = None
) -> Component:
    """A row for each: its worst case, and a link to the others."""
    rows = []
    for worst, *others in (group.regressions for group in groups):
        case: list[Child] = [link(worst.case, f"/regressions/{worst.id}", "name")]
        if others:
            query = {"after": worst.baseline, "up_to": worst.candidate, "testbed": worst.testbed_id}
            words = f"and {len(others)} more of {worst.op}"
            case.append(
                link(words, address("/regressions", op=worst.op, state="all", **query), "more")
            )
        case.append(html.Small(worst.cause))
        state: list[Child] = [
            *map(marks.state, dict.fromkeys(one.state for one in (worst, *others))),
            html.Small(f"in {worst.fixed_in}") if worst.fixed_in else None,
        ]
        step = (
            f"{formatting.short_build(worst.baseline)} → {formatting.short_build(worst.candidate)}"
        )
        cells = [html.Div(case), marks.of_regression(worst), step, html.Div(state)]
        rows.append(cells + ([html.Small(testbeds.get(worst.testbed_id))] if testbeds else []))
    columns = ["Case", "Change", "Builds", "State"] + ["Testbed"] * bool(testbeds)
    return table("Regressions", columns, rows, "figures")


def unconfirmed(found: Sequence[Unconfirmed]) -> Component | None:
    rows = (
        [
            html.Div([link(one.case, f"/runs/{one.run}", "name"), html.Small(one.status)]),
            marks.badge(one.kind, formatting.harm(one.kind, one.ratio)),
            " → ".join(map(formatting.short_build, (one.baseline, one.candidate))),
            marks.state("unconfirmed"),
        ]
        for one in found[:UNCONFIRMED_SHOWN]
    )
    listed = table("Unconfirmed", ["Case", "Change", "Builds", "State"], rows, "figures")
    rest = len(found) - UNCONFIRMED_SHOWN
    more = quiet(f"And {rest:,} more.") if rest > 0 else None
    title = formatting.count(len(found), "unconfirmed regression")
    return panel(title, listed, more) if found else None


def findings(found: Sequence[Known], href: Callable[[str], str]) -> Component:
    rows = (
        [
            html.Div([link(one.case, href(one.case), "name"), html.P(one.message)]),
            marks.state(FINDINGS[one.kind]),
            html.Small(", ".join(map(formatting.short_build, one.builds))),
        ]
        for one in found
    )
    return table("Findings", ["Case", "Kind", "Seen in"], rows, "figures")


def _added_seconds(found: Comparison) -> float:
    return (found.baseline_seconds or 0) * ((found.ratio or 1) - 1)
