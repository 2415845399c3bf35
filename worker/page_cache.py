"""Brings torch's library into the page cache, as it is on a machine that uses it.

Some kernels are slow while a page of constants is missing that they never fault in. The system
drops such a page first, since nothing seems to read it. Without its page, `cosh` of torch 2.9.1
took 13 times as long on Zen 5, in every process, until something else read the file.
"""

import mmap
from contextlib import suppress
from pathlib import Path

from torchtrend.worker.environments.interpreters import Environment


def load_torch(environment: Environment) -> None:
    installed = environment.python.parent.parent.glob("lib/*/site-packages/torch")
    for folder in environment.package_folders or installed:
        with suppress(OSError, ValueError), Path(folder, "lib/libtorch_cpu.so").open("rb") as file:
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ).close()
