"""One run of cases that are worse in other ways than time, on a scripted torch."""

import pytest

from tests.support.product import write_workloads
from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.model.options import Options
from torchtrend.store.database import open_database
from torchtrend.worker.local import LocalWorker
from torchtrend.worker.subjects.workloads import watch

pytestmark = pytest.mark.slow

MIB = 2**20
WORKLOADS = """
import collections, functools, multiprocessing, pathlib, resource, types
NEW = torch.__version__ == "2.9.0"
KEPT, CALLS = [], [0]

def case(act):
    call = lambda: act() and torch.spend(1e-3 * (1 + CALLS[0] / 1000))
    workload(name=act.__name__)(lambda device: call)

@case
def leaks():
    KEPT.append(b"x" * 2**20 * NEW)
    assert len(KEPT) < 100 or not NEW, "it was not stopped"
    return True

@case
def drifts():
    CALLS[0] += NEW
    return True

@case
def comes_after():
    return True

@case
def fills_a_cache(cache=collections.deque(maxlen=30)):
    cache.append(b"x" * 2**19 * NEW)
    return True

@workload(params={"copy": ["a", "b"]})
def imports_late(device, copy):
    return lambda: (NEW and __import__("heavy")) and None or torch.spend(1e-3)

@workload()
def forks(device):
    shared = b"x" * 2**26
    both = multiprocessing.get_context("fork").Barrier(2)
    def work():
        own = b"y" * 2**23 * (1 + 2 * NEW)
        both.wait()
        time.sleep(0.1)
    def call():
        workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(2)]
        for act in ("start", "join"):
            for worker in workers:
                getattr(worker, act)()
        torch.spend(5)
        return len(shared)
    return call

@workload()
def compiles(device):
    folder = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "ab")
    found = [path.name for path in folder.glob("*")]
    assert found in ([], [torch.__version__ + ".so"]), found
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("graph", torch.__version__ + ".so"):
        (folder / name).touch()
    stats, calls = collections.Counter(), iter(range(10**9))
    sys.modules["torch._dynamo.utils"] = types.SimpleNamespace(counters={"stats": stats})
    def call():
        if next(calls) in ((0, 4, 8) if NEW else (0,)):
            stats["unique_graphs"] += 1
            torch.spend(0.01 if found else 1)
        torch.spend(1e-3)
    return call

@workload()
def allocates(device):
    def call():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        b"x" * 2**25 if NEW else None
        torch.spend(1 + 1e-4 * (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before))
    return call
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory, scripted_index, scripted_envs):
    folder = tmp_path_factory.mktemp("metrics")
    settings = scripted_index.settings(folder, envs=scripted_envs, lanes=1)
    file = write_workloads(folder / "w.py", WORKLOADS)
    (folder / "heavy.py").write_text("import time, torch\ntime.sleep(0.3)\ntorch.spend(0.3)")
    worker = LocalWorker(settings, open_database(settings), Options(threshold=0.005), len)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(watch, "MAX_GROWTH_BYTES", 48 * MIB)
        return worker.compare(list_catalog([file], built_in=False), ["2.8.0", "2.9.0"], ["all"])


@pytest.fixture
def rows(report):
    assert [row.failure for row in report.comparisons if row.failure] == []
    return {one.case: one for one in report.comparisons}


def worse(row):
    return {change.metric: change.added for change in row.worse_changes if change is not row.time}


def test_a_leak_is_told_first_with_its_rate_and_is_stopped_in_time(report, rows):
    assert worse(rows["leaks"]) == {"memory_growth": pytest.approx(MIB, rel=0.02)}
    assert formatting.decision(report.decision).startswith(
        "Not safe: From 2.8.0 to 2.9.0, 1 of 9 cases leaks 1.0"
    )
    assert formatting.remarks(rows["leaks"])[0].startswith("Memory growth: 0 → 1.0")


def test_drift_is_told_as_growth_and_harms_no_verdict_on_time(rows):
    assert worse(rows["drifts"]) == {"drift": pytest.approx(1e-3, rel=0.02)}
    assert rows["drifts"].ratio < 1.03
    assert (rows["comes_after"].ratio, worse(rows["comes_after"])) == (pytest.approx(1), {})


def test_a_cache_that_fills_is_a_peak_and_no_leak(rows):
    assert worse(rows["fills_a_cache"]) == {"peak_memory": pytest.approx(15 * MIB, rel=0.1)}


@pytest.mark.parametrize("copy", "ab")
def test_a_first_call_does_not_depend_on_the_case_before(rows, copy):
    row = rows[f"imports_late[copy={copy}]"]
    (change,) = row.worse_changes
    assert (change.metric, change.added) == ("first_call", pytest.approx(0.3, rel=0.01))
    assert formatting.cause(row, "first_call").endswith("against 0; the largest is heavy.")


def test_the_peak_counts_every_process_and_shared_pages_once(rows):
    change = rows["forks"].changes["peak_memory"]
    assert (change.verdict, change.added) == ("worse", pytest.approx(32 * MIB, rel=0.2))
    assert 80 * MIB < change.baseline < 110 * MIB


def test_compiling_recompiling_and_steady_calls_are_told_apart(report, rows):
    first = rows["compiles"].changes["first_call"]
    assert (first.baseline, first.verdict) == (pytest.approx(1, rel=0.01), "same")
    assert (rows["compiles"].time.verdict, rows["compiles"].ratio) == ("same", pytest.approx(1))
    (finding,) = (one for one in report.findings if one.kind == "recompiles")
    assert finding.build == "2.9.0" and "1 graph, and 2 more follow by call 9" in finding.message


def test_what_the_held_heap_hides_is_said(report, rows):
    (finding,) = (one for one in report.findings if one.kind == "held_heap")
    assert (finding.case, finding.build, rows["allocates"].time.verdict) == (
        "allocates",
        "2.9.0",
        "same",
    )
