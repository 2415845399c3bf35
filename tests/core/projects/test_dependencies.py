import pytest

from tests.support.projects import dependencies_of as needs
from tests.support.projects import write_project
from torchtrend.errors import UsageError
from torchtrend.projects.direct import Direct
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
    result = needs(
        tmp_path,
        {"more/base.txt": "tqdm>=4\n-r ../requirements.txt\n-c pins", "more/pins": "six==1.16.0"},
    )
    assert result.required == ("nvidia-ml-py==12.560.30", "sympy", "torchvision", "tqdm>=4")
    assert result.preferred == ("six==1.16.0", "sympy==1.13.1")
    assert result.sources == Sources((Source("https://index.example/simple", default=True),))


def toml_lock(table, more=""):
    locked = {"torch": "2.6.0", "torchaudio": "2.6.0", "tqdm": "4.60.0"}
    return "".join(
        f'[[{table}]]\nname = "{n}"\nversion = "{v}"\n{more}\n' for n, v in locked.items()
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.lock", toml_lock("package", 'source.registry = "https://pypi.org/simple"')),
        ("poetry.lock", toml_lock("package")),
        ("pdm.lock", toml_lock("package")),
        ("pylock.toml", toml_lock("packages")),
        ("Pipfile.lock", '{"default": {"tqdm": {"version": "==4.60.0"}}}'),
        ("requirements.txt", "--require-hashes\ntorch==2.6.0\ntqdm==4.60.0 --hash=sha256:00"),
    ],
)
def test_a_lock_of_any_tool_gives_the_versions_to_prefer(tmp_path, name, text):
    files = {"pyproject.toml": '[project]\ndependencies = ["torch==2.6.0", "tqdm"]', name: text}
    result = needs(tmp_path, files)
    assert (result.required, result.preferred) == (("tqdm",), ("tqdm==4.60.0",))
    assert result.origin == f"pyproject.toml, {name}"


def test_a_pylock_alone_says_what_to_install(tmp_path):
    optional = '[[packages]]\nname = "ruff"\nmarker = "\'dev\' in dependency_groups"'
    result = needs(tmp_path, {"pylock.toml": toml_lock("packages") + optional})
    assert (result.required, result.preferred) == (("torchaudio", "tqdm"), ("tqdm==4.60.0",))


def test_ranges_and_the_python_are_kept(tmp_path):
    files = {
        "requirements.txt": "-c limits.txt\ntqdm\nfsspec<2025",
        "limits.txt": "tqdm<4.60\ntorch<2.7",
        "pyproject.toml": '[project]\nrequires-python = ">=3.10"',
        ".python-version": "# pinned\ncpython-3.12.4\n",
    }
    result = needs(tmp_path, files)
    assert result.ranges == ("fsspec<2025", "tqdm<4.60")
    assert result.pythons == ("==3.12.*", ">=3.10")


def test_an_index_on_a_packages_line_is_that_packages_alone(tmp_path):
    lines = "torch==2.6.0 --index-url https://download.pytorch.org/whl/cpu\n"
    lines += "acme==1 -i https://team.example/simple\ntqdm"
    result = needs(tmp_path, {"requirements.txt": lines})
    assert result.required == ("acme==1", "tqdm")
    assert result.sources == Sources(assigned=(("acme", Source("https://team.example/simple")),))


POETRY = """
[tool.poetry]
name = "acme"
version = "1.2"
readme = "missing.md"
extras.plots = ["matplotlib"]
scripts.acme-train = "acme.train:run"
group.test.dependencies.pytest-mock = "*"
[tool.poetry.dependencies]
python = "^3.9"
torch = ">=1.10,<1.13"
tqdm = "^4.64"
matplotlib = { version = "~3.8", optional = true }
ours = { git = "https://git.example/ours.git", branch = "main" }
"""


def test_poetry_reads_its_own_table(tmp_path):
    source = '{type = "git", url = "https://git.example/ours.git", resolved_reference = "abc"}'
    lock = f'[[package]]\nname = "ours"\nversion = "1"\nsource = {source}'
    result = needs(tmp_path, {"pyproject.toml": "\ufeff" + POETRY, "poetry.lock": lock})
    assert result.required == ("tqdm<5.0,>=4.64",)
    assert result.direct == (("ours", Direct("git", "https://git.example/ours.git", "abc")),)
    assert result.pythons == (">=3.9,<4.0",)
    assert result.metadata.scripts == {"acme-train": "acme.train:run"}
    assert "pytest-mock" in needs(tmp_path, {}, for_tests=True).required
    assert "matplotlib<3.9,>=3.8" in needs(tmp_path, {"requirements.txt": "-e .[plots]"}).required


def test_a_member_of_a_uv_workspace_gets_its_siblings_and_the_roots_settings(tmp_path):
    root = """
        [tool.uv]
        workspace.members = ["packages/*"]
        override-dependencies = ["six==1.15.0", "torch==2.6.0"]
        constraint-dependencies = ["tqdm<5"]
        sources.shared.workspace = true
        sources.fork = { git = "https://git.example/fork", tag = "v1", subdirectory = "py" }
    """
    shared = '[project]\nname = "shared"\ndependencies = ["six", "fork"]'
    write_project(tmp_path, {"pyproject.toml": root, "packages/shared/pyproject.toml": shared})
    own = '[project]\nname = "app"\ndependencies = ["shared"]'
    result = needs(tmp_path / "packages/app", {"pyproject.toml": own})
    assert dict(result.direct) == {
        "fork": Direct("git", "https://git.example/fork", "v1", "py"),
        "shared": Direct("path", str(tmp_path / "packages/shared"), editable=True),
    }
    assert (result.required, result.overrides) == (("six",), ("six==1.15.0",))
    assert result.ranges == ("tqdm<5",)
    assert result.excluded == ("app", "fork", "shared")


def test_conda_packages_are_taken_only_where_their_names_are_no_guess(tmp_path):
    listed = """
        channels: [pytorch, defaults]
        dependencies:
          - python==3.10.4
          - pytorch=2.6.0=py3.10_cuda12.4
          - cudatoolkit=11.3
          - ffmpeg
          - numpy=1.26
          - conda-forge::pint>=0.20
          - our-channel::acme
          - pip: ["tqdm==4.60.0"]
    """
    result = needs(tmp_path, {"environment.yml": listed, "a.py": "import pint\nimport acme"})
    assert result.required == ("numpy", "pint", "tqdm==4.60.0")
    assert (result.ranges, result.pythons) == (("numpy==1.26.*", "pint>=0.20"), ("==3.10.*",))
    assert "left out" in result.notes[0] and ": ffmpeg, acme." in result.notes[0]


def test_a_group_includes_others_by_any_spelling_and_a_missing_one_is_named(tmp_path):
    groups = '[dependency-groups]\nMore_Tools = ["six"]\ntest = [{include-group = "more-tools"}]'
    assert needs(tmp_path, {"pyproject.toml": groups}, for_tests=True).required == ("six",)
    broken = {"pyproject.toml": groups.replace("More_", "")}
    assert "more-tools" in needs(tmp_path, broken, for_tests=True).problem


def test_only_tests_get_the_test_group(tmp_path):
    groups = (
        '[dependency-groups]\ndev = ["ruff"]\nmore = ["six"]\ntest = [{include-group = "more"}]'
    )
    assert needs(tmp_path, {"pyproject.toml": groups}).required == ()
    assert needs(tmp_path, {}, for_tests=True).required == ("six",)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("ours @ git+https://me:secret@git.example/ours", "git"),
        ("git+ssh://git@git.example/ours.git@v1 ; os_name == 'posix'", "git"),
        ("-e git+https://git.example/ours@main#egg=ours", "git"),
        ("https://files.example/ours.zip", "url"),
        ("-e ../ours", "path"),
        ('--editable="./libs/ours[x]"', "path"),
        ("libs/ours", "path"),
    ],
)
def test_a_package_from_elsewhere_is_never_taken_from_the_index(tmp_path, line, kind):
    for folder in ("ours", "app/libs/ours"):
        write_project(tmp_path / folder, {"pyproject.toml": '[project]\nname = "ours"'})
    result = needs(tmp_path / "app", {"requirements.txt": f"ours\n{line}"})
    ((name, direct),) = result.direct
    assert (name, direct.kind, direct.editable) == ("ours", kind, line[0] == "-" and kind == "path")
    assert not result.required and "secret" not in f"{direct} {result}"


@pytest.mark.parametrize("line", ["numpy=2.2", "hg+https://me:secret@hg.example/ours"])
def test_a_line_that_cannot_be_installed_is_named(tmp_path, line):
    problem = needs(tmp_path, {"requirements.txt": line}).problem
    assert line[-9:] in problem and "secret" not in problem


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


ACME = '[project]\nname = "acme"\ndependencies = ["six"]\noptional-dependencies.x = ["tqdm"]\n'
OLD_POETRY = '[tool.poetry]\nname = "acme"\nversion = "1"\n[tool.poetry.dependencies]\n'


@pytest.mark.parametrize(
    ("files", "required"),
    [
        ({"pyproject.toml": ACME, "requirements.txt": "-e .[x]\nruff\nnot=one"}, "six tqdm"),
        (
            {"pyproject.toml": ACME + '[tool.poetry.group.test.dependencies]\nruff = "*"'},
            "ruff six",
        ),
        ({"pyproject.toml": OLD_POETRY + 'six = "^1.0 || ^3.0"'}, "six<4.0,>=1.0"),
        ({"pyproject.toml": OLD_POETRY + 'six = "^2"', "requirements.txt": "six==1"}, "six==1"),
        ({"pyproject.toml": ACME + '[tool.pdm.resolution.overrides]\nsix = "*"'}, "six"),
        ({"requirements.txt": "six @ file:///tmp/build/80754af9/six_1644875935023/work"}, "six"),
        ({"environment.yml": "dependencies: [pip: ['-r file:a.txt']]", "a.txt": "six"}, "six"),
        (
            {
                "environment.yml": "dependencies: [zlib, ffmpeg]",
                "a.py": "import zlib\nimport ffmpeg",
            },
            "",
        ),
    ],
)
def test_files_as_their_tools_write_them(tmp_path, files, required):
    result = needs(tmp_path, files, for_tests=True)
    assert (result.problem, " ".join(result.required)) == (None, required)


@pytest.mark.parametrize(
    ("files", "address"),
    [
        (
            {"requirements.txt": "-e git+git@git.example:us/lib.git@a1"},
            "git@git.example:us/lib.git",
        ),
        ({"requirements.txt": "torchvision @ git+https://a.test/vision"}, "https://a.test/vision"),
        (
            {
                "pyproject.toml": '[dependency-groups]\ndev = ["-e file:///${PROJECT_ROOT}/lib#egg=lib"]',
                "lib/pyproject.toml": '[project]\nname = "lib"',
            },
            "/lib",
        ),
    ],
)
def test_addresses_as_their_tools_write_them(tmp_path, files, address):
    ((_, direct),) = needs(tmp_path, files, for_tests=True).direct
    assert direct.address.removeprefix(str(tmp_path)) == address


def test_a_member_that_is_no_package_gives_only_its_dependencies(tmp_path):
    files = {
        "pyproject.toml": '[project]\ndependencies = ["a"]\n[tool.uv.workspace]\nmembers = ["a"]',
        "a/pyproject.toml": '[project]\nname = "a"\ndependencies = ["six"]\n'
        "[tool.uv]\npackage = false",
    }
    result = needs(tmp_path, files)
    assert (result.required, result.direct) == (("six",), ())
