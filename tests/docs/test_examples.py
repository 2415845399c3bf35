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
    "--reproducer program",
    "examples/my_model.py",
    "def row_sort",
    "# /// script",
    "table(\n",
]
RUN_AS_SCRIPTS = ["torchtrend bisect", "torchtrend mail test", "curl -i", "torchtrend doctor"]
NOT_RUN = {
    "scripts/start": "It is what runs these tests",
    "docker compose": "test_compose.py runs its services without containers",
    "--device cuda:0": "It needs a GPU",
    "pip install .": "test_package.py installs it",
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
    (found,) = [one.content for one in BLOCKS if words in one.content]
    return found


def shell(product, script, cwd):
    """Whatever it leaves running is ended."""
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
    code = [one.content for one in BLOCKS if one.info in ("sh", "console", "python")]
    assert [text for text in code if not any(words in text for words in known)] == []


@pytest.mark.thorough
@pytest.mark.timeout(1800)
def test_the_snippet_is_measured_on_real_releases(real):
    command, _, decision, _, *shown = block("--stmt").splitlines()
    status, output = shell(real, command.removeprefix("$ "), real.folder)
    assert status == 0 and f"{shown[0]}\ncase " in output and "\nsnippet " in output, output
    assert decision.startswith("Not safe: ") and re.search(
        "^(Not s|S)afe: |^Not known: ", output, re.M
    )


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
    assert status == 0 and " optimizer steps." in output, output


@pytest.mark.thorough
@pytest.mark.timeout(1800)
def test_the_tutorial_leads_to_a_decision_on_real_releases(real):
    tokens = MarkdownIt().parse((ROOT / "docs" / "tutorial.md").read_text())
    _, *steps = [one.content for one in tokens if one.info == "sh"]
    script = "".join(steps).replace("~/", f"{real.folder}/").replace("; echo", " || echo")
    script = script.replace("reproducer.py", "reproducer.py || true")  # the processor decides
    who = 'git() { command git -c user.name=Test -c user.email=test@example.com "$@"; }\n'
    status, output = shell(real, who + script, ROOT)
    assert status == 0 and output.count("Its steps are 128 optimizer steps.") == 2, output
    assert "The gate " in output and (real.folder / "report.html").exists()


def test_the_header_and_the_table_are_listed(product):
    imports = "from torchtrend.workloads.ops._table import MATRIX, Row, table\n"
    (file := product.folder / "rows.py").write_text(
        block("# /// script") + imports + block("table(\n")
    )
    assert product.run("workloads", file).stdout.count("op_nansum") == 5


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("torchtrend bisect", "2.7.0 is the first bad build"),
        ("torchtrend mail test", '"channel":"releases"'),
        ("torchtrend doctor", "ok   broker"),
        ("curl -i", "202 Accepted"),
    ],
)
def test_a_script_runs_with_only_its_addresses_changed(request, tmp_path, words, said):
    inbox, port = Inbox(), free_port()
    script = "torchtrend serve --no-worker &\n" * (words == "curl -i") + block(words)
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
    assert status == 0 and said in output and "FAIL database" not in output, output
