"""How rounds go, seen from inside the probes of a scripted torch."""

import os
import threading
from collections import Counter
from itertools import groupby
from types import SimpleNamespace

import pytest

from tests.support.forked import ROUNDS_PER_IMPORT
from tests.support.product import write_workloads
from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.errors import TorchtrendError
from torchtrend.model.options import Options
from torchtrend.store import results
from torchtrend.store.database import open_database
from torchtrend.worker.local import LocalWorker
from torchtrend.worker.measuring import context, profiling
from torchtrend.worker.subjects.workloads import (
    blocks,
    loaded_setup,
    probe_process,
    probes,
    subject,
)

WORKLOADS = """
import gc, itertools, mmap, random, weakref
from pathlib import Path
LOG = Path(__file__).with_name("calls.log")
NEW = torch.__version__ == "2.9.0"

def note(*words):
    with LOG.open("a") as log:
        print(*words, file=log)

@workload()
def logs(device):
    def call():
        torch.spend(0.004)
        pinned = len(os.sched_getaffinity(0)) == 1 and min(os.sched_getaffinity(0))
        note(os.getpid(), torch.__version__, pinned, gc.isenabled(), os.getppid())
    return call

@workload(params={"noise": ["0", "0.03"]})
def noisy(device, noise):
    cost = 0.004 * (1 + float(noise) * (os.getpid() // 2 % 3 - 1 + random.SystemRandom().random()))
    return lambda: torch.spend(cost)

@workload()
def spins(device):
    import threading
    def spin():
        while True:
            time.sleep(0.001)
            note("spin", os.getpid())
    threading.Thread(target=spin, daemon=True).start()
    def call():
        torch.spend(0.004)
        if len(os.sched_getaffinity(0)) == 1:
            note("begin", os.getpid())
            time.sleep(0.01)
            note("end", os.getpid())
    return call

class Held(bytearray):
    def __del__(self):
        note(-1)

@workload()
def large(device):
    held = Held(b"x" * 2**26)
    note(1)
    return lambda: torch.spend(0.004 * (1 + NEW)) or held[0]

@workload()
def eats_memory(device):
    return lambda: (b"x" * 2**26, time.sleep(999)) if NEW else torch.spend(0.004)

@workload()
def dies_later(device):
    def call():
        torch.spend(0.004)
        note("call")
        if NEW and len(LOG.read_text()) > 200:
            os.kill(os.getpid(), 9)
    return call

@workload(params={"call": [1, 9]})
def killed_once(device, call):
    def timed():
        torch.spend(0.004)
        if NEW and not note("call") and len(LOG.read_text().split()) == call:
            os.kill(os.getpid(), 9)
    return timed

@workload()
def endless(device):
    return lambda: torch.spend(random.SystemRandom().uniform(0.004, 0.02))

@workload()
def by_set_up(device):
    cost = random.SystemRandom().uniform(1e-3, 2e-3)
    return lambda: torch.spend(cost)

@workload(params={"copy": list("abcdef")})
def costly(device, copy):
    cost = 0.004 * random.SystemRandom().uniform(1, 1.02) * (9 if NEW and copy == "a" else 1)
    return lambda: torch.spend(cost)

@workload(params={"period": [2, 10, 100]})
def now_and_then(device, period):
    calls = itertools.count(1)
    return lambda: torch.op("aten::mm", 1e-3 * (1 + period * (NEW and next(calls) % period == 0)))

@workload(params={"size": ["1", "1.055", "1.3"]})
def wobbles(device, size):
    note(size, NEW)
    set_ups = LOG.read_text().count(f"{size} True")
    cost = 0.004 * (float(size) * (1.01, 0.99)[set_ups % 2] if NEW and size != "1" else 1)
    return lambda: torch.spend(cost)

@workload()
def settles_late(device):
    kept = []
    def call():
        grows = NEW and len(kept) < 4
        kept.append(mmap.mmap(-1, 2**22).write(b"x" * 2**22) if grows else 0)
        torch.spend(2 if grows else 1)
    return call

@workload()
def environment(device):
    import importlib.util
    print(sorted(os.environ), importlib.util.find_spec("sqlalchemy"))
    return lambda: torch.spend(0.004)
"""


@pytest.fixture
def run(tmp_path, scripted_index, scripted_envs):
    settings = scripted_index.settings(tmp_path, envs=scripted_envs, lanes=1)
    catalog = list_catalog([write_workloads(tmp_path / "w.py", WORKLOADS)], built_in=False)

    def run(*selectors, **options):
        worker = LocalWorker(settings, run.database, Options(**options), len)
        return formatting.report_document(worker.compare(catalog, ["2.8.0", "2.9.0"], selectors))

    run.database = open_database(settings)
    run.log = lambda: [line.split() for line in (tmp_path / "calls.log").read_text().splitlines()]
    return run


@pytest.fixture
def prices(monkeypatch):
    """Seconds for an import, and for each command to a probe. Budgets see no other time."""
    prices, sent, send, importer = Counter(), Counter(), probes.Probes.send, probes.ForkServer

    def counted(self, build, command, **arguments):
        sent[command] += 1
        send(self, build, command, **arguments)

    def now():
        return sum(prices[command] * times for command, times in sent.items())

    monkeypatch.setattr(probes.Probes, "send", counted)
    monkeypatch.setattr(probes, "ForkServer", lambda *how: sent.update(imports=1) or importer(*how))
    monkeypatch.setattr(context, "awake", SimpleNamespace(monotonic=now))
    return prices


def test_each_round_has_fresh_probes_that_take_turns_on_one_core(run, monkeypatch):
    monkeypatch.setattr(profiling, "profile_remaining", lambda *_: None)  # no round
    (found,) = run("logs").comparisons
    timed = [line for line in run.log() if line[2] != "False"]
    assert (found.verdict, found.rounds) == ("same", 3)
    assert len({pid for pid, *_ in timed}) == 2 * found.rounds
    assert {tuple(line[2:4]) for line in timed} == {(timed[0][2], "False")}
    assert max(len(list(turn)) for _, turn in groupby(timed, lambda line: line[0])) <= 2


@pytest.mark.slow
@pytest.mark.parametrize(("hold_heap", "imports"), [(True, 2), (False, 3)])
def test_an_import_serves_two_rounds_only_where_the_heap_is_held(
    run, hold_heap, imports, monkeypatch
):
    monkeypatch.setattr(subject, "ROUNDS_PER_IMPORT", ROUNDS_PER_IMPORT)
    assert run("logs", hold_heap=hold_heap).comparisons[0].rounds == 3
    assert len({line[4] for line in run.log() if line[2] != "False"}) == 2 * imports


@pytest.mark.slow
def test_rounds_go_on_only_for_the_undecided(run):
    rounds = {one.case: one.rounds for one in run("noisy", threshold=0.02).comparisons}
    assert rounds["noisy[noise=0]"] == 3 < rounds["noisy[noise=0.03]"]


@pytest.mark.slow
def test_the_last_unsure_cases_are_left_so_only_if_they_can_hide_no_harm(run):
    near, large, _ = sorted(run("wobbles", unsure_share=0.9).comparisons, key=lambda c: c.case)
    assert (near.verdict, near.rounds < 6, large.verdict) == ("unsure", True, "slower")


@pytest.mark.slow
def test_only_a_job_of_many_cases_lends_them_a_spread(run):
    for selectors, lends in [(["costly"], False), (["costly", "noisy"], True)]:
        spreads = {side.lent_spread for side in run(*selectors).measurements}
        assert len(spreads) == 1 and (spreads != {None}) == lends


def test_an_idle_probes_threads_do_not_run_during_anothers_block(run):
    run("spins")
    timing, intruders = None, 0
    for what, pid in run.log():
        timing = {"begin": pid, "end": None}.get(what, timing)
        intruders += what == "spin" and timing not in (None, pid)
    block_count = sum(what == "begin" for what, _ in run.log())
    assert 0 < block_count >= intruders  # a write in flight may land; running would give ten


@pytest.mark.slow
def test_a_case_that_fits_only_once_is_never_held_twice(run, monkeypatch):
    monkeypatch.setattr(loaded_setup, "available_bytes", lambda: 200 * 2**20)
    (found,) = run("large").comparisons
    assert (found.ratio, found.took_turns) == (pytest.approx(2), False)
    changes = [int(change) for (change,) in run.log()]
    assert changes == [1, -1] * (len(changes) // 2)


def test_a_case_that_exhausts_memory_is_ended_before_the_machine_is(run, monkeypatch):
    monkeypatch.setattr(probe_process, "MEMORY_RESERVE_BYTES", 2**26)
    monkeypatch.setattr(probe_process, "available_bytes", lambda: 0)
    failed, other = run("eats_memory", "logs").comparisons
    assert "In 2.9.0: It ran out of memory" in failed.error and "w.py" in failed.error
    assert other.verdict == "same"


def test_a_probe_that_dies_in_a_round_is_replaced_for_the_other_cases(run):
    failed, other = run("dies_later", "noisy[noise=0]").comparisons
    assert "SIGKILL" in failed.error and other.verdict == "same"


@pytest.mark.slow
@pytest.mark.parametrize("call", [1, 9])
def test_a_probe_that_is_killed_once_fails_no_case(run, call):
    (found,) = run(f"killed_once[call={call}]").comparisons
    assert (found.verdict, found.error) == ("same", None)


def test_the_budget_ends_a_run_that_is_still_unsure(run, prices):
    prices.update(set_up=0.5)
    report = run("endless", budget_seconds=4, threshold=0.001)
    assert (report.state, report.comparisons[0].verdict) == ("finished", "unsure")
    assert report.comparisons[0].rounds == 4


@pytest.mark.parametrize("hold_heap", [True, False])
def test_a_first_import_that_outlasts_the_budget_takes_none_of_it(run, prices, hold_heap):
    prices.update(imports=500, set_up=0.5)
    report = run("logs", budget_seconds=20, hold_heap=hold_heap)
    assert report.state == "finished" and report.comparisons[0].baseline_seconds


def test_first_calls_take_none_of_the_budget(run, prices):
    prices.update(first_pass=30)
    assert run("logs", budget_seconds=20).decision.answer == "safe"


def test_a_budget_that_ends_before_any_turn_fails_the_run_and_says_so(run):
    report = run("logs", budget_seconds=1e-9)
    assert report.state == "failed" and "The budget ran out" in report.error
    assert report.decision.answer == "unknown"


@pytest.mark.parametrize("period", [2, 10, 100])
def test_a_cost_that_comes_now_and_then_counts_in_full(run, period):
    (found,) = run(f"now_and_then[period={period}]").comparisons
    assert (found.verdict, found.ratio) == ("slower", pytest.approx(2, rel=0.01))
    assert found.cause.startswith("aten::mm") and "outside" not in found.cause


@pytest.mark.slow
def test_two_lanes_measure_on_cores_of_their_own_and_give_the_same_verdicts(run, monkeypatch):
    monkeypatch.setattr(subject.Workloads, "count_lanes", lambda *_: 2)
    worst, *others = run("logs", "costly").comparisons
    assert (worst.case, worst.verdict, worst.rounds) == ("costly[copy=a]", "slower", 6)
    assert worst.cause and {one.verdict for one in others} == {"same"}
    cores = {pid: core for pid, _, core, *_ in run.log()}
    assert len(set(cores.values())) == min(2, len(os.sched_getaffinity(0)))


@pytest.mark.slow
@pytest.mark.parametrize("lane", ["MainThread", "lane_0"])
def test_an_error_in_one_lane_ends_the_job(run, monkeypatch, lane):
    def time_setup(*arguments):
        if threading.current_thread().name == lane:
            raise TorchtrendError("Broken")

    monkeypatch.setattr(subject.Workloads, "count_lanes", lambda *_: 2)
    monkeypatch.setattr(blocks, "time_setup", time_setup)
    assert run("costly").error == "Broken"


@pytest.mark.slow
def test_a_case_that_scatters_is_set_up_several_times_a_round(run, prices, monkeypatch):
    monkeypatch.setattr(subject, "ROUNDS_PER_IMPORT", ROUNDS_PER_IMPORT)  # imports lengthen turns
    prices.update(imports=1)
    report = run("by_set_up", "logs", budget_seconds=9)
    with run.database.read() as session:
        several = {case for case, _, one in results.samples(session, report.id) if one.new_setups}
    assert several == {"by_set_up"}


def test_a_budget_too_short_for_all_still_decides_what_moved(run, prices):
    prices.update(set_up=0.5)
    worst, *others = run("costly", budget_seconds=17).comparisons
    assert (worst.case, worst.verdict) == ("costly[copy=a]", "slower")
    assert all(one.ratio for one in others) and min(one.rounds for one in others) == 2


def test_a_probe_sees_no_secret_and_none_of_the_hosts_packages(run, monkeypatch):
    for name in ("TORCHTREND_SMTP_URL", "AWS_SECRET_ACCESS_KEY", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, "smtp://secret")
    printed = run("environment").measurements[0].printed
    assert "OMP_NUM_THREADS" in printed and printed.endswith("None\n")
    assert not any(name in printed for name in ("TORCHTREND_", "AWS_", "LD_LIBRARY_PATH"))


def test_blocks_in_which_the_heap_still_grows_are_taken_again(run):
    (found,) = run("settles_late").comparisons
    assert (found.verdict, found.ratio) == ("same", pytest.approx(1))
