"""What the overview and Compare say as runs of other builds and revisions come in."""

from dataclasses import replace

import pytest

from tests.support.pages import Shown
from tests.support.product import write_workloads
from tests.support.projects import TRAIN, write_project
from torchtrend.history import heatmap, pairs, testbeds
from torchtrend.model.digests import Digest, Leaf
from torchtrend.server.tasks import sweeper
from torchtrend.worker.measuring import rounds
from torchtrend.worker.subjects.workloads import trial

EDITED = """
@workload(params={{"n": [1, 2]}}, work=lambda n: n)
def edited(device, n):
    assert torch.__version__ != "{fails_in}"
    return lambda: torch.spend(1e-3 * n**{power})
"""
BOTH = """
@workload()
def both(device):
    return lambda: torch.spend(1e-3 if torch.__version__ == "2.8.0" else 5e-3)

@workload()
def ways(device):
    return {"long": lambda: torch.spend(4e-3), "short": lambda: torch.spend(1e-3)}
"""


@pytest.mark.slow
@pytest.mark.thorough
def test_small_runs_of_builds_between_or_of_other_cases_give_no_all_clear(lab, monkeypatch):
    lab.cost(step={"2.9.0": 3, "2.10.0": 3})
    lab.run("2.8.0", "2.10.0")
    lab.run("2.9.0", "2.10.0", workloads="step")
    for _ in "ab":
        lab.run("2.8.0", "2.10.0", workloads="rows")
    monkeypatch.setattr(pairs, "NEWEST_RUNS", 1)
    monkeypatch.setattr(pairs, "LARGEST_RUNS", 1)
    assert "From 2.8.0 to 2.10.0, 1 of 3 cases is 3.00x slower" in Shown(lab, "/").text
    text = Shown(lab, "/compare").text
    assert "From 2.8.0 to 2.10.0, 1 of 3" in text and "2 runs with both builds" in text


@pytest.mark.slow
@pytest.mark.thorough
def test_what_an_earlier_revision_showed_goes_with_it(lab, monkeypatch):
    def run(fails_in, power):
        file = lab.service.settings.workloads[0] / "edited.py"
        write_workloads(file, EDITED.format(fails_in=fails_in, power=power))
        lab.run("2.9.1", "2.10.0", workloads="edited")
        return Shown(lab, "/compare").text

    text = run("2.10.0", 6)
    assert "2 of 2 cases newly fail" in text and "edited.py:" in text and lab.items("/findings")
    monkeypatch.setattr(rounds, "MAX_ROUNDS", 2)
    assert "Not known: From 2.9.1 to 2.10.0, 2 of 2 cases are unsure." in run("", 1)
    assert lab.items("/findings") == []


def cancel_in_round_three(lab):
    def show(text):
        if text.startswith("Round 3"):
            lab.client.post("/runs/1/cancel")

    lab.post("/runs", builds=["2.8.0", "2.9.0"], workloads="step")
    lab.work(show)
    lab.settle()


@pytest.mark.parametrize(
    ("millis", "cancelled", "sentence"),
    [
        (1, False, "Safe: Nothing is more than 1 % slower in 2.9.0 than in 2.8.0, in 1 case."),
        (2, False, "Not safe: From 2.8.0 to 2.9.0, step is 2.00x slower."),
        (None, False, "Not safe: From 2.8.0 to 2.9.0, step newly fails."),
        (
            15,
            True,
            "Not known: From 2.8.0 to 2.9.0, the run was cancelled, and step is unsure "
            "(it looks 15.0x slower).",
        ),
    ],
)
def test_one_sentence_heads_every_view_of_a_run(lab, millis, cancelled, sentence):
    lab.cost(step={"2.9.0": millis})
    cancel_in_round_three(lab) if cancelled else lab.run("2.8.0", "2.9.0", workloads="step")
    pair = {"baseline": "2.8.0", "candidate": "2.9.0"}
    assert lab.client.get("/runs/1").json()["decision"]["sentence"] == sentence
    assert lab.client.get("/comparisons", params=pair).json()["decision"]["sentence"] == sentence
    assert lab.client.get("/runs/1/report.md").text.startswith(f"## {sentence}\n")
    assert all(sentence in Shown(lab, path).text for path in ("/", "/runs/1", "/compare"))
    mails = [mail["text"].partition("\n")[0] for mail in lab.items("/mails")]
    assert mails == ([sentence] if sentence.startswith("Not safe") else [])
    assert not cancelled or "No version can be called the best" in Shown(lab, "/compare").text


@pytest.mark.slow
def test_a_slow_program_is_told_once_and_marked_on_its_trend(lab, tmp_path):
    table = '[tool.torchtrend.programs.train]\ncommand = "python train.py"'
    project = write_project(tmp_path / "acme", {"pyproject.toml": table, "train.py": TRAIN})
    lab.set(workloads=[project / "pyproject.toml"])
    lab.run("2.8.0", "2.9.0", workloads="train")
    text = Shown(lab, "/runs/1").text
    assert "Its checks confirmed 1 new regression" in text
    assert text.count("Not safe: train.py takes") == 1 and "worse in other metrics" not in text
    assert "Time of a step" in text and "1 slower" not in text
    labels = Shown(lab, "/trend", case="train").figures[0]["layout"]["annotations"]
    assert [(label["x"], label["text"]) for label in labels] == [(1, "regressed")]
    assert "are sums over all 14 steps" in Shown(lab, "/regressions/1").text


def test_a_run_that_has_not_started_is_no_good_news(lab):
    decision = lab.post("/runs", builds=["2.8.0", "2.9.0"], workloads="step")["decision"]
    assert (decision["answer"], decision["last_good"]) == ("unknown", None)
    assert "the run has not started, and no case was compared" in Shown(lab, "/runs/1").text


@pytest.mark.slow
def test_what_no_check_settles_is_shown_as_unconfirmed(lab, monkeypatch):
    lab.cost(step={"2.9.0": 2})
    lab.post("/runs", builds=["2.8.0", "2.9.0"], workloads="step")
    lab.work()
    monkeypatch.setattr(rounds, "MAX_ROUNDS", 2)
    lab.settle()
    for path in ("/", "/runs/1", "/regressions"):
        assert "1 unconfirmed regression" in Shown(lab, path).text


@pytest.mark.slow
@pytest.mark.parametrize("first_bad", ["2.9.0", "2.10.0"])
@pytest.mark.thorough
def test_a_bisection_gives_the_first_bad_build_its_cell_in_the_heat_map(lab, first_bad):
    versions = ["2.9.0", "2.9.1", "2.10.0"]
    lab.cost(step=dict.fromkeys(versions[versions.index(first_bad) :], 3))
    lab.run("2.8.0", "2.10.0", workloads="step")
    lab.post("/bisections", good="2.8.0", bad="2.10.0", workloads="step")
    while lab.items("/bisections")[0]["state"] == "running":
        lab.settle()
        sweeper.sweep(lab.service)
    testbed = testbeds.get(lab.service.database, None)
    cells = heatmap.tallies(lab.service.database, testbed, testbed.builds, "op").rows["step"]
    slower = [id for id in cells if any(tally.marks["slower"] for tally in cells[id].values())]
    assert testbed.names[min(slower, key=list(testbed.names).index)] == first_bad


@pytest.mark.slow
@pytest.mark.thorough
def test_pages_say_how_results_differ_and_show_the_code_of_a_faster_variant(lab, monkeypatch):
    def digest(case, build):
        """The scripted torch has no tensors, so this stands for the case's result."""
        picks = [0, 1, 7 if (case.name, build) == ("both", "2.9.0") else 2]
        return Digest([Leaf("", [3], "int64", picks, [0], [1], [0, 0, 0], 1)], [], False, False)

    def run(probes, case, build, patience, plain=trial.run):
        return replace(plain(probes, case, build, patience), digest=digest(case, build))

    monkeypatch.setattr(trial, "run", run)
    write_workloads(lab.service.settings.workloads[0] / "both.py", BOTH)
    lab.run("2.8.0", "2.9.0", workloads="both,ways")
    assert "1 of 3 cases gives other results, and 1 is 5.00x slower" in Shown(lab, "/").text
    for show in ("slower", "differs"):
        assert "/trend?case=both&testbed=1" in Shown(lab, "/compare", show=show).links
    (differs,) = lab.items("/regressions", kind="differs")
    for path in ("/runs/1", "/trend?case=both", f"/regressions/{differs['id']}"):
        assert "7 in place of 2" in Shown(lab, path).text
    findings = Shown(lab, "/findings").text
    assert findings.count("times as long") == 1 and '"short": lambda: torch.spend(1e-3)' in findings
