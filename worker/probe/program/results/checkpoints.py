"""Opening the checkpoints that the reference run saved, as a resumed run would."""

from __future__ import annotations

import ast
import json
import linecache
import os
import shutil
import sys
import warnings
import zlib
from pathlib import Path
from typing import Any, Iterator, Mapping

import torch

from torchtrend.worker.probe.cells import CELL
from torchtrend.worker.probe.program import channel, sources
from torchtrend.worker.probe.program.marks import Call, wrap
from torchtrend.worker.probe.program.progress import is_main_process
from torchtrend.worker.probe.program.results.state import parameters_of
from torchtrend.worker.probe.program.results.watcher import Watcher

MAX_CHECKPOINT_DISK_SHARE = 0.25  # of what is free


class Checkpoints:
    """The reference keeps the last file of each line that saves one. Then both builds open it."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._folder = watcher, watcher.folder / "checkpoints"
        self._owners: list[Any] = []  # models and optimizers, which must live until the exit

    def install(self) -> None:
        wrap(torch, "save", self._save)

    def resume(self) -> None:
        """Report how each checkpoint opens. This spoils the models, so it must come last."""
        for note in (
            sorted(self._folder.glob("*.json")) if self._owners and is_main_process() else ()
        ):
            ways = _ways_of_loading()
            errors = [self._error_of(note.with_suffix(".pt"), way) for way in ways or [{}]]
            error = errors[0] if all(errors) else None
            channel.send(
                "checkpoint", **json.loads(note.read_text()), error=error, loads=bool(ways)
            )

    def _save(self, save: Call, *args: Any, **kwargs: Any) -> Any:
        result, watcher = save(*args, **kwargs), self._watcher
        target = args[1] if len(args) > 1 else kwargs.get("f")
        path = target if isinstance(target, (str, os.PathLike)) else getattr(target, "name", None)
        caller = sys._getframe(2)  # a library opens its own checkpoints in its own way
        if not (isinstance(path, (str, os.PathLike)) and sources.is_users(caller)):
            return result
        state, source = watcher.state, sources.user_line(caller)
        self._owners = [None, *state.models.values(), *state.optimizers.values()]
        if watcher.role == "reference" and is_main_process():
            with watcher.busy():
                getattr(target, "flush", type(None))()
                self._keep(Path(path), source)
        return result

    def _keep(self, file: Path, source: str | None) -> None:
        self._folder.mkdir(exist_ok=True)
        if file.stat().st_size < MAX_CHECKPOINT_DISK_SHARE * shutil.disk_usage(self._folder).free:
            copy = self._folder / f"{zlib.crc32(str(source).encode()):x}.pt"
            shutil.copyfile(file, copy)
            copy.with_suffix(".json").write_text(json.dumps({"name": file.name, "source": source}))

    def _error_of(self, file: Path, options: dict[str, Any]) -> str | None:
        self._watcher.thread.is_busy = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for part in _mappings_in(torch.load(file, **options)):
                    for owner in self._owners:
                        _restore(owner, part)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        finally:
            self._watcher.thread.is_busy = False
        return None


def _restore(owner: Any, saved: Mapping[Any, Any]) -> None:
    """Load a part of a checkpoint into the model or the optimizer, if it is that one's state."""
    if isinstance(owner, torch.nn.Module):
        names = owner.state_dict().keys()
        if 2 * len(names & saved.keys()) > max(len(names), len(saved)) and _fits(owner, saved):
            owner.load_state_dict(saved)
    elif owner is not None and "param_groups" in saved:
        count = sum(len(group["params"]) for group in saved["param_groups"])
        if count == len(parameters_of(owner)):
            owner.load_state_dict(saved)


def _fits(model: Any, saved: Mapping[Any, Any]) -> bool:
    """False where two models merely name their layers alike."""
    own = model.state_dict()
    return any(
        getattr(saved[name], "shape", None) == own[name].shape for name in own if name in saved
    )


def _mappings_in(value: Any, depth: int = 3) -> Iterator[Mapping[Any, Any]]:
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    if depth and isinstance(value, (list, tuple)):
        for item in value:
            yield from _mappings_in(item, depth - 1)


def _ways_of_loading() -> list[dict[str, Any]]:
    """Return the options of each `torch.load` in the user's modules, whether it ran or not."""
    files = {vars(m).get("__file__") for m in list(sys.modules.values()) if hasattr(m, "__dict__")}
    own = (f for f in files if isinstance(f, str) and f.endswith(".py") and sources.shown_name(f))
    codes: list[Any] = [Path(file).read_bytes() for file in own if Path(file).is_file()]
    codes += ["".join(linecache.getlines(name)) for name in list(linecache.cache) if CELL in name]
    trees = (ast.parse(code) for code in codes)  # noqa: TID251
    calls: list[Any] = [node for tree in trees for node in ast.walk(tree) if _is_load(node)]
    # An option that only a run could tell is taken to be the one that opens most.
    ways = (
        {"weights_only": getattr(option.value, "value", None) is True}
        if (option := next((k for k in call.keywords if k.arg in ("weights_only", None)), None))
        else {}
        for call in calls
    )
    return list({str(way): way for way in ways}.values())


def _is_load(node: Any) -> bool:
    function = node.func if isinstance(node, ast.Call) else None
    is_named_load = isinstance(function, ast.Attribute) and function.attr == "load"
    return is_named_load and getattr(getattr(function, "value", None), "id", None) in (
        "torch",
        "th",
    )
