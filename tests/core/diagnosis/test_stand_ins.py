"""The lines of each remedy that replaces an op, run with the tests' own torch in this process."""

import gc
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from scipy.stats import ks_2samp

from torchtrend.diagnosis.formulas import FORMULAS
from torchtrend.diagnosis.stand_ins import stand_ins
from torchtrend.worker.measuring.subject import read_op_calls
from torchtrend.worker.probe import kernels, op_recorder, remedy

aten = torch.ops.aten
GENERATOR = torch.Generator().manual_seed(0)
# From values whose squares vanish to those whose exponential nearly overflows.
SIZES = torch.tensor([1e-30, 1e-4, 0.3, 3, 17]).view(5, 1)
REAL = torch.randn(5, 64, generator=GENERATOR).clamp(-5, 5) * SIZES
REAL[-1, :3] = torch.tensor([0, 89, -89])
COMPLEX = torch.complex(REAL.clamp(-80, 80), torch.randn(5, 64, generator=GENERATOR) * SIZES)
ROWS = torch.tensor([3, -1, 0])
ARGUMENTS = {
    "div": lambda x: (x.flip(1), x),
    "linalg_vector_norm": lambda x: (x, 1, [0]),
    "unique_consecutive": lambda x: (x.round(),),
    "_unique2": lambda x: (x.round(), True, True, True),
    "isin": lambda x: (x.round(), torch.tensor([1.0, 3.0])),
    "index": lambda x: (x, [ROWS]),
    "index_put": lambda x: (x, [ROWS], x[:3] + 1, True),
    "index_put_": lambda x: (x, [ROWS], x[:3] + 1),
    "prod": lambda x: (x, 0, True),
    **dict.fromkeys(["sum", "amax", "amin"], lambda x: (x, [0])),
    "exponential_": lambda x: (x, 2.0),
    "geometric_": lambda x: (x, 0.2),
    "cauchy_": lambda x: (x, 1.0, 3.0),
}


def overload(name):
    packet, _, which = name.partition(".")
    return getattr(getattr(aten, packet), which)


def offered(op, *args, **kwargs):
    """Return the stand-ins for a call, by their description."""
    stop = op_recorder.start_recording("cpu", op.name().partition(".")[0], "")
    op(*kernels.map_tensors(torch.clone, args), **kwargs)
    call = read_op_calls(stop(1))[0]
    return {each.description: each.code for each in stand_ins(call, "cpu", has_numpy=True)}


def code_for(words, op, *args, **kwargs):
    (code,) = (code for text, code in offered(op, *args, **kwargs).items() if words in text)
    return code


@contextmanager
def applied(code):
    """Yield a list that counts the calls of the formula."""
    scope = {"calls": (calls := [])}
    exec(
        code.replace("return (formula if", "calls.append(fits)\n        return (formula if"), scope
    )
    try:
        yield calls
    finally:
        scope.clear()
        gc.collect(0)


def exact_formulas():
    for formula in (formula for formula in FORMULAS if not formula.is_random):
        for x in (REAL, COMPLEX):
            dtype = str(x.dtype).removeprefix("torch.")
            if dtype in (formula.dtypes or ["float32"]):
                yield pytest.param(formula, x, id=f"{formula.op} {dtype} {formula.how}")


@pytest.mark.parametrize(("formula", "x"), list(exact_formulas()))
def test_a_formula_equals_its_op_from_tiny_values_to_huge_ones(formula, x):
    op, name = overload(formula.op), formula.op.partition(".")[0]
    arguments = ARGUMENTS.get(name, lambda x: (x,))
    wide = x.to(torch.promote_types(x.dtype, torch.float64))
    code = code_for(formula.how, op, *arguments(x))
    exact = kernels.tensors_in(op(*(arguments(x.clone()) if name == "isin" else arguments(wide))))
    with applied(code) as calls:
        results = kernels.tensors_in(op(*arguments(x.clone())))
    assert calls[0]
    for result, wanted in zip(results, exact, strict=True):
        wanted = wanted.to(result.dtype)
        is_finite = wanted.isfinite()
        torch.testing.assert_close(result[is_finite], wanted[is_finite], rtol=2e-5, atol=1e-36)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("formula", [f for f in FORMULAS if f.is_random], ids=lambda f: f.op)
def test_a_formula_draws_from_the_distribution_of_its_op(formula, dtype):
    op, x = overload(formula.op), torch.empty(20_000, dtype=dtype)
    rate = torch.tensor(0.3) if formula.op.endswith("Tensor") else 0.3
    arguments = ARGUMENTS.get(formula.op.partition(".")[0], lambda x: (x, rate))
    (description,) = (text for text in offered(op, *arguments(x)) if formula.how in text)
    assert "draws other numbers" in description
    wanted = op(*arguments(x.clone()), generator=torch.Generator().manual_seed(1))
    with applied(code_for(formula.how, op, *arguments(x))) as calls:
        drawn = op(*arguments(x), generator=torch.Generator().manual_seed(2))
    assert calls[0] and drawn is x and drawn.isfinite().all()
    assert ks_2samp(drawn.double(), wanted.double()).pvalue > 1e-3


def test_a_stand_in_serves_where_another_op_calls_it_and_leaves_other_calls_alone():
    code = code_for("uniform", aten.exponential_.default, torch.empty(9))
    with applied(code) as calls:
        torch.ones(9).multinomial(2)
        torch.empty(9, dtype=torch.float64).exponential_()
    assert calls == [True, False]


@pytest.mark.parametrize(
    ("words", "op", "args"),
    [
        ("in float64", aten.sinh.default, [REAL[:3]]),
        ("in float64", aten.sinh_.default, [REAL[:3]]),
        ("in complex128", aten.abs.default, [COMPLEX]),
        ("in int64", aten.sort.default, [torch.arange(1000).to(torch.uint8)]),
        ("its bits", aten.gather.default, [REAL.half(), 1, torch.tensor([[3, 1]])]),
        ("contiguous", aten.neg.default, [REAL.t()[::2]]),
        ("expanded", aten.add.Tensor, [REAL, SIZES]),
        ("channels_last", aten.avg_pool2d.default, [REAL.view(1, 5, 8, 8), [2, 2]]),
        ("decomposition", aten.elu.default, [REAL]),
    ],
)
def test_a_conversion_gives_the_results_back_as_the_op_does(words, op, args):
    wanted = op(*kernels.map_tensors(torch.clone, args))
    with applied(code_for(words, op, *args)) as calls:
        result = op(*kernels.map_tensors(torch.clone, args))
    assert calls[0]
    torch.testing.assert_close(result, wanted)


def test_a_call_that_asks_for_another_dtype_is_left_alone():
    x = REAL.bfloat16()
    with applied(code_for("in float32", aten.mean.dim, x, [1])):
        assert x.mean(1, dtype=torch.float64).dtype == torch.float64
        assert x.mean(1).dtype == torch.bfloat16


def test_scalars_sparse_tensors_and_other_layouts_give_what_they_gave_before():
    counts, sparse = torch.arange(4, dtype=torch.int32), torch.eye(4).to_sparse()
    with applied(code_for("in int64", aten.mul.Tensor, counts, 2)):
        assert (counts * 0.5).tolist() == [0, 0.5, 1, 1.5]
    with applied(code_for("in float64", aten.add.Tensor, REAL, REAL)):
        assert torch.add(1, torch.ones(2)).tolist() == [2, 2]
        assert (torch.ones(4, 4) + sparse).trace() == 8
    with applied(code_for("from exp", aten.cosh.default, REAL)):
        assert REAL.t().cosh().stride() == REAL.t().stride()
        with pytest.raises((NotImplementedError, RuntimeError)):
            sparse.cosh()
    images = REAL.view(1, 5, 8, 8)
    with applied(code_for("channels_last", aten.avg_pool2d.default, images, [2, 2])):
        assert aten.avg_pool2d(images, [2, 2]).is_contiguous()


def test_a_probability_that_is_not_one_still_raises():
    code = code_for("uniform", aten.bernoulli_.float, REAL, 0.3)
    with applied(code), pytest.raises(RuntimeError):
        torch.empty(3).bernoulli_(float("nan"))


def test_nothing_is_offered_that_narrows_a_dtype_or_would_lose_running_statistics():
    assert not any("int32" in text for text in offered(aten.neg.default, torch.arange(9)))
    statistics = torch.zeros(64), torch.ones(64)
    assert not offered(aten.native_batch_norm.default, REAL, None, None, *statistics, True, 0.1, 1)


@pytest.mark.slow
def test_a_program_still_compiles_the_op_that_is_replaced():
    code = code_for("from exp", aten.cosh.default, REAL)
    compiling = "torch.compile(lambda v: v.cosh() + 1, backend='aot_eager')(torch.zeros(2)).sum()"
    printed = subprocess.check_output([sys.executable, "-c", f"{code}print({compiling}.item())"])
    assert float(printed) == 4


def test_the_check_of_results_can_take_the_place_of_a_remedy_and_still_runs_it(monkeypatch):
    op, seen = aten.exponential_.default, []
    monkeypatch.setenv(remedy.REMEDY_VARIABLE, code_for("uniform", op, torch.empty(9)))
    for name in ("_libraries", "_kernels", "_remedies"):
        monkeypatch.setattr(kernels, name, {})
    remedy.apply()
    replaced = kernels.kernel_of(op)
    kernels.register(op, lambda *args, **kwargs: seen.append(1) or replaced(*args, **kwargs))
    drawn = torch.empty(9).exponential_(generator=torch.Generator().manual_seed(0))
    assert seen and torch.equal(
        drawn, -torch.rand(9, generator=torch.Generator().manual_seed(0)).log()
    )
