"""The command that runs a notebook's cells in a build's Python."""

import json
from pathlib import Path

from torchtrend.projects import notebooks
from torchtrend.projects.refs import Checkout

RUNNER = "python", "-m", "torchtrend.worker.probe.program.notebook"


def stage(notebook: Path, project: Path, checkout: Checkout | None, file: Path) -> list[str]:
    """Write the cells that a build has to the file, and return the command that runs them.

    They are read once, so Jupyter may save the notebook while it is measured.
    """
    changed = {project / n: checkout.folder / n for n in checkout.changed} if checkout else {}
    cells = notebooks.read_cells(changed.get(notebook.resolve(), notebook))
    uses_ipython = notebooks.needs_ipython(cells.values())
    file.write_text(json.dumps({"cells": cells, "uses_ipython": uses_ipython}))
    return [*RUNNER, str(notebook), str(file)]
