"""Using the dashboard as a person does."""

from playwright.sync_api import expect

DRAWN = """document.querySelector("h1") && !document.querySelector(".loading")
    && [...document.querySelectorAll(".graph")].every(graph => graph.querySelector(".ytick"))"""


def title(page):
    return page.get_by_role("heading", level=1)


def pick(page, label, *options):
    picker = page.get_by_role("group", name=label).locator(".dash-dropdown")
    picker.press("Enter")
    for option in options:
        if label == "Workloads":
            page.locator(".dash-dropdown-search").fill(option)
            page.keyboard.press("Enter")  # which must not start the run
        else:
            page.get_by_role("option", name=option).first.click()
        expect(picker).to_contain_text(option)
    page.keyboard.press("Escape")
