"""Reading regressions, and what people decide about them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from packaging.version import Version

from torchtrend.errors import UsageError
from torchtrend.model.builds import KnownBuild, version_key
from torchtrend.model.regressions import (
    Event,
    Group,
    Regression,
    RegressionDetail,
    RegressionState,
    Unconfirmed,
)
from torchtrend.store import regressions, series
from torchtrend.store.database import Database
from torchtrend.store.tables import EventRow, RegressionRow

LOCK = "regressions"  # held by whoever changes one


def find(
    database: Database,
    wanted: regressions.Filter,
    *,
    limit: int | None = None,
    offset: int = 0,
) -> list[Regression]:
    with database.read() as session:
        known = series.builds(session)
        return [document(row, known) for row in regressions.find(session, wanted, limit, offset)]


def between(
    database: Database, wanted: regressions.Filter, after: str | None, up_to: str | None
) -> regressions.Filter:
    """`after` and `up_to` bound the first bad build: what an upgrade between the two brings."""
    if not (after or up_to):
        return wanted
    with database.read() as session:
        known = series.builds(session)
    low, high = _version(after or "0", known), _version(up_to or "9999", known)
    return replace(wanted, candidate_ids=[b.id for b in known.values() if low < b.public <= high])


def groups(
    database: Database, wanted: regressions.Filter, limit: int, offset: int = 0
) -> list[Group]:
    with database.read() as session:
        known, found = (
            series.builds(session),
            regressions.find_groups(session, wanted, limit, offset),
        )
        return grouped(document(row, known) for row in found)


def unconfirmed(
    database: Database, *, testbed_id: int | None = None, run_id: int | None = None
) -> list[Unconfirmed]:
    with database.read() as session:
        known = series.builds(session)
        return [
            Unconfirmed(
                case=case,
                kind=row.kind,
                baseline=known[row.baseline_id].name,
                candidate=known[row.candidate_id].name,
                ratio=row.ratio,
                status=row.status,
                testbed_id=testbed,
                run=row.run_id,
            )
            for row, case, testbed in regressions.unconfirmed(session, testbed_id, run_id)
        ]


def count(database: Database, wanted: regressions.Filter) -> Counter[RegressionState]:
    with database.read() as session:
        return Counter(regressions.count_by_state(session, wanted))


def grouped(found: Iterable[Regression]) -> list[Group]:
    groups = defaultdict(list)
    for regression in found:
        groups[regression.group].append(regression)
    return [Group(name, its) for name, its in groups.items()]


def siblings(database: Database, of: Regression) -> list[Regression]:
    """The others of its group that no build has fixed."""
    its_op = find(database, regressions.Filter(op=of.op, testbed_id=of.testbed_id))
    return [one for one in its_op if one.group == of.group and one.id != of.id and not one.fixed_in]


def detail(database: Database, regression_id: int) -> RegressionDetail:
    with database.read() as session:
        row = regressions.get(session, regression_id)
        events = regressions.history(session, regression_id)
        return RegressionDetail(
            **vars(document(row, series.builds(session))),
            comparison=row.comparison,
            history=[Event(event.at, event.what, event.text, event.run_id) for event in events],
        )


def decide(
    database: Database, regression_id: int, state: RegressionState | None, note: str | None
) -> None:
    """What is None stays as it is."""
    with database.alone(LOCK), database.write() as session:
        row = regressions.get(session, regression_id, lock=True)
        if state is not None and state != row.state:
            text = f"Changed from {row.state} to {state}."
            session.add(EventRow(regression_id=row.id, what=state, text=text))
            row.state, row.fixed_in_id = state, None
        if note is not None and note != row.note:
            session.add(EventRow(regression_id=row.id, what="note", text=note))
            row.note = note


def document(row: RegressionRow, known: Mapping[int, KnownBuild]) -> Regression:
    found, testbed = row.comparison, row.series.testbed
    as_stored = ("id", "kind", "state", "op", "gradual", "released", "seen", "note", "created_at")
    return Regression(
        **{name: getattr(row, name) for name in as_stored},
        case=row.series.name,
        workload=row.series.workload,
        revision=row.series.revision,
        group=f"{row.op}/{row.kind}/{row.baseline_id}-{row.candidate_id}/{testbed.id}",
        baseline=known[row.baseline_id].name,
        candidate=known[row.candidate_id].name,
        ratio=found.ratio,
        low=found.low,
        high=found.high,
        cause=found.cause or (found.error or "").partition("\n")[0] or None,
        fixed_in=known[row.fixed_in_id].name if row.fixed_in_id else None,
        device=testbed.device,
        testbed_id=testbed.id,
        testbed=testbed.hardware,
        run=row.run_id,
    )


def _version(text: str, known: Mapping[int, KnownBuild]) -> Version:
    named = [build.public for build in known.values() if build.name == text.strip()]
    is_label, version, _ = version_key(text.strip())
    if not named and is_label:
        raise UsageError(f"{text!r} is neither a version nor a build that has been measured.")
    return named[0] if named else Version(version.public)
