"""A CUDA card as NVML sees it. The worker never imports torch."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import pynvml

from torchtrend.errors import TorchtrendError
from torchtrend.model.options import card_numbers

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
        self._nvml, self.number = nvml, next(iter(card_numbers(device)), 0)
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
        self.host_uuids = self._list_host()
        if not any_mode:
            self._check_mode()

    @property
    def visible_as(self) -> str:
        """Its name in CUDA_VISIBLE_DEVICES: a number where that is certain, as programs expect.

        A MIG slice has only its UUID (MIG user guide, "CUDA Device Enumeration"), and MPS numbers
        the cards anew (MPS guide, "CUDA_VISIBLE_DEVICES").
        """
        has_number = self.uuid in self.host_uuids and not _mps_is_running()
        return str(self.host_uuids.index(self.uuid)) if has_number else self.uuid

    @property
    def is_exclusive(self) -> bool:
        """True if it takes one process at a time. Under MPS, its server is that one for all."""
        return self._ask("GetComputeMode") == EXCLUSIVE_PROCESS and not _mps_is_running()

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
        if self.is_exclusive or self._ask("GetComputeMode") == PROHIBITED:
            name = "exclusive-process" if self.is_exclusive else "prohibited"
            raise TorchtrendError(
                f"The {self.name} is in {name} mode, but a comparison needs one process for each "
                f"build on the card at the same time. As root, run `nvidia-smi -i {self.uuid} -c "
                "DEFAULT`, or choose another --device."
            )

    def _find(self, device: str) -> Any:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(self.count))))
        names, number = map(str.strip, listed.split(",")), self.number
        visible = list(takewhile(lambda name: name not in ("", "-1"), names))  # as CUDA reads it
        if number >= len(visible):
            raise NoDeviceError(
                f"There is no GPU for --device {device}: this process can see {len(visible)}. "
                "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
            )
        if visible[number].isdigit():
            return self._nvml.nvmlDeviceGetHandleByIndex(int(visible[number]))
        return self._nvml.nvmlDeviceGetHandleByUUID(visible[number])

    def _list_host(self) -> list[str]:
        """Return the UUIDs of the cards that we may open, in the order of their places on the bus.

        NVML's own index "may not correlate with" CUDA's (NVML manual, `nvmlDeviceGetIndex`).
        """
        nvml, places = self._nvml, {}
        for index in range(self.count):
            with suppress(nvml.NVMLError):
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                places[nvml.nvmlDeviceGetUUID(handle)] = nvml.nvmlDeviceGetPciInfo(handle).busId
        return sorted(places, key=places.__getitem__)

    def _ask(self, question: str, *arguments: object) -> Any:
        """Return NVML's answer, or None. Consumer cards and MIG slices often give none."""
        with suppress(self._nvml.NVMLError):
            return getattr(self._nvml, f"nvmlDevice{question}")(self._handle, *arguments)
        return None


def visibility(cards: Sequence[Card]) -> dict[str, str]:
    """Return the variables under which a process sees those cards and no others.

    By default CUDA counts the fastest card first (programming guide, "CUDA_DEVICE_ORDER").
    """
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if cards else {}
    return {"CUDA_VISIBLE_DEVICES": ",".join(card.visible_as for card in cards), **order}


def _mps_is_running() -> bool:
    folder = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    return os.path.exists(Path(folder, "control"))  # noqa: PTH110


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
