from playwright.sync_api import expect

from tests.support.product import write_workloads

WORKLOADS = """
@workload(params={"text": ["<img src=x onerror=alert(1)>"]})
def worse(device, text):
    return lambda: torch.spend(1e-3 if torch.__version__ == "2.8.0" else 3e-3)

@workload(params={"n": [str(n) for n in range(25)]})
def steady(device, n):
    return lambda: torch.spend(5e-3)
"""


def test_a_run_appears_live_with_its_regression_first_and_names_as_text(product, page):
    write_workloads(product.folder / "team" / "w.py", WORKLOADS)
    expect.set_options(timeout=60_000)
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    with product.serving() as server:
        page.goto(server.address)
        page.get_by_text("No runs yet").wait_for()
        server.post("/runs", builds=["<b>o</b>ld=2.8.0", "2.9.0"], workloads=["steady", "worse"])
        page.get_by_text("1 of 26 cases regressed").wait_for()
        first = page.locator(".card").first
        expect(first.locator("h3")).to_have_text("worse[text=<img src=x onerror=alert(1)>]")
        first.locator(".annotation-text", has_text="3.00x slower").wait_for()
        assert first.locator(".xtick").all_text_contents() == ["<b>o</b>ld", "2.9.0"]
        page.get_by_text("Show more cases").click()
        expect(page.locator(".card")).to_have_count(26)
        page.get_by_placeholder("Filter cases").fill("n=24")
        expect(page.locator(".card")).to_have_count(1)
        page.goto(f"{server.address}/?run=nonsense")
        page.get_by_text("There is no such run").wait_for()
    assert all(url.startswith((server.address, "data:", "blob:")) for url in requested)
    assert errors == []
