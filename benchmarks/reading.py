"""How fast the API and the dashboard read a history of 2,000 cases, by 30 builds and by 300.

    python -m benchmarks.reading [sqlite] [postgres]

The history is synthetic. The baseline of each figure at 300 builds is the same figure at 30.
"""

import http.client
import random
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from statistics import median, quantiles
from urllib.parse import quote

from playwright.sync_api import Browser, Page, sync_playwright
from sqlalchemy import text

from benchmarks import synthetic
from benchmarks.synthetic import CASES, version
from tests.support.product import Product, Server
from tests.support.services import launch_chromium, postgres_server
from torchtrend.settings import Settings
from torchtrend.store.database import open_database

SIZES, READERS, SECONDS_A_ROUTE, VISITS = (30, 300), 10, 3.0, 3
DRAWN = """() => document.querySelector("h1")
    && [...document.querySelectorAll(".graph")].every(graph => graph.querySelector(".ytick"))
    && performance.now()"""


def run_of(build: int) -> int:
    """Return the id of a build's run. Each build has two runs, and each size queues one more."""
    return 2 * build - 1 + sum(build >= size for size in SIZES)


def routes(builds: int) -> dict[str, list[str]]:
    """Return the addresses of each route, among which a reader picks at random."""
    run, cases = run_of(builds - 1), random.Random(0).sample(CASES, 200)
    pair = f"baseline={version(builds - 2)}&candidate={version(builds - 1)}"
    return {
        "runs": ["/runs"],
        "overview of a run": [f"/runs/{id}/overview" for id in range(1, run)],
        "report of 2,000 cases": [f"/runs/{run}", f"/runs/{run - 2}"],
        "regressions": ["/regressions", "/regressions?state=open"],
        "groups": ["/regressions/groups"],
        "a regression": [f"/regressions/{id}" for id in range(1, 5 * builds)],
        "trend of a case": [f"/trends?case={quote(case.name)}" for case in cases],
        "trend of an op": [f"/trends?op={case.op}" for case in cases],
        "comparisons": [f"/comparisons?{pair}"],
        "findings": ["/findings"],
        "builds": ["/builds"],
        "workloads": ["/workloads"],
    }


def pages(builds: int, visit: int) -> dict[str, str]:
    """Return each page's address. Every visit gets other builds and runs, to miss the cache."""
    new = builds - 3 - visit
    return {
        "overview": "/",
        "a family": f"/?family=family{visit}",
        "trend of a case": f"/trend?case={quote(CASES[visit * 8].name)}",
        "trend of an op": f"/trend?op=op{visit}",
        "compare": f"/compare?baseline={version(new - 1)}&candidate={version(new)}",
        "never together": f"/compare?baseline={version(1)}&candidate={version(new)}",
        "regressions": "/regressions",
        "a regression": f"/regressions/{8 * builds + visit}",
        "findings": "/findings",
        "runs": "/runs",
        "a run": f"/runs/{run_of(new)}",
        "workers": "/workers",
    }


def read(server: Server, paths: list[str]) -> float:
    """Return the 95th percentile of response times in ms, with readers that never pause."""
    deadline = time.monotonic() + SECONDS_A_ROUTE

    def reader(_: int) -> list[float]:
        connection, elapsed = http.client.HTTPConnection(server.address.removeprefix("http://")), []
        while (start := time.monotonic()) < deadline or len(elapsed) < 2:
            connection.request("GET", f"/api/v1{random.choice(paths)}")
            answer = connection.getresponse()
            assert answer.read() and answer.status == 200, paths[0]
            elapsed.append(time.monotonic() - start)
        return elapsed

    with ThreadPoolExecutor(READERS) as pool:
        times = list(chain.from_iterable(pool.map(reader, range(READERS))))
    return quantiles(times, n=20)[-1] * 1000


def draw(page: Page, address: str) -> tuple[float, float]:
    """Return the milliseconds until a page has its text and charts, and the kB that it fetched."""
    page.goto("about:blank")
    page.goto(address, wait_until="commit")
    elapsed = page.wait_for_function(DRAWN).json_value()
    assert not page.locator(".advice").count(), address
    data = """performance.getEntriesByType("resource").filter(r => r.initiatorType == "fetch")
        .reduce((sum, r) => sum + r.decodedBodySize, 0)"""
    return elapsed, page.evaluate(data) / 1000


def measure(product: Product, browser: Browser, builds: int) -> dict[str, float]:
    figures = {}
    with product.serving("--no-worker") as server:
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        draw(page, server.address + pages(builds, VISITS)["trend of a case"])  # loads the scripts
        for name in pages(builds, 0):
            visits = [draw(page, server.address + pages(builds, n)[name]) for n in range(VISITS)]
            figures[f"page: {name}, ms"] = median(elapsed for elapsed, _ in visits)
            figures["largest page, kB"] = max(figures.get("largest page, kB", 0), visits[0][1])
        page.close()
        for name, paths in routes(builds).items():
            start = time.monotonic()
            server.get(paths[-1])
            figures[f"first read: {name}, ms"] = (time.monotonic() - start) * 1000
            figures[f"ten readers: {name}, ms"] = read(server, paths)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        figures["the server's peak, MB"] = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1000
    return dict(sorted(figures.items()))


@contextmanager
def empty_service(backend: str) -> Iterator[tuple[Product, Settings]]:
    with ExitStack() as stack:
        home = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="torchtrend-synthetic-"))
        )
        url = f"sqlite:///{home}/synthetic.db"
        if backend == "postgres":
            url = f"{stack.enter_context(postgres_server()).address}/postgres"
        variables = {"TORCHTREND_HOME": str(home), "TORCHTREND_DATABASE_URL": url}
        yield Product(home, variables), Settings(home=home, database_url=url)


def main() -> None:
    for backend in sys.argv[1:] or ["sqlite", "postgres"]:
        with empty_service(backend) as (product, settings), sync_playwright() as playwright:
            database, browser, columns = open_database(settings), launch_chromium(playwright), []
            for start, end in zip((0, *SIZES), SIZES, strict=False):
                synthetic.grow(database, start, end)
                synthetic.queue_a_run(database)
                if backend == "postgres":  # as autovacuum would have by then
                    with database.engine.connect() as connection:
                        connection.execution_options(isolation_level="AUTOCOMMIT").execute(
                            text("VACUUM ANALYZE")
                        )
                columns.append(measure(product, browser, end))
        print(f"{backend + ', synthetic':52}{SIZES[0]:8}{SIZES[1]:8}   ratio")
        for name in columns[0]:
            small, large = (column[name] for column in columns)
            print(f"{name:52}{small:8.0f}{large:8.0f}{large / small:8.1f}", flush=True)


if __name__ == "__main__":
    main()
