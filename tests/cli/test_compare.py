"""The command, on releases of a scripted torch."""

import json
import signal
import subprocess
import sys

import psutil
import pytest
from typer.testing import CliRunner

from tests.support.product import gone, probes_of, write_workloads
from tests.support.services import wait_for
from torchtrend.cli import main
from torchtrend.worker.measuring import rounds

WORKLOADS = """
import subprocess
COSTS = {"2.8.0": 1, "2.9.0": 1, "2.9.1": 2, "2.10.0": 6}

def costs(name, power):
    workload(name=name, suites="team")(
        lambda device: lambda: torch.spend(1e-3 * COSTS[torch.__version__] ** power)
    )

costs("steady", 0)
costs("worse", 1)
costs("worst", 2)
costs("better", -1)

@workload()
def broken(device):
    raise ValueError("[bold]always[/bold]")

@workload()
def stalls(device):
    marks = os.path.join(os.path.dirname(__file__), "set-ups")
    with open(marks, "a") as file:
        file.write("x")
    if os.path.getsize(marks) > 6:
        child = subprocess.Popen(["sleep", "999"])
        with open(marks + ".pid", "w") as file:
            file.write(str(child.pid))
        time.sleep(999)
    return lambda: torch.spend(1e-3)
"""


@pytest.fixture(autouse=True)
def team(product):
    return write_workloads(product.folder / "team" / "w.py", WORKLOADS)


def test_the_worst_regression_comes_first_in_the_table_and_in_the_report(product):
    run = product.compare("torch==2.8.0", "new=v2.9", "-w", "team")
    assert run.status == 0
    assert [(c["case"], c["verdict"], round(c["ratio"], 2)) for c in run.report["comparisons"]] == [
        ("worst", "slower", 4),
        ("worse", "slower", 2),
        ("better", "faster", 0.5),
        ("steady", "same", 1),
    ]
    assert [(b["name"], b["version"]) for b in run.report["builds"]] == [
        ("2.8.0", "2.8.0"),
        ("new", "2.9.1"),
    ]
    assert run.report["testbed"]["threads"] == 1
    assert run.output.index("worst   4.00x slower") < run.output.index("worse   2.00x slower")
    assert "geometric mean ratio 1.41" in run.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "ratios"),
    [
        ([], {("2.8.0", "2.9.1"): 2, ("2.9.1", "2.10.0"): 3}),
        (["--baseline", "v2.8"], {("2.8.0", "2.9.1"): 2, ("2.8.0", "2.10.0"): 6}),
    ],
)
def test_each_build_is_set_against_the_one_before_it_or_the_baseline(product, flags, ratios):
    comparisons = product.compare("2.8.0,2.9.1", "latest", "-w", "worse", *flags).report[
        "comparisons"
    ]
    assert {(c["baseline"], c["candidate"]): round(c["ratio"]) for c in comparisons} == ratios


def test_a_build_that_does_not_exist_is_reported_and_the_others_go_on(product):
    run = product.compare("2.8.0", "2.9.7", "2.10.0", "-w", "worse")
    assert (run.status, run["worse"]["baseline"], run["worse"]["candidate"]) == (
        0,
        "2.8.0",
        "2.10.0",
    )
    assert "2.9.7 was left out: torch 2.9.7 does not exist" in run.output and "2.9.1" in run.output


@pytest.mark.slow
def test_an_interpreter_is_reported_under_its_version(product, scripted_envs):
    product.compare("2.8.0", "2.9.0", "-w", "steady")
    python = next(scripted_envs.glob("environments/2.8.0*/bin/python"))
    run = product.compare(python, python, "--stmt", "torch.spend(1e-3)", "--baseline", python)
    assert (run["snippet"]["baseline"], run["snippet"]["candidate"]) == ("2.8.0", "2.8.0 (2)")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("2.8.0 2.9.1 -w worse --fail-on-regression", 1, "slower"),
        ("2.8.0 2.9.1 -w better --fail-on-regression", 0, "faster"),
        ("2.8.0 2.9.1 -w worse --fail-on-regression", 1, "The gate failed: 1 case regressed"),
        ("2.8.0 2.9.1 -w better --fail-on-regression", 0, "The gate passed."),
        ("2.8.0 2.9.1 -w steady -w broken --fail-on-regression", 4, "[bold]always[/bold]"),
        ("2.8.0 2.9.7 2.9.1 -w steady --fail-on-regression", 4, "left out"),
        ("2.8.0 2.9.1 -w better --strict", 0, "Safe: Nothing is more than 1 % slower"),
        ("2.8.0 2.9.1 -w worse --strict", 1, "Not safe: From 2.8.0 to 2.9.1, worse is 2.00x"),
        ("2.8.0 2.9.1 -w steady -w broken --strict", 4, "1 of 2 cases has no comparison"),
        ("2.8.0 2.9.1 2.9.7 -w steady --strict", 4, "2.9.7 could not be used"),
        ("2.8.0 2.9.1 -w broken", 3, "No case ran in two builds"),
        ("2.8.0 2.9.7 -w steady", 3, "does not exist"),
        ("2.8.0 2.9.1 -w steady --device cuda:99", 3, "GPU"),
        ("2.8.0", 2, "from 2 to"),
        ("2.8.0 2.9.1 -w stedy", 2, "Closest: steady"),
        ("2.8.0 2.9.1 -w absent.py", 2, "no workload file"),
        ("2.8.0 2.9.1 --setup x=1", 2, "needs a --stmt"),
        ("2.8.0 2.9.1 --threshold 5", 2, "sign: 5%"),
        ("2.8.0 2.9.1 --threshold 1.5", 2, "0.05 is 5 %"),
        ("2.8.0 2.9.1 --threads 1000", 2, "as many cores"),
        ("2.8.0 2.9.1 --device tpu", 2, "not a device"),
        ("2.8.0 2.9.1 --json absent/report.json", 2, "cannot write"),
    ],
)
def test_the_exit_status_says_what_happened(product, arguments, status, message):
    done = product.run("compare", *arguments.split())
    assert (done.returncode, message in done.stdout) == (status, True), done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "status"), [("", 0), ("--strict", 1), ("--fail-on-regression", 1)]
)
def test_a_run_whose_only_case_newly_fails_exits_as_a_regression_does(product, flag, status):
    breaks = "assert torch.__version__ == '2.8.0'; torch.spend(1e-3)"
    run = product.compare("2.8.0", "2.9.0", "--stmt", breaks, *flag.split())
    assert (run.status, run.report["state"], run.report["error"]) == (status, "finished", None)
    assert "Not safe: From 2.8.0 to 2.9.0, snippet newly fails." in run.output
    assert "No case could be timed" not in run.output


@pytest.mark.parametrize(
    "arguments",
    ["compare -w steady -- 2.8.0 2.9.0", "compare 2.8.0 -- 2.9.0", "bisect 2.8.0 -- 2.9.0"],
)
def test_builds_after_two_dashes_are_not_taken_as_builds(product, arguments):
    done = product.run(*arguments.split())
    assert done.returncode == 2 and "Put at least two builds before `--`" in done.stdout


@pytest.mark.slow
def test_a_gate_does_not_pass_a_folder_with_a_file_that_it_could_not_read(product):
    fine = "@workload\ndef fine(device): return lambda: torch.spend(1e-3)"
    write_workloads(product.folder / "gate" / "a.py", fine)
    write_workloads(product.folder / "gate" / "b.py", "def (")
    done = product.run("compare", "2.8.0", "2.9.0", "-w", "gate", "--fail-on-regression")
    assert done.returncode == 4 and "b.py:4: SyntaxError" in done.stdout
    assert "Not known: From 2.8.0 to 2.9.0, a selected file could not be read." in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "answer", "last_good"),
    [([], "not_safe", "2.9.0"), (["--baseline", "2.10.0"], "safe", "2.9.1")],
)
def test_the_decision_sets_the_last_build_against_the_first(product, flags, answer, last_good):
    builds = "2.8.0", "2.9.0", "2.10.0", "2.9.1"
    report = product.compare(*builds, "-w", "worse", *flags).report
    assert (report["decision"]["answer"], report["decision"]["last_good"]) == (answer, last_good)
    assert len(report["comparisons"]) == 3


def test_an_unsure_interval_wholly_above_the_threshold_fails_the_gate(product, monkeypatch):
    monkeypatch.setattr(rounds, "MAX_ROUNDS", 4)
    arguments = ["compare", "2.8.0", "2.10.0", "-w", "worse", "--fail-on-regression"]
    done = CliRunner().invoke(main.app, arguments, env=product.variables)
    assert done.exit_code == 1 and "at least 6.00x slower" in done.output


def test_a_fault_of_ours_never_exits_with_1(product, monkeypatch):
    done = product.run("compare", "2.8.0", "2.9.0", "-w", "steady", "--json", "/dev/full")
    assert done.returncode == 3 and "Cannot write to /dev/full" in done.stdout
    monkeypatch.setattr(main, "app", lambda **_: 1 / 0)
    with pytest.raises(SystemExit, match="3"):
        main.main()


@pytest.mark.slow
def test_a_case_that_hangs_in_one_build_ends_there_at_the_timeout(product):
    hang = "torch.spend(1e-3) if torch.__version__ == '2.8.0' else __import__('time').sleep(999)"
    run = product.compare("2.8.0", "2.9.0", "-w", "steady", "--stmt", hang, "--timeout", "6")
    assert run["snippet"]["error"].startswith("In 2.9.0: It did not finish within the timeout of 6")
    assert "snippet.py" in run["snippet"]["error"] and run["steady"]["verdict"] == "same"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_what_was_measured_and_leaves_no_process(product, number):
    with product.running("compare", "2.8.0", "2.9.0", "-w", "stalls", "--json", "out.json") as cli:
        marker = product.folder / "team" / "set-ups.pid"
        child = psutil.Process(int(wait_for(lambda: marker.exists() and marker.read_text())))
        probes = probes_of(cli)
        cli.send_signal(number)
        assert cli.wait() == 130
    report = json.loads((product.folder / "out.json").read_text())
    assert (report["state"], report["comparisons"][0]["rounds"]) == ("cancelled", 2)
    assert probes and wait_for(lambda: all(map(gone, [*probes, child])), 30)


def test_workloads_lists_cases_with_their_descriptions(product):
    listed = product.run("workloads", "token_logprobs", "team").stdout
    assert "token_logprobs.gather[seq=64]" in listed and "log-probability" in listed
    assert "worst" in listed and "stalls" not in listed


@pytest.mark.slow
def test_the_host_never_imports_torch_and_help_imports_nothing_heavy():
    code = (
        "import sys, torchtrend.cli.main\n"
        "assert not {'sqlalchemy', 'pydantic', 'numpy'} & set(sys.modules)\n"
        "import torchtrend.cli.serving, torchtrend.worker.service, torchtrend.worker.local\n"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_small_changes_that_add_up_from_the_first_build_to_the_last_are_not_safe(product):
    creeping = "torch.spend(1e-3 * {'2.8.0': 1, '2.9.0': 1.04, '2.9.1': 1.08}[torch.__version__])"
    run = product.compare("2.8.0", "2.9.0", "2.9.1", "--stmt", creeping, "--strict")
    assert {c["verdict"] for c in run.report["comparisons"]} == {"same"}
    assert (run.status, run.report["decision"]["last_good"]) == (1, "2.9.0")
    assert "Make 2.8.0 the baseline" in run.output
