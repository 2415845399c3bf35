"""Handlers of the calls that open a file. A real file is copied before it is opened for writing."""

import errno
import os
import stat
from fnmatch import fnmatchcase
from functools import partial

from torchtrend.sandbox import kernel
from torchtrend.sandbox.caller import (
    PROCEED,
    Answer,
    BlockingOpen,
    Caller,
    Handler,
    OpenFile,
    RefusedError,
    from_cwd,
)
from torchtrend.sandbox.kernel import AT_FDCWD
from torchtrend.sandbox.landlock import WRITABLE_DEVICES
from torchtrend.sandbox.shortcut import Shortcut
from torchtrend.sandbox.view import Place, path_and_parents

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
EXCLUSIVE_FLAGS = os.O_CREAT | os.O_EXCL
# These types of file cannot be opened for writing, outside the sandbox either. 0 is no file.
ERRNO_BY_TYPE = {0: errno.ENOENT, stat.S_IFDIR: errno.EISDIR, stat.S_IFLNK: errno.ELOOP}


def handlers(shortcut: Shortcut) -> dict[str, Handler]:
    openat, creat_flags = partial(_open, shortcut), os.O_CREAT | os.O_WRONLY | os.O_TRUNC
    return {
        "openat": openat,
        "open": from_cwd(openat),
        "creat": lambda caller, path, mode, *_: openat(caller, AT_FDCWD, path, creat_flags, mode),
    }


def _open(
    shortcut: Shortcut, caller: Caller, folder: int, address: int, flags: int, mode: int, *_: int
) -> Answer:
    path, view = caller.read_string(address), caller.view
    only_reads = flags & os.O_PATH or not flags & (WRITE_FLAGS | os.O_CREAT)
    if only_reads and shortcut.covers(path):
        return PROCEED
    is_exclusive = flags & EXCLUSIVE_FLAGS == EXCLUSIVE_FLAGS
    place = caller.resolve(folder, path, follow=not flags & os.O_NOFOLLOW and not is_exclusive)
    flags = kernel.signed(flags)
    if only_reads:
        caller.note_lookup(place)
        return _open_to_read(caller, place, flags)
    if place.is_in_proc() or (place.direct and view.is_private(place)):
        return PROCEED
    if flags & os.O_TMPFILE == os.O_TMPFILE and stat.S_ISDIR(place.mode()):
        return _open_host(view.private_folder(place.path), flags, caller.apply_umask(mode))
    file_type = stat.S_IFMT(place.mode())
    if file_type and is_exclusive:
        kernel.fail(errno.EEXIST)
    if not file_type and flags & os.O_CREAT:
        if path.endswith("/"):
            kernel.fail(errno.EISDIR)
        caller.note_write(place)
        with view.new_entry(place) as host:
            return _open_host(host, flags, caller.apply_umask(mode))
    if file_type in ERRNO_BY_TYPE:
        kernel.fail(ERRNO_BY_TYPE[file_type])
    if flags & WRITE_FLAGS:
        return _open_to_write(caller, place, file_type, flags)
    return _open_to_read(caller, place, flags)


def _open_to_read(caller: Caller, place: Place, flags: int) -> Answer:
    if place.direct:
        return PROCEED
    if caller.journal and stat.S_ISREG(place.mode()):
        caller.journal.note_read(place.path)
    if flags & os.O_PATH:  # the kernel cannot pass such a descriptor to another process
        if stat.S_ISLNK(place.mode()):
            kernel.fail(errno.ENOTSUP)
        flags = flags & (os.O_CLOEXEC | os.O_DIRECTORY) | os.O_NONBLOCK
    return _open_existing(place, flags)


def _open_to_write(caller: Caller, place: Place, file_type: int, flags: int) -> Answer:
    if caller.view.is_private(place):
        return _open_existing(place, flags)
    if file_type == stat.S_IFREG and not place.path.startswith(("/proc/", "/sys/")):
        caller.note_write(place)
        return _open_host(caller.view.make_private(place, empty=bool(flags & os.O_TRUNC)), flags)
    paths = path_and_parents(place.host_path())
    if any(fnmatchcase(path, device) for path in paths for device in WRITABLE_DEVICES):
        return PROCEED if place.direct else _open_host(place.host_path(), flags | os.O_NOCTTY)
    raise RefusedError(errno.EACCES, f"write to {place.path}")


def _open_existing(place: Place, flags: int) -> Answer:
    open_file = partial(_open_host, place.host_path(), flags & ~os.O_CREAT)
    return BlockingOpen(open_file) if stat.S_ISFIFO(place.mode()) else open_file()


def _open_host(host: str, flags: int, mode: int = 0) -> OpenFile:
    return OpenFile(os.open(host, flags, mode), flags)
