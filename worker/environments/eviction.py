"""Remove unused environments, and the entries of uv's cache that only they need."""

import shutil
from collections.abc import Iterable
from contextlib import suppress

from torchtrend.errors import TorchtrendError
from torchtrend.worker.environments.disk import Store, format_bytes
from torchtrend.worker.environments.installer import UvError, run_uv
from torchtrend.worker.environments.requirements import pins
from torchtrend.worker.environments.slots import Slot, all_slots

DISK_ADVICE = "Free some space (`torchtrend envs prune`), or set TORCHTREND_ENVS to a larger disk."

# A smaller cache is kept: it lets the next environment share NVIDIA's libraries with the others.
_CACHE_SHARE_WORTH_CLEARING = 0.05


def make_room(store: Store, needed_bytes: int, subject: str) -> None:
    """Evict until `needed_bytes` more fit the size limit. Raise if they do not fit the disk."""
    settings, used = store.settings, store.used_bytes()
    available = used + shutil.disk_usage(settings.envs).free
    if needed_bytes <= available:  # otherwise even evicting everything would not help
        limit = min(settings.envs_max_size, available) - needed_bytes
        if used > limit:
            with suppress(UvError):  # another process may hold uv's cache for too long
                keep_under(store, limit)
    if (free := shutil.disk_usage(settings.envs).free) < needed_bytes:
        raise TorchtrendError(
            f"{subject} does not fit the disk: it needs about {format_bytes(needed_bytes)}, "
            f"and {settings.envs} has {format_bytes(free)} free. {DISK_ADVICE}"
        )


def keep_under(store: Store, limit_bytes: int) -> list[Slot]:
    """Evict the least recently used until the rest fits or is in use. Return those removed."""
    removed: list[Slot] = []
    for slot in all_slots(store):
        if store.used_bytes() <= limit_bytes:
            return removed
        removed += remove([slot])
    if (used := store.used_bytes()) > limit_bytes:
        in_use = sum(store.file_sizes(store.environments.glob("*")).values())
        if used - in_use > used * _CACHE_SHARE_WORTH_CLEARING:
            clear_caches(store)
    return removed


def remove(slots: Iterable[Slot]) -> list[Slot]:
    """Remove the environments that are not in use, and return them."""
    removed = []
    for slot in slots:
        with slot.if_unused() as unused:
            if unused:
                discard(slot)
                removed.append(slot)
    return removed


def discard(slot: Slot) -> None:
    """Delete an environment and its share of uv's cache. Nobody else may be using it."""
    slot.marker_file.unlink(missing_ok=True)
    others = (other for other in all_slots(slot.store) if other != slot)
    still_needed = {pin for other in others for pin in pins(other.lock()).items()}
    # uv forgets every version of a package at once. Other environments keep their hard links.
    if names := sorted(name for name, _ in pins(slot.lock()).items() - still_needed):
        status = f"removing {slot.name}"
        run_uv(slot.store, ["cache", "clean", "--", *names], status)
        run_uv(slot.store, ["cache", "prune"], status)  # partial downloads
    delete_folder(slot)


def delete_folder(slot: Slot) -> None:
    slot.marker_file.unlink(missing_ok=True)
    if slot.folder.exists():
        for package in slot.folder.glob("lib/*/site-packages/*/"):
            slot.store.progress(f"removing {slot.name}")
            shutil.rmtree(package, ignore_errors=True)
        shutil.rmtree(slot.folder)


def clear_caches(store: Store) -> None:
    """Empty uv's cache, and drop bytecode and wheels. No environment needs any of them."""
    run_uv(store, ["cache", "clean"], "emptying uv's cache")
    for folder in (store.bytecode, store.builds):
        shutil.rmtree(folder, ignore_errors=True)
