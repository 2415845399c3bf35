"""A syntax tree as text that is the same on every Python.

Revisions are hashes of this text, so any change to it starts users' series anew. `ast.unparse`
differs between versions of Python in its f-strings and in the characters that it escapes. Both are
written here as on Python 3.11, on which the first revisions were computed.
"""

import ast
import copy
import re
from bisect import bisect
from collections.abc import Iterable
from functools import cache
from pathlib import Path


def code_text(node: ast.AST) -> str:
    """Return valid Python for the node, without its comments and formatting."""
    if any(isinstance(inner, ast.JoinedStr) for inner in ast.walk(node)):
        node = _FStrings().visit(copy.deepcopy(node))
    return _escape_unprintable(ast.unparse(node))


def stable_repr(value: object) -> str:
    """Return `repr(value)`, with the same characters escaped on every Python."""
    return _escape_unprintable(repr(value))


def _escape_unprintable(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        is_printable = bisect(_printable_boundaries(), ord(match[0])) % 2 == 1
        return match[0] if is_printable else ascii(match[0])[1:-1]

    return re.sub(r"[^ -~\n\t]", escape, text)


@cache
def _printable_boundaries() -> list[int]:
    """Return a fixed table, because `str.isprintable` follows the host's version of Unicode."""
    table = (Path(__file__).parent / "assets" / "printable.txt").read_text()
    return [int(code, 16) for code in table.partition("\n")[2].split()]


class _FStrings(ast.NodeTransformer):
    """Replaces each f-string by a name that holds its text, which `ast.unparse` writes as it is."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return _f_string(node, _pieces(node, keep_lines=False))


class _StringsInField(ast.NodeTransformer):
    """Does that for the strings in a field, without the backslashes that Python 3.11 forbids."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return _f_string(node, ["".join(_pieces(node))])

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, str):
            return node
        text = _quoted([node.value.replace("\\", "\\\\")]) or f"''{node.value!r}''"
        return ast.Name((node.kind or "") + text)


def _f_string(node: ast.JoinedStr, pieces: list[str]) -> ast.Name:
    text = _quoted(pieces) or "'''" + "".join(_pieces(node, keep_lines=False, quote="\\'")) + "'''"
    return ast.Name(f"f{text}")


def _pieces(node: ast.JoinedStr, keep_lines: bool = True, quote: str = "'") -> list[str]:
    """Return the literal parts and the fields of an f-string or of a format specification."""
    escapes = {"\\": "\\\\", "'": quote, "{": "{{", "}": "}}"}
    if not keep_lines:
        escapes |= {"\n": "\\n", "\t": "\\t"}
    pieces = []
    for part in node.values:
        if isinstance(part, ast.Constant):
            pieces.append(str(part.value).translate(str.maketrans(escapes)))
            continue
        assert isinstance(part, ast.FormattedValue)
        field = ast.unparse(_StringsInField().visit(copy.deepcopy(part.value)))
        field = f"({field})" if isinstance(part.value, ast.Lambda | ast.IfExp) else field
        field = f" {field}" if field.startswith("{") else field
        if part.conversion != -1:
            field += f"!{chr(part.conversion)}"
        if isinstance(part.format_spec, ast.JoinedStr):
            field += ":" + "".join(_pieces(part.format_spec, quote=quote))
        pieces.append("{" + field + "}")
    return pieces


def _quoted(pieces: Iterable[str]) -> str | None:
    """Join the pieces inside the first quotes that none of them holds, if there are any."""
    text, quotes = "", ["'", '"', '"""', "'''"]
    for piece in pieces:
        usable = [q for q in quotes if q not in piece and (len(q) == 3 or "\n" not in piece)]
        if not (quotes := sorted(usable, key=lambda q: piece.endswith(q[0]))):
            return None
        text += f"{piece[:-1]}\\{piece[-1]}" if piece.endswith(quotes[0][0]) else piece
    return quotes[0] + text + quotes[0]
