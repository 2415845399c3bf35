"""Turn a lock into a finished environment."""

import re
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.version import Version
from pydantic import ByteSize

from torchtrend.errors import TorchtrendError
from torchtrend.settings import Settings
from torchtrend.worker.environments import cloning, eviction, routed_uv
from torchtrend.worker.environments.inspection import Inspection, inspect
from torchtrend.worker.environments.installer import UvError, run_uv
from torchtrend.worker.environments.locking import Target
from torchtrend.worker.environments.model import Environment, Progress
from torchtrend.worker.environments.requirements import origins, pins
from torchtrend.worker.environments.routes import Routes
from torchtrend.worker.environments.slots import Marker, Slot
from torchtrend.worker.processes import child_variables

# With NVIDIA's libraries, an environment takes 6 to 9 times the size of torch's own wheel.
SIZE_PER_WHEEL_BYTE = 8


def load_or_build(
    slot: Slot,
    target: Target,
    lock: str,
    packages: Sequence[Requirement],
    routes: Routes | None,
    settings: Settings,
    progress: Progress,
) -> Environment:
    """Return the slot's environment, building it if need be. The caller holds `slot.using`."""
    if environment := slot.load():
        return environment
    with slot.building(progress):
        if environment := slot.load():
            return environment
        eviction.delete_folder(slot, progress)
        with cloning.nearest_environment(slot, target, lock, progress) as source:
            needed_bytes = 0 if source else (target.release.wheel_bytes or 0) * SIZE_PER_WHEEL_BYTE
            eviction.make_room(needed_bytes, f"torch {target.version}", settings, progress)
            _install(slot, source, target, lock, routes, settings, progress)
        inspection = inspect(slot.python, child_variables(settings), progress)
        _check_imported_torch(inspection, slot, target)
        slot.finish(Marker(inspection.facts, tuple(map(str, packages))))
    eviction.make_room(0, f"torch {target.version}", settings, progress)  # its size is now known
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


def _install(
    slot: Slot,
    source: Slot | None,
    target: Target,
    lock: str,
    routes: Routes | None,
    settings: Settings,
    progress: Progress,
) -> None:
    # The lock comes first: it tells eviction what an interrupted build has left in uv's cache.
    slot.folder.mkdir(parents=True, exist_ok=True)
    slot.lock_file.write_text(lock)
    create = ["venv", "--allow-existing", "--no-project", "--python", str(target.python.path)]
    sync = ["pip", "sync", "--link-mode", "hardlink", "--compile-bytecode"]
    sync += ["--python", str(slot.python), "lock"]
    sync += [f"--reinstall-package={name}" for name in _with_changed_origin(lock, source)]

    def tick(log: str) -> None:
        progress(describe_progress(log))

    try:
        run_uv([*create, slot.folder], settings, tick=lambda _: progress("installing"))
        if source:
            cloning.clone(source, slot, progress)
        if routes:
            routed_uv.sync(sync, lock, routes, target.indexes[0], settings, tick)
        else:
            run_uv(sync, settings, tick=tick, indexes=target.indexes, files={"lock": lock})
    except UvError as error:
        if error.is_disk_full:
            eviction.discard(slot, settings, progress)
            raise TorchtrendError(
                f"torch {target.version} does not fit the disk of {settings.envs}. "
                + eviction.DISK_ADVICE
            ) from None
        raise TorchtrendError(f"torch {target.version} cannot be installed: {error}") from None


def _with_changed_origin(lock: str, source: Slot | None) -> list[str]:
    """Return the packages whose clone came from another index, which uv would not notice."""
    wanted, cloned = origins(lock), origins(source.lock() if source else "")
    return [name for name in pins(lock) if wanted.get(name) != cloned.get(name)]


def _check_imported_torch(inspection: Inspection, slot: Slot, target: Target) -> None:
    expected, actual = Version(target.version), inspection.facts.version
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
