"""A project at one of its git refs. The repository is only ever read."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torchtrend.errors import UsageError

SUBMODULE = "160000"  # its mode in a tree


@dataclass(frozen=True)
class Checkout:
    folder: Path  # the tracked files as the commit has them, and links to the others
    changed: list[str]  # the files of which the working tree has another version, or alone has one


def commit_of(project: Path, ref: str) -> str:
    verify = ["rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"]
    try:
        return _git(project, *verify).strip()
    except UsageError as error:
        raise UsageError(f"--ref {ref} names no commit of {project}. {error}") from None


def has_commit(project: Path, commit: str) -> bool:
    with suppress(UsageError):
        return bool(commit_of(project, commit))
    return False


def fork_point(project: Path, ref: str) -> str:
    """Where HEAD branched off `ref`, or `ref` itself if the clone is too shallow to tell."""
    if not has_commit(project, ref):
        raise UsageError(f"--base {ref} names no commit of {project}. Fetch it first.")
    commit = commit_of(project, ref)
    with suppress(UsageError):
        return _git(project, "merge-base", commit, "HEAD").strip()
    return commit


def parents_of_head(project: Path) -> list[str]:
    """Read from the commit itself, because a shallow clone hides them from `git log`."""
    header = _git(project, "cat-file", "commit", "HEAD").partition("\n\n")[0]
    return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]


def files_at(project: Path, commit: str) -> list[str]:
    return _git(project, "ls-tree", "-r", "--name-only", "-z", commit).split("\0")[:-1]


def content_at(project: Path, commit: str, name: str) -> bytes | None:
    """None where the commit has no such file."""
    with suppress(UsageError):
        return os.fsencode(_git(project, "cat-file", "blob", f"{commit}:./{name}"))
    return None


def check_out(project: Path, commit: str, into: Path) -> Checkout:
    top = Path(_git(project, "rev-parse", "--show-toplevel").removesuffix("\n"))
    index = {"GIT_INDEX_FILE": f"{into}.index"}
    _git(top, "read-tree", commit, **index)
    _git(top, "checkout-index", "--all", f"--prefix={into}/", **index)
    differing = ["diff-index", "--relative", "--ignore-submodules=dirty", "-z", commit]
    *fields, _ = _git(project, *differing).split("\0")
    changed = []
    for modes, name in zip(fields[::2], fields[1::2], strict=True):
        if modes.startswith(f":{SUBMODULE}"):
            raise UsageError(
                f"Commit {commit[:8]} has another version of the submodule {name}, and --ref does "
                "not switch submodules."
            )
        if SUBMODULE not in modes.split():
            changed.append(name)
    folder = into / project.relative_to(top)
    _link_untracked(project, folder)
    return Checkout(folder, changed)


def _link_untracked(project: Path, folder: Path) -> None:
    """Such as data. Submodules too, of which a checkout has only the empty folder."""
    listed = _git(project, "ls-files", "--stage", "-z").split("\0")
    submodules = [one.partition("\t")[2] for one in listed if one.startswith(SUBMODULE)]
    for name in [
        *submodules,
        *_git(project, "ls-files", "--others", "--directory", "-z").split("\0")[:-1],
    ]:
        link = folder / name
        if "__pycache__" not in name and link.parent.resolve().is_relative_to(folder):
            with suppress(OSError):
                link.rmdir()
            with suppress(OSError):  # the commit has it, or lacks its folder
                link.symlink_to(project / name)


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, env=os.environ | variables
        )
    except FileNotFoundError:
        raise UsageError("git is not installed.") from None
    if done.returncode:
        raise UsageError(f"git says: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
