"""A user's environment, and packages that are compiled against a stand-in for torch."""

import hashlib
import subprocess
import sys
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

from uv import find_uv_bin

from tests.support.product import SCRIPTED_TORCH

LOADS_ITS_LIBRARY = """
import ctypes as _ctypes
LIBRARY_FOLDER = __file__.rpartition("/")[0] + "/lib"
_ctypes.CDLL(LIBRARY_FOLDER + "/libc10.so")
"""


def install(index, folder, *packages):
    """Make a virtual environment, as its owner would."""
    uv = [find_uv_bin(), "--no-config", "--no-cache", "--quiet"]
    if not folder.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    options = ["--python", folder, "--default-index", index.url()]
    subprocess.run([*uv, "pip", "install", *options, *packages], check=True)
    return folder


def add_real_setuptools(index):
    real = metadata.distribution("setuptools")
    names = [str(file) for file in real.files if "__pycache__" not in file.parts]
    kept = [name for name in names if not name.startswith("setuptools-") and "/tests/" not in name]
    files = {name: real.locate_file(name).read_bytes() for name in kept}
    files["setuptools-79.0.dist-info/entry_points.txt"] = real.read_text("entry_points.txt")
    index.wheels[:] = [wheel for wheel in index.wheels if wheel.project != "setuptools"]
    index.add("setuptools", "79.0", files=files)


def symbol_of(torch):
    """Return a function that only this torch has."""
    return f"_Zof{hashlib.sha1(torch.encode()).hexdigest()[:8]}"


def add_native_torch(index, *versions, **options):
    for version in versions:
        source = SCRIPTED_TORCH.replace('"0.0.0"', repr(version), 1) + LOADS_ITS_LIBRARY
        source += f"SYMBOL = {symbol_of(version)!r}\n"
        files = {"torch/__init__.py": source, "torch/lib/libc10.so": _libc10(version)}
        index.add("torch", version, files=files, **options)


def add_compiled(index, name, version, torch):
    """Add a package that pins no torch, and loads under that one alone."""
    symbol = symbol_of(torch)
    library = _compile(f"int {symbol}(void); int call(void) {{ return {symbol}(); }}", torch)
    source = f"import ctypes, torch\n__version__ = {version!r}\n"
    source += 'ctypes.CDLL(__file__.replace("__init__.py", "ops.so"))'
    module = name.replace("-", "_")
    files = {f"{module}/__init__.py": source, f"{module}/ops.so": library}
    index.add(name, version, requires=["torch"], files=files)


def _libc10(torch):
    return _compile(f"int {symbol_of(torch)}(void) {{ return {int(torch.split('.')[1])}; }}")


@cache
def _compile(source, torch=None):
    with tempfile.TemporaryDirectory() as folder:
        options = ["-Wl,-soname,libc10.so"]
        if torch:
            Path(folder, "libc10.so").write_bytes(_libc10(torch))
            options = ["-L.", "-lc10"]
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "out.so", *options]
        subprocess.run(command, input=source.encode(), cwd=folder, check=True)
        return Path(folder, "out.so").read_bytes()
