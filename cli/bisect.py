"""`torchtrend bisect`."""

from dataclasses import replace
from enum import StrEnum
from typing import Annotated, cast

import typer

from torchtrend.cli.flags import Request
from torchtrend.model.metrics import METRICS, Metric

MetricChoice = StrEnum("MetricChoice", list(METRICS))  # type: ignore[misc]


def bisect(
    request: Request,
    good: Annotated[str, typer.Argument(metavar="GOOD", help="An older version that is fine.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A newer one that is worse.")],
    metric: Annotated[
        MetricChoice | None, typer.Option(help="What to follow. By default, the worst.")
    ] = None,
) -> None:
    """Find the first bad release or nightly. Of several cases, it follows the worst."""
    from torchtrend.cli.measuring import run_bisection
    from torchtrend.cli.reporting import present_bisection

    followed = cast("Metric | None", metric and metric.value)
    bisection = run_bisection(replace(request, builds=[good, bad]), followed)
    raise typer.Exit(present_bisection(request, bisection))
