"""`torchtrend mail`."""

from typing import TYPE_CHECKING, Annotated

import typer

from torchtrend.errors import UsageError

if TYPE_CHECKING:
    from torchtrend.server.service import Service

LISTED = 50

app = typer.Typer(help="List and read mail, or send a test mail.", rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def list_mail(context: typer.Context) -> None:
    from torchtrend.server.services import alerts

    if context.invoked_subcommand is None:
        mails = alerts.mails(_service(), LISTED)
        for one in mails:
            when = f"{one.created_at:%Y-%m-%d %H:%M}"
            print(f"{one.id:4}  {when}  {one.state:7}  {one.recipient or '-'}  {one.subject}")
            if one.error:
                print(f"      {one.error}")
        if not mails:
            print("No mail yet. `torchtrend mail test ADDRESS` sends one.")


@app.command()
def show(id: Annotated[int, typer.Argument(metavar="ID")]) -> None:
    """Print a mail's text."""
    from torchtrend.formatting import printable
    from torchtrend.server.services import alerts

    print(printable(alerts.mail(_service(), id).text))


@app.command()
def test(
    addresses: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ADDRESS]...", help="By default, TORCHTREND_ALERT_TO."),
    ] = None,
) -> None:
    """Send a test mail the way that real ones go."""
    from torchtrend.server.mail.send import send_trial
    from torchtrend.settings import mail_address

    service = _service()
    try:
        recipients = list(map(mail_address, addresses or service.settings.alert_to))
    except ValueError as error:
        raise UsageError(f"That cannot be mailed: {error}.") from None
    if not recipients:
        raise UsageError("Name an address, or set TORCHTREND_ALERT_TO.")
    for recipient in recipients:
        send_trial(service, recipient)
        print(f"The mail server has taken a mail for {recipient}.")


def _service() -> "Service":
    from torchtrend.server.service import Service
    from torchtrend.settings import load_settings
    from torchtrend.store.database import open_database

    settings = load_settings()
    return Service(settings, open_database(settings))
