import subprocess

import pytest

from tests.support.projects import commit, git, snapshot, write_project
from torchtrend.errors import UsageError
from torchtrend.projects import refs
from torchtrend.projects.pins import Upgrade, upgrade
from torchtrend.projects.project import read_project

TXT = "requirements.txt"
WHEEL = "https://index.example/torch-{}%2Bcpu-cp311-cp311-linux_x86_64.whl"

TOML, DOCS = "pyproject.toml", "requirements/docs.txt"
CUDA = "https://download.pytorch.org/whl/{}"
UV_INDEX = f'\n[[tool.uv.index]]\nname = "pt"\nurl = "{CUDA}"\n'
UV_SOURCE = UV_INDEX + 'explicit = true\n[tool.uv.sources]\ntorch = {{index = "pt"}}'
POETRY_SOURCE = f'\n[[tool.poetry.source]]\nname = "pt"\nurl = "{CUDA}"\n'
PINNED = {TXT: "torch==2.8.0"}


def lock(*versions, table="package"):
    return "".join(f'[[{table}]]\nname = "torch"\nversion = "{version}"\n' for version in versions)


def locked(name, version):
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\n'


def needing(*texts):
    return f"[project]\ndependencies = {list(texts)}"


def setup(*texts):
    return f"from setuptools import setup\nsetup(name='a', install_requires={list(texts)})"


def edited(files, old, new):
    """The files before and after one text in them is replaced."""
    return files, {name: text.replace(old, new) for name, text in files.items()}


def upgrade_between(folder, before, after, files=(), device="cpu"):
    """A file that `after` gives as None is deleted."""
    commit(folder, "main", before)
    for name in [name for name, text in after.items() if text is None]:
        (folder / name).unlink()
    after = {name: text for name, text in after.items() if text is not None}
    return upgrade(read_project(write_project(folder, after)), "HEAD", files, device)


@pytest.mark.parametrize(
    ("name", "form", "builds"),
    [
        (TXT, "torchvision==0.1\nTorch[opt] == {} \\\n  --hash=sha256:00  # why", "{}"),
        (TXT, "torch==2.2.2; sys_platform == 'darwin'\ntorch=={}+cu128", "{}+cu128"),
        (TXT, f"torch @ {WHEEL}", "{}+cpu"),
        (TXT, WHEEL, "{}+cpu"),
        ("requirements/train.txt", "torch=={}", "{}"),
        ("pyproject.toml", needing("torch=={}"), "{}"),
        ("pyproject.toml", '[dependency-groups]\ntrain = ["torch=={}"]', "{}"),
        ("poetry.lock", lock("{}"), "{}"),
        ("pylock.toml", lock("{}", table="packages"), "{}"),
        ("uv.lock", lock("{0}", "{0}+cpu", "{0}+cu128"), "{}+cpu"),
        ("uv.lock", lock("2.2.2", "{}"), "{}"),
        ("uv.lock", lock("{0}+cpu", "{0}.post1+rocm6.3"), "{}+cpu"),
    ],
)
def test_a_pin_is_found_wherever_people_keep_it(tmp_path, name, form, builds):
    before, after = ({name: form.format(version)} for version in ("2.8.0", "2.9.1"))
    assert upgrade_between(tmp_path, before, after) == Upgrade(
        *map(builds.format, ("2.8.0", "2.9.1"))
    )


@pytest.mark.parametrize(
    ("before", "after", "old", "new"),
    [
        ({TXT: "torch==2.8"}, {TXT: "torch==2.9.*"}, "2.8.0", "2.9"),
        ({TXT: "torch~=2.8.0"}, {TXT: "torch==2.8.1"}, "2.8", "2.8.1"),
        ({TXT: "-r a/b.in", "a/b.in": "torch==2.8"}, {"a/b.in": "torch==2.9"}, "2.8.0", "2.9.0"),
        ({TXT: "torch==2.8.0", "uv.lock": lock("2.8.0")}, {TXT: "torch==2.9.0"}, "2.8.0", "2.9.0"),
        ({TXT: "torch==2.8.0"}, {TXT: "", "uv.lock": lock("2.9.0")}, "2.8.0", "2.9.0"),
        ({TXT: "torch==2.8.0"}, {TXT: "", "uv.lock": lock("2.8.0")}, "2.8.0", "2.8.0"),
        ({TXT: "torch>=2", "uv.lock": lock("2.8.0")}, {TXT: "torch>=2.1"}, "2.8.0", "2.8.0"),
    ],
)
def test_the_pin_that_changed_is_the_one_that_counts(tmp_path, before, after, old, new):
    assert upgrade_between(tmp_path, before, after) == Upgrade(old, new)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ({TXT: "torch"}, {}, "No file pins"),
        ({TXT: "tqdm"}, {TXT: "torch==2.9.0"}, "at the base"),
        ({TXT: "torch==2.8.0"}, {TXT: "torch=2.9.0"}, "not a requirement"),
        ({TXT: "torch<2.9", "constraints-old.txt": "torch==2.1"}, {TXT: "torch<3"}, "a range"),
        ({TXT: "torch==2.8.0", "constraints.txt": "torch==2.1"}, {TXT: "torch>=2.9"}, "a range"),
        ({"uv.lock": lock("2.8.0")}, {"uv.lock": lock("2.9.0", "2.10.0")}, "several pins"),
    ],
)
def test_a_change_that_cannot_be_read_is_never_called_unchanged(tmp_path, before, after, message):
    with pytest.raises(UsageError, match=message):
        upgrade_between(tmp_path, before, after)


def test_a_named_file_may_lie_above_the_project(tmp_path):
    commit(tmp_path, "main", {"uv.lock": lock("2.8.0+cpu", "2.8.0+cu128"), "model/a.py": ""})
    write_project(tmp_path, {"uv.lock": lock("2.9.0+cpu", "2.9.0+cu128")})
    change = upgrade(read_project(tmp_path / "model"), "HEAD", ["../uv.lock"], "cuda")
    assert change == Upgrade("2.8.0+cu128", "2.9.0+cu128")


def test_an_upgrade_on_the_base_branch_is_not_charged_to_the_change(tmp_path):
    commit(tmp_path, "change", {TXT: "torch==2.8.0"})
    commit(tmp_path, "main", {TXT: "torch==2.9.0"})
    git(tmp_path, "checkout", "change")
    assert refs.fork_point(tmp_path, "main") == refs.commit_of(tmp_path, "change")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("setup.py", setup("tqdm", "torch==2.8.0")),
        ("setup.py", "A = ['torch==2.8.0']\nif B: A.append('c')\nsetup(install_requires=A + D)"),
        ("setup.py", "def main():\n setup(extras_require={'gpu': ['torch==2.8.0']})"),
        ("setup.cfg", "[options]\ninstall_requires =\n  tqdm\n  torch==2.8.0"),
        (TOML, '[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "2.8.0"'),
        (TOML, '[tool.poetry.group.ml.dependencies]\ntorch = [{version = "==2.8.0"}]'),
        (TOML, '[tool.uv]\noverride-dependencies = ["torch==2.8.0"]'),
        ("Pipfile", '[packages]\ntorch = "==2.8.0"'),
        ("Pipfile.lock", '{"default": {"torch": {"version": "==2.8.0"}}}'),
        ("environment.yml", "dependencies:\n- python=3.12\n- pip:\n  - torch==2.8.0"),
        ("requirements.in", "torch==2.8.0"),
        ("backend/requirements.txt", "torch==2.8.0"),
        ("train.py", '# /// script\n# dependencies = ["torch==2.8.0"]\n# ///\n'),
        (TXT, "torch==2.8.0; sys_platform == 'linux' and python_version < '3.10'"),
    ],
)
def test_a_pin_that_moves_is_seen_although_the_docs_keep_their_own(tmp_path, name, text):
    before, after = edited({name: text}, "2.8.0", "2.9.0")
    assert upgrade_between(tmp_path, before | {DOCS: "torch==2.8.0"}, after) == Upgrade(
        "2.8.0", "2.9.0"
    )


@pytest.mark.parametrize(
    ("name", "form"),
    [
        (TXT, f"--index-url {CUDA}\ntorch==2.8.0"),
        (TXT, f"torch==2.8.0\n--extra-index-url={CUDA}/"),
        (TXT, f"-i https://pypi.org/simple -f {CUDA}/torch_stable.html\ntorch==2.8.0"),
        (TXT, "-i https://me:secret@mirror.example/pytorch-{}/simple\ntorch==2.8.0"),
        (TXT, f"torch @ {CUDA}/torch-2.8.0-cp311-cp311-linux_x86_64.whl"),
        ("requirements/gpu.txt", f"-i {CUDA}\n-r base.txt"),
        (TOML, needing("torch==2.8.0") + UV_INDEX),
        (TOML, needing("torch==2.8.0") + UV_SOURCE),
        (TOML, needing("torch==2.8.0") + '\n[tool.uv.pip]\ntorch-backend = "{}"'),
        (TOML, needing("torch==2.8.0") + f'\n[[tool.pdm.source]]\nurl = "{CUDA}"'),
        (TOML, '[tool.poetry.dependencies]\ntorch = "2.8.0"' + POETRY_SOURCE),
        (
            TOML,
            '[tool.poetry.dependencies]\ntorch = {{version = "2.8.0", source = "pt"}}'
            + f'{POETRY_SOURCE}priority = "explicit"',
        ),
        ("uv.lock", lock("2.8.0") + f'source = {{{{registry = "{CUDA}"}}}}'),
        ("poetry.lock", lock("2.8.0") + f'[package.source]\nurl = "{CUDA}"'),
        ("pylock.toml", lock("2.8.0", table="packages") + f'index = "{CUDA}"'),
        ("Pipfile", f'[[source]]\nname = "pt"\nurl = "{CUDA}"\n[packages]\ntorch = "==2.8.0"'),
        ("environment.yml", f"dependencies:\n- pip:\n  - -i {CUDA}\n  - torch==2.8.0"),
    ],
)
def test_a_move_to_another_variants_index_is_an_upgrade(tmp_path, name, form):
    before, after = ({name: form.format(variant)} for variant in ("cu126", "cu128"))
    change = upgrade_between(tmp_path, before | {"requirements/base.txt": "torch==2.8.0"}, after)
    assert change == Upgrade("2.8.0+cu126", "2.8.0+cu128")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (TXT, "-r pins/A.txt"),
        ("Dockerfile", "RUN pip install -r pins/A.txt"),
        (TOML, '[tool.torchtrend]\nrequirements = ["pins/A.txt"]'),
        (TOML, '[tool.setuptools.dynamic]\ndependencies = {file = "pins/A.txt"}'),
        ("setup.cfg", "[options]\ninstall_requires = file: pins/A.txt"),
    ],
)
def test_a_switch_to_another_file_of_pins_is_an_upgrade(tmp_path, name, text):
    before, after = edited({name: text}, "A.txt", "B.txt")
    pins = {"pins/A.txt": "torch==2.8.0", "pins/B.txt": "torch==2.9.0"}
    assert upgrade_between(tmp_path, before | pins, after) == Upgrade("2.8.0", "2.9.0")


@pytest.mark.parametrize("files", [[], ["uv.lock"]])
@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (needing("torch>=2.6"), "2.6", "2.9"),
        ('[tool.poetry.dependencies]\ntorch = "^2.6"', "2.6", "2.9"),
        (needing("torch") + UV_SOURCE.format("cu126"), "cu126", "cu128"),
        (needing("torch", "torchvision==0.23.0"), "0.23", "0.24"),
        (needing("torch", "tqdm"), "tqdm", "some-server"),
        (needing("torch") + "\n[tool.uv.sources]\n#", "#", 'torch = {git = "https://a.example"}'),
    ],
)
def test_a_stale_lock_proves_nothing(tmp_path, files, text, old, new):
    before, after = edited({TOML: text}, old, new)
    packages = lock("2.8.0+cu126") + locked("torchvision", "0.23.0") + locked("tqdm", "4")
    with pytest.raises(UsageError, match=r"uv\.lock is stale"):
        upgrade_between(tmp_path, before | {"uv.lock": packages}, after, files)


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("setup.py", setup("torch>=2.6,<2.9"), "<2.9", "<3"),
        ("setup.py", "V = '2.8.0'\nsetup(install_requires=[f'torch=={V}'])", "2.8", "2.9"),
        ("setup.py", setup("torch==2.8.0"), ")", ""),
        ("setup.py", "setup(install_requires=open('one.txt').read().split())", "one", "two"),
        ("requirements-gpu.txt", "torchvision==0.23.0", "0.23", "0.24"),
        ("requirements-gpu.txt", "tqdm", "tqdm", "vllm==0.11.0"),
        ("requirements-gpu.txt", "torch==${TORCH}", "TORCH", "NEWER"),
        ("requirements-gpu.txt", "-r https://a.example/1.txt", "1", "2"),
        ("requirements-gpu.txt", "git+https://a.example/pytorch.git@one", "one", "two"),
        (TXT, "torch==2.8.*\ntorchvision==0.23.0", "0.23.0", "0.23.1"),
        (TXT, "torch==2.8.0\n-r ../outside/one.txt", "one", "two"),
        (TXT, "torch~=2.8.0", "2.8.0", "2.8.1"),
        (TXT, "-i https://one.example/simple\ntorch==2.8.0", "one", "two"),
        (TXT, WHEEL.format("2.8.0"), "index.example", "other.example"),
        (TXT, "torch==2.8.0; python_version < '3.13'", "3.13", "3.12"),
        ("uv.lock", lock("2.8.0") + 'source = {git = "https://a.example#one"}', "one", "two"),
        ("environment.yml", "dependencies:\n- pytorch=2.5.1", "2.5.1", "2.6.0"),
        ("environment.yml", "dependencies:\n- pytorch=2.5.1\n- pytorch-cuda=12.1", "12.1", "12.4"),
        ("environment.yml", "channels: [nvidia]\ndependencies: [pytorch=2.5.1]", "nvidia", "b"),
        ("pixi.toml", '[dependencies]\npytorch = "2.8.*"', "2.8", "2.9"),
        (TOML, '[tool.hatch.envs.default]\ndependencies = ["torch==2.8.0"]', "2.8", "2.9"),
        ("uv.toml", 'index-url = "https://one.example"', "one", "two"),
        ("pip.conf", "[global]\nindex-url = https://one.example", "one", "two"),
        ("Dockerfile", "FROM nvcr.io/nvidia/pytorch:25.06-py3", "25.06", "25.09"),
        ("Dockerfile", "ARG V=2.8.0\nRUN pip install \\\n  torch==${V}", "2.8", "2.9"),
        ("docker/gpu.Dockerfile", "RUN uv sync --extra cu126", "cu126", "cu128"),
        ("run.sh", "uv sync", "sync", "sync --extra gpu"),
        ("install.sh", f"pip install -r {TXT} -i {CUDA.format('cpu')}", "cpu", "xpu"),
        (".github/workflows/ci.yml", "matrix:\n  torch:\n  - 2.8.0", "2.8", "2.9"),
        ("wheels/torch-2.8.0-py3-none-any.whl", "one", "one", "two"),
    ],
)
def test_a_change_that_may_move_torch_stops_the_gate_and_is_named(tmp_path, name, text, old, new):
    before, after = edited({name: text}, old, new)
    with pytest.raises(UsageError, match=name):
        upgrade_between(tmp_path, PINNED | before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({TOML: needing("torch"), "uv.lock": lock("2.8.0")}, {"uv.lock": None}),
        ({TXT: "torch==2.8.0\nlightning"}, {TXT: "lightning"}),
        ({TXT: "-i https://a.example\ntorch==2.8.0"}, {TXT: None, "uv.lock": lock("2.8.0")}),
        ({TXT: "lightning==2.1"}, {TXT: "lightning==2.5"}),
        ({TXT: "torch>=2"}, {TXT: "torch==2.8.0"}),
        ({"setup.py": setup("torch")}, {"setup.py": setup("torch", "some-server")}),
        ({"setup.py": "import a\nsetup(install_requires=a.B)", "a.py": "B = 1"}, {"a.py": "B = 2"}),
        ({TXT: "torch\n-c pins", "pins": "torch==2.8.0"}, {TXT: "torch"}),
        (
            {"uv.lock": lock("2.8.0+cu118", "2.8.0+cu126")},
            {"uv.lock": lock("2.8.0+cu128", "2.8.0+cu129")},
        ),
        (
            {TXT: "torch==2.2.2; python_version < '3.10'\ntorch==2.8.0; python_version >= '3.10'"},
            {".python-version": "3.9"},
        ),
        (
            {"Dockerfile": "FROM a/pytorch:1"},
            {"Dockerfile": "FROM a/pytorch:2", DOCS: "torch==2.9"},
        ),
    ],
)
def test_the_docs_pin_does_not_vouch_for_the_projects_torch(tmp_path, before, after):
    with pytest.raises(UsageError):
        upgrade_between(tmp_path, before | {DOCS: "torch==2.8.0"}, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"train.py": "assert ok, 'needs torch>=2.9'", "README.md": "pip install torch==2.9"}),
        ({}, {TXT: "# pinned\n--require-hashes\nTorch == 2.8\nvllm\n-i https://pypi.org/simple"}),
        ({}, {"requirements-dev.txt": "pytest", "examples/a/requirements.txt": "torch>=2\nrich"}),
        ({}, {"Dockerfile": f"FROM python:3.13\nRUN pip install -r {TXT}\nCMD torchrun t.py"}),
        ({}, {"conf/a.yaml": "_target_: torch.optim.Adam\ntorch_dtype: 16\ndevice: cpu"}),
        ({}, {".gitlab-ci.yml": "image: a/torchtrend:2\nscript: pip install torchtrend==0.1"}),
        ({}, {".python-version": "3.13", ".venv/lib/site-packages/a/setup.py": setup("torch==1")}),
        ({}, {"conf/a.yaml": "torch:\n  seed: 1\n  dropout: 0.1\ntorch_backend: nccl"}),
        ({}, {".github/labeler.yml": "pytorch:\n- src/**"}),
        ({}, {".github/ISSUE_TEMPLATE/bug.yml": "placeholder: torch==2.1.0"}),
        ({}, {".github/workflows/ci.yml": f"- name: Install PyTorch\n  run: pip install -r {TXT}"}),
        ({}, {"runs/long.sh": "uv sync --extra gpu"}),
        ({DOCS: "torch==2.1.0"}, {DOCS: "torch==2.1.0\nsphinx"}),
        ({"tests/broken/pyproject.toml": "["}, {"a.py": ""}),
        ({"Dockerfile": "RUN pip install torch"}, {"Dockerfile": "RUN pip install torch\nUSER a"}),
        ({TOML: needing("torch>=2")}, {TOML: needing("torch>=2", "rich") + "\n[tool.ruff]\na = 1"}),
        edited({"setup.py": "V = '1'\nsetup(version=V, install_requires=read('r.txt'))"}, "1", "2"),
        edited({TXT: "torch==2.8.0\ntorch==2.2.2; sys_platform == 'win32'"}, "2.2.2", "2.3.0"),
        edited({TXT: "-i https://me:one@a.example\ntorch==2.8.0"}, "one", "two"),
        ({TOML: needing("torch")}, {TOML: needing("torch") + UV_INDEX + "explicit = true"}),
        (
            {TOML: needing("torch>=2"), "uv.lock": lock("2.8.0")},
            {TOML: needing("torch>=2.8", "rich>1"), "uv.lock": lock("2.8.0") + locked("rich", "2")},
        ),
        ({"requirements.in": "torch"}, {"requirements.in": "torch>=2.8"}),
        ({}, {TXT: None, "requirements/train.txt": "torch==2.8.0"}),
    ],
)
def test_an_ordinary_change_leaves_torch_unchanged(tmp_path, before, after):
    assert upgrade_between(tmp_path, PINNED | before, after) == Upgrade("2.8.0", "2.8.0")


def test_the_files_that_follow_a_pin_belong_to_its_upgrade(tmp_path):
    files = {
        TXT: "torch==2.8.0",
        "setup.py": setup("torch>=2.8.0"),
        "requirements-vision.txt": "torchvision==0.23.0",
        "Dockerfile": "FROM pytorch/pytorch:2.8.0-runtime",
        ".github/workflows/ci.yml": "torch-version: ['2.8']",
    }
    before, after = edited(files, "2.8", "2.9")
    after["requirements-vision.txt"] = "torchvision==0.24.0"
    assert upgrade_between(tmp_path, before, after) == Upgrade("2.8.0", "2.9.0")


def test_a_named_file_settles_which_one_counts(tmp_path):
    before, after = edited({"Dockerfile": "FROM pytorch/pytorch:2.8.0"}, "2.8", "2.9")
    assert upgrade_between(tmp_path, PINNED | before, after, [TXT]) == Upgrade("2.8.0", "2.8.0")


def test_a_workspaces_lock_counts_for_its_member_and_a_neighbours_pin_does_not(tmp_path):
    files = {"uv.lock": lock("2.8.0+cu126"), f"a/{TOML}": needing("torch==2.8.0")}
    commit(tmp_path, "main", files | {f"b/{TXT}": "torch==2.1.0"})
    commit(tmp_path, "change", {"uv.lock": lock("2.8.0+cu128"), f"b/{TXT}": "torch==2.2.0"})
    change = upgrade(read_project(tmp_path / "a"), "main", [], "cuda")
    assert change == Upgrade("2.8.0+cu126", "2.8.0+cu128")


def test_a_workflow_counts_for_a_project_in_a_folder(tmp_path):
    workflow = {".github/workflows/ci.yml": f"run: pip install -r {TXT} -i {CUDA.format('cu126')}"}
    before, after = edited(workflow, "cu126", "cu128")
    commit(tmp_path, "main", before | {f"a/{TXT}": "torch==2.8.0"})
    commit(tmp_path, "change", after)
    with pytest.raises(UsageError, match=r"ci\.yml"):
        upgrade(read_project(tmp_path / "a"), "main", [], "cuda")


def test_a_link_is_followed_at_the_base_too_but_never_out_of_the_repository(tmp_path):
    (tmp_path / "private").write_text("torch=private")
    (team := tmp_path / "team").mkdir()
    (team / TXT).symlink_to("pins")
    (team / "constraints.txt").symlink_to(tmp_path / "private")
    before, after = edited({"pins": "torch==2.8.0"}, "2.8", "2.9")
    assert upgrade_between(
        team, before | {"requirements-a.txt": "-r ../private"}, after
    ) == Upgrade("2.8.0", "2.9.0")


def test_a_submodule_that_holds_an_included_file_may_not_move_unseen(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    commit(shared, "main", PINNED)
    commit(tmp_path, "main", {TXT: f"-r shared/{TXT}", DOCS: "torch==2.8.0"})
    assert upgrade(read_project(tmp_path), "HEAD", [], "cpu") == Upgrade("2.8.0", "2.8.0")
    commit(shared, "newer", {TXT: "torch==2.9.0"})
    with pytest.raises(UsageError, match="submodule shared"):
        upgrade(read_project(tmp_path), "HEAD", [], "cpu")


def save_and_change(folder, name, text, encoding, newline="\n"):
    """Commit a file beside a pin of 2.8.0, and then replace 2.8 by 2.9 in that file."""
    (folder / name).write_text(text, encoding, newline=newline)
    commit(folder, "main", {DOCS: "torch==2.8.0"})
    (folder / name).write_text(text.replace("2.8", "2.9"), encoding, newline=newline)
    return upgrade(read_project(folder), "HEAD", [], "cpu")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (TXT, "torch==2.8.0\n"),
        ("train.py", '# /// script\n# dependencies = ["torch==2.8.0"]\n# ///\n'),
    ],
)
def test_a_pin_is_read_from_a_file_saved_on_windows(tmp_path, name, text):
    assert save_and_change(tmp_path, name, text, "utf-8-sig", "\r\n") == Upgrade("2.8.0", "2.9.0")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_a_script_is_searched_despite_a_mark_or_a_foreign_comment(tmp_path, encoding):
    with pytest.raises(UsageError, match="Dockerfile changes in a way"):
        save_and_change(tmp_path, "Dockerfile", "FROM a/pytorch:v2.8\n# é", encoding)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
@pytest.mark.parametrize("name", [TXT, "install.ps1", "Dockerfile"])
def test_a_changed_file_in_utf_16_is_named(tmp_path, name, encoding):
    with pytest.raises(UsageError, match=rf"{name} at \w+ is not UTF-8"):
        save_and_change(tmp_path, name, "pip install torch==2.8.0", encoding)


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_an_unchanged_file_in_another_encoding_does_not_hide_what_it_includes(tmp_path, encoding):
    (tmp_path / TXT).write_text("-r pins  # é", encoding)
    with pytest.raises(UsageError, match=f"{TXT} is not UTF-8"):
        upgrade_between(
            tmp_path, {"pins": "torch==2.8.0", DOCS: "torch==2.8.0"}, {"pins": "torch==2.9.0"}
        )


def test_a_compiled_program_is_not_taken_for_a_script(tmp_path):
    assert save_and_change(tmp_path, "tool", "\0torch==2.8.0", "utf-8") == Upgrade("2.8.0", "2.8.0")


def test_the_repository_is_only_read(tmp_path):
    commit(tmp_path, "main", PINNED)
    before = snapshot(write_project(tmp_path, PINNED))
    upgrade(read_project(tmp_path), "HEAD", [], "cpu")
    assert snapshot(tmp_path) == before


def test_a_file_that_git_cannot_give_is_not_taken_for_absent(tmp_path):
    commit(tmp_path, "main", {TXT: "torch==2.9.0", "uv.lock": lock("2.8.0")})
    commit(tmp_path, "change", {"uv.lock": lock("2.9.0")})
    blob = subprocess.check_output(["git", "rev-parse", "main:uv.lock"], cwd=tmp_path, text=True)
    (tmp_path / ".git" / "objects" / blob[:2] / blob[2:].strip()).unlink()
    with pytest.raises(UsageError, match=r"lacks uv\.lock"):
        upgrade(read_project(tmp_path), "main", [], "cpu")
