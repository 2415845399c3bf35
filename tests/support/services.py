"""Real Postgres and Redis servers on loopback. A missing program fails the test."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis


def wait_for(condition, seconds=60):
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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def postgres_server():
    """Yields an address that lacks only the database's name."""
    user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="torchtrend-pg-", dir="/tmp") as folder:
        if user:
            shutil.chown(folder, "nobody")
        create = [program("initdb"), "-D", folder, "-U", "test", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run([*create, "--no-locale"], check=True, capture_output=True, **user)
        port = free_port()
        command = [program("postgres"), "-D", folder, "-k", folder, "-F", "-p", str(port)]
        address = f"postgresql://test@127.0.0.1:{port}"
        with _running([*command, "-h", "127.0.0.1"], stop=2, **user):
            wait_for(lambda: _answers(lambda: psycopg.connect(f"{address}/postgres").close()))
            yield address


@contextmanager
def redis_server():
    port = free_port()
    command = [program("redis-server", "valkey-server"), "--bind", "127.0.0.1", "--save", ""]
    with _running([*command, "--port", str(port)], stop=15):
        wait_for(lambda: _answers(redis.Redis("127.0.0.1", port).ping))
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def _running(command, stop, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            yield
        finally:
            process.send_signal(stop)


def _answers(ask):
    try:
        ask()
    except (psycopg.OperationalError, redis.ConnectionError):
        return False
    return True
