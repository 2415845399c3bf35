"""In Chromium, against `torchtrend serve`."""

import re
from urllib.parse import urlencode

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.browser import DRAWN, pick, title
from tests.support.history import NASTY, WORKLOADS
from tests.support.product import write_workloads
from tests.support.services import wait_for

CASE = f"rows[text={NASTY}]"
TYPE_AND_ENTER_BEFORE_THE_NEXT_FRAME = """async (search, text) => {
    search.focus();
    document.execCommand("insertText", false, text);
    await null;
    search.dispatchEvent(new KeyboardEvent("keyup", { key: "Enter", bubbles: true }));
}"""


def test_from_an_empty_database_through_a_run_and_the_heat_map_to_triage(product, watched):
    page = watched
    write_workloads(product.folder / "team" / "w.py", WORKLOADS)
    with product.serving() as server:
        page.goto(server.address)
        expect(title(page)).to_have_text("No runs yet")
        page.get_by_role("link", name="Start a run").click()
        page.get_by_role("button", name="Start", exact=True).click()
        expect(page.get_by_role("status")).to_contain_text("Choose two versions")
        pick(page, "Versions", "2.10.0", "2.9.1")
        pick(page, "Workloads", "rows")
        page.get_by_label("Or by selector").fill("mend*")
        page.get_by_role("button", name="Start", exact=True).click()
        expect(page).to_have_url(f"{server.address}/runs/1")
        expect(title(page)).to_contain_text("2 of 3 cases are up to")
        expect(page.locator(".card.regressed .xtick")).to_have_text(["2.9.1", "2.10.0"] * 2)
        expect(page.get_by_text("geometric mean")).to_contain_text("over 3 cases")
        page.get_by_text(re.compile("Job 1 of .: finished")).click()
        expect(page.locator("pre").first).to_contain_text("Attempt 1")

        page.get_by_role("link", name="Overview").click()
        expect(title(page)).to_contain_text("From 2.9.1 to 2.10.0, 2 of 3 cases are up to")
        page.get_by_role("link", name="2.10.0 against 2.9.1: 2 slower; up to 3.00x").click()
        page.get_by_role("rowheader").get_by_role("link", name="sort", exact=True).click()
        page.get_by_role("rowheader").get_by_role("link", name=CASE).click()
        expect(title(page)).to_have_text(CASE)
        page.get_by_role("group", name="Regressions").get_by_role("link", name=CASE).click()
        expect(title(page)).to_have_text("3.00x slower in 2.10.0 than in 2.9.1")
        expect(page.locator(".ytick", has_text="aten::sort")).to_be_visible()
        page.get_by_label("Note").fill("<b>told upstream</b>")
        pick(page, "State", "Acknowledged")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("group", name="History")).to_contain_text("<b>told upstream</b>")
        saved = server.get(f"/regressions/{page.url.rpartition('/')[2]}")
        assert (saved["state"], saved["note"]) == ("acknowledged", "<b>told upstream</b>")

        page.get_by_role("button", name="Bisect").click()
        expect(title(page)).to_have_text("2.10.0 is the first bad build")
        page.go_back()
        page.get_by_role("link", name="Bisection 1: 2.9.1 → 2.10.0").wait_for()
        page.get_by_role("button", name="Measure again").click()
        expect(title(page)).to_contain_text(f"{CASE} is 3.00x slower")
        expect(page.get_by_text("geometric mean")).to_have_count(0)
        page.get_by_role("link", name=re.compile("Measures regression . again")).click()
        expect(page.get_by_role("group", name="History")).to_contain_text("still there")

        page.get_by_role("navigation").get_by_role("link", name="Runs").click()
        page.get_by_role("link", name="A step of bisection 1").click()
        page.get_by_role("group", name="Regressions").get_by_role("link", name=CASE).wait_for()
        page.go_back()
        page.get_by_role("group", name="Bisections").get_by_role("link").wait_for()


@pytest.mark.thorough
def test_views_have_addresses_and_live_updates_keep_zoom_and_typing(
    product_with_history, history, watched
):
    page = watched
    with product_with_history.serving("--no-worker") as server:
        page.goto(f"{server.address}/compare")
        page.get_by_label("Verdict").select_option("slower")
        rows = page.get_by_role("group", name="Comparisons").locator("tbody tr")
        expect(rows).to_have_count(2)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").click()
        assert download.value.path().read_text().count(",slower,") == 2
        page.get_by_label("From").select_option("2.8.0")
        expect(title(page)).to_have_text("2.8.0 and 2.10.0 were never measured together")
        page.go_back()
        expect(page.get_by_label("From")).to_have_value("2.9.1")
        page.reload()
        expect(rows).to_have_count(2)
        page.go_forward()
        page.get_by_role("link", name="Measure 2.8.0 against 2.10.0").click()
        page.get_by_label("Threads").fill("many")
        page.get_by_label("Threads").press("Enter")
        expect(page.get_by_role("status")).to_contain_text("“Threads” must be a whole number.")
        page.get_by_label("Threads").fill("1")
        pick(page, "Workloads", "mended")
        page.get_by_label("Threads").press("Enter")
        page.get_by_text("Waiting for a worker").wait_for()
        page.get_by_role("button", name="Cancel the run").click()
        expect(page.locator(".state")).to_have_text("cancelled")

        page.keyboard.press("/")
        page.keyboard.type("ROWS img")
        expect(page.locator("#suggestions a")).to_have_text([f"case{CASE}"])
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        page.get_by_role("group", name="Regressions").get_by_role("link", name=CASE).click()
        page.get_by_label("Note").fill("half a thought")
        page.wait_for_function(DRAWN)
        chart = page.locator(".js-plotly-plot").first
        chart.scroll_into_view_if_needed()
        box = chart.bounding_box()
        page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 0.9, box["y"] + 200, steps=3)
        page.mouse.up()
        page.wait_for_function(
            "document.querySelector('.js-plotly-plot').layout.xaxis.range[0] > 0"
        )
        zoom = chart.evaluate("plot => plot._fullLayout.xaxis.range")
        history.run("1.13.1", "2.8.0", workloads="rows")
        page.get_by_role("heading", name="Time, against 1.13.1").wait_for()
        page.wait_for_function("document.querySelector('.js-plotly-plot').data[1].x.length == 5")
        assert chart.evaluate("plot => plot._fullLayout.xaxis.range") == zoom
        expect(page.get_by_label("Note")).to_have_value("half a thought")


def test_a_picker_takes_what_was_typed_however_fast_and_gives_it_back(
    product_with_history, watched
):
    page = watched
    with product_with_history.serving("--no-worker") as server:
        page.goto(f"{server.address}/runs")
        picker = page.get_by_role("group", name="Workloads").locator(".dash-dropdown")
        picker.click()
        page.get_by_role("option", name="quick (suite)").first.wait_for()
        page.locator(".dash-dropdown-search").evaluate(TYPE_AND_ENTER_BEFORE_THE_NEXT_FRAME, "MEND")
        expect(picker).to_have_text("mended")
        page.get_by_role("option", name="mended").click()
        expect(picker).to_have_text("The suite quick, or choose…")


def test_only_a_press_asks_for_an_action_and_one_at_a_time(product_with_history, watched):
    page, held = watched, []

    def hold_actions(route):
        if route.request.post_data_json["output"] == "outcome.data":
            held.append(route)
        else:
            route.continue_()

    page.route("**/_dash-update-component*", hold_actions)
    with product_with_history.serving("--no-worker") as server:
        page.goto(f"{server.address}/runs?builds=2.8.0&builds=2.9.0")
        start = page.get_by_role("button", name="Start", exact=True)
        start.click()
        expect(start).to_have_css("pointer-events", "none")
        start.press("Enter")
        wait_for(lambda: page.wait_for_timeout(50) or held)  # handlers run only in its calls
        held[0].continue_()
        page.get_by_role("button", name="Cancel the run").wait_for()
        assert len(held) == 1


@pytest.mark.thorough
def test_charts_wait_for_a_slow_link_and_a_broken_one_is_tried_again(product_with_history, watched):
    page, asked = watched, []
    page.clock.install()
    page.route("**/plotly.min.js", lambda route: asked.append(route))
    with product_with_history.serving("--no-worker") as server:

        def visit():
            page.goto(f"{server.address}/compare", wait_until="commit")
            wait_for(lambda: page.wait_for_timeout(50) or asked)  # handlers run only in its calls
            return asked.pop()

        visit().abort()
        page.locator(".no-charts .graph").first.wait_for()
        page.clock.fast_forward("00:10")
        wait_for(lambda: page.wait_for_timeout(50) or asked)
        page.clock.fast_forward("00:40")
        asked.pop().continue_()
        page.locator(".graph .ytick").first.wait_for()


def test_where_anyone_may_read_a_button_still_needs_a_token(product_with_history, watched):
    page, product = watched, product_with_history
    product.variables["TORCHTREND_PRIVATE"] = "0"
    page.set_extra_http_headers({"X-Forwarded-For": "192.0.2.1"})
    with product.serving("--no-worker") as server:
        page.goto(f"{server.address}/workers?page=1")

        def subscribe():
            page.get_by_role("textbox", name="Address").fill("me@example.com")
            page.get_by_role("button", name="Subscribe").click()

        subscribe()
        page.get_by_role("status").get_by_role("link", name="Log in").click()
        assert server.get("/subscriptions")["items"] == []
        page.get_by_label("Token").fill(product.run("token", "create", "me").stdout.strip())
        page.get_by_role("button", name="Log in").click()
        expect(page).to_have_url(f"{server.address}/workers?page=1")
        subscribe()
        page.get_by_role("button", name="Delete the subscription of me@example.com").click()
        page.get_by_text("Nobody gets mail yet").wait_for()


def test_each_page_passes_axe_in_both_themes_and_fits_a_phone(product_with_history, watched):
    page, trend = watched, urlencode({"case": "step.slow[n=2]"})
    paths = ["/", f"/trend?{trend}", "/compare", "/regressions?state=all", "/regressions/3"]
    paths += ["/findings", "/runs?builds=2.9.1", "/runs/1", "/workers"]
    looks = [("light", 1280), ("dark", 360)]
    with product_with_history.serving("--no-worker") as server:
        for path in paths:
            page.goto(server.address + path)
            page.wait_for_function(DRAWN)
            for theme, width in looks:
                page.emulate_media(color_scheme=theme)
                page.set_viewport_size({"width": width, "height": 800})
                page.wait_for_function(f"document.documentElement.scrollWidth <= {width}")
                found = Axe().run(page).response["violations"]
                serious = [one for one in found if one["impact"] in ("serious", "critical")]
                assert [(path, one["id"], one["nodes"][0]["html"]) for one in serious] == []
            assert page.locator(".advice, main img, main i").count() == 0
            looks.reverse()
