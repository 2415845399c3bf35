import pytest

from tests.support.index import serve_index
from tests.support.product import Product, add_scripted_torch


@pytest.mark.slow
def test_a_release_candidate_is_installed_from_the_test_folder(tmp_path):
    with serve_index() as index:
        add_scripted_torch(index, "2.9.0")
        add_scripted_torch(index, "2.10.0+cpu", folder="whl/test/cpu", uploaded="2026-01-09")
        product = Product(tmp_path, index.variables(tmp_path))
        done = product.compare("latest", "rc", "--stmt", "torch.op('aten::add', 1e-3)")
    assert done.report["comparisons"][0]["candidate"] == "2.10.0rc20260109", done.output
    assert done.report["comparisons"][0]["ratio"]
