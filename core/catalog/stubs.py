"""Stubs for torch and the other packages that workload files import but the host lacks."""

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
    """Later than any real one. torch's own compares with tuples too."""

    def __gt__(self, other: object) -> bool:
        return True

    def __lt__(self, other: object) -> bool:
        return False

    __ge__, __le__ = __gt__, __lt__


class Stub:
    """Takes any attribute, call, operator or subclass, and does no work."""

    _path = "stand-in"

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name == "__version__":
            return _Version("999.0.0")
        if name.startswith("__"):
            raise AttributeError(name)
        return stand_in(f"{self._path}.{name}")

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
        return getattr(stand_in(cls.__name__), name)


class _Base(Stub, metaclass=_AnyClassAttribute):
    """What a class gets that inherits from a stub, such as torch.nn.Module."""


def stand_in(path: str) -> Stub:
    made = Stub()
    made._path = path
    return made


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(stand_in(self.__name__), name)


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers the imports of files under `roots`. A library's own optional imports still fail.

    The first is the workload file's folder, and the others are its project's.
    """

    def __init__(self, *roots: Path) -> None:
        self._roots = roots

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        package = name.partition(".")[0]
        if isinstance(sys.modules.get(package), _Module) or (
            name == package and self._wanted(package)
        ):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def _wanted(self, package: str) -> bool:
        if package == "torch":
            return True
        neighbour = any(
            (r / package).is_dir() or (r / f"{package}.py").exists() for r in self._roots
        )
        if neighbour or package in REAL_PACKAGES:
            return False
        frame = sys._getframe(2)
        while "importlib" in frame.f_code.co_filename and frame.f_back is not None:
            frame = frame.f_back
        importer = Path(frame.f_code.co_filename)
        if importer.is_relative_to(self._roots[0]):
            return True
        # A project's folder may hold the virtual environment that torchtrend runs in.
        installed = any(map(importer.is_relative_to, site.getsitepackages()))
        return not installed and any(map(importer.is_relative_to, self._roots))
