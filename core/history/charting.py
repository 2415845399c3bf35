"""From a run that has ended to placings, deltas and findings, so that no page has to read runs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial

from sqlalchemy.orm import Session

from torchtrend.history import ingest
from torchtrend.model.builds import KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import Delta
from torchtrend.store import charts, jobs, results, rows, runs, series
from torchtrend.store.database import Database
from torchtrend.store.tables import DeltaRow, FindingRow, PlacingRow, RunRow
from torchtrend.tracking.chains import Chain
from torchtrend.tracking.deltas import Evidence, delta_into

NEIGHBOURS = 3  # builds, and releases, on either side of a run's whose deltas it may change
CASES_AT_ONCE = 200

NewDelta = tuple[Case, int, Delta | None]  # with the build's id


def chart(database: Database, run_id: int) -> None:
    with database.alone("charting"):
        with database.write() as session:
            if (run := runs.get(session, run_id)).charted:
                return
            placed = ingest.place(session, run)
        parts = placed.by_testbed() if placed else {}
        with database.read() as session:
            changes = {id: list(_changes(session, run, id, part)) for id, part in parts.items()}
        with database.write() as session:
            for id, part in parts.items():
                _save_deltas(session, id, part, changes[id])
                _save_placings_and_findings(session, run, id, part)
            runs.get(session, run_id, lock=True).charted = True


def _changes(
    session: Session, run: RunRow, testbed_id: int, placed: ingest.Placed
) -> Iterator[NewDelta]:
    known, ids = series.builds(session), {name: build.id for name, build in placed.builds.items()}
    on_testbed = charts.placed_builds(session)[testbed_id] | set(ids.values())
    builds = [build for build in known.values() if build.id in on_testbed]
    wanted = _near(builds, ids.values()) | _spanning(session, builds, placed)
    near = [build.id for build in builds if build.id in wanted]
    affected = near[min(map(near.index, ids.values())) :]
    compared: dict[str, dict[tuple[int, int], Comparison]] = defaultdict(dict)
    for comparison in results.comparisons(session, run.id):
        compared[comparison.case][ids[comparison.baseline], ids[comparison.candidate]] = comparison
    names = list(placed.cases)
    for start in range(0, len(names), CASES_AT_ONCE):
        batch = {name: placed.series[name] for name in names[start : start + CASES_AT_ONCE]}
        readings = series.readings(session, batch.values(), near)
        links = series.links(session, batch.values(), near)
        so_far = charts.deltas(session, testbed_id, affected, batch)
        for name, series_id in batch.items():
            works = {id: not row.reading.gap for id, row in readings[series_id].items()}
            chain = cache(partial(Chain, [id for id in near if id in works], links[series_id]))
            evidence = Evidence(known, works, compared[name], chain, run.options.threshold_of(name))
            for build_id in filter(works.__contains__, affected):
                before = so_far[name].get(build_id)
                if (delta := delta_into(known[build_id], evidence, before)) != before:
                    yield placed.cases[name], build_id, delta


def _near(builds: Sequence[KnownBuild], own: Collection[int]) -> set[int]:
    near = set()
    for row in (builds, [build for build in builds if build.released or build.id in own]):
        for place in (place for place, build in enumerate(row) if build.id in own):
            near |= {build.id for build in row[max(0, place - NEIGHBOURS) : place + NEIGHBOURS + 1]}
    return near


def _spanning(session: Session, builds: Sequence[KnownBuild], placed: ingest.Placed) -> set[int]:
    """Return the ends of earlier comparisons across one of the run's builds.

    The step of a bisection takes the change away from the bad end.
    """
    order, ends = [build.id for build in builds], set[int]()
    for place in (order.index(build.id) for build in placed.builds.values()):
        ends.update(
            *series.linked(session, placed.series.values(), order[:place], order[place + 1 :])
        )
    return ends


def _save_deltas(
    session: Session, testbed_id: int, placed: ingest.Placed, changes: Sequence[NewDelta]
) -> None:
    new: list[Mapping[str, object]] = []
    for case, build_id, delta in changes:
        if delta is None:
            charts.forget_delta(session, testbed_id, build_id, case.name)
            continue
        key = {"testbed_id": testbed_id, "build_id": build_id, "case": case.name}
        groups = {"family": case.family or "", "op": case.subject}
        new.append({**key, **groups, "series_id": placed.series[case.name], **vars(delta)})
    rows.upsert(session, DeltaRow, new)


def _save_placings_and_findings(
    session: Session, run: RunRow, testbed_id: int, placed: ingest.Placed
) -> None:
    placings = [
        {"testbed_id": testbed_id, "build_id": build.id, "run_id": run.id, "name": name}
        for name, build in placed.builds.items()
    ]
    rows.add_missing(session, PlacingRow, placings)
    by_key = {
        (placed.series[finding.case], finding.kind, placed.builds[finding.build].id): finding
        for job in jobs.of_run(session, run.id)
        for finding in job.findings
        if finding.case in placed.series
    }
    findings = [
        {"series_id": id, "kind": kind, "build_id": build_id, "run_id": run.id}
        | {"message": finding.message, "variant": finding.variant, "code": finding.code}
        for (id, kind, build_id), finding in by_key.items()
    ]
    builds = [build.id for build in placed.builds.values()]
    charts.forget_findings(session, testbed_id, builds, placed.series)
    rows.upsert(session, FindingRow, findings)
