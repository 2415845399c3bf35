"""Watches of a branch, on a real repository. But for the last test, its times are made up."""

import subprocess
from dataclasses import replace

import pytest

from tests.support import ragged
from tests.support.lab import write_team
from tests.support.pages import Shown
from tests.support.projects import git, write_project
from tests.support.ragged import World
from torchtrend.model.results import ResultCheck
from torchtrend.store import runs, series

PYPROJECT = """
[project]
name = "acme"
dependencies = ["torch{pin}"]

[tool.torchtrend]
branches = ["main", "release"]
programs.train.command = "python train.py"
"""
TRAIN = """
import pathlib, time, torch
seconds = float(pathlib.Path("seconds.txt").read_text())
for _ in range(14):
    until = time.monotonic() + seconds
    while time.monotonic() < until: pass
    torch.optimizer_step()
"""


class Team(World):
    """A repository in which each commit says what a step takes, and a watch of its main branch."""

    def __init__(self, lab, folder, pin="==2.8.0"):
        super().__init__(lab, noises=(0.004,))
        self.folder = write_project(folder, {"train.py": TRAIN})
        git(folder, "init", "-b", "main")
        self.start = self.commit(0.002, "Start", pin)
        lab.set(workloads=[write_team(folder.parent / "team"), folder / "pyproject.toml"])

    def git(self, *arguments):
        return subprocess.check_output(["git", "-C", self.folder, *arguments], text=True).strip()

    def commit(self, seconds, subject="Tidy up", pin=None):
        files = {"pyproject.toml": PYPROJECT.format(pin=pin)} if pin is not None else {}
        git(write_project(self.folder, {"seconds.txt": str(seconds), **files}), "add", "--all")
        git(self.folder, "commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")[:8]

    def truth_in(self, case, build):
        text = self.git("show", f"{build.commit.sha}:seconds.txt")
        return None if text == "broken" else float(text), 0

    def poll(self):
        watch = self.lab.post("/watches/1/poll")
        self.settle()
        return watch

    def runs(self):
        own = [run for run in reversed(self.lab.items("/runs")) if run["watch"]]
        return [[build["name"] for build in run["builds"]] for run in own]

    def regressions(self):
        items = sorted(self.lab.items("/regressions"), key=lambda regression: regression["id"])
        return [(r["baseline"], r["candidate"], r["state"], bool(r["commit"])) for r in items]

    def mail(self):
        return self.lab.items("/mails")[0]


@pytest.fixture
def team(lab, tmp_path):
    made = Team(lab, tmp_path / "acme")
    watch = lab.post("/watches", branch="main")
    assert (watch["branch"], watch["workloads"], made.runs()) == ("main", ["programs"], [])
    return made


@pytest.mark.parametrize("lab", ["sqlite", "postgres"], indirect=True)
def test_of_several_commits_the_slow_one_is_named_mailed_and_later_fixed(lab, team):
    good = [team.commit(0.002) for _ in range(3)][-1]
    bad = team.commit(0.004, "Use <b>doubles</b>")
    head = [team.commit(0.004) for _ in range(2)][-1]
    team.poll()
    assert team.runs() == [[team.start, head]]
    (regression,) = lab.items("/regressions")
    assert (regression["baseline"], regression["commit"]["sha"][:8]) == (good, bad)
    assert (regression["commit"]["author"], regression["branch"]["name"]) == ("test", "main")
    blame = f"It came with commit {bad} by test, “Use <b>doubles</b>”. Both ran under torch 2.8.0."
    (mail,) = lab.items("/mails")
    assert mail["subject"].endswith(f"in commit {bad}") and blame in mail["text"]
    assert "<b>doubles" not in lab.client.get(f"/mails/{mail['id']}/html").text
    assert blame in Shown(lab, "/regressions/1").text and blame in Shown(lab, "/").text
    assert mail["text"].index(blame) < mail["text"].index("Run 1 measured")
    assert lab.items("/regressions", after=good, up_to=bad) and not lab.items(
        "/regressions", after=bad
    )

    mended = team.commit(0.002)
    team.poll()
    assert team.runs()[1:] == [[head, mended]]
    assert team.mail()["subject"].endswith(f"Fixed in commit {mended}: train")


def test_a_bisection_ends_with_the_check_of_the_commit_to_blame(lab, team):
    commits = [team.commit(seconds) for seconds in (0.002, 0.004, 0.004)]
    team.weather = iter([1, 1, 1, 1, 3, 1])  # the last check has a slow machine
    team.poll()
    assert [build["name"] for build in lab.items("/runs")[0]["builds"]] == commits[:2]


def test_commits_have_an_axis_of_their_own_in_their_order(lab, team):
    heads = [team.start]
    for seconds in (0.002, 0.001):
        heads.append(team.commit(seconds, "Fuse it"))
        team.poll()
    case = next(case for case in lab.service.runnable_cases if case.name == "train")
    World(lab).run(["2.5.1", "2.10.0"], [case], local=True)
    by_version, by_commit = lab.items("/trends", case="train", metric="step")
    assert by_version["branch"] is None and len(by_version["points"]) == 2
    assert [point["build"] for point in by_commit["points"]] == heads
    assert by_commit["points"][-1]["ratio"] == pytest.approx(0.5, rel=0.03)
    assert "test: Fuse it" in Shown(lab, "/trend", case="train", testbed=1).text
    assert not {build["name"] for build in lab.items("/builds")} & set(heads)


def test_two_slow_commits_in_one_push_are_both_found(team):
    commits = [team.commit(seconds) for seconds in (0.002, 0.004, 0.004, 0.008, 0.008)]
    team.poll()
    assert team.regressions() == [(*commits[:2], "open", True), (*commits[2:4], "open", True)]


def test_a_commit_that_moves_the_pin_says_that_it_was_torch(lab, team):
    team.commit(0.004, "Upgrade", pin="==2.10.0")
    team.poll()
    assert "went from torch 2.8.0 to 2.10.0" in lab.items("/regressions")[0]["blame"]


@pytest.mark.parametrize(("pin", "version"), [(">=2,<2.9", "2.8.0"), ("", "2.10.0")])
def test_without_a_pin_all_commits_get_the_newest_torch_that_is_allowed(
    lab, tmp_path, pin, version
):
    team = Team(lab, tmp_path / "acme", pin)
    team.commit(0.002)
    lab.post("/watches", branch="main", backfill=5)
    assert [build["version"] for build in lab.items("/runs")[0]["builds"]] == [version] * 2


def test_a_head_that_does_not_run_is_not_blamed_for_the_commits_before_it(lab, team):
    head = [team.commit("broken") for _ in range(2)][-1]
    team.poll()
    assert team.mail()["subject"].endswith(f"train does not run in commit {head}")
    assert f"Any commit after {team.start} may be to blame." in team.mail()["text"]
    assert f"mend what fails in {head}" in Shown(lab, "/").text


def test_a_commit_that_does_not_run_is_told_and_passed_over(team):
    broken = team.commit("broken", "Half a thought")
    team.poll()
    assert f"train does not run in commit {broken} by test, “Half a thought”" in team.mail()["text"]
    assert team.regressions() == []
    slow = team.commit(0.004)
    team.poll()
    assert team.runs()[1] == [team.start, slow]
    assert team.regressions() == [(team.start, slow, "open", False)]
    assert "No one commit was shown to have brought it" in team.mail()["text"]


@pytest.mark.parametrize("was_measured", [False, True])
def test_a_baseline_that_cannot_be_installed_gives_way(lab, tmp_path, monkeypatch, was_measured):
    team = Team(lab, tmp_path / "acme", "==2.8.0")
    lab.post("/watches", branch="main")
    if was_measured:
        team.commit(0.002)
        team.poll()
    monkeypatch.setattr(ragged, "VERSIONS", ["2.10.0"])
    commits = []
    for seconds in (0.002, 0.004):
        commits.append(team.commit(seconds, pin="==2.10.0"))
        team.poll()
    assert team.regressions() == [(*commits, "open", True)]


def test_a_baseline_stays_while_nothing_can_be_installed(team, monkeypatch):
    slow = team.commit(0.004)
    with monkeypatch.context() as patch:
        patch.setattr(ragged, "VERSIONS", [])
        team.poll()
    team.commit(0.004)
    team.poll()
    assert team.regressions() == [(team.start, slow, "open", True)]


@pytest.mark.parametrize("torch_differs", [False, True])
def test_other_results_are_blamed_only_on_a_commit_that_moves_torch(
    team, monkeypatch, torch_differs
):
    retuned, upgraded = team.commit(0.002, "Retune"), team.commit(0.002, pin="==2.10.0")
    losses, compare = {team.start: 0, retuned: 1, upgraded: 1 + torch_differs}, ragged.compare

    def with_results(*arguments):
        row = compare(*arguments)
        agree = losses[row.baseline] == losses[row.candidate]
        return replace(row, results=ResultCheck("identical" if agree else "changed"))

    monkeypatch.setattr(ragged, "compare", with_results)
    team.poll()
    assert team.regressions() == [(retuned, upgraded, "open", True)] * torch_differs


def test_a_commit_that_a_merge_brought_in_is_refused_for_the_merge(lab, team):
    git(team.folder, "checkout", "-b", "feature")
    side = team.commit(0.002)
    git(team.folder, "checkout", "main")
    git(team.folder, "merge", "--no-ff", "--no-edit", "feature")
    merge = team.git("rev-parse", "HEAD")[:8]
    team.commit(0.002)
    answer = lab.client.post("/runs", json={"branch": "main", "builds": [team.start, side]})
    assert answer.status_code == 422 and f"with the merge {merge}" in answer.json()["detail"]


@pytest.mark.parametrize("pin", ["==2.8.0", ">=2"])
def test_a_build_from_elsewhere_does_not_change_a_commits_torch(lab, tmp_path, pin):
    team = Team(lab, tmp_path / "acme", pin)
    lab.post("/watches", branch="main")
    team.commit(0.002)
    team.poll()
    with lab.service.database.write() as session:
        head = runs.get(session, 1).builds[1]
        series.record_build(session, replace(head, version="2.11.0"), "2.11.0", None)
    team.commit(0.002)
    lab.post("/watches/1/poll")
    assert [build["version"] for build in lab.items("/runs")[0]["builds"]] == [head.version] * 2


def test_a_torch_that_is_no_release_is_not_replaced_by_one(lab, team):
    team.commit(0.002, pin=" @ git+https://git.example/pytorch")
    lab.post("/watches/1/poll")
    assert "which is no release" in lab.items("/runs")[0]["builds"][1]["error"]


def test_the_overview_waits_for_the_checks_of_commits(lab, team):
    team.commit(0.004)
    lab.post("/watches/1/poll")
    team.measure(1)
    assert "wait for run 1 and its checks" in Shown(lab, "/").text


def test_commits_that_come_during_a_run_wait_and_a_cancelled_run_skips_none(lab, team):
    first = team.commit(0.004)
    lab.post("/watches/1/poll")
    second = team.commit(0.004)
    lab.post("/watches/1/poll")
    assert team.runs() == [[team.start, first]]
    lab.post("/runs/1/cancel")
    team.poll()
    assert team.runs()[1] == [team.start, second]
    assert team.regressions() == [(team.start, first, "open", True)]


def test_a_rewritten_branch_is_told_and_its_lost_commits_are_no_baseline(lab, team):
    fast = team.commit(0.0005)
    team.poll()
    slow = team.commit(0.001)
    team.poll()
    git(team.folder, "reset", "--hard", team.start)
    head = team.commit(0.002, "Start again")
    notice = team.poll()["notice"]
    assert f"no longer has {slow}. {head} is measured against {team.start}" in notice
    assert notice in team.mail()["text"]
    assert team.regressions() == [(fast, slow, "fixed", True)]
    (trend,) = lab.items("/trends", case="train")
    assert [point["build"] for point in trend["points"]] == [team.start, head]
    for path in ("/", "/compare", "/trend?case=train", "/regressions/1", "/runs/1", "/workers"):
        assert "This page failed" not in Shown(lab, path).text
    assert "so it cannot be measured" in Shown(lab, "/regressions/1").text
    assert f"to {head}" in Shown(lab, "/workers").text
    slow_again = team.commit(0.004)
    assert team.poll()["notice"] is None
    assert team.regressions()[1:] == [(head, slow_again, "open", True)]


def test_a_fix_that_is_rewritten_away_leaves_its_regression_open(team):
    slow = team.commit(0.004)
    team.poll()
    team.commit(0.002)
    team.poll()
    git(team.folder, "reset", "--hard", slow)
    assert f"The next commit will be measured against {slow}" in team.poll()["notice"]
    assert team.regressions() == [(team.start, slow, "open", True)]


def test_a_run_takes_only_commits_that_a_listed_branch_reaches(lab, team):
    head = team.commit(0.002)
    git(team.folder, "checkout", "-b", "draft")
    draft = team.commit(0.002)
    git(team.folder, "checkout", "main")
    run = lab.post("/runs", branch="main", builds=[team.start, "main"])
    assert [build["name"] for build in run["builds"]] == [team.start, head]
    for body, reason in [
        ({"branch": "draft", "builds": [team.start, draft]}, "does not let the service measure"),
        ({"branch": "release", "builds": [team.start, head]}, "has no branch 'release'"),
        ({"branch": "main", "builds": [team.start, draft]}, "is no commit on main of acme"),
        ({"branch": "main", "builds": [team.start, "draft"]}, "neither a commit's hash"),
        ({"branch": "main", "builds": ["--all", "main~1"]}, "neither a commit's hash"),
        ({"branch": "main", "builds": [head, team.start]}, "the oldest first"),
        ({"branch": "main", "builds": [team.start, head], "workloads": "quick"}, "no program"),
    ]:
        answer = lab.client.post("/runs", json=body)
        assert answer.status_code == 422 and reason in answer.json()["detail"]
    for body in ({"branch": "draft"}, {"branch": "main", "channel": "nightlies"}):
        assert lab.client.post("/watches", json=body).status_code == 422


def test_a_worker_refuses_a_commit_that_its_own_clone_does_not_list(lab, team):
    team.commit(0.002)
    lab.post("/watches/1/poll")
    with lab.service.database.write() as session:
        old, new = (run := runs.get(session, 1)).builds
        run.builds = [old, replace(new, settings=replace(new.settings, commit="f" * 40))]
    lab.settle()
    assert "does not have ffffffff on main of acme" in team.mail()["text"]


@pytest.mark.slow
def test_a_worker_measures_each_commits_own_code_whatever_the_working_tree_has(lab, team):
    slow = team.commit(0.03)
    lab.post("/watches/1/poll")
    write_project(team.folder, {"train.py": "raise SystemExit('unfinished')"})
    lab.settle()
    assert (team.start, slow, "open", True) in team.regressions()
    assert team.git("status", "--porcelain") == "M train.py"
