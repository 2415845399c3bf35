import math
from collections import Counter

import pytest
import torch
from torch._subclasses import FakeTensorMode

from tests.workloads.builtin import WORKLOADS, case_name, in_suite, is_in, named, set_up, tensors
from torchtrend import phase

SETUPS = [
    pytest.param(workload, params, id=case_name(workload, params))
    for suite in ("forum", "known", "models")
    for workload in in_suite(suite)
    for params in workload.params.get("cpu", [])
    if params.get("mode") != "compile" and params.get("length") not in (128, 256)
]


class PhaseNames(list):
    def start(self):
        return None

    def stop(self, name, started):
        self.append(name)


def test_every_workload_has_its_own_name_a_description_and_a_suite():
    assert [name for name, n in Counter(w.name for w in WORKLOADS).items() if n > 1] == []
    assert all(workload.function.__doc__ and workload.suites for workload in WORKLOADS)


@pytest.mark.slow
def test_quick_is_a_dozen_cases_that_touch_every_forum_workload():
    quick = [
        name
        for workload in in_suite("quick")
        for params in workload.params["cpu"]
        for variant in set_up(workload, params)
        if is_in("quick", workload, name := case_name(workload, params, variant))
    ]
    assert 10 <= len(quick) <= 14
    assert {name.partition(".")[0] for name in quick} > {w.name for w in in_suite("forum")}
    assert any(name.startswith("sparse_logreg.embedding_bag[") for name in quick)


def test_known_has_thirteen_cpu_reports_and_five_that_need_a_gpu():
    assert Counter("cpu" in w.params for w in in_suite("known")) == {True: 13, False: 5}


def test_each_model_case_is_in_models_or_in_compiled_by_its_mode():
    assert len(in_suite("models")) == 4
    for workload in in_suite("models"):
        for params in workload.params["cpu"]:
            name = case_name(workload, params)
            assert is_in("models", workload, name) == (params["mode"] == "eager")
            assert is_in("compiled", workload, name) == (params["mode"] == "compile")


@pytest.mark.slow
@pytest.mark.parametrize(("workload", "params"), SETUPS)
def test_variants_agree_and_give_the_same_finite_result_after_taking_turns(workload, params):
    variants = set_up(workload, params)
    first, *others = [tensors(call()) for call in variants.values()]
    for _ in range(8):
        for call in variants.values():
            call()
    later = [tensors(call()) for call in variants.values()]
    assert all(tensor.isfinite().all() for tensor in first)
    for result in others + later:
        torch.testing.assert_close(result, first, rtol=1e-5, atol=1e-7)


def test_sparse_logreg_starts_from_zero_weights_and_moves_them():
    variants = set_up(named("sparse_logreg"), {"docs": 50, "features": 4096})
    loss, weight = variants["embedding_bag"]()
    assert loss.item() == pytest.approx(math.log(2))
    assert weight.count_nonzero() > 1000


@pytest.mark.parametrize(
    "workload",
    [named("textcnn"), named("sparse_logreg"), *in_suite("models")],
    ids=lambda w: w.name,
)
def test_a_training_step_has_three_phases(workload, monkeypatch):
    monkeypatch.setattr(phase, "recorder", PhaseNames())
    next(iter(set_up(workload, workload.params["cpu"][0]).values()))()
    assert phase.recorder == ["forward", "backward", "step"]


@pytest.mark.parametrize("workload", in_suite("models"), ids=lambda w: w.name)
def test_a_compiled_model_is_not_called_before_the_first_timed_call(workload, monkeypatch):
    calls = []
    monkeypatch.setattr(torch, "compile", lambda model: lambda *x: calls.append(1) or model(*x))
    step = set_up(workload, {**workload.params["cpu"][0], "mode": "compile"})[None]
    assert calls == []
    step()
    assert calls == [1]


@pytest.mark.parametrize(
    "workload", [w for w in in_suite("known") if "cpu" not in w.params], ids=lambda w: w.name
)
def test_the_shapes_of_a_gpu_report_fit_together(workload, monkeypatch):
    monkeypatch.setattr("torchtrend.workloads._inputs._pool", lambda device: torch.empty(1_048_573))
    with FakeTensorMode():
        for params in workload.params["cuda"]:
            assert workload.function("cpu", **params)().numel() > 0
