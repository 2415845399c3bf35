"""A private server, as a team's CI and a browser meet it."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tests.support.product import Product, write_workloads
from tests.support.services import free_port, wait_for

pytestmark = pytest.mark.slow

WORKLOADS = """
@workload()
def doubled(device):
    return lambda: torch.spend(1e-3 if torch.__version__ == "2.8.0" else 2e-3)
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory, scripted_index, scripted_envs):
    folder = tmp_path_factory.mktemp("served")
    team = write_workloads(folder / "team" / "w.py", WORKLOADS).parent
    own = {"ENVS": str(scripted_envs), "WORKLOADS": str(team), "PRIVATE": "1"}
    variables = scripted_index.variables(folder) | {f"TORCHTREND_{k}": v for k, v in own.items()}
    host = Product(folder, variables)
    token = host.run("token", "create", "ci").stdout.strip()
    with host.serving() as server:
        yield host, server.address, token


@pytest.fixture
def client(tmp_path, served):
    return Product(
        tmp_path, {"TORCHTREND_HOME": str(tmp_path / "home"), "TORCHTREND_TOKEN": served[2]}
    )


def test_a_remote_gate_reports_and_exits_as_the_local_one_does(served, client):
    flags = "--server", served[1], "--fail-on-regression", "--markdown", "out.md"
    flags += "--html", "out.html"
    run = client.compare("2.8.0", "2.9.0", "-w", "doubled", *flags)
    assert (run.status, run["doubled"]["verdict"]) == (1, "slower")
    assert "2.00x slower" in run.output and f"{served[1]}/runs/{run.report['id']}" in run.output
    assert "aten" not in run.output and "doubled is 2" in (client.folder / "out.md").read_text()
    assert "doubled is 2.00x slower" in (client.folder / "out.html").read_text()
    assert not (client.folder / "home").exists()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("-w dubled", 2, "Closest: doubled"),
        ("-w ./w.py", 2, "only what is on its own disk"),
        ("--stmt pass", 2, "takes no code"),
        (f"--server 127.0.0.1:{free_port()}", 3, "cannot be reached"),
    ],
    ids=["name", "file", "code", "down"],
)
def test_what_a_server_cannot_do_is_explained(served, client, flags, status, message):
    done = client.run("compare", "2.8.0", "2.9.0", "--server", served[1], *flags.split())
    assert (done.returncode, message in done.stdout) == (status, True), done.stdout


def test_an_interrupt_cancels_the_remote_run(served, client):
    flags = "-w", "doubled", "--server", served[1], "--pool", "nobody", "--json", "out.json"
    with client.running("compare", "2.8.0", "2.9.0", *flags) as process:
        wait_for(lambda: "Waiting for a worker" in client.log("compare"))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert '"state": "cancelled"' in (client.folder / "out.json").read_text()


def test_the_dashboard_asks_for_the_token_and_then_opens_the_page(served, page):
    assert requests.post(f"{served[1]}/_dash-update-component", timeout=60).status_code == 401
    page.goto(f"{served[1]}/regressions/999")
    for token, shown in [("wrong", "not valid"), (served[2], "There is no regression 999")]:
        page.get_by_label("Token").fill(token)
        page.get_by_role("button").click()
        page.get_by_text(shown).wait_for()


def test_tokens_are_stored_hashed_listed_and_revoked(served, client):
    host, address, _ = served
    client.variables["TORCHTREND_TOKEN"] = token = host.run("token", "create", "brief").stdout
    stored = b"".join(path.read_bytes() for path in (host.folder / "home").iterdir())
    assert b"brief" in stored and token.strip().encode() not in stored
    assert (
        "brief" in host.run("token").stdout and host.run("token", "revoke", "brief").returncode == 0
    )
    done = client.run("compare", "2.8.0", "2.9.0", "--server", address)
    assert done.returncode == 2 and "TORCHTREND_TOKEN" in done.stdout


@pytest.mark.thorough
def test_schemathesis_finds_no_server_error(served, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{served[1]}/openapi.json"]
    command += ["-H", f"Authorization: Bearer {served[2]}", "--checks", "not_a_server_error"]
    command += ["--phases", "examples,fuzzing", "--max-examples", "10", "--seed", "1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
