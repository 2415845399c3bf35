"""Errors whose message is meant for the user: what happened, to which thing, what to do next."""

import difflib
from collections.abc import Iterable


class TorchtrendError(Exception):
    """Something could not be done."""


class UsageError(TorchtrendError):
    """The request itself is wrong: exit status 2, HTTP 422."""


class NotFoundError(TorchtrendError):
    """No such row: HTTP 404."""


class TooManyError(TorchtrendError):
    """A limit has been reached, for now: HTTP 429."""


class Stopped(Exception):
    """The job was cancelled or taken away. Unwinds through whatever it was doing."""


def closest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names most like `name`, or nothing if none is close."""
    matches = difflib.get_close_matches(name, sorted(set(known)), n=3, cutoff=0.5)
    return f" Closest: {', '.join(matches)}." if matches else ""
