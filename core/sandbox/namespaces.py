"""Linux namespaces in which every mount is read-only, and the only network is a new loopback."""

import fcntl
import os
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress

from torchtrend.sandbox import kernel

NEW_MOUNTS, NEW_IPC, NEW_USERS, NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
MOUNT_SETATTR, AT_RECURSIVE, READ_ONLY = 442, 0x8000, 0x1
SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1


def enter(writable: Sequence[str], network: bool) -> None:
    """Move this process into new namespaces. They end with the last process in them."""
    _unshare(NEW_MOUNTS | NEW_IPC | (0 if network else NEW_NETWORK))
    kernel.call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)  # the host sees no change
    for folder in map(os.fsencode, writable):
        kernel.call("mount", folder, folder, None, MS_BIND, None)
    _change_mount("/", AT_RECURSIVE, add=READ_ONLY)
    for path in [*writable, "/proc"]:
        _change_mount(path, 0, remove=READ_ONLY)
    if not network:
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _unshare(flags: int) -> None:
    """Create the namespaces, inside a new user namespace if we lack the privilege for them."""
    with suppress(PermissionError):
        kernel.call("unshare", flags)
        return
    user, group = os.getuid(), os.getgid()
    kernel.call("unshare", NEW_USERS | flags)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _change_mount(path: str, flags: int, add: int = 0, remove: int = 0) -> None:
    change = struct.pack("QQQQ", add, remove, 0, 0)
    target = kernel.AT_FDCWD, os.fsencode(path)
    kernel.call("syscall", MOUNT_SETATTR, *target, flags, change, len(change))
