"""How long a browser with an empty cache waits for its first chart. The target is 1.5 s.

    python -m benchmarks.first_chart

The page is the trend of a case over 30 synthetic builds. The peer is a Dash app that holds one
line chart and nothing else. The two are visited in turns. The first visit is to a new server.
"""

import itertools
import logging
import multiprocessing
import socket
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from dash import Dash, dcc, html
from werkzeug.serving import make_server

from benchmarks import synthetic
from benchmarks.devtools import chromium
from benchmarks.reading import DRAWN, empty_service, pages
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


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    times = defaultdict(list)
    with bare_dash() as peer, empty_service("sqlite") as (product, settings):
        synthetic.grow(open_database(settings), 0, BUILDS)
        with product.serving("--no-worker") as server, chromium() as browser:
            browser.first_visit(peer, DRAWN)  # the browser's own start does not count
            for visit, debugger in itertools.product(range(VISITS), (False, True)):
                trend = server.address + pages(BUILDS, 2 * visit + debugger)["trend of a case"]
                for name, address in ("torchtrend", trend), ("bare Dash", peer):
                    elapsed = browser.first_visit(address, DRAWN, debugger=debugger)
                    times[f"{name}, under a debugger" if debugger else name].append(elapsed)
    print(f"{'ms':32}{'median':>8}{'least':>8}{'most':>8}{'first':>8}")
    for name, ms in times.items():
        print(f"{name:32}{median(ms):8.0f}{min(ms):8.0f}{max(ms):8.0f}{ms[0]:8.0f}")


if __name__ == "__main__":
    main()
