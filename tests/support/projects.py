"""A team's repository, made of a few files."""

import json
import subprocess
import textwrap
from dataclasses import replace
from pathlib import Path

from torchtrend.projects.dependency_files import read_dependencies
from torchtrend.projects.metadata import Metadata, static_metadata
from torchtrend.projects.project import read_project

# A step of 2 ms, which takes 20 ms from torch 2.9 on.
TRAIN = """
import time, torch
seconds = 0.002 if torch.__version__ == "2.8.0" else 0.02
for _ in range(14):
    until = time.monotonic() + seconds
    while time.monotonic() < until: pass
    torch.op("aten::sinh", seconds)
    torch.optimizer_step()
"""


def write_project(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def notebook(*sources, **metadata):
    """Return a notebook's text. A source that starts with "# " is a cell of Markdown."""
    cells = [
        {
            "cell_type": "markdown" if source.startswith("# ") else "code",
            "source": textwrap.dedent(source).strip("\n").splitlines(keepends=True),
        }
        for source in sources
    ]
    return json.dumps({"nbformat": 4, "cells": cells, "metadata": metadata})


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", "-C", folder, *who, *arguments], check=True, capture_output=True)


def commit(folder, branch, files):
    git(folder, *(["checkout"] if (folder / ".git").exists() else ["init"]), "-b", branch)
    git(write_project(folder, files), "add", "--all")
    git(folder, "commit", "-m", branch)


def snapshot(folder):
    return {path: _state(path) for path in folder.rglob("*")}


def _state(path):
    status = path.lstat()
    return status.st_mode, status.st_mtime_ns, path.is_file() and hash(path.read_bytes())


def dependencies_of(folder, files, **options):
    """Read a project whose packages from paths all have their metadata in pyproject.toml."""

    def backend(direct, sources):
        if direct.kind == "path" and (metadata := static_metadata(Path(direct.address))):
            return replace(metadata, tree=Path(direct.address))
        return Metadata(name=Path(direct.address).stem)

    return read_dependencies(read_project(write_project(folder, files)), backend, **options)
