import json

import pytest

from tests.support.projects import notebook, write_project
from torchtrend.catalog.programs import named_programs, program_case
from torchtrend.errors import UsageError
from torchtrend.projects.project import ProgramTable, read_project

FILES = {"docs/demo.ipynb": notebook("%time import model", "x = 1"), "docs/model.py": "WIDTH = 1"}


def case_of(folder, files, command="docs/demo.ipynb"):
    project = read_project(write_project(folder, files))
    return program_case("program", ProgramTable(command=command), project)


@pytest.mark.parametrize("command", ["docs/demo.ipynb", "python3 docs/demo.ipynb"])
def test_the_command_is_the_notebook(tmp_path, command):
    case = case_of(tmp_path, FILES, command)
    assert (case.description, case.packages) == ("docs/demo.ipynb", ())


def test_the_suffix_may_be_in_capitals(tmp_path):
    plain = case_of(tmp_path, {"A.IPYNB": notebook("x = 1")}, "A.IPYNB")
    titled = case_of(tmp_path, {"A.IPYNB": notebook("# Title", "x = 1")}, "A.IPYNB")
    assert plain.program.notebook and plain.revision == titled.revision


def test_a_named_program_may_be_a_notebook(tmp_path):
    table = {"pyproject.toml": "[tool.torchtrend.programs]\ndemo.command = 'A=1 docs/demo.ipynb'"}
    (case,) = named_programs(read_project(write_project(tmp_path, FILES | table)))
    assert case.program.notebook == "docs/demo.ipynb"


@pytest.mark.parametrize("cell", ["!ls", "%timeit f()", "from IPython.display import HTML"])
def test_ipython_is_added_where_a_cell_needs_it(tmp_path, cell):
    assert case_of(tmp_path, {"docs/demo.ipynb": notebook(cell)}).packages == ("ipython",)


@pytest.mark.parametrize(
    ("edit", "same"),
    [
        ({"docs/demo.ipynb": notebook("# Title", "%time import model", "x=1  # one", a=1)}, True),
        ({"docs/demo.ipynb": notebook("%time import model", "x = 2")}, False),
        ({"docs/model.py": "WIDTH = 2"}, False),
    ],
)
def test_a_revision_follows_the_code_and_what_it_imports(tmp_path, edit, same):
    one, other = case_of(tmp_path / "a/acme", FILES), case_of(tmp_path / "b/acme", FILES | edit)
    assert (one.revision == other.revision) == same


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<<<<<< HEAD", "not valid JSON: Expecting value: line 1"),
        ("[]", "holds no JSON object"),
        ("{}", "cells: Field required"),
        ('{"worksheets": []}', "Save it again in Jupyter"),
        (json.dumps({"cells": [{"cell_type": "code"}]}), "cell 1 source: Field required"),
        (notebook("x <- 1", kernelspec={"language": "R"}), "is a notebook in R"),
        (notebook("# Only words"), "has no cell with code"),
    ],
)
def test_a_bad_notebook_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        case_of(tmp_path, {"docs/demo.ipynb": text})


@pytest.mark.parametrize(
    ("command", "message"), [("no.ipynb", "No such file"), ("docs/demo.ipynb -v", "no arguments")]
)
def test_a_wrong_command_is_refused(tmp_path, command, message):
    with pytest.raises(UsageError, match=message):
        case_of(tmp_path, FILES, command)
