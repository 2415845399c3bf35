from torchtrend.diagnosis.first_op import find
from torchtrend.model.digests import Leaf
from torchtrend.model.observed import OpTrace, TracedInput, TracedOp


def leaf(value):
    return Leaf("", [1], "float32", [value], [value], [abs(value)], [0, 0, 0], abs(value))


def trace(*rows):
    """Each row has an op's name, its result, and the numbers of the ops that it reads."""
    ops = []
    for name, value, *reads in rows:
        inputs = [TracedInput(ops[number].outputs[0], number) for number in reads]
        ops.append(TracedOp(name, f"{name}.py:1", None, False, [], inputs, [leaf(value)], None))
    return OpTrace(ops, TracedInput(ops[-1].outputs[0], len(ops) - 1))


def first(baseline, candidate):
    found = find(baseline, candidate, allowed=1e-5)
    return found and (found.op.op, found.only_in, found.has_equal_inputs)


PLAIN = trace(("load", 1), ("norm", 2, 0), ("mm", 3, 1), ("mean", 4, 2))


def test_an_op_that_makes_other_results_of_equal_inputs():
    faulty = trace(("load", 1), ("norm", 2.000001, 0), ("mm", 9, 1), ("mean", 8, 2))
    assert first(PLAIN, faulty) == ("mm", None, True)


def test_an_op_that_only_one_build_runs():
    without = trace(("load", 1), ("mm", 9, 0), ("mean", 8, 1))
    assert first(PLAIN, without) == ("norm", "baseline", False)
    assert first(without, PLAIN) == ("norm", "candidate", False)


def test_other_ops_with_the_same_result_are_not_blamed():
    fused = trace(("load", 1), ("sub", 7, 0), ("div", 2, 1), ("mm", 3, 2), ("mean", 8, 3))
    assert first(PLAIN, fused) == ("mean", None, True)


def test_a_difference_that_does_not_lead_to_the_tensor_is_not_blamed():
    def with_clock(time, result):
        return trace(("clock", time), ("load", 1), ("mm", result, 1))

    assert first(with_clock(5, 3), with_clock(6, 9)) == ("mm", None, True)


def test_traces_that_do_not_show_the_difference_name_no_op():
    assert first(PLAIN, PLAIN) is None
