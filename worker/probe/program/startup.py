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
from functools import lru_cache
from typing import Any

from torchtrend.worker.probe import file_pages, graphs, heap, imports
from torchtrend.worker.probe.failures import result_or_none
from torchtrend.worker.probe.program import (
    cards,
    channel,
    loops,
    ranks,
    seeds,
    shortcut,
    sources,
    warned,
)
from torchtrend.worker.probe.program.check_steps import StepCounter
from torchtrend.worker.probe.program.progress import progress
from torchtrend.worker.probe.program.scouting import Scout
from torchtrend.worker.probe.program.turns import Follower, TurnTaker
from torchtrend.worker.probe.variables import GENERATED_VARIABLE, PROJECT_VARIABLE

# It makes a program print its stack. Programs have their own uses for SIGUSR1 and SIGUSR2.
DUMP_STACK_SIGNAL = signal.SIGVTALRM


def start(own_folder: str) -> None:
    """Set up this process, and then run the `sitecustomize` that ours in `own_folder` hides."""
    if project := os.environ.get(PROJECT_VARIABLE):
        sys.path.append(project)  # last, so that its files never replace an installed module
    if generated := os.environ.get(GENERATED_VARIABLE):
        sys.meta_path.insert(0, _GeneratedModules(generated))
    if channel.FOLDER_VARIABLE in os.environ:
        _install_hooks()
    other_folders = [folder for folder in sys.path if folder != own_folder]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", other_folders)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


class _GeneratedModules:
    """Finds the project's extensions as they were built for this torch, before any older copy."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        parent = "/".join([self._folder, *name.split(".")[:-1]])
        spec = importlib.machinery.PathFinder.find_spec(name.rpartition(".")[2], [parent])
        is_module = spec and spec.origin and not spec.submodule_search_locations
        return (
            importlib.util.spec_from_file_location(name, spec.origin)
            if spec and is_module
            else None
        )


def _install_hooks() -> None:
    plan = channel.read_plan()
    shortcut.take(**plan["shortcut"])
    if "seed" in plan:
        seeds.share(plan["seed"])
    if "first" in plan:
        loops.install(Scout(**plan["first"]))
        warned.watch()
    elif "results" in plan:
        loops.install(_step_counter())
    elif "main" in plan:
        loops.install(Follower(plan, _turn_taker()))
    if plan.get("sites", []) != []:  # None stands for all
        sources.rewrite_as_loaded(plan["sites"])
    imports.outermost_callbacks.append(_report_import)
    imports.module_callbacks.append(_patch_module)
    imports.install_hook(channel.clock)
    channel.send("python")
    atexit.register(_report_peak)
    faulthandler.register(DUMP_STACK_SIGNAL, file=2, all_threads=False)


@lru_cache(maxsize=None)
def _turn_taker() -> TurnTaker:
    return TurnTaker(channel.read_plan())


@lru_cache(maxsize=None)
def _step_counter() -> StepCounter:
    return StepCounter(channel.read_plan())


def _report_import(name: str, start: float, added_bytes: int) -> None:
    if channel.clock() - start >= 0.001:  # a shorter import is not worth a message
        channel.send("import", name=name, start=start, bytes=added_bytes)


def _report_peak() -> None:
    with suppress(Exception):
        cards.wait()
        peaks = {"bytes": heap.peak_without_files(), "device_bytes": cards.peak_bytes()}
        channel.send("peak", **peaks, **channel.torch_facts())


def _report_switches() -> None:
    """Send torch's switches as the program leaves them, since a default that it sets is moot."""
    with suppress(Exception):
        from torchtrend.worker.probe.switches import Switches

        channel.send("switches", values=Switches().describe_defaults())


def _report_compilation() -> None:
    """Send what has been compiled, and the pass that each loop is in during its first visit."""
    from torchtrend.worker.probe import compile_log

    passes = {}
    for visit in progress.visits:
        passes[visit.loop.key] = visit.passes
        if visit.passes:
            break
    channel.send(
        "compiled", pid=os.getpid(), passes=passes, fields=result_or_none(compile_log.read)
    )


def _patch_module(name: str, module: Any) -> None:
    plan = channel.read_plan()
    if name == "torch.distributed.rendezvous" and not plan["is_first"]:
        ranks.redirect_port(module, plan["port"])
    if name == "torch.distributed.distributed_c10d" and not plan["is_first"]:
        ranks.lengthen_timeouts(module)
    if name == "torch":
        facts = {"version": str(module.__version__), "file": module.__file__, "prefix": sys.prefix}
        channel.send("torch", **facts, computes=hasattr(module, "default_generator"))
        _hook_torch(plan)


def _hook_torch(plan: dict[str, Any]) -> None:
    from torchtrend.worker.probe import compile_log, profiles, recording, remedy
    from torchtrend.worker.probe.program import losses, marks

    file_pages.map_torch_constants()
    compile_log.install(channel.clock)
    compile_log.listeners.append(_report_compilation)
    remedy.apply()
    if graph_class := getattr(sys.modules.get("torch.cuda"), "CUDAGraph", None):
        graphs.watch(graph_class)
    if plan["is_first"]:
        atexit.register(_report_switches)
    if profiles.is_available() and (stop_recording := recording.start(plan["device"], plan)):
        atexit.register(lambda: channel.send("profile", ops=stop_recording(1)))
    if "first" in plan:
        marks.watch("all", marks.MarkCounter().on_step)
        losses.watch()
    elif "results" in plan:
        from torchtrend.worker.probe.program.results import roles

        marks.watch(plan["marks"], _step_counter().on_mark)
        roles.play(plan["results"], _step_counter())
    elif "main" in plan:
        marks.watch(plan["marks"], _turn_taker().on_step)
