"""Comparisons and raw samples as rows, in CSV or JSON."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Literal, get_origin

from pydantic_core import to_json

from torchtrend import formatting
from torchtrend.model.comparisons import Comparison
from torchtrend.model.documents import ComparisonDocument
from torchtrend.model.metrics import METRICS
from torchtrend.model.testbeds import Testbed
from torchtrend.runs import reports
from torchtrend.store import results, runs
from torchtrend.store.database import Database

Table = Literal["comparisons", "samples"]
Format = Literal["csv", "json"]

FIELD_COLUMNS = [  # lists and nested objects have no place in a row
    field.name
    for field in fields(ComparisonDocument)
    if get_origin(field.type) is not list and field.name not in ("program", "minimal", "results")
]
METRIC_COLUMNS = [
    (metric, name)
    for metric in METRICS
    if metric != "time"
    for name in ("verdict", "baseline", "candidate", "low", "high")
]
LIMIT_COLUMNS = [
    *((metric, "tolerated") for metric in METRICS if metric != "time"),
    *(
        (metric, name)
        for metric in METRICS
        if METRICS[metric].piles_up
        for name in ("unit", "over_run")
    ),
]
PROGRAM_COLUMNS = ["command", "ran", "steps", "plain_steps", "loop", "threads", "device"]
RESULT_COLUMNS = ["verdict", "step", "what", "op", "source"]


def table(database: Database, run_id: int, which: Table, form: Format) -> str:
    if which == "comparisons":
        report = reports.report(database, run_id, measurements=False)
        return comparisons(report.comparisons, report.testbed, form)
    with database.read() as session:
        runs.require_samples(runs.get(session, run_id))
        samples = results.samples(session, run_id)
        if form == "json":
            rounds = (
                to_json({"case": case, "build": build, **vars(sample)}).decode()
                for case, build, sample in samples
            )
            return "[\n" + ",\n".join(rounds) + "\n]\n"
        blocks = (
            (case, build, sample.round, block, sample.calls, seconds, block in sample.disturbed)
            for case, build, sample in samples
            for block, seconds in enumerate(sample.seconds)
        )
        return _csv(["case", "build", "round", "block", "calls", "seconds", "disturbed"], blocks)


def comparisons(rows: Sequence[Comparison], testbed: Testbed | None, form: Format) -> str:
    if form == "csv":
        return comparisons_csv(rows, testbed)
    return reports.as_json([formatting.comparison_document(comparison) for comparison in rows])


def comparisons_csv(rows: Iterable[Comparison], testbed: Testbed | None = None) -> str:
    columns = [*FIELD_COLUMNS, *map("_".join, METRIC_COLUMNS + LIMIT_COLUMNS)]
    columns += [f"program_{name}" for name in PROGRAM_COLUMNS]
    columns += [f"results_{name}" for name in RESULT_COLUMNS]
    return _csv([*columns, "testbed"], ([*_cells(row), str(testbed or "")] for row in rows))


def _cells(comparison: Comparison) -> list[object]:
    document = formatting.comparison_document(comparison)
    changes = {change.metric: change for change in document.metrics}
    return [
        *(getattr(document, name) for name in FIELD_COLUMNS),
        *(
            getattr(changes.get(metric), name, None)
            for metric, name in METRIC_COLUMNS + LIMIT_COLUMNS
        ),
        *(getattr(document.program, name, None) for name in PROGRAM_COLUMNS),
        *(getattr(document.results, name) for name in RESULT_COLUMNS),
    ]


def _csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(map(_without_formula, row) for row in rows)
    return text.getvalue()


def _without_formula(cell: object) -> object:
    """Return the cell, marked as text if a spreadsheet would otherwise run it as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
