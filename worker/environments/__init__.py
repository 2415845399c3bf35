"""Locked virtual environments: built once, shared between processes, evicted for space."""

from torchtrend.worker.environments.interpreters import Environment
from torchtrend.worker.environments.opening import open_environments

__all__ = ["Environment", "open_environments"]
