"""Measuring a team's own commands and tests, each build in a private copy of the project."""

from torchtrend.worker.programs.launcher import Launcher
from torchtrend.worker.programs.rounds import measure

__all__ = ["Launcher", "measure"]
