"""The small `torchtrend` that probes import, so that none of the host's packages leaks in."""

import shutil
from pathlib import Path

import torchtrend
from torchtrend.catalog.discovery import built_in_folder
from torchtrend.worker import probe

ENTRY = """\
import sys
from torchtrend.worker.probe.main import main
if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
"""
# Python runs this at its start wherever the folder is in PYTHONPATH, as it is for projects.
SITECUSTOMIZE = """\
from os.path import dirname
from torchtrend.worker.probe.program.startup import start
start(dirname(__file__))
"""


def stage(folder: Path) -> Path:
    """Copy the probe's code into the folder, and return the script that starts a probe."""
    package, core = folder / "torchtrend", Path(torchtrend.__file__).parent
    no_caches = shutil.ignore_patterns("*.json")  # bytecode stays: it may fit the build's Python
    shutil.copytree(Path(probe.__file__).parent, package / "worker" / "probe", ignore=no_caches)
    shutil.copytree(built_in_folder(), package / "workloads", ignore=no_caches)
    (package / "worker" / "__init__.py").touch()
    for name in ("__init__.py", "authoring.py", "loading.py"):
        shutil.copyfile(core / name, package / name)
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    script = folder / "torchtrend_probe.py"
    script.write_text(ENTRY)
    return script
