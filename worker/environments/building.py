"""Turn a lock into a finished environment.

Where it can, a new one starts as hard links to a finished one with the same torch, and only the
packages that differ are installed and compiled. uv and Python replace files and never write into
them, so neither environment can change the other.
"""

import os
import re
import shutil
from contextlib import nullcontext
from pathlib import Path

from packaging.version import Version
from pydantic import ByteSize

from torchtrend.errors import TorchtrendError
from torchtrend.releases.candidates import wheel_version
from torchtrend.worker.environments import eviction, routed_uv
from torchtrend.worker.environments.disk import write_record
from torchtrend.worker.environments.fitting import raise_if_tied
from torchtrend.worker.environments.installer import UvError, run_uv
from torchtrend.worker.environments.interpreters import Environment, Inspection, inspect
from torchtrend.worker.environments.requirements import origins, pins
from torchtrend.worker.environments.slots import Marker, Slot, all_slots
from torchtrend.worker.environments.targets import Target

# With NVIDIA's libraries, an environment takes 6 to 9 times the size of torch's own wheel.
SIZE_PER_WHEEL_BYTE = 8


def load_or_build(slot: Slot, target: Target, lock: str) -> Environment:
    """Return the slot's environment, building it if need be. The caller holds `slot.using`."""
    if environment := slot.load():
        return environment
    with slot.building():
        if environment := slot.load():
            return environment
        eviction.delete_folder(slot)
        nearest = _nearest_environment(slot, target, lock)
        with nearest.using() if nearest else nullcontext():
            source = nearest if nearest and nearest.marker() else None  # it may just have gone
            needed_bytes = 0 if source else (target.release.wheel_bytes or 0) * SIZE_PER_WHEEL_BYTE
            eviction.make_room(slot.store, needed_bytes, f"torch {target.version}")
            _install(slot, source, target, lock)
        inspection = inspect(slot.store, slot.python)
        _check_imported_torch(inspection, slot, target)
        write_record(slot.marker_file, Marker(inspection.facts, tuple(map(str, target.packages))))
    eviction.make_room(slot.store, 0, f"torch {target.version}")  # its size is now known
    return Environment(slot.python, lock, inspection.facts)


def describe_progress(log: str) -> str:
    """Return what `uv pip sync` is doing, judging by what it has printed so far."""
    if re.search(r"^(Prepared|Installed) ", log, re.MULTILINE):
        return "compiling bytecode"
    done = set(re.findall(r"Downloaded (\S+)", log))
    pending = [
        (float(size) * ByteSize.byte_sizes[unit.lower()], f"{name} ({float(size):g} {unit})")
        for name, size, unit in re.findall(r"Downloading (\S+) \(([\d.]+)([KMG]iB)\)", log)
        if name not in done
    ]
    if not pending:
        return "installing"
    _, largest = max(pending)
    return f"downloading {largest}" + (f" and {len(pending) - 1} more" if len(pending) > 1 else "")


def _install(slot: Slot, source: Slot | None, target: Target, lock: str) -> None:
    # The lock comes first: it tells eviction what an interrupted build has left in uv's cache.
    slot.folder.mkdir(parents=True, exist_ok=True)
    slot.lock_file.write_text(lock)
    create = ["venv", "--allow-existing", "--no-project", "--python", str(target.python.path)]
    sync = ["pip", "sync", "--link-mode", "hardlink", "--compile-bytecode"]
    sync += ["--python", str(slot.python), "lock"]
    # uv would not notice that a cloned package came from another index.
    wanted, cloned = origins(lock), origins(source.lock() if source else "")
    sync += [f"--reinstall-package={n}" for n in pins(lock) if wanted.get(n) != cloned.get(n)]
    store = slot.store
    try:
        run_uv(store, [*create, slot.folder], "installing")
        if source:
            _clone(source, slot)
        routed_uv.sync(store, sync, describe_progress, lock, target.routes, target.indexes)
    except UvError as error:
        raise_if_tied(error, target)
        if error.is_disk_full:
            eviction.discard(slot)
            raise TorchtrendError(
                f"torch {target.version} does not fit the disk of {store.settings.envs}. "
                + eviction.DISK_ADVICE
            ) from None
        raise TorchtrendError(f"torch {target.version} cannot be installed: {error}") from None


def _check_imported_torch(inspection: Inspection, slot: Slot, target: Target) -> None:
    expected, actual = wheel_version(Version(target.version)), inspection.facts.version
    public, _, variant = actual.partition("+")
    if (
        public != expected.public
        or expected.local not in (None, variant)
        or not inspection.torch_file.resolve().is_relative_to(slot.folder.resolve())
    ):
        raise TorchtrendError(
            f"The environment of torch {expected} imports torch {actual} from "
            f"{inspection.torch_file}. Check the wheel on {target.indexes[0]}, and the workload's "
            "extra packages."
        )


def _nearest_environment(slot: Slot, target: Target, lock: str) -> Slot | None:
    """Return the finished environment of the same torch that has most of the lock's packages."""
    wanted = pins(lock).items()
    candidates = [
        other
        for other in all_slots(slot.store)
        if target.environment_name(other.lock()) == other.name and other.marker()
    ]
    return max(candidates, key=lambda other: len(pins(other.lock()).items() & wanted), default=None)


def _clone(source: Slot, slot: Slot) -> None:
    """Link the source's files into a virtual environment that is still empty."""
    for package in source.folder.glob("lib/*/site-packages/*"):
        slot.store.progress(f"linking the files of {source.name}")
        _link(package, slot.folder / package.relative_to(source.folder))
    for entry in source.folder.iterdir():
        if entry.is_dir():
            _link(entry, slot.folder / entry.name)
    for script in (source.folder / "bin").iterdir():
        if script.is_file() and not (copy := slot.folder / "bin" / script.name).exists():
            content = script.read_bytes()
            if content.startswith(b"#!"):  # it names its environment's Python
                content = content.replace(bytes(source.folder), bytes(slot.folder))
            copy.write_bytes(content)
            shutil.copymode(script, copy)


def _link(source: Path, target: Path) -> None:
    if target.exists():
        return
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, copy_function=os.link)
    else:
        target.hardlink_to(source)
