"""Run uv with our cache and our choice of indexes, and without the user's other settings."""

import os
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from torchtrend.errors import TorchtrendError
from torchtrend.releases.index_config import Index
from torchtrend.settings import Settings
from torchtrend.worker.environments.commands import run_command
from torchtrend.worker.environments.layout import Layout
from torchtrend.worker.processes import child_variables

# These configure the network and downloads. uv's other variables would change what is installed.
_PASSED_ON = (
    *("UV_HTTP_*", "UV_CONCURRENT_*", "UV_OFFLINE", "UV_LOCK_TIMEOUT"),
    *("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST", "SSL_CLIENT_CERT"),
    *("UV_KEYRING_PROVIDER", "NETRC"),
    *("UV_PYTHON_DOWNLOADS*", "UV_PYTHON_INSTALL_*", "XDG_DATA_HOME"),
)
_LOG_PREFIXES = ("Using ", "Resolved ", "Download", "Prepared ", "Installed ")


class UvError(TorchtrendError):
    """uv failed. The message is its own, on one line and without credentials."""

    @property
    def is_conflict(self) -> bool:
        return "No solution found" in str(self)

    @property
    def is_disk_full(self) -> bool:
        return any(text in str(self) for text in ("No space left", "quota exceeded"))


def run_uv(
    arguments: Sequence[str | Path],
    settings: Settings,
    *,
    tick: Callable[[str], None],
    indexes: Sequence[Index] = (),
    files: Mapping[str, str] | None = None,
    extra_variables: Mapping[str, str] | None = None,
    other_indexes: Sequence[Index] = (),
) -> str:
    """Run uv, and return its standard output. The last of `indexes` is the default index.

    The secrets of `indexes` and `other_indexes` are removed from every message.
    """
    from uv import find_uv_bin  # a host that measures only existing interpreters can do without

    variables = {
        **child_variables(settings),
        **{k: v for k, v in os.environ.items() if any(fnmatchcase(k, p) for p in _PASSED_ON)},
        **_index_variables(indexes),
        **(extra_variables or {}),
        "UV_CACHE_DIR": str(Layout(settings.envs).uv_cache),
        "UV_NO_CONFIG": "1",
        "UV_NO_WRAP": "1",
        "NO_COLOR": "1",
    }

    def scrub(text: str) -> str:
        for index in (*indexes, *other_indexes):
            text = index.scrub(text)
        return text

    uv = run_command(
        [find_uv_bin(), *arguments],
        variables=variables,
        tick=lambda log: tick(scrub(log)),
        files=files,
    )
    if uv.returncode != 0:
        lines = (line.strip() for line in scrub(uv.stderr).splitlines())
        message = " ".join(line for line in lines if line and not line.startswith(_LOG_PREFIXES))
        if len(message) > 1200:  # keep mostly the end, where uv puts its conclusion
            message = f"{message[:200]} ... {message[-1000:]}"
        raise UvError(message.removeprefix("error: ") or f"uv ended with status {uv.returncode}")
    return uv.stdout


def _index_variables(indexes: Sequence[Index]) -> dict[str, str]:
    """Return the indexes as variables, because any user of the machine can read arguments."""
    if not indexes:
        return {}
    *others, default = indexes
    variables = {"UV_DEFAULT_INDEX": default.quoted_url}
    if others:
        # PyTorch's index also holds stale copies of common packages, at which uv's default
        # strategy would stop. With this one it wins only ties, so that its pinned companions
        # cannot be displaced by a namesake on the default index.
        variables["UV_INDEX"] = " ".join(index.quoted_url for index in others)
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return variables
