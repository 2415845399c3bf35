"""The expected values come from release 0008 on Python 3.11.7, and hold on every Python."""

import ast
import sys
from pathlib import Path

import pytest

from tests.support.product import write_workloads
from torchtrend.catalog import list_catalog
from torchtrend.catalog.scopes import assigned_names, global_names
from torchtrend.catalog.snippet import snippet_source
from torchtrend.projects import syntax
from torchtrend.projects.code_text import code_text
from torchtrend.projects.fingerprints import fingerprint

EVERY_FORM = '''\
"""One
  "two" \\\\ three"""
from .. import a as b, c

@d
class A(B, metaclass=M):

    async def f(a, /, b: int=1, *c, d, e=2, **g) -> None:
        """x"""
        global h
        async with a as (b, c), d:
            async for i, j in (yield (a + b)):
                (k): int = await (-a) ** (-b) ** c
            else:
                yield from (l async for l, in m if (n := (not o)))
try:
    a, b = c = (1 .real, 1e309j, ..., b'a', u'b', (), {*a}, {1: 2, **(a or b)})
except* (A, B) as error:
    raise A from error
finally:
    del a[1:2, ::3], b[()]
while a or (b and c) or (not d) < e is not f:
    if a:
        a //= (lambda *, b: b) if c else lambda: (a - (b - c)) * d
    elif b:
        assert {a: b for a in c}, [*a]
    else:
        continue
match a:
    case [1 | None, *_] | A(b, c=_) | {'d': (1 as e) | 2, **f} if g:
        pass'''


def test_text_in_the_fixed_form_is_written_as_it_is():
    assert code_text(syntax.parse(EVERY_FORM)) == EVERY_FORM


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ('x  =  "a" "b", 0x10  # why', "x = ('ab', 16)"),
        ("for (a, b) in c: pass", "for a, b in c:\n    pass"),
        ("""f'{d["k"]!r:>{width}} {{'""", '''f"{d['k']!r:>{width}} {{"'''),
        ("""f'''{d["k"]} "a"\\n'''""", '''f"""{d['k']} "a"\\n"""'''),
        ("""f'{f"{x}" + "a"} {y=}'""", '''f"{f'{x}' + 'a'} y={y!r}"'''),
        ("f'{ {1: 2}[1]}{(lambda: 1)}'", "f'{ {1: 2}[1]}{(lambda: 1)}'"),
        ("x = '\U0001f680 \U0001fa77 \xa0'", "x = '\U0001f680 \\U0001fa77 \\xa0'"),  # Unicode 6, 15
    ],
)
def test_quotes_brackets_and_escapes_are_those_of_python_3_11(code, text):
    assert code_text(syntax.parse(code)) == text


def test_the_text_of_our_own_code_means_the_same():
    for file in Path(sys.modules[list_catalog.__module__].__file__).parent.glob("*.py"):
        tree = syntax.parse(file.read_bytes())
        assert ast.dump(syntax.parse(code_text(tree))) == ast.dump(tree), file


@pytest.mark.parametrize(
    ("code", "read", "bound"),
    [
        ("[add(n) for n in sizes]", "add sizes", ""),
        ("a = {k: v for k, v in k}", "k", "a"),
        ("def f(a: A = b):\n    c: C = a\n    return lambda: c + d", "A b C d", "f"),
        ("def f():\n    global a\n    a = [b := c for c in a]\n    return b", "a", "f"),
        ("class A(B):\n    a = b = 1\n    c: b\n    def f(self): return a", "B a", "A"),
        ("def f():\n    nonlocal a\n    a = b = 1", "a b", "f"),
        ("try: import a.b\nexcept E as e: del c", "E", "a e c"),
    ],
)
def test_the_names_that_a_statement_reads_and_binds(code, read, bound):
    (statement,) = syntax.parse(code).body
    assert global_names(statement) == set(read.split())
    assert assigned_names(statement) == set(bound.split())


WORKLOADS = """
SIZES = {"a": 1}
[SIZES.setdefault(name, 2) for name in "bc"]

@workload()
def quotes(device):
    return lambda: f"{SIZES['a']} 'x' \\"y\\""

def declare(name, value):
    workload(name=name)(lambda device: lambda: value)

for name in ("math", "time", "pathlib"):
    declare(name, __import__(name))
declare("path", __import__("pathlib").Path)
declare("heart", {"\\U0001fa77", "\\xe9"})
"""


def test_revisions_are_those_of_the_release(tmp_path):
    file = write_workloads(tmp_path / "w.py", WORKLOADS)
    cases = list_catalog([file], built_in=False).cases["cpu"]
    assert {case.name: case.revision for case in cases} == {
        "quotes": "1b6ee7936fbc",
        "math": "71d37e1e81a0",
        "time": "a268865f6f63",
        "pathlib": "702afc009623",
        "path": "46e64c68e0c6",
        "heart": "9ebecf192152",
    }


def test_a_programs_fingerprint_is_that_of_the_release(tmp_path):
    (tmp_path / "train.py").write_text(WORKLOADS + EVERY_FORM.partition("import a as b, c")[2])
    assert fingerprint([tmp_path / "train.py"], []) == "ea38ab8c8504"


def test_a_snippet_is_written_for_older_pythons_too():
    source = snippet_source("d = {'k': [n for n in (1,)]}", """n = f'{d["k"]} \\'"' """)
    assert "n = f'''{d['k']} '\"'''" in source
    assert "nonlocal" not in source
