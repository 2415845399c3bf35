"""The shipped reference beside a team's own results. Here it is a small one, made up."""

from concurrent.futures import Future
from dataclasses import replace

import pytest

from scripts.reference.pack import slim
from tests.support.lab import Lab
from tests.support.pages import Shown, walk
from tests.support.ragged import VERSIONS, World
from torchtrend.bundles import exporting, packing, reference
from torchtrend.catalog import select
from torchtrend.dashboard import actions
from torchtrend.dashboard.forms import ButtonPress
from torchtrend.errors import TorchtrendError

FIRST = reference.IDS_FROM + 1
BANNER = "The shipped reference. It was measured on 20"


@pytest.fixture
def case(lab):
    return select(lab.service.catalog, ["known_sinh"], "cpu")[0]


@pytest.fixture
def packed(lab, case, tmp_path):
    maker = Lab(lab.service.settings.model_copy(update={"home": tmp_path / "maker"}))
    world = World(maker, noises=(0.004,))
    world.set(case, 0.01, 0.01, 0.01, 0.01, 0.03)
    world.run(VERSIONS, [case])
    return packing.pack(slim(exporting.gather(maker.service.database, maker.service.settings, [])))


@pytest.fixture(autouse=True)
def shipped(lab, packed, tmp_path):
    opened = Future()
    opened.set_result(reference.open_reference(tmp_path / "reference", packed))
    lab.service = lab.client.app.state.service = replace(lab.service, reference=opened)


def test_a_new_server_shows_it_on_every_page_of_history_and_says_what_it_is(lab, case):
    paths = ["/", "/compare", "/findings", "/trend", f"/trend?case={case.name}", "/trend?op=sinh"]
    paths += [f"/regressions?testbed={FIRST}", f"/regressions/{FIRST}", f"/runs/{FIRST}"]
    for path in paths:
        assert Shown(lab, path).text.startswith(BANNER), path
    assert len(Shown(lab, "/").head("Heat map")) == len(VERSIONS)
    for path in ("/", f"/regressions?testbed={FIRST}"):
        assert "Slowdowns were checked from 20 %" in Shown(lab, path).text
    for end in ("/report.md", "/comparisons.csv", f"/reproducer.py?case={case.name}"):
        assert "the shipped reference of 20" in lab.client.get(f"/runs/{FIRST + 1}{end}").text
    (testbed,) = lab.items("/testbeds")
    assert testbed["reference"] and testbed["builds"] == VERSIONS and testbed["testbed"]["shipped"]
    assert [trend["testbed_id"] for trend in lab.items("/trends", op="sinh")] == [FIRST]
    assert [one["id"] for one in lab.items("/regressions", testbed=FIRST)] == [FIRST]


def test_it_is_not_among_the_teams_runs_regressions_or_mail_and_cannot_be_changed(lab, packed):
    assert "This is the shipped reference" in lab.client.post("/bundles", content=packed).text
    lab.settle()
    assert lab.items("/runs") == lab.items("/regressions") == lab.items("/mails") == []
    pair = {"baseline": "2.8.0", "candidate": "2.10.0"}
    assert lab.client.get("/comparisons", params=pair).status_code == 404
    assert lab.client.get("/comparisons", params=pair | {"testbed": FIRST}).is_success
    for path in ("/runs", "/regressions", "/workers"):
        assert BANNER not in Shown(lab, path).text
    assert f"/regressions?testbed={FIRST}" in Shown(lab, "/regressions").links
    for answer in [
        lab.client.patch(f"/regressions/{FIRST}", json={"state": "ignored"}),
        lab.client.post(f"/regressions/{FIRST}/remedies"),
        lab.client.post(f"/runs/{FIRST}/cancel"),
    ]:
        assert answer.status_code == 422 and "cannot be changed" in answer.text


def test_the_teams_results_come_first_even_from_the_same_machine(lab, case):
    world = World(lab, noises=(0.004,))
    world.set(case, 0.01, 0.01)
    assert world.run(VERSIONS[:2], [case]) == 1
    assert [testbed["reference"] for testbed in lab.items("/testbeds")] == [False, True]
    (trend,) = lab.items("/trends", case=case.name)
    assert (trend["testbed_id"], len(trend["points"])) == (1, 2)
    for path in ("/", "/compare", "/regressions", f"/trend?case={case.name}"):
        assert BANNER not in Shown(lab, path).text
    assert Shown(lab, "/", testbed=FIRST).text.startswith(BANNER)


@pytest.mark.parametrize("path", ["/trend?op=sinh", f"/regressions/{FIRST}"])
def test_one_button_measures_a_case_here(lab, case, path):
    nodes = walk(Shown(lab, path).panels)
    (button,) = (vars(node) for node in nodes if hasattr(node, "data-action"))
    press = ButtonPress(lab.service, button["data-target"], {})
    assert actions.perform(button["data-action"], press).href == "/runs/1"
    (run,) = lab.items("/runs")
    assert [build["name"] for build in run["builds"]] == VERSIONS[-2:]
    assert run["workloads"] == [case.name] and run["testbed"] is None
    assert "Your run 1 is queued" in Shown(lab, "/").text


def test_its_database_is_made_once_and_a_new_bundle_replaces_it(packed, tmp_path):
    def file_of(content):
        database = reference.open_reference(tmp_path / "other", content)
        (file,) = (tmp_path / "other").glob("*.db")
        assert database.url.database == str(file)
        return file, file.stat().st_ino

    assert (first := file_of(packed)) == file_of(packed)
    assert file_of(packing.pack(packing.unpack(packed), preset=0))[0] != first[0]


def test_a_bundle_that_cannot_be_imported_gives_its_reason_and_leaves_no_database(packed, tmp_path):
    with pytest.raises(TorchtrendError, match="cut short"):
        reference.open_reference(tmp_path / "other", packed[:-9])
    assert not list((tmp_path / "other").glob("[!d]*.db"))
