"""Every example in the docs is run as it is written, or has a reason not to be."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.index import serve_index
from tests.support.mail import Inbox
from tests.support.product import Product, add_scripted_torch, write_workloads
from tests.support.services import free_port

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
BLOCKS = [
    token
    for page in sorted(PAGES)
    for token in MarkdownIt().parse(page.read_text())
    if token.type == "fence"
]
RUN_HERE = [
    "--stmt",
    "-- python train.py",
    "~/demo",
    "cat >> pyproject.toml",
    "torchtrend serve &",
    "-w train --server",
    "torchtrend mail\n",
    "--reproducer program",
    "examples/my_model.py",
    "def row_sort",
    "# /// script",
    "table(\n",
]
RUN_AS_SCRIPTS = ["torchtrend bisect", "torchtrend doctor", "torchtrend mail test", "/watches"]
NOT_RUN = {
    "scripts/start": "It is what runs these tests",
    "docker compose": "test_compose.py runs its services without containers",
    "--device cuda:0": "It needs a GPU",
    "--nproc-per-node 2": "It needs two GPUs",
    "pip install .": "test_package.py installs it",
    "-- demo.ipynb": "tests/worker/programs/test_notebooks.py runs notebooks",
    "plural_harm=": "It is a part of a table",
    "gpu_check.py": "It needs a GPU",
    "torchtrend-backup.db": "tests/server/test_backup.py runs it",
    "torchtrend.dump": "tests/server/test_backup.py runs it",
}
# curl waits for a server that the example has only just started.
PRELUDE = """set -e
curl() { command curl --fail-with-body --retry 60 --retry-delay 1 --retry-connrefused "$@"; }
"""
OVERRIDES = """
@workload()
def known_complex_exp(device):
    return lambda: torch.spend(1e-3 if torch.__version__ < "2.7" else 5e-3)
"""


def block(words):
    (content,) = [fence.content for fence in BLOCKS if words in fence.content]
    return content


def first_mail_script(folder, inbox):
    """Return the guide's steps after the installation, with the waits that a reader would make."""
    tokens = MarkdownIt().parse((ROOT / "docs" / "first-mail.md").read_text())
    _, *steps = [token.content for token in tokens if token.info == "sh"]
    port = free_port()
    script = "".join(steps).replace("~/", f"{folder}/")
    script = script.replace("serve &\n", f"serve --port {port} &\ncurl localhost:8000/healthz\n")
    wait = "for _ in {1..100}; do torchtrend mail | grep '^ *2 .* sent ' && break; sleep 3; done\n"
    script = script.replace("torchtrend mail\n", f"{wait}torchtrend mail\n")
    return re.sub(r"smtp\+starttls://\S+", inbox.url, script).replace(":8000", f":{port}")


def shell(product, script, cwd):
    """Run the script, end whatever it leaves running, and return its status and output."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (product.folder / "shell.log").open("w") as log:
        options = {"stdout": log, "stderr": log, "cwd": cwd, "start_new_session": True}
        variables = product.environment() | {"PATH": path}
        process = subprocess.Popen(["bash", "-c", PRELUDE + script], env=variables, **options)
        status = process.wait()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return status, product.log("shell")


@pytest.fixture
def real(tmp_path):
    return Product(tmp_path, {"TORCHTREND_HOME": str(tmp_path)})


def test_no_example_is_left_out():
    known = [*RUN_HERE, *RUN_AS_SCRIPTS, *NOT_RUN]
    code = [fence.content for fence in BLOCKS if fence.info in ("sh", "console", "python")]
    assert [text for text in code if not any(words in text for words in known)] == []


@pytest.mark.thorough
@pytest.mark.timeout(1800)
def test_the_snippet_is_measured_on_real_releases(real):
    header = block("\nsnippet ").splitlines()[0]
    status, output = shell(real, block("--stmt"), real.folder)
    assert status == 0 and "\nsnippet " in output, output
    assert re.search(" +".join(map(re.escape, header.split())), output), output
    assert re.search("^(Not s|S)afe: |^Not known: ", output, re.MULTILINE)


@pytest.mark.thorough
@pytest.mark.timeout(1800)
def test_the_gate_and_the_workload_file_are_measured_on_real_releases(real):
    (file := real.folder / "my.py").write_text(block("def row_sort"))
    gate = f"{block('examples/my_model.py').strip()} -w '{file}' --threshold 90%"
    status, output = shell(real, gate, ROOT)
    assert status in (0, 1, 4), output  # which of them depends on the processor
    timed = re.findall(r"^(\S+) .* [mµ]s +[\d.]+ [mµ]s$", output, re.MULTILINE)
    assert {"train", "infer[batch=64]", "row_sort[n=1024]", "squares.mul"} <= set(timed)


@pytest.mark.thorough
@pytest.mark.timeout(1800)
def test_the_program_is_measured_on_real_releases(real):
    command = block("--project examples").replace(" -- ", " --budget 1 -- ")
    status, output = shell(real, command, ROOT)
    assert status == 0 and " passes of the loop at train.py:17." in output, output


@pytest.mark.thorough
@pytest.mark.timeout(1800)
def test_the_first_guide_runs_on_real_releases(real):
    inbox = Inbox()
    with inbox.open():
        status, output = shell(real, first_mail_script(real.folder, inbox), ROOT)
    assert status == 0 and output.count(" passes of the loop at train.py:17.") == 2, output
    assert block("has taken a mail") in output and '"channel":"releases"' in output
    assert (real.folder / "report.html").exists()
    if output.count("\nNot safe: ") == 2:  # the processor decides
        assert "train" in inbox.mails[1].get_body(["plain"]).get_content()


@pytest.mark.thorough
@pytest.mark.timeout(1800)
def test_a_changed_pin_leads_to_a_decision_and_a_reproducer_on_real_releases(real):
    project = f"""
        mkdir project && cp {ROOT}/examples/train.py project && cd project
        echo torch==2.6.0 > requirements.txt && git init --quiet -b main && git add .
        git -c user.name=Test -c user.email=test@example.com commit --quiet -m Train
        git switch --quiet -c upgrade && echo torch==2.7.1 > requirements.txt
    """
    gate = f"{block('gate --base main').strip()} --epochs 1 || true\n"  # the processor decides
    _, output = shell(real, project + gate + block("--reproducer program"), real.folder)
    assert "The gate " in output and "128 passes of the loop at train.py:17." in output, output
    has_reproducer = "slower in a minimal reproducer" in output
    assert (real.folder / "project" / "reproducer.py").exists() == has_reproducer, output


def test_the_workload_file_has_the_cases_that_are_shown(product):
    (file := product.folder / "my.py").write_text(block("def row_sort"))
    assert product.run("workloads", file).stdout.split() == block("squares.pow").split()


def test_the_header_and_the_table_are_listed(product):
    imports = "from torchtrend.workloads.ops._table import MATRIX, Row, table\n"
    (file := product.folder / "rows.py").write_text(
        block("# /// script") + imports + block("table(\n")
    )
    assert product.run("workloads", file).stdout.count("op_nansum") == 5


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("torchtrend bisect", "2.7.0 is the first bad build"),
        ("torchtrend doctor", "ok   broker"),
        ("torchtrend mail test", "The mail server has taken a mail for team@example.com."),
        ("/api/v1/watches", '"channel":"releases"'),
    ],
)
def test_a_script_runs_with_only_its_addresses_changed(request, tmp_path, words, expected):
    inbox, port = Inbox(), free_port()
    script = block(words)
    if words == "/api/v1/watches":
        (tmp_path / "train.py").touch()
        script = block("cat >> pyproject.toml") + block("torchtrend serve &") + script
    if words == "torchtrend doctor":
        script += "until curl localhost:8000/api/v1/workers | grep cpu@; do sleep 1; done"
        script = re.sub(r"postgresql://\S+", request.getfixturevalue("postgres_url"), script)
        script = re.sub(r"redis://\S+", request.getfixturevalue("redis_url"), script)
        script = script.replace("doctor", "doctor || true")  # the disk may be nearly full
    script = re.sub(r"smtp\+starttls://\S+", inbox.url, script).replace(":8000", f":{port}")
    team = write_workloads(tmp_path / "team" / "w.py", OVERRIDES).parent
    with serve_index() as index, inbox.open():
        add_scripted_torch(index, "2.6.0", "2.7.0", "2.7.1")
        own = {"TORCHTREND_WORKLOADS": str(team)}
        product = Product(tmp_path, index.variables(tmp_path) | own)
        status, output = shell(product, script.replace(" serve", f" serve --port {port}"), tmp_path)
    assert status == 0 and expected in output and "FAIL database" not in output, output
