"""The testbeds that have a history, each with its builds."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from torchtrend.errors import NotFoundError, closest
from torchtrend.model.builds import KnownBuild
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

    @property
    def name(self) -> str:
        return f"{self.hardware}{'' if self.hold_heap else ', heap not held'}"

    @cached_property
    def names(self) -> dict[int, str]:
        """By build. An interpreter that was rebuilt is another build of the same name."""
        seen, names = Counter[str](), {}
        for build in sorted(self.builds, key=lambda build: build.id):
            seen[build.name] += 1
            names[build.id] = build.name + f" ({seen[build.name]})" * (seen[build.name] > 1)
        return {build.id: names[build.id] for build in self.builds}

    @cached_property
    def releases(self) -> list[KnownBuild]:
        """All builds, where there are not two releases to set against each other."""
        released = [build for build in self.builds if build.released and build.request.version]
        return released if len(released) > 1 else self.builds

    def find(self, name: str) -> KnownBuild | None:
        """By its name, or as a version is typed: `v2.9.0`, or `2.9` for its newest patch."""
        named = {name: build for build in self.builds for name in [self.names[build.id]]}
        typed = re.sub(r"^(torch==|v)(?=\d)", "", name)
        patches = [one for one in named if re.fullmatch(rf"{re.escape(typed)}\.\d+", one)]
        return next((named[one] for one in (name, typed, *patches[-1:]) if one in named), None)

    def name_of(self, typed: str) -> str:
        return self.names[found.id] if (found := self.find(typed)) else typed

    def build(self, name: str) -> KnownBuild:
        if (found := self.find(name.strip())) is None:
            hint = closest(name, self.names.values())
            raise NotFoundError(f"{name!r} has not been measured on {self.name}.{hint}")
        return found


def every(database: Database) -> list[KnownTestbed]:
    """The one that was used last comes first."""
    with database.read() as session:
        known, by_id = series.builds(session), {b.id: b for b in rows.every(session, TestbedRow)}
        return [
            KnownTestbed(
                id,
                testbed.device,
                testbed.hold_heap,
                testbed.hardware,
                [known[b] for b in known if b in its],
            )
            for id, its in charts.placed_builds(session).items()
            for testbed in [by_id[id]]
        ]


def count_cases(database: Database) -> Counter[int]:
    """By testbed."""
    with database.read() as session:
        return Counter(series.count_by_testbed(session))


def id_of_run(database: Database, run_id: int) -> int | None:
    """None until it has been charted."""
    with database.read() as session:
        return charts.testbed_of_run(session, run_id)


def one(database: Database, testbed_id: int | None) -> KnownTestbed:
    for testbed in every(database):
        if testbed_id in (None, testbed.id):
            return testbed
    raise NotFoundError(f"No run has ended {f'on testbed {testbed_id}' if testbed_id else 'yet'}.")
