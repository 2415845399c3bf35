"""In Chromium: forms lose nothing, act once, and speak plainly."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import pick, title
from torchtrend.bundles import exporting, packing

TYPE_AND_SELECT_ALL_AT_ONCE = """async (search, text) => {
    search.focus();
    document.execCommand("insertText", false, text);
    await null;
    document.querySelector(".dash-dropdown-action-button").click();
}"""


def test_an_action_leaves_other_forms_alone_and_a_double_click_acts_once(
    product_with_history, history, watched
):
    page = watched
    for pattern in "abc":
        history.post("/rules", pattern=pattern, muted=True)
    with product_with_history.serving("--no-worker") as server:
        page.goto(f"{server.address}/workers")
        address, cases = page.get_by_role("textbox", name="Address"), page.get_by_label("Cases of")
        address.fill("half@exam")
        page.get_by_role("button", name="Delete the rule for a").hover()
        for count in (1, 2):  # so slowly that the next row's button has moved under the pointer
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            expect(page.get_by_role("button", name="Delete the rule for a")).to_have_count(0)
        cases.fill("aten::sort, frag")
        expect(page.get_by_role("note").last).to_contain_text("that contains it, write *frag*.")
        cases.fill("torch.sinh, frag*")
        expect(page.get_by_role("note").last).to_contain_text("cases: fragile, known_sinh")
        page.get_by_role("button", name="Add a rule").dblclick()
        expect(cases).to_have_value("")
        expect(address).to_have_value("half@exam")
        assert [one["pattern"] for one in history.items("/rules")] == [*"bc", "torch.sinh, frag*"]

        page.goto(f"{server.address}/trend?case=fragile")
        expect(title(page)).to_have_text("fragilemuted")
        page.goto(f"{server.address}/regressions/3")
        page.get_by_role("button", name="Bisect").dblclick()
        expect(page.locator(".answer .state")).to_have_text("waiting")
        page.go_back()
        page.get_by_role("button", name="Bisect").click()
        expect(page).to_have_url(f"{server.address}/bisections/1")
        assert len(history.items("/bisections")) == 1


def test_triage_saves_only_what_was_changed_and_never_over_a_newer_decision(
    product_with_history, history, watched
):
    page, notice = watched, watched.get_by_role("status")

    def saved(id):
        found = history.client.get(f"/regressions/{id}").json()
        return found["state"], found["note"]

    def save(said):
        page.get_by_role("button", name="Save").click()
        expect(notice).to_contain_text(said)
        expect(page.locator(".acting")).to_have_count(0)

    history.client.patch("/regressions/4", json={"state": "ignored", "note": "Its own."})
    with product_with_history.serving("--no-worker") as server:
        page.goto(f"{server.address}/regressions/3")
        page.get_by_label("Note").fill("For both.")
        pick(page, "For", "All 2 of sort")
        save("Saved.")
        assert [saved(3), saved(4)] == [("open", "For both."), ("ignored", "Its own.\n\nFor both.")]

        history.client.patch("/regressions/3", json={"state": "ignored", "note": "Newer."})
        page.get_by_label("Note").fill("Mine.")
        pick(page, "State", "Acknowledged")
        save("is now ignored and the note has become “Newer.”")
        assert saved(3) == ("ignored", "Newer.")
        save("Saved.")
        assert saved(3) == ("acknowledged", "Mine.")


@pytest.mark.thorough
def test_versions_can_be_typed_or_all_selected_and_a_waiting_run_is_called_so(
    product_with_history, history, watched
):
    page = watched
    with product_with_history.serving("--no-worker") as server:
        page.goto(f"{server.address}/runs")
        picker = page.get_by_role("group", name="Versions").locator(".dash-dropdown")
        picker.click()
        page.locator(".dash-dropdown-search").fill("2.9.0+cpu")
        page.get_by_role("option", name="2.9.0+cpu").click()
        expect(picker).to_contain_text("2.9.0+cpu")
        page.get_by_role("button", name="Deselect all listed").click()
        page.locator(".dash-dropdown-search").fill("")
        page.get_by_role("option", name="2.8.0").wait_for()
        page.locator(".dash-dropdown-search").evaluate(TYPE_AND_SELECT_ALL_AT_ONCE, "2.9")
        expect(picker).to_contain_text("2 selected")
        page.locator(".dash-dropdown-search").fill("")
        page.get_by_role("option", name="2.8.0").wait_for()
        page.get_by_role("button", name="Select all listed", exact=True).click()
        page.keyboard.press("Escape")
        page.get_by_label("Or by selector").fill("aten::mm, fragile")
        page.get_by_role("button", name="Start", exact=True).dblclick()
        expect(title(page)).to_contain_text("the run has not started")
        builds = [build["name"] for build in history.items("/runs")[0]["builds"]]
        assert builds == ["1.13.1", "2.8.0", "2.9.0", "2.9.1", "2.10.0"]
        page.goto(f"{server.address}/runs?before=2")
        expect(page.locator(".lead")).to_have_text("Nothing is being measured. 1 run waiting.")


@pytest.mark.thorough
def test_the_csv_is_the_table_a_page_starts_at_its_top_and_a_bad_link_gets_a_page(
    product_with_history, watched
):
    page = watched
    with product_with_history.serving("--no-worker") as server:
        page.goto(f"{server.address}/compare?sort=longest")
        page.get_by_label("Workloads").fill("step.slow*")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").click()
        cases = [line.split(",")[0] for line in download.value.path().read_text().splitlines()]
        assert cases == ["case", "step.slow[n=2]", "step.slow[n=1]"]

        page.set_viewport_size({"width": 800, "height": 300})
        page.get_by_role("group", name="Comparisons").get_by_role("link", name="slow[n=1]").click()
        expect(title(page)).to_have_text("step.slow[n=1]")
        expect(title(page)).to_be_in_viewport()

        for path, words in [
            ("/unsubscribe/cut", "Copy it whole"),
            ("/api/v1/mails/99/html", "no mail"),
        ]:
            assert page.goto(server.address + path).status == 404
            expect(title(page)).to_have_text("That did not work")
            expect(page.locator("main")).to_contain_text(words)


def test_a_bundle_is_imported_on_the_page_of_runs(product, history, watched, tmp_path):
    page, service = watched, history.service
    packed = packing.pack(exporting.gather(service.database, service.settings, [1]))
    product.variables["TORCHTREND_HOME"] = str(tmp_path / "other")
    with product.serving("--no-worker") as server:
        page.goto(f"{server.address}/runs")
        for content, said in [(packed[:-9], "cut short"), (packed, "Added")]:
            with page.expect_file_chooser() as chooser:
                page.get_by_role("button", name="Import a bundle").click()
            chooser.value.set_files({"name": "b", "mimeType": "text/plain", "buffer": content})
            expect(page.get_by_role("status")).to_contain_text(said)
        expect(page.get_by_text("Imported from a bundle")).to_be_visible()
