"""How a command ends when something goes wrong. Status 1 is kept for regressions."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

import typer

from torchtrend.cli.statuses import Status
from torchtrend.errors import (
    DISK_FULL,
    DiskFullError,
    NotFoundError,
    TorchtrendError,
    UsageError,
    is_disk_full,
)


def exit_status_of(command: Callable[[], object]) -> int | str | None:
    """Run a command, print any error that ends it, and return its exit status."""
    try:
        status = _run(command)
        if sys.stdout:
            sys.stdout.flush()  # a buffered write fails only now
    except BrokenPipeError:
        status = Status.PIPE_CLOSED
    except Exception as error:  # Python would exit with 1
        is_misuse = isinstance(error, UsageError | NotFoundError)
        status = Status.WRONG_USAGE if is_misuse else Status.FAILED
        with suppress(OSError):  # standard error may lie on the full disk too
            message = message_of(error)
            trace = _masked(traceback.format_exc())
            print(f"Error: {message}" if message else trace, file=sys.stderr)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, complain, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status


def message_of(error: BaseException) -> str | None:
    """Return what to tell the user of an error, or None for a bug, which needs its traceback."""
    if isinstance(error, TorchtrendError):
        message = _masked(str(error))  # it may quote what was typed
        says_why = isinstance(error, DiskFullError) or is_disk_full(message)
        return f"{message} {DISK_FULL}" if is_disk_full(error) and not says_why else message
    if is_disk_full(error):
        file = getattr(error, "filename", None)
        return f"Cannot write to {file}. {DISK_FULL}" if file else DISK_FULL
    return None


def _masked(text: str) -> str:
    from torchtrend import secrets  # imported only now, so that --help stays quick

    return secrets.of_this_process().mask(text)


def _run(command: Callable[[], object]) -> int | str | None:
    try:
        command()
    except SystemExit as exit_:
        # Typer and Rich turn a closed pipe into status 1, and Typer an EOFError too.
        if exit_.code == 1 and isinstance(cause := exit_.__context__, OSError | typer.Abort):
            raise cause from cause.__cause__
        return exit_.code
    return 0
