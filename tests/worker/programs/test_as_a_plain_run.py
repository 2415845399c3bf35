"""With no --threads or --device, a program has the threads and the cards of a plain run."""

import os
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest

from tests.support.projects import write_project
from tests.support.scripted_nvml import ScriptedNvml
from torchtrend.cli.flags import Request
from torchtrend.cli.pin_check import wheel_device
from torchtrend.model.builds import Build, BuildFacts
from torchtrend.model.cases import Case
from torchtrend.model.options import Options, Plain
from torchtrend.model.programs import Program, ProgramRun
from torchtrend.projects.project import read_project
from torchtrend.secrets import Secrets
from torchtrend.settings import Settings
from torchtrend.worker import machine, preparing
from torchtrend.worker.environments import Environment
from torchtrend.worker.gpu import Card
from torchtrend.worker.measuring.lanes import host_turn, lanes_that_fit
from torchtrend.worker.processes import THREAD_VARIABLES

PLAIN, CORES = Plain(threads=True, cards=True), list(range(8))
PROGRAM = Case("program", program=Program(("python", "train.py", "--token", "hunter2")))
FACTS = BuildFacts("2.8.0", None, "3.11.0", "", {"cuda": "12.8", "cudnn": "91.0.2"})
LOCK = "nvidia-cublas-cu11==11.11.3.6\nnvidia-cudnn-cu12==9.10.2.21\nnvidia-nccl-cu12==2.27.3\n"
NAMES = (*THREAD_VARIABLES, "CUDA_VISIBLE_DEVICES")


@pytest.fixture(autouse=True)
def host(monkeypatch):
    """A host with eight cores and two cards."""
    for name in NAMES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(machine, "Card", partial(Card, nvml=ScriptedNvml()))
    monkeypatch.setattr(machine, "_cores", lambda: CORES)
    monkeypatch.setattr(machine, "_is_sibling", lambda core: False)


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    @contextmanager
    def open_environments(*_, **__):
        yield SimpleNamespace(ready={"a": Environment(tmp_path, LOCK, FACTS)}, failed={}, notes=[])

    monkeypatch.setattr(preparing, "open_environments", open_environments)
    monkeypatch.setattr(preparing, "protection", lambda settings: None)
    monkeypatch.setattr(preparing, "_stage_probe", lambda folder: folder / "probe.py")
    heartbeat = SimpleNamespace(
        secrets=Secrets(), progress=len, raise_if_cancelled=len, expect_seconds=len
    )

    def prepare(case, options, show=len):
        where = Settings(home=tmp_path, turns=tmp_path), machine.Machine.open(options.device)
        builds = [Build("a", "2.8.0")]
        return preparing.open_context(*where, heartbeat, show, builds, case, options, run_id=7)

    return prepare


def given(context):
    return [context.variables_of(0, "a", cold=False).get(name) for name in NAMES]


@pytest.mark.parametrize(
    ("case", "options", "values", "cores"),
    [
        (PROGRAM, Options(plain=PLAIN), [None] * 4, 8),
        (PROGRAM, Options(), ["1", "1", "1", ""], 1),
        (PROGRAM, Options(plain=Plain(cards=True)), ["1", "1", "1", None], 1),
        (PROGRAM, Options("cuda:1", plain=Plain(True)), [None, None, None, "1"], 8),
        (Case("workload"), Options(plain=PLAIN), ["1", "1", "1", ""], 1),
    ],
)
def test_only_a_flag_takes_threads_or_cards_from_a_program(prepare, case, options, values, cores):
    with prepare(case, options) as context:
        assert (given(context), len(context.cores_of(0))) == (values, cores)


def test_the_users_own_settings_are_passed_on_with_the_driver(prepare, monkeypatch, tmp_path):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    (tmp_path / "libcuda.so.1").touch()
    with prepare(PROGRAM, Options(plain=PLAIN)) as context:
        assert given(context) == ["3", None, None, "1"]
        assert (context.cores_of(0), lanes_that_fit(context, 0)) == (CORES, 1)
        assert (context.driver / "libcuda.so.1").exists()
        assert "OMP_NUM_THREADS" not in str(context.notes)


def test_with_a_card_of_its_own_it_still_has_every_core_for_its_loader(prepare):
    with prepare(PROGRAM, Options("cuda:1")) as context:
        assert (context.machine.cores, context.machine.is_whole_host) == (CORES, True)


def test_nvidias_libraries_are_those_that_are_installed_for_its_cuda(prepare):
    with prepare(PROGRAM, Options()) as context:
        libraries = context.environments["a"].facts.libraries
    assert libraries == {"cuda": "12.8", "cudnn": "9.10.2.21", "nccl": "2.27.3"}


def test_its_op_runs_by_itself_with_the_threads_and_the_card_that_it_used(prepare):
    with prepare(PROGRAM, Options(plain=PLAIN)) as context:
        alone = context.as_run_by({"a": ProgramRun("", threads=6, device="cuda:1")})
        assert given(alone) == ["6", "6", "6", "1"]
        assert (alone.options.device_type, len(alone.cores_of(0))) == ("cuda", 6)
        assert context.as_run_by({"a": ProgramRun("", device="cuda:5")}).machine.card is None


def test_a_round_on_a_card_waits_for_it_and_learns_no_command(prepare):
    def show(text):
        raise InterruptedError(text)

    said = rf"^Waiting for run 7 of \S+ \(pid {os.getpid()}, measuring a program in torch 2.8.0\)"
    with (
        prepare(PROGRAM, Options("cuda:0", plain=Plain(threads=True))) as first,
        prepare(Case("workload"), Options("cuda:1"), show) as second,
        host_turn(first),
        pytest.raises(InterruptedError, match=said),
    ):
        host_turn(second).__enter__()


def test_its_testbed_is_not_that_of_workloads(monkeypatch):
    offer = machine.Machine.open("cpu").offer(8)
    of_workloads, mixed = offer.for_run(Options()), offer.for_run(Options(plain=PLAIN))
    own = offer.for_run(Options(plain=Plain(True, True, only_programs=True)))
    assert (mixed.of_case(Case("workload")), mixed.of_case(PROGRAM)) == (of_workloads, own)
    assert str(own) == f"2 x Scripted GPU (driver 580.1), {own.cpu}, own threads (8 by default)"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with_no_card = machine.Machine.open("cpu").offer(8)
    assert with_no_card.for_run(Options(plain=Plain(cards=True))) == of_workloads


@pytest.mark.parametrize(
    ("asked", "device"),
    [
        (Request(plain=PLAIN, command=["python", "train.py"]), "cuda"),
        (Request(plain=PLAIN, workloads=["train"]), "cuda"),
        (Request(plain=PLAIN, workloads=["quick"]), "cpu"),
        (Request(command=["python", "train.py"]), "cpu"),
    ],
)
def test_gate_takes_the_cuda_wheel_for_a_program_that_sees_a_card(tmp_path, asked, device):
    table = '[tool.torchtrend.programs]\ntrain.command = "python train.py"'
    project = read_project(write_project(tmp_path, {"pyproject.toml": table}))
    assert wheel_device(asked, project) == device
