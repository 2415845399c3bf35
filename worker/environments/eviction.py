"""Remove unused environments, and the entries of uv's cache that only they need."""

import shutil
from collections.abc import Iterable
from contextlib import suppress

from torchtrend.errors import TorchtrendError
from torchtrend.settings import Settings
from torchtrend.worker.environments.disk import format_bytes, total_bytes, used_bytes
from torchtrend.worker.environments.installer import UvError, run_uv
from torchtrend.worker.environments.layout import Layout
from torchtrend.worker.environments.model import Progress
from torchtrend.worker.environments.requirements import pins
from torchtrend.worker.environments.slots import Slot, all_slots

DISK_ADVICE = "Free some space (`torchtrend envs prune`), or set TORCHTREND_ENVS to a larger disk."

# A smaller cache is kept: it lets the next environment share NVIDIA's libraries with the others.
_CACHE_SHARE_WORTH_CLEARING = 0.05


def make_room(needed_bytes: int, subject: str, settings: Settings, progress: Progress) -> None:
    """Evict until `needed_bytes` more fit the size limit. Raise if they do not fit the disk."""
    used = _used_bytes(settings, progress)
    available = used + shutil.disk_usage(settings.envs).free
    if needed_bytes <= available:  # otherwise even evicting everything would not help
        limit = min(settings.envs_max_size, available) - needed_bytes
        if used > limit:
            with suppress(UvError):  # another process may hold uv's cache for too long
                keep_under(limit, settings, progress)
    if (free := shutil.disk_usage(settings.envs).free) < needed_bytes:
        raise TorchtrendError(
            f"{subject} does not fit the disk: it needs about {format_bytes(needed_bytes)}, "
            f"and {settings.envs} has {format_bytes(free)} free. {DISK_ADVICE}"
        )


def keep_under(limit_bytes: int, settings: Settings, progress: Progress) -> list[Slot]:
    """Evict the least recently used until the rest fits or is in use. Return those removed."""
    layout = Layout(settings.envs)
    removed: list[Slot] = []
    for slot in all_slots(layout):
        if _used_bytes(settings, progress) <= limit_bytes:
            return removed
        removed += remove([slot], settings, progress)
    if (used := _used_bytes(settings, progress)) > limit_bytes:
        in_use = total_bytes(layout.environments.glob("*"), lambda: progress("checking disk space"))
        if used - in_use > used * _CACHE_SHARE_WORTH_CLEARING:
            clear_caches(settings, progress)
    return removed


def remove(slots: Iterable[Slot], settings: Settings, progress: Progress) -> list[Slot]:
    """Remove the environments that are not in use, and return them."""
    removed = []
    for slot in slots:
        with slot.if_unused() as unused:
            if unused:
                discard(slot, settings, progress)
                removed.append(slot)
    return removed


def discard(slot: Slot, settings: Settings, progress: Progress) -> None:
    """Delete an environment and its share of uv's cache. Nobody else may be using it."""
    slot.marker_file.unlink(missing_ok=True)
    others = (other for other in all_slots(slot.layout) if other != slot)
    still_needed = {pin for other in others for pin in pins(other.lock()).items()}
    # uv forgets every version of a package at once. Other environments keep their hard links.
    if names := sorted(name for name, _ in pins(slot.lock()).items() - still_needed):
        status = f"removing {slot.name}"
        run_uv(["cache", "clean", "--", *names], settings, tick=lambda _: progress(status))
        run_uv(["cache", "prune"], settings, tick=lambda _: progress(status))  # partial downloads
    delete_folder(slot, progress)


def delete_folder(slot: Slot, progress: Progress) -> None:
    slot.marker_file.unlink(missing_ok=True)
    if slot.folder.exists():
        for package in slot.folder.glob("lib/*/site-packages/*/"):
            progress(f"removing {slot.name}")
            shutil.rmtree(package, ignore_errors=True)
        shutil.rmtree(slot.folder)


def clear_caches(settings: Settings, progress: Progress) -> None:
    """Empty uv's cache and the bytecode of existing interpreters. No environment needs either."""
    run_uv(["cache", "clean"], settings, tick=lambda _: progress("emptying uv's cache"))
    shutil.rmtree(Layout(settings.envs).bytecode, ignore_errors=True)


def _used_bytes(settings: Settings, progress: Progress) -> int:
    return used_bytes(Layout(settings.envs), lambda: progress("checking disk space"))
