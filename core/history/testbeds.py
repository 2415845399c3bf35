"""The testbeds that have a history, each with its builds."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from torchtrend.errors import NotFoundError, suggest_closest
from torchtrend.model.builds import KnownBuild
from torchtrend.model.commits import SHORT_SHA_DIGITS, Branch
from torchtrend.model.testbeds import Testbed
from torchtrend.store import charts, rows, series
from torchtrend.store.database import Database
from torchtrend.store.tables import TestbedRow


@dataclass(frozen=True)
class KnownTestbed:
    """A testbed across runs."""

    id: int
    device: str
    hold_heap: bool
    hardware: Testbed
    builds: list[KnownBuild]  # oldest first
    branch: Branch | None = None  # whose commits its builds are

    @property
    def name(self) -> str:
        machine = f"{self.hardware}{'' if self.hold_heap else ', heap not held'}"
        return f"the commits of {self.branch}: {machine}" if self.branch else machine

    @cached_property
    def names(self) -> dict[int, str]:
        """Each build's name, by id. An interpreter that was rebuilt gets a number."""
        seen, names = Counter[str](), {}
        for build in sorted(self.builds, key=lambda build: build.id):
            seen[build.name] += 1
            number = seen[build.name]
            names[build.id] = f"{build.name} ({number})" if number > 1 else build.name
        return {build.id: names[build.id] for build in self.builds}

    @cached_property
    def releases(self) -> list[KnownBuild]:
        """The released builds, or all builds where fewer than two are releases."""
        released = [build for build in self.builds if build.released and build.request.version]
        return released if len(released) > 1 else self.builds

    def find(self, name: str) -> KnownBuild | None:
        """Return a build by its name, by `v2.9.0`, by `2.9` for its newest patch, or by a hash."""
        named = {self.names[build.id]: build for build in self.builds}
        typed = re.sub(r"^(torch==|v)(?=\d)", "", name)
        patches = [known for known in named if re.fullmatch(rf"{re.escape(typed)}\.\d+", known)]
        commits = [name[:SHORT_SHA_DIGITS]] if self.branch else []
        return next(filter(None, map(named.get, [name, typed, *patches[-1:], *commits])), None)

    def name_of(self, typed: str) -> str:
        return self.names[build.id] if (build := self.find(typed)) else typed

    def build(self, name: str) -> KnownBuild:
        if (build := self.find(name.strip())) is None:
            hint = suggest_closest(name, self.names.values())
            raise NotFoundError(f"{name!r} has not been measured on {self.name}.{hint}")
        return build


def list_all(database: Database) -> list[KnownTestbed]:
    """Return all testbeds, the one that was used last first, and those of branches last."""
    with database.read() as session:
        known, by_id = series.builds(session), {b.id: b for b in rows.list_all(session, TestbedRow)}
        testbeds = []
        for id, build_ids in charts.placed_builds(session).items():
            row, builds = by_id[id], [build for build in known.values() if build.id in build_ids]
            testbeds.append(
                KnownTestbed(id, row.device, row.hold_heap, row.hardware, builds, row.branch)
            )
        return sorted(testbeds, key=lambda testbed: testbed.branch is not None)


def count_cases(database: Database) -> dict[int, tuple[int, int]]:
    """Return how many of the team's own cases each testbed has, and how many in all."""
    with database.read() as session:
        return series.count_by_testbed(session)


def get(database: Database, testbed_id: int | None) -> KnownTestbed:
    for testbed in list_all(database):
        if testbed_id in (None, testbed.id):
            return testbed
    raise NotFoundError(f"No run has ended {f'on testbed {testbed_id}' if testbed_id else 'yet'}.")
