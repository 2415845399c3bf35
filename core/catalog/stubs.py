"""Stubs for torch and the other packages that workload files import but the host lacks.

A stub's repr can go into a revision, and a stubbed module's repr names `Finder` and this module.
Renaming either would start users' series anew.
"""

import importlib.abc
import importlib.machinery
import inspect
import site
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

# The host has these, and parameters are often computed with NumPy.
REAL_PACKAGES = {"torchtrend", "numpy", "packaging", *sys.stdlib_module_names}
OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"


class _Version(str):
    """A torch version that is later than any other. Like torch's own, it compares with tuples."""

    def __gt__(self, other: object) -> bool:
        return True

    def __lt__(self, other: object) -> bool:
        return False

    __ge__, __le__ = __gt__, __lt__


class Stub:
    """An object that accepts any attribute, call, operator or subclass, and does no work."""

    _path = "stand-in"

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name == "__version__":
            return _Version("999.0.0")
        if name.startswith("__"):
            raise AttributeError(name)
        return _stub_named(f"{self._path}.{name}")

    def __call__(self, *args: object, **kwargs: object) -> Any:
        decorates = len(args) == 1 and (inspect.isfunction(args[0]) or inspect.isclass(args[0]))
        return args[0] if decorates else self

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return (type(self._path, (_Base,), {}),)  # a class may have two such bases

    def __repr__(self) -> str:
        return self._path

    def __iter__(self) -> Iterator[Any]:
        return iter((self, self))

    def __index__(self) -> int:
        return 1

    __len__ = __index__

    def __exit__(self, *exception: object) -> None:
        pass

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, Stub)

    def _itself(self, *args: object) -> Any:
        return self


for _name in [
    *(side + operator for operator in OPERATORS.split() for side in ("", "r")),
    *["neg", "pos", "abs", "invert", "lt", "le", "gt", "ge", "getitem", "setitem", "enter"],
]:
    setattr(Stub, f"__{_name}__", Stub._itself)


class _AnyClassAttribute(type):
    def __getattr__(cls, name: str) -> Any:
        return getattr(_stub_named(cls.__name__), name)


class _Base(Stub, metaclass=_AnyClassAttribute):
    """The real base of a class that inherits from a stub, such as torch.nn.Module."""


def _stub_named(path: str) -> Stub:
    stub = Stub()
    stub._path = path
    return stub


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(_stub_named(self.__name__), name)


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Supplies stubs to the files under `roots`. A library's own optional imports still fail.

    The first root is the workload file's folder, and the others are its project's.
    """

    def __init__(self, *roots: Path) -> None:
        self._roots = roots

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        package = name.partition(".")[0]
        if isinstance(sys.modules.get(package), _Module) or (
            name == package and self._needs_stub(package)
        ):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def _needs_stub(self, package: str) -> bool:
        if package == "torch":
            return True
        is_neighbour = any(
            (root / package).is_dir() or (root / f"{package}.py").exists() for root in self._roots
        )
        if is_neighbour or package in REAL_PACKAGES:
            return False
        frame = sys._getframe(2)
        while "importlib" in frame.f_code.co_filename and frame.f_back is not None:
            frame = frame.f_back
        importer = Path(frame.f_code.co_filename)
        if importer.is_relative_to(self._roots[0]):
            return True
        # A project's folder may hold the virtual environment that torchtrend runs in.
        is_installed = any(map(importer.is_relative_to, site.getsitepackages()))
        return not is_installed and any(map(importer.is_relative_to, self._roots))
