import pytest

from tests.support.projects import dependencies_of, write_project
from torchtrend.catalog.header import HeaderError, declared_packages
from torchtrend.projects.sources import Source, Sources

URL = "https://team.example/simple"
TORCH_URL = "https://download.pytorch.org/whl/cpu"
NEEDS_ACME = '[project]\nname = "app"\ndependencies = ["acme"]\n'
INDEX = f'[[tool.uv.index]]\nname = "team"\nurl = "{URL}"\n'
POETRY = f'[[tool.poetry.source]]\nname = "team"\nurl = "{URL}"\n'
PDM = f'[[tool.pdm.source]]\nname = "team"\nurl = "{URL}"\n'
LOCKED = '[[package]]\nname = "acme"\nversion = "1"\n'
NAMED, UNNAMED, DEFAULT = Source(URL, "team"), Source(URL), Source(URL, default=True)


def needs(folder, files):
    return dependencies_of(folder, {"pyproject.toml": NEEDS_ACME} | files)


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("uv.toml", INDEX.replace("tool.uv.", ""), Sources((NAMED,))),
        ("pip.conf", f"[global]\nextra-index-url =\n  {URL}\ntimeout = 9", Sources((UNNAMED,))),
        ("pip.conf", f"[install]\nindex_url = {URL}\nno-index = false", Sources((DEFAULT,))),
        ("pyproject.toml", PDM.replace("pdm.source", "rye.sources"), Sources((NAMED,))),
        ("pixi.toml", f'[pypi-options]\nextra-index-urls = ["{URL}"]', Sources((UNNAMED,))),
        (
            "Pipfile",
            PDM.replace("tool.pdm.", "") + '[packages]\nacme = {index = "team"}\ntqdm = "*"',
            Sources((FIRST := Source(URL, "team", default=True),), (("acme", FIRST),)),
        ),
        ("uv.toml", f'[pip]\nindex-url = "{URL}"', Sources((DEFAULT,))),
        ("pyproject.toml", f'[tool.uv]\nextra-index-url = ["{URL}"]', Sources((UNNAMED,))),
        ("pyproject.toml", INDEX + "explicit = true", Sources()),
        ("pyproject.toml", POETRY, Sources((Source(URL, "team", default=True),))),
        ("pyproject.toml", POETRY + 'priority = "supplemental"', Sources((NAMED,))),
        (
            "pyproject.toml",
            POETRY + 'priority = "explicit"\n[tool.poetry.group.a.dependencies]\n'
            'Acme = {source = "team"}\ntqdm = "*"',
            Sources(assigned=(("acme", NAMED),)),
        ),
        (
            "pyproject.toml",
            PDM + 'include_packages = ["acme", "acme-*"]',
            Sources((NAMED,), (("acme", NAMED),)),
        ),
        (
            "poetry.lock",
            LOCKED + f'source = {{type = "legacy", url = "{URL}"}}',
            Sources((UNNAMED,), (("acme", UNNAMED),)),
        ),
        ("uv.lock", LOCKED + f'source.registry = "{TORCH_URL}"', Sources()),
        ("uv.lock", LOCKED.replace("acme", "app") + 'source.editable = "."', Sources()),
        ("requirements.txt", f"--pre -i{URL}\n--require-hashes", Sources((DEFAULT,))),
        ("requirements.txt", f"-i {URL}\n--extra-index={URL}", Sources((UNNAMED, DEFAULT))),
        ("requirements.txt", f"--find-links '{URL}'", Sources((Source(URL, flat=True),))),
    ],
)
def test_each_tools_sources_are_read(tmp_path, file, text, expected):
    before = NEEDS_ACME if file == "pyproject.toml" else ""
    result = needs(tmp_path, {file: before + text})
    assert (result.problem, result.required, result.sources) == (None, ("acme",), expected)


@pytest.mark.parametrize("source", ['index = "undeclared"', "workspace = true"])
def test_a_package_whose_source_cannot_be_found_is_refused(tmp_path, source):
    files = {"pyproject.toml": f"{NEEDS_ACME}[tool.uv.sources]\nacme.{source}"}
    assert "takes acme neither from one index" in needs(tmp_path, files).problem


@pytest.mark.parametrize(
    "files",
    [
        {
            "pyproject.toml": NEEDS_ACME
            + '[tool.poetry.dependencies]\nacme.git = "https://a.test/acme"'
        },
        {"uv.lock": LOCKED + 'source.git = "https://git.example/acme?rev=main#abc"'},
        {"poetry.lock": LOCKED + 'source = {type = "git", url = "acme"}'},
        {"pdm.lock": LOCKED + 'git = "https://git.example/acme"'},
        {"pylock.toml": '[[packages]]\nname = "acme"\nvcs = {type = "git", url = "acme"}'},
        {"requirements.txt": "-e git+https://git.example/acme#egg=acme"},
        {"requirements.txt": "acme[fast] @ https://files.example/acme.whl"},
    ],
)
def test_a_package_that_is_on_no_index_is_not_sought_there(tmp_path, files):
    result = needs(tmp_path, files)
    assert not result.required and [name for name, _ in result.direct] == ["acme"]


def test_a_member_of_a_workspace_has_the_sources_of_its_root(tmp_path):
    write_project(tmp_path, {"pyproject.toml": INDEX + "explicit = true"})
    files = {"pyproject.toml": NEEDS_ACME + '[tool.uv.sources]\nacme.index = "team"'}
    assert needs(tmp_path / "apps" / "one", files).sources.assigned == (("acme", NAMED),)
    (tmp_path / "apps" / ".git").mkdir()
    assert needs(tmp_path / "apps" / "one", files).problem


def test_two_checkouts_with_the_same_index_need_the_same(tmp_path):
    files = {"requirements.txt": f"-i {URL}"}
    assert needs(tmp_path / "a", files) == needs(tmp_path / "b", files)


@pytest.mark.parametrize(
    "files",
    [
        {"uv.toml": 'index = "https://me:s3cret@team.example"'},
        {"uv.toml": "[[index]]\nurl = 1"},
        {"pyproject.toml": '[[tool.poetry.source]]\nname = "team"'},
        {"requirements.txt": "-i 'https://me:s3cret@team.example"},
        {"requirements.txt": "--find-links"},
        {"pip.conf": "index-url = https://me:s3cret@team.example"},
    ],
)
def test_sources_that_cannot_be_read_are_not_passed_over(tmp_path, files):
    problem = needs(tmp_path, files).problem
    assert f"{next(iter(files))} cannot be read" in problem and "s3cret" not in problem


def header(tmp_path, text):
    lines = ["/// script", 'dependencies = ["torch", "numpy", "acme"]', *text.splitlines(), "///"]
    (file := tmp_path / "script.py").write_text("".join(f"# {line}\n" for line in lines))
    return declared_packages(file)


@pytest.mark.parametrize(
    "text",
    [
        INDEX,
        INDEX + 'explicit = true\n[tool.uv.sources]\nacme.index = "team"',
        '[tool.uv.sources]\nacme.path = "../acme"',
        '[tool.uv]\nfind-links = ["wheels"]',
    ],
)
def test_a_header_that_gives_a_package_its_own_source_is_refused(tmp_path, text):
    with pytest.raises(HeaderError, match="gives acme a source of its own"):
        header(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        INDEX.replace(URL, TORCH_URL),
        INDEX + 'explicit = true\n[tool.uv.sources]\ntorch.index = "team"',
    ],
)
def test_a_header_may_name_an_index_for_torch(tmp_path, text):
    assert header(tmp_path, text) == ("acme", "numpy")


def test_a_compiled_file_has_the_indexes_of_its_input(tmp_path):
    files = {"requirements.txt": "acme==1", "requirements.in": f"--extra-index-url {URL}\nacme"}
    assert needs(tmp_path, files).sources == Sources((UNNAMED,))
