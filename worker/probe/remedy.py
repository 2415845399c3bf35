"""Applying a candidate remedy to this process's torch, before any of the user's code runs."""

from __future__ import annotations

import os
from typing import Any

from torchtrend.worker.probe import kernels
from torchtrend.worker.probe.variables import REMEDY_VARIABLE

_names: dict[str, Any] = {}  # that the remedy's lines have set


def apply() -> None:
    """Run the lines that the worker has put in a variable, which are those that the user gets."""
    exec(os.environ.get(REMEDY_VARIABLE, ""), _names)
    for name in [name for name in _names if name.endswith("_remedy")]:
        kernels.adopt(*_names.pop(name))
