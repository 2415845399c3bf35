"""The device that a process measures on, and the cores and memory that go with it."""

import os
import platform
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import psutil

from torchtrend.errors import UsageError
from torchtrend.model.options import Options, card_numbers, check_device, device_type
from torchtrend.model.testbeds import Testbed
from torchtrend.worker.gpu import Card, NoDeviceError

CPUS = Path("/sys/devices/system/cpu")
MEMORY_RESERVE_BYTES = 2**30  # a case is ended before the kernel has to choose a victim
USABLE_MEMORY_SHARE = 0.7  # of what is free, for processes that run side by side


@dataclass(frozen=True)
class Machine:
    device: str
    cards: tuple[Card, ...]  # that measured code sees. With no --device, a program sees all
    cores: list[int]  # ours to use, the best for timing first
    is_whole_host: bool = False  # so no other card's worker may measure meanwhile

    @classmethod
    def open(cls, device: str) -> "Machine":
        check_device(device)
        cores = _cores()
        if device_type(device) == "cpu":
            return cls(device, (), cores)
        card, numbers = Card(device), card_numbers(device)
        cards = card, *(map(_any_card, numbers[1:]) if numbers else visible_cards()[1:])
        # The workers of a host's cards share out its cores, and so can measure at the same time.
        indexes = {each.index for each in cards}
        cores = [core for n, core in enumerate(cores) if n % card.count in indexes] or cores
        # In a container each card is the only one. Its worker starts at a core of its own instead.
        first = card.number_on_host % len(cores) if card.count == 1 else 0
        return cls(device, cards, sorted(cores[first:] + cores[:first], key=_is_sibling))

    @property
    def card(self) -> Card | None:
        """The card that workloads run on."""
        return self.cards[0] if device_type(self.device) == "cuda" else None

    def for_workloads(self, options: Options) -> "Machine":
        """Return what workloads may use: one card at most, and our share of the cores."""
        cores = _cores() if options.threads > len(self.cores) else self.cores
        cards = [_any_card(number) for number in card_numbers(options.device)] or self.cards
        return Machine(options.device, (cards[0],) if options.device_type == "cuda" else (), cores)

    def for_programs(self, options: Options) -> "Machine":
        """Return what a program may use: all our cards, and every core, as its loader needs."""
        cards = self.cards or (visible_cards() if options.plain.cards else ())
        return Machine(self.device, cards, _cores(), is_whole_host=True)

    def testbed(self, threads: int) -> Testbed:
        if threads > len(self.cores):
            raise UsageError(
                f"{threads} threads need as many cores, and {self.device} has {len(self.cores)}. "
                "Choose a smaller --threads."
            )
        return Testbed(cpu_model(), threads, *_gpu_and_driver(self.cards[:1]))

    def offer(self, threads: int) -> Testbed:
        """Return our testbed with that of a plain run. `Testbed.for_run` chooses from them."""
        gpu, driver = _gpu_and_driver(self.cards or visible_cards())
        plain = Testbed(cpu_model(), plain_threads(), gpu, driver, own_threads=True)
        return replace(self.testbed(threads), programs=plain)

    @cached_property
    def physical_cores(self) -> int:
        return sum(not _is_sibling(core) for core in self.cores)

    @property
    def default_pool(self) -> str:
        model = _gpu_and_driver(self.cards)[0] or cpu_model()
        return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", "", model.lower())))[:100]

    def near(self, core: int) -> list[int]:
        """Return our cores on that core's NUMA node, whose memory is local to it."""
        node = _node(core)
        return [other for other in self.cores if _node(other) == node]


def visible_cards() -> tuple[Card, ...]:
    """Return the cards that a process sees if it is started as this one was."""
    cards: list[Card] = []
    with suppress(NoDeviceError):
        while True:
            cards.append(_any_card(len(cards)))
    return tuple(cards)


def _any_card(number: int) -> Card:
    return Card(f"cuda:{number}", any_mode=True)


def plain_threads() -> int:
    """Return the threads that torch takes in a process that is started as this one was."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    physical = sum(not _is_sibling(core) for core in _cores())
    return int(setting) if setting.isdecimal() and int(setting) else max(1, physical)


def _gpu_and_driver(cards: Sequence[Card]) -> tuple[str | None, str | None]:
    counts = Counter(card.name for card in cards)
    names = [name if count == 1 else f"{count} x {name}" for name, count in counts.items()]
    return (" and ".join(names), cards[0].driver) if cards else (None, None)


def cpu_model() -> str:
    """Return the CPU's name and model numbers. A virtual machine's name may span generations."""
    fields: dict[str, str] = {}
    with suppress(OSError):
        fields = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M))
    name = " ".join(fields.get("model name", platform.machine()).split())
    keys = [key for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in fields]
    numbers = ", ".join(f"{key.split()[-1]} {fields[key]}" for key in keys)
    return f"{name} ({numbers})" if numbers else name


@contextmanager
def on_cores(cores: Sequence[int]) -> Iterator[None]:
    """Keep the calling thread on those cores, where the system allows it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def available_bytes() -> int:
    """Return the memory that can still be taken, within this process's control group too."""
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in ("", "memory"):
                root = Path("/sys/fs/cgroup", controller)
                for folder in (root / group.lstrip("/"), root):
                    available = min(available, _room_in(folder, bool(controller)) or available)
    return available


def _room_in(group: Path, version_1: bool) -> int | None:
    limit, used = ("memory.limit_in_bytes", "total_rss") if version_1 else ("memory.max", "anon")
    with suppress(OSError, ValueError, KeyError):  # no such group, or its limit is "max"
        stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return max(1, int((group / limit).read_text()) - int(stat[used]))
    return None


def _cores() -> list[int]:
    """Return our cores: physical ones before siblings, and core 0, with its interrupts, last."""
    if not hasattr(os, "sched_getaffinity"):
        return list(range(os.cpu_count() or 1))
    return sorted(os.sched_getaffinity(0), key=lambda core: (_is_sibling(core), -core))


def _is_sibling(core: int) -> bool:
    with suppress(OSError):
        siblings = (CPUS / f"cpu{core}/topology/thread_siblings_list").read_text()
        return int(re.split("[,-]", siblings)[0]) != core
    return False


def _node(core: int) -> list[str]:
    return [path.name for path in (CPUS / f"cpu{core}").glob("node*")]
