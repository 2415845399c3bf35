"""The ways to install a project: each file, extra or group, with all that it includes."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import PurePosixPath

from torchtrend.errors import UsageError
from torchtrend.projects.pins import formats
from torchtrend.projects.pins.declarations import (
    DEFAULT_GROUP,
    Declaration,
    Groups,
    Include,
    OpaqueLine,
    Package,
    Source,
    variants_in,
)
from torchtrend.projects.pins.formats import manifests, scripts
from torchtrend.projects.pins.trees import Tree
from torchtrend.projects.project import PYPROJECT
from torchtrend.projects.text_files import NotUtf8Error, check_size, decode_text

_MAIN_FILE = re.compile(
    r"(.*/)?((requirements|constraints)\.(txt|lock)|requirements/(base|main|common|prod\w*)\.txt"
    r"|pyproject\.toml|setup\.(py|cfg)|Pipfile|environment\.ya?ml)"
)
_AUXILIARY_NAME = re.compile(
    r"(?<![a-z])(docs?|tests?|testing|lint|dev|examples?|benchmarks?|old|oldest|min)(?![a-z])"
)

Key = tuple[str, str]  # a file's path, and a group in it


@dataclass(frozen=True)
class Install:
    """One way to install the project. Two are equal if they ask for the same."""

    path: str
    group: str
    packages: frozenset[Package] = frozenset()
    sources: tuple[str, ...] = ()
    opaque_lines: tuple[str, ...] = ()
    is_main: bool = field(default=False, compare=False)  # the usual way, or one that --pins names

    def __str__(self) -> str:
        return f"{self.path} [{self.group}]" if self.group else self.path

    @property
    def is_empty(self) -> bool:
        return not (self.packages or self.sources or self.opaque_lines)

    @property
    def folder(self) -> PurePosixPath:
        """The folder of the code that these packages are for."""
        parent = PurePosixPath(self.path).parent
        return parent.parent if parent.name in ("requirements", "constraints") else parent

    @cached_property
    def torch(self) -> frozenset[Package]:
        """The requirements on torch, without the ranges that an exact pin makes redundant."""
        packages = self.packages - self.other_packages
        redundant = {
            package
            for package, pin in product(packages, repeat=2)
            if not (package.version or package.origin)
            if pin.version and package.allows(pin.version)
            if pin.condition in ("", package.condition)
        }
        return packages - redundant

    @property
    def other_packages(self) -> frozenset[Package]:
        return frozenset(package for package in self.packages if package.name != "torch")

    @cached_property
    def builds(self) -> frozenset[str]:
        """The pinned builds of torch. A pin without a variant takes that of its index."""
        builds = set()
        for package in self.torch:
            if pin := package.pin:
                variants = variants_in([package.origin] if package.origin else self.sources)
                with_variant = {f"{pin}+{variant}" for variant in variants if "+" not in pin}
                builds |= with_variant or {pin}
        return frozenset(builds)

    @property
    def torch_sources(self) -> set[str]:
        """The indexes and other addresses from which torch may come, beside PyPI."""
        origins = {package.origin for package in self.torch if package.origin}
        return origins | {source.partition(" ")[0] for source in self.sources}

    @property
    def is_exact(self) -> bool:
        """True if torch has an exact version, which no other package can change."""
        return bool(self.torch) and all(package.version for package in self.torch)

    def locks(self, other: "Install") -> bool:
        """True if this is a lock beside or above `other`, or was compiled from it."""
        if formats.is_lock(self.path):
            return other.folder.is_relative_to(self.folder)
        return self.path != other.path and other.path == _compiled_from(self.path)


class Side:
    """All ways to install the project, at the base or in the working tree."""

    def __init__(self, tree: Tree, named_files: Sequence[str]) -> None:
        self.tree = tree
        self.problems: list[UsageError] = []  # in files that the change does not touch
        self._named_files = [posixpath.normpath(tree.project / name) for name in named_files]
        self._groups: dict[str, Groups] = {}
        self._scripts: set[str] = set()
        self.installs: dict[Key, Install] = {}
        usual = sorted(filter(formats.lists_dependencies, tree.paths))
        # The file that a lock is made from is read too, so that a stale lock is noticed.
        inputs = filter(None, map(_locked_from, self._named_files))
        for path in [*self._named_files, *inputs] or usual:
            self._add(path)
        if not self._named_files:
            self._add_changed_scripts()
        self.pinned_installs = [install for install in self.installs.values() if install.builds]
        self.builds = frozenset().union(*(install.builds for install in self.pinned_installs))

    def __getitem__(self, key: Key) -> Install:
        return self.installs.get(key) or Install(*key)

    def pin_holder(self, install: Install) -> Install | None:
        """Return the install whose pin decides the torch of an install that pins none itself."""

        def preference(holder: Install) -> tuple[bool, bool, int, bool, bool]:
            is_above = install.folder.is_relative_to(holder.folder)
            is_compiled = _compiled_from(holder.path) == install.path
            depth = len(holder.folder.parts)
            return is_compiled, is_above, depth, holder.locks(install), holder.is_main

        holders = [
            holder
            for holder in self.pinned_installs
            if holder.path not in self._scripts
            and (holder.locks(install) or self._named_files or not self._is_auxiliary(holder))
        ]
        return max(holders, key=preference, default=None)

    def _is_auxiliary(self, install: Install) -> bool:
        """True for an install of docs, tests or the like, whose pin is not the project's own."""
        path = install.path.removeprefix(f"{self.tree.project}/")
        return any(map(_AUXILIARY_NAME.search, (path, install.group)))

    def _add(self, path: str) -> None:
        for group in self._read(path):
            self.installs[path, group] = self._build_install(path, group)

    def _add_changed_scripts(self) -> None:
        changed = self.tree.changed & self.tree.paths
        # Text files come last: one that a script includes is read as requirements instead.
        for path in sorted(changed, key=lambda path: (path.endswith((".txt", ".in")), path)):
            if path not in self._groups and (reader := self._script_reader(path)):
                content, name = self.tree.content(path) or b"", self.tree.label(path)
                if b"\0" in content and scripts.may_be_binary(path):
                    content = b""
                # Only ASCII is searched for, so a comment in another encoding does no harm.
                text = decode_text(content, name, errors="replace")
                self._groups[path] = formats.read(reader, text, name)
                self._scripts.add(path)
                self._add(path)

    def _script_reader(self, path: str) -> formats.Reader | None:
        if scripts.SCRIPT.fullmatch(path):
            return scripts.read_script
        # Both sides look at the working tree, which spares a call of git for each source file.
        working_tree = replace(self.tree, commit=None)
        if path.endswith(".py") and b"# /// script" in (working_tree.content(path) or b""):
            return manifests.read_inline_metadata
        return None

    def _read(self, path: str) -> Groups:
        if path not in self._groups:
            self._groups[path] = {}
            try:
                self._groups[path] = self._parse(path)
            except UsageError as error:
                # pip may accept another encoding, so even an unchanged file may decide the torch.
                is_used = isinstance(error, NotUtf8Error) or path in self._named_files
                if is_used or path in self.tree.changed:
                    raise
                self.problems.append(error)
        return self._groups[path]

    def _parse(self, path: str) -> Groups:
        name = self.tree.label(path)
        for submodule in map(str, PurePosixPath(path).parents):
            if submodule in self.tree.changed and (self.tree.top / submodule).is_dir():
                state = "as it was" if self.tree.commit else "at another commit"
                return {DEFAULT_GROUP: [OpaqueLine(f"the submodule {submodule} {state}")]}
        if (content := self.tree.content(path)) is None:
            return {}
        check_size(len(content), name)
        return formats.read(formats.reader_of(path), decode_text(content, name), name)

    def _build_install(self, path: str, group: str) -> Install:
        items = list(self._declarations(path, group, set()))
        is_usual = group == DEFAULT_GROUP and bool(_MAIN_FILE.fullmatch(path))
        is_chosen = group == manifests.MEASURED_GROUP or path in self._named_files
        return Install(
            path,
            group,
            packages=frozenset(item for item in items if isinstance(item, Package)),
            sources=tuple(dict.fromkeys(item for item in items if isinstance(item, Source))),
            opaque_lines=tuple(item for item in items if isinstance(item, OpaqueLine)),
            is_main=is_usual or is_chosen or formats.is_lock(path),
        )

    def _declarations(self, path: str, group: str, seen: set[Key]) -> Iterator[Declaration]:
        """Yield the group's own declarations, and then those that it includes."""
        if (path, group) in seen:
            return
        seen.add((path, group))
        declarations = self._read(path).get(group, ())
        yield from declarations
        for include in (item for item in declarations if isinstance(item, Include)):
            included = self._locate(include.path, path) if include.path else path
            if include.must_exist and not self._read(included):
                yield OpaqueLine(f"-r {include.path}")
            yield from self._declarations(included, include.group, seen)

    def _locate(self, name: str, including: str) -> str:
        """Return the path of an included file, beside the including one or else in the project."""
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(including), name))
        if self._read(beside) or not (including in self._scripts or name.startswith("./")):
            return beside
        return posixpath.normpath(self.tree.project / name)


def _compiled_from(path: str) -> str | None:
    """Return the `.in` file from which pip-compile would make this file, if it could."""
    stem, suffix = posixpath.splitext(path)
    return f"{stem}.in" if suffix in (".txt", ".lock") else None


def _locked_from(path: str) -> str | None:
    if not formats.is_lock(path):
        return _compiled_from(path)
    folder, name = posixpath.split(path)
    return posixpath.join(folder, "Pipfile" if name == "Pipfile.lock" else PYPROJECT)
