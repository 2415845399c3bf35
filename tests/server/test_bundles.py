"""Runs that go from one database to another in a bundle."""

import json
import lzma
import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.lab import Lab
from tests.support.pages import Shown
from tests.support.ragged import BUILT_IN, OWN, TRAIN, VERSIONS, World
from torchtrend.bundles import exporting, packing
from torchtrend.bundles.contents import Bundle
from torchtrend.errors import UsageError
from torchtrend.limits import MAX_BUNDLE_BYTES
from torchtrend.model.builds import BuildSettings
from torchtrend.model.commits import Branch, Commit
from torchtrend.model.programs import Program
from torchtrend.store import jobs

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def node(lab, tmp_path):
    """Another database, on SQLite, where the runs are measured."""
    changes = {"home": tmp_path / "node", "database_url": None}
    return Lab(lab.service.settings.model_copy(update=changes))


@pytest.fixture
def slowdown(node):
    world = World(node, noises=(0.004,))
    world.set(OWN, 0.01, 0.03, 0.03)
    world.run(VERSIONS[:2], [OWN])
    return world


def export(lab, *run_ids):
    return packing.pack(exporting.gather(lab.service.database, lab.service.settings, run_ids))


def send(lab, packed):
    return lab.client.post("/bundles", content=packed)


def edited(packed, old, new):
    lines = lzma.decompress(packed)
    assert old in lines
    return lzma.compress(lines.replace(old, new), preset=0)


def everything(lab, cases):
    paths = ["/testbeds", "/regressions", "/regressions/unconfirmed", "/findings"]
    paths += [f"/trends?case={case.name}" for case in cases]
    paths += [f"/regressions/{regression['id']}" for regression in lab.items("/regressions")]
    for run in lab.items("/runs"):
        paths += [f"/runs/{run['id']}{end}" for end in ("", "/samples.csv", "/jobs", "/locks")]
    return {
        path: re.sub('"imported":true', '"imported":false', lab.client.get(path).text)
        for path in paths
    }


@pytest.mark.parametrize("lab", ["sqlite", "postgres"], indirect=True)
def test_a_ragged_history_arrives_whole_and_a_second_import_changes_nothing(lab, node, inbox):
    world = World(node, seed=3)
    for _ in range(5):
        world.step()
    assert node.items("/regressions")
    first = send(lab, packed := export(node))
    assert first.status_code == 201 and everything(lab, world.cases) == everything(
        node, world.cases
    )
    for database in (lab, node):
        again = send(database, packed)
        assert (again.status_code, again.json()["known"]) == (200, first.json()["runs"])
    lab.settle()
    assert everything(lab, world.cases) == everything(node, world.cases)
    assert lab.items("/mails") == [] and "Imported from a bundle" in Shown(lab, "/runs").text


def test_a_run_brings_its_checks_and_gets_new_ids_and_triage_here_stays(lab, node, slowdown):
    slowdown.run(VERSIONS[1:3], [OWN])
    World(lab).run(VERSIONS[:2], BUILT_IN[:1], local=True)
    answer = send(lab, packed := export(node, 1)).json()
    assert answer["message"] == "Added runs 2 and 3, with 1 regression."
    assert (lab.items("/runs")[0]["confirms"], lab.items("/regressions")[0]["run"]) == (2, 3)
    lab.client.patch("/regressions/1", json={"state": "ignored"})
    assert send(lab, packed).json()["message"] == "Nothing was added. Already here: runs 2 and 3."
    assert send(lab, export(node)).json()["runs"] == [4]
    assert [regression["state"] for regression in lab.items("/regressions")] == ["ignored"]


def test_a_later_bundle_brings_a_fix(lab, node):
    world = World(node, noises=(0.004,))
    world.set(OWN, 0.01, 0.03, 0.01)
    for versions in (VERSIONS[:2], VERSIONS[1:3]):
        world.run(versions, [OWN])
        send(lab, export(node))
    regression = lab.client.get("/regressions/1").json()
    assert (regression["state"], regression["fixed_in"]) == ("fixed", VERSIONS[2])
    assert [event["what"] for event in regression["history"]] == ["opened", "fixed"]


def test_a_later_bundle_brings_what_the_checks_left_unconfirmed(lab, node):
    world = World(node, noises=(0.004,))
    world.set(OWN, 0.01, 0.03)
    world.measure(world.queue(VERSIONS[:2], [OWN]))
    send(lab, export(node))
    world.set(OWN, None, None)
    world.settle()
    send(lab, export(node))
    assert len(lab.items("/regressions/unconfirmed")) == 1


def test_a_slowdown_that_is_tracked_in_another_range_is_not_added_twice(lab, node, slowdown):
    world = World(lab, noises=(0.004,))
    world.set(OWN, 0.01, 0.03, 0.03)
    world.run([VERSIONS[0], VERSIONS[2]], [OWN])
    assert send(lab, export(node)).json()["regressions"] == 0


def test_an_old_run_does_not_replace_the_figures_of_newer_code(lab, node, slowdown):
    world, mended = World(lab, noises=(0.004,)), replace(OWN, revision="2")
    world.set(mended, 0.01, 0.01)
    world.run(VERSIONS[:2], [mended], local=True)
    send(lab, export(node))
    pair = lab.client.get("/comparisons", params={"baseline": "2.5.1", "candidate": "2.6.0"}).json()
    assert (pair["runs"], pair["outdated"], pair["decision"]["answer"]) == ([1], [], "safe")


def test_a_secret_that_an_old_release_stored_stays_behind(node):
    command = "python", "train.py", "--password", "correct-horse"
    case = replace(TRAIN, program=Program(command), description=" ".join(command))
    with_it = replace(OWN, params={"login": "correct-horse"})
    World(node).run(VERSIONS[:2], [case, with_it], local=True)
    with node.service.database.write() as session:
        jobs.of_run(session, 1)[0].log = "correct-horse is wrong for https://me:staple99@index"
    lines = lzma.decompress(export(node))
    assert b"--password" in lines and b"correct-horse" not in lines and b"staple99" not in lines


@pytest.mark.parametrize("password", ["torchtrend", "finished", "memory_growth"])
def test_a_weak_password_leaves_names_whole(node, monkeypatch, password):
    monkeypatch.setenv("POSTGRES_PASSWORD", password)
    World(node).run(VERSIONS[:2], BUILT_IN[:1], local=True)
    (job,) = packing.unpack(export(node)).runs[0].jobs
    assert (job.state, job.cases) == ("finished", BUILT_IN[:1])


def test_a_run_that_has_not_ended_is_not_exported(node, slowdown):
    queued = slowdown.queue(VERSIONS[:2], [OWN])
    assert [run.id for run in packing.unpack(export(node)).runs] == [1, 2]
    with pytest.raises(UsageError, match="Run 3 has not ended"):
        export(node, queued)


def test_a_bad_bundle_is_refused_whole_with_the_reason(lab, node, slowdown, monkeypatch):
    packed = export(node)
    for content, reason in [
        (b"", "is empty"),
        (b"case,ratio\n", "not a bundle"),
        (lzma.compress(b"{}"), "not a bundle"),
        *((packed[:end], "cut short") for end in (3, 100, -1)),
        (packed[:200] + bytes(20) + packed[220:], "is damaged"),
        (packed + packed, "goes on after"),
        (edited(packed, b'"format":1', b'"format":2'), "newer format, 2"),
        (edited(packed, b'"state":"finished"', b'"state":"queued"'), "damaged at runs.0.state"),
        (edited(packed, b'"threads":1,"budget', b'"threads":0,"budget'), "threads must be"),
        (edited(packed, b'"commits":null', b'"commits":"javascript:1"'), "do not fit"),
        (edited(packed, b'"confirms_id":1', b'"confirms_id":7'), "do not fit"),
        (edited(packed, b'"2.6.0","interpreter"', b'"6.6.6","interpreter"'), "do not fit"),
    ]:
        answer = send(lab, content)
        assert answer.status_code == 422 and reason in answer.json()["detail"], reason
    assert "--data-binary" in lab.client.post("/bundles", files={"file": packed}).text
    monkeypatch.setattr(packing, "MAX_UNPACKED_BUNDLE_BYTES", 1000)
    assert "too large" in send(lab, packed).text
    too_long = {"Content-Length": str(MAX_BUNDLE_BYTES + 1)}
    assert lab.client.post("/bundles", content=packed, headers=too_long).status_code == 413
    assert lab.items("/runs") == lab.items("/testbeds") == []


def test_a_bundle_cannot_add_a_package_to_what_a_worker_will_run(lab, node, slowdown):
    bundle = packing.unpack(export(node, 1))
    commit = Commit("a" * 40, "", "", (), 1, Branch("acme", "main"))
    old, new = bundle.runs[0].builds
    settings = BuildSettings(packages=("other",), ref="main", commit=commit.sha)
    run = replace(bundle.runs[0], builds=[old, replace(new, commit=commit, settings=settings)])
    assert "do not fit" in send(lab, packing.pack(Bundle(runs=[run]))).text


def test_a_bundle_needs_the_right_to_write(lab, node, slowdown):
    lab.set(private=False)
    headers = {"X-Forwarded-For": "192.0.2.1"}
    assert lab.client.post("/bundles", content=export(node), headers=headers).status_code == 401


@pytest.mark.parametrize("format", range(1, packing.FORMAT + 1))
def test_a_bundle_of_each_format_opens_whole(lab, format):
    packed = (RELEASED / f"format-{format}.bundle").read_bytes()
    written = json.loads(lzma.decompress(packed).splitlines()[1])
    assert len(send(lab, packed).json()["runs"]) == len(written["runs"])
    assert len(lab.items("/regressions")) == len(written["regressions"]) > 0
    for id, run in enumerate(written["runs"], 1):
        report = lab.client.get(f"/runs/{id}").json()
        for part in ("comparisons", "measurements"):
            assert len(report[part]) == sum(len(job[part]) for job in run["jobs"])
