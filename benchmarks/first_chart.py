"""How long a browser with an empty cache waits for its first chart. The target is 1.5 s.

    python -m benchmarks.first_chart

The page is the trend of a case over 30 synthetic builds. The peer is a Dash app that holds one
line chart and nothing else. The two are visited in turns.
"""

import logging
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from dash import Dash, dcc, html
from playwright.sync_api import Browser, sync_playwright
from werkzeug.serving import make_server

from benchmarks import synthetic
from benchmarks.reading import draw, empty_service, pages
from tests.support.services import launch_chromium
from torchtrend.store.database import open_database

BUILDS, VISITS = 30, 9


@contextmanager
def bare_dash() -> Iterator[str]:
    app, figure = Dash("bare"), {"data": [{"y": list(range(BUILDS))}]}
    app.layout = [html.H1("Bare"), dcc.Graph(figure=figure, className="graph")]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = make_server("127.0.0.1", 0, app.server, threaded=True, fd=listener.fileno())
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()


def first_visit(browser: Browser, address: str) -> float:
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        return draw(context.new_page(), address)[0]


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with bare_dash() as peer, empty_service("sqlite") as (product, settings):
        synthetic.grow(open_database(settings), 0, BUILDS)
        with product.serving("--no-worker") as server, sync_playwright() as playwright:
            browser, times = launch_chromium(playwright), {"torchtrend": [], "bare Dash": []}
            for visit in range(VISITS):
                trend = server.address + pages(BUILDS, visit)["trend of a case"]
                for name, address in zip(times, (trend, peer), strict=True):
                    times[name].append(first_visit(browser, address))
    print(f"{'ms':12}{'median':>8}{'least':>8}{'most':>8}   of a server that has just started")
    for name, ms in times.items():
        print(f"{name:12}{median(ms):8.0f}{min(ms):8.0f}{max(ms):8.0f}{ms[0]:8.0f}")


if __name__ == "__main__":
    main()
