"""A view's address. All that a page shows follows from it, so any view can be linked to."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import parse_qs, urlencode, urlsplit

from torchtrend.errors import NotFoundError, UsageError
from torchtrend.formatting import printable
from torchtrend.history import testbeds
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.server.service import Service
from torchtrend.server.services import rules, triage
from torchtrend.store.database import Database
from torchtrend.store.rows import MAX_ID

MAX_VALUE_LENGTH = 1000


def address(path: str, /, **query: object) -> str:
    """What is None or empty is left out."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, doseq=True)}".removesuffix("?")


def id_of(noun: str, text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 12):
        raise NotFoundError(f"There is no such {noun}.")
    return int(text)


@dataclass(frozen=True)
class Visit:
    service: Service
    href: str

    @property
    def database(self) -> Database:
        return self.service.database

    @cached_property
    def path(self) -> str:
        return urlsplit(self.href).path.rstrip("/") or "/"

    @cached_property
    def query(self) -> dict[str, list[str]]:
        return parse_qs(urlsplit(self.href).query)

    @cached_property
    def testbeds(self) -> list[KnownTestbed]:
        """The one that matters most comes first: by unfixed regressions, and then by cases."""
        if len(every := testbeds.every(self.database)) < 2:
            return every
        cases = testbeds.count_cases(self.database)
        return sorted(every, key=lambda one: (-self.unfixed[one.id], -cases[one.id]))

    @cached_property
    def unfixed(self) -> Counter[int]:
        """How many regressions, by testbed."""
        return triage.unfixed_by_testbed(self.database)

    @cached_property
    def muted(self) -> Callable[[str], bool]:
        return rules.muting(self.service)

    @cached_property
    def testbed(self) -> KnownTestbed | None:
        """None until a run has ended."""
        wanted = self.number("testbed")
        found = next((testbed for testbed in self.testbeds if wanted in (0, testbed.id)), None)
        if wanted and not found:
            raise NotFoundError(f"No run has ended on a testbed {wanted}.")
        return found

    def all(self, name: str) -> list[str]:
        return [printable(text)[:MAX_VALUE_LENGTH].strip() for text in self.query.get(name, [])]

    def get(self, name: str, default: str = "") -> str:
        return next(filter(None, self.all(name)), default)

    def number(self, name: str, default: int = 0) -> int:
        text = self.get(name, str(default))
        if not (text.isascii() and text.isdecimal() and int(text) <= MAX_ID):
            raise UsageError(f"The address has {name}={text[:20]}, where a whole number belongs.")
        return int(text)

    def changed(self, **changes: object) -> str:
        """This view with other parameters, from its first page."""
        return address(self.path, **{**self.query, "page": None, **changes})

    def to(self, path: str, **query: object) -> str:
        """Another page, on the same testbed."""
        return address(path, **query, testbed=self.testbed.id if self.testbed else None)
