"""Progress and the report on a terminal. All is Text, so that no name is read as markup."""

import os
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import rich.console
from rich.padding import Padding
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from torchtrend import formatting
from torchtrend.model.builds import version_key
from torchtrend.model.comparisons import Comparison
from torchtrend.model.findings import Finding
from torchtrend.model.report import Bisection, Report
from torchtrend.stats.estimates import LEVEL
from torchtrend.worker.progress import Sparingly

MAX_QUIET_ROWS = 40  # beyond this, rows that show no change are only counted
MAX_ALIGNED_NAME = 64
STYLES = {"slower": "bold red", "faster": "green", "unsure": "yellow", "error": "bold magenta"}
ANSWER_STYLES = {"safe": "bold green", "not_safe": "bold red", "unknown": "bold yellow"}


class Console(rich.console.Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which a gate keeps for regressions."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


@contextmanager
def live_progress() -> Iterator[Callable[[str], None]]:
    """Within it, SIGTERM and the loss of the terminal end the run as Ctrl-C does."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    console = Console(stderr=True)
    if not console.is_terminal:
        yield Sparingly(lambda text: console.print(Text(text), soft_wrap=True))
        return
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, refresh_per_second=2) as progress:
        task = progress.add_task("Resolving builds")
        yield lambda text: progress.update(task, description=text)


def print_report(report: Report, server: str | None, *, to_stderr: bool = False) -> None:
    console, errors = Console(stderr=to_stderr, soft_wrap=True), Console(stderr=True)
    console.print(Text(f"\n{report.decision.sentence}", ANSWER_STYLES[report.decision.answer]))
    for line in formatting.beside_decision(report):
        console.print(Text(line))
    pairs = defaultdict(list)
    for comparison in report.comparisons:
        pairs[comparison.baseline, comparison.candidate].append(comparison)
    summaries = {(one.baseline, one.candidate): one for one in report.summaries}
    for pair, comparisons in pairs.items():  # the pair with the worst regression comes first
        console.print(Text(f"\n{pair[0]} → {pair[1]}", "bold"))
        _print_comparisons(console, comparisons)
        verdicts = Counter("screened" if one.screened else one.verdict for one in comparisons)
        console.print(
            Text(
                ", ".join(f"{n} {verdict}" for verdict, n in verdicts.items())
                + f"{formatting.worse_otherwise(comparisons)}."
            )
        )
        if pair in summaries and len(comparisons) > 1:
            console.print(Text(formatting.summary(summaries[pair])))
        others = [d for d in report.differences if (d.baseline, d.candidate) == pair]
        changed = [formatting.difference(one) for one in others if one.kind != "compiler"]
        if changed and any(comparison.regressed for comparison in comparisons):
            console.print(Text(f"Also changed: {', '.join(changed)}.", "dim"))
        if commits := next(filter(None, (one.commits for one in comparisons)), None):
            console.print(Text(f"The commits between them: {commits}", "dim"))
    _print_findings(console, report.findings)
    lines = [f"{one.name} was left out: {one.error}" for one in report.builds if one.error]
    for line in [*(lines if report.comparisons else []), *report.notes]:
        errors.print(Text(f"\n{line}", "yellow"), soft_wrap=True)
    if report.error:
        errors.print(Text(f"Error: {report.error}", "red"), soft_wrap=True)
    if report.comparisons or not report.error:
        ending = f"\nRun {report.id} {report.state} on {report.testbed}."
        where = f"at {server}/runs/{report.id}" if server else "with `torchtrend serve`."
        console.print(Text(f"{ending} Browse it {where}", "dim"))


def print_gate(report: Report, status: int) -> None:
    """Why a gate ends as it does. Other statuses have said so already."""
    worse = len({one.case for one in report.comparisons if one.regressed})
    why = f"{formatting.count(worse, 'case')} regressed." if worse else report.decision.sentence
    lacking = "a selected file, case or build got no comparison."
    unknown = report.decision.answer == "unknown"
    lines = {
        0: ("The gate passed.", "green"),
        1: (f"The gate failed: {why}", "red"),
        4: (f"The gate failed: {report.decision.sentence if unknown else lacking}", "red"),
    }
    if report.decision.answer != "safe":
        lines[0] = f"The gate passed, but --strict would not. {report.decision.sentence}", "yellow"
    if status in lines:
        Console(stderr=True, soft_wrap=True).print(Text(*lines[status]))


def print_bisection(found: Bisection, *, to_stderr: bool = False) -> None:
    console = Console(stderr=to_stderr, soft_wrap=True)
    console.print(Text(f"\n{found.case or 'Measured'} against {found.good}", "bold"))
    width = max(len(step.build) for step in found.steps)
    for step in sorted(found.steps, key=lambda step: version_key(step.build)):
        line = f"{step.build:{width}}  {step.outcome:7}  {formatting.step_result(step)}"
        console.print(Text(line, STYLES["slower"] if step.outcome == "bad" else ""))
    console.print(Text(f"\n{found.message}"))
    if found.cause:
        _indented(console, found.cause, "dim")


def _print_comparisons(console: Console, comparisons: Sequence[Comparison]) -> None:
    quiet = len(comparisons) > MAX_QUIET_ROWS
    shown = [c for c in comparisons if not quiet or c.is_notable]
    heading = (
        "case",
        "verdict",
        f"{'time ' * any(one.worse for one in shown)}ratio ({LEVEL * 100:g} % interval)",
        "baseline",
        "candidate",
    )
    rows = [
        (
            one.case,
            formatting.verdicts(one),
            formatting.interval(one),
            formatting.duration(one.baseline_seconds),
            formatting.duration(one.candidate_seconds),
        )
        for one in shown
    ]
    widths = [
        min(MAX_ALIGNED_NAME, max(map(len, cells))) for cells in zip(heading, *rows, strict=True)
    ]
    if rows:
        console.print(_row(heading, widths, ""), style="dim")
    for comparison, row in zip(shown, rows, strict=True):
        console.print(
            _row(
                row,
                widths,
                STYLES.get(
                    "slower" if comparison.is_slower or comparison.worse else comparison.verdict, ""
                ),
            )
        )
        for line in formatting.remarks(comparison) + formatting.error_places(comparison):
            _indented(console, line, "dim")


def _row(cells: Sequence[str], widths: Sequence[int], verdict_style: str) -> Text:
    row = Text()
    for index, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        padded = cell.rjust(width) if index > 2 else cell.ljust(width)
        row.append(padded + "  ", verdict_style if index == 1 else "")
    row.rstrip()
    return row


def _print_findings(console: Console, findings: Sequence[Finding]) -> None:
    if findings:
        console.print(Text("\nFindings", "bold"))
    for group in formatting.grouped_findings(findings):
        console.print(Text(f"{group[-1].case} in {', '.join(one.build for one in group)}"))
        _indented(console, group[-1].message)


def _indented(console: Console, line: str, style: str = "") -> None:
    if console.is_terminal:
        console.print(Padding(Text(line, style), (0, 0, 0, 4), expand=False), soft_wrap=False)
    else:
        console.print(Text(f"    {line}"))
