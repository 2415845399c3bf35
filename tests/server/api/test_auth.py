from dataclasses import replace
from uuid import uuid4

import pytest
from fastapi.testclient import TestClient

from torchtrend.dashboard.app import create_dashboard
from torchtrend.limits import MAX_BODY_BYTES
from torchtrend.server.api.app import create_app
from torchtrend.store import tokens

RULE = {"pattern": "x", "muted": True}
OTHER_SITE = "https://other.example"
PROXIED = {"x-forwarded-for": "192.0.2.1"}


@pytest.fixture
def token(lab):
    with lab.service.database.write() as session:
        return tokens.create(session, "ci")


def statuses(lab, **headers):
    """Of a read and of a write."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    write = lab.client.post("/rules", json=RULE | {"note": str(uuid4())}, headers=headers)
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
        ({"host": "trend.example", "origin": "https://trend.example"}, (401, 401)),
        ({"x_forwarded_for": "192.0.2.1"}, (401, 401)),
        ({"x_forwarded_host": "trend.example"}, (401, 401)),
        ({"via": "1.1 proxy"}, (401, 401)),
        ({"authorization": "Bearer wrong"}, (401, 401)),
    ],
)
def test_loopback_is_open_but_not_to_other_sites_or_through_a_proxy(lab, headers, expected):
    lab.set(public_url="https://trend.example")
    assert statuses(lab, **headers) == expected


@pytest.mark.parametrize(("private", "reading"), [(None, 401), (False, 200), (True, 401)])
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
    ("private", "here", "elsewhere"),
    [
        (None, (200, 201), (401, 401)),
        (False, (200, 201), (200, 401)),
        (True, (401, 401), (401, 401)),
    ],
)
def test_the_setting_says_who_reads_without_a_token(lab, private, here, elsewhere):
    lab.set(private=private)
    assert (statuses(lab), statuses(lab, **PROXIED)) == (here, elsewhere)


@pytest.mark.parametrize(
    "arrival", [{"client": ("192.0.2.1", 5000)}, {"http_version": "1.0"}], ids=["client", "nginx"]
)
def test_a_request_from_elsewhere_is_known_without_any_header(lab, arrival):
    async def app(scope, receive, send):
        await lab.client.app(scope | arrival, receive, send)

    assert TestClient(app, base_url="http://127.0.0.1").get("/api/v1/rules").status_code == 401


def test_every_way_in_wants_a_token_from_elsewhere_even_for_a_cached_answer(lab):
    app = create_app(lab.service, create_dashboard())
    client = TestClient(app, base_url="http://127.0.0.1")
    assert client.get("/api/v1/runs").status_code == 200
    routes = set(app.openapi()["paths"]) - {"/healthz"}
    pages = {"/", "/runs/1", "/_dash-layout", "/_dash-update-component", "/docs", "/openapi.json"}
    for path in routes | pages | {"/unsubscribe/x/_dash-layout", "/api/v1/runs/1/facts"}:
        for method in ("GET", "HEAD", "POST"):
            assert client.request(method, path, headers=PROXIED).status_code == 401, path
    for path, status in {"/healthz": 200, "/login": 200, "/unsubscribe/unknown": 404}.items():
        assert client.get(path, headers=PROXIED).status_code == status


def test_a_proxy_may_not_keep_an_answer_for_others(lab, token):
    for _ in ("computed", "cached"):
        answer = lab.client.get("/runs", headers=PROXIED | {"cookie": f"torchtrend_token={token}"})
        assert answer.headers["Cache-Control"] == "private"


@pytest.mark.parametrize(
    "link",
    ["/regressions/7", "/runs/1/", "/trend?case=rows%5Bn%3D1%2Cm%3Da%26b%5D&metric=a+b&next=/x"],
)
def test_a_link_leads_through_the_login_to_its_page(lab, token, link):
    browser = TestClient(lab.client.app, base_url="http://127.0.0.1")
    browser.headers.update(PROXIED | {"accept": "text/html"})
    form = browser.get(link)
    assert "docker compose exec server torchtrend token create" in form.text
    assert browser.post(form.url, data={"token": "mistyped"}).url == form.url
    assert browser.post(form.url, data={"token": token}).url == f"http://127.0.0.1{link}"


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ("/runs/1", "/runs/1"),
        ("/%3Fq=a%26b", "/?q=a&b"),
        ("//other.example", "/"),
        ("/.//other.example", "/"),
        ("/%09/other.example", "/"),
        ("https://other.example", "/"),
        ("/%5Cx", "/"),
    ],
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
