"""Saving and restoring torch's global switches and the current folder, between cases."""

from __future__ import annotations

import inspect
import os
import warnings
from functools import partial
from operator import attrgetter
from typing import Any, Callable, Dict

import torch

State = Dict[str, Any]

# Each is a getter and a setter in `torch`. A build that lacks them does not have that switch.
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
READ_ONLY = [
    "is_inference_mode_enabled",
    "_C._len_torch_function_stack",
    "_C._len_torch_dispatch_stack",
    "_C._get_default_device",
]
# The defaults of these arguments are only reported.
ARGUMENTS = [
    ("optim.Optimizer.zero_grad", "set_to_none"),
    ("optim.Adam", "foreach"),
    ("optim.Adam", "fused"),
]
FOLDER = "current folder"
UNREADABLE = object()
_DENORMAL = 5e-324  # as a literal, it would be multiplied when this file is compiled


class Switches:
    def __init__(self) -> None:
        self._accessors: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
            **{get: (partial(_call, get), partial(_call, put)) for get, put in FUNCTIONS},
            **{key: (partial(attrgetter(key), torch), partial(_set, key)) for key in ATTRIBUTES},
            **{get: (partial(_call, get), lambda value: None) for get in READ_ONLY},
            "flush_denormal": (lambda: _DENORMAL * 2 == 0, torch.set_flush_denormal),
            FOLDER: (os.getcwd, os.chdir),
        }
        self.defaults = {k: value for k, value in self.read().items() if value is not UNREADABLE}
        self._accessors = {name: self._accessors[name] for name in self.defaults}

    def describe_defaults(self) -> dict[str, str]:
        values = {k: value for k, value in self.defaults.items() if k not in (*READ_ONLY, FOLDER)}
        for function, argument in ARGUMENTS:
            values[f"{function}({argument})"] = _attempt(_default_of, function, argument)
        return {name: str(value) for name, value in values.items() if value is not UNREADABLE}

    def read(self) -> State:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some getters are deprecated
            return {name: _attempt(getter) for name, (getter, _) in self._accessors.items()}

    def restore(self, state: State) -> bool:
        """Set the switches to a state that was read earlier. Return True if all of them took it."""
        if self.read() == state:
            return True
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name, (getter, setter) in self._accessors.items():
                if state[name] is not UNREADABLE and _attempt(getter) != state[name]:
                    _attempt(setter, state[name])
        return self.read() == state


def _call(function: str, *arguments: Any) -> Any:
    return attrgetter(function)(torch)(*arguments)


def _set(name: str, value: Any) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(attrgetter(owner)(torch), attribute, value)


def _default_of(function: str, argument: str) -> Any:
    parameter = inspect.signature(attrgetter(function)(torch)).parameters.get(argument)
    return UNREADABLE if parameter is None else parameter.default


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result, or UNREADABLE, as for old TF32 switches once the new ones are set."""
    try:
        return function(*arguments)
    except (AttributeError, AssertionError, OSError, RuntimeError, TypeError):
        return UNREADABLE
