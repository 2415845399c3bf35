"""A project at one of its git refs. The repository is only ever read."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from torchtrend.errors import UsageError


@dataclass(frozen=True)
class Checkout:
    folder: Path  # the project's tracked files, as the commit has them
    changed: list[str]  # the files of which the working tree has another version, or alone has one


def commit_of(project: Path, ref: str) -> str:
    verify = ["rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"]
    try:
        return _git(project, *verify).strip()
    except UsageError as error:
        raise UsageError(f"--ref {ref} names no commit of {project}. {error}") from None


def check_out(project: Path, commit: str, into: Path) -> Checkout:
    top = Path(_git(project, "rev-parse", "--show-toplevel").removesuffix("\n"))
    index = {"GIT_INDEX_FILE": f"{into}.index"}
    _git(top, "read-tree", commit, **index)
    _git(top, "checkout-index", "--all", f"--prefix={into}/", **index)
    differing = ["diff-index", "--name-only", "--relative", "--ignore-submodules", "-z", commit]
    changed = _git(project, *differing).split("\0")[:-1]
    return Checkout(into / project.relative_to(top), changed)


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
