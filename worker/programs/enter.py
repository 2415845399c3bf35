"""The script that becomes a program. It takes its request as JSON on standard input.

Where asked, it first lays an overlay over the host's folders, in a mount namespace of its own. The
program then sees every file in its usual place, and whatever it writes goes to a scratch folder.
It imports only the standard library, so that it starts at once and with one thread.
"""

import ctypes
import errno
import json
import os
import re
import shutil
import signal
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
SYSTEM = ("proc", "sys", "dev", "run", "boot", "etc", "usr")  # no program keeps its work there
PR_SET_PDEATHSIG, NOT_FOUND = 1, 127

_libc = ctypes.CDLL(None, use_errno=True)


def main(request: dict[str, Any]) -> None:
    top = Path(request["top"])
    if overlay := request["overlay"]:
        _cover(top, Path(overlay["scratch"]), list(map(Path, overlay["shared"])))
    if checkout := request["checkout"]:
        _switch(top, Path(checkout["folder"]), checkout["changed"])
    _libc.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))  # a new user namespace may have cleared it
    os.chdir(top)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if request["cores"]:
        os.sched_setaffinity(0, request["cores"])
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # out of memory, the program goes first
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # which Python ignores
    if command := request["command"]:
        os.kill(os.getpid(), signal.SIGSTOP)  # its clock starts when the worker lets it go on
        try:
            os.execvpe(command[0], command, request["variables"])
        except OSError as error:
            if error.errno == errno.ENOEXEC:  # a script with no #! line, which a shell would run
                os.execve("/bin/sh", ["sh", *command], request["variables"])
            print(f"{command[0]}: {error.strerror}", file=sys.stderr)
            sys.exit(NOT_FOUND)


def _cover(project: Path, scratch: Path, shared: list[Path]) -> None:
    """The project must be covered. Any other folder is where the kernel allows it."""
    privileged = _unshare()
    tops = [one for one in Path("/").iterdir() if one.name not in SYSTEM and not one.is_symlink()]
    tops = list(filter(Path.is_dir, tops))
    # An overlay hides what is mounted below it, so that is mounted again.
    mounts = [one for one in _mount_points() if any(map(one.is_relative_to, [*tops, project]))]
    places = {place: _hold(place) for place in sorted({*tops, *mounts, *shared, project})}
    base = _hold(scratch)
    for number, (place, real) in enumerate(places.items()):
        if real is None:
            continue
        if place == project:
            _overlay(real, place, f"{base}/{number}", privileged)
            continue
        if not any(map(place.is_relative_to, shared)):
            with suppress(OSError):
                _overlay(real, place, f"{base}/{number}", privileged)
                continue
        with suppress(OSError):
            _mount(real, place, MS_BIND | MS_REC)


def _overlay(real: str, place: Path, scratch: str, privileged: bool) -> None:
    upper, work = Path(f"{scratch}-upper"), Path(f"{scratch}-work")
    upper.mkdir()
    work.mkdir()
    shutil.copymode(real, upper)
    option = "redirect_dir=on" if privileged else "userxattr"
    _mount("overlay", place, 0, f"lowerdir={real},upperdir={upper},workdir={work},{option}")


def _unshare() -> bool:
    """Whether it took no user namespace."""
    user, group = os.getuid(), os.getgid()
    if not (privileged := _libc.unshare(CLONE_NEWNS) == 0):
        _check(_libc.unshare(CLONE_NEWUSER | CLONE_NEWNS), "unshare")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("none", Path("/"), MS_REC | MS_PRIVATE)  # nothing that follows reaches the host
    return bool(privileged)


def _mount_points() -> list[Path]:
    fields = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    plain = (re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), one) for one in fields)
    return [Path(os.fsdecode(one)) for one in plain]


def _hold(place: Path) -> str | None:
    """A path that still leads to the real thing once something is mounted over it."""
    with suppress(OSError):
        return f"/proc/self/fd/{os.open(place, os.O_PATH)}"
    return None


def _mount(source: str, target: Path, flags: int, options: str = "") -> None:
    kind, mode = b"overlay" if options else None, ctypes.c_ulong(flags)
    _check(_libc.mount(source.encode(), bytes(target), kind, mode, options.encode()), "mount")


def _check(status: int, call: str) -> None:
    if status:
        raise OSError(ctypes.get_errno(), f"{call}: {os.strerror(ctypes.get_errno())}")


def _switch(top: Path, checkout: Path, changed: list[str]) -> None:
    """Give our copy of the project the files of another commit."""
    for name in changed:
        for folder in reversed(Path(name).parents[:-1]):
            _unlink_folder(top / folder)
        if (top / name).is_symlink() or (top / name).is_file():
            (top / name).unlink()
    for name in changed:
        source, target = checkout / name, top / name
        if source.is_symlink() or source.is_file():
            shutil.rmtree(target, ignore_errors=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target, follow_symlinks=False)
        if source.is_file() and not source.is_symlink() and source.suffix == ".py":
            # Bytecode is trusted by its source's size and time, which two commits could share.
            os.utime(target, (0, zlib.crc32(source.read_bytes()) // 4))


def _unlink_folder(folder: Path) -> None:
    """A link to a folder becomes a folder of links, so that no change reaches the real one."""
    if folder.is_symlink():
        real = folder.resolve()
        folder.unlink()
        folder.mkdir()
        for entry in real.iterdir() if real.is_dir() else ():
            (folder / entry.name).symlink_to(entry)


if __name__ == "__main__":
    main(json.load(sys.stdin))
