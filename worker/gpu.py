"""A CUDA card as NVML sees it. The worker never imports torch."""

import os
from contextlib import suppress
from typing import Any

import pynvml

from torchtrend.errors import TorchtrendError

SLOW_CLOCK = 0.75  # of the default clock; a power cap that costs less is the card's normal state
# NVML's clock event reasons: hardware slowdown, the two thermal slowdowns, and the power brake.
THROTTLED = 0x08 | 0x20 | 0x40 | 0x80
IDLE = 0x01


class NoDeviceError(TorchtrendError):
    """The device that was asked for is not here."""


class Card:
    def __init__(self, device: str, nvml: Any = pynvml) -> None:
        """`cuda:N` counts within CUDA_VISIBLE_DEVICES, else in the order of nvidia-smi."""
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
        self._default_mhz = self._ask("GetDefaultApplicationsClock", nvml.NVML_CLOCK_SM)

    def disturbed(self) -> bool:
        """Whether the card is throttled now."""
        reasons = self._ask("GetCurrentClocksEventReasons")
        if reasons is None:  # the name before driver 535
            reasons = self._ask("GetCurrentClocksThrottleReasons") or 0
        mhz = self._ask("GetClockInfo", self._nvml.NVML_CLOCK_SM)
        # A clock that is low with no reason, or because the kernels are tiny, is no disturbance.
        slow = reasons & ~IDLE & ~0x02 and mhz and mhz < SLOW_CLOCK * (self._default_mhz or 0)
        return bool(reasons & THROTTLED or slow)

    def users(self) -> int:
        """How many processes compute on the card."""
        return len(self._ask("GetComputeRunningProcesses") or ())

    def free_bytes(self) -> int | None:
        memory = self._ask("GetMemoryInfo")
        return None if memory is None else int(memory.free)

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
        """None where the card does not say, as consumer cards and MIG slices often do not."""
        with suppress(self._nvml.NVMLError):
            return getattr(self._nvml, f"nvmlDevice{question}")(self._handle, *arguments)
        return None
