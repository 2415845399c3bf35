"""Handlers of the calls that create, remove, move or alter a file. They act on the view."""

import errno
import os
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from torchtrend.sandbox import kernel
from torchtrend.sandbox.caller import PROCEED, Answer, Caller, Handler, RefusedError, from_cwd
from torchtrend.sandbox.disk import FULL_DISK, is_full
from torchtrend.sandbox.kernel import AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW
from torchtrend.sandbox.plan import Refusal

AT_REMOVEDIR, RENAME_NOREPLACE = 0x200, 1


def handlers(report_refusal: Callable[[Refusal], None]) -> dict[str, Handler]:
    cwd, unlink = AT_FDCWD, partial(_unlink, report_refusal)
    return {
        "mkdirat": _mkdir,
        "mkdir": from_cwd(_mkdir),
        "mknodat": _mknod,
        "mknod": from_cwd(_mknod),
        "symlinkat": _symlink,
        "symlink": lambda caller, target, path, *_: _symlink(caller, target, cwd, path),
        "linkat": _link,
        "link": lambda caller, old, new, *_: _link(caller, cwd, old, cwd, new, 0),
        "unlinkat": lambda caller, *arguments: unlink(caller, *arguments[:3]),
        "unlink": lambda caller, path, *_: unlink(caller, cwd, path, 0),
        "rmdir": lambda caller, path, *_: unlink(caller, cwd, path, AT_REMOVEDIR),
        "renameat2": _rename,
        "renameat": lambda caller, *arguments: _rename(caller, *arguments[:4], 0),
        "rename": lambda caller, old, new, *_: _rename(caller, cwd, old, cwd, new, 0),
        "truncate": _truncate,
        "fchmodat": _chmod,
        "chmod": lambda caller, path, mode, *_: _chmod(caller, cwd, path, mode),
        "fchmod": lambda caller, file, mode, *_: _chmod(caller, file, None, mode),
        "fchownat": _chown,
        "chown": lambda caller, *arguments: _chown(caller, cwd, *arguments[:3], 0),
        "lchown": lambda caller, path, user, group, *_: _chown(
            caller, cwd, path, user, group, AT_SYMLINK_NOFOLLOW
        ),
        "fchown": lambda caller, file, user, group, *_: _chown(caller, file, None, user, group, 0),
        "utimensat": _utimens,
        "futimesat": _utimes,
        "utimes": from_cwd(_utimes),
        "utime": _utime,
    }


@contextmanager
def _new_entry(caller: Caller, folder: int, path: int) -> Iterator[str]:
    """Yield the host path at which to create a file that must not exist yet."""
    place = caller.read_place(folder, path, follow=False)
    if place.mode():
        kernel.fail(errno.EEXIST)
    with caller.view.new_entry(place) as host:
        yield host
    if not os.path.isdir(host) or os.path.islink(host):
        caller.note_write(place)


def _mkdir(caller: Caller, folder: int, path: int, mode: int, *_: int) -> Answer:
    with _new_entry(caller, folder, path) as host:
        os.mkdir(host, caller.apply_umask(mode))
    return 0


def _mknod(caller: Caller, folder: int, path: int, mode: int, *_: int) -> Answer:
    with _new_entry(caller, folder, path) as host:
        if stat.S_IFMT(mode & 0xFFFF) in (stat.S_IFCHR, stat.S_IFBLK):
            attempt = f"make the device {caller.read_string(path)}"
            raise RefusedError(errno.EPERM, attempt)
        os.mknod(host, caller.apply_umask(mode))
    return 0


def _symlink(caller: Caller, target: int, folder: int, path: int, *_: int) -> Answer:
    with _new_entry(caller, folder, path) as host:
        os.symlink(caller.read_string(target), host)
    return 0


def _link(
    caller: Caller, old_folder: int, old: int, new_folder: int, new: int, flags: int, *_: int
) -> Answer:
    if not flags & AT_SYMLINK_FOLLOW:
        flags |= AT_SYMLINK_NOFOLLOW
    source = caller.read_place_with_flags(old_folder, old, flags)
    if stat.S_ISDIR(source.mode()):
        kernel.fail(errno.EPERM)
    with _new_entry(caller, new_folder, new) as host:
        has_no_path = source.is_in_proc()  # such as a file from O_TMPFILE
        original = source.host_path() if has_no_path else caller.view.make_private(source)
        names = AT_FDCWD, os.fsencode(original), AT_FDCWD, os.fsencode(host)
        kernel.call("linkat", *names, AT_SYMLINK_FOLLOW if has_no_path else 0)
    return 0


def _unlink(
    report_refusal: Callable[[Refusal], None], caller: Caller, folder: int, path: int, flags: int
) -> Answer:
    place = caller.read_place(folder, path, follow=False)
    is_folder = stat.S_ISDIR(os.lstat(host := place.host_path()).st_mode)
    if is_folder != bool(flags & AT_REMOVEDIR):
        kernel.fail(errno.EISDIR if is_folder else errno.ENOTDIR)
    # A program that deletes its half-written file also deletes the evidence of the full disk.
    if caller.view.is_private(place) and not is_folder and is_full(os.path.dirname(host)):
        report_refusal(FULL_DISK)
    caller.view.remove(place)
    return 0


def _rename(
    caller: Caller, old_folder: int, old: int, new_folder: int, new: int, flags: int, *_: int
) -> Answer:
    source = caller.read_place(old_folder, old, follow=False)
    target = caller.read_place(new_folder, new, follow=False)
    if kernel.signed(flags) & ~RENAME_NOREPLACE:  # as on a file system without the other flags
        kernel.fail(errno.EINVAL)
    if flags & RENAME_NOREPLACE and source.mode() and target.mode():
        kernel.fail(errno.EEXIST)
    caller.view.rename(source, target)
    caller.note_write(target, renamed_from=source.path)
    return 0


def _truncate(caller: Caller, path: int, size: int, *_: int) -> Answer:
    place = caller.read_place(AT_FDCWD, path, follow=True)
    if place.is_in_proc():
        return PROCEED
    if size >= 2**63 or not stat.S_ISREG(os.lstat(place.host_path()).st_mode):
        kernel.fail(errno.EINVAL)
    os.truncate(caller.view.make_private(place, empty=not size), size)
    return 0


def _chmod(caller: Caller, file: int, path: int | None, mode: int, *_: int) -> Answer:
    return _change_metadata(caller, file, path, 0, partial(os.chmod, mode=mode & 0o7777))


def _chown(
    caller: Caller, file: int, path: int | None, user: int, group: int, flags: int, *_: int
) -> Answer:
    def set_owner(host: str) -> None:
        try:
            os.lchown(host, user & 0xFFFFFFFF, group & 0xFFFFFFFF)
        except OSError as error:
            if error.errno != errno.EINVAL:  # a user namespace maps only the primary group
                raise

    return _change_metadata(caller, file, path, flags, set_owner)


def _utime(caller: Caller, path: int, address: int, *_: int) -> Answer:
    seconds = caller.read_struct("2q", address) if address else None
    return _set_times(caller, AT_FDCWD, path, seconds and (seconds[0], 0, seconds[1], 0), 0)


def _utimes(caller: Caller, file: int, path: int, address: int, *_: int) -> Answer:
    times = caller.read_struct("4q", address) if address else None  # with microseconds
    times = times and (times[0], times[1] % 10**6 * 1000, times[2], times[3] % 10**6 * 1000)
    return _set_times(caller, file, path, times, 0)


def _utimens(caller: Caller, file: int, path: int, address: int, flags: int, *_: int) -> Answer:
    times = caller.read_struct("4q", address) if address else None
    return _set_times(caller, file, path, times, flags)


def _set_times(
    caller: Caller, file: int, path: int, times: tuple[int, ...] | None, flags: int
) -> Answer:
    """Set the times of access and of change, each in seconds and nanoseconds. None means now."""

    def set_times(host: str) -> None:
        packed = struct.pack("4q", *times) if times else None
        kernel.call("utimensat", AT_FDCWD, os.fsencode(host), packed, AT_SYMLINK_NOFOLLOW)

    return _change_metadata(caller, file, path or None, flags, set_times)


def _change_metadata(
    caller: Caller, file: int, path: int | None, flags: int, change: Callable[[str], None]
) -> Answer:
    """Apply `change` to a file's private copy. A real folder or device is left as it is."""
    place = (
        caller.place_of(file) if path is None else caller.read_place_with_flags(file, path, flags)
    )
    if place.is_in_proc():
        return PROCEED
    mode = os.lstat(place.host_path()).st_mode
    if caller.view.is_private(place) or stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        change(caller.view.make_private(place))
    return 0
