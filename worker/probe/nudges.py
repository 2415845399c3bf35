"""The control for round-off: a run in which the inputs of sums and products are off by one unit.

A kernel that adds in another order gives the exact result of inputs that are off by about so much.
Each op is nudged in its own dtype, since a cast to bfloat16 would swallow a nudge to the weights.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import partial
from typing import Any, Callable, Iterable

import torch

from torchtrend.worker.probe import kernels

SUMMING_OPS = """
    mm addmm bmm baddbmm mv addmv dot convolution convolution_backward sum sum.dim_IntList
    mean.dim cumsum var.correction std.correction linalg_vector_norm _softmax _log_softmax
    native_layer_norm native_group_norm native_batch_norm mkldnn_rnn_layer _fft_r2c _fft_c2c
    _linalg_solve_ex _linalg_eigh _linalg_svd linalg_qr linalg_cholesky_ex linalg_inv_ex
    _native_multi_head_attention _transformer_encoder_layer_fwd
    _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention
    _scaled_dot_product_efficient_attention
"""
_INTEGERS = {2: "int16", 4: "int32", 8: "int64"}  # by bytes

_thread = threading.local()
_dtypes: set[Any] = set()
_listeners: list[Callable[[str], None]] = []


def install(on_new_dtype: Callable[[str], None]) -> None:
    """Nudge every later call of those ops, and tell of each dtype when it is first nudged."""
    _listeners.append(on_new_dtype)
    for op in kernels.overloads(SUMMING_OPS) if kernels.is_available() else ():
        kernels.register(op, partial(_run_nudged, op))


def stop() -> None:
    """Leave this thread's later calls alone."""
    _thread.in_op = True


def nudge_in_place(tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        with suppress(RuntimeError):  # an expanded tensor takes no values
            tensor.data.copy_(nudged(tensor))


def nudged(tensor: Any, bit: int = 4) -> Any:
    """Return the tensor with its last bit flipped wherever another low `bit` is set.

    So half of the elements move, up or down. Zeros, small whole numbers and infinities stay, and
    equal elements stay equal: masks, counts and ties mean what they did.
    """
    is_float = kernels.is_dense(tensor) and tensor.is_floating_point() and not tensor.is_neg()
    if not is_float or tensor.element_size() not in _INTEGERS:
        return tensor
    for tell in () if tensor.dtype in _dtypes else _listeners:
        tell(str(tensor.dtype)[len("torch.") :])
    _dtypes.add(tensor.dtype)
    bits = tensor.detach().view(getattr(torch, _INTEGERS[tensor.element_size()]))
    return (bits & bit).ne_(0).bitwise_xor_(bits).view(tensor.dtype)


def _run_nudged(op: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(_thread, "in_op", False):
        return kernels.run_original(op, args, kwargs)
    _thread.in_op = True
    try:
        # Later vectors stay, since batch norm writes its running statistics to them.
        # They go by another bit, or a tensor that was nudged before would be nudged back.
        inputs = [
            nudged(x, bit=2) if isinstance(x, torch.Tensor) and (not n or x.dim() > 1) else x
            for n, x in enumerate(args)
        ]
        return kernels.run_original(op, inputs, kwargs)
    finally:
        _thread.in_op = False
