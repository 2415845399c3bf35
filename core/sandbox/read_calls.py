"""Handlers of the calls that ask about a path or enter it. Most of these can proceed unchanged."""

import ctypes
import errno
import os
import stat
import struct

from torchtrend.sandbox import kernel
from torchtrend.sandbox.caller import PROCEED, Answer, Caller, Handler, from_cwd, restart_with_path
from torchtrend.sandbox.kernel import AT_FDCWD, AT_SYMLINK_NOFOLLOW
from torchtrend.sandbox.syscall_filter import syscall_number

# The sizes of the kernel's structures, and where they hold the time of the last change.
STAT_BYTES = {"x86_64": 144, "aarch64": 128}
STATX_BYTES, STATFS_BYTES = 256, 120
STAT_MTIME_OFFSET, STATX_MTIME_OFFSET = 88, 112
IN_DONT_FOLLOW = 0x02000000


def handlers() -> dict[str, Handler]:
    cwd, no_follow = AT_FDCWD, AT_SYMLINK_NOFOLLOW
    return {
        "newfstatat": lambda caller, *arguments: _stat(caller, *arguments[:4]),
        "stat": lambda caller, path, buffer, *_: _stat(caller, cwd, path, buffer, 0),
        "lstat": lambda caller, path, buffer, *_: _stat(caller, cwd, path, buffer, no_follow),
        "statx": lambda caller, folder, path, flags, mask, buffer, *_: _stat(
            caller, folder, path, buffer, flags, statx_mask=mask
        ),
        "statfs": _statfs,
        "faccessat2": _access,
        "faccessat": lambda caller, *arguments: _access(caller, *arguments[:3], 0),
        "access": lambda caller, path, how, *_: _access(caller, cwd, path, how, 0),
        "readlinkat": _readlink,
        "readlink": from_cwd(_readlink),
        "getcwd": _getcwd,
        "chdir": _chdir,
        "inotify_add_watch": _add_watch,
    }


def _stat(
    caller: Caller, folder: int, path: int, buffer: int, flags: int, statx_mask: int | None = None
) -> Answer:
    place = caller.read_place(folder, path, follow=not flags & AT_SYMLINK_NOFOLLOW)
    changed_at = caller.view.changed_at(place)
    caller.note_lookup(place)
    if place.direct and not changed_at:
        return PROCEED
    host = os.fsencode(place.host_path())
    if statx_mask is None:
        status = ctypes.create_string_buffer(STAT_BYTES[os.uname().machine])
        kernel.call("syscall", syscall_number("newfstatat"), AT_FDCWD, host, status, flags)
    else:
        status = ctypes.create_string_buffer(STATX_BYTES)
        kernel.call("syscall", syscall_number("statx"), AT_FDCWD, host, flags, statx_mask, status)
    if changed_at:  # Python's imports notice new modules by the time of their folder
        offset = STAT_MTIME_OFFSET if statx_mask is None else STATX_MTIME_OFFSET
        struct.pack_into("qq", status, offset, *divmod(changed_at, 10**9))
    caller.write(buffer, status.raw)
    return 0


def _statfs(caller: Caller, path: int, buffer: int, *_: int) -> Answer:
    if (place := caller.read_place(AT_FDCWD, path, follow=True)).direct:
        return PROCEED
    status = ctypes.create_string_buffer(STATFS_BYTES)
    kernel.call("syscall", syscall_number("statfs"), os.fsencode(place.host_path()), status)
    caller.write(buffer, status.raw)
    return 0


def _access(caller: Caller, folder: int, path: int, how: int, flags: int, *_: int) -> Answer:
    place = caller.read_place_with_flags(folder, path, flags)
    caller.note_lookup(place)
    if place.direct and not how & os.W_OK:
        return PROCEED
    mode = os.lstat(place.host_path()).st_mode
    if not caller.view.is_private(place) and mode & stat.S_IWUSR:
        how &= ~os.W_OK  # the private copy can be written, whoever owns the real file
    return 0 if stat.S_ISLNK(mode) or os.access(place.host_path(), how & 7) else -errno.EACCES


def _readlink(caller: Caller, folder: int, path: int, buffer: int, size: int, *_: int) -> Answer:
    if not (text := caller.read_string(path)):  # the descriptor itself is the link
        return PROCEED
    if (place := caller.resolve(folder, text, follow=False)).direct:
        return PROCEED
    return caller.write(buffer, os.readlink(os.fsencode(place.host_path()))[: kernel.signed(size)])


def _getcwd(caller: Caller, buffer: int, size: int, *_: int) -> Answer:
    if (place := caller.place_of(AT_FDCWD, is_folder=True)).direct:
        return PROCEED
    path = os.fsencode(place.path or "/") + b"\0"
    return caller.write(buffer, path) if len(path) <= size else -errno.ERANGE


def _chdir(caller: Caller, path: int, *_: int) -> Answer:
    place = caller.read_place(AT_FDCWD, path, follow=True)
    return PROCEED if place.direct else restart_with_path(0, place.host_path())


def _add_watch(caller: Caller, _inotify: int, path: int, events: int, *_: int) -> Answer:
    place = caller.read_place(AT_FDCWD, path, follow=not events & IN_DONT_FOLLOW)
    return PROCEED if place.direct else restart_with_path(1, place.host_path())
