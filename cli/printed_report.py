"""A run's report on a terminal. All is printed as Text, so that no name is read as markup."""

from collections.abc import Sequence

from rich.text import Text

from torchtrend import formatting
from torchtrend.cli.statuses import Status
from torchtrend.cli.terminal import STYLES, Console
from torchtrend.exports import layout
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision
from torchtrend.model.findings import Finding
from torchtrend.model.report import Report

MAX_FULL_TABLE_ROWS = 40  # about a screen; in a longer table, cases with no change are only counted
MAX_COLUMN_CHARACTERS = 64  # one longer name shifts its own row, and does not widen all the others
ANSWER_STYLES = {"safe": "bold green", "not_safe": "bold red", "unknown": "bold yellow"}


def print_report(report: Report, server: str | None, *, to_stderr: bool = False) -> None:
    console, errors, decision = Console(stderr=to_stderr), Console(stderr=True), report.decision
    console.print_text(f"\n{formatting.decision(decision)}", ANSWER_STYLES[decision.answer])
    for line in formatting.beside_decision(decision):
        console.print_text(line)
    for pair in layout.build_pairs(report):
        _print_pair(console, report, pair)
    _print_findings(console, report.findings)
    for build in report.builds:
        if build.error and report.comparisons:  # without any, the run's own error says it
            errors.print_text(f"\n{build.name} was left out: {build.error}", "yellow")
    for note in report.notes:
        errors.print_text(f"\n{note}", "yellow")
    if report.error:
        errors.print_text(f"Error: {report.error}", "red")
    if report.comparisons or not report.error:
        ending = f"\nRun {report.id} {report.state} on {report.testbed}."
        where = f"at {server}/runs/{report.id}" if server else "with `torchtrend serve`."
        console.print_text(f"{ending} Browse it {where}", "dim")


def print_status(report: Report, status: Status, *, is_gate: bool) -> None:
    """Print why the command exits with this status, unless the report has said so."""
    errors = Console(stderr=True)
    if status == Status.FAILED and report.state == "finished":
        errors.print_text("No case could be timed in two builds, so the exit status is 3.", "red")
    elif is_gate and status in (Status.OK, Status.REGRESSED, Status.UNKNOWN):
        errors.print_text(*_gate_outcome(report.decision, status))


def _gate_outcome(decision: Decision, status: Status) -> tuple[str, str]:
    """Return the line that says whether a gate passed, and its style."""
    why = formatting.decision(decision)
    if status == Status.OK:
        if decision.answer == "safe":
            return "The gate passed.", "green"
        return f"The gate passed, but --strict would not. {why}", "yellow"
    if status == Status.REGRESSED and decision.regressed_cases:
        why = f"{formatting.regressed(decision)}."
    elif status == Status.UNKNOWN and decision.answer != "unknown":
        why = "a selected file, case or build got no comparison."
    return f"The gate failed: {why}", "red"


def _print_pair(console: Console, report: Report, pair: layout.BuildPair) -> None:
    comparisons = pair.comparisons
    console.print_text(f"\n{pair.baseline} → {pair.candidate}", "bold")
    if layout.is_of_one_program(report):
        _print_program(console, comparisons[0], report.decision)
    else:
        _print_cases(console, pair)
    differences = [
        formatting.difference(d)
        for d in report.differences
        if (d.baseline, d.candidate) == (pair.baseline, pair.candidate) and d.kind != "compiler"
    ]
    if differences and any(comparison.regressed for comparison in comparisons):
        console.print_text(f"Also changed: {', '.join(differences)}.", "dim")
    if commits := next(filter(None, (c.diagnosis.commits for c in comparisons)), None):
        console.print_text(f"The commits between them: {commits}", "dim")
    best = (next((r for r in c.diagnosis.remedies[:3] if r.code), None) for c in comparisons)
    for title, code in {formatting.remedy_code_title(r): r.code for r in best if r}.items():
        console.print_text(f"\n{title}:", "bold")
        console.print_text(str(code))


def _print_program(console: Console, comparison: Comparison, decision: Decision) -> None:
    if comparison.changes:
        _print_figures(console, comparison, indent="")
    is_decided = comparison.pair == (decision.baseline, decision.candidate)
    in_sentence = formatting.failure(comparison) if is_decided else None
    for line in formatting.remarks(comparison):
        if line != in_sentence:
            console.print_text(line)
    for line in formatting.error_places(comparison):
        console.print_indented(line, "dim")


def _print_figures(console: Console, comparison: Comparison, indent: str) -> None:
    titles = formatting.figure_columns(comparison, layout.INTERVAL_TITLE)
    figures = formatting.figures(comparison)
    widths = _widths(titles, [figure.cells for figure in figures])
    rows = [(titles, "dim"), *((figure.cells, STYLES.get(figure.tone, "")) for figure in figures)]
    for cells, style in rows:
        padded = (
            cell.rjust(width) if index in (1, 2) else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        console.print_text(indent + "  ".join(padded).rstrip(), style)


def _print_cases(console: Console, pair: layout.BuildPair) -> None:
    comparisons = pair.comparisons
    all_fit = len(comparisons) <= MAX_FULL_TABLE_ROWS
    if listed := [comparison for comparison in comparisons if all_fit or comparison.is_notable]:
        _print_table(console, listed)
    console.print_text(f"{formatting.verdict_counts(comparisons)}.")
    if pair.summary and len(comparisons) > 1:
        console.print_text(formatting.summary(pair.summary))


def _print_table(console: Console, comparisons: Sequence[Comparison]) -> None:
    worse_metrics = {change.metric for c in comparisons for change in c.worse_changes}
    ratio_title = "time ratio" if worse_metrics - {"time"} else "ratio"
    ratio_title += f" ({layout.INTERVAL_TITLE})"
    titles = ["case", "verdict", ratio_title, "baseline", "candidate"]
    rows = [_cells(comparison) for comparison in comparisons]
    widths = _widths(titles, rows)
    console.print(_aligned(titles, widths), style="dim", soft_wrap=True)
    for comparison, row in zip(comparisons, rows, strict=True):
        style = STYLES.get(formatting.tone(comparison), "")
        console.print(_aligned(row, widths, style), soft_wrap=True)
        if formatting.has_figures(comparison):
            _print_figures(console, comparison, indent="    ")
        for line in formatting.remarks(comparison) + formatting.error_places(comparison):
            console.print_indented(line, "dim")


def _widths(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> list[int]:
    columns = zip(titles, *rows, strict=True)
    return [min(MAX_COLUMN_CHARACTERS, max(map(len, column))) for column in columns]


def _cells(comparison: Comparison) -> list[str]:
    verdicts, ratio = formatting.verdicts(comparison), formatting.interval(comparison)
    return [comparison.case, verdicts, ratio, *map(formatting.duration, comparison.seconds)]


def _aligned(cells: Sequence[str], widths: Sequence[int], verdict_style: str = "") -> Text:
    row = Text()
    for index, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        padded = cell.rjust(width) if index > 2 else cell.ljust(width)
        row.append(padded + "  ", verdict_style if index == 1 else "")
    row.rstrip()
    return row


def _print_findings(console: Console, findings: Sequence[Finding]) -> None:
    if findings:
        console.print_text("\nFindings", "bold")
    for group in formatting.grouped_findings(findings):
        console.print_text(f"{group[-1].case} in {', '.join(f.build for f in group)}")
        console.print_indented(group[-1].message)
