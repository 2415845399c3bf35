"""A request for a page. All that a page shows follows from its address, so it can be linked to."""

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

OWN_SECTIONS = ("runs", "workers")  # their lists never show the shipped reference


class NoHistory(Exception):
    """A page needs the history, but no run has ended yet."""


def address(path: str, /, **query: object) -> str:
    """Return a path with its query, leaving out parameters that are None or empty."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, doseq=True)}".removesuffix("?")


def parse_id(noun: str, text: str) -> int:
    if not _is_id(text):
        raise NotFoundError(f"There is no such {noun}.")
    return int(text)


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) < 12


@dataclass(frozen=True)
class Visit:
    service: Service
    href: str

    @cached_property
    def database(self) -> Database:
        """The database that the page shows: the team's own, or that of the shipped reference."""
        section, _, id = self.path.strip("/").partition("/")
        if section not in OWN_SECTIONS:
            id = id or ("" if section else self.get("run")) or self.get("testbed")
        if id or section in (*OWN_SECTIONS, "regressions") or not self.testbeds:
            return self.service.database_of(int(id) if _is_id(id) else None)
        return self.service.database_of(self.testbeds[0].id)

    @property
    def on_reference(self) -> bool:
        return self.database is not self.service.database

    @cached_property
    def path(self) -> str:
        return urlsplit(self.href).path.rstrip("/") or "/"

    @cached_property
    def query(self) -> dict[str, list[str]]:
        return parse_qs(urlsplit(self.href).query)

    @cached_property
    def testbeds(self) -> list[KnownTestbed]:
        return [*self.own_testbeds, *filter(None, [self.service.reference_testbed])]

    @cached_property
    def own_testbeds(self) -> list[KnownTestbed]:
        """Those with the team's own cases lead, and then those with more regressions."""
        if len(known := testbeds.list_all(self.service.database)) < 2:
            return known
        unfixed, cases = self.unfixed_by_testbed, testbeds.count_cases(self.service.database)

        def weight(testbed: KnownTestbed) -> tuple[int, ...]:
            own_unfixed, all_unfixed = unfixed.get(testbed.id, (0, 0))
            own_cases, all_cases = cases.get(testbed.id, (0, 0))
            return own_unfixed, own_cases > 0, all_unfixed, all_cases

        return sorted(known, key=weight, reverse=True)

    @cached_property
    def unfixed_by_testbed(self) -> dict[int, tuple[int, int]]:
        return triage.unfixed_by_testbed(self.service.database)

    @cached_property
    def mutes(self) -> rules.Mutes:
        return rules.Mutes(self.service)

    @cached_property
    def testbed(self) -> KnownTestbed:
        """The testbed that the address names, or else the first."""
        id = self.number("testbed")
        for testbed in self.testbeds:
            if id in (0, testbed.id):
                return testbed
        raise NotFoundError(f"No run has ended on a testbed {id}.") if id else NoHistory

    def get_all(self, name: str) -> list[str]:
        """Return a parameter's values, cut short and made safe to show and to query with."""
        return [printable(text)[:1000].strip() for text in self.query.get(name, [])]

    def get(self, name: str, default: str = "") -> str:
        return next(filter(None, self.get_all(name)), default)

    def number(self, name: str, default: int = 0) -> int:
        text = self.get(name, str(default))
        if not (text.isascii() and text.isdecimal() and int(text) <= MAX_ID):
            raise UsageError(f"The address has {name}={text[:20]}, where a whole number belongs.")
        return int(text)

    def with_query(self, **changes: object) -> str:
        """Return this address with some parameters changed, and by default at its first page."""
        return address(self.path, **{**self.query, "page": None, **changes})

    def on_testbed(self, path: str, **query: object) -> str:
        """Return the address of another page on the same testbed."""
        return address(path, **query, testbed=self.testbed.id)
