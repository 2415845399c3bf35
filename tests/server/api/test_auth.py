from dataclasses import replace

import pytest

from torchtrend.limits import MAX_BODY_BYTES
from torchtrend.store import tokens

RULE = {"pattern": "x", "muted": True}
OTHER_SITE = "https://other.example"


@pytest.fixture
def token(lab):
    with lab.service.database.write() as session:
        return tokens.create(session, "ci")


def statuses(lab, **headers):
    """Of a read and of a write."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    write = lab.client.post("/rules", json=RULE, headers=headers)
    return lab.client.get("/rules", headers=headers).status_code, write.status_code


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, (200, 201)),
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, (200, 201)),
        ({"host": "[::1]:8000"}, (200, 201)),
        ({"host": "other.example"}, (403, 403)),
        ({"host": "127.0.0.1.other.example"}, (403, 403)),
        ({"host": "["}, (403, 403)),
        ({"origin": OTHER_SITE}, (403, 403)),
        ({"origin": "http://127.0.0.1:9999"}, (403, 403)),
        ({"origin": "null"}, (403, 403)),
        ({"host": "trend.example", "origin": "https://trend.example"}, (200, 401)),
        ({"x_forwarded_for": "192.0.2.1"}, (200, 401)),
        ({"authorization": "Bearer wrong"}, (401, 401)),
    ],
)
def test_loopback_is_open_but_not_to_other_sites_or_through_a_proxy(lab, headers, expected):
    lab.set(public_url="https://trend.example")
    assert statuses(lab, **headers) == expected


@pytest.mark.parametrize(("private", "reading"), [(False, 200), (True, 401)])
def test_an_exposed_server_wants_a_token_until_it_is_revoked(lab, token, private, reading):
    lab.service = replace(lab.service, exposed=True)
    lab.set(private=private)
    assert statuses(lab) == (reading, 401)
    assert lab.client.get("http://127.0.0.1/metrics").status_code == reading
    assert lab.client.get("http://127.0.0.1/healthz").status_code == 200
    for given in ({"authorization": f"bearer {token}"}, {"cookie": f"torchtrend_token={token}"}):
        assert statuses(lab, **given) == (200, 201)
        assert statuses(lab, **given, origin=OTHER_SITE) == (403, 403)
    with lab.service.database.write() as session:
        tokens.revoke(session, "ci")
    assert statuses(lab, authorization=f"Bearer {token}") == (401, 401)


@pytest.mark.parametrize(
    ("asked", "given"),
    [("/runs/1", "/runs/1"), ("/%3Fq=a%26b", "/?q=a&b"), ("//other.example", "/"), ("/%5Cx", "/")],
)
def test_a_login_leads_back_to_this_site_only(lab, token, asked, given):
    answer = lab.client.post(
        f"http://127.0.0.1/login?next={asked}", data={"token": token}, follow_redirects=False
    )
    assert answer.headers["Location"] == given and "HttpOnly" in answer.headers["Set-Cookie"]


@pytest.mark.parametrize("wrap", [bytes, lambda body: iter([body])], ids=["length", "chunks"])
def test_a_large_body_is_refused(lab, wrap):
    assert lab.client.post("/runs", content=wrap(b" " * (MAX_BODY_BYTES + 1))).status_code == 413


def test_passwords_are_taken_out_of_what_libraries_say(lab):
    lab.set(
        broker_url="redis://:a%40b-long-one@host",
        smtp_url="smtp://me:abc@host",
        token="tt_12345678",
    )
    said = "a@b-long-one a%40b-long-one smtp://me:abc@host tt_12345678 abcdef"
    assert lab.service.settings.redacted(said) == "*** *** smtp://me:***@host *** abcdef"
