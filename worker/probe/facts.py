"""A script that prints this interpreter's torch build and packages, as one line of JSON."""

from __future__ import annotations

import json
import platform
import re
from importlib import metadata
from typing import Any

import torch

# Read from the build configuration, because asking the libraries themselves would load them.
_LIBRARY_VERSIONS = {
    "cudnn": r"CuDNN (\d[\d.]*)|CUDNN_VERSION=(\d[\d.]*)",
    "mkl": r"Math Kernel Library Version (\d[\d.]*)",
    "onednn": r"(?:MKL-DNN|oneDNN) v(\d[\d.]*)",
}


def installed_packages() -> dict[str, str]:
    """Return versions by normalised name. Of two copies, the one that Python imports counts."""
    packages: dict[str, str] = {}
    for distribution in metadata.distributions():
        fields = distribution.metadata
        if fields and "Name" in fields and "Version" in fields:
            packages.setdefault(re.sub(r"[-_.]+", "-", fields["Name"]).lower(), fields["Version"])
    return packages


def build_facts(packages: dict[str, str]) -> dict[str, Any]:
    """Return the fields of the host's `BuildFacts`."""
    config = torch.__config__.show()
    libraries = {
        "cuda": getattr(torch.version, "cuda", None),
        "hip": getattr(torch.version, "hip", None),
        "triton": packages.get("triton") or packages.get("pytorch-triton"),
        "numpy": packages.get("numpy"),
    }
    for name, pattern in _LIBRARY_VERSIONS.items():
        if match := re.search(pattern, config):
            libraries[name] = match.group(match.lastindex or 0)
    return {
        "version": str(torch.__version__),
        "git": getattr(torch.version, "git_version", None) or None,
        "python": platform.python_version(),
        "config": config,
        "libraries": {name: str(version) for name, version in libraries.items() if version},
    }


if __name__ == "__main__":
    packages = installed_packages()
    report = {"facts": build_facts(packages), "torch_file": torch.__file__, "packages": packages}
    print("\n" + json.dumps(report))  # on a line of its own, whatever the import has printed
