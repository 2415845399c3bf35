"""Our `sitecustomize`. It makes the project importable, and installs the hooks in a program."""

from __future__ import annotations

import atexit
import faulthandler
import importlib.machinery
import importlib.util
import os
import signal
import sys
from contextlib import suppress
from time import monotonic
from typing import Any

from torchtrend.worker.probe import heap, imports
from torchtrend.worker.probe.program import channel, shortcut
from torchtrend.worker.probe.variables import PROJECT_VARIABLE

# It makes a program print its stack. Programs have their own uses for SIGUSR1 and SIGUSR2.
DUMP_STACK_SIGNAL = signal.SIGVTALRM


def start(own_folder: str) -> None:
    """Set up this process, and then run the `sitecustomize` that ours in `own_folder` hides."""
    if project := os.environ.get(PROJECT_VARIABLE):
        sys.path.append(project)  # last, so that its files never replace an installed module
    if channel.FOLDER_VARIABLE in os.environ:
        _install_hooks()
    other_folders = [folder for folder in sys.path if folder != own_folder]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", other_folders)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def _install_hooks() -> None:
    shortcut.take(**channel.read_plan()["shortcut"])
    imports.outermost_callbacks.append(_report_import)
    imports.module_callbacks.append(_patch_module)
    imports.install_hook()
    channel.send("python")
    atexit.register(_report_peak)
    faulthandler.register(DUMP_STACK_SIGNAL, file=2, all_threads=False)


def _report_import(name: str, start: float, added_bytes: int) -> None:
    if monotonic() - start >= 0.001:  # a shorter import is not worth a message
        channel.send("import", name=name, start=start, bytes=added_bytes)


def _report_peak() -> None:
    with suppress(Exception):
        channel.send("peak", bytes=heap.peak_without_files(), device_bytes=channel.sync_device())


def _patch_module(name: str, module: Any) -> None:
    plan = channel.read_plan()
    if name == "torch.distributed.rendezvous" and plan.get("port"):
        _redirect_port(module, plan["port"])
    if name == "torch":
        from torchtrend.worker.probe import remedy
        from torchtrend.worker.probe.program import steps

        channel.send(
            "torch", version=str(module.__version__), file=module.__file__, prefix=sys.prefix
        )
        remedy.apply()
        steps.watch(plan)


def _redirect_port(rendezvous: Any, run_port: int) -> None:
    """Use this run's own port, since a fixed MASTER_PORT would join the ranks of two builds."""
    create_store = getattr(rendezvous, "_create_c10d_store", None)

    def create_on_run_port(hostname: str, port: int, *arguments: Any, **options: Any) -> Any:
        is_local = hostname in ("localhost", "127.0.0.1", "0.0.0.0", "::1")
        if is_local and "TORCHELASTIC_RUN_ID" not in os.environ:  # torchrun has chosen its own
            port = run_port
        return create_store and create_store(hostname, port, *arguments, **options)

    rendezvous._create_c10d_store = create_on_run_port
