"""Starting all builds of a round from the same random numbers.

A program that shuffles, or draws the sizes of its inputs, then takes the same steps in each build.
One that sets its own seeds keeps them.
"""

from __future__ import annotations

import os
import random
from typing import Any

from torchtrend.worker.probe import imports
from torchtrend.worker.probe.program import channel


def share(round_seed: int) -> None:
    """Seed Python's generator now, and NumPy's and torch's when they are imported."""
    process = os.environ.get("RANK") or f"number {channel.count_process()}"
    source = random.Random(f"{round_seed} {process}")
    python_seed, numpy_seed, torch_seed = (source.getrandbits(32) for _ in range(3))
    random.seed(python_seed)

    def seed(name: str, module: Any) -> None:
        if name == "numpy.random" and hasattr(module, "bit_generator"):
            module.seed(numpy_seed)
            process_id, entropy = os.getpid(), module.bit_generator.randbits
            # `default_rng()` takes its seed from there. A forked child must not repeat its parent.
            module.bit_generator.randbits = lambda bits: (
                source.getrandbits(bits) if os.getpid() == process_id else entropy(bits)
            )
        elif name == "torch" and hasattr(module, "default_generator"):
            module.default_generator.manual_seed(torch_seed)

    imports.module_callbacks.append(seed)
