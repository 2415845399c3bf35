"""What a file says about the packages to install, in one form for every file format."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from torchtrend.errors import UsageError
from torchtrend.model.build_specs import IndexSpec, parse_spec

DEFAULT_GROUP = ""  # what a file installs when no extra or group is asked for
PYPI_URL = re.compile(r"https://pypi\.(python\.)?org/simple")
VARIANT = re.compile(r"(?<![a-z0-9])(cpu|xpu|cu\d{2,3}|rocm\d+(?:\.\d+)+)(?![a-z0-9])")
# Each release of these is built for one release of torch, so choosing one chooses the other.
BUILT_FOR_ONE_TORCH = re.compile(
    r"torch(vision|audio|text|codec|rec|-xla|-tensorrt|-npu)|xformers|vllm|sglang|tensorrt-llm|"
    r"lmdeploy|fbgemm-gpu|intel-extension-for-pytorch|(pytorch-)?triton|nvidia-.*-cu\d+"
)
# Markers are evaluated on this operating system, with each of these Pythons and processors.
_MACHINES = [(f"3.{minor}", cpu) for minor in range(8, 21) for cpu in ("x86_64", "aarch64")]
_OPAQUE_MARKER = re.compile(r"extra|dependency_groups|platform_(release|version)|\d\.\d+\.[1-9]")


@dataclass(frozen=True)
class Package:
    """A package that a file asks for."""

    name: str
    versions: SpecifierSet = SpecifierSet()  # noqa: RUF009
    origin: str = ""  # its own index, folder or repository, if it has one
    condition: str = ""  # where it applies; empty if everywhere

    def __str__(self) -> str:
        return f"{self.name}{self.versions}" + (f" from {self.origin}" if self.origin else "")

    @property
    def version(self) -> Version | None:
        """The exact version that is asked for, or None for a range."""
        for clause in self.versions:
            if clause.operator in ("==", "==="):
                with suppress(InvalidVersion):
                    return Version(clause.version)
        return None

    @property
    def pin(self) -> str | None:
        """The pinned build, as `compare` takes it. None if the range is wider than one minor."""
        if self.version:  # to pip 2.8 is 2.8.0, and not its newest patch
            return _valid_build(re.sub(r"^\d+\.\d+(?=\+|$)", r"\g<0>.0", str(self.version)))
        for clause in self.versions:
            if clause.operator == "==":
                return _valid_build(clause.version.removesuffix(".*"))
            if clause.operator == "~=" and len(release := Version(clause.version).release) > 2:
                return f"{release[0]}.{release[1]}"
        return None

    def allows(self, version: str | Version) -> bool:
        return self.versions.contains(version, prereleases=True)


@dataclass(frozen=True)
class Include:
    """A reference to the declarations of another file, or of another group."""

    path: str  # from the folder of the file that includes it; empty for that file itself
    group: str = DEFAULT_GROUP
    must_exist: bool = False


class Source(str):
    """An index or an option that decides where torch comes from."""


class OpaqueLine(str):
    """A line that may choose torch in a way that is not parsed."""


Declaration = Package | Include | Source | OpaqueLine
Groups = Mapping[str, Sequence[Declaration]]  # what each extra or group of a file asks for


def declare_package(
    name: str, versions: str = "", origin: str = "", marker: str = ""
) -> list[Package]:
    """Declare one package, or nothing if its marker rules out this operating system."""
    if (condition := normalize_marker(marker)) is None:
        return []
    origin = _normalize_url(origin)
    location, _, checksum = origin.partition("#")
    with suppress(InvalidWheelFilename, InvalidVersion):
        wheel = PurePosixPath(location).name
        versions = f"=={parse_wheel_filename(unquote(wheel))[1]}"
        origin = f"{location.removesuffix(wheel)}#{checksum}".removesuffix("#")
    origin = "" if PYPI_URL.fullmatch(origin) else origin
    return [Package(canonicalize_name(name), SpecifierSet(versions), origin, condition)]


def declare_indexes(*indexes: str) -> list[Source]:
    """Declare indexes that may supply torch. PyPI is searched anyway, so it is left out."""
    urls = filter(None, map(_normalize_url, indexes))
    return [Source(url) for url in urls if not PYPI_URL.fullmatch(url)]


def variant_of(build: str) -> str:
    return build.partition("+")[2]


def variants_in(sources: Iterable[str]) -> set[str]:
    """Return the wheel variants that indexes name in their path, as in `.../whl/cu128`."""
    paths = (re.sub(r"^\w+://[^/]*", "", source) for source in sources)
    return {variant for path in paths for variant in VARIANT.findall(path)}


@cache
def normalize_marker(marker: str) -> str | None:
    """Return a text that is equal for equivalent markers, or None if the marker never holds."""
    if not marker or _OPAQUE_MARKER.search(marker):
        return marker
    parsed, matching = Marker(marker), []
    for python, cpu in _MACHINES:
        machine = cpu.replace("aarch", "arm") if sys.platform == "darwin" else cpu
        versions = {"python_version": python, "python_full_version": f"{python}.0"}
        if parsed.evaluate(versions | {"platform_machine": machine}):
            matching.append(f"python{python}-{cpu}")
    if not matching:
        return None
    return "" if len(matching) == len(_MACHINES) else " ".join(matching)


def without_login(text: str) -> str:
    """Remove the login from each URL. An `@` in the path stays, as it may start a git revision."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _normalize_url(url: str) -> str:
    return without_login(url.strip()).rstrip("/")


def _valid_build(text: str) -> str | None:
    with suppress(UsageError):
        if isinstance(parse_spec(text), IndexSpec):
            return text
    return None
