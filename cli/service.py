"""`torchtrend serve` and `torchtrend worker`."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from torchtrend.cli import flags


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
    with_reference: Annotated[
        bool,
        typer.Option("--reference/--no-reference", help="Show the shipped history of releases."),
    ] = True,
) -> None:
    """Start the REST API and the dashboard."""
    with _without_garbage_collection():
        from torchtrend.cli.serving import run_server
        from torchtrend.settings import load_settings

    settings = load_settings()
    _log_to_stderr(settings.redacted)
    run_server(
        settings, host, port, with_worker=with_worker, demo=demo, with_reference=with_reference
    )


def worker(
    device: flags.Device = "cpu",
    pool: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, the device's model.")
    ] = None,
    alive_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Touched every 10 s while the database answers."),
    ] = None,
) -> None:
    """Take jobs from the queue and measure them on one device."""
    with _without_garbage_collection():
        from torchtrend.settings import load_settings
        from torchtrend.worker.service import work

    settings = load_settings()
    _log_to_stderr(settings.redacted)
    work(settings, device.strip().lower(), pool, alive_file and alive_file.expanduser())


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Keep the garbage collector from searching the modules that are imported here, which stay."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _log_to_stderr(redacted: Callable[[str], str]) -> None:
    class WithoutSecrets(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return redacted(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(WithoutSecrets("%(asctime)s %(levelname)s %(message)s", "%F %T"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("torchtrend").setLevel(logging.INFO)
