"""Turns a notebook's cell into plain Python, in which each line keeps its number."""

import io
import re
import textwrap
import tokenize

# These only set up Jupyter's own display or install packages.
SKIPPED = re.compile(
    r"%(matplotlib|config|autoreload|aimport|(re)?load_ext\s+autoreload|pip|conda|mamba|uv)\b"
)
INSTALL = re.compile(r"\b(pip3?|conda|(micro)?mamba|apt(-get)?)\s+(-\S+\s+)*(un)?install\b")
# These run the rest of the cell once. A `%%capture` that names a variable needs IPython.
WRAPPER = re.compile(r"%%(time|capture)(\s+--\S+)*\s*(#.*)?")
SHELLS = ("bash", "sh", "script", "system")
_MAGIC = re.compile(r"(?P<indent>\s*)(?P<target>[\w.,()\[\] ]+=\s*)?(?P<magic>[%!].*)")
_HELP = re.compile(r"(\s*)(\?\??[\w.%*]+|[\w.%*]+\?\??)\s*")
# IPython takes these without their % where they are all of the cell.
_BARE_MAGIC = re.compile(r"(pip|conda|cd|ls|mkdir) +[\w./~'\"-].*")


def to_python(cell: str) -> str:
    """Return the cell's code. A magic is dropped, is unwrapped or becomes a call of IPython."""
    whole = textwrap.dedent(re.sub(r"\r\n?", "\n", cell))  # IPython allows an indented cell
    cell = whole.lstrip()
    blank_lines = "\n" * (whole.count("\n") - cell.count("\n"))
    first, _, body = cell.partition("\n")
    if WRAPPER.fullmatch(first):
        return f"{blank_lines}\n{to_python(body)}"
    if first.startswith("%%"):
        return blank_lines + _cell_magic(first, body)
    return blank_lines + _lines(f"%{cell}" if _BARE_MAGIC.fullmatch(cell.strip()) else cell)


def _cell_magic(first: str, body: str) -> str:
    name, _, arguments = first.removeprefix("%%").strip().partition(" ")
    if name in SHELLS:
        lines = body.replace("\\\n", "").split("\n")
        body = "\n".join("true" if INSTALL.search(line) else line for line in lines)
    elif name in ("capture", "timeit", "prun"):
        body = to_python(body)
    return f"get_ipython().run_cell_magic({name!r}, {arguments!r}, {body!r})"


def _lines(cell: str) -> str:
    code, lines = "", iter(cell.split("\n"))
    for line in lines:
        if (_MAGIC.fullmatch(line) or _HELP.fullmatch(line)) and not _is_unfinished(code):
            continued = ""
            while line.endswith("\\"):
                line, continued = f"{line[:-1]} {next(lines, '')}", f"{continued}\n"
            line = _line_magic(line) + continued
        code += f"{line}\n"
    return code


def _line_magic(line: str) -> str:
    indent = line[: len(line) - len(line.lstrip())]
    nothing = indent and f"{indent}pass"  # no statement may come before `from __future__`
    if not (match := _MAGIC.fullmatch(line)):
        return nothing
    start, magic = indent + (match["target"] or ""), match["magic"]
    name, _, arguments = magic[1:].partition(" ")
    if SKIPPED.match(magic) or INSTALL.search(magic):
        return f"{start}None" if match["target"] else nothing
    if magic.startswith("!"):
        method = "getoutput" if match["target"] or magic.startswith("!!") else "system"
        return f"{start}get_ipython().{method}({magic.lstrip('!')!r})"
    if name == "time":
        return _lines(start + arguments.strip()).rstrip() if arguments.strip() else nothing
    return f"{start}get_ipython().run_line_magic({name!r}, {arguments!r})"


def _is_unfinished(code: str) -> bool:
    """True if the code ends within a string or a bracket, or with a backslash."""
    try:
        list(tokenize.generate_tokens(io.StringIO(code).readline))
    except (tokenize.TokenError, SyntaxError):
        return True
    return False
