from pathlib import Path

import pytest

from torchtrend.projects.refs import Checkout


@pytest.mark.parametrize(
    ("changed", "expected"),
    [(["requirements.txt", "uv.lock", "README.md"], False), (["uv.lock", "model.py"], True)],
)
def test_pins_and_docs_are_no_other_code(changed, expected):
    assert Checkout(Path(), changed).has_other_code is expected
