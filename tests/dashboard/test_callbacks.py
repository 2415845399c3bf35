"""Requests to Dash's routes that no page of ours would send."""

import copy
import json

import pytest
from fastapi.testclient import TestClient

from torchtrend.dashboard import drawing
from torchtrend.dashboard.app import create_dashboard
from torchtrend.server.api.app import create_app
from torchtrend.server.service import Service
from torchtrend.store.database import open_database

CALLBACKS = "/_dash-update-component"
WRONG = [None, "http://[", []]


@pytest.fixture(scope="module")
def client(tmp_path_factory, scripted_index):
    settings = scripted_index.settings(tmp_path_factory.mktemp("callbacks"))
    app = create_app(Service(settings, open_database(settings)), create_dashboard())
    return TestClient(app, base_url="http://127.0.0.1")


def prop(name, value=None):
    id, _, property = name.partition(".")
    return {"id": id, "property": property, "value": value}


def draw():
    outputs = ["state.data", "login.hidden", "logout.hidden"]
    outputs += (f"slot{n}.children" for n in range(drawing.SLOTS))
    before = {"href": "", "stamp": None, "fingerprints": [""] * drawing.SLOTS}
    return {
        "output": f"..{'...'.join(outputs)}..",
        "outputs": list(map(prop, outputs)),
        "inputs": [prop("address.href", "/none"), prop("counts.data", {"a": 1}), prop("tick.data")],
        "state": [prop("state.data", before)],
        "changedPropIds": ["address.href"],
    }


def press(action="cancel", target="1", **fields):
    typed = [
        {"id": {"form": action, "field": name}, "property": "value", "value": value}
        for name, value in fields.items()
    ]
    return {
        "output": "outcome.data",
        "outputs": prop("outcome.data"),
        "inputs": [prop("press.data", {"action": action, "target": target, "at": 1})],
        "state": [typed],
    }


def suggest():
    return {
        "output": "suggestions.children",
        "outputs": prop("suggestions.children"),
        "inputs": [prop("search.value", "")],
        "state": [prop("address.href", "/")],
    }


def mutations(value):
    """Yield copies with one part wrong or missing. Only a list's first two items are changed."""
    yield from WRONG
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value[:2])):
            for wrong in mutations(value[key]):
                (changed := copy.copy(value))[key] = wrong
                yield changed
            del (changed := copy.copy(value))[key]
            yield changed


def post(client, body):
    text = json.dumps(body)
    return client.post(CALLBACKS, content=text, headers={"Content-Type": "application/json"})


@pytest.mark.parametrize("body", [draw(), press("triage", "1/a/1", state="", note=""), suggest()])
def test_a_malformed_callback_never_gets_a_500(client, body):
    assert post(client, body).status_code == 200
    answers = [(post(client, mutant).status_code, mutant) for mutant in mutations(body)]
    assert [answer for answer in answers if answer[0] not in (200, 204, 400)] == []


@pytest.mark.parametrize("body", [{}, press("no_such"), press("cancel", "x"), press("start")])
def test_it_is_told_to_reload_the_page(client, body):
    answer = post(client, body)
    assert answer.status_code == 400 and "Reload" in answer.text


def test_a_fault_of_ours_is_still_a_500(client, monkeypatch):
    monkeypatch.setattr(drawing, "draw", lambda *_: {}["bug"])
    assert post(client, draw()).status_code == 500


def test_a_script_that_dash_does_not_have_is_not_found(client):
    assert client.get("/_dash-component-suites/none/none.js").status_code == 404


def test_a_refused_button_does_not_repeat_a_long_input(client):
    answer = post(client, press("rule", "", pattern="a", percent="x" * 500_000))
    assert "not a number" in answer.text and len(answer.content) < 5000
