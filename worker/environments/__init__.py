"""Locked virtual environments: built once, shared between processes, evicted for space."""

from torchtrend.worker.environments.model import Environment, Opened
from torchtrend.worker.environments.opening import open_environments

__all__ = ["Environment", "Opened", "open_environments"]
