"""Write a syntax tree as text that is the same on every Python.

Revisions are hashes of this text, so any change to it starts users' series anew. `ast.unparse`
cannot serve, because its quotes and brackets change between versions of Python. This module writes
what `ast.unparse` writes on Python 3.11.7, on which the first revisions were computed.
"""

import ast
import copy
import re
from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

# How tightly an expression binds. It gets brackets in a place that needs a tighter one.
WALRUS, TUPLE, YIELD, TEST, OR, AND, NOT, COMPARISON, BIT_OR = range(9)
BIT_XOR, BIT_AND, SHIFT, SUM, PRODUCT, SIGN, POWER, AWAIT, ATOM = range(9, 18)
PRECEDENCE = {
    "NamedExpr": WALRUS, "Tuple": TUPLE, "Yield": YIELD, "YieldFrom": YIELD, "IfExp": TEST,
    "Lambda": TEST, "MatchAs": TEST, "Or": OR, "And": AND, "Not": NOT, "Compare": COMPARISON,
    "BitOr": BIT_OR, "MatchOr": BIT_OR, "BitXor": BIT_XOR, "BitAnd": BIT_AND, "LShift": SHIFT,
    "RShift": SHIFT, "Add": SUM, "Sub": SUM, "Mult": PRODUCT, "MatMult": PRODUCT, "Div": PRODUCT,
    "FloorDiv": PRODUCT, "Mod": PRODUCT, "UAdd": SIGN, "USub": SIGN, "Invert": SIGN, "Pow": POWER,
    "Await": AWAIT,
}  # fmt: skip
OPERATORS = {
    "Or": "or", "And": "and", "Not": "not ", "Eq": "==", "NotEq": "!=", "Lt": "<", "LtE": "<=",
    "Gt": ">", "GtE": ">=", "Is": "is", "IsNot": "is not", "In": "in", "NotIn": "not in",
    "BitOr": "|", "BitXor": "^", "BitAnd": "&", "LShift": "<<", "RShift": ">>", "Add": "+",
    "Sub": "-", "Mult": "*", "MatMult": "@", "Div": "/", "FloorDiv": "//", "Mod": "%",
    "UAdd": "+", "USub": "-", "Invert": "~", "Pow": "**",
}  # fmt: skip
QUOTES = ("'", '"', '"""', "'''")  # in order of preference
UNINDENTED_NEWLINE = "\0"  # a stand-in until the text is whole; a literal's own NUL is escaped


def code_text(node: ast.AST) -> str:
    """Return valid Python for the node, without its comments and formatting."""
    return _text(node).replace(UNINDENTED_NEWLINE, "\n").lstrip("\n")


def stable_repr(value: object) -> str:
    """Return `repr(value)`, with the same characters escaped on every Python."""
    return re.sub(r"[^\0-\x7f]", lambda match: _escaped(match[0]), repr(value))


def _text(node: ast.AST | str | None, needed: int = TEST) -> str:
    """Return the node's text, in brackets if it binds less tightly than `needed`."""
    if node is None or isinstance(node, str):
        return node or ""
    kind = type(node).__name__
    # Syntax that is newer than Python 3.11 has no fixed form.
    text = OPERATORS.get(kind) or FORMS.get(kind, ast.unparse)(node)
    if isinstance(node, ast.stmt):
        is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        return f"{UNINDENTED_NEWLINE}\n{text}" if is_definition else f"\n{text}"
    return f"({text})" if _precedence(node) < needed else text


def _precedence(node: ast.AST) -> int:
    match node:
        case ast.Tuple(elts=[]):
            return WALRUS  # it always has brackets
        case ast.MatchAs(pattern=None):
            return ATOM
        case ast.BinOp() | ast.BoolOp() | ast.UnaryOp():
            node = node.op
    return PRECEDENCE.get(type(node).__name__, ATOM)


def _join(nodes: Iterable[ast.AST | str], separator: str = ", ", needed: int = TEST) -> str:
    return separator.join(_text(node, needed) for node in nodes)


def _optional(prefix: str, node: ast.AST | str | None, needed: int = TEST, suffix: str = "") -> str:
    return prefix + _text(node, needed) + suffix if node else ""


def _block(nodes: Iterable[ast.AST | str]) -> str:
    return ":" + _join(nodes, "").replace("\n", "\n    ")


def _clause(keyword: str, statements: list[ast.stmt]) -> str:
    return f"\n{keyword}{_block(statements)}" if statements else ""


def _documented(statements: list[ast.stmt]) -> Sequence[ast.stmt | str]:
    match statements:
        case [ast.Expr(value=ast.Constant(value=str(docstring), kind=prefix)), *rest]:
            return [f"\n{prefix or ''}{_multiline_string(docstring, QUOTES[2:])}", *rest]
    return statements


def _definition(keyword: str, node: Any, signature: str) -> str:
    decorators = "".join(f"@{_text(decorator)}\n" for decorator in node.decorator_list)
    generics = _optional("[", _join(getattr(node, "type_params", ())), suffix="]")
    return f"{decorators}{keyword} {node.name}{generics}{signature}{_block(_documented(node.body))}"


def _function(node: Any) -> str:
    keyword = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    return _definition(keyword, node, f"({_text(node.args)}){_optional(' -> ', node.returns)}")


def _arguments(node: ast.arguments) -> str:
    positional = node.posonlyargs + node.args
    defaults = [*[None] * (len(positional) - len(node.defaults)), *node.defaults, *node.kw_defaults]
    parts = [
        _text(argument) + _optional("=", default)
        for argument, default in zip(positional + node.kwonlyargs, defaults, strict=True)
    ]
    if node.vararg or node.kwonlyargs:
        parts.insert(len(positional), f"*{_text(node.vararg)}")
    if node.posonlyargs:
        parts.insert(len(node.posonlyargs), "/")
    return _join(filter(None, [*parts, _optional("**", node.kwarg)]))


def _if(node: ast.If) -> str:
    text = f"if {_text(node.test)}{_block(node.body)}"
    if len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If):
        return f"{text}\nel{_if(node.orelse[0])}"
    return text + _clause("else", node.orelse)


def _for(node: Any) -> str:
    header = f"for {_text(node.target, TUPLE)} in {_text(node.iter)}"
    return header + _block(node.body) + _clause("else", node.orelse)


def _try(node: Any) -> str:
    keyword = "except*" if isinstance(node, ast.TryStar) else "except"
    text = f"try{_block(node.body)}"
    for handler in node.handlers:
        header = keyword + _optional(" ", handler.type) + _optional(" as ", handler.name)
        text += _clause(header, handler.body)
    return text + _clause("else", node.orelse) + _clause("finally", node.finalbody)


def _annotated_assignment(node: ast.AnnAssign) -> str:
    target = _text(node.target)
    if isinstance(node.target, ast.Name) and not node.simple:
        target = f"({target})"
    return f"{target}: {_text(node.annotation)}{_optional(' = ', node.value)}"


def _binary_operation(node: ast.BinOp) -> str:
    own = _precedence(node)
    left, right = (own + 1, own) if own == POWER else (own, own + 1)
    return f"{_text(node.left, left)} {_text(node.op)} {_text(node.right, right)}"


def _boolean_operation(node: ast.BoolOp) -> str:
    numbered = enumerate(node.values, _precedence(node) + 1)
    return _join((_text(value, min(level, ATOM)) for level, value in numbered), _spaced(node.op))


def _comparison(node: ast.Compare) -> str:
    pairs = zip(node.ops, node.comparators, strict=True)
    rest = "".join(_spaced(operator) + _text(right, BIT_OR) for operator, right in pairs)
    return _text(node.left, BIT_OR) + rest


def _spaced(operator: ast.AST) -> str:
    return f" {_text(operator)} "


def _attribute(node: ast.Attribute) -> str:
    is_integer = isinstance(node.value, ast.Constant) and isinstance(node.value.value, int)
    return f"{_text(node.value, ATOM)}{' ' if is_integer else ''}.{node.attr}"


def _subscript(node: ast.Subscript) -> str:
    needed = TUPLE if isinstance(node.slice, ast.Tuple) else TEST
    return f"{_text(node.value, ATOM)}[{_text(node.slice, needed)}]"


def _comprehension(node: ast.comprehension) -> str:
    keyword = " async for " if node.is_async else " for "
    return f"{keyword}{_text(node.target, TUPLE)} in {_join([node.iter, *node.ifs], ' if ', OR)}"


def _entry(key: ast.AST | None, value: ast.AST | str) -> str:
    return f"{_text(key)}: {_text(value)}" if key else f"**{_text(value, BIT_OR)}"


def _mapping_pattern(node: ast.MatchMapping) -> str:
    entries = [*map(_entry, node.keys, node.patterns), _optional("**", node.rest)]
    return "{" + _join(filter(None, entries)) + "}"


def _class_pattern(node: ast.MatchClass) -> str:
    keywords = map("{}={}".format, node.kwd_attrs, map(_text, node.kwd_patterns))
    return f"{_text(node.cls)}({_join([*node.patterns, *keywords])})"


def _constant(node: ast.Constant) -> str:
    if isinstance(node.value, float | complex):
        return repr(node.value).replace("inf", "1e309")
    return "..." if node.value is ... else (node.kind or "") + stable_repr(node.value)


def _escaped(text: str, keep: str = "") -> str:
    """Escape backslashes, and the unprintable characters other than those in `keep`."""

    def escape(match: re.Match[str]) -> str:
        is_printable = bisect(_printable_boundaries(), ord(match[0])) % 2 == 1
        if is_printable or match[0] in keep:
            return match[0]
        return match[0].encode("unicode_escape").decode()

    return re.sub("[^ -~]", escape, text.replace("\\", "\\\\")).replace("\n", UNINDENTED_NEWLINE)


@cache
def _printable_boundaries() -> list[int]:
    """Return a fixed table, because `str.isprintable` follows the host's version of Unicode."""
    table = (Path(__file__).parent / "assets" / "printable.txt").read_text()
    return [int(code, 16) for code in table.partition("\n")[2].split()]


def _quoted(pieces: Iterable[str], quotes: Sequence[str] = QUOTES) -> str | None:
    """Join the pieces inside the first quotes that none of them holds. None if there are none."""
    text = ""
    for piece in pieces:
        usable = [q for q in quotes if len(q) == 3 or UNINDENTED_NEWLINE not in piece]
        quotes = sorted((q for q in usable if q not in piece), key=lambda q: piece.endswith(q[0]))
        if not quotes:
            return None
        text += f"{piece[:-1]}\\{piece[-1]}" if piece.endswith(quotes[0][0]) else piece
    return quotes[0] + text + quotes[0]


def _multiline_string(value: str, quotes: Sequence[str] = QUOTES) -> str:
    return _quoted([_escaped(value, keep="\n\t")], quotes) or f"''{stable_repr(value)}''"


def _f_string(node: ast.JoinedStr, *, nested: bool = False) -> str:
    pieces = ["".join(_pieces(node, keep="\n\t"))] if nested else _pieces(node)
    if text := _quoted(pieces):
        return f"f{text}"
    return "f'''" + "".join(_pieces(node, quote="\\'")) + "'''"


def _pieces(node: Any, keep: str = "", quote: str = "'") -> list[str]:
    """Return the literal parts and the fields of an f-string or of a format specification."""
    pieces = []
    for part in node.values:
        if isinstance(part, ast.Constant):
            literal = _escaped(str(part.value), keep).replace("'", quote)
            pieces.append(literal.replace("{", "{{").replace("}", "}}"))
            continue
        value = _text(_StringsInField().visit(copy.deepcopy(part.value)), OR)
        field = f" {value}" if value.startswith("{") else value
        if part.conversion != -1:
            field += f"!{chr(part.conversion)}"
        if part.format_spec:
            field += ":" + "".join(_pieces(part.format_spec, "\n\t", quote))
        pieces.append("{" + field + "}")
    return pieces


class _StringsInField(ast.NodeTransformer):
    """Writes the strings in an f-string's field without backslashes, which Python 3.11 forbids."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, str):
            return node
        return ast.Name((node.kind or "") + _multiline_string(node.value))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return ast.Name(_f_string(node, nested=True))


FORMS: dict[str, Callable[[Any], str]] = {
    # Statements
    "Module": lambda n: _join(_documented(n.body), ""),
    "FunctionDef": _function,
    "AsyncFunctionDef": _function,
    "ClassDef": lambda n: _definition(
        "class", n, _optional("(", _join(n.bases + n.keywords), suffix=")")
    ),
    "Return": lambda n: "return" + _optional(" ", n.value),
    "Delete": lambda n: f"del {_join(n.targets)}",
    "Assign": lambda n: f"{_join(n.targets, ' = ', TUPLE)} = {_text(n.value)}",
    "AugAssign": lambda n: f"{_text(n.target)} {_text(n.op)}= {_text(n.value)}",
    "AnnAssign": _annotated_assignment,
    "For": _for,
    "AsyncFor": lambda n: f"async {_for(n)}",
    "While": lambda n: f"while {_text(n.test)}{_block(n.body)}{_clause('else', n.orelse)}",
    "If": _if,
    "With": lambda n: f"with {_join(n.items)}{_block(n.body)}",
    "AsyncWith": lambda n: f"async with {_join(n.items)}{_block(n.body)}",
    "Match": lambda n: f"match {_text(n.subject)}{_block(n.cases)}",
    "Raise": lambda n: "raise" + _optional(" ", n.exc) + _optional(" from ", n.cause),
    "Try": _try,
    "TryStar": _try,
    "Assert": lambda n: f"assert {_text(n.test)}{_optional(', ', n.msg)}",
    "Import": lambda n: f"import {_join(n.names)}",
    "ImportFrom": lambda n: f"from {'.' * n.level}{_text(n.module)} import {_join(n.names)}",
    "Global": lambda n: f"global {_join(n.names)}",
    "Nonlocal": lambda n: f"nonlocal {_join(n.names)}",
    "Expr": lambda n: _text(n.value, YIELD),
    "Pass": lambda n: "pass",
    "Break": lambda n: "break",
    "Continue": lambda n: "continue",
    # Expressions
    "BoolOp": _boolean_operation,
    "NamedExpr": lambda n: f"{_text(n.target)} := {_text(n.value, ATOM)}",
    "BinOp": _binary_operation,
    "UnaryOp": lambda n: _text(n.op) + _text(n.operand, _precedence(n)),
    "Lambda": lambda n: f"lambda{_optional(' ', _text(n.args))}: {_text(n.body)}",
    "IfExp": lambda n: f"{_text(n.body, OR)} if {_text(n.test, OR)} else {_text(n.orelse)}",
    "Dict": lambda n: "{" + _join(map(_entry, n.keys, n.values)) + "}",
    "Set": lambda n: "{" + _join(n.elts) + "}",
    "List": lambda n: f"[{_join(n.elts)}]",
    "Tuple": lambda n: _join(n.elts) + ("," if len(n.elts) == 1 else ""),
    "ListComp": lambda n: f"[{_join([n.elt, *n.generators], '')}]",
    "SetComp": lambda n: "{" + _join([n.elt, *n.generators], "") + "}",
    "DictComp": lambda n: "{" + _join([_entry(n.key, n.value), *n.generators], "") + "}",
    "GeneratorExp": lambda n: f"({_join([n.elt, *n.generators], '')})",
    "Await": lambda n: f"await {_text(n.value, ATOM)}",
    "Yield": lambda n: "yield" + _optional(" ", n.value, ATOM),
    "YieldFrom": lambda n: f"yield from {_text(n.value, ATOM)}",
    "Compare": _comparison,
    "Call": lambda n: f"{_text(n.func, ATOM)}({_join(n.args + n.keywords)})",
    "JoinedStr": _f_string,
    "Constant": _constant,
    "Attribute": _attribute,
    "Subscript": _subscript,
    "Starred": lambda n: f"*{_text(n.value, BIT_OR)}",
    "Name": lambda n: _text(n.id),
    "Slice": lambda n: f"{_text(n.lower)}:{_text(n.upper)}{_optional(':', n.step)}",
    # Parts of statements and expressions
    "comprehension": _comprehension,
    "arguments": _arguments,
    "arg": lambda n: _text(n.arg) + _optional(": ", n.annotation),
    "keyword": lambda n: (f"{n.arg}=" if n.arg else "**") + _text(n.value),
    "alias": lambda n: _text(n.name) + _optional(" as ", n.asname),
    "withitem": lambda n: _text(n.context_expr) + _optional(" as ", n.optional_vars),
    "match_case": lambda n: _clause(f"case {_text(n.pattern)}{_optional(' if ', n.guard)}", n.body),
    # Patterns
    "MatchValue": lambda n: _text(n.value),
    "MatchSingleton": lambda n: repr(n.value),
    "MatchSequence": lambda n: f"[{_join(n.patterns)}]",
    "MatchMapping": _mapping_pattern,
    "MatchClass": _class_pattern,
    "MatchStar": lambda n: f"*{n.name or '_'}",
    "MatchAs": lambda n: _optional("", n.pattern, BIT_OR, " as ") + (n.name or "_"),
    "MatchOr": lambda n: _join(n.patterns, " | ", BIT_XOR),
}
