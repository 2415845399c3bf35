"""A SYNTHETIC history, for timing reads. Nothing in it was measured, and its testbed says so.

Each build has a run of all cases against the build before, and a check of what regressed. Only
checks have raw samples, as after TORCHTREND_KEEP_SAMPLES_DAYS: no timed read looks at the others'.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_json
from sqlalchemy.orm import Session

from torchtrend.model.builds import Build, BuildFacts, KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.causes import OpChange
from torchtrend.model.changes import Change, Verdict
from torchtrend.model.comparisons import Comparison
from torchtrend.model.mail import MailContent
from torchtrend.model.measurements import Measurement, Sample, Survey, Timing
from torchtrend.model.metrics import METRICS, Metric, Trial
from torchtrend.model.options import Options
from torchtrend.model.report import Summary
from torchtrend.model.testbeds import Testbed
from torchtrend.model.trends import Reading
from torchtrend.store import rows, runs, series, tables
from torchtrend.store.columns import now
from torchtrend.store.database import Database

TESTBED = Testbed("Synthetic: nothing here was measured", 1)
VERDICTS: dict[Verdict, float] = {"slower": 0.005, "faster": 0.005, "unsure": 0.2, "same": 0.79}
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
UNCHANGED = [
    Change(name, METRICS[name].unit, level, level, "same", -1 / 3, 1 / 3, 2 / 3, 1)
    for name, level in LEVELS.items()
]
FINDINGS_A_BUILD, ROUNDS, BLOCKS = 100, 8, 40


def version(number: int) -> str:
    return f"99.{number}.0"


def grow(database: Database, start: int, end: int) -> None:
    """Adds the builds from number `start` up to `end`."""
    for number in range(max(1, start), end):
        with database.write() as session:
            _add_build(session, number, random.Random(number))


def queue_a_run(database: Database) -> None:
    """While one is active, the server cannot keep the list of runs."""
    run = tables.RunRow(local=False, builds=[], selectors=["synthetic"], options=Options())
    with database.write() as session:
        runs.add(session, run, [CASES[:1]])


def _add_build(session: Session, number: int, rng: random.Random) -> None:
    pair = [_known(session, at) for at in (number - 1, number)]
    testbed = series.know_testbed(session, TESTBED, Options())
    ids = series.know_series(session, testbed, CASES)
    found = [_comparison(case, pair, rng) for case in CASES]
    run = _add_run(session, testbed, pair, CASES, found, None)
    old, new = (build.id for build in pair)
    readings, links, deltas = [], [], []
    for case, one in zip(CASES, found, strict=True):
        seconds, ratio, id = one.candidate_seconds or 0, one.ratio or 1, ids[case.name]
        phases = {"forward": seconds / 3, "backward": seconds / 1.5}
        reading = Reading(seconds, peak_bytes=2**20, phases=phases, metrics=LEVELS)
        readings += [(id, build, run, reading) for build in ((old, new) if number == 1 else (new,))]
        links.append((id, new, old, run, one.verdict, math.log(ratio), 0.03))
        deltas.append(
            (testbed, new, case.name, id, case.family, case.op, old, one.verdict, ratio, False)
        )
    _fill(session, tables.ReadingRow, readings)
    _fill(session, tables.LinkRow, links)
    _fill(session, tables.DeltaRow, deltas)
    message = "a takes 2.0 times as long as b, with equal results."
    slow = [ids[case.name] for case in CASES[:: len(CASES) // FINDINGS_A_BUILD]]
    _fill(
        session,
        tables.FindingRow,
        [(id, "faster_variant", new, message, run, "b", None) for id in slow],
    )
    worse = [(case, one) for case, one in zip(CASES, found, strict=True) if one.regressed]
    check = _add_run(session, testbed, pair, [c for c, _ in worse], [one for _, one in worse], run)
    for case, one in worse:
        row = tables.RegressionRow(series_id=ids[case.name], op=case.op, kind="slower", seen=1)
        row.state, row.ratio = rng.choice(["open", "acknowledged", "ignored"]), one.ratio
        row.baseline_id, row.candidate_id, row.run_id, row.comparison = old, new, check, one
        row.released, row.gradual, row.recovering = True, False, False
        session.add(
            tables.EventRow(regression_id=rows.add(session, row).id, what="opened", text="")
        )
    mail = {"content": MailContent("Synthetic"), "message_id": "", "token": str(number)}
    session.add(tables.MailRow(state="kept", **mail))


def _known(session: Session, number: int) -> KnownBuild:
    return series.know_build(
        session, Build(version(number), version(number)), _facts(version(number))
    )


def _facts(name: str) -> BuildFacts:
    return BuildFacts(name, "0" * 40, "3.11.0", "As long as torch's own. " * 100, {"mkl": name})


def _comparison(case: Case, pair: Sequence[KnownBuild], rng: random.Random) -> Comparison:
    (verdict,) = rng.choices(list(VERDICTS), list(VERDICTS.values()))
    sign = {"slower": 1, "faster": -1}.get(verdict, 0)
    ratio = math.exp(sign * rng.uniform(0.1, 1.5) + rng.gauss(0, 0.01))
    seconds = float(case.params["n"] or 1) * 1e-8
    ops = [
        OpChange(f"aten::op{n}", seconds / 4, seconds * ratio / 4) for n in range(4 * (sign > 0))
    ]
    return Comparison(
        *(case.name, case.workload, pair[0].name, pair[1].name, verdict),
        *(ratio, ratio / 1.03, ratio * 1.03),
        baseline_seconds=seconds,
        candidate_seconds=seconds * ratio,
        ops=ops,
        metrics=UNCHANGED,
        cause="A synthetic cause." if ops else None,
    )


def _add_run(
    session: Session,
    testbed: int,
    pair: Sequence[KnownBuild],
    cases: Sequence[Case],
    found: Sequence[Comparison],
    confirms: int | None,
) -> int:
    old, new = names = [build.name for build in pair]
    run = tables.RunRow(state="finished", local=False, selectors=["synthetic"], options=Options())
    run.builds, run.cases, run.version = [build.request for build in pair], len(cases), "synthetic"
    run.testbed, run.confirms_id, run.charted, run.finished_at = TESTBED, confirms, True, now()
    run.summaries = [Summary(old, new, 1.0, 0.99, 1.01, len(cases), 0)]
    job = rows.add(session, tables.JobRow(run_id=rows.add(session, run).id, state="finished")).id
    _fill(session, tables.PlacingRow, [(testbed, build.id, run.id, build.name) for build in pair])
    lock = "synthetic==1.0\n" * 100
    _fill(session, tables.EnvironmentRow, [(job, name, _facts(name), lock, None) for name in names])
    _fill(session, tables.CaseRow, [(job, c.name, at, "1", c.op, c) for at, c in enumerate(cases)])
    _fill(
        session,
        tables.ComparisonRow,
        [(job, *one.key, one.verdict, one.ratio, one, False) for one in found],
    )
    times = [(one.case, old, one.baseline_seconds or 0) for one in found]
    times += [(one.case, new, one.candidate_seconds or 0) for one in found]
    survey, trials = (
        Survey(0.01, 2**20),
        {name: [Trial(one, 1 / 3)] for name, one in LEVELS.items()},
    )
    measured = [
        (job, c, b, Measurement(c, b, Timing(s), survey=survey, trials=trials)) for c, b, s in times
    ]
    _fill(session, tables.MeasurementRow, measured)
    if confirms:
        blocks = [(c, b, Sample(0, 1, [s] * BLOCKS)) for c, b, s in times]
        samples = [
            (job, c, b, n, replace(one, round=n)) for c, b, one in blocks for n in range(ROUNDS)
        ]
        _fill(session, tables.SampleRow, samples)
        _fill(session, tables.ReproducerRow, [(job, case.name, "pass\n") for case in cases])
    return run.id


def _fill(session: Session, table: type[tables.Base], values: Sequence[Sequence[Any]]) -> None:
    """Each row has all columns in their order. Through the driver: the ORM would take an hour."""
    plain = [
        [to_json(one).decode() if hasattr(one, "__dataclass_fields__") else one for one in row]
        for row in values
    ]
    columns = ", ".join(f'"{column.name}"' for column in table.__table__.columns)
    cursor = session.connection().connection.cursor()
    if session.get_bind().dialect.name == "sqlite":
        marks = ", ".join("?" * len(table.__table__.columns))
        cursor.executemany(f"INSERT INTO {table.__tablename__} ({columns}) VALUES ({marks})", plain)
        return
    with cursor.copy(f"COPY {table.__tablename__} ({columns}) FROM STDIN") as copy:
        for row in plain:
            copy.write_row(row)
