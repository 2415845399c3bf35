"""The `torchtrend` command. Commands import what they need as they run, so --help is quick."""

import sys
import traceback
from typing import Annotated

import typer

from torchtrend.cli import bisect, compare, doctor, envs, export, mail, service, token, workloads
from torchtrend.cli.trailing import WithCommand
from torchtrend.errors import NotFoundError, TorchtrendError, UsageError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print settings, passwords included
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=WithCommand)(compare.compare)
app.command(cls=WithCommand)(bisect.bisect)
app.command()(export.export)
app.command()(service.serve)
app.command()(service.worker)
app.command()(workloads.workloads)
app.command()(doctor.doctor)
app.add_typer(token.app, name="token")
app.add_typer(envs.app, name="envs")
app.add_typer(mail.app, name="mail")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("torchtrend"))
        raise typer.Exit


@app.callback()
def root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """What got slower between PyTorch versions, by how much, and why."""


def main() -> None:
    try:
        app(prog_name="torchtrend")
    except TorchtrendError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError | NotFoundError) else 3)
    except Exception:  # Python would exit with 1, which a gate keeps for regressions
        traceback.print_exc()
        sys.exit(3)
