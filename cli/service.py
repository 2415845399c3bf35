"""`torchtrend serve` and `torchtrend worker`."""

import logging
from typing import Annotated

import typer

from torchtrend.cli import options as flags


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    with_worker: Annotated[
        bool, typer.Option("--worker/--no-worker", help="Run a CPU worker beside the server.")
    ] = True,
    demo: Annotated[
        bool,
        typer.Option("--demo", help="On an empty database, compare the two latest releases."),
    ] = False,
) -> None:
    """Start the REST API and the dashboard."""
    from torchtrend.cli.serving import run_server
    from torchtrend.settings import load_settings

    _log_to_stderr()
    run_server(load_settings(), host, port, with_worker=with_worker, demo=demo)


def worker(
    device: flags.Device = "cpu",
    pool: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, the device's model.")
    ] = None,
) -> None:
    """Take jobs from the queue and measure them on one device."""
    from torchtrend.settings import load_settings
    from torchtrend.worker.service import work

    _log_to_stderr()
    work(load_settings(), device.strip().lower(), pool)


def _log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("torchtrend").setLevel(logging.INFO)
