"""`torchtrend gate`, by itself and as the GitHub Action runs it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.support.github import BOT, pull_request, serve_github
from tests.support.product import write_workloads
from tests.support.projects import commit, git
from torchtrend.projects.refs import commit_of

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step.get("id"): step for step in ACTION["runs"]["steps"]}
WORKLOADS = """
@workload()
def rows(device):
    return lambda: torch.op("aten::sort", 1e-3 if torch.__version__ == "2.8.0" else 3e-3)
"""
EARLIER = "<!-- torchtrend:torchtrend -->\n## Safe"


@pytest.fixture
def github():
    with serve_github() as served:
        yield served


def change(product, github, pin):
    """A pull request in a shallow clone, as actions/checkout leaves it."""
    origin = write_workloads(product.folder / "origin" / "my speed.py", WORKLOADS).parent
    commit(origin, "main", {"requirements.txt": "torch==2.8.0"})
    commit(origin, "change", {"requirements.txt": pin, "README": ""})
    git(product.folder, "clone", "--depth=1", origin.as_uri(), "clone")
    event = pull_request(commit_of(origin, "main"), commit_of(origin, "change"))
    product.variables |= github.variables(product.folder, event)
    return product.folder / "clone"


def run_step(product, cwd, executable, **inputs):
    """The Action's step that measures, in the shell that a runner starts for `shell: bash`."""
    (installed := product.folder / "torchtrend-venv" / "bin").mkdir(parents=True)
    (installed / "torchtrend").symlink_to(executable)
    inputs = {name: one["default"] for name, one in ACTION["inputs"].items()} | inputs
    own = {
        name: inputs[re.fullmatch(r"\$\{\{ inputs\.(\w+) }}", text)[1]]
        for name, text in STEPS["gate"]["env"].items()
    }
    variables = product.environment() | own | {"RUNNER_TEMP": str(product.folder)}
    shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS["gate"]["run"]]
    return subprocess.run(shell, cwd=cwd, env=variables, capture_output=True, text=True)


@pytest.mark.slow
def test_the_action_fails_a_slower_torch_and_says_why(product, github):
    clone, ours = change(product, github, "torch==2.9.0"), Path(sys.executable).parent
    done = run_step(product, clone, ours / "torchtrend", workloads="my speed.py", token="job-token")
    assert done.returncode == 1, done.stderr
    summary = (product.folder / "summary.md").read_text()
    assert summary.startswith("## Not safe: From 2.8.0 to 2.9.0") and "aten::sort" in summary
    assert [one["body"].endswith(summary) for one in github.comments] == [True]
    assert (product.folder / "output.txt").read_text() == "answer=not_safe\nold=2.8.0\nnew=2.9.0\n"
    assert "aten::sort" in (product.folder / "torchtrend.html").read_text()


@pytest.mark.slow
def test_code_that_needs_the_new_torch_is_set_against_the_bases_code(product):
    script = "import torch\nassert torch.__version__ == '{}'"
    for branch, version in [("main", "2.8.0"), ("change", "2.9.0")]:
        files = {"requirements.txt": f"torch=={version}", "train.py": script.format(version)}
        commit(product.folder / "team", branch, files)
    flags = "--base", "main", "--base-code", "--project", "team", "--budget", "0.01"
    done = product.run("gate", *flags, "--json", "report.json", "--", "python", "train.py")
    (found,) = json.loads((product.folder / "report.json").read_text())["comparisons"]
    assert (found["baseline"], found["error"]) == ("2.8.0", None), done.stdout


def test_the_actions_inputs_become_words_and_are_never_run(product):
    (echo := product.folder / "echo").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    echo.chmod(0o755)
    inputs = {"command": "python t.py --tag 'a b' $(id)\n", "args": "--budget 5\n--remedies"}
    done = run_step(product, product.folder, echo, workloads="op_*\n\n a[n=1, m=2]\n", **inputs)
    assert done.stdout.splitlines()[6:] == [
        *("--workload", "op_*", "--workload", "a[n=1, m=2]", "--budget", "5", "--remedies"),
        *("--", "python", "t.py", "--tag", "a b", "$(id)"),
    ]


def test_an_unchanged_torch_ends_at_once_with_no_comment(product, github):
    clone = change(product, github, "tqdm\ntorch==2.8.0")
    done = product.run("gate", "--github", "--project", clone, "--", "./train.py")
    assert (done.returncode, github.comments) == (0, []), done.stdout
    assert "unchanged at 2.8.0" in done.stdout
    assert (product.folder / "summary.md").read_text() == done.stdout
    assert not list(product.folder.rglob("torchtrend.db"))


def test_a_failure_replaces_the_answer_to_an_earlier_push(product, github):
    clone = change(product, github, "torch>=2.9")
    github.add(EARLIER, BOT)
    done = product.run("gate", "--github", "--project", clone)
    assert done.returncode == 2 and "a range of torch versions" in done.stdout
    (comment,) = github.comments
    assert "Not known" in comment["body"] and "Safe" not in comment["body"]
    assert (product.folder / "output.txt").read_text() == "answer=error\n"


@pytest.mark.parametrize(
    ("arguments", "said"), [("", "as in --base main"), ("--base nowhere", "names no commit")]
)
def test_a_missing_base_is_wrong_usage(product, arguments, said):
    done = product.run("gate", *arguments.split())
    assert (done.returncode, said in done.stdout) == (2, True), done.stdout


def test_actionlint_accepts_the_action_its_steps_and_the_manuals_workflows(tmp_path):
    """It reads no composite action's steps, so they are given to it as a workflow's too."""
    if not (actionlint := shutil.which("actionlint", path=Path(sys.executable).parent)):
        actionlint = shutil.which("actionlint") or pytest.skip("actionlint is not installed")
    (workflows := tmp_path / ".github" / "workflows").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: one["value"] for name, one in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    texts = [yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"all": job}})]
    blocks = MarkdownIt().parse((ROOT / "docs" / "ci.md").read_text())
    texts += [one.content for one in blocks if one.info == "yaml" and "jobs:" in one.content]
    assert len(texts) > 1
    for number, text in enumerate(texts):
        (workflows / f"{number}.yml").write_text(re.sub(r"OWNER/torchtrend@\w+", "./", text))
    done = subprocess.run([actionlint], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
