"""Stands in for NVML: two cards, whose state a test sets."""

from types import SimpleNamespace


class ScriptedNvml:
    NVML_CLOCK_SM = 1

    class NVMLError(Exception):
        pass

    def __init__(self):
        self.reasons, self.mhz, self.processes, self.free = lambda: 0, 1400, [], 2**34
        self.nvmlInit = lambda: None
        self.nvmlSystemGetDriverVersion = lambda: "580.1"
        self.nvmlDeviceGetCount = lambda: 2
        self.nvmlDeviceGetHandleByIndex = self.nvmlDeviceGetIndex = lambda index: index
        self.nvmlDeviceGetHandleByUUID = lambda uuid: int(uuid[-1])
        self.nvmlDeviceGetUUID = lambda card: f"GPU-scripted-{card}"
        self.nvmlDeviceGetName = lambda card: "Scripted GPU"
        self.nvmlDeviceGetDefaultApplicationsClock = lambda card, clock: 1400
        self.nvmlDeviceGetClockInfo = lambda card, clock: self.mhz
        self.nvmlDeviceGetCurrentClocksEventReasons = lambda card: self.reasons()
        self.nvmlDeviceGetComputeRunningProcesses = lambda card: self.processes
        self.nvmlDeviceGetMemoryInfo = lambda card: SimpleNamespace(free=self.free)
