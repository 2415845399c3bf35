"""From an address in another process to the name of its function, and of its library."""

import ctypes
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from torchtrend.diagnosis.native import Function, readable

UNNAMED, NO_FILE = "unnamed code", "generated at run time"
# Elf64_Sym. A table has half a million, which pyelftools would take half a minute to read.
SYMBOL = np.dtype(
    [("name", "u4"), ("info", "u1"), ("", "u1"), ("", "u2"), ("start", "u8"), ("size", "u8")]
)
STT_FUNC, STT_GNU_IFUNC = 2, 10
MAX_NAME_BYTES = 2**14


@dataclass(frozen=True)
class _Mapping:
    start: int
    end: int
    offset: int  # in the file
    file: str


def functions(pid: int, addresses: Counter[int]) -> Counter[Function]:
    """Count the samples by function. The process must still be alive."""
    mappings, counts = _mappings(pid), Counter[Function]()
    for address, count in addresses.items():
        place = next((m for m in mappings if m.start <= address < m.end), None)
        name = None
        if place and place.file.startswith("/"):
            with suppress(OSError, ELFError):
                table = _table(place.file, Path(place.file).stat().st_mtime_ns)
                name = table.name_at(address - place.start + place.offset)
        counts[name or UNNAMED, Path(place.file).name if place and place.file else NO_FILE] += count
    return counts


def _mappings(pid: int | str) -> list[_Mapping]:
    lines = Path(f"/proc/{pid}/maps").read_text(errors="surrogateescape").splitlines()
    mappings = []
    for span, rights, offset, _, _, *file in (line.split(maxsplit=5) for line in lines):
        if "x" in rights:
            start, end = (int(bound, 16) for bound in span.split("-"))
            mappings.append(_Mapping(start, end, int(offset, 16), "".join(file)))
    return mappings


class _Table:
    """The functions of one file, by where they lie in it."""

    def __init__(self, file: str) -> None:
        self._file, self._names = file, dict[int, str]()
        with Path(file).open("rb") as stream:
            elf = ELFFile(stream)
            code = next(part for part in elf.iter_segments("PT_LOAD") if part["p_flags"] & 1)
            self._shift = code["p_vaddr"] - code["p_offset"]
            section = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
            if section is None:
                raise ELFError(f"{file} has no symbols")
            self._strings = elf.get_section(section["sh_link"])["sh_offset"]
            symbols = np.frombuffer(section.data(), SYMBOL)
            named = symbols[(symbols["info"] & 15 == STT_FUNC) & (symbols["start"] > 0)]
            indirect = symbols[symbols["info"] & 15 == STT_GNU_IFUNC]
            functions = np.concatenate([named, self._as_resolved(indirect, elf)])
        self._symbols = functions[np.argsort(functions["start"], kind="stable")]
        self._starts = np.ascontiguousarray(self._symbols["start"])

    def name_at(self, offset: int) -> str | None:
        address = np.uint64(offset + self._shift)
        last = int(np.searchsorted(self._starts, address, "right")) - 1
        if last < 0 or address >= self._starts[last] + self._symbols["size"][last]:
            return None
        if last not in self._names:
            first = int(np.searchsorted(self._starts, self._starts[last]))
            aliases = map(self._text, self._symbols["name"][first : last + 1][:8])
            self._names[last] = readable(min(aliases, key=len).decode(errors="replace"))
        return self._names[last]

    def _text(self, at: int) -> bytes:
        with Path(self._file).open("rb") as stream:
            stream.seek(self._strings + int(at))
            return stream.read(MAX_NAME_BYTES).partition(b"\0")[0]

    def _as_resolved(self, indirect: NDArray[np.void], elf: ELFFile) -> NDArray[np.void]:
        """Return indirect symbols, moved to the code that they resolve to.

        glibc chooses `expf` or `memcpy` by processor, and the code that it chooses has no name.
        This process has the same library on the same processor, so it can ask where that code is.
        The table for unwinding lists where each function starts, and so where this one ends.
        """
        own_mapping = next((m for m in _mappings("self") if m.file == self._file), None)
        unwinding = elf.get_section_by_name(".eh_frame_hdr")
        if own_mapping is None or unwinding is None:
            return indirect[:0]
        starts = np.frombuffer(unwinding.data(), "i4")[3::2].astype("i8") + unwinding["sh_addr"]
        library, resolved = ctypes.CDLL(self._file), indirect.copy()
        resolved["size"] = 0
        for symbol in resolved:
            with suppress(AttributeError, IndexError):
                function = library[self._text(symbol["name"]).decode()]
                address = ctypes.cast(function, ctypes.c_void_p).value or 0
                if own_mapping.start <= address < own_mapping.end:
                    start = address - own_mapping.start + own_mapping.offset + self._shift
                    end = starts[np.searchsorted(starts, start, "right")]
                    symbol["start"], symbol["size"] = start, end - start
        return resolved[resolved["size"] > 0]


@lru_cache(maxsize=32)
def _table(file: str, edited: int) -> _Table:
    return _Table(file)
