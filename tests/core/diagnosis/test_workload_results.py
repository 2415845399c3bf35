from dataclasses import replace

import pytest

from torchtrend.diagnosis.workload_results import judge
from torchtrend.formatting.results import first_difference
from torchtrend.model.digests import Digest, Leaf

LEAF = Leaf("[loss]", [2], "float32", [1.0, 2.0], [3.0], [2.2], [0, 0, 0], 1.6)


def digest(controls=(), **changed):
    nudged = [[replace(LEAF, **each)] for each in controls]
    return Digest([replace(LEAF, **changed)], [], False, False, nudged, ["float32"])


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"shape": [1, 2]}, "the result[loss] has the shape [1, 2] in place of [2]"),
        ({"dtype": "float16"}, "the result[loss] has the dtype float16 in place of float32"),
        ({"special": [3, 0, 0]}, "the result[loss] holds 3 NaN in place of 0 NaN"),
        ({"picks": [1.0, 2.5]}, "the result[loss] holds 2.5 in place of 2"),
        ({"sums": [4.0]}, "the result[loss] has other elements"),
    ],
)
def test_a_difference_is_told_from_the_first_result_to_the_second(changed, words):
    assert first_difference(judge(digest(), digest(**changed))) == words


def test_a_difference_counts_beyond_the_controls():
    tf32 = digest(picks=[1.0003, 2.0005])
    assert judge(digest(), digest()).verdict == "identical"
    assert judge(digest([{"picks": [1.0000001, 2.0]}]), tf32).verdict == "changed"
    assert judge(digest([{"picks": [1.00002, 2.0]}]), tf32).verdict == "round_off"


def test_a_result_that_round_off_turns_into_another_is_not_cleared():
    assert (
        judge(digest([{"picks": [-1.0, -2.0]}]), digest(picks=[-1.0, 9.0])).verdict == "unchecked"
    )
