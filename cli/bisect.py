"""`torchtrend bisect`."""

from enum import StrEnum
from typing import Annotated, cast

import typer

from torchtrend.cli import options as flags
from torchtrend.cli.trailing import command_of
from torchtrend.errors import UsageError
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.options import DEFAULT_THRESHOLD, DEFAULT_TIMEOUT_SECONDS

STATUSES = {"finished": 0, "cancelled": 130}
Followed = StrEnum("Followed", METRICS)  # type: ignore[misc]


def bisect(
    context: typer.Context,
    good: Annotated[str, typer.Argument(metavar="GOOD", help="An older version that is fine.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A newer one that is worse.")],
    workloads: flags.Selectors = None,
    setup: flags.Setup = None,
    stmt: flags.Stmt = None,
    project: flags.ProjectFolder = None,
    tests: flags.Tests = None,
    whole: flags.Whole = False,
    network: flags.Network = False,
    unconfined: flags.Unconfined = False,
    variables: flags.Variables = None,
    packages: flags.Packages = None,
    refs: flags.Refs = None,
    device: flags.Device = "cpu",
    threads: flags.Threads = 1,
    timeout: flags.Timeout = DEFAULT_TIMEOUT_SECONDS,
    threshold: flags.Threshold = f"{DEFAULT_THRESHOLD:.0%}",
    hold_heap: flags.HoldHeap = True,
    metric: Annotated[
        Followed | None, typer.Option(help="What to follow. By default, the worst.")
    ] = None,
    json: flags.Json = None,
) -> None:
    """Find the first bad release or nightly. Of several cases, it follows the worst."""
    from torchtrend.cli import inputs, outputs, programs, terminal
    from torchtrend.runs.reports import as_json
    from torchtrend.settings import load_settings
    from torchtrend.store.database import open_database
    from torchtrend.worker.local import LocalWorker

    typed = programs.Typed(
        command_of(context), project, tests, whole, network, variables, packages, refs
    )
    other_cases = bool(workloads) or stmt is not None
    chosen = programs.choose(typed, [good, bad], other_cases=other_cases)
    if not (other_cases or chosen.programs):
        raise UsageError("Say what to bisect, with -w or --stmt, --pytest or a command after --.")
    settings = load_settings()
    outputs.check_writable({"--json": json})
    options = inputs.options(
        device, threshold, threads=threads, timeout_seconds=timeout, hold_heap=hold_heap
    )
    with (
        inputs.chosen_workloads(settings, workloads or [], setup, stmt, chosen) as (
            catalog,
            selectors,
        ),
        terminal.live_progress() as show,
    ):
        here = LocalWorker(settings, open_database(settings), options, show, chosen.settings)
        found = here.bisect(
            catalog, [good, bad], selectors, cast("Metric | None", metric and metric.value)
        )
    try:
        if json is not None:
            outputs.write(json, as_json(found))
    finally:
        terminal.print_bisection(found, to_stderr=json == outputs.STANDARD_OUTPUT)
    raise typer.Exit(STATUSES.get(found.state, 3))
