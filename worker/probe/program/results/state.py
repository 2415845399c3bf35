"""The models and optimizers of a process, with names for their tensors that hold in every run."""

from __future__ import annotations

import weakref
from collections import Counter
from typing import Any, Iterable, Iterator

import torch

from torchtrend.worker.probe import kernels

Named = Iterator["tuple[str, Any]"]


class State:
    def __init__(self) -> None:
        self.models: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self.optimizers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._names: dict[int, tuple[str, Any]] = {}  # by id, with a weak reference to the object
        self._counts: Counter[str] = Counter()

    def add_model(self, model: Any) -> bool:
        """Name the model and its tensors. Return False if it is known."""
        if self._known_name(model):
            return False
        name = self.name_of(model, type(model).__name__)
        self.models[name] = model
        for path, tensor in model.named_parameters(prefix=name):
            self.name_of(tensor, path)
        return True

    def add_optimizer(self, optimizer: Any) -> str:
        name = self.name_of(optimizer, type(optimizer).__name__)
        self.optimizers[name] = optimizer
        return name

    def name_of(self, thing: Any, wanted: str = "") -> str:
        """Return the name that a thing has, or else give it one. A tensor's may be its shape."""
        if not (name := self._known_name(thing)):
            wanted = wanted or f"tensor{list(thing.shape)}"
            self._counts[wanted] += 1
            name = wanted if self._counts[wanted] == 1 else f"{wanted}#{self._counts[wanted]}"
            self._names[id(thing)] = name, weakref.ref(thing)
        return name

    def _known_name(self, thing: Any) -> str | None:
        name, reference = self._names.get(id(thing), (None, type(None)))
        return name if reference() is thing else None

    def weights(self, parameters: Iterable[Any]) -> Named:
        return ((self.name_of(p), p.detach()) for p in parameters if kernels.is_dense(p))

    def gradients(self, parameters: Iterable[Any]) -> Named:
        return ((self.name_of(p), p.grad.detach()) for p in parameters if kernels.is_dense(p.grad))

    def of_model(self, model: Any) -> Named:
        yield from self.weights(model.parameters())
        yield from self._buffers(model)

    def _buffers(self, model: Any) -> Named:
        buffers = model.named_buffers(prefix=self.name_of(model))
        yield from ((path, buffer.detach()) for path, buffer in buffers if kernels.is_dense(buffer))

    def of_optimizer(self, optimizer: Any) -> Named:
        """Yield what it holds for each weight. Its count of steps has no fixed type."""
        for parameter in parameters_of(optimizer):
            for field, value in optimizer.state.get(parameter, {}).items():
                if field != "step" and kernels.is_dense(value):
                    yield f"{field} of {self.name_of(parameter)}", value.detach()

    def leaves(self) -> Named:
        """Yield all that carries over from one step to the next, each tensor once."""
        named: dict[str, Any] = {}
        for model in list(self.models.values()):
            is_trained = self.optimizers or any(p.grad is not None for p in model.parameters())
            named.update(self.of_model(model) if is_trained else self._buffers(model))
        for optimizer in list(self.optimizers.values()):
            named.update([*self.weights(parameters_of(optimizer)), *self.of_optimizer(optimizer)])
        return iter(named.items())


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def settings_of(optimizer: Any) -> Named:
    """Yield the learning rate and the other numbers of each group of weights."""
    for number, group in enumerate(optimizer.param_groups):
        for name, value in group.items():
            values = value if isinstance(value, tuple) else (value,)
            if all(
                isinstance(v, (int, float, torch.Tensor)) and type(v) is not bool for v in values
            ):
                path = f"{name} of group {number + 1}" if number else name
                yield (
                    path,
                    torch.tensor(list(map(float, values)), dtype=torch.float32, device="cpu"),
                )
