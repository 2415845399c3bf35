import gc
import inspect
import weakref

import pytest
import torch

from tests.workloads.builtin import case_name, in_suite, named, set_up, tensors
from torchtrend.workloads._inputs import POOL_SIZE, integers, uniform
from torchtrend.workloads.ops import _table
from torchtrend.workloads.ops._program import Program, prepare
from torchtrend.workloads.ops._table import MATRIX, Row, table

OPS = in_suite("ops")
CASES = [(workload, params) for workload in OPS for params in workload.params["cpu"]]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # sparse tensors are "in beta"


@pytest.fixture
def declare(monkeypatch):
    def declare(*rows, cases="float32"):
        monkeypatch.setattr("torchtrend.authoring.declared", found := [])
        table("test", MATRIX, inputs="x = signed(m, n)", cases=cases, rows=list(rows))
        return found

    return declare


def test_the_net_is_at_least_300_ops_in_1500_distinct_cases():
    assert len({workload.op for workload in OPS}) >= 300
    assert len({case_name(*case) for case in CASES}) == len(CASES) >= 1500


def test_every_dtype_and_layout_is_used():
    assert {params["dtype"] for _, params in CASES} == set(_table.DTYPES)
    assert {params.get("layout") for _, params in CASES} == {None, *_table.LAYOUTS}


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted({workload.family for workload in OPS}))
def test_every_case_is_finite_and_the_same_under_another_seed_and_after_more_calls(family):
    for workload, params in CASES:
        if workload.family != family:
            continue
        name = case_name(workload, params)
        first = tensors(set_up(workload, params, seed=1)[None]())
        call = set_up(workload, params, seed=2)[None]
        for _ in range(6):
            call()
        assert bool(first) == (family != "random"), name
        assert all(tensor.isfinite().all() for tensor in first), name
        torch.testing.assert_close(tensors(call()), first, msg=name)


def test_the_inputs_are_pinned():
    assert integers(1000, (4,), "cpu").tolist() == [28, 366, 573, 750]


def test_inputs_larger_than_the_pool_are_still_uniform():
    values = uniform((3, POOL_SIZE), "cpu", stream=5)
    assert 0 < values.min() < values.max() < 1
    assert values.histc(10, 0, 1).tolist() == pytest.approx([0.3 * POOL_SIZE] * 10, rel=0.02)


def test_changing_an_input_leaves_the_next_one_alone():
    uniform((8,), "cpu").zero_()
    assert uniform((8,), "cpu").all()


@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("transposed", (60, 20, 1, 4)),
        ("strided", (120, 40, 10, 2)),
        ("channels_last", (60, 1, 15, 3)),
    ],
)
def test_a_layout_changes_the_strides_and_not_the_values(layout, strides):
    program = Program("a b c d", "x = signed(a, b, c, d)", "x", "")
    plain, other = (
        prepare(program, "cpu", "float32", "2x3x4x5", name, False)()
        for name in ("contiguous", layout)
    )
    assert other.stride() == strides
    assert torch.equal(other, plain)


def test_a_backward_case_returns_a_gradient_for_each_operand():
    params = {"dtype": "float32", "shape": "4x8", "backward": True}
    gradients = set_up(named("op_add_broadcast"), params)[None]()
    assert [gradient.shape for gradient in gradients] == [(4, 8), (8,)]


def test_inputs_are_freed_without_the_garbage_collector():
    call = prepare(
        Program("n", "x = signed(n)", "x", ""), "cpu", "float32", "8", "contiguous", False
    )
    x = weakref.ref(call())
    gc.disable()
    try:
        del call
        assert x() is None
    finally:
        gc.enable()


def test_a_row_is_named_after_the_first_function_that_it_calls(declare):
    found = declare("torch.linalg.svd(x).S", Row("x.sum()", tag="all"), Row("-x", op="neg"))
    assert [(workload.name, workload.op) for workload in found] == [
        ("op_linalg_svd", "linalg.svd"),
        ("op_sum_all", "sum"),
        ("op_neg", "neg"),
    ]


def test_a_case_gets_each_devices_size_and_may_be_for_the_cpu_alone(declare):
    (found,) = declare("x.sum()", cases="int64 cpu, skinny strided backward")
    rest = {"dtype": "float32", "layout": "strided", "backward": True}
    assert found.params == {
        "cpu": [{"dtype": "int64", "shape": "256x256"}, {"shape": "16384x3", **rest}],
        "cuda": [{"shape": "4194304x3", **rest}],
    }


def test_a_row_closes_over_nothing_that_its_neighbours_or_its_cases_change(declare):
    before = declare("x.sum()", "x.mean()")[0]
    after = declare("x.sum()", "x.std()", cases="float64, tiny")[0]
    closures = [inspect.getclosurevars(w.function).nonlocals for w in (before, after)]
    assert repr(closures[0]) == repr(closures[1])
    assert "x.sum()" in repr(closures[0])


def test_a_misspelt_case_is_refused_with_the_known_words(declare):
    with pytest.raises(ValueError, match=r"unknown word 'half'.*float16"):
        declare("x.sum()", cases="half")


def test_a_call_that_names_no_op_is_refused(declare):
    with pytest.raises(ValueError, match="op=NAME"):
        declare("x + x")
