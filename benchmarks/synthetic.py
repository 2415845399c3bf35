"""A SYNTHETIC history, for timing reads. Nothing in it was measured, and its testbed says so.

Each build has a run of all cases against the build before, and a check of what regressed. Only
checks have raw samples, as after TORCHTREND_KEEP_SAMPLES_DAYS: no timed read looks at the others'.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import is_dataclass, replace
from typing import Any

from pydantic_core import to_json
from sqlalchemy.orm import Session

from torchtrend.history.linking import link_columns
from torchtrend.history.placing import PlacedCase
from torchtrend.model.builds import Build, BuildFacts, KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.causes import Diagnosis, OpCause, OpChange
from torchtrend.model.changes import Change, Verdict
from torchtrend.model.comparisons import Comparison
from torchtrend.model.mail import MailContent
from torchtrend.model.measurements import Measurement, Sample, Survey, Timing
from torchtrend.model.metrics import Metric, Trial
from torchtrend.model.options import Options
from torchtrend.model.report import Summary
from torchtrend.model.testbeds import Testbed
from torchtrend.model.trends import Reading
from torchtrend.stats.decision import decide
from torchtrend.store import rows, runs, series, tables
from torchtrend.store.columns import now
from torchtrend.store.database import Database

TESTBED = Testbed("Synthetic: nothing here was measured", 1)
VERDICT_SHARES: dict[Verdict, float] = {
    "worse": 0.005,
    "better": 0.005,
    "unsure": 0.2,
    "same": 0.79,
}
CASES = [
    Case(f"synthetic_{op}", variant, {"n": 4**size}, "1", op=f"op{op}", family=f"family{op % 16}")
    for op in range(250)
    for variant in ("a", "b")
    for size in range(4, 8)
]
LEVELS: dict[Metric, float] = {
    "memory_growth": 0,
    "drift": 0,
    "first_call": 1 / 7,
    "peak_memory": 2**24 / 3,
}
UNCHANGED = {
    metric: Change(metric, level, level, "same", -1 / 3, 1 / 3, 2 / 3, 1)
    for metric, level in LEVELS.items()
}
ROUNDS = 8


def version(number: int) -> str:
    return f"99.{number}.0"


def grow(database: Database, start: int, end: int) -> None:
    """Add the builds from number `start` up to `end`."""
    for number in range(max(1, start), end):
        with database.write() as session:
            _add_build(session, number, random.Random(number))


def queue_a_run(database: Database) -> None:
    """Queue a run, so that the server cannot cache the list of runs."""
    run = tables.RunRow(local=False, builds=[], selectors=["synthetic"], options=Options())
    with database.write() as session:
        runs.add(session, run, [CASES[:1]])


def add_large_run(database: Database, copies: int) -> int:
    """Add a run with that many times the usual cases, outside the history, and return its id."""
    cases = [
        replace(case, workload=f"{case.workload}_{copy}")
        for copy in range(copies)
        for case in CASES
    ]
    with database.write() as session:
        pair, rng = [_record_build(session, at) for at in (0, 1)], random.Random(0)
        testbed = series.record_testbed(session, TESTBED, Options())
        comparisons = [_comparison(case, pair, rng) for case in cases]
        run, job = _add_run(session, testbed, pair, cases, comparisons, None)
        _add_samples(session, job, comparisons)
    return run


def _add_build(session: Session, number: int, rng: random.Random) -> None:
    pair = [_record_build(session, at) for at in (number - 1, number)]
    testbed = series.record_testbed(session, TESTBED, Options())
    ids = series.record_series(session, testbed, {case.name: case for case in CASES})
    comparisons = [_comparison(case, pair, rng) for case in CASES]
    run, job = _add_run(session, testbed, pair, CASES, comparisons, None)
    old, new = (build.id for build in pair)
    place = {"testbed_id": testbed, "run_id": run, "is_delta": True, "mirrored": False}
    place |= {"baseline": pair[0].name, "candidate": pair[1].name}
    readings, links = [], []
    for case, comparison in zip(CASES, comparisons, strict=True):
        seconds, id = comparison.seconds[1] or 0, ids[case.name]
        phases = {"forward": seconds / 3, "backward": seconds / 1.5}
        reading = Reading(seconds, peak_bytes=2**20, phases=phases, metrics=LEVELS)
        readings += [(id, build, run, reading) for build in ((old, new) if number == 1 else (new,))]
        placed = PlacedCase(case, case, testbed, id, job)
        link = place | link_columns(placed, (old, new), comparison)
        links.append([link[column.name] for column in tables.LinkRow.__table__.columns])
    _insert(session, tables.ReadingRow, readings)
    _insert(session, tables.LinkRow, links)
    message = "a takes 2.0 times as long as b, with equal results."
    slow = [ids[case.name] for case in CASES[::20]]
    _insert(
        session,
        tables.FindingRow,
        [(id, "faster_variant", new, message, run, "b", None) for id in slow],
    )
    worse = [
        (case, comparison)
        for case, comparison in zip(CASES, comparisons, strict=True)
        if comparison.regressed
    ]
    checked = [comparison for _, comparison in worse]
    check, job = _add_run(session, testbed, pair, [case for case, _ in worse], checked, run)
    _add_samples(session, job, checked)
    for case, comparison in worse:
        row = tables.RegressionRow(series_id=ids[case.name], op=case.op, kind="slower", seen=1)
        row.state, row.ratio = rng.choice(["open", "acknowledged", "ignored"]), comparison.ratio
        row.baseline_id, row.candidate_id, row.run_id, row.comparison = old, new, check, comparison
        row.released, row.gradual, row.recovering = True, False, False
        session.add(
            tables.EventRow(regression_id=rows.add(session, row).id, what="opened", text="")
        )
    mail = {"content": MailContent("Synthetic"), "message_id": "", "token": str(number)}
    session.add(tables.MailRow(state="kept", **mail))


def _record_build(session: Session, number: int) -> KnownBuild:
    name = version(number)
    return series.record_build(session, Build(name, name), name, _facts(name).git)


def _facts(name: str) -> BuildFacts:
    return BuildFacts(name, "0" * 40, "3.11.0", "As long as torch's own. " * 100, {"mkl": name})


def _comparison(case: Case, pair: Sequence[KnownBuild], rng: random.Random) -> Comparison:
    (verdict,) = rng.choices(list(VERDICT_SHARES), list(VERDICT_SHARES.values()))
    sign = {"worse": 1, "better": -1}.get(verdict, 0)
    before = float(case.params["n"] or 1) * 1e-8
    after = before * math.exp(sign * rng.uniform(0.1, 1.5) + rng.gauss(0, 0.01))
    low, high = after / 1.03 - before, after * 1.03 - before
    time = Change("time", before, after, verdict, low, high, 0.05 * before, ROUNDS)
    ops = [OpChange(f"aten::op{n}", before / 4, after / 4) for n in range(4)] if sign > 0 else []
    return Comparison(
        case=case.name,
        workload=case.workload,
        baseline=pair[0].name,
        candidate=pair[1].name,
        threshold=0.05,
        changes={"time": time, **UNCHANGED},
        causes={"time": OpCause(ops[:1])} if ops else {},
        diagnosis=Diagnosis(ops),
        baseline_timing=Timing(before),
        candidate_timing=Timing(after),
    )


def _add_run(
    session: Session,
    testbed: int,
    pair: Sequence[KnownBuild],
    cases: Sequence[Case],
    comparisons: Sequence[Comparison],
    confirms: int | None,
) -> tuple[int, int]:
    """Add a run without samples, and return its id and its job's."""
    old, new = names = [build.name for build in pair]
    run = tables.RunRow(state="finished", local=False, selectors=["synthetic"], options=Options())
    run.builds, run.cases, run.version = [build.request for build in pair], len(cases), "synthetic"
    run.testbed, run.confirms_id, run.charted, run.finished_at = TESTBED, confirms, True, now()
    run.summaries = [Summary(old, new, 1.0, 0.99, 1.01, len(cases), 0)]
    run.decision = decide(old, new, comparisons, len(cases), [])
    job = rows.add(session, tables.JobRow(run_id=rows.add(session, run).id, state="finished")).id
    _insert(session, tables.PlacingRow, [(testbed, build.id, run.id, build.name) for build in pair])
    lock = "synthetic==1.0\n" * 100
    _insert(
        session, tables.EnvironmentRow, [(job, name, _facts(name), lock, None) for name in names]
    )
    _insert(
        session, tables.CaseRow, [(job, c.name, at, "1", c.op, c) for at, c in enumerate(cases)]
    )
    _insert(
        session,
        tables.ComparisonRow,
        [(job, *comparison.key, comparison, False) for comparison in comparisons],
    )
    times = [
        (comparison.case, build, seconds or 0)
        for comparison in comparisons
        for build, seconds in zip(names, comparison.seconds, strict=True)
    ]
    survey = Survey(0.01, 2**20)
    trials = {metric: [Trial(level, 1 / 3)] for metric, level in LEVELS.items()}
    measurements = [
        (job, case, build, Measurement(case, build, Timing(seconds), survey=survey, trials=trials))
        for case, build, seconds in times
    ]
    _insert(session, tables.MeasurementRow, measurements)
    return run.id, job


def _add_samples(session: Session, job: int, comparisons: Sequence[Comparison]) -> None:
    samples = [
        (job, comparison.case, build, round, Sample(round, 1, [seconds or 0] * 40))
        for comparison in comparisons
        for build, seconds in zip(comparison.pair, comparison.seconds, strict=True)
        for round in range(ROUNDS)
    ]
    _insert(session, tables.SampleRow, samples)
    reproducers = [(job, c.case, "pass\n") for c in comparisons if c.regressed]
    _insert(session, tables.ReproducerRow, reproducers)


def _insert(session: Session, table: type[tables.Base], values: Sequence[Sequence[Any]]) -> None:
    """Insert whole rows, in column order, through the driver. The ORM would take an hour."""
    encoded = [
        [to_json(cell).decode() if is_dataclass(cell) else cell for cell in row] for row in values
    ]
    columns = ", ".join(f'"{column.name}"' for column in table.__table__.columns)
    cursor = session.connection().connection.cursor()
    if session.get_bind().dialect.name == "sqlite":
        marks = ", ".join("?" * len(table.__table__.columns))
        cursor.executemany(
            f"INSERT INTO {table.__tablename__} ({columns}) VALUES ({marks})", encoded
        )
        return
    with cursor.copy(f"COPY {table.__tablename__} ({columns}) FROM STDIN") as copy:
        for row in encoded:
            copy.write_row(row)
