"""Choose the package index: the one in our settings, else uv's, else pip's, else PyPI."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from torchtrend.errors import TorchtrendError
from torchtrend.model.build_specs import Channel
from torchtrend.projects.sources import PYPI
from torchtrend.settings import Settings

FOLDERS: dict[Channel, str] = {"releases": "", "rc": "/test", "nightlies": "/nightly"}
_LOGIN = re.compile(r"(?<=://)(\S*)@")
# A shorter password is hidden inside URLs only: elsewhere it would match ordinary words.
_MIN_SECRET_LENGTH = 6


@dataclass(frozen=True)
class Index:
    """A package index. `str()` gives its address without the login."""

    secret_url: str = field(repr=False)
    hidden: tuple[str, ...] = field(default=(), repr=False)  # other secrets in the address

    def __str__(self) -> str:
        return _LOGIN.sub("", self.secret_url)

    @property
    def login(self) -> tuple[str, str] | None:
        if not (match := _LOGIN.search(self.secret_url)):
            return None
        user, _, password = match[1].partition(":")
        return unquote(user), unquote(password)

    @property
    def quoted_url(self) -> str:
        """The address with a login that any URL parser accepts, however it was typed."""
        return self.with_login(*self.login).secret_url if self.login else self.secret_url

    def with_login(self, user: str, password: str) -> "Index":
        login = f"{quote(user, safe='')}:{quote(password, safe='')}"
        return replace(self, secret_url=str(self).replace("://", f"://{login}@", 1))

    def scrub(self, text: str) -> str:
        """Return the text without this index's secrets, and without the login of any address."""
        text = _LOGIN.sub("", text)
        user, password = self.login or ("", "")
        for secret in (password or user, *self.hidden):  # a token may stand in the user's place
            if len(secret) >= _MIN_SECRET_LENGTH:
                text = text.replace(secret, "****").replace(quote(secret, safe=""), "****")
        return text


def default_index(settings: Settings) -> Index:
    """Return the index for torch versions without a variant, and for all other packages."""
    if settings.index_url:
        return Index(settings.index_url.get_secret_value().rstrip("/"))
    return Index(next(filter(None, _configured_urls()), PYPI).strip().rstrip("/"))


def torch_index(settings: Settings, *, variant: str | None, channel: Channel) -> Index:
    """Return the index that holds the torch of this variant and channel."""
    if not variant and channel == "releases":
        return default_index(settings)
    root = settings.torch_index_url.get_secret_value().rstrip("/")
    return Index("/".join(filter(None, [root + FOLDERS[channel], variant])))


def login_from_variables(name: str) -> tuple[str, str] | None:
    """Return the user and password that uv's or Poetry's variables set for the named index."""
    suffix = re.sub("[^A-Z0-9]", "_", name.upper())
    for prefix in (f"UV_INDEX_{suffix}", f"POETRY_HTTP_BASIC_{suffix}"):
        if password := os.environ.get(f"{prefix}_PASSWORD"):
            return os.environ.get(f"{prefix}_USERNAME", ""), password
    return None


def _configured_urls() -> Iterator[str | None]:
    """Yield the default index from each of uv's and pip's settings, in order of precedence."""
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    system = [Path(dir_) for dir_ in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    system.append(Path("/etc"))

    if named := re.fullmatch(r"([\w.-]+)=(.+)", os.environ.get("UV_DEFAULT_INDEX", "")):
        yield _with_uv_login(named[2], named[1])
    yield os.environ.get("UV_DEFAULT_INDEX")
    yield os.environ.get("UV_INDEX_URL")
    if file := os.environ.get("UV_CONFIG_FILE"):
        yield _uv_url(Path(file))
    elif not os.environ.get("UV_NO_CONFIG"):
        yield from (_uv_url(folder / "uv/uv.toml") for folder in (user, *system))

    yield os.environ.get("PIP_INDEX_URL")
    if file := os.environ.get("PIP_CONFIG_FILE"):
        yield _pip_url(Path(file))
    if file != os.devnull:
        folders = [Path(sys.prefix), user / "pip", Path.home() / ".pip"]
        folders += [Path("/etc"), *(folder / "pip" for folder in system)]
        yield from (_pip_url(folder / "pip.conf") for folder in folders)


def _uv_url(path: Path) -> str | None:
    try:
        config: dict[str, Any] = tomllib.loads(path.read_text())
    except OSError:
        return None
    except ValueError:
        raise _parse_error(path) from None
    for index in config.get("index", []):
        if index.get("default") and "url" in index:
            return _with_uv_login(index["url"], index.get("name", ""))
    url: str | None = config.get("pip", {}).get("index-url") or config.get("index-url")
    return url


def _with_uv_login(url: str, name: str) -> str:
    login = login_from_variables(name)
    return Index(url).with_login(*login).secret_url if login else url


def _pip_url(path: Path) -> str | None:
    config = configparser.RawConfigParser()
    try:
        config.read(path)
    except (configparser.Error, ValueError):
        raise _parse_error(path) from None
    urls = (
        config.get(section, key, fallback=None)
        for section in ("install", "global")
        for key in ("index-url", "index_url")
    )
    return next(filter(None, urls), None)


def _parse_error(path: Path) -> TorchtrendError:
    # The parser's own message quotes the line, which may hold a password.
    return TorchtrendError(f"{path} cannot be parsed. Repair it, or set TORCHTREND_INDEX_URL.")
