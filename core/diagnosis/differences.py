"""What else changed between two builds: libraries, how torch was compiled, and its defaults."""

import re
from typing import Literal

from torchtrend.model.report import BuildReport, Difference

LIBRARY_NAMES = {
    "cublas": "cuBLAS",
    "cuda": "CUDA",
    "cudnn": "cuDNN",
    "hip": "HIP",
    "mkl": "MKL",
    "nccl": "NCCL",
    "numpy": "NumPy",
    "onednn": "oneDNN",
    "triton": "Triton",
}
FOR_A_GPU = re.compile(r"cu(da|dnn|blas|sparse)|nccl|nvcc|hip|rocm|triton|_sdp_|xccl|xpu", re.I)
FROM_PACKAGES = ("cuBLAS", "NCCL")  # a wheel that bundles these does not tell their versions
CONFIG_LINES = {
    "compiler": r"- ((?:GCC|clang) [\d.]+)",
    "C++ version": r"- C\+\+ Version: (\d+)",
    "CPU capability": r"- CPU capability usage: (.+)",
    "NVCC architectures": r"- NVCC architecture flags: (.+)",
}
# Told elsewhere, or no influence on speed.
QUIET_SETTINGS = {"TORCH_VERSION", "COMMIT_SHA", "CUDA_VERSION", "CUDNN_VERSION", "CXX_COMPILER"}

Facts = dict[str, str]


def differences(before: BuildReport, after: BuildReport, device_type: str) -> list[Difference]:
    if before.config is None or after.config is None:
        return []
    old, new = _compiler(before.config), _compiler(after.config)
    if "CXX_FLAGS" in old and "CXX_FLAGS" in new:
        old_flags, new_flags = old["CXX_FLAGS"].split(), new["CXX_FLAGS"].split()
        old["CXX_FLAGS"] = _own_flags(old_flags, new_flags)
        new["CXX_FLAGS"] = _own_flags(new_flags, old_flags)
    # A switch or a setting that one build does not report may well be in effect there.
    kinds: list[tuple[Literal["library", "compiler", "default", "setting"], Facts, Facts, bool]] = [
        ("setting", before.settings, after.settings, True),
        ("library", _libraries(before), _libraries(after), True),
        ("default", before.defaults, after.defaults, False),
        ("compiler", old, new, False),
    ]
    return [
        Difference(before.name, after.name, kind, name, a.get(name) or None, b.get(name) or None)
        for kind, a, b, one_sided in kinds
        for name in {**a, **b}
        if a.get(name) != b.get(name)
        and ((one_sided and name not in FROM_PACKAGES) or (name in a and name in b))
        and (device_type == "cuda" or not FOR_A_GPU.search(name))
    ]


def _libraries(build: BuildReport) -> Facts:
    named = {LIBRARY_NAMES.get(name, name): version for name, version in build.libraries.items()}
    return {"Python": build.python or "", **named}


def _compiler(config: str) -> Facts:
    lines = {name: re.search(pattern, config) for name, pattern in CONFIG_LINES.items()}
    facts = {name: match[1].strip() for name, match in lines.items() if match}
    settings = config.partition("Build settings:")[2]
    for name, value in re.findall(r"([A-Z][A-Z0-9_]+)=(.*?),(?= [A-Z]|\s*$)", settings):
        if name not in QUIET_SETTINGS:
            facts[name] = {"1": "ON", "0": "OFF"}.get(value.strip(), value.strip())
    return facts


def _own_flags(flags: list[str], others: list[str]) -> str:
    """Return the flags that only this build has, without those for warnings."""
    own = (flag for flag in flags if flag not in others and not flag.startswith("-W"))
    return " ".join(dict.fromkeys(own))
