"""List the environments on disk, and prune them on request."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from torchtrend.errors import UsageError, suggest_closest
from torchtrend.model.builds import version_key
from torchtrend.settings import Settings
from torchtrend.worker.environments import eviction
from torchtrend.worker.environments.disk import Progress, Store
from torchtrend.worker.environments.slots import Slot, all_slots

State = Literal["ready", "in use", "building", "unfinished"]


@dataclass(frozen=True)
class Entry:
    name: str
    state: State
    packages: tuple[str, ...]
    last_used: datetime | None
    size_bytes: int
    own_bytes: int  # shared with no other environment, so freed with this one


@dataclass(frozen=True)
class Inventory:
    entries: list[Entry]
    used_bytes: int  # caches included


@dataclass(frozen=True)
class Pruned:
    removed: list[str]
    in_use: list[str]  # chosen for removal, but kept because they are in use
    freed_bytes: int
    used_bytes: int


def take_inventory(settings: Settings) -> Inventory:
    store = Store(settings)
    slots = sorted(all_slots(store), key=lambda slot: (version_key(_version(slot)), slot.name))
    sizes = {slot: store.file_sizes([slot.folder]) for slot in slots}
    slots_per_inode = Counter(inode for files in sizes.values() for inode in files)
    entries = [
        Entry(
            name=slot.name,
            state=_state(slot),
            packages=marker.packages if (marker := slot.marker()) else (),
            last_used=slot.last_used(),
            size_bytes=sum(files.values()),
            own_bytes=sum(size for inode, size in files.items() if slots_per_inode[inode] == 1),
        )
        for slot, files in sizes.items()
    ]
    return Inventory(entries, store.used_bytes())


def ready_versions(settings: Settings) -> set[str]:
    return {_version(slot) for slot in all_slots(Store(settings)) if slot.marker()}


def prune(
    settings: Settings,
    *,
    names: Sequence[str] = (),
    everything: bool = False,
    unused_for: timedelta | None = None,
    max_bytes: int | None = None,
    progress: Progress,
) -> Pruned:
    """Remove the chosen and the unfinished environments, then evict down to the size limit."""
    store = Store(settings, progress)
    slots = all_slots(store)
    named = {slot for name in names for slot in _slots_named(name, slots)}
    now = datetime.now(UTC)

    def is_chosen(slot: Slot) -> bool:
        last_used = slot.last_used()
        if everything or slot in named or not slot.marker() or not last_used:
            return True
        return unused_for is not None and now - last_used >= unused_for

    before = store.used_bytes()
    chosen = list(filter(is_chosen, slots))
    removed = eviction.remove(chosen)
    if everything and before:
        eviction.clear_caches(store)
    limit = settings.envs_max_size if max_bytes is None else max_bytes
    removed += eviction.keep_under(store, limit)
    after = store.used_bytes()
    return Pruned(
        removed=[slot.name for slot in removed],
        in_use=[slot.name for slot in chosen if slot not in removed],
        freed_bytes=max(0, before - after),
        used_bytes=after,
    )


def _version(slot: Slot) -> str:
    return slot.name.partition("-")[0]


def _state(slot: Slot) -> State:
    with slot.if_unused() as unused:
        if slot.marker():
            return "ready" if unused else "in use"
        return "unfinished" if unused else "building"


def _slots_named(name: str, slots: Sequence[Slot]) -> list[Slot]:
    if matches := [slot for slot in slots if name in (slot.name, _version(slot))]:
        return matches
    known = [text for slot in slots for text in (slot.name, _version(slot))]
    hint = suggest_closest(name, known)
    raise UsageError(f"There is no environment {name!r}; `torchtrend envs` lists them.{hint}")
