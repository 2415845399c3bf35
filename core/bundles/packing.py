"""A bundle as a file: two lines of JSON, a header and the contents, compressed with xz."""

import lzma
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from torchtrend import __version__, formatting
from torchtrend.bundles.contents import Bundle
from torchtrend.errors import UsageError
from torchtrend.limits import MAX_BUNDLE_BYTES, MAX_UNPACKED_BUNDLE_BYTES

FORMAT = 1  # raise it when an older torchtrend would misread the contents, and convert older ones
XZ_SIGNATURE = b"\xfd7zXZ\x00"
XZ_MEMORY_BYTES = 2**27  # enough for any preset of xz
QUICK_PRESET = 2  # several times as fast as xz's default, for a tenth more bytes
NO_BUNDLE = "It is not a bundle. Make one with `torchtrend export --bundle FILE`."
FEWER_RUNS = "Export fewer runs to each bundle."


class BundleError(UsageError):
    """A bundle is refused as a whole."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Nothing was imported. {reason}")


class _Header(BaseModel):
    torchtrend: Literal["bundle"]
    format: int
    written_by: str


def pack(bundle: Bundle, preset: int = QUICK_PRESET) -> bytes:
    header = _Header(torchtrend="bundle", format=FORMAT, written_by=__version__)
    lines = b"%s\n%s\n" % (to_json(header), _adapter().dump_json(bundle))
    if len(lines) <= MAX_UNPACKED_BUNDLE_BYTES:
        packed = lzma.compress(lines, preset=preset)
        if len(packed) <= MAX_BUNDLE_BYTES:
            return packed
    raise UsageError(f"These runs are too large for one bundle. {_limits()} {FEWER_RUNS}")


def unpack(packed: bytes) -> Bundle:
    """Return a bundle's contents, or raise `BundleError` with what is wrong with it."""
    header, _, contents = _decompress(packed).partition(b"\n")
    _check_header(header)
    try:
        return _adapter().validate_json(contents)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = formatting.printable(".".join(map(str, problem["loc"])))[:200]
        raise BundleError(f"The bundle is damaged at {place or 'its start'}.") from None
    except UsageError as error:
        raise BundleError(f"The bundle is damaged: {error}") from None


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BUNDLE_BYTES:
        raise BundleError(too_large())


def too_large() -> str:
    return f"The bundle is too large. {_limits()} {FEWER_RUNS}"


def with_values(bundle: Bundle, change: Callable[[Any], Any]) -> Bundle:
    """Return the bundle with each text and each number in it changed."""

    def changed(node: Any) -> Any:
        if isinstance(node, dict):
            return {change(key): changed(value) for key, value in node.items()}
        return list(map(changed, node)) if isinstance(node, list) else change(node)

    return _adapter().validate_python(changed(_adapter().dump_python(bundle, mode="json")))


def words_of_the_format() -> set[object]:
    """Return the names of a bundle's fields, and their fixed values such as "finished"."""
    return set(re.findall(r'"(\w+)"', to_json(_adapter().json_schema()).decode()))


def _decompress(packed: bytes) -> bytes:
    check_size(len(packed))
    if not packed or not XZ_SIGNATURE.startswith(packed[: len(XZ_SIGNATURE)]):
        raise BundleError(NO_BUNDLE if packed else "The file is empty.")
    stream = lzma.LZMADecompressor(lzma.FORMAT_XZ, XZ_MEMORY_BYTES)
    try:
        lines = stream.decompress(packed, MAX_UNPACKED_BUNDLE_BYTES + 1)
    except lzma.LZMAError:
        raise BundleError("The bundle is damaged. Copy it again.") from None
    if len(lines) > MAX_UNPACKED_BUNDLE_BYTES:
        raise BundleError(too_large())
    if not stream.eof:
        raise BundleError("The bundle is cut short. Copy it again.")
    if stream.unused_data:
        raise BundleError("The file goes on after the bundle's end. Import each bundle by itself.")
    return lines


def _check_header(line: bytes) -> None:
    header = None
    with suppress(ValidationError):
        header = _Header.model_validate_json(line[:1000])
    if header is None:
        raise BundleError(NO_BUNDLE)
    if header.format > FORMAT:
        raise BundleError(
            f"The bundle is of a newer format, {header.format}, and this torchtrend reads up to "
            f"{FORMAT}. Upgrade it to {formatting.printable(header.written_by)} or later."
        )


def _limits() -> str:
    packed, unpacked = map(formatting.size, (MAX_BUNDLE_BYTES, MAX_UNPACKED_BUNDLE_BYTES))
    return f"One may have {packed}, and {unpacked} once it is unpacked."


@cache
def _adapter() -> TypeAdapter[Bundle]:
    return TypeAdapter(Bundle)
