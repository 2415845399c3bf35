"""torch's process-wide switches and the current folder, kept apart for each case."""

from __future__ import annotations

import inspect
import os
import warnings
from functools import partial
from operator import attrgetter
from typing import Any, Callable, Dict, Tuple

import torch

State = Dict[str, Any]
Switch = Tuple[Callable[[], Any], Callable[[Any], Any]]

# Getter and setter, below `torch`. A build that lacks one does not have that switch.
FUNCTIONS = [
    ("get_default_dtype", "set_default_dtype"),
    ("is_grad_enabled", "set_grad_enabled"),
    ("get_num_threads", "set_num_threads"),
    ("are_deterministic_algorithms_enabled", "use_deterministic_algorithms"),
    ("get_deterministic_debug_mode", "set_deterministic_debug_mode"),
    ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    ("is_anomaly_enabled", "set_anomaly_enabled"),
    ("is_autocast_enabled", "set_autocast_enabled"),
    ("is_autocast_cpu_enabled", "set_autocast_cpu_enabled"),
    ("backends.cuda.flash_sdp_enabled", "backends.cuda.enable_flash_sdp"),
    ("backends.cuda.mem_efficient_sdp_enabled", "backends.cuda.enable_mem_efficient_sdp"),
    ("backends.cuda.math_sdp_enabled", "backends.cuda.enable_math_sdp"),
    ("backends.cuda.cudnn_sdp_enabled", "backends.cuda.enable_cudnn_sdp"),
    (
        "backends.cuda.fp16_bf16_reduction_math_sdp_allowed",
        "backends.cuda.allow_fp16_bf16_reduction_math_sdp",
    ),
    ("_C._get_sdp_priority_order", "_C._set_sdp_priority_order"),
    ("backends.cuda.preferred_blas_library", "backends.cuda.preferred_blas_library"),
    ("backends.cuda.preferred_linalg_library", "backends.cuda.preferred_linalg_library"),
    ("backends.mha.get_fastpath_enabled", "backends.mha.set_fastpath_enabled"),
]
ATTRIBUTES = [
    "backends.cuda.matmul.allow_tf32",
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_fp16_accumulation",
    "backends.cudnn.allow_tf32",
    "backends.cudnn.benchmark",
    "backends.cudnn.benchmark_limit",
    "backends.cudnn.deterministic",
    "backends.cudnn.enabled",
    "backends.mkldnn.enabled",
    "backends.mkldnn.deterministic",
    "backends.opt_einsum.enabled",
    "backends.quantized.engine",
    # From 2.9 these stand behind allow_tf32. A parent sets its children, so it comes first.
    "backends.fp32_precision",
    "backends.cudnn.fp32_precision",
    "backends.mkldnn.fp32_precision",
    "backends.cuda.matmul.fp32_precision",
    "backends.cudnn.conv.fp32_precision",
    "backends.cudnn.rnn.fp32_precision",
    "backends.mkldnn.matmul.fp32_precision",
    "backends.mkldnn.conv.fp32_precision",
    "backends.mkldnn.rnn.fp32_precision",
]
# These cannot be set back. A probe in which one has changed is replaced.
WATCHED = [
    "is_inference_mode_enabled",
    "_C._len_torch_function_stack",
    "_C._len_torch_dispatch_stack",
    "_C._get_default_device",
]
# Defaults that are only reported.
ARGUMENTS = [
    ("optim.Optimizer.zero_grad", "set_to_none"),
    ("optim.Adam", "foreach"),
    ("optim.Adam", "fused"),
]
FOLDER = "current folder"
UNREADABLE = object()
_SMALLEST = 5e-324


class Switches:
    def __init__(self) -> None:
        def path(name: str) -> Callable[..., Any]:
            return lambda *value: attrgetter(name)(torch)(*value)

        def assign(name: str, value: Any) -> None:
            owner, _, attribute = name.rpartition(".")
            setattr(attrgetter(owner)(torch), attribute, value)

        known: dict[str, Switch] = {get: (path(get), path(put)) for get, put in FUNCTIONS}
        for name in ATTRIBUTES:
            known[name] = partial(attrgetter(name), torch), partial(assign, name)
        for name in WATCHED:
            known[name] = path(name), lambda value: None
        known["flush_denormal"] = lambda: _SMALLEST * 2 == 0, torch.set_flush_denormal
        known[FOLDER] = os.getcwd, os.chdir
        self._switches = known
        self.defaults = {k: value for k, value in self.read().items() if value is not UNREADABLE}
        self._switches = {name: known[name] for name in self.defaults}

    def described(self) -> dict[str, str]:
        """The build's defaults, for a reader."""
        found = {k: value for k, value in self.defaults.items() if k not in (*WATCHED, FOLDER)}
        for function, argument in ARGUMENTS:
            found[f"{function}({argument})"] = _attempt(_default_of, function, argument)
        return {name: str(value) for name, value in found.items() if value is not UNREADABLE}

    def read(self) -> State:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some getters are deprecated
            return {name: _attempt(get) for name, (get, _) in self._switches.items()}

    def write(self, state: State) -> bool:
        """Whether all switches now stand as in `state`."""
        if self.read() == state:
            return True
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name, (get, put) in self._switches.items():
                if state[name] is not UNREADABLE and _attempt(get) != state[name]:
                    _attempt(put, state[name])
        return self.read() == state


def _default_of(function: str, argument: str) -> Any:
    parameter = inspect.signature(attrgetter(function)(torch)).parameters.get(argument)
    return UNREADABLE if parameter is None else parameter.default


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """torch refuses to read the old TF32 switches once the new ones have been set."""
    try:
        return function(*arguments)
    except (AttributeError, AssertionError, OSError, RuntimeError, TypeError):
        return UNREADABLE
