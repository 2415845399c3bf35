"""Reads and validates the `TORCHTREND_` environment variables."""

import difflib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from torchtrend.errors import UsageError
from torchtrend.secrets import (
    Secrets,
    find_by_pattern,
    in_passed_variables,
    long_values,
    of_this_process,
)

PREFIX = "TORCHTREND_"
SMTP_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
_ATOM, _LABEL = r"[A-Za-z0-9!#$%&'*+/^_`{|}~-]+", r"[A-Za-z0-9-]+"
_ADDRESS = rf"{_ATOM}(?:[.=]{_ATOM})*@{_LABEL}(?:\.{_LABEL})*"

log = logging.getLogger(__name__)


def _unquote(text: str) -> str:
    match = re.fullmatch(r"""(['"])((?:(?!\1).)*)\1""", text.strip(), re.DOTALL)
    return (match[2] if match else text).strip()


def _split_list(value: object) -> object:
    """Split a list at commas, semicolons, line ends, or colons as in PATH."""
    if not isinstance(value, str):
        return value
    return [_unquote(item) for item in re.split(f"[,;\n{os.pathsep}]", value) if item.strip()]


def _split_names(value: object) -> object:
    return _split_list(value.replace(" ", ",")) if isinstance(value, str) else value


def _split_pairs(value: object) -> object:
    items = _split_list(value)
    if not isinstance(items, list):
        return items
    if not all("=" in item for item in items):
        raise ValueError("write name=/path/to/python, with commas between the pairs")
    return {name.strip(): path.strip() for name, path in (item.split("=", 1) for item in items)}


def mail_address(text: str) -> str:
    """Return the bare address in `a@b.example` or `Name <a@b.example>`."""
    match = re.fullmatch(rf"[^<>\r\n]*<({_ADDRESS})>|({_ADDRESS})", text.strip())
    if match is None:
        raise ValueError("write a mail address, such as team@example.com")
    return match[1] or match[2]


def _split_mail_addresses(value: object) -> object:
    if not isinstance(value, str):
        return value
    parts = re.findall(r'(?:"[^"]*"|[^,;\n])+', value)
    words = [word for part in parts for word in ([part] if "<" in part else part.split())]
    return list(map(mail_address, words))


def _check_sender(text: str) -> str:
    mail_address(text)
    return text


def _check_smtp_url(url: SecretStr) -> SecretStr:
    with suppress(ValueError):  # the error's text would quote a part of the password
        parts = urlsplit(url.get_secret_value().strip())
        if parts.scheme in SMTP_PORTS and parts.hostname and parts.port != 0:
            return url
    raise ValueError(
        "write smtp://, smtp+starttls:// or smtps://user:password@host:port, "
        "with any /, ? or # of the password percent-encoded"
    )


def _check_public_url(text: str) -> str:
    if not re.fullmatch(r"https?://[!#-;=?-~]+", text):
        raise ValueError("write the address that people open, such as https://torchtrend.example")
    return text.rstrip("/")


def _split_webhooks(value: object) -> object:
    """Split a list of URLs. It is cut only before a scheme, since a URL may hold commas."""
    if not isinstance(value, str):
        return value
    parts = re.split(r"""[\s,;]+(?=["']?https?://)""", value.strip(", \r\n"))
    return list(dict.fromkeys(map(_unquote, parts)))


def _check_webhook(url: SecretStr) -> SecretStr:
    with suppress(ValueError):  # the error's text would quote a part of the address
        parts = urlsplit(text := url.get_secret_value())
        if re.fullmatch(r"https?://[!-~]+", text) and parts.hostname and parts.port != 0:
            return url
    raise ValueError("write the webhook's whole https:// address, with commas between several")


WebhookUrl = Annotated[SecretStr, AfterValidator(_check_webhook)]
Webhooks = Annotated[list[WebhookUrl], NoDecode, BeforeValidator(_split_webhooks)]
# Not resolved: a virtual environment's python is a symlink that must be called by its own path.
UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Settings(BaseSettings):
    """Every field is documented in docs/reference.md#settings."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, str_strip_whitespace=True, frozen=True
    )

    home: UserPath = Field(default_factory=lambda: platformdirs.user_data_path("torchtrend"))
    envs: UserPath = Field(default_factory=lambda: platformdirs.user_cache_path("torchtrend"))
    envs_max_size: ByteSize = ByteSize(50 * 10**9)
    # Not under home or TMPDIR: other users and other installs share the same cores.
    turns: UserPath = Path("/tmp")
    lanes: Annotated[int, Field(ge=1, le=2)] = 2
    overlay: bool = True
    unconfined: bool = False
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    workloads: Annotated[list[UserPath], NoDecode, BeforeValidator(_split_list)] = []
    index_url: SecretStr | None = None
    torch_index_url: SecretStr = SecretStr("https://download.pytorch.org/whl")
    python: str | None = None
    builds: Annotated[dict[str, UserPath], NoDecode, BeforeValidator(_split_pairs)] = {}
    pass_env: Annotated[list[str], NoDecode, BeforeValidator(_split_names)] = []
    smtp_url: Annotated[SecretStr, AfterValidator(_check_smtp_url)] | None = None
    alert_to: Annotated[list[str], NoDecode, BeforeValidator(_split_mail_addresses)] = []
    mail_from: Annotated[str, AfterValidator(_check_sender)] | None = None
    slack_url: Webhooks = []
    webhook_url: Webhooks = []
    private: bool | None = None  # unset, only this machine reads without a token
    token: SecretStr | None = None
    keep_samples_days: Annotated[float, Field(ge=0, le=36_500)] | None = None
    public_url: Annotated[str, AfterValidator(_check_public_url)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _strip_quotes(cls, values: dict[str, object]) -> dict[str, object]:
        """Strip the quotes that `docker run --env-file` keeps, and the CR of a Windows file."""
        texts = {name: _unquote(text) for name, text in values.items() if isinstance(text, str)}
        return {name: value for name, value in (values | texts).items() if value != ""}

    def secrets(self) -> Secrets:
        """Return the secrets of the settings and the process. A short one counts only in a URL."""
        webhooks = [url.get_secret_value() for url in (*self.slack_url, *self.webhook_url)]
        paths = [path for url in webhooks for path in url.split("/", 3)[3:]]  # urllib3 logs them
        values = [*webhooks, *paths]
        for setting in (value for value in vars(self).values() if isinstance(value, SecretStr)):
            text = setting.get_secret_value().strip()
            values += [text] if setting is self.token else find_by_pattern(text)
        return Secrets(long_values(values)) | in_passed_variables(self.pass_env) | of_this_process()

    def redacted(self, text: str) -> str:
        """Mask what a library may have put into an error or a log."""
        return self.secrets().mask(text)


def _misspelling_warnings(variables: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each unknown variable. It is no error: Kubernetes sets some too."""
    known = [name.upper() for name in Settings.model_fields]
    for variable in sorted(variables):
        match = re.fullmatch(r"(TORCH_?TR[A-Z]{1,5}_+)(.+)", variable.upper())
        if not match or (match[1] == PREFIX and match[2] in known):
            continue
        ignored = f"{variable} is not a setting, so it is ignored."
        suggestions = difflib.get_close_matches(match[2], known, n=1, cutoff=0.7)
        if suggestions := suggestions or [name for name in known if name.startswith(match[2])]:
            yield f"{ignored} Did you mean {PREFIX}{suggestions[0]}?"
        elif match[1] == PREFIX and not re.search(r"SERVICE_|PORT_\d", variable):
            yield f"{ignored} The settings: {', '.join(known)}."


def load_settings() -> Settings:
    """Read the environment. A bad value is named but not repeated: it may hold a password."""
    for warning in _misspelling_warnings(os.environ):
        log.warning("Warning: %s", warning)
    try:
        return Settings()
    except ValidationError as error:
        problems = []
        for item in error.errors():
            reason = item["ctx"]["error"] if item["type"] == "value_error" else item["msg"]
            problems.append(f"{PREFIX}{str(item['loc'][0]).upper()}: {reason}")
        raise UsageError("\n".join(problems)) from None
