from dataclasses import replace

import pytest

from torchtrend.diagnosis.outputs import describe_difference
from torchtrend.model.digests import Digest, Leaf

LEAF = Leaf("[loss]", [2], "float32", [1.0, 2.0], [3.0], [2.2], [0, 0, 0], 1.6)


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"picks": [1.0001, 2.0]}, None),
        ({"shape": [1, 2]}, "the shape of result[loss] is [2] → [1, 2]"),
        ({"special": [3, 0, 0]}, "result[loss] has 0 → 3 NaN"),
        (
            {"picks": [1.0, 2.5]},
            "in result[loss] (float32, shape [2]), 1 of 2 sampled values changed, such as 2 → 2.5",
        ),
        (
            {"sums": [4.0]},
            "in result[loss] (float32, shape [2]), the sampled values agree, "
            "but the sums over all elements do not",
        ),
    ],
)
def test_a_difference_is_told_from_the_first_result_to_the_second(changed, words):
    one, other = (Digest([leaf], [], False, False) for leaf in (LEAF, replace(LEAF, **changed)))
    assert describe_difference(one, other, "cpu") == words
