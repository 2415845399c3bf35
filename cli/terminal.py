"""Progress and bisections on a terminal. All is printed as Text, so no name is read as markup."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.console
from rich.padding import Padding
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from torchtrend import formatting
from torchtrend.model.builds import version_key
from torchtrend.model.report import Bisection
from torchtrend.worker.progress import Sparingly

STYLES = {"slower": "bold red", "faster": "green", "unsure": "yellow", "error": "bold magenta"}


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
