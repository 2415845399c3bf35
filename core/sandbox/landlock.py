"""Landlock, which lets an unprivileged process forbid writes to itself and to its children."""

import glob
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from torchtrend.sandbox import kernel

# Writing to these stores nothing. They are terminals, sinks, and the GPUs of several vendors.
WRITABLE_DEVICES = tuple(
    f"/dev/{name}"
    for name in (
        *("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts"),
        *("nvidia*", "gdrdrv", "dxg", "dri", "kfd", "accel", "infiniband"),
    )
)

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION, PATH_BENEATH, SCOPE_SIGNAL = 1, 1, 2
WRITE_FILE, REMOVE_AND_MAKE, REFER, TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000
FIRST_VERSION_BY_RIGHT = {WRITE_FILE: 1, REMOVE_AND_MAKE: 1, REFER: 2, TRUNCATE: 3}
FIRST_VERSION_WITH_SCOPES = 6


def version() -> int:
    """Return the version of this kernel's Landlock, or 0 if it has none."""
    with suppress(OSError):
        return kernel.call("syscall", CREATE_RULESET, None, 0, ASK_VERSION)
    return 0


def refuse_writes(writable: Iterable[str]) -> None:
    """Refuse all writes but those below `writable`, to devices, and to the files of /proc."""
    rights = sum(right for right, since in FIRST_VERSION_BY_RIGHT.items() if since <= version())
    devices = [path for pattern in WRITABLE_DEVICES for path in glob.glob(pattern)]
    with _enforced_ruleset(struct.pack("Q", rights)) as ruleset:
        for folder in writable:
            _allow(ruleset, folder, rights)
        for path in [*devices, "/proc"]:
            _allow(ruleset, path, rights & (WRITE_FILE | TRUNCATE))


def refuse_signals() -> None:
    """Refuse signals to processes outside the sandbox, as from a launch script's `pkill python`."""
    if version() >= FIRST_VERSION_WITH_SCOPES:
        with _enforced_ruleset(struct.pack("QQQ", 0, 0, SCOPE_SIGNAL)):
            pass


@contextmanager
def _enforced_ruleset(attributes: bytes) -> Iterator[int]:
    """Yield a new ruleset to add rules to, and then enforce it on this process."""
    ruleset = kernel.call("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    yield ruleset
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    kernel.call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    file = os.open(path, os.O_PATH)
    kernel.call("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, file), 0)
    os.close(file)
