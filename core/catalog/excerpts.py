"""Extract a workload's code, with all that it needs, for a reproducer. Runs in isolation."""

import ast
import builtins
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path

from torchtrend.authoring import Workload
from torchtrend.catalog import isolation, sources
from torchtrend.catalog.scopes import global_names
from torchtrend.loading import BUILT_IN_PACKAGE, load
from torchtrend.projects import syntax
from torchtrend.projects.fingerprints import imported_by

PHASE_IMPORT = "from contextlib import nullcontext as phase"
FAKE_TORCHTREND = f"""{PHASE_IMPORT}
declared = {{}}
def workload(function=None, name=None, **ignored):
    def declare(function):
        declared[name or function.__name__] = function
        return function
    return declare(function) if function else declare
"""
UNPACK = """
folder = tempfile.TemporaryDirectory()
for name, text in FILES.items():
    path = Path(folder.name, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
sys.path.insert(0, folder.name)
sys.path += [str(Path(folder.name, name)) for name in ("on_the_path", "workloads")]
"""


class CannotFlatten(Exception):
    """The workload's statements would not mean the same in one file."""


def excerpts(source: str, file: Path, root: Path, names: list[str]) -> dict[str, tuple[str, str]]:
    """Return, by workload name, its code and an expression that then gives its function."""
    original_path = {*sys.path, str(root)}

    def excerpt(workload: Workload) -> tuple[str, str]:
        extra_files = _imported_through_sys_path(workload, file, root, original_path)
        if not extra_files:
            with suppress(CannotFlatten):
                return _flatten(workload, root)
        return _pack(workload, source, file, root, extra_files)

    return {workload.name: excerpt(workload) for workload in load(source) if workload.name in names}


def _imported_through_sys_path(
    workload: Workload, file: Path, root: Path, original_path: set[str]
) -> dict[str, Path]:
    """Return, by relative path, the files imported from folders that the code adds to the path."""
    importers = list(_files_in_import_order(file, root, set()))
    changes_path = re.compile(rb"sys\.path|import .*\bpath\b|addsitedir")
    if not any(changes_path.search(importer.read_bytes()) for importer in importers):
        return {}
    for device, grid in workload.params.items():  # it may change the path as it is set up
        with suppress(Exception):
            workload.function(device, **grid[0])
    folders = [Path(entry).resolve() for entry in map(str, sys.path) if entry not in original_path]
    files: dict[str, Path] = {}
    for importer in importers:  # the list grows as the loop runs
        for path in imported_by(importer, folders):
            folder = next((folder for folder in folders if folder in path.parents), None)
            if folder and (name := str(path.relative_to(folder))) not in files:
                files[name] = path
                importers.append(path)
    return files


def _flatten(workload: Workload, root: Path) -> tuple[str, str]:
    """Return only the statements that the workload needs, from all its files, as one module."""
    function = workload.function
    node = sources.definition(function)
    if not isinstance(node, ast.FunctionDef) or node.decorator_list:
        raise CannotFlatten
    if root not in (file := Path(function.__code__.co_filename)).parents:
        raise CannotFlatten
    statements: dict[str, ast.stmt] = {}
    origins: dict[str, set[object]] = defaultdict(set)  # a name with two would clash in one module
    order = list(_files_in_import_order(file, root, set()))
    needed = dict.fromkeys([*sources.dependencies(node, file, root), (file, node)])
    for path, original in sorted(needed, key=lambda pair: (order.index(pair[0]), pair[1].lineno)):
        for statement in _without_local_imports(original, path, root):
            text = sources.text(statement)
            if isinstance(statement, sources.Import):
                # `import a.b` and `import a.c` bind the same `a`.
                key, origin = text, "a dotted import" if "." in text else text
            else:
                key, origin = f"{text}\n{path}:{statement.lineno}", str(path)
            statements[key] = statement
            for name in sources.bound_names(statement):
                origins[name].add(origin)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        statements[name] = syntax.parse(f"{name} = {_literal(cell.cell_contents)}").body[0]
        origins[name].add("the closure")
    body = sorted(
        statements.values(), key=lambda statement: not isinstance(statement, sources.Import)
    )
    used = {name for statement in body for name in global_names(statement)}
    unbound = used - origins.keys() - {*dir(builtins), "annotations"}
    if any(len(places) > 1 for places in origins.values()) or (unbound and "*" not in origins):
        raise CannotFlatten
    return "".join(map(_with_blank_lines, body)).replace("\n\n\n\n\n", "\n\n\n").strip(), node.name


def _files_in_import_order(file: Path, root: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield all that the file imports from under `root`, and then the file."""
    seen.add(file)
    for neighbour, _ in sources.imported(sources.parse(file), file, root):
        if neighbour not in seen:
            yield from _files_in_import_order(neighbour, root, seen)
    yield file


def _without_local_imports(statement: ast.stmt, file: Path, root: Path) -> list[ast.stmt]:
    """Return what replaces the statement once neighbours and torchtrend cannot be imported."""
    for node in (node for node in ast.walk(statement) if isinstance(node, sources.Import)):
        neighbours = list(sources.imported(node, file, root))
        if neighbours or "torchtrend" in sources.text(node):
            if node is not statement or isinstance(node, ast.Import) or node.names[0].asname:
                raise CannotFlatten
            if neighbours and neighbours[0][1] is not None:
                return []  # its definition is among the statements
            if sources.text(node) != "from torchtrend import phase":
                raise CannotFlatten
            return syntax.parse(PHASE_IMPORT).body
    return [] if "__future__" in sources.text(statement) else [statement]


def _literal(value: object) -> str:
    """Return the repr of a literal, or of a named tuple of literals, whose class must be copied."""
    plain = tuple(value) if isinstance(value, tuple) else value
    with suppress(ValueError, SyntaxError):
        if ast.literal_eval(repr(plain)) == plain:
            return repr(value)
    raise CannotFlatten


def _with_blank_lines(statement: ast.stmt) -> str:
    text = sources.text(statement)
    return f"\n\n{text}\n\n\n" if isinstance(statement, sources.Definition) else f"{text}\n"


def _pack(
    workload: Workload, source: str, file: Path, root: Path, extra_files: dict[str, Path]
) -> tuple[str, str]:
    """Return code that unpacks the workload's files, unchanged, into a folder and imports them."""
    package = BUILT_IN_PACKAGE if source.startswith(BUILT_IN_PACKAGE) else "workloads"
    folder = package.replace(".", "/")
    files = {"torchtrend/__init__.py": FAKE_TORCHTREND, f"{folder}/__init__.py": ""}
    module = file.relative_to(root).with_name(file.stem.replace(".", "_"))
    for path in _files_in_import_order(file, root, set()):
        relative = f"{module}.py" if path == file else path.relative_to(root)
        files[f"{folder}/{relative}"] = decode_source(path.read_bytes())
    for name, path in extra_files.items():
        files[f"on_the_path/{name}"] = decode_source(path.read_bytes())
    entries = "".join(f"    {name!r}: {_triple_quoted(text)},\n" for name, text in files.items())
    code = (
        f"import importlib\nimport sys\nimport tempfile\nfrom pathlib import Path\n\n"
        f"FILES = {{\n{entries}}}\n{UNPACK}"
        f"importlib.import_module({'.'.join((package, *module.parts))!r})"
    )
    return code, f"sys.modules['torchtrend'].declared[{workload.name!r}]"


def _triple_quoted(text: str) -> str:
    return "'''" + text.replace("\\", "\\\\").replace("'''", "\\'\\'\\'") + "\n'''"


if __name__ == "__main__":
    isolation.serve(excerpts, on_failure=lambda file, reason: {})
