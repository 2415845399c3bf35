"""Stands in for NVML: two cards, whose state a test sets."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

from torchtrend.worker import machine
from torchtrend.worker.gpu import Card


class ScriptedNvml:
    class NVMLError(Exception):
        pass

    def __init__(self):
        self.reasons, self.processes, self.free = lambda: 0, [], 2**34
        self.count, self.mode, self.minor = 2, 0, 0
        self.buses = ["0:1a", "0:3b"]
        self.nvmlDeviceGetPciInfo = lambda card: SimpleNamespace(busId=self.buses[card])
        self.nvmlInit = lambda: None
        self.nvmlSystemGetDriverVersion = lambda: "580.1"
        self.nvmlDeviceGetCount = lambda: self.count
        self.nvmlDeviceGetHandleByIndex = self.nvmlDeviceGetIndex = lambda index: index
        self.nvmlDeviceGetHandleByUUID = lambda uuid: int(uuid[-1])
        self.nvmlDeviceGetUUID = lambda card: f"GPU-scripted-{card}"
        self.nvmlDeviceGetName = lambda card: "Scripted GPU"
        self.nvmlDeviceGetComputeMode = lambda card: self.mode
        self.nvmlDeviceGetMinorNumber = lambda card: self.minor + card
        self.nvmlDeviceGetCurrentClocksEventReasons = lambda card: self.reasons()
        self.nvmlDeviceGetComputeRunningProcesses = lambda card: self.processes
        self.nvmlDeviceGetMemoryInfo = lambda card: SimpleNamespace(free=self.free)


@dataclass
class HostWithCards:
    """For `Product.host`: each command then finds the two cards."""

    free: int = 2**34
    reasons: int = 0

    def give(self, folder):
        pass

    def enter(self, *folders):
        nvml = ScriptedNvml()
        nvml.free, nvml.reasons = self.free, lambda: self.reasons
        machine.Card = partial(Card, nvml=nvml)
