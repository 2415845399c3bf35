"""What jobs have measured."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, delete, func, select
from sqlalchemy.orm import Session

from torchtrend.model.builds import BuildFacts
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Measurement, Record, Sample
from torchtrend.store import runs
from torchtrend.store.rows import upsert
from torchtrend.store.tables import (
    Base,
    CaseRow,
    ComparisonRow,
    EnvironmentRow,
    JobRow,
    MeasurementRow,
    ReproducerRow,
    SampleRow,
)


@dataclass(frozen=True)
class Only:
    """A part of a run. What is empty does not narrow it."""

    cases: Collection[str] = ()
    builds: Collection[str] = ()
    jobs: Collection[int] = ()

    def of(self, table: type[MeasurementRow | SampleRow]) -> list[ColumnElement[bool]]:
        wanted = [(table.case, self.cases), (table.build, self.builds), (table.job_id, self.jobs)]
        return [column.in_(names) for column, names in wanted if names]


ALL = Only()
JobPart = TypeVar(
    "JobPart", CaseRow, EnvironmentRow, MeasurementRow, SampleRow, ComparisonRow, ReproducerRow
)


def of_job(session: Session, table: type[JobPart], job_id: int) -> Sequence[JobPart]:
    query = select(table).where(table.job_id == job_id)
    return session.scalars(query.order_by(*table.__mapper__.primary_key)).all()


def forget(session: Session, job_id: int) -> None:
    for table in (EnvironmentRow, MeasurementRow, SampleRow, ComparisonRow, ReproducerRow):
        session.execute(delete(table).where(table.job_id == job_id))


def prune(session: Session, run_id: int) -> None:
    """Drop the raw samples and the ranked ops. Verdicts and causes stay."""
    its_jobs = select(JobRow.id).where(JobRow.run_id == run_id)
    session.execute(delete(SampleRow).where(SampleRow.job_id.in_(its_jobs)))
    for row in session.scalars(select(ComparisonRow).where(ComparisonRow.job_id.in_(its_jobs))):
        if (diagnosis := row.comparison.diagnosis).ops:
            row.comparison = replace(row.comparison, diagnosis=replace(diagnosis, ops=[]))


def replace_cases(session: Session, job_id: int, cases: Sequence[Case]) -> None:
    session.execute(delete(CaseRow).where(CaseRow.job_id == job_id))
    runs.add_cases(session, job_id, cases)


def save_environment(session: Session, row: EnvironmentRow) -> None:
    session.merge(row)


def save_samples(session: Session, job_id: int, new: Iterable[tuple[Measurement, Sample]]) -> None:
    rows = [{"case": m.case, "build": m.build, "round": s.round, "sample": s} for m, s in new]
    _upsert(session, SampleRow, job_id, rows)


def save_measurements(session: Session, job_id: int, measurements: Iterable[Measurement]) -> None:
    rows = [{"case": m.case, "build": m.build, "measurement": m} for m in measurements]
    _upsert(session, MeasurementRow, job_id, rows)


def save_comparisons(
    session: Session, job_id: int, comparisons: Iterable[Comparison], *, for_decision: bool = False
) -> None:
    rows = [
        {"case": c.case, "baseline": c.baseline, "candidate": c.candidate, "comparison": c}
        for c in comparisons
    ]
    _upsert(session, ComparisonRow, job_id, [row | {"for_decision": for_decision} for row in rows])


def save_reproducers(session: Session, job_id: int, programs: Mapping[str, str]) -> None:
    rows = [{"case": case, "program": program} for case, program in programs.items()]
    _upsert(session, ReproducerRow, job_id, rows)


def reproducer(session: Session, run_id: int, case: str) -> str | None:
    query = select(ReproducerRow.program).join(JobRow).where(JobRow.run_id == run_id)
    return session.scalar(query.where(ReproducerRow.case == case))


def environments(session: Session, run_id: int) -> Sequence[EnvironmentRow]:
    return session.scalars(_of_run(select(EnvironmentRow), run_id)).all()


def builds_met(
    session: Session, run_ids: Collection[int]
) -> dict[int, list[tuple[str, BuildFacts | None, str | None]]]:
    """Return, by run, each build's name with its facts or its error, as each job met it."""
    row, by_run = EnvironmentRow, defaultdict(list)
    query = select(JobRow.run_id, row.build, row.facts, row.error).join(JobRow)
    query = query.where(JobRow.run_id.in_(run_ids)).order_by(JobRow.id)
    for run_id, build, facts, error in session.execute(query):
        by_run[run_id].append((build, facts, error))
    return by_run


def cases(session: Session, run_id: int) -> list[tuple[int, Case]]:
    """Return a run's cases, each with its job's id."""
    query = _of_run(select(CaseRow), run_id).order_by(CaseRow.position)
    return [(row.job_id, row.case) for row in session.scalars(query)]


def find_case(session: Session, run_id: int, name: str) -> tuple[int, Case] | None:
    """Return one case of a run with its job's id, without reading the others."""
    row = session.scalar(_of_run(select(CaseRow), run_id).where(CaseRow.name == name))
    return (row.job_id, row.case) if row else None


def count_cases(session: Session, run_id: int) -> int:
    query = select(func.count()).select_from(CaseRow).join(JobRow).where(JobRow.run_id == run_id)
    return session.scalar(query) or 0


def measurements(session: Session, run_id: int, only: Only = ALL) -> list[Measurement]:
    query = _of_run(select(MeasurementRow.measurement), run_id).where(*only.of(MeasurementRow))
    return list(session.scalars(query.order_by(MeasurementRow.case, MeasurementRow.build)))


def comparisons(session: Session, run_id: int, pair: Sequence[str] = ()) -> list[Comparison]:
    """Return the comparisons that the run reports, or all that it has of one pair of builds."""
    query = _of_run(select(ComparisonRow.comparison), run_id)
    if pair:
        query = query.where(ComparisonRow.baseline == pair[0], ComparisonRow.candidate == pair[1])
    else:
        query = query.where(~ComparisonRow.for_decision)
    return list(session.scalars(query.order_by(ComparisonRow.case, ComparisonRow.candidate)))


def of_case(session: Session, run_id: int, case: str) -> list[Comparison]:
    query = _of_run(select(ComparisonRow.comparison), run_id).where(ComparisonRow.case == case)
    return list(session.scalars(query.where(~ComparisonRow.for_decision)))


def stored_pairs(session: Session, run_id: int) -> set[tuple[str, str]]:
    """Return each baseline and candidate of which the run has stored a comparison."""
    query = select(ComparisonRow.baseline, ComparisonRow.candidate).join(JobRow)
    return set(session.execute(query.where(JobRow.run_id == run_id).distinct()).all())


def records(session: Session, run_id: int, only: Only = ALL) -> dict[tuple[str, str], Record]:
    """Return the records by case and build, with every raw sample."""
    by_key = {(side.case, side.build): Record(side) for side in measurements(session, run_id, only)}
    for case, build, sample in samples(session, run_id, only):
        by_key[case, build].samples.append(sample)
    return by_key


def samples(session: Session, run_id: int, only: Only = ALL) -> Iterator[tuple[str, str, Sample]]:
    """Yield each sample with its case and build."""
    row = SampleRow
    query = _of_run(select(row.case, row.build, row.sample), run_id).where(*only.of(row))
    ordered = query.order_by(row.case, row.build, row.round)
    yield from session.execute(ordered.execution_options(yield_per=1000))


def _of_run(query: Select[*tuple[Any, ...]], run_id: int) -> Select[*tuple[Any, ...]]:
    return query.join(JobRow).where(JobRow.run_id == run_id).order_by(JobRow.id)


def _upsert(session: Session, table: type[Base], job_id: int, rows: list[dict[str, Any]]) -> None:
    upsert(session, table, [{"job_id": job_id, **row} for row in rows])
