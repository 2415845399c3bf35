"""`torchtrend compare`."""

from dataclasses import replace
from typing import Annotated

import typer

from torchtrend.cli.flags import Request


def compare(
    request: Request,
    builds: Annotated[
        list[str],
        typer.Argument(
            metavar="BUILD BUILD...",
            help="current, latest, 2.8.0, 2.8, 2.8.0+cpu, rc, nightly, a python's path, "
            "or LABEL=BUILD.",
        ),
    ],
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression",
            help="Exit 1 on a regression, else 4 where a case got no comparison.",
        ),
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 0 if safe, 1 if not safe, 4 if not known.")
    ] = False,
) -> None:
    """Measure two or more builds, and say if the upgrade is safe.

    Measure your own program by writing it last: compare current latest -- python train.py
    """
    from torchtrend.cli.measuring import run_comparison
    from torchtrend.cli.reporting import present_report

    report = run_comparison(replace(request, builds=builds))
    status = present_report(request, report, strict=strict, fail_on_regression=fail_on_regression)
    raise typer.Exit(status)
