"""A proxy on loopback that speaks TLS and passes the bytes on, as one before a server does."""

import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            self.server.context.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.target_port)) as target,
        ):
            while True:
                ready = (
                    client if client.pending() else select.select([client, target], [], [])[0][0]
                )
                if not (data := ready.recv(65536)):
                    return
                (target if ready is client else client).sendall(data)


@contextmanager
def tls_proxy(certificate):
    """Yield the proxy. Its `url` is where it listens, and its `target_port` is to be set."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as proxy:
        proxy.daemon_threads, proxy.url = True, f"https://127.0.0.1:{proxy.server_address[1]}"
        proxy.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        certificate.configure_cert(proxy.context)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
