"""Real tensors through the probe's digest and the host's comparison."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from torchtrend.diagnosis import variant_results
from torchtrend.diagnosis.workload_results import judge
from torchtrend.model.digests import Digest, Leaf
from torchtrend.worker.probe import digest, nudges

X = torch.randn(700, 900, generator=torch.Generator().manual_seed(0))


def described(value, inputs=(), **flags):
    def leaves(descriptions):
        return [Leaf(**leaf) for leaf in json.loads(json.dumps(descriptions))]

    reached = digest.describe_inputs(lambda: inputs)[0]
    return replace(
        Digest(leaves(digest.describe_outputs(value)), leaves(reached), False, False), **flags
    )


def between_builds(one, other):
    return judge(one, other).outputs


def verdict(one, other):
    return between_builds(described(one), described(other))


def with_element(value, at=(333, 777)):
    changed = X.clone()
    changed[at] = value
    return changed


AGREE = {
    "rounding": lambda: (X, X * (1 + 2e-6)),
    "half rounding": lambda: (X.bfloat16(), (X * 1.004).bfloat16()),
    "layout": lambda: (X, X.t().contiguous().t()),
    "nan": lambda: (with_element(math.nan, (0, 0)), with_element(math.nan, (0, 0))),
    "nested": lambda: ({"a": [X, 3], "b": None}, {"b": None, "a": (X, 3)}),
    "sparse": lambda: (X.relu().to_sparse(), X.relu().to_sparse_csr()),
    "ragged": lambda: [torch.nested.nested_tensor([X[0], X[1, :5]], layout=torch.jagged)] * 2,
    "complex": lambda: (torch.complex(X, X).conj(), torch.complex(X, -X)),
    "numpy": lambda: (X.numpy()[::-1], np.flip(X.numpy(), 0).copy()),
    "empty": lambda: (torch.empty(0, 3), torch.empty(0, 3)),
    "huge": lambda: (X.double() * 1e300, X.double() * 1e300),
}
DIFFER = {
    "tf32": lambda: (X, X.half().float()),
    "scaled": lambda: (X, X * 1.01),
    "one element": lambda: (X, with_element(50.0)),
    "one nan": lambda: (X, with_element(math.nan)),
    "shape": lambda: (X, X.t()),
    "order": lambda: (X, X.flip(0)),
    "one integer": lambda: (X.long(), with_element(7.0).long()),
    "float64": lambda: (X.double(), X.double() * (1 + 1e-5)),
    "imaginary": lambda: (torch.complex(X, X), torch.complex(X, -X)),
    "sparse": lambda: (X.relu().to_sparse(), X.relu().to_sparse() * 2),
    "length": lambda: ([X], [X, X]),
    "number": lambda: (1.0, 1.5),
}


@pytest.mark.filterwarnings("ignore:.*(beta|prototype)")
@pytest.mark.parametrize("name", AGREE)
def test_equal_results_agree(name):
    assert verdict(*AGREE[name]()) == "agree"


@pytest.mark.parametrize("name", DIFFER)
def test_other_results_differ(name):
    assert verdict(*DIFFER[name]()) == "differ"


def test_a_result_with_nothing_to_compare_is_unchecked():
    assert verdict(None, object()) == "unchecked"


def test_other_random_inputs_are_unchecked_but_equal_ones_are_not_excused():
    one = described(X.sum(), inputs=[X], random_inputs=True)
    redrawn = described(X.sum() + 9, inputs=[X.flip(0)], random_inputs=True)
    assert between_builds(one, redrawn) == "unchecked"
    assert between_builds(one, replace(redrawn, inputs=one.inputs)) == "differ"


def test_variants_with_half_inputs_get_their_tolerance_for_a_float32_loss():
    one, other = (described(torch.tensor(loss), inputs=[X.half()]) for loss in (2.0, 2.01))
    assert variant_results.compare(one, other, "cpu") == "agree"


def test_a_modules_parameters_count_as_inputs():
    model = torch.nn.Linear(10, 5)
    assert digest.describe_inputs(lambda: model)[1] == 55 * 4


def test_a_large_view_is_read_in_bounded_slices():
    view = X[:1].expand(3, 2000, 900)
    assert max(map(len, digest._slices(view, 10_000))) <= 10_000
    assert torch.equal(torch.cat(list(digest._slices(view, 10_000))), view.reshape(-1))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_nudge_moves_half_the_elements_by_one_unit_and_spares_masks(dtype):
    x = X.double().sin().to(dtype).t()
    moved = nudges.nudged(x)
    assert 0.45 < (moved != x).double().mean() < 0.55
    assert torch.equal(moved, torch.nextafter(x, moved)) and moved.stride() == x.stride()
    exact = torch.tensor([0, 1, -3, 0.5, -math.inf], dtype=dtype)
    assert torch.equal(nudges.nudged(exact), exact)
