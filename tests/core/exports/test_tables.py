"""Comparisons as CSV."""

import csv
import io
from dataclasses import replace

from tests.core.exports.sample_report import BROKEN, SLOW_PROGRAM
from torchtrend.exports.tables import comparisons_csv

FIELDS = """
    case workload baseline candidate verdict ratio low high reason rounds op family
    baseline_seconds candidate_seconds baseline_host_seconds candidate_host_seconds
    baseline_device_seconds candidate_device_seconds outputs error newly_fails unexplained_seconds
    cause threshold took_turns screened difference hidden_loss native_op native_missing commits
    minimal_missing
"""
METRICS = """
    memory_growth device_growth drift first_call peak_memory device_memory step import first_step
"""


def rows_of(*comparisons):
    return csv.DictReader(io.StringIO(comparisons_csv(comparisons)))


def test_the_released_columns_are_there():
    figures = "verdict", "baseline", "candidate", "low", "high"
    metric_columns = [f"{metric}_{figure}" for metric in METRICS.split() for figure in figures]
    assert set(rows_of().fieldnames) >= {*FIELDS.split(), *metric_columns}


def test_a_row_holds_the_documented_words_and_no_formula():
    program, broken = rows_of(replace(SLOW_PROGRAM, doubt="=1+1"), BROKEN)
    assert (program["verdict"], program["ratio"], program["doubt"]) == ("slower", "4.0", "'=1+1")
    assert (program["step_verdict"], program["step_candidate"]) == ("worse", "0.4")
    assert (broken["verdict"], broken["newly_fails"], broken["step_verdict"]) == (
        "error",
        "True",
        "",
    )
