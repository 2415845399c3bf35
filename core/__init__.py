"""torchtrend: what got slower between PyTorch versions, by how much, and why."""

from torchtrend.authoring import phase, workload

__all__ = ["phase", "workload"]
