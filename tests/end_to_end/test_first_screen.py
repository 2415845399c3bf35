"""A new server with the reference that is really shipped."""

import re

import pytest
from playwright.sync_api import expect

from torchtrend.bundles import reference

pytestmark = pytest.mark.slow


def test_a_new_server_shows_every_release_and_each_regression_with_its_reproducer(product, page):
    assert len(reference.BUNDLE.read_bytes()) < 5 * 2**20
    with product.serving("--no-worker", reference=True) as server:
        (testbed,) = server.get("/testbeds")["items"]
        minors = [build.rpartition(".")[0] for build in testbed["builds"]]
        assert minors == ["1.13", *(f"2.{minor}" for minor in range(len(minors) - 1))]
        assert len(minors) >= 18 and server.get("/runs")["items"] == []
        page.goto(server.address)
        expect(page.get_by_text("The shipped reference.")).to_be_visible()
        expect(page.get_by_label("Heat map").locator("thead th")).to_have_count(len(minors))
        page.locator("a[href^='/regressions/']").first.click()
        expect(page.get_by_role("button", name=re.compile("on your machine"))).to_be_visible()
        page.get_by_text("Reproducer: one Python file").click()
        expect(page.get_by_text("def time_the_case").first).to_be_visible()
