"""Hooks on torch that show the watcher a program's values, where the user's own code meets them.

No release changes what is meant at these places, whatever ops it runs between them.
"""

from __future__ import annotations

import sys
import threading
import traceback
import zlib
from collections import Counter
from contextlib import contextmanager
from typing import Any, Iterator

import torch

from torchtrend.worker.probe import graphs, kernels
from torchtrend.worker.probe.program import sources
from torchtrend.worker.probe.program.marks import Call, wrap
from torchtrend.worker.probe.program.progress import is_loader_worker, progress
from torchtrend.worker.probe.program.results import state
from torchtrend.worker.probe.program.results.watcher import Watcher, leaves_of

# The ways in which a tensor's values leave torch. A condition is left out: round-off may tip it.
READS = "item tolist numpy __float__ __int__ __index__ __array__ __format__ __repr__".split()  # noqa: SIM905
COMPILERS = ("torch._dynamo.", "torch._functorch._aot_autograd.", "torch._inductor.")


class Hooks:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._state, self._thread = watcher, watcher.state, watcher.thread
        self._leaves: dict[int, Any] = {}  # that the backward pass under way will reach
        self._seen_gradients: set[int] = set()  # of the weights, since their last update
        self._updates: Counter[str] = Counter()  # by optimizer
        self._called_a_model = False
        self._hooked_optimizers: set[type] = set()

    def install(self) -> None:
        wrap(torch.nn.Module, "__call__", self._call_model)
        wrap(torch.autograd, "backward", self._backward)
        wrap(torch.optim.Optimizer, "__init__", self._init_optimizer)
        loaders = sys.modules["torch.utils.data.dataloader"]
        wrap(loaders._BaseDataLoaderIter, "__next__", self._next_batch)
        for name in READS:
            wrap(torch.Tensor, name, self._read)

    def observe_variables(self, variables: dict[str, Any]) -> None:
        """Observe the tensors that code without a model keeps in variables."""

        def leaves() -> Iterator[tuple[str, Any]]:
            for name, value in list(variables.items()):
                if isinstance(value, torch.Tensor):
                    yield from ((name + path, leaf) for path, leaf in leaves_of(value))

        if not self._called_a_model:
            self._watcher.observe("variable", "", leaves)

    def _is_inside(self) -> bool:
        """True within a model, a loader or an optimizer, of which only the result counts."""
        return getattr(self._thread, "is_inside", False) or self._watcher.is_busy

    @contextmanager
    def _inside(self) -> Iterator[None]:
        self._thread.is_inside = True
        try:
            yield
        finally:
            self._thread.is_inside = False

    def _call_model(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside() or is_loader_worker():
            return call(*args, **kwargs)
        if _is_compilers_graph(args[0]):
            with self._inside():
                return call(*args, **kwargs)
        observe = self._watcher.observe
        model = vars(args[0]).get("_modules", {}).get("_orig_mod", args[0])  # if it is compiled
        name, inputs = type(model).__name__, {str(n): x for n, x in enumerate(args[1:])}
        inputs.update(kwargs)
        if threading.get_ident() != progress.thread and not graphs.is_capturing():
            with self._watcher.busy():  # requests come in any order
                name += f" {_fingerprint(inputs)}"
        self._called_a_model = True
        if self._state.add_model(model) and not _is_lazy(model):
            observe("weights", self._state.name_of(model), lambda: self._state.of_model(model))
        observe("input", name, args[1] if len(args) == 2 and not kwargs else inputs)
        with self._inside():
            result = call(*args, **kwargs)
        observe("output", name, result)
        return result

    def _next_batch(self, next_batch: Call, iterator: Any) -> Any:
        if self._is_inside() or threading.get_ident() != progress.thread:
            return next_batch(iterator)
        with self._inside():
            batch = next_batch(iterator)
        self._watcher.observe("batch", "", batch)
        return batch

    def _backward(self, backward: Call, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        is_nested, reached = bool(self._leaves), _leaves_of_graph(tensors)
        if self._is_inside() or is_nested:  # a checkpointed block, or an optimizer's closure
            self._leaves.update(reached if is_nested else {})
            return backward(tensors, *args, **kwargs)
        self._watcher.observe("loss", "", tensors)
        self._leaves = reached
        try:
            with self._inside():
                backward(tensors, *args, **kwargs)
        finally:
            self._leaves = {}
        self._seen_gradients.update(reached)
        self._watcher.observe("gradient", "", lambda: self._state.gradients(reached.values()))
        return None

    def _init_optimizer(self, init: Call, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        init(optimizer, *args, **kwargs)
        if type(optimizer) not in self._hooked_optimizers:
            self._hooked_optimizers.add(type(optimizer))
            wrap(type(optimizer), "step", self._step)

    def _step(self, step: Call, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside():
            return step(optimizer, *args, **kwargs)
        observe, name = self._watcher.observe, self._state.add_optimizer(optimizer)
        parameters = state.parameters_of(optimizer)
        unseen = [p for p in parameters if p.grad is not None and id(p) not in self._seen_gradients]
        if unseen:
            observe("gradient", name, lambda: self._state.gradients(unseen))
        observe("setting", name, lambda: state.settings_of(optimizer))
        closure = kwargs.get("closure") or next(iter(args), None)
        if callable(closure):  # which runs the model, as Lightning has it do
            result = step(optimizer, *args, **kwargs)
        else:
            with self._inside():
                result = step(optimizer, *args, **kwargs)
        self._seen_gradients.difference_update(map(id, parameters))
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        observe("weights", name, lambda: self._state.weights(trained))
        self._updates[name] += 1
        self._watcher.steps.has_trained = True
        # Its state is larger than the weights, in which a change of it shows as well. So it is
        # seen ever more seldom, unless in 16 bits its own round-off would add up meanwhile.
        is_narrow = any(parameter.element_size() < 4 for parameter in trained)
        if is_narrow or bin(self._updates[name]).count("1") == 1:
            observe("optimizer", name, lambda: self._state.of_optimizer(optimizer))
        return result

    def _read(self, read: Call, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(2)
        is_ours = not self._is_inside() and threading.get_ident() == progress.thread
        if is_ours and sources.is_users(caller) and not is_loader_worker():
            self._watcher.observe("value", "", tensor)
        return read(tensor, *args, **kwargs)


def _is_compilers_graph(model: Any) -> bool:
    """True of a graph that torch has traced for itself. Each release gives it other inputs."""
    if not any(kind.__name__ == "GraphModule" for kind in type(model).__mro__):
        return False
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    modules = (frame.f_globals.get("__name__", "") for frame in frames)
    caller = next((m for m in modules if not m.startswith(("torchtrend.", "torch.fx."))), "")
    return caller.startswith(COMPILERS)


def _is_lazy(model: Any) -> bool:
    return any(map(torch.nn.parameter.is_lazy, model.parameters()))


def _fingerprint(value: object) -> int:
    starts = [leaf.reshape(-1)[:64].tolist() for _, leaf in leaves_of(value)]
    return zlib.crc32(repr(starts).encode())


def _leaves_of_graph(tensors: Any) -> dict[int, Any]:
    """Return, by id, the tensors whose gradients a backward pass from these will fill."""
    nodes = [tensor.grad_fn for tensor in kernels.tensors_in(tensors) if tensor.grad_fn]
    seen, leaves = set(nodes), {}
    for node in nodes:
        if type(node).__name__ == "AccumulateGrad":
            leaves[id(node.variable)] = node.variable
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                nodes.append(following)
    return leaves
