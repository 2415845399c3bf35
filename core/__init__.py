"""torchtrend: what got slower between PyTorch versions, by how much, and why."""

from torchtrend.authoring import phase, workload

__version__ = "0.2.0"  # the one place that says it; CONTRIBUTING.md says when it is raised

__all__ = ["phase", "workload"]
