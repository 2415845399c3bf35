"""A CUDA card as NVML sees it. The worker never imports torch."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

from torchtrend.errors import TorchtrendError

# NVML's clock event reasons: hardware slowdown, the two thermal slowdowns, and the power brake.
# The software power cap is not among them: many cards run at it under any heavy kernel.
THROTTLED = 0x08 | 0x20 | 0x40 | 0x80
PROHIBITED, EXCLUSIVE_PROCESS = 2, 3  # NVML's compute modes
DRIVER = "libcuda.so.1"
DRIVER_FILES = (
    "libcuda.so*",
    "libcudadebugger.so*",
    "libnvidia-*",
    "libnvcuvid.so*",
    "libdxcore.so",
)


class NoDeviceError(TorchtrendError):
    """The device that was asked for is not here."""


class Card:
    def __init__(self, device: str, nvml: Any = pynvml, *, any_mode: bool = False) -> None:
        """Open a card. `cuda:N` counts within CUDA_VISIBLE_DEVICES, or else as nvidia-smi does."""
        self._nvml = nvml
        try:
            nvml.nvmlInit()
            self.count: int = nvml.nvmlDeviceGetCount()
            self._handle = self._find(device)
            self.uuid: str = nvml.nvmlDeviceGetUUID(self._handle)
            self.name: str = nvml.nvmlDeviceGetName(self._handle)
            self.driver: str = nvml.nvmlSystemGetDriverVersion()
        except nvml.NVMLError as error:
            raise NoDeviceError(
                f"There is no usable GPU for --device {device}: {error}. "
                "Check nvidia-smi, or use --device cpu."
            ) from None
        self.index: int = self._ask("GetIndex") or 0
        # Unlike the index, this tells the host's cards apart within a container too.
        self.number_on_host: int = self._ask("GetMinorNumber") or 0
        if not any_mode:
            self._check_mode()

    def disturbed(self) -> bool:
        """True if the card is throttled now."""
        reasons = self._ask("GetCurrentClocksEventReasons")
        if reasons is None:  # the name before driver 535
            reasons = self._ask("GetCurrentClocksThrottleReasons") or 0
        return bool(reasons & THROTTLED)

    def users(self) -> int:
        """Return how many processes compute on the card."""
        return len(self._ask("GetComputeRunningProcesses") or ())

    def free_bytes(self) -> int | None:
        memory = self._ask("GetMemoryInfo")
        return None if memory is None else int(memory.free)

    def _check_mode(self) -> None:
        mode = self._ask("GetComputeMode")
        # Under NVIDIA's Multi-Process Service, its server is the one process for all its clients.
        mps = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")
        if mode == PROHIBITED or (mode == EXCLUSIVE_PROCESS and not os.path.exists(mps)):  # noqa: PTH110
            name = "prohibited" if mode == PROHIBITED else "exclusive-process"
            raise TorchtrendError(
                f"The {self.name} is in {name} mode, but a comparison needs one process for each "
                f"build on the card at the same time. As root, run `nvidia-smi -i {self.uuid} -c "
                "DEFAULT`, or choose another --device."
            )

    def _find(self, device: str) -> Any:
        number = int(device.partition(":")[2] or 0)
        listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(self.count))))
        visible = [name.strip() for name in listed.split(",") if name.strip() not in ("", "-1")]
        if number >= len(visible):
            raise NoDeviceError(
                f"There is no GPU for --device {device}: this process can see {len(visible)}. "
                "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
            )
        if visible[number].isdigit():
            return self._nvml.nvmlDeviceGetHandleByIndex(int(visible[number]))
        return self._nvml.nvmlDeviceGetHandleByUUID(visible[number])

    def _ask(self, question: str, *arguments: object) -> Any:
        """Return NVML's answer, or None. Consumer cards and MIG slices often give none."""
        with suppress(self._nvml.NVMLError):
            return getattr(self._nvml, f"nvmlDevice{question}")(self._handle, *arguments)
        return None


def link_driver(folder: Path) -> Path | None:
    """Fill the folder with links to the driver, if the host provides it through LD_LIBRARY_PATH.

    The rest of that path stays out, so that each build loads its own CUDA libraries.
    """
    path = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    homes = [Path(entry).absolute() for entry in path]
    if not any(os.access(home / DRIVER, os.R_OK) for home in homes):
        return None
    folder.mkdir()
    for library in (file for home in homes for name in DRIVER_FILES for file in home.glob(name)):
        if library.parent.name != "stubs" and not (folder / library.name).is_symlink():
            (folder / library.name).symlink_to(library)
    return folder
