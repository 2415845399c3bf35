"""Compiles CUDA C with the NVRTC in torch's wheel, and launches it. Needs no nvcc."""

from __future__ import annotations

import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

import torch

# Below site-packages: the layouts of CUDA 13, of CUDA 11 and 12, and of self-contained wheels.
LIBRARY_FOLDERS = ("nvidia/cu[0-9]*/lib", "nvidia/cuda_nvrtc/lib", "torch/lib")


def launch(source: str, name: str, blocks: int, threads: int, *args: torch.Tensor | int) -> None:
    """Queue an `extern "C"` kernel on torch's current stream, compiling it on first use.

    A tensor arrives as a pointer to its data, and an integer as a `long long`.
    """
    kernel = _load(source, name, torch.cuda.current_device())
    values = [ctypes.c_int64(arg if isinstance(arg, int) else arg.data_ptr()) for arg in args]
    pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
    stream = c_void_p(torch.cuda.current_stream().cuda_stream)
    _drive("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, None)


def compile_cubin(source: str, capability: tuple[int, int]) -> bytes:
    """Return machine code for a card. Unlike PTX, it loads under a driver older than NVRTC."""
    nvrtc, program, size = _nvrtc(), c_void_p(), c_size_t()
    options = (c_char_p * 1)(f"--gpu-architecture=sm_{_architecture(capability)}".encode())
    nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options):
            nvrtc.nvrtcGetProgramLogSize(program, byref(size))
            log = ctypes.create_string_buffer(size.value)
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC could not compile the kernel:\n{log.value.decode()}")
        nvrtc.nvrtcGetCUBINSize(program, byref(size))
        cubin = ctypes.create_string_buffer(size.value)
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return cubin.raw
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


def _architecture(capability: tuple[int, int]) -> int:
    """Return the newest architecture that NVRTC knows and that the card can run."""
    count = c_int()
    _nvrtc().nvrtcGetNumSupportedArchs(byref(count))
    known = (c_int * count.value)()
    _nvrtc().nvrtcGetSupportedArchs(known)
    major, minor = capability
    usable: list[int] = [arch for arch in known if 0 <= arch - 10 * major <= minor]
    if not usable:
        raise NotImplementedError(f"this build's NVRTC cannot compile for sm_{major}{minor}")
    return max(usable)


@functools.lru_cache(maxsize=None)
def _nvrtc() -> ctypes.CDLL:
    site = Path(torch.__file__).parent.parent
    # NVRTC opens its built-ins by bare name, which only works once they are loaded.
    for folder in LIBRARY_FOLDERS:
        for path in site.glob(f"{folder}/libnvrtc-builtins.so*"):
            ctypes.CDLL(str(path))
    paths = [
        str(path)
        for folder in LIBRARY_FOLDERS
        for path in sorted(site.glob(f"{folder}/libnvrtc*.so*"))
        if "builtins" not in path.name and ".alt." not in path.name
    ]
    # A local build has no wheel, and uses the toolkit that it was built with.
    name = paths[0] if paths else f"libnvrtc.so.{str(torch.version.cuda).split('.')[0]}"
    try:
        library = ctypes.CDLL(name)
    except OSError as error:
        raise NotImplementedError(f"this build has no NVRTC: {error}") from None
    if not hasattr(library, "nvrtcGetSupportedArchs"):
        raise NotImplementedError("this build's NVRTC is older than CUDA 11.2")
    return library


@functools.lru_cache(maxsize=None)
def _load(source: str, name: str, device_index: int) -> c_void_p:
    cubin = compile_cubin(source, torch.cuda.get_device_capability(device_index))
    torch.cuda.synchronize()  # makes torch's context this thread's current one
    module, kernel = c_void_p(), c_void_p()
    _drive("cuModuleLoadData", byref(module), cubin)
    _drive("cuModuleGetFunction", byref(kernel), module, name.encode())
    return kernel


@functools.lru_cache(maxsize=None)
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _drive(function: str, *args: object) -> None:
    status = getattr(_driver(), function)(*args)
    if status:
        reason = c_char_p()
        _driver().cuGetErrorString(status, byref(reason))
        raise RuntimeError(f"CUDA error {status} in {function}: {(reason.value or b'').decode()}")
