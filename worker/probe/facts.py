"""What the torch of this interpreter says of itself. As a script, prints one line of JSON."""

from __future__ import annotations

import json
import platform
import re
from importlib import metadata
from typing import Any

# Read from the build configuration, because asking the libraries themselves would load them.
_LIBRARIES = {
    "cudnn": r"CuDNN (\d[\d.]*)|CUDNN_VERSION=(\d[\d.]*)",
    "mkl": r"Math Kernel Library Version (\d[\d.]*)",
    "onednn": r"(?:MKL-DNN|oneDNN) v(\d[\d.]*)",
}


def installed_packages() -> dict[str, str]:
    """Versions by normalised name. Of two copies, the one that would be imported."""
    packages: dict[str, str] = {}
    for distribution in metadata.distributions():
        fields = distribution.metadata
        if fields and "Name" in fields and "Version" in fields:
            packages.setdefault(re.sub(r"[-_.]+", "-", fields["Name"]).lower(), fields["Version"])
    return packages


def build_facts(packages: dict[str, str]) -> dict[str, Any]:
    """The fields of `BuildFacts`."""
    import torch

    config = torch.__config__.show()
    libraries = {
        "cuda": getattr(torch.version, "cuda", None),
        "hip": getattr(torch.version, "hip", None),
        "triton": packages.get("triton") or packages.get("pytorch-triton"),
        "numpy": packages.get("numpy"),
    }
    for name, pattern in _LIBRARIES.items():
        match = re.search(pattern, config)
        if match:
            libraries[name] = match.group(match.lastindex or 0)
    return {
        "version": str(torch.__version__),
        "git": getattr(torch.version, "git_version", None) or None,
        "python": platform.python_version(),
        "config": config,
        "libraries": {name: str(version) for name, version in libraries.items() if version},
    }


def main() -> None:
    import torch

    packages = installed_packages()
    report = {"facts": build_facts(packages), "torch_file": torch.__file__, "packages": packages}
    print("\n" + json.dumps(report))  # on a line of its own, whatever the import has printed


if __name__ == "__main__":
    main()
