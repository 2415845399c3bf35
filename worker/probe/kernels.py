"""Python code that stands in for one of torch's ops, in every call of it.

The code is registered for BackendSelect, which every call passes after autograd. So backward ops
and compiled code reach it too. Unlike under a dispatch mode, no other op pays for it, and none
takes another branch.
"""

from __future__ import annotations

from functools import lru_cache, reduce
from operator import or_
from typing import Any, Callable

import torch

from torchtrend.worker.probe import compiler

_GENERIC_KEYS = "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"
_libraries: dict[Any, Any] = {}  # by op. A kernel stays registered while its library lives
_kernels: dict[Any, Callable[..., Any]] = {}
_remedies: dict[Any, Any] = {}  # the libraries that a remedy has made, by op


def is_available() -> bool:
    """True from torch 1.13 on."""
    return hasattr(getattr(torch, "_C", None), "_dispatch_keyset_full_after")


def overloads(names: str) -> list[Any]:
    """Return those of some names, such as "mm sum.dim_IntList", that this torch has kernels for."""
    paths = (f"{name}.default".split(".")[:2] for name in names.split())
    ops = (getattr(getattr(torch.ops.aten, op, None), overload, None) for op, overload in paths)
    return [op for op in ops if op and not is_composite(op)]


def is_composite(op: Any) -> bool:
    """True if an op, such as `linear`, is taken apart before it reaches a dispatch mode."""
    return _has_kernel(op, "CompositeImplicitAutograd")


def all_overloads(name: str) -> list[Any]:
    """Return those of an op in a profile that the dispatcher knows. It may know none."""
    packet = getattr(torch.ops.aten, name[len("aten::") :], None) if "aten::" in name else None
    ops = (getattr(packet, overload) for overload in (packet.overloads() if packet else ()))
    return [op for op in ops if torch._C._dispatch_has_kernel(op.name())]


def adopt(op: Any, kernel: Callable[..., Any], library: Any) -> None:
    """Keep a remedy's kernel in its place, until one of ours takes that and calls it."""
    _kernels[op], _remedies[op] = kernel, library


def register(op: Any, kernel: Callable[..., Any]) -> None:
    """Put the kernel in the op's place, or in that of the one that was registered before."""
    _kernels[op] = kernel
    if op not in _libraries:
        # torch allows one kernel from Python, and drops it with its library.
        _remedies.pop(op, None)
        _libraries[op] = torch.library.Library("aten", "IMPL")
        run = compiler.never_compiled(lambda *args, **kwargs: _kernels[op](*args, **kwargs))
        _libraries[op].impl(op, run, "BackendSelect")


def kernel_of(op: Any) -> Callable[..., Any]:
    """Return what runs the op now: a kernel of ours, such as a remedy's, or else torch's own."""
    return _kernels.get(op) or (lambda *args, **kwargs: run_original(op, args, kwargs))


def run_original(op: Any, args: Any, kwargs: Any) -> Any:
    keys = reduce(or_, map(torch._C._dispatch_keys, tensors_in([args, list(kwargs.values())])))
    backend_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    key = (keys & backend_keys).highestPriorityTypeId()
    if torch._C._meta_in_tls_dispatch_include():  # the compiler's fake tensors have no memory
        key = torch._C.DispatchKey.Meta
    return op._op_dk(_key_of(op, key), *args, **kwargs)


@lru_cache(maxsize=None)
def _key_of(op: Any, backend_key: Any) -> Any:
    """Return the key of the op's kernel. Many ops have one for all backends."""
    generic_keys = (getattr(torch._C.DispatchKey, name, None) for name in _GENERIC_KEYS)
    for key in filter(None, [backend_key, *generic_keys]):
        if _has_kernel(op, key):  # calling one that is not there would crash
            return key
    raise NotImplementedError(f"{op} has no kernel for {backend_key}")


def _has_kernel(op: Any, key: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        items = [map_tensors(change, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value) if isinstance(value, torch.Tensor) else value


def tensors_in(value: Any) -> list[Any]:
    tensors: list[Any] = []
    map_tensors(tensors.append, value)
    return tensors


def is_dense(value: Any) -> bool:
    """True of an ordinary tensor, whose elements lie in memory."""
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_meta)
    )
