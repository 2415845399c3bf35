"""Which cases get a cause, a reproducer and remedies, in runs on a scripted torch."""

from dataclasses import replace

import pytest

from tests.support.product import write_workloads
from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.model.op_calls import OpCall
from torchtrend.model.options import Options
from torchtrend.store.database import open_database
from torchtrend.worker.local import LocalWorker
from torchtrend.worker.measuring.budget import Budget
from torchtrend.worker.subjects.workloads.subject import Workloads

pytestmark = pytest.mark.slow

WORKLOADS = """
SLOW = torch.__version__ == "2.9.0" and os.environ.get("ATEN_CPU_CAPABILITY") != "avx2"
KEPT = []

@workload()
def slower(device):
    return lambda: torch.op("aten::sinh", 3e-3 if SLOW else 1e-3)

@workload()
def twice(device):
    return lambda: [torch.op("aten::sinh", 1e-3) for _ in range(1 + SLOW)]

@workload()
def slower_and_leaks(device):
    def call():
        KEPT.append(b"x" * 2**16 * SLOW)
        torch.op("aten::sinh", 3e-3 if SLOW else 1e-3)
    return call
"""
# The scripted torch has no dispatcher to record, and no native code. zlib's stands in for that.
SINH = OpCall(
    "aten::sinh",
    "default",
    ["import zlib", "new, data = torch.__version__ == '2.9.0', bytes(2**18)"],
    "(zlib.compress(data) if new else [0] * 2**18, torch.op('aten::sinh', 3e-3 if new else 1e-3))",
)


@pytest.fixture
def compare(tmp_path, scripted_index, scripted_envs):
    settings = scripted_index.settings(tmp_path, envs=scripted_envs, lanes=1)
    catalog = list_catalog([write_workloads(tmp_path / "w.py", WORKLOADS)], built_in=False)

    def compare(workload, **options):
        worker = LocalWorker(settings, open_database(settings), Options(**options), len)
        report = worker.compare(catalog, ["2.8.0", "2.9.0"], [workload])
        assert (report.error, report.decision.answer) == (None, "not_safe")
        return report.comparisons[0]

    return compare


@pytest.mark.parametrize("remedies", [False, True])
def test_an_unsure_case_wholly_above_the_threshold_is_explained(compare, monkeypatch, remedies):
    def seconds_left(budget):
        """Let the run's budget last for four rounds, however busy the machine is."""
        return 0.0 if budget.seconds and budget.rounds_done >= 4 else 1000.0

    monkeypatch.setattr(Budget, "seconds_left", property(seconds_left))
    comparison = compare("slower", budget_seconds=1000, remedies=remedies)
    assert (comparison.time.verdict, comparison.rounds, comparison.is_slower) == ("unsure", 4, True)
    assert formatting.cause(comparison).startswith("aten::sinh on [8, 8]: 1.00 ms → 3.00 ms")
    ratios = {remedy.description: remedy.ratio for remedy in comparison.diagnosis.remedies}
    assert ratios.get("set ATEN_CPU_CAPABILITY=avx2") == (pytest.approx(1) if remedies else None)


def test_an_op_that_is_only_called_more_often_is_not_searched_further(compare):
    diagnosis = compare("twice").diagnosis
    assert diagnosis.ops[0].op == "aten::sinh" and "called more often" in diagnosis.minimal_missing
    assert (diagnosis.native, diagnosis.native_missing) == ([], None)


def test_a_case_that_is_slower_and_leaks_gets_its_op_reproducer_and_functions(compare, monkeypatch):
    monkeypatch.setattr(Workloads, "record_op_calls", lambda *_: [SINH])
    comparison = compare("slower_and_leaks")
    diagnosis = comparison.diagnosis
    assert (comparison.harms, comparison.blamed_op) == (["memory_growth", "slower"], "aten::sinh")
    assert (diagnosis.minimal.call, diagnosis.minimal.ratio) == (SINH, pytest.approx(3))
    assert (diagnosis.native_op, diagnosis.native_missing) == ("aten::sinh", None)
    assert diagnosis.native[0].added_seconds > 0


def costing(is_slow, **more):
    statement = f"torch.op('aten::sinh', 3e-3 if new and {is_slow} else 1e-3)"
    return replace(SINH, statement=statement, **more)


@pytest.mark.parametrize(
    ("calls", "threads", "ending"),
    [
        ([costing(True), costing(True, new_shapes=True)], 1, "reproducer, at each call."),
        (
            [costing(False), costing(True, new_shapes=True)],
            1,
            "once for each new shape of its input. With the same shape again, its ratio is 1.00.",
        ),
        (
            [costing("torch.get_num_threads() > 1")],
            2,
            "when it has several threads. With one thread, its ratio is 1.00.",
        ),
    ],
    ids=["call", "shape", "threads"],
)
def test_what_triggers_the_loss_is_told(compare, monkeypatch, calls, threads, ending):
    monkeypatch.setattr(Workloads, "record_op_calls", lambda *_: calls)
    reproducer = compare("slower", threads=threads).diagnosis.minimal
    assert formatting.minimal(reproducer).endswith(ending)
