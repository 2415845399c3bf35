"""`torchtrend token`. It works on the database, so it runs where the server's settings are."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from torchtrend.store.database import Database

Name = Annotated[str, typer.Argument(metavar="NAME", help="Who or what uses it.")]

app = typer.Typer(help="Make, list and revoke API tokens.", rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_tokens()


@app.command()
def create(name: Name) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""
    from torchtrend.store import tokens

    with _database().write() as session:
        token = tokens.create(session, name)
    print(token)


@app.command("list")
def list_tokens() -> None:
    """List the tokens' names, and when each was made."""
    from torchtrend.store import rows
    from torchtrend.store.tables import TokenRow

    with _database().read() as session:
        lines = [
            f"{row.created_at:%Y-%m-%d}  {row.name}" for row in rows.list_all(session, TokenRow)
        ]
    print("\n".join(lines) or "No tokens. Make one with `torchtrend token create NAME`.")


@app.command()
def revoke(name: Name) -> None:
    """Revoke a token. It stops working at once."""
    from torchtrend.store import tokens

    with _database().write() as session:
        tokens.revoke(session, name)
    print(f"Revoked {name}.", file=sys.stderr)


def _database() -> "Database":
    from torchtrend.settings import load_settings
    from torchtrend.store.database import open_database

    return open_database(load_settings())
