"""Progress and reports on a terminal. All is printed as Text, so that no name is read as markup."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import rich.console
from rich.padding import Padding
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from torchtrend import formatting
from torchtrend.cli.statuses import Status
from torchtrend.exports import layout
from torchtrend.model.builds import version_key
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision
from torchtrend.model.findings import Finding
from torchtrend.model.report import Bisection, Report
from torchtrend.worker.progress import Sparingly

MAX_FULL_TABLE_ROWS = 40  # about a screen; in a longer table, cases with no change are only counted
MAX_COLUMN_CHARACTERS = 64  # one longer name shifts its own row, and does not widen all the others
STYLES = {"slower": "bold red", "faster": "green", "unsure": "yellow", "error": "bold magenta"}
ANSWER_STYLES = {"safe": "bold green", "not_safe": "bold red", "unknown": "bold yellow"}


class Console(rich.console.Console):
    def print_text(self, text: str, style: str = "") -> None:
        self.print(Text(text, style), soft_wrap=True)

    def print_indented(self, text: str, style: str = "") -> None:
        if self.is_terminal:
            self.print(Padding(Text(text, style), (0, 0, 0, 4), expand=False))
        else:
            self.print_text(f"    {text}")

    def on_broken_pipe(self) -> None:
        """Drop further output. Rich would exit with 1, which is the status of a regression."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


@contextmanager
def live_progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows progress, and make SIGTERM and SIGHUP act as Ctrl-C does."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it on purpose
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    console = Console(stderr=True)
    if not console.is_terminal:
        yield Sparingly(console.print_text)
        return
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, refresh_per_second=2) as progress:
        task = progress.add_task("Resolving builds")
        yield lambda text: progress.update(task, description=text)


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


def print_bisection(bisection: Bisection, *, to_stderr: bool = False) -> None:
    console = Console(stderr=to_stderr)
    console.print_text(f"\n{bisection.case or 'Measured'} against {bisection.good}", "bold")
    width = max(len(step.build) for step in bisection.steps)
    for step in sorted(bisection.steps, key=lambda step: version_key(step.build)):
        line = f"{step.build:{width}}  {step.outcome:7}  {formatting.step_result(step)}"
        console.print_text(line, STYLES["slower"] if step.outcome == "bad" else "")
    console.print_text(f"\n{bisection.message}")
    if bisection.cause:
        console.print_indented(bisection.cause, "dim")


def _gate_outcome(decision: Decision, status: Status) -> tuple[str, str]:
    """Return the line that says whether a gate passed, and its style."""
    why = formatting.decision(decision)
    if status == Status.OK:
        if decision.answer == "safe":
            return "The gate passed.", "green"
        return f"The gate passed, but --strict would not. {why}", "yellow"
    if status == Status.REGRESSED and decision.regressed_cases:
        why = f"{formatting.count(decision.regressed_cases, 'case')} regressed."
    elif status == Status.UNKNOWN and decision.answer != "unknown":
        why = "a selected file, case or build got no comparison."
    return f"The gate failed: {why}", "red"


def _print_pair(console: Console, report: Report, pair: layout.BuildPair) -> None:
    comparisons = pair.comparisons
    console.print_text(f"\n{pair.baseline} → {pair.candidate}", "bold")
    all_fit = len(comparisons) <= MAX_FULL_TABLE_ROWS
    if listed := [comparison for comparison in comparisons if all_fit or comparison.is_notable]:
        _print_table(console, listed)
    console.print_text(f"{formatting.verdict_counts(comparisons)}.")
    if pair.summary and len(comparisons) > 1:
        console.print_text(formatting.summary(pair.summary))
    differences = [
        formatting.difference(d)
        for d in report.differences
        if (d.baseline, d.candidate) == (pair.baseline, pair.candidate) and d.kind != "compiler"
    ]
    if differences and any(comparison.regressed for comparison in comparisons):
        console.print_text(f"Also changed: {', '.join(differences)}.", "dim")
    if commits := next(filter(None, (c.diagnosis.commits for c in comparisons)), None):
        console.print_text(f"The commits between them: {commits}", "dim")


def _print_table(console: Console, comparisons: Sequence[Comparison]) -> None:
    worse_metrics = {change.metric for c in comparisons for change in c.worse_changes}
    ratio_title = "time ratio" if worse_metrics - {"time"} else "ratio"
    ratio_title += f" ({layout.INTERVAL_TITLE})"
    titles = ["case", "verdict", ratio_title, "baseline", "candidate"]
    rows = [_cells(comparison) for comparison in comparisons]
    columns = zip(titles, *rows, strict=True)
    widths = [min(MAX_COLUMN_CHARACTERS, max(map(len, column))) for column in columns]
    console.print(_aligned(titles, widths), style="dim", soft_wrap=True)
    for comparison, row in zip(comparisons, rows, strict=True):
        tone = "slower" if comparison.worse_changes else formatting.time_verdict(comparison)
        console.print(_aligned(row, widths, STYLES.get(tone, "")), soft_wrap=True)
        for line in formatting.remarks(comparison) + formatting.error_places(comparison):
            console.print_indented(line, "dim")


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
