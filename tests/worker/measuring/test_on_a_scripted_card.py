"""The whole CUDA path, with a scripted torch in the probes and a scripted NVML beside them."""

import itertools
from dataclasses import replace
from functools import partial

import pytest

from tests.support.index import serve_index
from tests.support.product import add_scripted_torch, write_workloads
from tests.support.scripted_nvml import ScriptedNvml
from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.errors import TorchtrendError
from torchtrend.model.options import Options, Plain
from torchtrend.store import results
from torchtrend.store.database import open_database
from torchtrend.worker import machine
from torchtrend.worker.explaining import remedies
from torchtrend.worker.gpu import Card, NoDeviceError, visibility
from torchtrend.worker.local import LocalWorker
from torchtrend.worker.measuring.host_lock import free_cores

WORKLOADS = """
NEW = torch.__version__ == "2.9.0"

@workload()
def step(device):
    assert device == "cuda" and os.environ["CUDA_VISIBLE_DEVICES"] == "1"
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

@workload(params={"syncs": [False, True]})
def launch_bound(device, syncs):
    def call():
        for _ in range(4):
            torch.op("aten::view", 4e-4 if NEW else 2e-4)
            torch.op("aten::add", 1e-5, "add_kernel")
            if syncs:
                torch.item()
    return call

@workload()
def surroundings(device):
    driver = os.environ.get("LD_LIBRARY_PATH")
    libraries = driver and sorted(os.listdir(driver))
    def call():
        torch.launch(0.001)
    print(libraries, os.environ.get("TORCH_CUBLAS_WORKSPACE_CACHE"))
    return call
"""


@pytest.fixture
def nvml(monkeypatch):
    scripted = ScriptedNvml()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("TORCH_CUBLAS_WORKSPACE_CACHE", raising=False)
    monkeypatch.setattr(machine, "Card", partial(Card, nvml=scripted))
    return scripted


@pytest.fixture
def run(tmp_path, scripted_index, scripted_envs, nvml):
    settings = scripted_index.settings(tmp_path, envs=scripted_envs)
    catalog = list_catalog([write_workloads(tmp_path / "w.py", WORKLOADS)], built_in=False)
    database, options = open_database(settings), Options(device="cuda:1")

    def run(selector, builds=("2.8.0", "2.9.0")):
        worker = LocalWorker(settings, database, options, len)
        return formatting.report_document(worker.compare(catalog, builds, [selector]))

    run.database = database
    return run


def test_a_run_on_cuda_gives_both_times_its_syncs_and_its_cliffs(run):
    report = run("step,asserts,sweep", ["1.13.1", "2.8.0", "2.9.0"])
    assert "cannot run a kernel on Scripted GPU; it was built for sm_37" in report.builds[0].error
    assert (report.testbed.gpu, report.testbed.driver) == ("Scripted GPU", "580.1")
    step, asserts, *sweep = report.comparisons
    assert (step.verdict, step.ratio) == ("slower", pytest.approx(2, rel=0.01))
    assert step.baseline_host_seconds < 1e-5 < step.baseline_device_seconds
    surveys = {(row.case, row.build): row.survey for row in report.measurements}
    assert surveys["step", "2.9.0"].peak_bytes == 4000
    conv, index = step.phases
    assert [conv.candidate_seconds, index.candidate_host_seconds] == pytest.approx([2e-3] * 2, 0.01)
    assert index.candidate_seconds < 1e-5
    assert (step.ops[0].baseline_kernels, step.ops[0].candidate_kernels) == (
        ["winograd"],
        ["direct"],
    )
    assert step.cause.startswith("aten::conv1d on [8, 8]: 1.00 ms → 2.00 ms, with another kernel")
    assert step.cause.endswith("w.py:12; mostly in the conv phase.")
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
    assert report.notes[0] == "Another process was using the Scripted GPU: expect noise."
    assert report.notes[1].startswith("The Scripted GPU slowed itself down at times")
    with run.database.read() as session:
        samples = results.records(session, report.id)["step", "2.8.0"].samples
    assert any(sample.disturbed for sample in samples)


def test_a_case_that_fits_the_card_only_once_is_held_by_one_probe_at_a_time(run, nvml):
    nvml.free = 2 * 2**20
    assert run("step").comparisons[0].ratio == pytest.approx(2, rel=0.01)


def test_a_slower_host_is_not_taken_for_slower_kernels(run):
    for found in run("launch_bound").comparisons:
        on_device = found.baseline_device_seconds, found.candidate_device_seconds
        assert (found.verdict, on_device) == ("slower", pytest.approx((4e-5, 4e-5), rel=0.01))
        assert found.ops[0].op == "aten::view"


def test_probes_get_the_driver_alone_and_only_the_first_pass_keeps_a_workspace(
    run, tmp_path, monkeypatch
):
    for name in ("nvidia/libcuda.so.1", "nvidia/libnvidia-ml.so.1", "nvidia/libcudart.so.12"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/missing:{tmp_path}/nvidia")
    driver = ["libcuda.so.1", "libnvidia-ml.so.1"]
    printed = run("surroundings").measurements[0].printed
    assert printed.splitlines() == [f"{driver} 1", f"{driver} None"]


@pytest.mark.slow
def test_a_torch_that_starts_cuda_as_it_is_imported_is_measured_all_the_same(tmp_path, nvml):
    catalog = list_catalog([write_workloads(tmp_path / "w.py", WORKLOADS)], built_in=False)
    with serve_index() as index:
        add_scripted_torch(index, "1.12.0")
        settings = index.settings(tmp_path)
        worker = LocalWorker(settings, open_database(settings), Options(device="cuda:1"), len)
        report = worker.compare(catalog, ["1.12.0", "1.12.0"], ["step"])
    assert (report.error, report.comparisons[0].time.verdict) == (None, "same")


@pytest.mark.slow
def test_the_older_cudnn_is_named_and_tried_in_the_newer_torch(tmp_path, nvml, monkeypatch):
    source = """
        from importlib.metadata import version
        @workload()
        def conv(device):
            is_old = version("nvidia-cudnn-cu12") == "9.1.0.70"
            return lambda: torch.op("aten::cudnn_convolution", 0.001 if is_old else 0.003, "fprop")
    """
    catalog = list_catalog([write_workloads(tmp_path / "w.py", source)], built_in=False)
    monkeypatch.setattr(remedies, "switching", lambda *_: [])  # which other tests try
    with serve_index() as index:
        for torch, cudnn in [("2.6.0", "9.1.0.70"), ("2.7.1", "9.5.1.17")]:
            add_scripted_torch(index, torch, requires=[f"nvidia-cudnn-cu12=={cudnn}"])
            index.add("nvidia-cudnn-cu12", cudnn)
        settings, options = index.settings(tmp_path), Options("cuda:1", remedies=True)
        worker = LocalWorker(settings, open_database(settings), options, len)
        (conv,) = worker.compare(catalog, ["2.6.0", "2.7.1"], ["conv"]).comparisons
    assert formatting.cause_details(conv)[:2] == [
        "Kernels of aten::cudnn_convolution: more time in fprop.",
        "Also changed for this op: cuDNN 9.1.0.70 → 9.5.1.17.",
    ]
    (remedy,) = conv.diagnosis.remedies
    assert remedy.description.startswith("install nvidia-cudnn-cu12==9.1.0.70, and set PYTORCH_")
    assert remedy.ratio == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize(
    ("reasons", "disturbed"), [(0, False), (0x01, False), (0x04, False), (0x20, True), (0x84, True)]
)
def test_heat_and_the_power_brake_disturb_but_the_usual_power_cap_does_not(
    nvml, reasons, disturbed
):
    nvml.reasons = lambda: reasons
    assert Card("cuda", nvml).disturbed() is disturbed


def test_a_card_for_one_process_is_refused_unless_mps_shares_it(nvml, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    nvml.mode = 3
    with pytest.raises(TorchtrendError, match=r"exclusive-process mode.*-i GPU-scripted-0 -c DEF"):
        Card("cuda", nvml)
    (tmp_path / "control").touch()
    assert Card("cuda", nvml).name == "Scripted GPU"


def test_workers_in_containers_start_at_different_cores(nvml, monkeypatch):
    monkeypatch.setattr(machine, "_cores", lambda: [3, 2, 1, 0])
    monkeypatch.setattr(machine, "_is_sibling", lambda core: False)
    nvml.count, first = 1, []
    for nvml.minor in (0, 1, 2):
        first.append(machine.Machine.open("cuda").cores[0])
    assert first == [3, 2, 1]


def test_slices_of_one_card_reserve_different_cores(tmp_path):
    reserve = partial(free_cores, tmp_path, [3, 2, 1])
    with reserve(1) as one, reserve(2) as other, reserve(1) as none:
        assert (one, other, none) == ([3], [2, 1], [])
    with reserve(1) as again:
        assert again == [3]


def test_a_cards_number_counts_within_the_visible_ones(nvml, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert Card("cuda:0", nvml).uuid == "GPU-scripted-1"
    with pytest.raises(NoDeviceError, match="can see 1"):
        Card("cuda:1", nvml)


def test_a_card_is_named_by_its_place_on_the_bus_unless_mps_numbers_it_anew(
    nvml, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    nvml.buses.reverse()
    cards = machine.Machine.open("cuda").cards
    assert visibility(cards) == {"CUDA_VISIBLE_DEVICES": "1,0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    (tmp_path / "control").touch()
    assert visibility(cards[1:])["CUDA_VISIBLE_DEVICES"] == "GPU-scripted-1"


def test_a_worker_with_several_cards_gives_programs_all_and_workloads_the_first(nvml, monkeypatch):
    monkeypatch.setattr(machine, "_cores", lambda: [3, 2, 1, 0])
    owner, options = machine.Machine.open("cuda:1,0"), Options("cuda")
    assert (owner.default_pool, len(owner.cores)) == ("2-x-scripted-gpu", 4)
    assert [card.number for card in owner.for_programs(options).cards] == [1, 0]
    assert [card.number for card in owner.for_workloads(options).cards] == [1]
    offer, mixed = owner.offer(1), replace(options, plain=Plain(has_programs=True))
    assert offer.for_run(options) == owner.testbed(1)
    assert str(offer.for_run(mixed)).endswith("programs, 2 x Scripted GPU (driver 580.1), 1 thread")
    with pytest.raises(TorchtrendError, match="names one card twice"):
        machine.Machine.open("cuda:1,1")


def test_the_workers_of_two_cards_get_different_cores(nvml, monkeypatch):
    monkeypatch.setattr(machine, "_cores", lambda: [3, 2, 1, 0])
    assert [machine.Machine.open(f"cuda:{n}").cores for n in (0, 1)] == [[3, 1], [2, 0]]
