"""The messages between a sandbox's supervisor and the process that started it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

SHARED_MEMORY = "/dev/shm"


class Plan(NamedTuple):
    """A command, and what it may touch. Paths are absolute and hold no links."""

    command: list[str]
    variables: dict[str, str]
    directory: str | None = None  # None for the current one
    cores: Sequence[int] = ()  # empty for all
    network: bool = False
    writable: Sequence[str] = ()  # scratch folders in which files are written in place
    unlisted: Sequence[str] = ()  # hidden from listings, so that `rm -r /tmp/*` spares them
    # The file or folder that the command finds at a path, or None for nothing. Applied in order.
    replaced: Sequence[tuple[str, str | None]] = ()
    packages: Sequence[str] = ()  # folders that count as installed, wherever they lie
    reports_reusable: bool = False


class Setup(NamedTuple):
    """How one supervisor is to confine its command."""

    folder: str  # the scratch folder
    shared_memory: str | None  # a second scratch folder, in /dev/shm
    confined: bool
    namespaces: bool


class Protection(NamedTuple):
    """The means by which the kernel refuses writes."""

    landlock: bool
    namespaces: bool


class Refusal(NamedTuple):
    """Something that the command tried, and that would have worked outside the sandbox."""

    kind: Literal["network", "file", "disk"]
    attempt: str  # for display only, after the words "It tried to"


class ReusableFile(NamedTuple):
    """A download or a file of compiled code, which later runs should not have to make again."""

    path: str  # where the command sees it
    copy: str  # where it really is
    kind: Literal["compiled", "from a hub", "downloaded"]
    missed_at: float  # when the command first missed it, on the monotonic clock
    written_at: float
