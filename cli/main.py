"""The `torchtrend` command."""

import sys
from typing import Annotated

import typer

from torchtrend.cli import (
    bisect,
    bundles,
    compare,
    doctor,
    envs,
    export,
    gate,
    mail,
    service,
    token,
    workloads,
)
from torchtrend.cli.failures import exit_status_of
from torchtrend.cli.parsing import add_measuring_command

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print settings, passwords included
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
add_measuring_command(app, compare.compare)
add_measuring_command(
    app,
    bisect.bisect,
    without=["budget", "baseline", "remedies", "server", "pool", "markdown", "html"],
)
add_measuring_command(app, gate.gate, without=["refs", "baseline"])
app.command()(export.export)
app.command("import")(bundles.import_bundle)
app.command()(service.serve)
app.command()(service.worker)
app.command()(workloads.workloads)
app.command()(doctor.doctor)
app.add_typer(token.app, name="token")
app.add_typer(envs.app, name="envs")
app.add_typer(mail.app, name="mail")


def _print_version(requested: bool) -> None:
    if requested:
        from torchtrend import __version__

        print(__version__)
        raise typer.Exit


@app.callback()
def root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """What got slower between PyTorch versions, by how much, and why."""


def main() -> None:
    sys.exit(exit_status_of(lambda: app(prog_name="torchtrend")))
