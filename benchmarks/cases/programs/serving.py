"""A model server in a process of its own, and the client that starts and calls it."""

import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import ProxyHandler, build_opener


def serve():
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)))

    class Handler(BaseHTTPRequestHandler):
        @torch.no_grad()
        def do_GET(self):
            state = torch.randn(16, 512)
            for _ in range(6):
                state = model(state).tanh()
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


if sys.argv[1:] == ["serve"]:
    serve()
else:
    with subprocess.Popen([sys.executable, __file__, "serve"], stdout=subprocess.PIPE) as process:
        address = f"http://127.0.0.1:{int(process.stdout.readline())}"
        opener = build_opener(ProxyHandler({}))
        for _ in range(100_000):
            opener.open(address).close()
        process.terminate()
