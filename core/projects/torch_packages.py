"""The packages that are a part of torch, that it needs, or that are compiled against it."""

import re
from collections.abc import Collection, Iterable

from packaging.requirements import Requirement
from packaging.version import Version

# Each torch pins these exactly, and `pip freeze` lists them beside it.
PART_OF_TORCH = re.compile(
    r"torch|torchtrend|(pytorch-)?triton|cuda-(bindings|pathfinder|toolkit)|nvidia-(cuda-.*|"
    r"(cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt|nccl|nvjitlink|nvshmem|nvtx)"
    r"(-cu\d+)?)"
)
# torch pins these too, but finds them by their major version, so that another release may serve.
CUDA_LIBRARY = re.compile(r"nvidia-(cublas|cudnn|nccl)(?:-cu(\d+))?")
# Each torch needs its own range of these, so a project's pin on one is only a preference.
NEEDED_BY_TORCH = frozenset(
    {
        "filelock",
        "fsspec",
        "jinja2",
        "mpmath",
        "networkx",
        "setuptools",
        "sympy",
        "typing-extensions",
    }
)
IN_EVERY_ENVIRONMENT = NEEDED_BY_TORCH | {"numpy"}
# These are compiled against one torch, so each build gets the release that suits it.
TIED_TO_TORCH = frozenset({"torchvision", "torchaudio", "torchcodec", "torchtext", "xformers"})

# A torch older than the release on the left works only with the requirement on the right.
_CAPS = (
    ((1, 11), "setuptools<59.6"),  # it expects `distutils.version` to be imported already
    ((2, 3), "numpy<2"),  # it was compiled against NumPy 1
    ((2, 4), "setuptools<70"),  # it imports `pkg_resources.packaging`
)
# Earlier releases pin no torch, so a resolver would fall back on them for any build.
_FLOORS = ("torchvision>=0.5", "torchtext>=0.8.1", "xformers>=0.0.16")
# From this torch on, torchaudio and torchcodec use its stable interface, and pin no torch.
_STABLE_FROM = (2, 11)
# torchcodec pins no torch at all. Its README has this table.
_TORCHCODEC = {
    (2, 4): "==0.0.3",
    (2, 5): "==0.1.*",
    (2, 6): "==0.2.*",
    (2, 7): ">=0.3,<0.6",
    (2, 8): ">=0.6,<0.8",
    (2, 9): ">=0.8,<0.10",
    (2, 10): "==0.10.*",
}


def comes_with_torch(name: str) -> bool:
    """True if each build brings its own version of the package, whatever the project says."""
    return name in TIED_TO_TORCH or bool(PART_OF_TORCH.fullmatch(name))


def cuda_packages(cuda: str | None, packages: Collection[str]) -> dict[str, str]:
    """Return the package of each of NVIDIA's libraries that a torch for that CUDA version loads."""
    matches = filter(None, map(CUDA_LIBRARY.fullmatch, packages if cuda else ()))
    return {m[1]: m[0] for m in matches if m[2] in (None, (cuda or "").partition(".")[0])}


def replaces_cuda_library(requirement: Requirement) -> bool:
    """True if it asks for one release of such a library, which then overrules torch's own pin."""
    is_exact = any(clause.operator == "==" for clause in requirement.specifier)
    return is_exact and bool(CUDA_LIBRARY.fullmatch(requirement.name))


def caps_of(torch: Version) -> list[str]:
    """Return what that torch needs of other packages, and does not declare."""
    return [cap for fixed_in, cap in _CAPS if torch.release < fixed_in]


def ranges_that_suit(torch: Version) -> list[str]:
    """Return the releases of the tied packages that can suit that torch, as constraints."""
    minor = torch.major, torch.minor
    if minor > _STABLE_FROM:
        return [*_FLOORS, "torchaudio>=2.11.0.dev0", "torchcodec>=0.12.0.dev0"]
    if minor == _STABLE_FROM:
        return [*_FLOORS, "torchaudio==2.11.*", "torchcodec>=0.11.0.dev0"]
    return [*_FLOORS, "torchaudio<2.11", f"torchcodec{_TORCHCODEC.get(minor, '<0')}"]


def pins_torch(requirements: Iterable[Requirement], torch: Version | str) -> bool:
    """True if a package with those requirements asks for that very release of torch."""
    specifiers = [r.specifier for r in requirements if r.name == "torch"]
    is_exact = any(clause.operator in ("==", "===") for each in specifiers for clause in each)
    return is_exact and all(each.contains(torch, prereleases=True) for each in specifiers)
