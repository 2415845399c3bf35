"""Subscriptions, rules and triage, on runs whose samples are made up."""

from dataclasses import replace

import pytest

from tests.support.pages import Shown, walk
from tests.support.ragged import BUILT_IN, OWN, TRAIN, VERSIONS, World
from torchtrend.dashboard import actions
from torchtrend.dashboard.forms import ButtonPress
from torchtrend.server.services import triage_changes
from torchtrend.server.tasks import background
from torchtrend.store import outbox

TWO, (SMALL, LARGE, SINH) = VERSIONS[:2], BUILT_IN


@pytest.fixture
def world(lab):
    made = World(lab, noises=[0.002])
    for case in made.cases:
        made.set(case, 0.01, 0.03, 0.01)
    made.set(SINH, 0.01, 0.09, 0.09)
    made.blames = {OWN.name: "aten::exponential_", TRAIN.name: "aten::exponential_"}
    return made


def press(lab, name, target="", **fields):
    return actions.perform(name, ButtonPress(lab.service, target, fields))


def regressed(lab):
    return [one["case"] for one in lab.items("/regressions")]


def test_a_subscription_to_an_op_covers_the_cases_that_are_blamed_on_it(lab, world):
    lab.post("/subscriptions", email="ops@example.com", pattern="torch.exponential_")
    world.run(TWO, [OWN, TRAIN, SINH])
    (mail,) = lab.items("/mails")
    assert all(f"NEW: {name}" in mail["text"] for name in ("augment", "train"))
    assert "NEW: sinh" not in mail["text"]


@pytest.mark.parametrize("rule", [{"muted": True}, {"threshold": 0.9}])
def test_a_rule_for_an_op_covers_the_time_lost_to_it_and_no_other_harm(lab, world, rule):
    lab.post("/rules", pattern="aten::exponential_", **rule)
    world.set(OWN, 0.01, 0.015, leaks=[1])
    world.set(TRAIN, 0.01, 0.015)
    world.run(TWO, [OWN, TRAIN, SINH])
    kinds = [(one["case"], one["kind"]) for one in lab.items("/regressions")]
    assert kinds == [("augment", "memory_growth"), ("sinh", "slower")]


def test_a_threshold_lifts_an_older_mute_and_a_repeated_mute_holds_again(lab, world):
    for rule in ({"muted": True}, {"threshold": 0.2}):
        lab.post("/rules", pattern="sinh, train", **rule)
    world.run(TWO, [SINH, TRAIN])
    assert regressed(lab) == ["train", "sinh"]
    lab.post("/rules", pattern="sinh, train", muted=True)
    assert [rule["muted"] for rule in lab.items("/rules")] == [None, True]


@pytest.mark.parametrize(
    ("path", "body", "again"),
    [
        ("/subscriptions", {"email": "a@example.com"}, {"email": "A@example.com"}),
        ("/rules", {"pattern": "all", "muted": True}, {"pattern": "*"}),
    ],
)
def test_nothing_is_added_twice(lab, path, body, again):
    answers = [lab.client.post(path, json=body | more) for more in ({}, again)]
    assert [(one.status_code, one.json()["id"]) for one in answers] == [(201, 1), (200, 1)]
    action = {"/rules": "rule", "/subscriptions": "subscribe"}[path]
    outcome = press(lab, action, email="a@example.com", pattern="all", percent="")
    assert outcome.failed and "already" in outcome.message and len(lab.items(path)) == 1


def test_a_narrow_subscription_after_unsubscribing_brings_only_its_own_mail(lab, world):
    lab.set(alert_to="team@example.com")
    with lab.service.database.write() as session:
        outbox.opt_out(session, "team@example.com")
    lab.post("/subscriptions", email="team@example.com", pattern="sinh")
    world.run(TWO, [SINH, OWN])
    (mail,) = lab.items("/mails")
    assert "NEW: sinh" in mail["text"] and "augment" not in mail["text"]


def test_a_fixed_regression_that_is_set_to_open_closes_again(lab, world):
    world.run(VERSIONS[:3], [OWN])
    lab.client.patch("/regressions/1", json={"state": "open"})
    world.run(VERSIONS[1:3], [OWN])
    assert [(one["state"], one["fixed_in"]) for one in lab.items("/regressions")] == [
        ("fixed", VERSIONS[2])
    ]


def test_a_run_that_does_not_see_a_regression_says_so_and_a_check_closes_it(lab, world):
    world.run(TWO, [OWN])
    world.set(OWN, 0.01, 0.01)
    local = world.run(TWO, [OWN], local=True)
    (regression,) = lab.items("/regressions")
    assert regression["disputed"].startswith(f"Run {local} has since measured the two and does not")
    assert (regression["state"], round(regression["ratio"])) == ("open", 3)
    world.run(TWO, [OWN])
    assert lab.items("/regressions")[0]["state"] == "fixed"


def test_a_note_that_was_saved_before_can_be_given_to_the_group(lab, world):
    world.run(TWO, [SMALL, LARGE])
    lab.client.patch("/regressions/1", json={"note": "Reported."})
    nodes = walk(Shown(lab, "/regressions/1").panels)
    target = next(node for node in nodes if getattr(node, "data-action", None) == "triage")
    outcome = press(
        lab, "triage", getattr(target, "data-target"), state="", note="Reported.", scope="group"
    )
    assert not outcome.failed and {one["note"] for one in lab.items("/regressions")} == {
        "Reported."
    }


def test_triage_of_a_group_leaves_its_closed_regressions_closed(lab, world):
    world.run(TWO, [SMALL, LARGE])
    lab.client.patch("/regressions/1", json={"state": "fixed"})
    triage_changes.update(lab.service.database, 2, "ignored", None, whole_group=True)
    assert lab.client.get("/regressions/1").json()["state"] == "fixed"


@pytest.mark.parametrize("pattern", ["other: train", "train"])
def test_a_program_is_muted_by_its_name_with_or_without_its_project(lab, world, pattern):
    other = replace(TRAIN, project="/other")
    world.set(TRAIN, 0.01, 0.01)
    world.set(other, 0.01, 0.01, 0.03)
    for case in (TRAIN, other):
        world.run(TWO, [case])
    lab.post("/rules", pattern=pattern, muted=True)
    world.run(VERSIONS[1:3], [other])
    assert lab.items("/regressions") == []


def test_an_unconfirmed_regression_follows_its_check_and_the_filters(lab, world):
    world.measure(world.queue(TWO, [OWN, SINH]))
    background.review_due(lab.service)

    def statuses(**query):
        return [one["status"] for one in lab.items("/regressions/unconfirmed", **query)]

    assert statuses() == ["It is waiting for its check, run 2."] * 2
    world.measure(2)
    assert statuses(op="exponential_")[0].startswith("Its check, run 2, has ended.")
    assert "Its checks have ended" in Shown(lab, "/runs/1").text
    for query, count in [
        ("q=sinh", 1),
        ("q=exponential_", 1),
        ("min_ratio=5", 1),
        ("after=2.5.1", 2),
    ]:
        assert f"{count} unconfirmed regression" in Shown(lab, f"/regressions?{query}").text
    for query in ("state=fixed", "after=2.6.0", "metric=drift", "op=exp"):
        assert "unconfirmed" not in Shown(lab, f"/regressions?{query}").text


def test_own_cases_lead_lists_and_mail_whose_subject_names_the_case(lab, world):
    world.run(TWO, [SINH, SMALL, OWN])
    assert regressed(lab) == ["augment", "sinh", "small_exp"]
    assert lab.items("/mails")[0]["subject"].startswith("[torchtrend] augment is 3.0")
    pair = lab.client.get("/comparisons", params={"baseline": TWO[0], "candidate": TWO[1]}).json()
    assert [one["case"] for one in pair["comparisons"]] == regressed(lab)
    overview = Shown(lab, "/")
    assert "The worst of your own cases is augment" in overview.text
    assert overview.text.index("your own cases▲") < overview.text.index("pointwise▲")
