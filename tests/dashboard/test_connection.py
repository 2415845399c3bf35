"""In Chromium: a page whose scripts come late, or whose server or token goes away."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import DRAWN, title

BOXES = """[...document.querySelectorAll("main .panel, main [data-action]")]
    .map(part => part.getBoundingClientRect().toJSON())"""


def test_nothing_moves_when_the_scripts_of_pickers_and_charts_arrive(product_with_history, watched):
    page, late_scripts = watched, "**/async-*.js"
    page.set_viewport_size({"width": 390, "height": 720})  # so that no neighbour sets a height
    page.route(late_scripts, lambda route: None)  # holds them until `unroute`
    with product_with_history.serving("--no-worker") as server:
        page.goto(f"{server.address}/regressions/3", wait_until="domcontentloaded")
        page.get_by_role("button", name="Save").wait_for()
        expect(page.locator(".dash-dropdown, .js-plotly-plot")).to_have_count(0)
        before = page.evaluate(BOXES)
        page.unroute(late_scripts)
        page.wait_for_function(DRAWN)
        expect(page.locator(".dash-dropdown")).to_have_count(2)
        assert page.evaluate(BOXES) == before


@pytest.mark.thorough
def test_a_page_says_that_it_is_offline_and_catches_up_with_its_buttons_working(
    product_with_history, history, watched
):
    page, banner = watched, watched.get_by_role("alert")
    with product_with_history.serving("--no-worker") as server:
        page.goto(f"{server.address}/workers")
        page.get_by_role("textbox", name="Address").fill("me@example.com")
    server.process.wait()
    expect(banner).to_contain_text("Offline")
    page.get_by_role("button", name="Subscribe").click()
    expect(page.get_by_role("status")).to_contain_text("this may not have been done")
    history.post("/rules", pattern="meanwhile", muted=True)
    with product_with_history.serving("--no-worker", "--port", server.address.rpartition(":")[2]):
        expect(page.get_by_role("group", name="Rules")).to_contain_text("meanwhile")
        expect(banner).to_be_empty()
        page.get_by_role("button", name="Subscribe").click()
        expect(page.get_by_role("group", name="Subscriptions")).to_contain_text("me@example.com")


def test_a_revoked_token_asks_for_a_login_and_one_can_log_out(product_with_history, watched):
    page, product = watched, product_with_history
    page.set_extra_http_headers({"X-Forwarded-For": "192.0.2.1"})

    def log_in(name):
        page.get_by_label("Token").fill(product.run("token", "create", name).stdout.strip())
        page.get_by_role("button", name="Log in").click()
        expect(title(page)).to_have_text("Runs")
        expect(page).to_have_url(link)

    with product.serving("--no-worker") as server:
        link = f"{server.address}/runs?builds=2.9.1&page=1"
        page.goto(link)
        log_in("first")
        product.run("token", "revoke", "first")
        expect(page.get_by_role("alert")).to_contain_text("your token was revoked")
        page.get_by_role("link", name="Log in").click()
        log_in("second")
        page.get_by_role("button", name="Log out").click()
        page.get_by_label("Token").wait_for()
        assert page.context.cookies() == []
