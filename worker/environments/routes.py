"""Work out which index each package may come from, for a project with indexes of its own."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from pydantic import AnyUrl, ValidationError

from torchtrend.errors import UsageError
from torchtrend.projects.sources import PYPI_HOSTS, PYTORCH_HOSTS, Source, Sources
from torchtrend.releases.index import fetch_releases
from torchtrend.releases.index_config import Index, default_index, login_from_variables
from torchtrend.settings import PREFIX, Settings
from torchtrend.worker.environments.disk import digest

VARIABLE = re.compile(r"\$\{(\w+)\}")
# What may follow the root of PyTorch's index, or of a mirror of it.
TORCH_FOLDER = r"(/nightly|/test)?(/(cpu|xpu|cu\d+|rocm[\d.]+))?(/torch(_\w+\.html)?)?"


@dataclass(frozen=True)
class Origin:
    """An index, or with `flat` a folder or a page of wheels."""

    index: Index
    flat: bool = False
    contents: str = ""  # a hash of a folder's listing, since a wheel there may be built again
    needs_login: bool = False

    @property
    def address(self) -> str:
        """The address without the login, spelt as uv spells it."""
        address = str(self.index)
        return str(AnyUrl(address if "://" in address else Path(address).absolute().as_uri()))

    def offers(self, package: str) -> bool:
        """True if it is known to have a wheel of the package. A page of links is not read."""
        if not self.flat:
            return bool(fetch_releases(self.index, keep_variants=False, project=package))
        files = Path(unquote(urlsplit(self.address).path)).glob("*.whl") if self.contents else ()
        return any(canonicalize_name(file.name.partition("-")[0]) == package for file in files)

    def is_at(self, address: str) -> bool:
        return self.address.rstrip("/") == address.rstrip("/")

    @property
    def label(self) -> str:
        """The origin's name in a lock. The address is hashed, as its path may hold a token."""
        host = urlsplit(self.address).hostname or "a folder"
        return f"{host} ({digest(self.address.rstrip('/'), self.contents)})"


@dataclass(frozen=True)
class Routes:
    """A package comes from its assigned origin, or else from the first searched one that has it."""

    default: Origin  # torchtrend's own
    searched: tuple[Origin, ...]  # the default is last, or missing if the project has replaced it
    assigned: Mapping[str, Origin | None]  # None for a package that no index may supply
    implied: tuple[str, ...] = ()  # the packages that torch brings along

    @property
    def origins(self) -> list[Origin]:
        origins = [*self.searched, *filter(None, self.assigned.values()), self.default]
        return list(dict.fromkeys(origins))

    @property
    def key(self) -> str:
        """A hash of the routes without any login, so that a new password keeps environments."""
        assigned = sorted((name, origin and origin.label) for name, origin in self.assigned.items())
        return digest([origin.label for origin in self.searched], assigned)


def routes_for(sources: Sources, settings: Settings) -> Routes | None:
    """Return None if the project names no source but PyPI, PyTorch's index and torchtrend's own."""
    default = Origin(default_index(settings))

    def origin_of(source: Source) -> Origin:
        origin = _origin(source)
        return default if default.is_at(origin.address) or source.host in PYPI_HOSTS else origin

    listed = [source for source in sources.searched if not _is_torch_index(source, settings)]
    origins = [origin_of(source) for source in listed]
    searched = list(dict.fromkeys(origin for origin in origins if origin != default))
    is_replaced = sources.no_index or any(source.default for source in listed)
    if default in origins or not is_replaced:
        searched.append(default)

    def assigned_origin(source: Source | None) -> Origin | None:
        if source is None or not source.is_a_file:
            return origin_of(source) if source else None
        server = urlsplit(source.bare_address).netloc
        return next((o for o in [*searched, default] if urlsplit(o.address).netloc == server), None)

    assigned = {name: assigned_origin(source) for name, source in sources.assigned}
    if searched == [default] and set(assigned.values()) <= {default}:
        return None
    return Routes(default, tuple(searched), assigned)


def _is_torch_index(source: Source, settings: Settings) -> bool:
    """True for PyTorch's index or its mirror.

    Such a source is ignored: each build brings its own torch, and the other packages there are
    stale.
    """
    mirror = str(Index(settings.torch_index_url.get_secret_value())).rstrip("/")
    in_mirror = re.fullmatch(re.escape(mirror) + TORCH_FOLDER, source.bare_address)
    return source.host in PYTORCH_HOSTS or bool(in_mirror)


def _origin(source: Source) -> Origin:
    address = expand_variables(source.address)
    if "://" not in address:
        return _local_origin(Path(address), source.flat)
    hidden = tuple(os.environ[name] for name in VARIABLE.findall(source.address))
    index = Index(address, hidden)
    if login := login_from_variables(source.name) or source.login:
        index = index.with_login(*map(expand_variables, login))
    try:
        AnyUrl(str(index))
    except ValidationError:
        masked = source.bare_address
        raise UsageError(f"The project's index {masked!r} is no address. Correct it.") from None
    return Origin(index, source.flat, needs_login=source.needs_login)


def _local_origin(path: Path, flat: bool) -> Origin:
    if not path.exists():  # uv would go on to the next index
        raise UsageError(
            f"The project takes packages from {path}, which does not exist here. "
            "Put them there, or correct the path."
        )
    path = path.resolve()
    files = sorted(path.glob("*" if flat else "*/*"))
    listing = [(file.name, file.lstat().st_size, file.lstat().st_mtime_ns) for file in files]
    wheels = [entry for entry in listing if entry[0].endswith((".whl", ".tar.gz", ".zip"))]
    return Origin(Index(path.as_uri()), flat, digest(*wheels))


def expand_variables(text: str) -> str:
    """Replace each ${VARIABLE} by its value, as pip and PDM do in an address."""
    for name in VARIABLE.findall(text):
        if name.upper().startswith(PREFIX):
            raise UsageError(f"{name} is torchtrend's own, and is never sent to a project's index.")
        if not os.environ.get(name):
            raise UsageError(f"The project's index needs the variable {name}. Set it.")
    return VARIABLE.sub(lambda match: os.environ[match[1]], text)
