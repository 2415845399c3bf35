import pytest

from tests.support.projects import write_project
from torchtrend.catalog import list_catalog, select

TABLE = """
[tool.torchtrend]
env = { MODE = "fast" }
[tool.torchtrend.programs]
train.command = "SEED=1 python3.12 -m acme --epochs 1"
speed.pytest = "tests"
"""
FILES = {
    "pyproject.toml": TABLE,
    "src/acme/__main__.py": "from . import model",
    "src/acme/model.py": "WIDTH = 1",
    "src/acme/unused.py": "",
    "tests/test_speed.py": "def test_it(benchmark): benchmark(len, '')",
}


def chosen(folder, selector):
    (case,) = select(list_catalog([folder], built_in=False), [selector], "cpu")
    return case


def test_named_programs_are_cases(tmp_path):
    train = chosen(write_project(tmp_path, FILES), "train").program
    assert train.command == ("python", "-m", "acme", "--epochs", "1")
    assert train.variables == ("MODE=fast", "SEED=1")
    test = chosen(tmp_path, "tests/test_speed.py::test_it[1.5]")
    assert (test.name, test.workload) == ("tests/test_speed.py::test_it[1.5]", "speed")
    assert test.packages == ("pytest", "pytest-benchmark")


@pytest.mark.parametrize(
    ("edit", "same"),
    [
        ({"src/acme/model.py": "WIDTH = 1  # columns"}, True),
        ({"src/acme/unused.py": "x = 1"}, True),
        ({"src/acme/model.py": "WIDTH = 2"}, False),
        ({"pyproject.toml": TABLE.replace("epochs 1", "epochs 2")}, False),
    ],
)
def test_a_revision_follows_the_command_and_the_code_that_it_imports(tmp_path, edit, same):
    one = write_project(tmp_path / "server" / "acme", FILES)
    other = write_project(tmp_path / "worker" / "acme", FILES | edit)
    assert (chosen(one, "train").revision == chosen(other, "train").revision) == same


def test_a_broken_table_is_a_problem_of_its_file(tmp_path):
    write_project(tmp_path, {"pyproject.toml": "[tool.torchtrend.programs.train]\nwhole = true"})
    (problem,) = list_catalog([tmp_path], built_in=False).problems
    assert str(problem).endswith(
        "pyproject.toml:1: the program train: Give it either `command` or `pytest`."
    )


def test_a_command_copied_from_a_page_has_its_words(tmp_path):
    table = "[tool.torchtrend.programs]\ntrain.command = \"python\xa0train.py --tag 'a|b' #1\""
    train = chosen(write_project(tmp_path, {"pyproject.toml": table}), "train").program
    assert train.command == ("python", "train.py", "--tag", "a|b", "#1")


def test_a_problem_names_its_file_once_however_the_folder_is_reached(tmp_path):
    write_project(tmp_path / "real", {"pyproject.toml": "[tool.torchtrend]\nhole = true"})
    (link := tmp_path / "link").symlink_to("real")
    (problem,) = list_catalog([link], built_in=False).problems
    assert str(problem) == f"{link}/pyproject.toml:1: tool.torchtrend.hole: there is no such key."
