"""Webhooks, against a receiver on loopback."""

import json
import re
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from typer.testing import CliRunner

from tests.support.pages import Shown
from tests.support.services import free_port, wait_for
from torchtrend.cli import mail as mail_command
from torchtrend.model.mail import MailContent, MailItem
from torchtrend.model.regressions import Regression
from torchtrend.model.testbeds import Testbed
from torchtrend.server.mail import enqueue, payloads, webhooks
from torchtrend.server.tasks import background
from torchtrend.store import outbox
from torchtrend.store.columns import now

SECRET = "T01/B02/hunter2hunter2"
COMMITS = f"https://github.com/pytorch/pytorch/compare/{'a' * 40}...{'b' * 40}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.headers["Content-Type"] == "application/json"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.got.append((self.path.split("/")[1], body))
        status, words, headers = self.server.answer
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(words.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(lab):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.answer = [], (200, "ok", {})
        server.url = lambda name: f"http://127.0.0.1:{server.server_port}/{name}/{SECRET}"
        lab.set(slack_url=server.url("slack"), public_url="https://trend.example")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def trickling(start=b"HTTP/1.1 "):
    """The address of a receiver that sends `start`, and then a byte now and then, without end."""

    def trickle():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(start)
            while not done.wait(0.02):
                connection.sendall(b" ")

    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/{SECRET}"
        finally:
            done.set()


def regression(case="rows[n=1]", cause="aten::sinh on [8, 8]"):
    named = dict.fromkeys(["workload", "revision", "op", "group", "note", "device"], "x")
    named |= {"id": 7, "kind": "slower", "state": "open", "case": case, "cause": cause, "run": 2}
    named |= {"baseline": "2.8.0", "candidate": "2.9.0", "ratio": 2.0, "low": 1.9, "high": 2.1}
    named |= {"gradual": False, "released": True, "fixed_in": None, "seen": 1, "testbed_id": 1}
    named |= {"details": ["Remedy: use float32"], "commits": COMMITS}
    return Regression(**named, testbed=Testbed("cpu", 1), created_at=now())


def tell(lab, content=None):
    with lab.service.database.write() as session:
        enqueue.post_to_all(session, lab.service.settings, "cpu", content or MailContent("Hello"))
    lab.send_mail()
    return lab.items("/mails")[0]


@pytest.mark.slow
def test_a_runs_news_reaches_mail_and_both_kinds_of_webhook_once(lab, receiver, inbox):
    lab.set(webhook_url=receiver.url("json"))
    lab.cost(step={"2.9.0": 2})
    with inbox.open():
        lab.run("2.8.0", "2.9.0", workloads="step")
        lab.send_mail()
    (_, chat), (_, data) = receiver.got
    (mail,), (found,) = inbox.mails, lab.items("/regressions")
    assert mail["Subject"] == f"[torchtrend] {data['subject']}" and data["subject"] in chat["text"]
    assert data["items"][0]["regression"] == found and found["cause"][:20] in chat["text"]
    assert data["decision"] == lab.client.get("/runs/1").json()["decision"]["sentence"]


def test_both_forms_carry_the_cause_its_details_and_the_commits(lab, receiver):
    lab.set(webhook_url=receiver.url("json"))
    items = [MailItem("new", regression(), others=2)]
    tell(lab, MailContent("Slower", ["Run 1 measured"], items, 3, 1, "Not safe: slower"))
    got = dict(receiver.got)
    assert got["slack"]["text"].splitlines() == [
        "*Slower*",
        "Not safe: slower",
        "Run 1 measured",
        "",
        "*NEW* rows[n=1]",
        "2.00x slower in 2.9.0 than in 2.8.0.",
        "Ratio 2.00 (1.90 to 2.10).",
        "aten::sinh on [8, 8]",
        "Remedy: use float32",
        "With 2 more cases of x.",
        "<https://trend.example/regressions/7|Open the regression> · "
        f"<{COMMITS}|The commits between the two builds>",
        "",
        "<https://trend.example/regressions|And 3 more> · "
        "<https://trend.example/runs/1|Open the run>",
    ]
    ((item,), url) = got["json"]["items"], got["json"]["url"]
    assert (item["url"], url) == tuple(
        f"https://trend.example/{p}" for p in ["regressions/7", "runs/1"]
    )
    why = [item["regression"][name] for name in ("cause", "details", "commits")]
    assert why == ["aten::sinh on [8, 8]", ["Remedy: use float32"], COMMITS]


def test_users_text_can_neither_mention_nor_link(lab, receiver):
    name = "<!channel> <@U1> @here #all <https://evil.example|x>\n[x](y) www.evil.example a@b.cd"
    tell(
        lab,
        MailContent(name, [name], [MailItem("new", regression(name, name), 1, name)], 0, 1, name),
    )
    ours = r"<https://(trend\.example|github\.com)/[\w/.]+\|[\w ]+>"
    text = re.sub(ours, "", receiver.got[0][1]["text"])
    assert not re.search(r"[<>]|[@#]\w|://|\]\(|evil\.ex|www\.e|^\[", text, re.MULTILINE)
    assert text.replace(payloads.ZERO_WIDTH_SPACE, "").count("&lt;@U1&gt; @here #all") == 6


@pytest.mark.parametrize(
    ("status", "words", "state", "said"),
    [
        (204, "", "sent", None),
        (500, f"Cannot POST /slack/{SECRET}", "waiting", "status 500."),
        (429, "rate_limited", "waiting", "status 429 (rate_limited)"),
        (410, "channel_is_archived", "failed", "(channel_is_archived). Check its address in"),
        (404, SECRET, "failed", "status 404."),
        (302, "", "failed", "status 302."),
    ],
)
def test_an_answer_decides_the_state_and_never_shows_the_address(
    lab, receiver, caplog, status, words, state, said
):
    receiver.answer = status, words, {"Location": receiver.url("moved")}
    mail = tell(lab)
    assert (mail["recipient"], mail["state"], len(receiver.got)) == ("Slack webhook 1", state, 1)
    assert said in mail["error"] if said else mail["error"] is None
    page = Shown(lab, "/workers").text
    assert "Set by TORCHTREND_SLACK_URL" in page and "hunter2" not in f"{mail}{page}{caplog.text}"


@pytest.mark.parametrize("lab", ["sqlite", "postgres"], indirect=True)
def test_a_retry_waits_as_long_as_it_was_asked_and_keeps_its_id(lab, receiver, monkeypatch):
    lab.set(slack_url=[], webhook_url=receiver.url("json"))
    receiver.answer = 429, "", {"Retry-After": "120"}
    tell(lab)
    receiver.answer = 200, "", {}
    for seconds, attempts in [(60, 1), (130, 2), (9000, 2)]:
        monkeypatch.setattr(outbox, "now", lambda later=timedelta(seconds=seconds): now() + later)
        lab.send_mail()
        assert len(receiver.got) == attempts
    assert receiver.got[0] == receiver.got[1] and lab.items("/mails")[0]["state"] == "sent"


def test_a_waiting_message_follows_its_address_and_ends_with_it(lab, receiver):
    lab.set(slack_url=[receiver.url("first"), receiver.url("second")])
    with lab.service.database.write() as session:
        enqueue.post_to_all(session, lab.service.settings, "cpu", MailContent("Hello"))
    lab.set(slack_url=[receiver.url("second"), receiver.url("third")])
    lab.send_mail()
    assert [name for name, _ in receiver.got] == ["second"]
    assert [mail["state"] for mail in lab.items("/mails")] == ["sent", "kept"]


def test_a_receiver_that_is_down_holds_up_no_other_and_stays_unnamed(lab, receiver, caplog):
    lab.set(slack_url=[f"http://127.0.0.1:{free_port()}/{SECRET}", receiver.url("up")])
    tell(lab)
    up, down = lab.items("/mails")
    assert (up["state"], down["state"]) == ("sent", "waiting") and "reached" in down["error"]
    stored = b"".join(file.read_bytes() for file in lab.service.settings.home.glob("*.db*"))
    assert "hunter2" not in f"{down}{caplog.text}" and b"hunter2" not in stored


def test_a_slow_webhook_holds_up_neither_the_others_nor_mail(lab, receiver, inbox, monkeypatch):
    def post(*subjects):
        with lab.service.database.write() as session:
            for subject in subjects:
                enqueue.post_to_all(session, lab.service.settings, "cpu", MailContent(subject))

    monkeypatch.setattr(background, "PAUSE_SECONDS", 0.05)
    with trickling() as slow, inbox.open():
        lab.set(slack_url=slow, webhook_url=receiver.url("json"))
        post("first", "second", "third")
        with background.running(lab.service):
            wait_for(lambda: len(receiver.got) == 3, 10)
            post("later")
            wait_for(lambda: len(receiver.got) == len(inbox.mails) == 4, 10)
            held = [mail for mail in lab.items("/mails") if "Slack" in mail["recipient"]]
    assert [body["subject"] for _, body in receiver.got] == ["first", "second", "third", "later"]
    assert [mail["attempts"] for mail in reversed(held)] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("start", "state", "said"),
    [
        (b"HTTP/1.1 ", "waiting", "did not answer in time"),
        (b"HTTP/1.1 200 OK\r\nX-Slow:", "sent", ""),
        (b"HTTP/1.1 404 No\r\nContent-Length: 9999\r\n\r\n", "failed", "status 404"),
    ],
    ids=["status", "headers", "body"],
)
def test_an_answer_that_trickles_is_cut_off(lab, monkeypatch, start, state, said):
    monkeypatch.setattr(webhooks, "ANSWER_SECONDS", 1.5)  # the start must arrive within it
    with trickling(start) as slow:
        lab.set(slack_url=slow)
        sender = threading.Thread(target=tell, args=[lab], daemon=True)
        sender.start()
        sender.join(30)
        mail = lab.items("/mails")[0]
    assert mail["state"] == state and said in (mail["error"] or "")


def test_the_command_does_not_let_a_slow_webhook_go_first(lab, receiver, monkeypatch):
    monkeypatch.setattr(mail_command, "_service", lambda: lab.service)
    with trickling() as slow:
        lab.set(slack_url=[slow, receiver.url("fast")])
        command = threading.Thread(target=CliRunner().invoke, args=[mail_command.app, ["test"]])
        command.start()
        wait_for(lambda: receiver.got, 5)
    command.join()


def test_the_certificate_is_checked(lab, receiver, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    accept = receiver.get_request
    receiver.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), None)
    lab.set(slack_url=receiver.url("slack").replace("http:", "https:"))
    assert "not trusted" in tell(lab)["error"]
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert tell(lab)["state"] == "sent"


def test_the_command_tests_every_webhook_and_retries_a_failed_message(lab, receiver, monkeypatch):
    def run(*words):
        return CliRunner().invoke(mail_command.app, words)

    monkeypatch.setattr(mail_command, "_service", lambda: lab.service)
    lab.set(webhook_url=receiver.url("json"))
    receiver.answer = 404, "", {}
    assert str(run("test").exception).count("answered with status 404") == 2
    receiver.answer = 200, "ok", {}
    assert run("retry", "2").output == "Mail 2 has been sent to JSON webhook 1.\n"
    assert run("test").output.startswith("Slack webhook 1 has taken a message.\n")
