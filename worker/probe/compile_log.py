"""What torch.compile has made of a process's code, and where its time went.

torch's own logs differ from release to release, and must be switched on before the import. So we
wrap a few of its functions, which have kept their names since 2.1. One that is missing is left out.
"""

from __future__ import annotations

import re
import sys
import threading
import weakref
from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache, wraps
from operator import attrgetter
from time import monotonic
from types import CodeType
from typing import Any, Callable, Iterable, Iterator

import torch

from torchtrend.worker.probe import call_sites, compiled_parts, compiler, imports

# The time of a stage leaves out that of the stages within it.
STAGES = {
    "torch._dynamo.convert_frame": {"_compile": "tracing"},
    "torch._dynamo.output_graph": {"OutputGraph.call_user_compiler": "autograd"},
    "torch._inductor.compile_fx": {"fx_codegen_and_compile": "inductor"},
    "torch._inductor.codecache": {
        "PyCodeCache.load_by_key_path": "kernels",
        "valid_vec_isa_list": "processor",
    },
    "torch._inductor.cpu_vec_isa": {"valid_vec_isa_list": "processor"},
}
GENERATED_KERNEL = re.compile(r"cpp_fused|kernel_cpp")
KERNEL_MARK = "torchtrend::kernel "
MAX_TEXT_CHARACTERS = 200

listeners: list[Callable[[], None]] = []  # are called whenever a compilation has ended
_breaks: dict[object, tuple[str | None, str]] = {}  # by a key of Dynamo's exception
_attempts: Counter[CodeType] = Counter()  # to compile each function
_loops: Counter[tuple[str | None, tuple[str, ...], tuple[str, ...]]] = Counter()
_kernel_names: dict[int, str] = {}  # by the id of a node of Inductor's scheduler
_seconds: dict[str, float] = defaultdict(float)  # by stage
_generated: weakref.WeakSet[Any] = weakref.WeakSet()  # modules
_thread = threading.local()


@lru_cache(maxsize=None)
def install(clock: Callable[[], float] = monotonic) -> None:
    """Wrap each function as its module is imported, and so before others import it by name."""

    def wrap(name: str, module: Any) -> None:
        for path, stage in STAGES.get(name, {}).items():
            _wrap(module, path, lambda *call, stage=stage: _run_stage(stage, clock, *call))
        for path, around in _HOOKS.get(name, {}).items():
            _wrap(module, path, around)

    for name in [name for name in {*STAGES, *_HOOKS} if name in sys.modules]:
        wrap(name, sys.modules[name])
    imports.module_callbacks.append(wrap)


def read() -> dict[str, Any] | None:
    """Return the fields of the host's `Compilation`, or None if torch.compile has done nothing."""
    if not _seconds:
        return None
    utils = sys.modules["torch._dynamo.utils"]
    jumps = (
        (_line_of(reason.user_stack), _first_sentence(reason.reason))
        for reason in getattr(utils, "graph_break_reasons", ())
    )
    breaks = dict([*jumps, *_breaks.values()])
    return {
        "graphs": compiler.graph_count(),
        "breaks": [{"source": line, "reason": reason} for line, reason in breaks.items() if line],
        "recompiles": [_recompiled(code, count) for code, count in _attempts.items() if count > 1],
        "loops": [
            {"kernel": kernel, "ops": ops, "lines": lines, "count": count}
            for (kernel, ops, lines), count in _loops.items()
        ],
        "stage_seconds": dict(_seconds),
    }


def forget_seconds() -> None:
    _seconds.update(dict.fromkeys(_seconds, 0.0))


def clear() -> None:
    for record in (_breaks, _attempts, _loops, _seconds):
        record.clear()


def switch_defaults() -> dict[str, str]:
    """Return Dynamo's and Inductor's switches and numbers, by their full names."""
    defaults = {}
    for name in ("torch._dynamo.config", "torch._inductor.config"):
        config = __import__(name, fromlist=["_config"])
        for key in config._config:
            with suppress(AttributeError):
                if isinstance(value := attrgetter(key)(config), (bool, int, float)):
                    defaults[f"{name}.{key}"] = repr(value)
    return defaults


@contextmanager
def marking_kernels() -> Iterator[None]:
    """Give each generated C++ kernel an event in the profile, as Triton's have."""
    kernels = [
        (module, name, kernel)
        for module in _generated
        for name, kernel in vars(module).items()
        if GENERATED_KERNEL.match(name) and callable(kernel)
    ]
    for module, name, kernel in kernels:
        setattr(module, name, _marked(KERNEL_MARK + name, kernel))
    try:
        yield
    finally:
        for module, name, kernel in kernels:
            setattr(module, name, kernel)


def _marked(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    mark = getattr(torch._C._profiler, "_RecordFunctionFast", torch.profiler.record_function)

    def run(*arguments: Any) -> Any:
        with mark(name):
            return kernel(*arguments)

    return run


def _wrap(module: Any, path: str, around: Callable[..., Any]) -> None:
    """Replace a function or a method by one that calls `around` with it and its arguments."""
    class_name, _, name = path.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    if (found := vars(owner).get(name) if owner else None) is None:
        return
    function = getattr(found, "__func__", found)

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(function, args, kwargs)

    for method in ("cache_clear", "cache_info"):  # of a function that is cached
        if hasattr(function, method):
            setattr(wrapper, method, getattr(function, method))
    setattr(owner, name, classmethod(wrapper) if isinstance(found, classmethod) else wrapper)


def _run_stage(
    stage: str, clock: Callable[[], float], function: Any, args: Any, kwargs: Any
) -> Any:
    outer, start = getattr(_thread, "stage", None), clock()
    mark = torch.profiler.record_function(compiled_parts.COMPILING)
    is_marked = outer is None and torch._C._autograd._profiler_enabled()
    _thread.stage = stage
    try:
        with mark if is_marked else nullcontext():
            result = function(*args, **kwargs)
        if stage == "kernels":
            _generated.add(result)
        return result
    finally:
        _thread.stage, seconds = outer, clock() - start
        _seconds[stage] += seconds
        if outer:
            _seconds[outer] -= seconds
        for listener in () if outer else listeners:
            with suppress(OSError):
                listener()


def _add_break(function: Any, args: Any, kwargs: Any) -> Any:
    with suppress(Exception):
        _breaks[_key_of(args[0])] = _line_of(args[0].real_stack), _first_sentence(args[0].msg)
    return function(*args, **kwargs)


def _remove_break(function: Any, args: Any, kwargs: Any) -> Any:
    _breaks.pop(_key_of(args[0]), None)  # Dynamo has found a way round, or will add it again
    return function(*args, **kwargs)


def _key_of(exception: Exception) -> object:
    """Return what tells an exception from later ones. Keeping it would keep its frames too."""
    return vars(exception).setdefault("torchtrend_key", object())


def _add_attempt(function: Any, args: Any, kwargs: Any) -> Any:
    _attempts.update(code for code in args[:1] if isinstance(code, CodeType))
    return function(*args, **kwargs)


def _name_kernel(function: Any, args: Any, kwargs: Any) -> Any:
    name = function(*args, **kwargs)
    with suppress(Exception):
        _kernel_names.update(dict.fromkeys(map(id, args[0]), name))
    return name


def _add_loops(function: Any, args: Any, kwargs: Any) -> Any:
    """Note each group of fused nodes, and each call of an op that was not generated."""
    result = function(*args, **kwargs)
    with suppress(Exception):
        for group in args[0].nodes:
            nodes = group.get_nodes()
            name = next(filter(None, (_kernel_names.get(id(node)) for node in nodes)), None)
            if name or group.is_extern():
                origins = [origin for node in nodes for origin in node.node.origins]
                own = None if name else getattr(nodes[0].node, "origin_node", None)
                ops, lines = _ops_and_lines([own] if own else origins)
                _loops[name, ops, lines] += 1
    _kernel_names.clear()
    return result


def _ops_and_lines(origins: Iterable[Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    calls = [origin for origin in origins if origin.op == "call_function"]
    targets = (call.meta.get("original_aten") or call.target for call in calls)
    ops = {str(target).split(".")[1] for target in targets if hasattr(target, "overloadpacket")}
    stacks = (
        re.findall(r'File "(.+)", line (\d+)', c.meta.get("stack_trace") or "") for c in calls
    )
    lines = {call_sites.innermost_line(stack) for stack in stacks}
    return tuple(sorted(ops)), tuple(sorted(filter(None, lines)))


def _recompiled(code: CodeType, attempts: int) -> dict[str, Any]:
    dynamo = sys.modules["torch._dynamo"]
    graphs, limit = attempts, dynamo.config.cache_size_limit
    is_refused = attempts >= limit
    if torch.__version__ >= "2.2":  # from when a refusal is an attempt too
        graphs = len(dynamo.eval_frame._debug_get_cache_entry_list(code))
        is_refused = attempts > graphs >= limit
    guards = dynamo.utils.guard_failures.get(code) or [""]
    return {
        "source": call_sites.innermost_line([(code.co_filename, code.co_firstlineno)]),
        "function": code.co_name,
        "guard": _first_sentence(re.sub(r"^\d+/\d+: |  +[#(].*", "", str(guards[-1]))),
        "graphs": graphs,
        "is_at_limit": is_refused,
    }


def _line_of(stack: Iterable[Any]) -> str | None:
    return call_sites.innermost_line([(frame.filename, frame.lineno) for frame in stack])


def _first_sentence(text: str) -> str:
    return text.strip().partition("\n")[0][:MAX_TEXT_CHARACTERS].strip()


_HOOKS: dict[str, dict[str, Callable[..., Any]]] = {
    "torch._dynamo.convert_frame": {"_compile": _add_attempt},
    "torch._dynamo.exc": {
        "Unsupported.add_to_stats": _add_break,
        "Unsupported.remove_from_stats": _remove_break,
    },
    "torch._inductor.utils": {"get_fused_kernel_name": _name_kernel},
    "torch._inductor.scheduler": {"Scheduler.codegen": _add_loops},
}
