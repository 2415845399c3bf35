"""Stands in for NVML: two cards, whose state a test sets."""

from types import SimpleNamespace


class ScriptedNvml:
    class NVMLError(Exception):
        pass

    def __init__(self):
        self.reasons, self.processes, self.free = lambda: 0, [], 2**34
        self.count, self.mode, self.minor = 2, 0, 0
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
