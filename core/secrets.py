"""Finds secrets, and masks them in text. docs/reference.md#secrets states the rules."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, pairwise
from urllib.parse import quote, unquote

MASK = "***"
MIN_SECRET_CHARACTERS = 3  # a shorter value would match all over a traceback
MIN_UNIQUE_CHARACTERS = 8  # a shorter secret may be a part of an ordinary word
MIN_FRAGMENT_CHARACTERS = 4  # a shorter piece of a truncated secret matches by chance

# Names are matched in lower case, with "_" between their words.
_SECRET_NAME = re.compile(
    r"(^|_)[a-z]*(password|passwd|passphrase|secret)s?(_|$)"
    r"|(api|access|auth|private|license|hf|hub|gh|github|wandb|comet|openai)_?(key|token)(_|$)"
    r"|(^|_)([a-z]*token|pat|pass|pwd?|auth|authorization|cred(ential)?s?|cookie|webhook)$"
    r"|(^|_)(db|pg|sql|mysql|redis|smtp|ftp|gh|github|gitlab)_?(pass|pwd?|pat)(_|$)"
    r"|^_(.*_)?key$"  # in a flag or a variable only: in code and in Hydra, `key` is mostly harmless
)
# These are secrets only where their value looks random.
_AMBIGUOUS_NAME = re.compile(r"(^|_)(token|keys?|pat|pass|auth|sig|signature|webhook)(_|$)")
_ORDINARY_NAME = re.compile(
    r"(^|_)(pad|eos|bos|unk|sep|cls|mask|start|end|stop|special|class|instance|initializer"
    r"|placeholder|first|last|next|new|per|max|min|num|one|two|single|multi|forward|backward"
    r"|sort|cache|text|image|audio|label|data|input|output|source|target|prompt|feature|metric"
    r"|eot|obs|state|action|reward|group|partition|primary|index|column"
    r"|monitor|loss|model|dict|checkpoint|ckpt)_?(token|key|pass)$|^_?(use|no)_"
)
_PATH_NAME = re.compile(r"(file|path|dir|folder|home|sock)$|^_(old)?pwd$")
_ORDINARY_VALUE = re.compile(
    r"true|false|yes|no|on|off|none|null|auto|offline|online|enabled|disabled|\*+"
    r"|\d{1,3}|\d\.\d+"  # a count or a share
    r"|<[^>]*>|\[\w+\]"  # a tokenizer's special token
    r"|(?-i:\$[A-Z_][A-Z0-9_]*)|\$\{.*\}|\$\(.*\)|\{\w+\}"  # a reference to the real value
    r"|(torch|np|os)\..*"  # code
    r"|(~|\.\.?)/.*|/.*\.\w+",  # a file
    re.IGNORECASE,
)
_NUMBERS = re.compile(r"\d{1,7}([.,:]\d{1,7})*(e-?\d+)?")
_QUOTED_PAIR = re.compile(r"""(?<![\w.-])([\w.-]+)["']?\s*[:=]\s*["']([^"']*)["']""")  # in code
_HEADER = re.compile(r"([\w-]+): *(?:(?:basic|bearer|token) +)?(\S+)", re.IGNORECASE)  # of HTTP
_YACS_KEY = re.compile(r"[A-Za-z]\w*[._][\w.]+")  # a name that yacs takes without dashes
_LONG_WORD = re.compile(r"[A-Za-z0-9]{8,}")
_RANDOM_LETTERS = re.compile(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]{2}|[A-Z]{2}[a-z]")

# The user of a URL, which may be a mail address. Not `host:port`, and not scp's `git@host:path`.
_USER = r"://(?!git@)[^\s/:\[]*:(?!\d+[/,?'\"])"
# Each of these finds a secret in any text, as its group `secret`.
_SECRET_REGEXES = [
    # The password of an address. It may hold an "@" itself, where no git ref can follow.
    _USER + r"(?P<secret>[^\s@]+(@[^\s@/'\",]*(?=@))*)@(?!sha256:)",
    r"(?<![\w+])(?!git\+)[\w+]+" + _USER + r"(?P<secret>[^\s'\",]+)@(?!sha256:)",
    # The same without a scheme, where a port, a path or Go's `tcp(` shows that it is an address.
    r"(?<![^\s='\"])[\w.-]+:(?P<secret>[^\s:@/]+)@(?!sha256:)[\w.-]+(:\d|[/(])",
    # A token in the place of the user, unless that is a mail address with its password.
    r"https?://(?P<secret>[^\s/@:'\",]+):?@(?![\w.-]+:[^\s/@]*@)",
    r"://(?P<secret>[\w-]{20,}):[^\s@/]*@",
    r"(?i)[?&]([\w-]*(token|password|secret|api[_-]?key|signature)|sig|key)="
    r"(?P<secret>[^\s&'\"]+)",
    r"\bBearer (?P<secret>[\w.~+/=-]{16,})",
    r"(hooks\.slack\.com/\w+|discord(app)?\.com/api/webhooks)/(?P<secret>[\w/-]+)",
    r"\b(?P<secret>"
    r"(hf|gh[pousr]|npm)_[A-Za-z0-9]{30,}"
    r"|(github_pat_|glpat-|xox[abeprs]-|pypi-AgE|wandb_v1_|sk-(ant|proj)-)[\w-]{20,}"
    r"|sk-[A-Za-z0-9]{32,}|(AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|tt_[\w-]{43}(?![\w-])"
    r"|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+)",
    r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(?P<secret>.+?)(?=-----END|\Z)",
]
_SECRET_PATTERNS = [re.compile(regex) for regex in _SECRET_REGEXES]
_ELLIPSIS = re.compile(r"(\.\.\.|…)")


class Secrets:
    """Values that must not be stored or shown. Whatever looks like a secret is masked too."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        spellings = {spelling for value in values for spelling in _spellings(value.strip())}
        long_enough = (value for value in spellings if len(value) >= MIN_SECRET_CHARACTERS)
        self._values = sorted(long_enough, key=len, reverse=True)  # one may contain another

    def __or__(self, other: "Secrets") -> "Secrets":
        union = Secrets()
        union._values = sorted({*self._values, *other._values}, key=len, reverse=True)
        return union

    def mask(self, text: str) -> str:
        """Replace each secret in the text by `***`."""
        for value in self._values:
            if len(value) >= MIN_UNIQUE_CHARACTERS:
                text = text.replace(value, MASK)
            elif value in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", MASK, text)
        for pattern in _SECRET_PATTERNS:
            text = pattern.sub(_mask_group, text)
        return text

    def mask_each(self, texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.mask, texts))

    def mask_command(self, words: Iterable[str]) -> str:
        """Mask a command's words and join them for a shell. `***` alone causes no quotes."""
        return " ".join(
            self.mask(word) if shlex.quote(word) == word else shlex.quote(self.mask(word))
            for word in words
        )

    def mask_test_ids(self, test_ids: Iterable[str]) -> dict[str, str]:
        """Map masked names to pytest's ids. Ids that differ only in a secret are numbered."""
        ids_by_name: dict[str, str] = {}
        for test_id in test_ids:
            function, bracket, parameters = test_id.partition("[")
            name = masked = function + bracket + self.mask(parameters)
            numbers = count(2)
            while ids_by_name.setdefault(name, test_id) != test_id:
                name = f"{masked} ({next(numbers)})"
        return ids_by_name

    def mask_output(self, text: str) -> str:
        """Mask a program's output, including the pieces of secrets that it cut or wrapped."""
        parts = _ELLIPSIS.split(self.mask(text))
        return _LONG_WORD.sub(self._mask_fragment, "".join(map(self._mask_ends, parts)))

    def _mask_ends(self, part: str) -> str:
        """Mask the tail of a secret at the start of the text, and the head of one at its end."""
        body = part.strip()
        for value in self._values if body else ():
            lengths = range(min(len(value) - 1, len(body)), MIN_FRAGMENT_CHARACTERS - 1, -1)
            if start := next((n for n in lengths if body.startswith(value[-n:])), 0):
                body = MASK + body[start:]
            if end := next((n for n in lengths if body.endswith(value[:n])), 0):
                body = body[:-end] + MASK
        return part.replace(part.strip(), body, 1)

    def _mask_fragment(self, word: re.Match[str]) -> str:
        is_fragment = any(word[0] in value for value in self._values) and _looks_random(word[0])
        return MASK if is_fragment else word[0]


def mask(text: str) -> str:
    """Mask whatever looks like a secret, such as the password in a URL."""
    return Secrets().mask(text)


def in_command(words: Sequence[str]) -> Secrets:
    """Return the secrets among a command's words, such as in `--token abc` or `wandb.key=abc`."""
    return Secrets(_values_in_command(words))


def in_variables(assignments: Iterable[str]) -> Secrets:
    """Return the secrets in `NAME=value` texts."""
    values = []
    for name, _, value in (assignment.partition("=") for assignment in assignments):
        values += [value] if _is_secret(f"_{name}", value) else []
        values += _values_in_command([value])
    return Secrets(values)


def in_passed_variables(names: Iterable[str]) -> Secrets:
    """Return the secrets in the variables that a user passes on from this process by name alone.

    Whatever its name, such a value is a secret unless it is plainly a setting.
    """
    variables = {name: os.environ[name] for name in names if name in os.environ}
    values = (value for name, value in variables.items() if not _is_plain_setting(name, value))
    return Secrets(values) | in_variables(f"{name}={value}" for name, value in variables.items())


def of_this_process() -> Secrets:
    """Return the secrets in our own variables and on our own command line."""
    values = [value for name, value in os.environ.items() if _is_secret(f"_{name}", value)]
    values += [secret for value in os.environ.values() for secret in find_by_pattern(value)]
    words = [part for word in sys.argv for part in re.split(r"(?<=^--env)=", word)]
    env_values = [word for flag, word in pairwise(words) if flag == "--env"]
    variables = [re.sub(r"^[^=]*:", "", text) for text in env_values]
    secrets = Secrets(long_values(values)) | in_command(words)
    return secrets | in_variables(variables) | in_passed_variables(variables)


def long_values(values: Iterable[str]) -> list[str]:
    """Return the values that are too long to be part of an ordinary word."""
    return [value for value in values if len(value) >= MIN_UNIQUE_CHARACTERS]


def find_by_pattern(text: str) -> list[str]:
    """Return the parts of a text that look like a secret, such as the password in a URL."""
    matches = (match for pattern in _SECRET_PATTERNS for match in pattern.finditer(text))
    return [match["secret"] for match in matches if not _ORDINARY_VALUE.fullmatch(match["secret"])]


def _values_in_command(words: Sequence[str]) -> Iterator[str]:
    for flag, value in pairwise(words):
        if re.fullmatch(r"--?[\w.-]+", flag) and value[:1] != "-" and _is_secret(flag, value):
            yield value
        # Such a word may as well be a script or a folder, so the value must look random too.
        if _YACS_KEY.fullmatch(flag) and _is_secret(flag, value) and _looks_random(value):
            yield value
    for word in words:
        yield from find_by_pattern(word)
        quoted_pairs = _QUOTED_PAIR.findall(word)
        headers = [header.groups()] if (header := _HEADER.fullmatch(word)) else []
        for name, value in (*quoted_pairs, *headers, *_assignments(word)):
            if _is_secret(name, value):
                yield value
        if len(inner_words := _shell_words(word)) > 1:  # as after `sh -c`
            yield from _values_in_command(inner_words)


def _assignments(word: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values in a word such as `--model_args=size=7b,token=abc`."""
    for part in re.split(r"[,;&](?=[\w.-]+=)", word):
        while assignment := re.fullmatch(r"[+~]*([\w.:-]+)=(.*)", part, re.DOTALL):
            name, part = assignment.groups()
            yield f"_{name}" if name.isupper() else name, part


def _shell_words(text: str) -> list[str]:
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # a quote is left open
        return text.split()


def _is_secret(name: str, value: str) -> bool:
    """True if the named value is a secret. Start a flag's name with "-", a variable's with "_"."""
    name = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _PATH_NAME.search(name) or _ORDINARY_VALUE.fullmatch(value):
        return False
    if _SECRET_NAME.search(name) and not _ORDINARY_NAME.search(name):
        return True
    return bool(_AMBIGUOUS_NAME.search(name)) and _looks_random(value)


def _is_plain_setting(name: str, value: str) -> bool:
    is_path = value.startswith("/") and os.path.isdir("/" + value.split("/")[1])  # noqa: PTH112
    is_ordinary = _ORDINARY_VALUE.fullmatch(value) or _NUMBERS.fullmatch(value)
    return bool(is_path or is_ordinary or _PATH_NAME.search(name.lower()))


def _looks_random(value: str) -> bool:
    return any(_RANDOM_LETTERS.search(word) for word in _LONG_WORD.findall(value))


def _spellings(value: str) -> set[str]:
    """Return the forms in which a value may be printed: plain, in a URL, escaped, or by line."""
    encoded = quote(value, safe="", errors="replace"), repr(value)[1:-1], json.dumps(value)[1:-1]
    lines = long_values(map(str.strip, value.splitlines()))
    return {value, unquote(value), *encoded, *lines}


def _mask_group(match: re.Match[str]) -> str:
    if _ORDINARY_VALUE.fullmatch(match["secret"]):
        return match[0]
    start, end = match.span("secret")
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]
