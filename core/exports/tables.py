"""Comparisons and raw samples as rows, in CSV or JSON."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Literal

from pydantic_core import to_json

from torchtrend.model.comparisons import Comparison
from torchtrend.model.metrics import METRICS
from torchtrend.runs import reports
from torchtrend.store import results, runs
from torchtrend.store.database import Database

Table = Literal["comparisons", "samples"]
Format = Literal["csv", "json"]

NESTED = (
    "phases",
    "ops",
    "metrics",
    "program",
    "native",
    "minimal",
    "remedies",
    "tried",
    "used_by",
)
COMPARISON_COLUMNS = [one.name for one in fields(Comparison) if one.name not in NESTED]
METRIC_COLUMNS = [
    (metric, name)
    for metric in METRICS
    for name in ("verdict", "baseline", "candidate", "low", "high")
]
SAMPLE_COLUMNS = ["case", "build", "round", "block", "calls", "seconds", "disturbed"]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def table(database: Database, run_id: int, which: Table, form: Format) -> str:
    if which == "comparisons":
        return comparisons(reports.report(database, run_id).comparisons, form)
    with database.read() as session:
        runs.require_samples(runs.get(session, run_id))
        samples = results.samples(session, run_id)
        if form == "json":
            rows = (to_json({"case": c, "build": b, **vars(one)}).decode() for c, b, one in samples)
            return "[\n" + ",\n".join(rows) + "\n]\n"
        blocks = (
            (case, build, one.round, block, one.calls, seconds, block in one.disturbed)
            for case, build, one in samples
            for block, seconds in enumerate(one.seconds)
        )
        return _csv(SAMPLE_COLUMNS, blocks)


def comparisons(found: Sequence[Comparison], form: Format) -> str:
    return reports.as_json(found) if form == "json" else comparisons_csv(found)


def comparisons_csv(found: Iterable[Comparison]) -> str:
    rows = (
        [getattr(one, name) for name in COMPARISON_COLUMNS]
        + [getattr(one.metric(metric), name, None) for metric, name in METRIC_COLUMNS]
        for one in found
    )
    return _csv([*COMPARISON_COLUMNS, *map("_".join, METRIC_COLUMNS)], rows)


def _csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(map(_as_text, rows))
    return text.getvalue()


def _as_text(row: Sequence[object]) -> Iterator[object]:
    """A spreadsheet would run a cell that looks like a formula."""
    for cell in row:
        yield f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
