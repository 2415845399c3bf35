"""Real Postgres and Redis servers on loopback. A missing program fails the test."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def program(*names):
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    path = os.pathsep.join([*debian, os.environ["PATH"]])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    assert found, f"{names[0]} is not installed; scripts/test installs it"
    return found


def launch_chromium(playwright):
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    path = program("chromium", "chromium-browser")
    return playwright.chromium.launch(executable_path=path, args=flags)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Daemon:
    """`address` is a URL; Postgres's lacks only the database's name."""

    def __init__(self, address, command, ask, stop_signal, **options):
        self.address, self._command, self._ask = address, command, ask
        self._stop_signal, self._options = stop_signal, options

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(self._command, **quiet, **self._options)
        wait_for(lambda: _answers(self._ask))

    def stop(self):
        self._process.send_signal(self._stop_signal)
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()


@contextmanager
def postgres_server():
    user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="torchtrend-pg-", dir="/tmp") as folder:
        if user:
            shutil.chown(folder, "nobody")
        create = [program("initdb"), "-D", folder, "-U", "test", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run([*create, "--no-locale"], check=True, capture_output=True, **user)
        port = free_port()
        command = [program("postgres"), "-D", folder, "-k", folder, "-F", "-p", str(port)]
        address = f"postgresql://test@127.0.0.1:{port}"

        def ask():
            psycopg.connect(f"{address}/postgres").close()

        with Daemon(address, [*command, "-h", "127.0.0.1"], ask, signal.SIGINT, **user) as daemon:
            yield daemon


def redis_server():
    port = free_port()
    command = [program("redis-server", "valkey-server"), "--bind", "127.0.0.1", "--save", ""]
    command += ["--port", str(port)]
    ask = redis.Redis("127.0.0.1", port).ping
    return Daemon(f"redis://127.0.0.1:{port}/0", command, ask, signal.SIGTERM)


def _answers(ask):
    try:
        ask()
    except (psycopg.OperationalError, redis.ConnectionError):
        return False
    return True
