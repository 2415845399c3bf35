"""The checks of `doctor`. Each returns a line on what it saw, or raises an error with the fix."""

import os
import shutil
from collections.abc import Callable
from contextlib import closing

import redis
from kombu.exceptions import OperationalError

from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.errors import TorchtrendError
from torchtrend.releases.index_config import default_index
from torchtrend.releases.resolve import latest_releases
from torchtrend.runs import queue
from torchtrend.sandbox.process import protection
from torchtrend.server.mail import smtp
from torchtrend.settings import Settings
from torchtrend.store import workers
from torchtrend.store.database import open_database
from torchtrend.worker.environments.disk import format_bytes
from torchtrend.worker.gpu import Card, NoDeviceError

TWO_BUILDS_BYTES = 12 * 10**9  # the environments of two CUDA builds of torch


class Absent(Exception):
    """Something optional is not there."""


def _database(settings: Settings) -> str:
    database = open_database(settings)
    with database.read() as session:
        alive = formatting.count(len(workers.alive(session)), "worker")
    return f"{database.url.set(query={})}, with {alive} alive"


def _broker(settings: Settings) -> str:
    try:
        with queue.celery_app(settings).connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except (OperationalError, redis.RedisError, OSError, ValueError) as error:
        setting = "TORCHTREND_BROKER_URL" if settings.broker_url else "TORCHTREND_HOME"
        raise TorchtrendError(f"{str(error).rstrip('.')}. Check {setting}.") from None
    if settings.broker_url and not settings.database_url:
        return "Redis. Workers on other hosts need TORCHTREND_DATABASE_URL too"
    return "Redis" if settings.broker_url else "Embedded, for workers on this host"


def _index(settings: Settings) -> str:
    return f"{default_index(settings)} has torch {latest_releases(settings, 1)[0].version}"


def _disk(settings: Settings) -> str:
    paths = settings.envs, *settings.envs.parents
    folder = next(path for path in paths if os.access(path, os.F_OK))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise TorchtrendError(
            f"{folder} cannot be written to. Set TORCHTREND_ENVS to a folder that can."
        )
    free = shutil.disk_usage(folder).free
    free_space = f"{format_bytes(free)} free under {settings.envs}"
    if free < TWO_BUILDS_BYTES:
        raise TorchtrendError(
            f"{free_space}, and two builds take {format_bytes(TWO_BUILDS_BYTES)}. "
            "Run `torchtrend envs prune --all`, or set TORCHTREND_ENVS to a larger disk."
        )
    return free_space


def _sandbox(settings: Settings) -> str:
    if (sandbox := protection(settings)) is None:
        raise Absent("TORCHTREND_UNCONFINED is set: programs use the real files and the network.")
    names = {"Landlock": sandbox.landlock, "read-only mounts in a namespace": sandbox.namespaces}
    files = " and ".join(name for name, used in names.items() if used)
    network = "a network namespace" if sandbox.namespaces else "a seccomp filter"
    return f"Files are protected by {files}, and servers by {network}"


def _workloads(settings: Settings) -> str:
    catalog = list_catalog(settings.workloads)
    if catalog.problems:
        raise TorchtrendError("; ".join(map(str, catalog.problems)))
    return formatting.count(len(catalog.cases["cpu"]), "case")


def _gpu(settings: Settings) -> str:
    try:
        card = Card("cuda")
    except NoDeviceError as error:
        raise Absent(str(error)) from None
    description = f"{card.name}, driver {card.driver}"
    if programs := card.users():
        return f"{description}. Stop the {formatting.count(programs, 'program')} on it first"
    return description


def _mail(settings: Settings) -> str:
    if settings.smtp_url is None:
        raise Absent("Mail is only kept. Set TORCHTREND_SMTP_URL to send it.")
    try:
        with closing(smtp.connect(settings)):
            return "The server answers. `torchtrend mail test` sends a mail"
    except (OSError, UnicodeError) as error:
        raise smtp.explained(error) from None


CHECKS: dict[str, Callable[[Settings], str]] = {
    "database": _database,
    "broker": _broker,
    "index": _index,
    "disk": _disk,
    "sandbox": _sandbox,
    "workloads": _workloads,
    "gpu": _gpu,
    "mail": _mail,
}
