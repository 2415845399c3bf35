"""What a process that runs inside an environment inherits, and how it ends with its parent."""

import ctypes
import os
import signal
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from torchtrend.settings import PREFIX, Settings

# LD_LIBRARY_PATH is left out because it would give every build the host's CUDA libraries
# (`gpu.link_driver` keeps the driver), and OMP_ and MKL_ because the probe sets the thread count.
_ALLOWED = (
    *("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "XDG_CACHE_HOME"),
    *("LANG", "LANGUAGE", "LC_*"),
    *("CUDA_*", "NVIDIA_*", "CUBLAS_*", "CUDNN_*", "NCCL_*"),
    *("PYTORCH_*", "TORCH_*", "TORCHINDUCTOR_*", "TORCHDYNAMO_*", "TRITON_*", "HF_*"),
    *("CC", "CXX"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
)
# These stay out even where TORCHTREND_PASS_ENV names them.
_NEVER = ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE", f"{PREFIX}*")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_AFFECT_SPEED = (
    *("OMP_*", "GOMP_*", "KMP_*", "MKL_*", "OPENBLAS_*"),
    *("DNNL_*", "ONEDNN_*", "MKLDNN_*", "ATEN_*"),
    *("GLOO_*", "THP_MEM_ALLOC_ENABLE", "TOKENIZERS_PARALLELISM"),
    *("LD_PRELOAD", "LD_LIBRARY_PATH", "MALLOC_*", "GLIBC_TUNABLES"),
    *("PYTHONMALLOC", "PYTHONOPTIMIZE"),
)

_PR_SET_PDEATHSIG = 1
# Looked up now: between fork and exec, the dynamic loader's lock may be held by a lost thread.
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def child_variables(settings: Settings) -> dict[str, str]:
    """Return the variables of this process that code under test may see."""
    allowed = (*_ALLOWED, *settings.pass_env)
    return _python_library_path() | {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name, pattern) for pattern in allowed)
        and not any(fnmatchcase(name.upper(), pattern) for pattern in _NEVER)
    }


def own_variables(names: Iterable[str]) -> dict[str, str]:
    """Return those of the variables that this process has."""
    return {name: os.environ[name] for name in names if name in os.environ}


def _python_library_path() -> dict[str, str]:
    """Return the entry of LD_LIBRARY_PATH that this Python and its environments need to start.

    A Python that was moved after it was built needs it, such as that of actions/setup-python.
    """
    folder = Path(sys.base_prefix, "lib")
    is_shared, built_for = sysconfig.get_config_vars("Py_ENABLE_SHARED", "LIBDIR")
    listed = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    is_needed = (
        is_shared and not Path(built_for).is_relative_to(sys.base_prefix) and folder in listed
    )
    return {"LD_LIBRARY_PATH": str(folder)} if is_needed else {}


def dropped(given: Mapping[str, str]) -> list[str]:
    """Return the variables of this process that affect speed, and that `given` lacks."""
    only_for_python = "LD_LIBRARY_PATH", str(Path(sys.base_prefix, "lib"))  # as the Action sets it
    return sorted(
        name
        for name, value in os.environ.items()
        if value and given.get(name) != value and (name, value) != only_for_python
        if any(fnmatchcase(name, pattern) for pattern in _AFFECT_SPEED)
    )


def describe_exit(status: int) -> str:
    """Return words such as "exited with status 1" or "was killed by SIGSEGV"."""
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"was killed by {name}"


def die_with_parent() -> None:
    """Have the kernel kill this child when the thread that started it ends."""
    if _prctl is not None:
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
