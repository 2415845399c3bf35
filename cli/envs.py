"""`torchtrend envs`: list and prune environments."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.table import Table

    from torchtrend.worker.environments.inventory import Entry

app = typer.Typer(help="List and prune the environments on this machine.")


def _parse_size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter

    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a size, such as 20GB.") from None


@app.callback(invoke_without_command=True)
def list_environments(context: typer.Context) -> None:
    if context.invoked_subcommand:
        return
    from rich.console import Console

    from torchtrend.settings import load_settings
    from torchtrend.worker.environments.disk import format_bytes
    from torchtrend.worker.environments.inventory import take_inventory

    settings = load_settings()
    inventory = take_inventory(settings)
    if inventory.entries:
        Console(markup=False, highlight=False).print(_table(inventory.entries))
    else:
        typer.echo("No environments yet. Each is built when a run first needs it.")
    typer.echo(
        f"{format_bytes(inventory.used_bytes)} of at most {format_bytes(settings.envs_max_size)} "
        f"in {settings.envs}, caches included."
    )


@app.command()
def prune(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Environments to remove, by name or by torch version."),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Remove all environments and empty the caches.")
    ] = False,
    unused_days: Annotated[
        int | None,
        typer.Option(min=0, max=36500, help="Remove those not used for this many days."),
    ] = None,
    max_size: Annotated[
        int | None,
        typer.Option(
            parser=_parse_size,
            metavar="SIZE",
            help="Remove the least recently used until the rest fits, such as 20GB. "
            "By default TORCHTREND_ENVS_MAX_SIZE.",
        ),
    ] = None,
) -> None:
    """Remove unfinished environments and those asked for. One in use is never removed."""
    from rich.console import Console
    from rich.text import Text

    from torchtrend.settings import load_settings
    from torchtrend.worker.environments import inventory
    from torchtrend.worker.environments.disk import format_bytes

    with Console(stderr=True).status("checking disk space") as status:
        pruned = inventory.prune(
            load_settings(),
            names=names or (),
            everything=everything,
            unused_for=None if unused_days is None else timedelta(days=unused_days),
            max_bytes=max_size,
            progress=lambda line: status.update(Text(line)),
        )
    for name in pruned.removed:
        typer.echo(f"Removed {name}")
    for name in pruned.in_use:
        typer.echo(f"Kept {name}, which is in use")
    typer.echo(f"Freed {format_bytes(pruned.freed_bytes)}; {format_bytes(pruned.used_bytes)} left.")
    if not (pruned.removed or names or everything or unused_days or max_size):
        typer.echo("To remove more, name a version, or pass --unused-days, --max-size or --all.")


def _table(entries: "list[Entry]") -> "Table":
    from rich.table import Column, Table

    from torchtrend.worker.environments.disk import format_bytes

    table = Table(
        Column("environment", overflow="fold"),
        "state",
        Column("size", justify="right", no_wrap=True),
        Column("unshared", justify="right", no_wrap=True),
        Column("last used", no_wrap=True),
        box=None,
        pad_edge=False,
    )
    for entry in entries:
        table.add_row(
            "\n  with ".join([entry.name, *entry.packages]),
            entry.state,
            format_bytes(entry.size_bytes),
            format_bytes(entry.own_bytes),
            f"{entry.last_used.astimezone():%Y-%m-%d %H:%M}" if entry.last_used else "",
        )
    return table
