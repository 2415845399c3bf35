"""Reads a project's git history, and checks out its commits. The repository is never changed."""

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torchtrend.errors import UsageError
from torchtrend.projects.pins.formats import lists_dependencies

SUBMODULE = "160000"  # the mode of a submodule in a git tree


@dataclass(frozen=True)
class Checkout:
    folder: Path  # the tracked files as the commit has them, and links to the others
    changed: list[str]  # the files that differ between the commit and the working tree

    @property
    def has_other_code(self) -> bool:
        """True if more differs than the pins of packages and the documentation."""
        names = (name for name in self.changed if not name.endswith((".md", ".rst")))
        return not all(map(lists_dependencies, names))


def commit_of(project: Path, ref: str) -> str:
    verify = ["rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"]
    try:
        return git(project, *verify).strip()
    except UsageError as error:
        raise UsageError(f"--ref {ref} names no commit of {project}. {error}") from None


def has_commit(project: Path, commit: str) -> bool:
    with suppress(UsageError):
        return bool(commit_of(project, commit))
    return False


def fork_point(project: Path, ref: str) -> str:
    """Return the commit where HEAD branched off `ref`, or that of `ref` in too shallow a clone."""
    try:
        top_of(project)
    except UsageError as error:
        raise UsageError(f"--base {ref} names no commit of {project}. {error}") from None
    if not has_commit(project, ref):
        raise UsageError(f"--base {ref} names no commit of {project}. Fetch it first.")
    commit = commit_of(project, ref)
    with suppress(UsageError):
        return git(project, "merge-base", commit, "HEAD").strip()
    return commit


def parents_of_head(project: Path) -> list[str]:
    # A shallow clone hides the parents from `git log`, but not from the commit object.
    header = git(project, "cat-file", "commit", "HEAD").partition("\n\n")[0]
    return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]


def contains(project: Path, commit: str) -> bool:
    """True if HEAD is `commit`, or is known to descend from it."""
    with suppress(UsageError):
        git(project, "merge-base", "--is-ancestor", commit_of(project, commit), "HEAD")
        return True
    return False


def has_edits(project: Path) -> bool:
    """True if a tracked file differs from HEAD."""
    return bool(git(project, "status", "--porcelain", "-uno", GIT_OPTIONAL_LOCKS="0"))


def top_of(project: Path) -> Path:
    return Path(git(project, "rev-parse", "--show-toplevel").removesuffix("\n"))


def files_at(project: Path, commit: str) -> list[str]:
    return git(project, "ls-tree", "-r", "--name-only", "-z", commit).split("\0")[:-1]


def changed_since(top: Path, commit: str) -> list[str]:
    """Return the files and submodules that differ from `commit`, and the new, unignored files."""
    options = ["--no-renames", "--ignore-submodules=dirty", "-z"]
    committed = git(top, "diff-tree", "-r", "--name-only", *options, commit, "HEAD")
    status = git(top, "status", "--porcelain", "-uall", *options, GIT_OPTIONAL_LOCKS="0")
    uncommitted = [entry[len("XY ") :] for entry in status.split("\0")[:-1]]
    return [*committed.split("\0")[:-1], *uncommitted]


def content_at(top: Path, commit: str, path: str) -> bytes | None:
    """Return a file's content at a commit, or None. Links within the repository are followed."""
    if path.startswith(("/", "../")) or "\n" in path:
        return None
    output = git(top, "cat-file", "--batch", "--follow-symlinks", stdin=f"{commit}:{path}\n")
    header, _, content = output.partition("\n")
    if re.fullmatch(r"\w+ blob \d+", header):
        return os.fsencode(content[:-1])
    if header.endswith(" missing") and " blob " in git(top, "ls-tree", commit, "--", path):
        raise UsageError(
            f"This clone lacks {path} of commit {commit[:8]}. Fetch that commit whole."
        )
    return None


def check_out(project: Path, commit: str, into: Path) -> Checkout:
    top = top_of(project)
    index = {"GIT_INDEX_FILE": f"{into}.index"}
    git(top, "read-tree", commit, **index)
    git(top, "checkout-index", "--all", f"--prefix={into}/", **index)
    diff_command = ["diff-index", "--relative", "--ignore-submodules=dirty", "-z", commit]
    *fields, _ = git(project, *diff_command).split("\0")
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
    """Link untracked files, such as data, and submodules from the project into its checkout."""
    entries = git(project, "ls-files", "--stage", "-z").split("\0")
    submodules = [entry.partition("\t")[2] for entry in entries if entry.startswith(SUBMODULE)]
    untracked = git(project, "ls-files", "--others", "--directory", "-z").split("\0")[:-1]
    for name in [*submodules, *untracked]:
        link = folder / name
        if "__pycache__" not in name and link.parent.resolve().is_relative_to(folder):
            with suppress(OSError):
                link.rmdir()  # a checkout has an empty folder for each submodule
            with suppress(OSError):  # the commit has that file, or lacks its folder
                link.symlink_to(project / name)


def git(folder: Path, *arguments: str, stdin: str = "", **variables: str) -> str:
    """Return what a git command prints, or raise `UsageError` with its complaint."""
    try:
        process = subprocess.run(
            ["git", "-C", folder, *arguments],
            input=os.fsencode(stdin),
            capture_output=True,
            env=os.environ | variables,
        )
    except FileNotFoundError:
        raise UsageError("git is not installed.") from None
    if process.returncode:
        raise UsageError(f"git says: {os.fsdecode(process.stderr).strip()}")
    return os.fsdecode(process.stdout)
