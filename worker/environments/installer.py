"""Run uv with our cache and our choice of indexes, and without the user's other settings."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from torchtrend.errors import TorchtrendError, is_disk_full
from torchtrend.releases.index_config import Index
from torchtrend.worker.environments.commands import run_command
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.processes import child_variables

Status = str | Callable[[str], str]  # a line of progress, or a function from uv's log to one

# These configure the network and downloads. uv's other variables would change what is installed.
_PASSED_ON = (
    *("UV_HTTP_*", "UV_CONCURRENT_*", "UV_OFFLINE", "UV_LOCK_TIMEOUT"),
    *("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST", "SSL_CLIENT_CERT"),
    *("UV_KEYRING_PROVIDER", "NETRC"),
    *("UV_PYTHON_DOWNLOADS*", "UV_PYTHON_INSTALL_*", "XDG_DATA_HOME"),
)
_LOG_PREFIXES = ("Using ", "Resolved ", "Download", "Prepared ", "Installed ")
_MISSING = re.compile(
    r"^.*(?:fatal error:|\bnot found\b|No package '|Unable to run).*", re.MULTILINE
)
_RAISED = re.compile(r"^ *(?:\w+Error|error): (?!Failed to).*", re.MULTILINE)


class UvError(TorchtrendError):
    """uv failed. The message is its own, on one line and without credentials."""

    @property
    def is_conflict(self) -> bool:
        return "No solution found" in str(self)

    @property
    def is_disk_full(self) -> bool:
        return any(text in str(self) for text in ("No space left", "quota exceeded"))


class BuildFailedError(UvError):
    """A package of an index has no wheel, and uv could not make one from its sources."""

    def __init__(self, package: str, log: str) -> None:
        self.package = package.partition("==")[0]
        self.needs_torch = bool(re.search("named 'torch'|depends on `torch`", log))
        causes = [*_MISSING.findall(log), *_RAISED.findall(log)[::-1], "It gave no reason."]
        super().__init__(
            f"{package} has no wheel for this Python, and cannot be built here. Install what it "
            f"lacks, or choose another release by --with. Its build says: {causes[0].strip()[:300]}"
        )


def run_uv(
    store: Store,
    arguments: Sequence[str | Path],
    status: Status,
    files: Mapping[str, str] = {},
    variables: Mapping[str, str] = {},
    indexes: Sequence[Index] = (),
) -> str:
    """Run uv, and return its standard output. No message holds a secret of the `indexes`."""
    from uv import find_uv_bin  # a host that measures only existing interpreters can do without

    variables = {
        **child_variables(store.settings),
        **{k: v for k, v in os.environ.items() if any(fnmatchcase(k, p) for p in _PASSED_ON)},
        **variables,
        "UV_CACHE_DIR": str(store.uv_cache),
        "UV_NO_CONFIG": "1",
        "UV_NO_WRAP": "1",
        "NO_COLOR": "1",
    }

    def scrub(text: str) -> str:
        for index in indexes:
            text = index.scrub(text)
        return text

    def tick(log: str) -> None:
        store.progress(status if isinstance(status, str) else status(scrub(log)))

    uv = run_command([find_uv_bin(), *arguments], variables, tick, files)
    if uv.returncode != 0:
        unbuilt = re.search(r"Failed to build `([^`]+)`", uv.stderr)
        if unbuilt and not is_disk_full(uv.stderr):
            raise BuildFailedError(unbuilt[1], scrub(uv.stderr))
        lines = (line.strip() for line in scrub(uv.stderr).splitlines())
        message = " ".join(line for line in lines if line and not line.startswith(_LOG_PREFIXES))
        if len(message) > 1200:  # keep mostly the end, where uv puts its conclusion
            message = f"{message[:200]} ... {message[-1000:]}"
        raise UvError(message.removeprefix("error: ") or f"uv ended with status {uv.returncode}")
    return uv.stdout


def index_variables(indexes: Sequence[Index]) -> dict[str, str]:
    """Return the indexes, the last as the default, in variables: anybody can read arguments."""
    *others, default = indexes
    variables = {"UV_DEFAULT_INDEX": default.quoted_url}
    if others:
        # PyTorch's index also holds stale copies of common packages, at which uv's default
        # strategy would stop. With this one it wins only ties, so that its pinned companions
        # cannot be displaced by a namesake on the default index.
        variables["UV_INDEX"] = " ".join(index.quoted_url for index in others)
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return variables
