"""`torchtrend gate`: `compare --strict`, with the builds read from the project's pins."""

from typing import Annotated

import typer

from torchtrend.cli.flags import Request


def gate(
    request: Request,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="The branch that the change will go into.")
    ] = None,
    pins: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Read torch's pin only from here. May be repeated."),
    ] = None,
    base_code: Annotated[
        bool, typer.Option("--base-code", help="Run the old torch with the base's own code.")
    ] = False,
    github: Annotated[
        bool, typer.Option("--github", help="In GitHub Actions: write the summary and a comment.")
    ] = False,
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="With --github: which comment to update.")
    ] = "torchtrend",
) -> None:
    """Check a change to your pin of torch. Exits 0 if safe or unchanged, 1 if not, 4 if not known.

    It compares the torch that --base pins with the one that your files pin now:
    gate --base main -- python train.py
    """
    from torchtrend.cli.github import Job
    from torchtrend.cli.pin_check import check_pin

    job = Job(name) if github else None
    raise typer.Exit(check_pin(request, job, base, pins or [], base_code=base_code))
