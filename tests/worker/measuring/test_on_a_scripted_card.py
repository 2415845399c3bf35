"""The whole CUDA path, with a scripted torch in the probes and a scripted NVML beside them."""

import itertools
from functools import partial

import pytest

from tests.support.product import write_workloads
from tests.support.scripted_nvml import ScriptedNvml
from torchtrend.catalog import list_catalog
from torchtrend.model.options import Options
from torchtrend.store import results
from torchtrend.store.database import open_database
from torchtrend.worker import machine
from torchtrend.worker.gpu import Card, NoDeviceError
from torchtrend.worker.local import LocalWorker

WORKLOADS = """
NEW = torch.__version__ == "2.9.0"

@workload()
def step(device):
    assert device == "cuda" and os.environ["CUDA_VISIBLE_DEVICES"] == "GPU-scripted-1"
    def call():
        with phase("conv"):
            torch.op("aten::conv1d", 0.002 if NEW else 0.001, "direct" if NEW else "winograd")
        with phase("index"):
            if NEW:
                torch.item()
    return call

@workload()
def asserts(device):
    return lambda: torch.device_side_assert() if NEW else torch.launch(0.001)

@workload(params={"n": [32, 64, 128]}, work=lambda n: n)
def sweep(device, n):
    def call():
        with phase("forward"):
            torch.launch(n * 1e-6)
        with phase("backward"):
            torch.launch(n * (1e-4 if n > 64 else 1e-6))
    return call
"""


@pytest.fixture
def nvml(monkeypatch):
    scripted = ScriptedNvml()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine, "Card", partial(Card, nvml=scripted))
    return scripted


@pytest.fixture
def run(tmp_path, scripted_index, scripted_envs, nvml):
    settings = scripted_index.settings(tmp_path, envs=scripted_envs)
    catalog = list_catalog([write_workloads(tmp_path / "w.py", WORKLOADS)], built_in=False)
    database, options = open_database(settings), Options(device="cuda:1")

    def run(selector, builds=("2.8.0", "2.9.0")):
        return LocalWorker(settings, database, options, len).compare(catalog, builds, [selector])

    run.database = database
    return run


def test_a_run_on_cuda_gives_both_times_its_syncs_and_its_cliffs(run):
    report = run("all", ["1.13.1", "2.8.0", "2.9.0"])
    assert "cannot run a kernel on Scripted GPU; it was built for sm_37" in report.builds[0].error
    assert (report.testbed.gpu, report.testbed.driver) == ("Scripted GPU", "580.1")
    step, asserts, *sweep = report.comparisons
    assert (step.verdict, step.ratio) == ("slower", pytest.approx(2, rel=0.01))
    assert step.baseline_host_seconds < 1e-5 < step.baseline_device_seconds
    assert step.candidate_peak_bytes == 4000
    conv, index = step.phases
    assert [conv.candidate_seconds, index.candidate_host_seconds] == pytest.approx([2e-3] * 2, 0.01)
    assert index.candidate_seconds < 1e-5
    assert (step.ops[0].baseline_kernels, step.ops[0].candidate_kernels) == (
        ["winograd"],
        ["direct"],
    )
    assert step.cause == (
        "aten::conv1d on [8, 8]: 1.00 ms → 2.00 ms, with another kernel; mostly in the conv phase."
    )
    assert "device-side assert" in asserts.error and {one.verdict for one in sweep} == {"same"}
    messages = {(one.kind, one.case, one.build): one.message for one in report.findings}
    assert messages.pop(("hidden_sync", "step", "2.9.0")).endswith(
        "1 of them new since 2.8.0: 1 at w.py:15: torch.item()"
    )
    assert set(messages) == {("cliff", "sweep[n=128]", build) for build in ("2.8.0", "2.9.0")}
    assert all("backward phase" in message for message in messages.values())


def test_throttled_blocks_are_marked_and_another_user_is_warned_of(run, nvml):
    reasons = itertools.cycle([0, 0, 0, 0, 0x40])
    nvml.reasons, nvml.processes = lambda: next(reasons), ["someone"]
    report = run("step")
    assert report.comparisons[0].verdict == "slower"
    assert report.notes == ["Another process was using the Scripted GPU: expect noise."]
    with run.database.read() as session:
        samples = results.records(session, report.id)["step", "2.8.0"].samples
    assert any(sample.disturbed for sample in samples)


def test_a_case_that_fits_the_card_only_once_is_held_by_one_probe_at_a_time(run, nvml):
    nvml.free = 2 * 2**20
    assert run("step").comparisons[0].ratio == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    ("reasons", "mhz", "disturbed"),
    [
        (0, 1400, False),
        (0x01, 300, False),
        (0x04, 1300, False),
        (0x04, 900, True),
        (0x20, 1400, True),
    ],
)
def test_only_real_throttling_disturbs(nvml, reasons, mhz, disturbed):
    nvml.reasons, nvml.mhz = lambda: reasons, mhz
    assert Card("cuda", nvml).disturbed() is disturbed


def test_a_cards_number_counts_within_the_visible_ones(nvml, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert Card("cuda:0", nvml).uuid == "GPU-scripted-1"
    with pytest.raises(NoDeviceError, match="can see 1"):
        Card("cuda:1", nvml)


def test_the_workers_of_two_cards_get_different_cores(nvml, monkeypatch):
    monkeypatch.setattr(machine, "_cores", lambda: [3, 2, 1, 0])
    assert [machine.Machine.open(f"cuda:{n}").cores for n in (0, 1)] == [[3, 1], [2, 0]]
