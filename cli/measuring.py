"""Running the comparison or the bisection that a request describes."""

from collections.abc import Iterator
from contextlib import contextmanager

from torchtrend.catalog import Catalog
from torchtrend.cli import outputs, terminal
from torchtrend.cli.flags import Request
from torchtrend.cli.inputs import open_catalog, run_options
from torchtrend.cli.parsing import TOO_FEW_BUILDS
from torchtrend.cli.programs import ProjectChoice, choose_programs
from torchtrend.cli.remote import Remote
from torchtrend.errors import UsageError
from torchtrend.model.build_specs import split_list
from torchtrend.model.metrics import Metric
from torchtrend.model.report import Bisection, Report
from torchtrend.settings import load_settings
from torchtrend.store.database import open_database
from torchtrend.worker.local import LocalWorker, Selectors


def run_comparison(request: Request) -> Report:
    """Measure the request, on this machine or on its server, and return the report."""
    if request.command is not None and len(split_list(request.builds)) < 2:
        raise UsageError(TOO_FEW_BUILDS)
    outputs.check_writable(request.files)
    if request.server is not None:
        with terminal.live_progress() as show:
            return Remote(load_settings(), request.server, show).compare(request)
    if request.pool is not None:
        raise UsageError("--pool chooses among a server's workers, so it needs --server.")
    with _local_worker(request, choose_programs(request)) as (worker, catalog, selectors):
        return worker.compare(catalog, request.builds, selectors)


def run_bisection(request: Request, metric: Metric | None) -> Bisection:
    """Search between the request's two builds for the first one that is worse."""
    choice = choose_programs(request, bisects=True)
    if not (request.selects_workloads or choice.programs):
        raise UsageError("Say what to bisect, with -w or --stmt, --pytest or a command after --.")
    outputs.check_writable(request.files)
    with _local_worker(request, choice) as (worker, catalog, selectors):
        return worker.bisect(catalog, request.builds, selectors, metric)


@contextmanager
def _local_worker(
    request: Request, choice: ProjectChoice
) -> Iterator[tuple[LocalWorker, Catalog, Selectors]]:
    settings, options = load_settings(), run_options(request)
    with (
        open_catalog(settings, request, choice) as (catalog, selectors),
        terminal.live_progress() as show,
    ):
        worker = LocalWorker(settings, open_database(settings), options, show, choice.settings)
        yield worker, catalog, selectors
