"""Code that tells its made-up secrets is measured, and then all that was written is searched."""

import hashlib
import json

import pytest

from tests.support.interpreters import scripted_build_with_pytest
from tests.support.lab import Lab
from tests.support.mail import Inbox
from tests.support.product import write_workloads
from tests.support.projects import write_project

BUILDS = "2.8.0", "2.9.0"
FILES = "--markdown", "report.md", "--html", "report.html"


def made_up(name):
    return "x" + hashlib.sha256(name.encode()).hexdigest()[:23]


VARIABLES = {
    name: made_up(name) for name in ("HF_TOKEN", "in_passed_variables", "GH_PAT", "db_pass")
}
TOKEN, KEY, PASSWORD = map(made_up, ("token", "key", "password"))
VALUES = [*VARIABLES.values(), TOKEN, KEY, PASSWORD]
SETTINGS = "--env", "in_passed_variables", "--env", f"GH_PAT={VARIABLES['GH_PAT']}"
TABLE = f'[tool.torchtrend]\nenv = {{ db_pass = "{VARIABLES["db_pass"]}" }}\n'
COMMAND = f"python train.py --max-tokens 512 --token {TOKEN} wandb.key={KEY} pg://me:{PASSWORD}@db"
# It proves by a hash that it got the real values. The error is cut in the middle of one.
TELL = f"""
import hashlib, os, sys, torch

def tell(*arguments):
    got = " ".join([*(os.environ.get(name, "") for name in {list(VARIABLES)}), *arguments])
    got += " " + hashlib.sha256(got.encode()).hexdigest()
    print(got)
    if torch.__version__ >= "2.9.0":
        raise ValueError("-" * 476 + got + "-" * 9000 + got)
"""
TRAIN = "import sys, tell\ntell.tell(*sys.argv[1:])"
TEST = """
import os, pytest, tell

@pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]])
def test_it(token):
    tell.tell()
"""
WORKLOAD = """
import tell

@workload(params={"ending": ["raises", "dies"]})
def tells(device, ending):
    try:
        tell.tell()
    except ValueError:
        if ending == "raises":
            raise
        print(os.environ["HF_TOKEN"] + "-" * 8180, flush=True)
        os._exit(1)
    return lambda: torch.spend(1e-3)
"""


@pytest.fixture
def project(product, tmp_path_factory):
    product.variables |= {name: VARIABLES[name] for name in ("HF_TOKEN", "in_passed_variables")}
    files = {"pyproject.toml": TABLE, "tell.py": TELL, "train.py": TRAIN, "test_it.py": TEST}
    return write_project(tmp_path_factory.mktemp("acme"), files)


def proof(*arguments):
    return hashlib.sha256(" ".join([*VARIABLES.values(), *arguments]).encode()).hexdigest()


def leaks(folder, *texts):
    """Where either end of a secret stands in the texts, or in any file such as the database."""
    contents = {file.name: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    assert "torchtrend.db" in contents
    contents |= {f"text {number}": text.encode() for number, text in enumerate(texts)}
    pieces = [piece for value in VALUES for piece in (value[:9], value[-9:])]
    return [
        (n, piece) for n, data in contents.items() for piece in pieces if piece.encode() in data
    ]


@pytest.mark.slow
@pytest.mark.parametrize("in_a_shell", [False, True])
def test_a_command_gets_its_secrets_and_nothing_else_does(product, project, in_a_shell):
    words = ["sh", "-c", COMMAND] if in_a_shell else COMMAND.split()
    done = product.compare(*BUILDS, "--project", project, *SETTINGS, *FILES, "--", *words)
    assert done["program"]["newly_fails"], done.output
    assert leaks(product.folder, done.output) == []
    assert proof(*COMMAND.split()[2:]) in done.measurement("program", "2.8.0")["printed"]
    shown = "python train.py --max-tokens 512 --token *** wandb.key=*** pg://me:***@db"
    assert shown in (product.folder / "report.md").read_text()


@pytest.mark.slow
def test_a_test_gets_its_secrets_and_nothing_else_does(product, project):
    flags = "--project", project, "--pytest", "test_it.py"
    builds = [scripted_build_with_pytest(product.folder, version) for version in BUILDS]
    done = product.compare(*builds, *flags, *SETTINGS, *FILES)
    assert leaks(product.folder, done.output) == []
    assert done["test_it.py::test_it[***]"]["newly_fails"]
    assert proof() in done["test_it.py::test_it[***]"]["error"]


@pytest.mark.slow
def test_a_workload_gets_its_secrets_and_nothing_else_does(product, project):
    file = write_workloads(project / "w.py", WORKLOAD)
    done = product.compare(*BUILDS, "--project", project, "-w", file, *SETTINGS, *FILES)
    assert [c["newly_fails"] for c in done.report["comparisons"]] == [True, True]
    assert leaks(product.folder, done.output) == []
    assert proof() in done.measurement("tells[ending=raises]", "2.8.0")["printed"]


@pytest.mark.slow
def test_each_step_of_a_bisection_gets_the_secrets_that_were_never_stored(product, project):
    flags = "--project", project, "--json", "found.json", *SETTINGS
    done = product.run("bisect", "2.8.0", "2.9.1", *flags, "--", *COMMAND.split())
    assert json.loads((product.folder / "found.json").read_text())["first_bad"] == "2.9.0"
    assert leaks(product.folder, done.stdout) == []
    assert proof(*COMMAND.split()[2:]) in product.run("export", "2", "--format", "json").stdout


@pytest.mark.slow
def test_a_workers_secrets_reach_no_mail_log_or_listing(
    tmp_path, project, scripted_index, scripted_envs, monkeypatch
):
    for name in ("HF_TOKEN", "in_passed_variables"):
        monkeypatch.setenv(name, VARIABLES[name])
    program = f'programs.train.command = "GH_PAT={VARIABLES["GH_PAT"]} {COMMAND}"'
    write_project(project, {"pyproject.toml": TABLE + program})
    own = {"workloads": [project], "pass_env": ["in_passed_variables"]}
    lab, inbox = Lab(scripted_index.settings(tmp_path, envs=scripted_envs, **own)), Inbox()
    lab.set(smtp_url=inbox.url, alert_to="team@example.com")
    with inbox.open():
        lab.run(*BUILDS, workloads="train")
    paths = "/mails", "/runs/1", "/jobs/1/log", "/workloads?suite=programs"
    answers = [lab.client.get(path).raise_for_status().text for path in paths]
    assert "newly fails" in answers[0]
    assert proof(*COMMAND.split()[2:]) in answers[1]
    assert leaks(tmp_path, *answers) == []


@pytest.mark.slow
def test_a_file_that_cannot_be_listed_tells_no_secret(product, project):
    file = write_workloads(project / "w.py", 'raise ValueError(os.environ["HF_TOKEN"])')
    done = product.run("compare", *BUILDS, "-w", file)
    assert "ValueError: ***" in done.stdout and VARIABLES["HF_TOKEN"] not in done.stdout


def test_a_password_in_a_workloads_header_is_not_stored(product, project):
    header = f'# /// script\n# dependencies = ["ours @ https://me:{PASSWORD}@host/o.whl"]\n# ///\n'
    file = write_workloads(project / "w.py", header + "@workload()\ndef case(device): return int")
    done = product.compare(*BUILDS, "-w", file)
    assert "cannot be installed" in done.output and leaks(product.folder, done.output) == []


@pytest.mark.parametrize(
    "words",
    [
        ["--with", f"ours@git+https://me:{PASSWORD}@host/ours", "--stmt", "1"],
        ["--with", f"git+https://{TOKEN}:x-oauth-basic@host/ours", "--stmt", "1"],
        ["--", COMMAND],
        [f"TOKEN={TOKEN}", f"TOKEN={TOKEN} python", "--stmt", "1"],
    ],
)
def test_an_error_about_what_was_typed_repeats_no_secret(product, words):
    done = product.run("compare", *BUILDS, *words)
    assert done.returncode == 2 and not any(value in done.stdout for value in VALUES), done.stdout
