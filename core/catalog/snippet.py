"""Turn `--setup` and `--stmt` into a workload file, so that no other code needs to know of them."""

import ast
import textwrap

from torchtrend.catalog.scopes import assigned_names
from torchtrend.errors import UsageError
from torchtrend.projects import syntax
from torchtrend.projects.code_text import code_text

NAME = "snippet"
TEMPLATE = f"""
import torch
from torchtrend import phase, workload

@workload()
def {NAME}(device):
    import torch
    def timed():
        pass
    return timed
"""


def snippet_source(setup: str, stmt: str) -> str:
    """Return the workload file's text.

    The two pieces share one scope, as under timeit. The statement's last value is the result.
    """
    setup_body, setup_names = _parse(setup, "--setup")
    stmt_body, stmt_names = _parse(stmt, "--stmt")
    if not stmt_body:
        raise UsageError("--stmt is empty. Give it the code to time.")
    match stmt_body[-1]:
        case ast.Expr(value=value):
            stmt_body[-1] = ast.Return(value)
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AugAssign(target=ast.Name(id=name)):
            stmt_body.append(ast.Return(ast.Name(name)))
    if shared := stmt_names & {*setup_names, "device", "torch"}:
        stmt_body.insert(0, ast.Nonlocal(sorted(shared)))

    module = syntax.parse(TEMPLATE)
    workload = module.body[-1]
    assert isinstance(workload, ast.FunctionDef)
    timed = workload.body[1]
    assert isinstance(timed, ast.FunctionDef)
    timed.body = [statement for statement in stmt_body if not _is_star_import(statement)]
    workload.body[1:1] = [statement for statement in setup_body if not _is_star_import(statement)]
    module.body[2:2] = filter(_is_star_import, setup_body + stmt_body)
    return code_text(module) + "\n"


def _parse(code: str, flag: str) -> tuple[list[ast.stmt], set[str]]:
    """Return the code's statements, and the names that they bind."""
    code = textwrap.dedent(code.replace("\r\n", "\n")).strip()
    try:
        compile(code, flag, "exec")
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{flag} is not valid Python: {error}.") from None
    module = syntax.parse(code)
    return module.body, assigned_names(module)


def _is_star_import(statement: ast.stmt) -> bool:
    """True for `import *`, which Python allows only at the top level of a file."""
    return isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*"
