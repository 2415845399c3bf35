import pytest

from tests.support.projects import write_project
from torchtrend.errors import UsageError
from torchtrend.projects.dependencies import Dependencies, dependencies
from torchtrend.projects.project import is_configured, read_project
from torchtrend.projects.sources import Source, Sources

FROZEN = """\
# by pip freeze
--index-url https://index.example/simple
-e .
torch==2.6.0+cu124
TorchVision==0.21.0  # follows torch
nvidia-cudnn-cu12==9.1.0.70
nvidia-ml-py==12.560.30 \\
    --hash=sha256:00
triton==3.2.0
sympy==1.13.1
-r more/base.txt
"""


def needs(folder, files, **options):
    return dependencies(read_project(write_project(folder, files)), **options)


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda t: t.replace(" ", "\xa0").replace("\n", " \n").encode(),
        lambda t: t.replace("-r more/base.txt", '-r\t"more/base.txt"').encode(),
        lambda t: t.replace("freeze", "freeze in C:\\").encode() + b"pkg_resources==0.0.0",
    ],
)
def test_a_frozen_list_loses_what_ties_it_to_one_torch(tmp_path, saved):
    (tmp_path / "requirements.txt").write_bytes(saved(FROZEN))
    assert needs(
        tmp_path,
        {"more/base.txt": "tqdm>=4\n-r ../requirements.txt\n-c pins", "more/pins": "six==1.16.0"},
    ) == Dependencies(
        ("nvidia-ml-py==12.560.30", "sympy", "torchvision", "tqdm>=4"),
        ("six==1.16.0", "sympy==1.13.1"),
        sources=Sources((Source("https://index.example/simple", default=True),)),
    )


def test_a_lock_gives_the_versions_to_prefer(tmp_path):
    locked = {"torch": "2.6.0", "torchaudio": "2.6.0", "tqdm": "4.60.0"}
    entry = (
        '[[package]]\nname = "{}"\nversion = "{}"\nsource.registry = "https://pypi.org/simple"\n'
    )
    files = {
        "pyproject.toml": '[project]\ndependencies = ["torch==2.6.0", "tqdm"]',
        "uv.lock": "".join(entry.format(*item) for item in locked.items()),
    }
    assert needs(tmp_path, files) == Dependencies(("tqdm",), ("tqdm==4.60.0",))


def test_only_tests_get_the_test_group(tmp_path):
    groups = (
        '[dependency-groups]\ndev = ["ruff"]\nmore = ["six"]\ntest = [{include-group = "more"}]'
    )
    assert needs(tmp_path, {"pyproject.toml": groups}).required == ()
    assert needs(tmp_path, {}, for_tests=True).required == ("six",)


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "ours @ git+https://me:secret@git.example/ours"},
        {"requirements.txt": "-e ../ours"},
        {"pyproject.toml": '[project]\ndependencies = ["ours"]\n[tool.uv.sources.ours]'},
    ],
)
def test_a_package_from_elsewhere_is_named_and_never_taken_from_the_index(tmp_path, files):
    result = needs(tmp_path, files)
    assert "ours" in result.problem and "secret" not in result.problem and not result.required


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le", "utf-32"])
def test_a_file_in_another_encoding_is_named(tmp_path, encoding):
    text = "tqdm  # é" if encoding == "latin-1" else "tqdm"
    (tmp_path / "requirements.txt").write_text(text, encoding)
    problem = needs(tmp_path, {}).problem
    assert "requirements.txt is not UTF-8" in problem and "save it" in problem


def test_a_table_in_another_encoding_is_not_passed_over(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.torchtrend]", "utf-16")
    assert is_configured(tmp_path)
    with pytest.raises(UsageError, match=r"pyproject\.toml is not UTF-8"):
        read_project(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.torchtrend]\ncomand = 'x'", "tool.torchtrend.comand: there is no such key"),
        ("[tool.torchtrend]\ncommand = 'python \"a'", "No closing quotation"),
        ("[tool.TorchTrend]\ncommand = 'x'", "Write .tool.torchtrend. instead"),
        ("[torchtrend]\ncommand = 'x'", "Write .tool.torchtrend. instead"),
        ("[tool.torchtrend", "is not valid TOML"),
        ("[project]\ndependencies = 'tqdm'", "project.dependencies"),
    ],
)
def test_a_mistake_in_pyproject_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        needs(tmp_path, {"pyproject.toml": text})


def test_the_projects_own_extras_are_followed_and_its_folder_is_no_package(tmp_path):
    own = '[project]\nname = "acme"\noptional-dependencies = {test = ["acme[x]"], x = ["six"]}'
    assert needs(tmp_path / "a", {"pyproject.toml": own}, for_tests=True).required == ("six",)
    assert needs(tmp_path / "six", {"requirements.txt": "six"}).required == ("six",)


@pytest.mark.parametrize(
    "text",
    [
        "[ tool . torchtrend ]\ncommand = 'python a.py'",
        "\ufeff[tool.'torchtrend']\ncommand = ['python', 'a.py']",
        "[project]\r[tool.torchtrend]\rcommand = 'python a.py'",
        "[tool]\ntorchtrend.command = 'python a.py'",
        "tool.torchtrend = {command = 'python a.py'}",
        "[tool.torchtrend]\ncommand = '''\npython \\\n  a.py\n'''",
    ],
)
def test_the_table_is_found_in_any_of_tomls_spellings(tmp_path, text):
    assert is_configured(write_project(tmp_path, {"pyproject.toml": text}))
    assert read_project(tmp_path).table.command == ["python", "a.py"]


def test_torchtrend_as_a_dependency_or_in_a_comment_is_no_table(tmp_path):
    text = '# [tool.torchtrend]\n[tool.uv.sources]\ntorchtrend = { git = "x" }'
    assert not is_configured(write_project(tmp_path, {"pyproject.toml": text}))


def test_pip_freezes_line_for_the_project_itself_is_left_out(tmp_path):
    frozen = "-e git+https://git.example/acme@abc#egg=acme_model\nsix"
    files = {"pyproject.toml": '[project]\nname = "acme-model"', "requirements.txt": frozen}
    assert needs(tmp_path, files).required == ("six",)
