"""Puts the API, the dashboard and a worker together on one port."""

import gc
import ipaddress
import logging
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress

import uvicorn

from torchtrend.bundles import reference
from torchtrend.catalog import list_catalog
from torchtrend.dashboard.app import create_dashboard
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.runs.queue import prepare_broker
from torchtrend.server.api.app import create_app
from torchtrend.server.service import Service
from torchtrend.server.services.submit import queue_demo
from torchtrend.settings import Settings
from torchtrend.store import tokens
from torchtrend.store.database import Database, open_database
from torchtrend.worker.processes import die_with_parent

RESTART_DELAY_SECONDS = 5  # so that a worker that cannot start does not fill the log
STOP_TIMEOUT_SECONDS = 15  # for a worker to hand its job back before it is killed

log = logging.getLogger(__name__)


def run_server(
    settings: Settings, host: str, port: int, *, with_worker: bool, demo: bool, with_reference: bool
) -> None:
    listener = _listen(host, port)
    bound, port = listener.getsockname()[:2]
    hostname = socket.gethostname() if ipaddress.ip_address(bound).is_unspecified else host
    address = f"http://[{hostname}]:{port}" if ":" in hostname else f"http://{hostname}:{port}"
    exposed = not ipaddress.ip_address(bound).is_loopback
    shipped = Future[Database | None]() if with_reference else None
    service = Service(settings, open_database(settings), address, exposed, shipped)
    prepare_broker(service.celery)
    for problem in list_catalog(settings.workloads).problems:
        log.warning("%s", problem)
    app = create_app(service, create_dashboard())
    if shipped and demo:  # so that its first page is ready, and its run has the cores to itself
        print("Opening the shipped reference, which takes a while the first time", file=sys.stderr)
        _open_reference(settings, shipped)
    print(f"torchtrend is at {address} (API docs: {address}/docs)", flush=True)
    if exposed or settings.private or settings.public_url:
        print(_access_notice(service), flush=True)
    # uvicorn raises the signal again once it has stopped, and the worker must still be ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if demo:
        _start_demo(service, address)
    gc.freeze()  # or each full collection would search all that was imported, for 0.3 s
    if shipped and not shipped.done():
        threading.Thread(target=_open_reference, args=(settings, shipped), daemon=True).start()
    with suppress(KeyboardInterrupt), _background_worker() if with_worker else nullcontext():
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=3)
        uvicorn.Server(config).run([listener])


def _open_reference(settings: Settings, shipped: Future[Database | None]) -> None:
    try:
        packed = reference.BUNDLE.read_bytes()
        shipped.set_result(reference.open_reference(settings.home / "reference", packed))
    except Exception as error:  # the team's own results need no reference
        log.error("The shipped reference is left out: %s", error)
        shipped.set_result(None)


def _access_notice(service: Service) -> str:
    private = service.settings.private
    what = "Anyone may read. Writing needs" if private is False else "Reading and writing need"
    where = "" if service.exposed or private else " from another machine"
    return f"{what} a token{where}. {tokens.HOW_TO_CREATE}"


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise UsageError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another with --host or --port."
        ) from None
    # asyncio does this only for sockets of its own. Without it, answers wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _start_demo(service: Service, address: str) -> None:
    try:
        queued = queue_demo(service)
    except TorchtrendError as error:
        log.error("No demo run was queued. %s", error)
        return
    if queued is None:
        print("The database already has runs, so no demo run was queued.", flush=True)
    else:
        run_id, description = queued
        print(f"{description}\nWatch the run at {address}/runs/{run_id}", flush=True)


@contextmanager
def _background_worker() -> Iterator[None]:
    stop = threading.Event()
    supervisor = threading.Thread(target=_supervise_worker, args=(stop,))
    supervisor.start()
    try:
        yield
    finally:
        stop.set()
        supervisor.join()


def _supervise_worker(stop: threading.Event) -> None:
    """Run a CPU worker, and start it again whenever it ends, until `stop` is set."""
    command = [sys.executable, "-P", "-m", "torchtrend.cli", "worker"]
    while not stop.is_set():
        # It gets its own process group, so that Ctrl-C reaches only the server, which stops it.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, process_group=0, preexec_fn=die_with_parent
        )
        while process.poll() is None and not stop.wait(0.5):
            pass
        if not stop.is_set():
            log.warning(
                "The worker ended with status %s, and will be restarted", process.returncode
            )
            stop.wait(RESTART_DELAY_SECONDS)
        process.terminate()
        try:
            process.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
