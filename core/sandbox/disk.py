"""The check for a full disk."""

import shutil

from torchtrend.sandbox.plan import Refusal

FULL_DISK = Refusal("disk", "write to a full disk")


def is_full(folder: str) -> bool:
    """True if the folder's disk has under a MiB free, so that a write to it may have failed."""
    usage = shutil.disk_usage(folder)
    return usage.total > 0 and usage.free < 2**20  # some file systems report no size
