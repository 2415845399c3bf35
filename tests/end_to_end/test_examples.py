"""The example that the docs point to, with its declared packages and a real model."""

from pathlib import Path

import pytest

from tests.support.product import Product

pytestmark = [pytest.mark.slow, pytest.mark.thorough]

EXAMPLE = Path(__file__).parents[2] / "examples" / "hugging_face.py"


@pytest.mark.timeout(1800)
def test_the_hugging_face_example_is_timed_and_its_results_agree(tmp_path):
    product = Product(tmp_path, {"TORCHTREND_HOME": str(tmp_path)})
    product.variables["TORCHTREND_WORKLOADS"] = str(EXAMPLE)
    run = product.compare("a=2.7.1", "b=2.7.1", "-w", "minilm[tokens=16]", "--threshold", "90%")
    assert run.status == 0, run.output
    assert run["minilm[tokens=16]"]["outputs"] == "agree"
    assert run["minilm[tokens=16]"]["baseline_seconds"] > 1e-3
