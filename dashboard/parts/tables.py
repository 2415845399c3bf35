"""The tables that several pages show."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import badges, controls, results
from torchtrend.dashboard.parts.layout import (
    Child,
    button_link,
    collapsible,
    copy_box,
    link,
    note,
    panel,
    stack,
    table,
)
from torchtrend.dashboard.parts.paging import paginate
from torchtrend.dashboard.parts.remedies import code_boxes
from torchtrend.dashboard.visit import Visit, address
from torchtrend.exports.layout import INTERVAL_TITLE
from torchtrend.history import orders
from torchtrend.history.findings import FindingInBuilds
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import MARKS
from torchtrend.model.findings import FindingKind
from torchtrend.model.regressions import GroupSummary, Regression, Unconfirmed
from torchtrend.model.report import Bisection
from torchtrend.server.services import suspects
from torchtrend.stats.estimates import LEVEL
from torchtrend.store.regressions import Filter

SORT_OPTIONS = {
    "": "Worst first",
    "best": "Best first",
    "added": "Most time added",
    "longest": "Longest first",
    "name": "By name",
}
FINDING_LABELS: dict[FindingKind, str] = {
    "faster_variant": "Faster variant",
    "variants_disagree": "Variants disagree",
    "cliff": "Cliff",
    "hidden_sync": "Hidden sync",
    "recompiles": "Recompiles",
    "held_heap": "Hidden by the held heap",
}


def comparison_controls(visit: Visit, file: str, csv_path: str, **query: object) -> list[Component]:
    """Return the filter and the order of a table of comparisons, and a link to its rows as CSV."""
    show, sort = visit.get("show"), visit.get("sort")
    verdicts = {"": "All"} | {mark: badges.LABELS[mark].capitalize() for mark in MARKS}
    query["workloads"] = visit.get("q")
    query["show"] = show if show in MARKS else None
    query["sort"] = sort if sort in SORT_OPTIONS else None
    return [
        controls.select("Verdict", "show", verdicts, show),
        controls.select("Order", "sort", SORT_OPTIONS, sort),
        button_link("Download CSV", address(csv_path, **query), download=file, data_filtered=""),
    ]


def comparison_page(
    visit: Visit, comparisons: Sequence[Comparison]
) -> tuple[Sequence[Comparison], Child]:
    """Return the comparisons that the address selects, in its order, and their pager."""
    return paginate(
        visit, orders.filter_and_sort(comparisons, visit.get("show"), visit.get("sort"))
    )


def comparisons(
    visit: Visit,
    comparisons: Sequence[Comparison],
    case_link: Callable[[str], Component],
    context: Callable[[Comparison], Iterable[Component]],
    *,
    show_builds: bool = False,
) -> Component:
    """Return a table of comparisons. `context` gives the lines that the history adds to one."""
    if not comparisons:
        return note("No case fits. ", link("Clear the filters", visit.with_query(show="", q="")))
    columns = ["Case", "Verdict", f"Ratio ({LEVEL * 100:g} % interval)", "A call"]
    columns = columns[:2] if all(map(formatting.has_figures, comparisons)) else columns
    rows = []
    for comparison in comparisons:
        remarks = [*formatting.remarks(comparison), *formatting.error_places(comparison)]
        lines = [case_link(comparison.case), *map(html.Small, remarks), *context(comparison)]
        lines += code_boxes(comparison)
        if has_figures := formatting.has_figures(comparison):
            lines.insert(1, figures(comparison))
        name, command = comparison.case, formatting.case_name(comparison)
        if comparison.program and name not in comparison.program.command and command not in name:
            lines.insert(1, html.Small(command))
        times = " → ".join(map(formatting.duration, comparison.seconds)) if comparison.time else ""
        on_time = ["", ""] if has_figures else [formatting.interval(comparison), times]
        cells = [stack(*lines), badges.verdicts(comparison), *on_time][: len(columns)]
        rows.append([*cells, " → ".join(comparison.pair)] if show_builds else cells)
    return table("Comparisons", [*columns, "Builds"] if show_builds else columns, rows)


def regression_lines(comparison: Comparison, regressions: Sequence[Regression]) -> list[Component]:
    """Return a link to each regression behind a comparison, with its cause where that is news."""
    lines = list[Component]()
    for regression in regressions:
        text = f"Regression in {regression.candidate}, {regression.state}"
        text += f": {formatting.harm(regression.kind, None)}" if regressions[1:] else ""
        is_told = regression.kind == "differs" or comparison.failure or comparison.causes
        cause = f": {regression.cause}" if regression.cause and not is_told else ""
        lines.append(html.Small([link(text, f"/regressions/{regression.id}"), cause]))
    return lines


def figures(comparison: Comparison) -> Component:
    """Return the table of a program's metrics."""
    columns = formatting.figure_columns(comparison, INTERVAL_TITLE)
    rows = (
        [*figure.cells[:-1], badges.verdict(figure.tone, figure.verdict)]
        for figure in formatting.figures(comparison)
    )
    return table("Metrics", columns, rows, "metrics")


def program_panel(
    title: str, comparison: Comparison, context: Sequence[Component], aside: Child = None
) -> Component:
    """Return a program's command, its figures or its error, and the remarks on them."""
    assert comparison.program
    error, failure = formatting.error(comparison), formatting.failure(comparison)
    return panel(
        title,
        copy_box("the command", comparison.program.command),
        figures(comparison) if comparison.changes else None,
        copy_box("the error", error) if error else None,
        *(note(line) for line in formatting.remarks(comparison) if line != failure),
        *code_boxes(comparison),
        *context,
        *results.evidence(comparison),
        aside=aside,
    )


def regression_groups(
    visit: Visit, groups: Sequence[GroupSummary], testbed_names: Mapping[int, str] | None = None
) -> Component:
    """Return a table with each group's worst regression, and a link to its others."""
    columns, rows = ["Case", "Change", "Builds", "State"], []
    for group in groups:
        worst = group.worst
        lines = [badges.case_link(visit, worst.case, f"/regressions/{worst.id}")]
        if others := len(group.states) - 1:
            query = {"after": worst.baseline, "up_to": worst.candidate, "testbed": worst.testbed_id}
            href = address("/regressions", op=worst.op, state="all", **query)
            lines.append(link(f"and {others:,} more of {worst.op}", href, "more"))
        remarks = [worst.disputed, worst.cause, formatting.used_by(worst)]
        fixed_in = html.Small(f"in {worst.fixed_in}") if worst.fixed_in else None
        cells = [
            stack(*lines, *map(html.Small, filter(None, remarks))),
            badges.harm(worst.kind, formatting.harm(worst.kind, worst.ratio, worst.change)),
            _builds(worst),
            stack(*map(badges.state, dict.fromkeys(group.states)), fixed_in),
        ]
        if testbed_names:
            cells.append(html.Small(testbed_names.get(worst.testbed_id)))
        rows.append(cells)
    return table("Regressions", [*columns, "Testbed"] if testbed_names else columns, rows)


def unconfirmed_panel(visit: Visit, filters: Filter, run_id: int | None = None) -> Component | None:
    shown, total = suspects.find(visit.database, filters, 8, run_id=run_id)
    if not shown:
        return None
    rows = (
        [
            stack(link(suspect.case, f"/runs/{suspect.run}", "name"), html.Small(suspect.status)),
            badges.harm(suspect.kind, formatting.harm(suspect.kind, suspect.ratio)),
            _builds(suspect),
            badges.state("unconfirmed"),
        ]
        for suspect in shown
    )
    return panel(
        formatting.count(total, "unconfirmed regression"),
        table("Unconfirmed", ["Case", "Change", "Builds", "State"], rows),
        note(f"And {total - len(shown):,} more.") if total > len(shown) else None,
    )


def findings(
    findings: Sequence[FindingInBuilds], case_link: Callable[[str], Component]
) -> Component:
    rows = []
    for finding in findings:
        lines = [case_link(finding.case), html.P(finding.message)]
        if finding.code:
            title = f"The code of {finding.variant}"
            lines.append(collapsible(title, copy_box(title.lower(), finding.code)))
        builds = html.Small(", ".join(map(formatting.short_build, finding.builds)))
        rows.append([stack(*lines), badges.state(FINDING_LABELS[finding.kind]), builds])
    return table("Findings", ["Case", "Kind", "Seen in"], rows)


def bisections(bisections: Sequence[Bisection]) -> Component:
    rows = []
    for bisection in bisections:
        title = f"Bisection {bisection.id}: {bisection.good} → {bisection.bad}"
        lines = link(title, f"/bisections/{bisection.id}"), html.Small(bisection.message)
        rows.append([stack(*lines), badges.state(bisection.state)])
    return table("Bisections", ["Bisection", "State"], rows)


def _builds(regression: Regression | Unconfirmed) -> str:
    return " → ".join(map(formatting.short_build, (regression.baseline, regression.candidate)))
