"""Start a new environment as hard links to a finished one with the same torch.

Only the packages that differ are then installed and compiled. uv and Python replace files and never
write into them, so neither environment can change the other.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from torchtrend.worker.environments.locking import Target
from torchtrend.worker.environments.model import Progress
from torchtrend.worker.environments.requirements import pins
from torchtrend.worker.environments.slots import Slot, all_slots


@contextmanager
def nearest_environment(
    slot: Slot, target: Target, lock: str, progress: Progress
) -> Iterator[Slot | None]:
    """Yield the environment with most of the lock's packages, and keep it from being evicted."""
    wanted = pins(lock).items()
    candidates = [
        other
        for other in all_slots(slot.layout)
        if target.environment_name(other.lock()) == other.name and other.marker()
    ]
    best = max(candidates, key=lambda other: len(pins(other.lock()).items() & wanted), default=None)
    with ExitStack() as held:
        if best:
            held.enter_context(best.using(progress))
        yield best if best and best.marker() else None


def clone(source: Slot, slot: Slot, progress: Progress) -> None:
    """Link the source's files into a virtual environment that is still empty."""
    for package in source.folder.glob("lib/*/site-packages/*"):
        progress(f"linking the files of {source.name}")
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
