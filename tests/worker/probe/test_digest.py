"""Real tensors through the probe's digest and the host's comparison."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from torchtrend.diagnosis.outputs import between_builds
from torchtrend.model.digests import Digest, Leaf
from torchtrend.worker.probe import digest

X = torch.randn(700, 900, generator=torch.Generator().manual_seed(0))


def described(value, inputs=(), **flags):
    def leaves(descriptions):
        return [Leaf(**leaf) for leaf in json.loads(json.dumps(descriptions))]

    reached = digest.describe_inputs(lambda: inputs)[0]
    return replace(
        Digest(leaves(digest.describe_outputs(value)), leaves(reached), False, False), **flags
    )


def verdict(one, other):
    return between_builds(described(one), described(other), "cpu")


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
    assert between_builds(one, redrawn, "cpu") == "unchecked"
    assert between_builds(one, replace(redrawn, inputs=one.inputs), "cpu") == "differ"


def test_a_float32_loss_of_half_inputs_gets_their_tolerance():
    one, other = (described(torch.tensor(loss), inputs=[X.half()]) for loss in (2.0, 2.01))
    assert between_builds(one, other, "cpu") == "agree"


def test_a_modules_parameters_count_as_inputs():
    model = torch.nn.Linear(10, 5)
    assert digest.describe_inputs(lambda: model)[1] == 55 * 4


def test_a_large_view_is_read_in_bounded_slices():
    view = X[:1].expand(3, 2000, 900)
    assert max(map(len, digest._slices(view, 10_000))) <= 10_000
    assert torch.equal(torch.cat(list(digest._slices(view, 10_000))), view.reshape(-1))
