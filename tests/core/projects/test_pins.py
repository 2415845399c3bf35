import pytest

from tests.support.projects import commit, git, write_project
from torchtrend.errors import UsageError
from torchtrend.projects import refs
from torchtrend.projects.pins import Upgrade, upgrade
from torchtrend.projects.project import read_project

TXT = "requirements.txt"
WHEEL = "https://index.example/torch-{}%2Bcpu-cp311-cp311-linux_x86_64.whl"


def lock(*versions, table="package"):
    return "".join(f'[[{table}]]\nname = "torch"\nversion = "{one}"\n' for one in versions)


def needing(text):
    return f'[project]\ndependencies = ["{text}"]'


def found(folder, before, after, files=(), device="cpu"):
    commit(folder, "main", before)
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
    ],
)
def test_a_pin_is_found_wherever_people_keep_it(tmp_path, name, form, builds):
    before, after = ({name: form.format(version)} for version in ("2.8.0", "2.9.1"))
    assert found(tmp_path, before, after) == Upgrade(*map(builds.format, ("2.8.0", "2.9.1")))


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
    assert found(tmp_path, before, after) == Upgrade(old, new)


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ({TXT: "torch"}, {}, "No file pins"),
        ({TXT: "tqdm"}, {TXT: "torch==2.9.0"}, "at the base"),
        ({TXT: "torch==2.8.0"}, {TXT: "torch=2.9.0"}, "not a requirement"),
        ({TXT: "torch<2.9", "constraints-old.txt": "torch==2.1"}, {TXT: "torch<3"}, "a range"),
        ({TXT: "torch==2.8.0", "constraints.txt": "torch==2.1"}, {TXT: "torch>=2.9"}, "a range"),
        ({"uv.lock": lock("2.8.0")}, {"uv.lock": lock("2.9.0", "2.10.0")}, "several pins"),
    ],
)
def test_a_change_that_cannot_be_read_is_never_called_unchanged(tmp_path, before, after, said):
    with pytest.raises(UsageError, match=said):
        found(tmp_path, before, after)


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
