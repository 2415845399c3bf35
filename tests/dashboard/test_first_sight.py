"""In Chromium: the overview after a first `torchtrend compare`."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import title
from tests.support.product import write_workloads

WORKLOADS = """
NEW = torch.__version__ == "2.9.0"

@workload(params={"n": [1, 2]})
def sorting(device, n):
    return lambda: torch.op("aten::sort", (1 + n * NEW) * 1e-3)

@workload()
def model(device):
    return lambda: torch.op("aten::sort", (1 + 3 * NEW) * 1e-3)

@workload()
def gained(device):
    return lambda: torch.op("aten::mm", (2 - NEW) * 1e-3)
"""


@pytest.mark.thorough
def test_it_shows_the_decision_the_changes_by_cause_and_what_to_do_next(product, watched):
    page = watched
    file = write_workloads(product.folder / "team" / "w.py", WORKLOADS)
    product.compare("2.8.0", "2.9.0", "-w", file)
    with product.serving() as server:
        page.goto(server.address)
        expect(title(page)).to_contain_text("3 of 4 cases are up to 4.00x slower")
        rows = page.get_by_role("group", name="Changes").locator("tbody tr")
        expect(rows).to_contain_text(["aten::sort, in 3 cases", "gained"])
        slower, faster = (row.locator(".size").bounding_box() for row in rows.all())
        assert round(slower["width"] / faster["width"], 1) == 2 and faster["x"] < slower["x"]
        expect(page.get_by_text("No open regressions")).to_have_count(0)
        page.get_by_role("button", name="Confirm and track").click()
        page.get_by_text("Its checks confirmed 3 new regressions").wait_for()
        page.get_by_role("link", name="Overview").click()
        page.get_by_role("link", name="Open the regression").click()
        expect(title(page)).to_have_text("4.00x slower in 2.9.0 than in 2.8.0")
