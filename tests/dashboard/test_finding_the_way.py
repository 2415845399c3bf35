"""In Chromium: typing a name, going back, logging in, and the heat map on a phone."""

from playwright.sync_api import expect

from tests.support.browser import DRAWN, title
from tests.support.product import write_workloads

NAMES = "".join(
    f"@workload()\ndef {name}(device): return lambda: None\n" for name in ("top_k_pool", "top_k")
)


def enter(page, label, *texts):
    picker = page.get_by_role("group", name=label).locator(".dash-dropdown")
    picker.press("Enter")
    for count, text in enumerate(texts, 1):
        page.locator(".dash-dropdown-search").fill(text)
        page.keyboard.press("Enter")
        expect(picker.locator(".dash-dropdown-value-item")).to_have_count(count)
    page.keyboard.press("Escape")


def test_enter_takes_the_name_that_was_typed_and_labels_do_not_order_builds(
    product, scripted_index, watched
):
    write_workloads(product.folder / "team" / "w.py", NAMES)
    with product.serving("--no-worker") as server:
        watched.goto(f"{server.address}/runs")
        enter(watched, "Versions", "2.10.0", "2.9", "a=2.9.0", "z=2.8.0")
        enter(watched, "Workloads", "top_k_pool", "top_k", "op_max")
        watched.get_by_role("button", name="Start", exact=True).click()
        expect(watched).to_have_url(f"{server.address}/runs/1")
        (run,) = server.get("/runs")["items"]
    assert [build["name"] for build in run["builds"]] == ["z", "a", "2.9.1", "2.10.0"]
    assert run["workloads"] == ["top_k_pool", "top_k", "op_max"]


def test_back_returns_to_the_place_and_a_phone_shows_every_cell(product_with_history, watched):
    page = watched
    page.set_viewport_size({"width": 375, "height": 600})
    product_with_history.variables["TORCHTREND_PRIVATE"] = "0"
    with product_with_history.serving("--no-worker") as server:
        page.goto(server.address)
        page.wait_for_function(DRAWN)
        boxes = page.locator(".heat td a").evaluate_all(
            "all => all.map(a => a.getBoundingClientRect())"
        )
        assert len(boxes) > 8 and all(0 <= box["left"] < box["right"] <= 375 for box in boxes)
        expect(page.get_by_role("link", name="Log in")).to_be_hidden()

        link = page.locator("main a[href^='/regressions/']").last
        link.scroll_into_view_if_needed()
        top = page.evaluate("scrollY")
        link.click()
        expect(title(page)).not_to_contain_text("cases")
        assert top > 0
        page.wait_for_function("scrollY == 0")
        page.go_back()
        page.wait_for_function(f"Math.abs(scrollY - {top}) < 2")

        page.set_extra_http_headers({"X-Forwarded-For": "127.0.0.1"})  # as through a proxy
        page.goto(f"{server.address}/runs")
        page.get_by_role("link", name="Log in").click()
        expect(page).to_have_url(f"{server.address}/login?next=%2Fruns")
