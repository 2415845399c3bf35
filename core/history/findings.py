"""What has been learnt of cases within builds."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.findings import Finding, FindingKind
from torchtrend.store import charts
from torchtrend.store.database import Database

KINDS: tuple[FindingKind, ...] = get_args(FindingKind)
RECENT_BUILDS = 6


@dataclass(frozen=True)
class FindingInBuilds(Finding):
    """A finding across builds, in the words of the newest build that has it."""

    builds: list[str]  # that have it, of those that were asked about
    run: int


def recent_builds(testbed: KnownTestbed) -> list[KnownBuild]:
    """Return the last releases, and the newest build."""
    recent = [*testbed.releases[-RECENT_BUILDS:], testbed.builds[-1]]
    return list({build.id: build for build in recent}.values())


def find(
    database: Database,
    testbed: KnownTestbed,
    builds: Sequence[KnownBuild],
    series_ids: Collection[int] | None = None,
) -> list[FindingInBuilds]:
    """Return the team's own findings first, by kind and case. `builds` come oldest first."""
    ids, own = [build.id for build in builds], set[str]()
    groups: dict[tuple[FindingKind, str], dict[int, FindingInBuilds]] = defaultdict(dict)
    with database.read() as session:
        for row in charts.findings(session, testbed.id, ids, series_ids):
            case, is_own, kind, id, message, run, variant, code = row
            own |= {case} if is_own else set()
            known = FindingInBuilds(
                kind, case, testbed.names[id], message, [], run, variant=variant, code=code
            )
            groups[kind, case][id] = known
    findings = []
    for by_build in groups.values():
        having = [by_build[id] for id in ids if id in by_build]
        findings.append(replace(having[-1], builds=[known.build for known in having]))
    return sorted(
        findings, key=lambda known: (known.case not in own, KINDS.index(known.kind), known.case)
    )
