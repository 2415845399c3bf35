import pytest

from tests.support.projects import write_project
from torchtrend.catalog import list_catalog, select
from torchtrend.cli.flags import Request
from torchtrend.cli.programs import choose_programs
from torchtrend.errors import UsageError
from torchtrend.model.programs import Limit
from torchtrend.projects.limits import parse_limits
from torchtrend.projects.project import read_project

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
        ({"pyproject.toml": TABLE + 'train.limits.step = "2%"'}, True),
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


def test_limits_hold_for_every_program_and_a_named_one_may_have_its_own(tmp_path):
    limits = 'train.limits.step = "3 %"\n[tool.torchtrend.limits]\nimport = "0.2s"\nstep = "2%"'
    write_project(tmp_path, FILES | {"pyproject.toml": TABLE + limits})
    imports, step = Limit("import", amount=0.2), Limit("step", share=0.02)
    assert chosen(tmp_path, "train").program.limits == (imports, Limit("step", share=0.03))
    assert chosen(tmp_path, "speed").program.limits == (imports, step)
    typed = choose_programs(Request(project=tmp_path, command=["python", "-V"], tests=["tests"]))
    assert [case.program.limits for case in typed.programs] == [(imports, step)] * 2


@pytest.mark.parametrize(
    ("metric", "text", "amount"),
    [
        ("time", "1.5 min", 90),
        ("drift", "50µs", 5e-5),
        ("first_step", "1e2ms", 0.1),
        ("peak_memory", "50MB", 5e7),
        ("device_growth", "0.5 KiB", 512),
    ],
)
def test_a_limit_is_read_in_its_metrics_unit(metric, text, amount):
    assert parse_limits({metric: text})[metric].amount == pytest.approx(amount)


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ('imports = "1s"', "a program has no metric 'imports'. Use memory_growth,"),
        ('first_call = "1s"', "a program has no metric"),
        ('step = "5MB"', "step is in seconds, and 'MB' is no unit"),
        ('peak_memory = "5s"', "peak_memory is in bytes"),
        ('peak_memory = "5Mbit"', "peak_memory is in bytes"),
        ("step = 0.02", "step = 0.02 has no unit"),
        ("step = true", "step = True is not a number"),
        ('step = "0%"', "step must be more than zero"),
        ('import = "-1s"', "import must be more than zero"),
    ],
)
def test_a_wrong_limit_is_named(tmp_path, entry, reason):
    write_project(tmp_path, {"pyproject.toml": f"[tool.torchtrend.limits]\n{entry}"})
    with pytest.raises(UsageError, match=f"tool.torchtrend.limits: {reason}"):
        read_project(tmp_path)
