"""The `TORCHTREND_` variables."""

import os
import re
from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from torchtrend.errors import UsageError

PREFIX = "TORCHTREND_"


def _items(value: object) -> object:
    """A list as people type it: separated by commas, or by colons as PATH is."""
    if not isinstance(value, str):
        return value
    return [item.strip() for item in re.split(f"[,;\n{os.pathsep}]", value) if item.strip()]


def _names(value: object) -> object:
    return _items(value.replace(" ", ",")) if isinstance(value, str) else value


def _pairs(value: object) -> object:
    items = _items(value)
    if not isinstance(items, list):
        return items
    if not all("=" in item for item in items):
        raise ValueError("write name=/path/to/python, with commas between the pairs")
    return {name.strip(): path.strip() for name, path in (item.split("=", 1) for item in items)}


# Not resolved: a virtual environment's python is a symlink that must be called by its own path.
UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Settings(BaseSettings):
    """Every field is documented in docs/settings.md."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, str_strip_whitespace=True, frozen=True
    )

    home: UserPath = Field(default_factory=lambda: platformdirs.user_data_path("torchtrend"))
    envs: UserPath = Field(default_factory=lambda: platformdirs.user_cache_path("torchtrend"))
    envs_max_size: ByteSize = ByteSize(50 * 10**9)
    # Not under home or TMPDIR: other users and other installs share the same cores.
    turns: UserPath = Path("/tmp")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    workloads: Annotated[list[UserPath], NoDecode, BeforeValidator(_items)] = []
    index_url: SecretStr | None = None
    torch_index_url: SecretStr = SecretStr("https://download.pytorch.org/whl")
    python: str | None = None
    builds: Annotated[dict[str, UserPath], NoDecode, BeforeValidator(_pairs)] = {}
    pass_env: Annotated[list[str], NoDecode, BeforeValidator(_names)] = []


def load_settings() -> Settings:
    """Read the environment. A bad value is named but not repeated: it may hold a password."""
    try:
        return Settings()
    except ValidationError as error:
        problems = (
            f"{PREFIX}{str(item['loc'][0]).upper()}: {item['msg'].removeprefix('Value error, ')}"
            for item in error.errors()
        )
        raise UsageError("\n".join(problems)) from None
