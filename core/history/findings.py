"""What has been learnt of cases within builds."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import get_args

from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.report import Finding, FindingKind
from torchtrend.store import charts
from torchtrend.store.database import Database

KINDS: tuple[FindingKind, ...] = get_args(FindingKind)
RECENT_BUILDS = 6


@dataclass(frozen=True)
class Known(Finding):
    """In the words of the newest build that has it."""

    builds: list[str]  # that have it, of those that were asked about
    run: int


def recent_builds(testbed: KnownTestbed) -> list[KnownBuild]:
    """The last releases, and the newest build."""
    recent = [*testbed.releases[-RECENT_BUILDS:], testbed.builds[-1]]
    return list({build.id: build for build in recent}.values())


def find(
    database: Database,
    testbed: KnownTestbed,
    builds: Sequence[KnownBuild],
    series_ids: Collection[int] | None = None,
) -> list[Known]:
    """By kind, then case. `builds` come oldest first."""
    ids = [build.id for build in builds]
    groups: dict[tuple[FindingKind, str], dict[int, tuple[str, int]]] = defaultdict(dict)
    with database.read() as session:
        for case, kind, id, message, run in charts.findings(session, testbed.id, ids, series_ids):
            groups[kind, case][id] = message, run
    found = []
    for (kind, case), its in groups.items():
        having = [id for id in ids if id in its]
        (message, run), names = its[having[-1]], [testbed.names[id] for id in having]
        found.append(Known(kind, case, names[-1], message, names, run))
    return sorted(found, key=lambda one: (KINDS.index(one.kind), one.case))
