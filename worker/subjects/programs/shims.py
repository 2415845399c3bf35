"""A folder that makes a build look as if the project were installed in it."""

import re
import shlex
from pathlib import Path

from torchtrend.projects.project import Project

# These run under the build's Python, whatever else is on the PATH.
STANDARD_SCRIPTS = {"torchrun": "torch.distributed.run:main", "pytest": "pytest:console_main"}
SCRIPT = """\
#!/usr/bin/env python
import sys
from {module} import {name}
if __name__ == "__main__":
    sys.exit({function}())
"""
# A shell script may set PYTHONPATH anew, and would lose our hooks.
PYTHON = """\
#!/bin/sh
case "$PYTHONPATH" in
  {staged}*) ;;
  *) export PYTHONPATH={staged}:{own}"${{PYTHONPATH:+:$PYTHONPATH}}" ;;
esac
exec {python} "$@"
"""


def write_shims(folder: Path, python: Path, project: Project, staged: Path) -> None:
    """Fill a folder that goes on PYTHONPATH, and whose `bin` goes on PATH."""
    (folder / "bin").mkdir(parents=True)
    places = {"python": python, "staged": staged, "own": folder}
    starter = PYTHON.format(**{name: shlex.quote(str(path)) for name, path in places.items()})
    texts = dict.fromkeys(["python", "python3"], starter)
    for name, target in (STANDARD_SCRIPTS | project.package.scripts).items():
        if match := re.match(r"([\w.]+):((\w+)[\w.]*)", target):
            texts[Path(name).name] = SCRIPT.format(
                module=match[1], name=match[3], function=match[2]
            )
    for name, text in texts.items():
        (folder / "bin" / name).write_text(text)
        (folder / "bin" / name).chmod(0o755)
    if name := project.value("project", "name"):  # packages ask for their own version
        version = project.value("project", "version") or "0"
        (info := folder / f"{re.sub(r'[^A-Za-z0-9]+', '_', name)}-0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
