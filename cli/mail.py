"""`torchtrend mail`."""

from typing import TYPE_CHECKING, Annotated

import typer

from torchtrend.errors import TorchtrendError, UsageError

if TYPE_CHECKING:
    from torchtrend.server.service import Service

app = typer.Typer(
    help="List, read, test and retry mail and webhook messages.", rich_markup_mode=None
)


@app.callback(invoke_without_command=True)
def list_mail(context: typer.Context) -> None:
    from torchtrend.server.services import alerts

    if context.invoked_subcommand:
        return
    mails = alerts.mails(_service(), 50)
    for mail in mails:
        when = f"{mail.created_at:%Y-%m-%d %H:%M}"
        print(f"{mail.id:4}  {when}  {mail.state:7}  {mail.recipient or '-'}  {mail.subject}")
        if mail.error:
            print(f"      {mail.error}")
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
        typer.Argument(
            metavar="[ADDRESS]...", help="By default, TORCHTREND_ALERT_TO and every webhook."
        ),
    ] = None,
) -> None:
    """Send a test message the way that real ones go."""
    from torchtrend.server.mail import send, webhooks
    from torchtrend.settings import mail_address

    service, failures = _service(), []
    recipients: list[str | webhooks.Webhook]
    try:
        recipients = [mail_address(text) for text in addresses or service.settings.alert_to]
    except ValueError as error:
        raise UsageError(f"That cannot be mailed: {error}.") from None
    if not addresses:
        recipients += webhooks.configured(service.settings)
    if not recipients:
        raise UsageError(
            "There is nobody to send to. Name a mail address, or set TORCHTREND_ALERT_TO, "
            "TORCHTREND_SLACK_URL or TORCHTREND_WEBHOOK_URL."
        )
    trials = []
    for recipient in recipients:
        try:
            trials.append((recipient, send.start_test_message(service, recipient)))
        except TorchtrendError as error:  # the others are still worth trying
            failures.append(error)
    for recipient, trial in trials:
        if failure := trial.result():
            failures.append(failure)
        elif isinstance(recipient, str):
            print(f"The mail server has taken a mail for {recipient}.")
        else:
            print(f"{recipient.name} has taken a message.")
    if failures:
        raise type(failures[0])("\n".join(dict.fromkeys(map(str, failures))))


@app.command()
def retry(id: Annotated[int, typer.Argument(metavar="ID")]) -> None:
    """Send a failed message again, after you have mended the cause."""
    from torchtrend.server.mail import send

    print(f"Mail {id} has been sent to {send.send_again(_service(), id).recipient}.")


def _service() -> "Service":
    from torchtrend.server.service import Service
    from torchtrend.settings import load_settings
    from torchtrend.store.database import open_database

    settings = load_settings()
    return Service(settings, open_database(settings))
