"""The files as a sandbox sees them: the real ones, overlaid with the changes that it has made.

A *path* is where the sandbox sees a file, and its *host* is where the file really is. A *private*
file is one in a scratch folder, which the sandbox may change. Nothing is scanned or copied in
advance, so a large project costs no more than a small one. The root's path is "".
"""

import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from torchtrend.sandbox import kernel
from torchtrend.sandbox.file_copy import copy_file

MAXSYMLINKS = 40  # as in Linux
MAX_CACHED_FOLDERS = 50_000  # bounds the supervisor's memory while a dataset is walked


class Place(NamedTuple):
    """A resolved path in the view, and the real path behind it."""

    path: str  # with no link and no `..` in it
    host: str | None  # None if the sandbox has removed it. A host need not exist
    direct: bool  # the kernel would reach the same host without the supervisor

    def host_path(self) -> str:
        """Return the host, or raise FileNotFoundError if the sandbox has removed it."""
        if self.host is None:
            kernel.fail(errno.ENOENT, self.path)
        return self.host or "/"

    def mode(self) -> int:
        """Return the file's type and permissions, or 0 if nothing is there."""
        try:
            return os.lstat(self.host_path()).st_mode
        except FileNotFoundError:
            return 0

    def is_in_proc(self) -> bool:
        """True for a file in /proc/PID, which the kernel serves unchanged."""
        return self.path.startswith("/proc/") and self.path[6:7].isdigit()


class Entry(NamedTuple):
    name: str
    inode: int
    mode: int  # only the bits of the type


ROOT = Place("", "", True)


class View:
    def __init__(
        self, copies: Mapping[str, str], writable: Sequence[str], on_change: Callable[[str], None]
    ) -> None:
        """`copies` maps a path prefix to the scratch folder for what is written below it, and the
        first match wins. Below a `writable` folder, files are written in place. `on_change` is
        called with each path whose host changes.
        """
        self._copy_folder_by_prefix, self._on_change = copies, on_change
        self._writable = tuple(f"{folder}/" for folder in writable)
        self._copy_prefixes = tuple(f"{folder}/" for folder in copies.values())
        self._changes: dict[str, dict[str, str | None]] = {}  # by folder and name, the host
        self._changed_at: dict[str, int] = {}  # by folder, in nanoseconds
        self._unlisted: set[str] = set()
        self._moved_paths: dict[str, str] = {}  # by host, where a moved real file is seen
        self._folder_cache: dict[tuple[Place | None, str], Place] = {}  # by start and path
        self._proc_links_followed = 0  # they differ by caller, so paths through them are not cached

    def resolve(self, start: Place, text: str, follow: bool, pid: int, links: int = 0) -> Place:
        """Walk a path as the kernel would for process `pid`. Its last part need not exist."""
        if text.startswith(self._copy_prefixes):
            start, text = Place("", "", False), self._path_of_copy(text)
        folders, _, name = text.rstrip("/").rpartition("/")
        folder = self._resolve_folder(start, folders, pid, links)
        place = self._step(folder, name)
        if not (follow or text.endswith("/")) or (target := self._link_target(place, pid)) is None:
            return place
        if links > MAXSYMLINKS:
            kernel.fail(errno.ELOOP)
        if place.path.startswith("/proc/") and target.startswith("/"):
            open_file = self.place_of_host(target)
            return Place(open_file.path, open_file.host, open_file.direct and place.direct)
        path, host, _ = ROOT if target.startswith("/") else folder
        return self.resolve(Place(path, host, place.direct), target, True, pid, links + 1)

    def place_at(self, path: str) -> Place:
        """Return the place of a path that holds no links."""
        place = ROOT
        for name in path.split("/"):
            place = self._step(place, name)
        return place

    def folder_of_host(self, host: str) -> Place:
        """Return the place of an open folder. It is cached, since most paths start from one."""
        if (folder := self._folder_cache.get((None, host))) is None:
            folder = self._folder_cache[None, host] = self.place_of_host(host)
        return folder

    def place_of_host(self, host: str) -> Place:
        """Return the place of a file or folder that the sandbox has open."""
        path = self._path_of_copy(host)
        if self._moved_paths and path == host:
            for folder in path_and_parents(host):
                if folder in self._moved_paths:
                    path = self._moved_paths[folder] + host[len(folder) :]
                    break
        place = self.place_at(path)
        return place if path == host else Place(place.path, place.host, False)

    def is_private(self, place: Place) -> bool:
        """True if the place lies in a scratch folder, where it may be changed."""
        return place.host == self._private_host(place.path)

    def has_changed(self, folder: Place) -> bool:
        """True if the entries of the folder may differ from those of its host."""
        return folder.path in self._changes

    def changed_at(self, folder: Place) -> int | None:
        """Return when the sandbox last changed a real folder's entries, in nanoseconds."""
        changed_at = self._changed_at.get(folder.path)
        return None if changed_at is None or self.is_private(folder) else changed_at

    def entries(self, folder: Place) -> list[Entry]:
        changes = self._changes.get(folder.path, {})
        with os.scandir(folder.host_path()) as listing:
            entries = [
                Entry(entry.name, entry.inode(), _type_of(entry))
                for entry in listing
                if entry.name not in changes and f"{folder.path}/{entry.name}" not in self._unlisted
            ]
        for name, host in changes.items():
            if host is not None and os.path.lexists(host):
                status = os.lstat(host)
                entries.append(Entry(name, status.st_ino, stat.S_IFMT(status.st_mode)))
        return entries

    def private_folder(self, path: str) -> str:
        """Return the scratch folder that takes new entries of the folder at `path`."""
        host = self._private_host(f"{path}/").rstrip("/")
        if not os.path.isdir(host):
            os.makedirs(host)
        return host

    @contextmanager
    def new_entry(self, place: Place) -> Iterator[str]:
        """Yield the host at which to create a file. Afterwards the sandbox sees it at `place`."""
        folder, _, name = place.path.rpartition("/")
        host = f"{self.private_folder(folder)}/{name}"
        yield host
        self._record(place.path, host)

    def make_private(self, place: Place, *, empty: bool = False) -> str:
        """Copy a real file or link to the scratch folder, unless it is there. Return its host."""
        real = place.host_path()
        if self.is_private(place):
            return real
        with self.new_entry(place) as host:
            copy_file(real, host, empty=empty)
        return host

    def remove(self, place: Place) -> None:
        mode = os.lstat(place.host_path()).st_mode
        if stat.S_ISDIR(mode):
            if self.entries(place):
                kernel.fail(errno.ENOTEMPTY)
            with suppress(FileNotFoundError):
                os.rmdir(self._private_host(place.path))
            self._changes.pop(place.path, None)
            self._changed_at.pop(place.path, None)
        elif self.is_private(place):
            os.unlink(place.host_path())
        self._record(place.path, None)
        if not stat.S_ISREG(mode):
            self._folder_cache.clear()

    def rename(self, source: Place, target: Place) -> None:
        """Move a file or a folder. A real one is not copied, but seen under its new path."""
        mode, replaced_mode = os.lstat(source.host_path()).st_mode, target.mode()
        if source.path == target.path:
            return
        if target.path.startswith(f"{source.path}/"):
            kernel.fail(errno.EINVAL)
        if replaced_mode and stat.S_ISDIR(mode) != stat.S_ISDIR(replaced_mode):
            kernel.fail(errno.ENOTDIR if stat.S_ISDIR(mode) else errno.EISDIR)
        was_private, copy = self.is_private(source), self._private_host(source.path)
        # A private file replaces a regular one atomically, in the move below.
        if replaced_mode and not (was_private and stat.S_ISREG(replaced_mode)):
            self.remove(target)
        if os.path.lexists(copy):  # a private file, or the folder with the changes to a real one
            with self.new_entry(target) as host:
                shutil.move(copy, host)
        if not was_private:
            self._redirect(target.path, source.host_path())
        self._record(source.path, None)
        if stat.S_ISDIR(mode):
            self._move_changes(source.path, target.path)
        if not stat.S_ISREG(mode):
            self._folder_cache.clear()

    def replace(self, path: str, host: str | None) -> None:
        """Make the sandbox see `host` at `path`, or nothing. No link on the way is followed."""
        for folder in reversed([*path_and_parents(path)][1:]):
            if not stat.S_ISDIR((place := self.place_at(folder)).mode()):
                if host is None:
                    return
                with self.new_entry(place) as new_folder:
                    os.mkdir(new_folder, 0o755)
        if host is None:
            self._record(path, None)
        else:
            self._redirect(path, host)

    def hide_from_listings(self, path: str) -> None:
        self._unlisted.add(path)
        self._changes.setdefault(path.rpartition("/")[0], {})

    def _resolve_folder(self, start: Place, text: str, pid: int, links: int) -> Place:
        if not text:
            return start
        if (folder := self._folder_cache.get((start, text))) is None:
            proc_links_before = self._proc_links_followed
            folder = self.resolve(start, text, True, pid, links)
            if not stat.S_ISDIR(mode := folder.mode()):
                kernel.fail(errno.ENOTDIR if mode else errno.ENOENT, folder.path)
            if len(self._folder_cache) > MAX_CACHED_FOLDERS:
                self._folder_cache.clear()
            if proc_links_before == self._proc_links_followed:
                self._folder_cache[start, text] = folder
        return folder

    def _step(self, folder: Place, name: str) -> Place:
        path, host, direct = folder
        if name in ("", "."):
            return folder
        if name == "..":
            parent = self.place_at(path.rpartition("/")[0])
            return Place(parent.path, parent.host, direct and parent.direct)
        if (changes := self._changes.get(path)) and name in changes:
            return Place(f"{path}/{name}", changes[name], False)
        return Place(f"{path}/{name}", None if host is None else f"{host}/{name}", direct)

    def _link_target(self, place: Place, pid: int) -> str | None:
        """Return the path that a link leads to, and None for any other file."""
        try:
            target = os.readlink(place.host or "")
        except OSError:
            return None
        if not place.path.startswith("/proc/"):
            return target
        self._proc_links_followed += 1
        if place.path in ("/proc/self", "/proc/thread-self"):
            return str(pid)
        return target if is_path(target) else None

    def _private_host(self, path: str) -> str:
        if path.startswith(self._writable):
            return path
        folders = self._copy_folder_by_prefix.items()
        return next(folder + path for prefix, folder in folders if path.startswith(prefix))

    def _path_of_copy(self, host: str) -> str:
        for prefix in self._copy_prefixes:
            if host.startswith(prefix):
                return host[len(prefix) - 1 :]
        return host

    def _redirect(self, path: str, real: str) -> None:
        self._record(path, real)
        self._moved_paths[real] = path

    def _record(self, path: str, host: str | None) -> None:
        """Record the host of a path, unless it follows from the host of its folder."""
        self._on_change(path)
        folder, _, name = path.rpartition("/")
        self._changed_at[folder] = time.time_ns()
        inherited = f"{self.place_at(folder).host}/{name}"
        if host == inherited or (host is None and not os.path.lexists(inherited)):
            self._changes.get(folder, {}).pop(name, None)
        else:
            self._changes.setdefault(folder, {})[name] = host

    def _move_changes(self, old: str, new: str) -> None:
        def is_inside(path: str) -> bool:
            return f"{path}/".startswith(f"{old}/")

        for folder in list(filter(is_inside, self._changes)):
            hosts, new_folder = self._changes.pop(folder), new + folder[len(old) :]
            for name, host in hosts.items():
                if host == self._private_host(f"{folder}/{name}"):
                    hosts[name] = self._private_host(f"{new_folder}/{name}")
            self._changes[new_folder] = hosts
            self._changed_at[new_folder] = self._changed_at.pop(folder, 0)
        for host, path in self._moved_paths.items():
            if is_inside(path):
                self._moved_paths[host] = new + path[len(old) :]


def path_and_parents(path: str) -> Iterator[str]:
    """Yield the path and then each folder above it, without the root."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def is_path(target: str) -> bool:
    """True unless the target of a link in /proc is a deleted file, or a text like `pipe:[7]`."""
    return not target.endswith(" (deleted)") and (target.startswith("/") or ":" not in target)


def _type_of(entry: os.DirEntry[str]) -> int:
    """Return the type bits of a link, a folder or a regular file, and 0 for any other file."""
    if entry.is_symlink():
        return stat.S_IFLNK
    return stat.S_IFDIR if entry.is_dir() else stat.S_IFREG if entry.is_file() else 0
