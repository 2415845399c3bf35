"""What pages say where runs differ in their builds, cases and projects."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.pages import Shown, walk
from tests.support.ragged import BUILT_IN, OWN, TESTBED, TRAIN, VERSIONS, World
from torchtrend.dashboard import actions
from torchtrend.dashboard.forms import ButtonPress
from torchtrend.model.cases import Case
from torchtrend.runs import progress
from torchtrend.store import jobs, used_ops, workers
from torchtrend.store.columns import now

(A, B, C, D, _), (SMALL, LARGE, SINH) = VERSIONS, BUILT_IN
TYPED = replace(TRAIN, workload="program", suites=())


@pytest.fixture
def world(lab):
    return World(lab, noises=[0.0])


def words(node):
    return [text for text in walk(node) if isinstance(text, str)]


def test_a_cell_says_what_it_spans_and_a_slowdown_hides_no_leak(lab, world):
    for case in (SMALL, LARGE):
        world.set(case, 1, 1, 1)
    world.set(SINH, 1, 1, 1.3, leaks=[2])
    world.run([B, C], [SMALL, LARGE])
    world.run([A, C], [SINH])
    page = Shown(lab, "/", family="pointwise")
    assert words(page.head("Heat map")) == ["op", C, f"from {B}"]
    sinh, exp = map(words, page.rows("Heat map"))
    assert (sinh, exp) == (["sinh", "▲ 1.3x", f"from {A}", "■ leak", f"from {A}"], ["exp", "="])


def test_the_trend_of_a_leak_has_its_size_and_a_gap_where_it_was_not_measured(lab, world):
    world.set(OWN, 1, 1, 1, 1, leaks=[2])
    world.set(SINH, 1, 1, 1, 1)
    world.run([A, B, D], [SINH])
    world.run([A, C], [OWN])
    page = Shown(lab, "/trend", case=OWN.name, metric="memory_growth")
    assert f"MiB more in {C} than in {A}" in page.text and f"Not measured in {B}, {D}." in page.text
    labels = [(one["x"], one["text"]) for one in page.figures[0]["layout"]["annotations"]]
    assert labels == [(2, "regressed"), (1, "not measured"), (3, "not measured")]
    assert f"From {A} to {C}, it leaks 1." in Shown(lab, "/trend", case=OWN.name).text


def test_a_trend_tells_a_slowdown_where_it_began_and_not_over_a_wider_span(lab, world):
    world.set(SINH, 1, 3, 3.1, 3)
    for build in (D, C, B):  # as a bisection measures them
        world.run([A, build], [SINH])
    assert f"From {A} to {B}, it is 3.00x slower." in Shown(lab, "/trend", case=SINH.name).text


def test_a_mark_counts_among_all_cases_of_its_cell(lab, world):
    world.set(SMALL, 1, 1, 1)
    world.set(LARGE, 1, 2, 2)
    world.run([A, C], [SMALL])
    world.run([B, C], [LARGE])
    (cell,) = Shown(lab, "/", family="pointwise").rows("Heat map")[0].children[1:]
    assert [getattr(n, "data-share") for n in walk(cell) if hasattr(n, "data-share")] == ["1/2"] * 2


def test_an_ops_mean_has_a_case_that_skipped_a_release(lab, world):
    world.set(SMALL, 1, 1, 1)
    world.set(LARGE, 1, 1, 9)
    world.run([A, B, C], [SMALL])
    world.run([A, C], [LARGE])
    world.run([B, C], [SMALL])
    assert f"On average 3.00x slower in {C}" in Shown(lab, "/trend", op="aten::exp").text
    assert len(lab.items("/regressions", op="aten::exp")) == 1


def test_the_best_version_is_not_called_fast_for_running_more_cases(lab, world):
    world.set(SINH, 1, 3, 3)
    world.set(SMALL, None, 1, 1)
    world.run([A, B], [SINH, SMALL])
    world.run([B, C], [SINH])
    page = Shown(lab, "/compare", baseline=A, candidate=B)
    assert f"{B} runs the most cases, but is not the fastest" in page.text


def test_an_edit_that_cures_a_case_ends_the_advice_and_dates_the_older_figures(lab, world):
    edited = replace(OWN, revision="2")
    world.set(OWN, 1, 3, 3)
    world.set(edited, 1, 1)
    world.run([A, B, C], [OWN])
    run_id = world.run([A, B], [edited])
    page, regression = Shown(lab, "/regressions/1"), lab.client.get("/regressions/1").json()
    assert (regression["state"], regression["history"][-1]["run"]) == ("fixed", run_id + 1)
    assert "Stay on" not in page.text and "regressed" not in str(page.figures[0])
    outdated = "The figures of augment are of code that has been edited since."
    assert outdated in Shown(lab, "/compare", baseline=B, candidate=C).text
    assert outdated not in Shown(lab, "/compare", baseline=A, candidate=B).text


def test_a_programs_cause_is_drawn_in_the_times_of_one_step(lab, world):
    world.set(TRAIN, 0.01, 0.03)
    world.blames["train"] = "aten::mm"
    world.run([A, B], [TRAIN])
    bars = Shown(lab, "/regressions/1").figures[1]["data"][0]
    assert [round(x / bars["x"][0], 3) for x in bars["x"]] == [1, 2, 3]


def test_a_program_is_not_named_as_a_user_of_its_own_op(lab, world):
    world.set(TYPED, 0.01, 0.03)
    world.blames[TYPED.name] = "aten::mm"
    with lab.service.database.write() as session:
        used_ops.save(session, {replace(TYPED, workload="acme: train.py"): ["aten::mm"]})
    page = Shown(lab, f"/runs/{world.run([A, B], [TYPED], local=True)}")
    assert "aten::mm" in page.text and "Your own code uses" not in page.text


def test_a_programs_step_leads_its_trend_and_its_cell(lab, world):
    world.set(TRAIN, 0.01, 0.017)
    world.run([A, B], [TRAIN])
    for query in ({"case": "train"}, {"op": "train"}):
        assert f"1.70x slower a step in {B} than in {A}." in Shown(lab, "/trend", **query).text
    assert words(Shown(lab, "/").rows("Heat map")) == ["train", "▲ 1.7x"]
    assert "1.12x slower as a whole" in Shown(lab, "/trend", case="train", metric="time").text


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        (TYPED, {"project": "/other"}, ["acme: train.py", "other: train.py"]),
        (
            TYPED,
            {"project": "/fork/acme", "revision": "2"},
            ["acme: train.py", "/fork/acme: train.py"],
        ),
        (
            TYPED,
            {"description": "python train.py -x", "revision": "2"},
            ["acme: train.py", "acme: train.py -x"],
        ),
        (TYPED, {"revision": "2"}, ["acme: train.py"]),
        (TYPED, {"project": "/ci/7", "project_name": "acme", "revision": "2"}, ["acme: train.py"]),
        (TRAIN, {"project": "/other"}, ["train", "other: train"]),
        (Case("snippet", revision="1"), {"revision": "2"}, ["snippet 1", "snippet 2"]),
    ],
)
def test_only_one_program_of_one_project_has_a_name(lab, world, first, second, names):
    cases = first, replace(first, **second)
    for case, seconds in zip(cases, (0.02, 0.03), strict=True):
        world.set(case, 0.01, seconds)
        world.run([A, B], [case], local=True)
    pair = lab.client.get("/comparisons", params={"baseline": A, "candidate": B}).json()
    assert sorted(one["case"] for one in pair["comparisons"]) == sorted(names)
    assert sorted(one["case"] for one in lab.items("/trends", case=first.name)) == sorted(names)
    assert lab.client.get("/runs/2").json()["comparisons"][0]["case"] == first.name
    (link,) = (href for href in Shown(lab, "/runs/2").links if href.startswith("/trend"))
    assert "3.00x slower" in Shown(lab, link).text


def test_the_best_version_is_ranked_on_the_pages_cases_alone(lab, world):
    world.set(SINH, 1, 1, 0.97)
    world.set(SMALL, 1, 1, 0.1)
    world.run([A, B], [SINH])
    world.run([B, C], [SINH, SMALL])
    rows = Shown(lab, "/compare", baseline=A, candidate=B).rows("Ranking")
    assert words(rows[0]) == [C, "no clear change", "chained in 1 case"]
    rows = Shown(lab, "/compare", baseline=B, candidate=C).rows("Ranking")
    assert [words(row)[1] for row in rows] == ["3.21x faster", "the baseline", "not ranked"]


@pytest.mark.parametrize(
    ("builds", "seconds", "answer", "last_good"),
    [
        ([A, B, "9.9.9"], 14.5, "not_safe", None),
        (["0.0.1", A, B], 14.5, "not_safe", None),
        ([A, B, "9.9.9"], 1, "unknown", B),
        (["0.0.1", A, B], 1, "unknown", None),
    ],
)
def test_an_unusable_build_hides_nothing_and_clears_nothing(
    lab, world, builds, seconds, answer, last_good
):
    world.set(SINH, 1, seconds)
    world.run(builds, [SINH], local=True)
    decision = lab.items("/runs")[0]["decision"]
    assert (decision["answer"], decision["last_good"]) == (answer, last_good)
    assert "could not be used" in decision["sentence"] and "no case" not in decision["sentence"]
    assert ("14.5x slower" in decision["sentence"]) == (seconds > 1)


def test_a_run_links_to_the_regression_that_it_sees_again(lab, world):
    world.set(SINH, 1, 2)
    _, again = (world.run([A, B], [SINH]) for _ in "ab")
    page = Shown(lab, f"/runs/{again}")
    assert "It shows 1 regression that is tracked already" in page.text
    assert "/regressions/1" in page.links
    assert f"The other pages go by run {again}" in Shown(lab, "/runs/1").text


def test_active_runs_come_first_with_why_they_wait_and_ended_ones_have_decisions(
    lab, world, monkeypatch
):
    moment = now()
    monkeypatch.setattr(progress, "now", lambda: moment)
    world.set(SINH, 1, 2)
    for _ in "abc":
        world.queue([A, B], [SINH])
    world.measure(world.queue([A, B], [SINH], local=True))
    with lab.service.database.write() as session:
        workers.announce(session, "w", "pool", "cpu", TESTBED)
        job, run = jobs.with_run(session, 2)
        jobs.claim(session, job, run, "w", TESTBED)
        run.created_at -= timedelta(hours=1)
        job.started_at = moment - timedelta(minutes=1)
        job.expected_at = moment + timedelta(minutes=3)
    page = Shown(lab, "/runs")
    places = [page.text.index(f"Run {id}:") for id in (2, 1, 3, 4)]
    assert places == sorted(places) and "sinh is 2.00x slower." in page.text
    assert [node.value for node in walk(page.panels) if type(node).__name__ == "Progress"] == [
        "0.25"
    ]
    why = "Waiting for its turn, behind 1 other run: w is measuring sinh in run 2"
    assert why in Shown(lab, "/workers").text


def test_only_what_was_active_is_called_cancelled(lab, world):
    def cancel(action, id):
        return actions.perform(action, ButtonPress(lab.service, str(id), {})).message

    world.run([A, B], [SINH], local=True)
    assert cancel("cancel", 1).startswith("Nothing was cancelled: the run had")
    lab.post("/bisections", good="2.8.0", bad="2.10.0", workloads="step")
    assert cancel("cancel_bisection", 1) == "Cancelled." != cancel("cancel_bisection", 1)
    text = Shown(lab, "/bisections/1").text
    assert "2.10.0 was cancelled" in text and "Bisecting" not in text and " yet" not in text


def test_search_finds_names_without_their_underscores_and_ops_that_are_only_blamed(lab, world):
    world.set(OWN, 1, 2)
    world.blames[OWN.name] = "aten::_rare_kernel"
    world.run([A, B], [OWN], local=True)
    assert "/trend?op=layer_norm" in Shown(lab, "/search", q="layernorm").links
    found = Shown(lab, "/search", q="rare_kernel").links
    assert {"/trend?op=_rare_kernel", "/trend?case=augment"} <= found
    assert (
        "Cases that lost time to _rare_kernelaugment" in Shown(lab, "/trend?op=_rare_kernel").text
    )


def test_a_regression_is_told_in_one_order(lab, world):
    world.set(OWN, 1, 2)
    world.run([A, B], [OWN])
    nodes = walk(Shown(lab, "/regressions/1").panels)
    titles = [node.children for node in nodes if type(node).__name__ == "H2"]
    assert titles[:4] == ["What changed", "The op and the line", "The kernel", "What to do"]
