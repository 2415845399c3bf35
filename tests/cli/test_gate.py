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

from tests.support.github import ACTION, BOT, ROOT, Runner, pull_request, serve_github, write_script
from tests.support.index import serve_index
from tests.support.product import add_scripted_torch, write_workloads
from tests.support.projects import commit, git, write_project
from torchtrend.projects.refs import commit_of

TORCHTREND = f'exec "{Path(sys.executable).with_name("torchtrend")}" "$@"'
PRINT_WORDS = 'printf "%s\\n" "$@"'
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


def runner_with(product, workspace, torchtrend):
    runner = Runner(product.folder, workspace, product.environment())
    runner.restore(torchtrend)
    return runner


def words_of(product, **inputs):
    """What the Action passes to `gate`, after the flags that it always passes."""
    done = runner_with(product, product.folder, PRINT_WORDS).run(**inputs)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[6:]


def recipes(key):
    """The YAML blocks of the manual that have this key at their top."""
    blocks = MarkdownIt().parse((ROOT / "docs" / "ci.md").read_text())
    return [b.content for b in blocks if b.info == "yaml" and key in yaml.safe_load(b.content)]


@pytest.mark.slow
def test_the_action_fails_a_slower_torch_and_says_why(product, github):
    runner = runner_with(product, change(product, github, "torch==2.9.0"), TORCHTREND)
    done = runner.run(workloads="my speed.py", token="job-token")
    assert done.returncode == 1, done.stderr
    summary = (product.folder / "summary.md").read_text()
    assert summary.startswith("## Not safe: From 2.8.0 to 2.9.0") and "aten::sort" in summary
    assert [comment["body"].endswith(summary) for comment in github.comments] == [True]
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
    (comparison,) = json.loads((product.folder / "report.json").read_text())["comparisons"]
    assert (comparison["baseline"], comparison["error"]) == ("2.8.0", None), done.stdout


def test_the_actions_inputs_become_words_and_are_never_run(product):
    (product.folder / "shlex.py").write_text("raise SystemExit('the pull request was imported')")
    inputs = {"command": "python t.py --tag 'a b' $(id)\n", "args": "--budget 5\n--remedies"}
    assert words_of(product, workloads="op_*\n\n a[n=1, m=2]\n", **inputs) == [
        *("--workload", "op_*", "--workload", "a[n=1, m=2]", "--budget", "5", "--remedies"),
        *("--", "python", "t.py", "--tag", "a b", "$(id)"),
    ]


def test_a_backslash_in_an_input_means_what_it_does_in_a_shell(product):
    command = 'python t.py \\\n  --json "{\\"a\\": 1}" a\\ b \'\\d+\' c\\\\\n--last\n'
    assert words_of(product, command=command, args="--budget \\\n 5") == [
        *("--budget", "5", "--", "python", "t.py"),
        *("--json", '{"a": 1}', "a b", "\\d+", "c\\", "--last"),
    ]


@pytest.mark.parametrize("name", ["network", "unconfined"])
def test_a_switch_of_the_action_becomes_a_flag(product, name):
    assert words_of(product, command="./t", **{name: "true"}) == [f"--{name}", "--", "./t"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"network": "yes"}, "Write true or false"), ({"command": "python 't.py"}, "not closed")],
)
def test_an_input_that_cannot_be_read_is_wrong_usage(product, inputs, message):
    done = runner_with(product, product.folder, PRINT_WORDS).run(**inputs)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_the_action_finds_its_pythons_library_on_a_self_hosted_runner(product):
    """There the tool cache is not where that Python was built for."""
    prefix, log = product.folder / "_tool" / "x64", product.folder / "started.txt"
    needs_library = f'[ "$LD_LIBRARY_PATH" = "{prefix}/lib:/driver" ] || exit 127\n'
    variables = product.environment() | {"LD_LIBRARY_PATH": "/driver"}
    runner = Runner(product.folder, product.folder, variables, prefix / "bin" / "python")
    write_script(product.folder / "torchtrend-venv" / "bin" / "uv", f"{needs_library}touch {log}")
    runner.restore(needs_library, python=f'{needs_library}exec "{sys.executable}" "$@"')
    runner.variables["PIP_INDEX_URL"] = product.variables["TORCHTREND_INDEX_URL"]
    assert runner.run_step("install").returncode == 0 and log.exists()
    assert runner.run().returncode == 0


@pytest.mark.parametrize("is_owner", [False, True])
def test_git_reads_the_checkout_of_a_container_job_and_is_left_alone_elsewhere(product, is_owner):
    commit(write_project(product.folder / "work" / "model", {"src/a.py": ""}), "main", {})
    runner = runner_with(product, product.folder / "work", "git rev-parse HEAD")
    runner.variables |= {"HOME": str(product.folder), "GIT_CONFIG_NOSYSTEM": "1"}
    runner.variables["GIT_TEST_ASSUME_DIFFERENT_OWNER"] = "0" if is_owner else "1"
    done = runner.run(project="model/src")
    assert done.returncode == 0, done.stderr
    assert (product.folder / ".gitconfig").exists() != is_owner


def test_the_workflow_also_runs_on_the_branch_whose_cache_pull_requests_can_read(product, github):
    triggers = yaml.safe_load(recipes("jobs")[0])[True]  # to YAML, `on` is true
    assert "pull_request" in triggers and triggers["push"] == {"branches": ["main"]}
    clone = change(product, github, "tqdm\ntorch==2.8.0")
    push = {"before": commit_of(product.folder / "origin", "main")}
    product.variables |= github.variables(product.folder, push, event_name="push")
    done = product.run("gate", "--github", "--project", clone)
    assert done.returncode == 0, done.stdout


def test_gitlabs_recipe_keeps_the_teams_other_jobs_in_the_merge_requests_pipeline():
    """GitLab runs a job that has no rules in such a pipeline only if the workflow has rules."""
    (recipe,) = map(yaml.safe_load, recipes("torchtrend"))
    (own_rule,) = recipe["torchtrend"]["rules"]
    first, *_, last = recipe["workflow"]["rules"]
    assert (first, last) == (own_rule, {"when": "always"})


@pytest.mark.parametrize("flags", ["--github", "--github --base HEAD", "--base HEAD"])
def test_a_job_that_has_the_base_checked_out_does_not_say_unchanged(product, github, flags):
    change(product, github, "torch==2.9.0")
    git(product.folder / "origin", "checkout", "main")
    product.variables["GITHUB_EVENT_NAME"] = "pull_request_target"
    done = product.run("gate", *flags.split(), "--project", "origin")
    assert done.returncode == 2 and "does not have the pull request's commit" in done.stdout


def test_a_forks_code_is_not_run_with_the_repositorys_secrets(product, github):
    clone, origin = change(product, github, "torch==2.9.0"), product.folder / "origin"
    event = pull_request(commit_of(origin, "main"), commit_of(origin, "change"), "stranger/model")
    product.variables |= github.variables(product.folder, event, event_name="pull_request_target")
    done = product.run("gate", "--github", "--project", clone, "-w", clone / "my speed.py")
    assert done.returncode == 2 and "would run with your secrets" in done.stdout
    assert not list(product.folder.rglob("torchtrend.db"))


@pytest.mark.slow
def test_a_change_of_the_index_alone_is_measured(product, tmp_path):
    for branch, variant in [("main", "cu126"), ("change", "cu128")]:
        pin = f"--index-url https://download.pytorch.org/whl/{variant}\ntorch==2.8.0"
        commit(product.folder / "team", branch, {"requirements.txt": pin})
    speed = WORKLOADS.replace('"2.8.0"', '"2.8.0+cu126"')
    with serve_index() as index:
        add_scripted_torch(index, "2.8.0+cu126", "2.8.0+cu128")
        product.variables |= index.variables(tmp_path)
        flags = "--project", "team", "-w", write_workloads(tmp_path / "speed.py", speed)
        done = product.run("gate", "--base", "main", *flags)
    assert done.returncode == 1 and "2.8.0+cu128" in done.stdout, done.stdout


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
    ("arguments", "message"), [("", "as in --base main"), ("--base nowhere", "names no commit")]
)
def test_a_missing_base_is_wrong_usage(product, arguments, message):
    done = product.run("gate", *arguments.split())
    assert (done.returncode, message in done.stdout) == (2, True), done.stdout


def test_actionlint_accepts_the_action_its_steps_and_the_manuals_workflows(tmp_path):
    """It reads no composite action's steps, so they are given to it as a workflow's too."""
    if not (actionlint := shutil.which("actionlint", path=Path(sys.executable).parent)):
        actionlint = shutil.which("actionlint") or pytest.skip("actionlint is not installed")
    (workflows := tmp_path / ".github" / "workflows").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    texts = [yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"all": job}})]
    texts += recipes("jobs")
    assert len(texts) > 1
    for number, text in enumerate(texts):
        (workflows / f"{number}.yml").write_text(re.sub(r"OWNER/torchtrend@\w+", "./", text))
    done = subprocess.run([actionlint], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
