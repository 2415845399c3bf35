"""`compare --server` against a stand-in for a server of another version."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture(
    params=[(404, {"detail": "Not Found"}), (200, {"id": 7, "decision": "safe"})],
    ids=["no such route", "another shape"],
)
def address(request):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(202, {"id": 7, "state": "finished"})

        def do_GET(self):
            assert self.path == "/api/v1/runs/7/facts"
            self.answer(*request.param)

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_report_that_cannot_be_read_asks_for_the_same_version(product, address):
    done = product.run("compare", "2.8.0", "2.9.0", "--server", address, "--strict")
    assert done.returncode == 3, done.stdout
    assert "need the same version" in done.stdout and f"{address}/runs/7" in done.stdout
