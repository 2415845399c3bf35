"""`torchtrend doctor`."""

import typer

from torchtrend.errors import TorchtrendError


def doctor() -> None:
    """Check this machine's set-up, and say how to fix it.

    It checks the database, the broker, the index, the disk, the sandbox, the GPU and mail.
    """
    from torchtrend.cli.doctor_checks import CHECKS, Absent
    from torchtrend.settings import load_settings

    settings, failed = load_settings(), False
    for name, check in CHECKS.items():
        try:
            mark, message = "ok", check(settings)
        except Absent as absence:
            mark, message = "none", str(absence)
        except TorchtrendError as error:
            mark, message, failed = "FAIL", str(error), True
        print(settings.redacted(f"{mark:5}{name:10}{message}"), flush=True)
    raise typer.Exit(int(failed))
