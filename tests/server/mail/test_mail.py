"""Mail, against a real SMTP server."""

from datetime import timedelta

import pytest
import trustme
from sqlalchemy import select, update

from tests.released.fixtures import of_each_release, restore
from tests.support.lab import Lab
from tests.support.mail import LOGIN_IN_A_URL, Inbox
from torchtrend.errors import UsageError
from torchtrend.model.builds import Build
from torchtrend.model.decisions import Decision, Harm
from torchtrend.model.mail import MailContent, MailItem
from torchtrend.model.options import Options
from torchtrend.model.regressions import Regression
from torchtrend.model.testbeds import Testbed
from torchtrend.server.mail import compose, enqueue, render, send, smtp
from torchtrend.server.services import alerts
from torchtrend.server.tasks import stalls
from torchtrend.store import outbox, workers
from torchtrend.store.columns import now
from torchtrend.store.tables import MailRow, RunRow


def post(lab, *recipients, subject="Hello"):
    with lab.service.database.write() as session:
        for recipient in recipients:
            enqueue.post(session, lab.service.settings, recipient, MailContent(subject))


def states(lab):
    return [mail["state"] for mail in reversed(lab.items("/mails"))]


def test_each_recipient_gets_one_digest_of_what_they_asked_for(lab, inbox, page):
    lab.set(public_url="https://trend.example/", mail_from="Trend <trend@example.com>")
    lab.cost(rows={"2.9.0": 1.5}, step={"2.9.0": 3})
    lab.post("/subscriptions", email="Team@example.com", pattern="step")
    lab.post("/subscriptions", email="rows@example.com", pattern="ro*tall*")
    lab.post("/subscriptions", email="large@example.com", min_change=1)
    lab.post("/subscriptions", email="gpu@example.com", device="cuda")
    with inbox.open():
        lab.run("2.8.0", "2.9.0")
    assert {mail["To"]: mail["Subject"] for mail in inbox.mails} == {
        "team@example.com": "[torchtrend] step is 3.00x slower in torch 2.9.0 (3 new)",
        "rows@example.com": "[torchtrend] rows[shape=<b>tall</b>] is 1.50x slower in torch 2.9.0",
        "large@example.com": "[torchtrend] step is 3.00x slower in torch 2.9.0",
    }
    assert len(inbox.mails) == 3 and inbox.mails[0]["From"] == "Trend <trend@example.com>"
    text, html, picture = (part for part in inbox.mails[0].walk() if not part.is_multipart())
    for body in (text.get_content(), html.get_content()):
        wanted = ["3.00 (3.00 to 3.00)", "2.8.0", str(lab.testbed), "aten::sort on [8, 8]"]
        assert all(words in body for words in [*wanted, "https://trend.example/regressions/"])
    assert f"cid:{picture['Content-ID'].strip('<>')}" in html.get_content()
    page.set_content(lab.client.get("/mails/2/html").text)
    assert page.locator("img").evaluate("image => image.naturalWidth") > 0
    assert page.get_by_role("link", name="rows[shape=<b>tall</b>]").count() == 1


def test_two_hundred_regressions_make_a_short_mail_with_the_worst_first():
    alike = dict.fromkeys(Regression.__dataclass_fields__) | {"kind": "slower", "candidate": "2.9"}
    alike |= {"gradual": False, "details": [], "used_by": []}
    news = [
        MailItem("new", Regression(**alike | {"case": f"c{n}", "group": n // 2, "ratio": 2 + n}))
        for n in range(200)
    ]
    run = RunRow(id=1, builds=[Build("2.9")], options=Options())
    decision = Decision(answer="not_safe", baseline="2.8", candidate="2.9", cases=200)
    digest = compose.Digest(run, decision, [])
    content = digest.content(news, [])
    assert content.subject == "c199 is 201x slower in torch 2.9 (200 new)"
    assert ([item.others for item in content.items], content.left_out) == ([1] * 10, 180)
    assert len(render.as_text(content, "http://127.0.0.1").splitlines()) < 80
    news.append(MailItem("new", Regression(**alike | {"kind": "peak_memory", "group": "peak"})))
    assert digest.content(news, []).items[-1] == news[-1]  # the only one of its kind


@pytest.mark.slow
def test_a_regression_that_is_already_fixed_neither_leads_the_subject_nor_counts_as_new(lab):
    lab.cost(rows={"2.9.0": 9}, step={"2.9.0": 2, "2.9.1": 2})
    lab.post("/subscriptions", email="all@example.com")
    lab.post("/subscriptions", email="rows@example.com", pattern="rows*wide*")
    lab.run("2.8.0", "2.9.0", "2.9.1")
    assert {mail["subject"].removeprefix("[torchtrend] ") for mail in lab.items("/mails")} == {
        "step is 2.00x slower in torch 2.9.0 (1 new, 2 already fixed)",
        "rows[shape=wide] is 9.00x slower in torch 2.9.0, fixed in 2.9.1",
    }
    mail = next(mail for mail in lab.items("/mails") if "rows[" in mail["subject"])
    for body in (mail["text"], lab.client.get(f"/mails/{mail['id']}/html").text):
        assert "ALREADY FIXED" in body and "NEW" not in body


@pytest.mark.parametrize("name", ["a\r\nBcc: x@example.com", "=?utf-8?q?a=0ABcc:_x?=", "é" * 999])
def test_a_name_stays_text_in_the_subject(lab, inbox, name):
    post(lab, "a@example.com", subject=name)
    with inbox.open():
        lab.send_mail()
    assert inbox.mails[0]["Bcc"] is None and "\n" not in inbox.mails[0]["Subject"]
    assert inbox.mails[0]["Subject"].startswith(f"[torchtrend] {name[0]}")


@pytest.mark.slow
@pytest.mark.parametrize("lab", ["sqlite", "postgres"], indirect=True)
def test_a_mail_outlasts_an_hour_without_a_server_and_keeps_its_id(lab, inbox, monkeypatch):
    clock = [now() + timedelta(seconds=60)]
    for module in (outbox, send):
        monkeypatch.setattr(module, "now", lambda: clock[0])

    def wait(minutes):
        for _ in range(minutes):
            lab.send_mail()
            clock[0] += timedelta(minutes=1)

    post(lab, "a@example.com")
    wait(60)
    (mail,) = lab.items("/mails")
    assert mail["state"] == "waiting" and 5 < mail["attempts"] < 15 and "refused" in mail["error"]
    with inbox.open():
        inbox.after_data = "451 Try later"
        wait(10)
        inbox.after_data = "250 OK"
        wait(30)
    assert inbox.seen_ids == [mail["message_id"]] * 2 and states(lab) == ["sent"]


def test_a_mail_whose_sender_died_is_sent_by_the_next(lab, inbox):
    post(lab, "a@example.com")
    with lab.service.database.write() as session:
        assert outbox.claim(session, 1, seconds=-1)
    with inbox.open():
        lab.send_mail()
    assert states(lab) == ["sent"]


@of_each_release("database")
def test_the_mail_that_a_release_left_waiting_is_sent(
    released, tmp_path, scripted_index, team_folder
):
    inbox = Inbox()
    settings = scripted_index.settings(tmp_path, workloads=[team_folder], smtp_url=inbox.url)
    restore(settings, released["tables"])
    lab = Lab(settings)
    waiting = {"state": "waiting", "recipient": "a@example.com", "subscriptions": None}
    with lab.service.database.write() as session:
        session.execute(update(MailRow).values(**waiting, webhook=None, next_attempt_at=now()))
        contents = session.scalars(select(MailRow.content).order_by(MailRow.id)).all()
    with inbox.open():
        lab.send_mail()
    assert contents[0].items and states(lab) == ["sent"] * len(contents)
    for content, mail in zip(contents, inbox.mails, strict=True):
        text = mail.get_body("plain").get_content()
        assert all(item.regression.case in text for item in content.items)


def test_a_case_that_the_decision_names_stays_text():
    name = "rows[shape=<b>tall</b>]"
    facts = {"baseline": "2.8", "candidate": "2.9", "cases": 1, "only_case": name}
    decision = Decision(answer="not_safe", harms=[Harm("broken", 1, None)], **facts)
    run = RunRow(id=1, builds=[Build("2.9")], options=Options())
    content = compose.Digest(run, decision, ["A job failed."]).content([], [])
    assert content.decision == f"Not safe: From 2.8 to 2.9, {name} newly fails."
    assert "rows[shape=&lt;b&gt;tall&lt;/b&gt;] newly" in render.as_html(content, "")


def test_a_refused_address_holds_up_no_other(lab, inbox):
    inbox.answers = {"gone@example.com": "550 No such user", "full@example.com": "452 Full"}
    post(lab, "gone@example.com", "full@example.com", "fine@example.com")
    with inbox.open():
        lab.send_mail()
    assert states(lab) == ["failed", "waiting", "sent"]


@pytest.mark.parametrize(
    ("step", "answer", "state"),
    [
        ("after_sender", "553 Not your address", "failed"),
        ("after_sender", "451 Try later", "waiting"),
        ("after_sender", "530 Log in first", "waiting"),
        ("after_data", "554 Looks like spam", "failed"),
        ("after_data", "452 Disk full", "waiting"),
    ],
)
def test_a_permanent_refusal_is_told_from_a_passing_one(lab, inbox, step, answer, state):
    setattr(inbox, step, answer)
    post(lab, "a@example.com")
    with inbox.open():
        lab.send_mail()
    assert states(lab) == [state] and answer in lab.items("/mails")[0]["error"]


def test_a_failed_mail_can_be_sent_again_and_a_sent_one_cannot(lab, inbox):
    post(lab, "a@example.com")
    with inbox.open():
        inbox.after_sender = "553 Not your address"
        lab.send_mail()
        inbox.after_sender = "250 OK"
        send.send_again(lab.service, 1)
    assert states(lab) == ["sent"]
    with pytest.raises(UsageError, match="Mail 1 is sent"):
        send.send_again(lab.service, 1)


def test_a_server_that_is_slow_to_confirm_is_waited_for(lab, inbox, monkeypatch):
    connect = smtp.connect

    def impatient(settings):
        (connection := connect(settings)).sock.settimeout(0.1)
        return connection

    monkeypatch.setattr(smtp, "connect", impatient)
    inbox.seconds_to_confirm = 0.3
    post(lab, "a@example.com")
    with inbox.open():
        lab.send_mail()
    assert states(lab) == ["sent"] and len(inbox.mails) == 1


def test_a_waiting_mail_ends_with_the_subscription_that_asked_for_it(lab, inbox):
    lab.post("/subscriptions", email="gone@example.com")
    lab.post("/subscriptions", email="gone@example.com", device="cuda")
    for pattern in ("rows", "step"):
        lab.post("/subscriptions", email="stays@example.com", pattern=pattern)
    with lab.service.database.write() as session:
        enqueue.post_to_all(session, lab.service.settings, "cpu", MailContent("Hello"))
    for id in (1, 3):
        lab.client.delete(f"/subscriptions/{id}")
    assert states(lab) == ["waiting", "kept", "waiting"]
    lab.set(alert_to="")
    with inbox.open():
        lab.send_mail()
    assert states(lab) == ["kept", "kept", "sent"] and len(inbox.mails) == 1


def test_one_click_is_offered_over_https_only_and_needs_no_login(lab, inbox):
    with inbox.open():
        for address in ("http://trend.example", "https://trend.example"):
            lab.set(public_url=address, private=True)
            post(lab, "team@example.com")
            lab.send_mail()
    offered = [mail["List-Unsubscribe-Post"] for mail in inbox.mails]
    assert offered == [None, "List-Unsubscribe=One-Click"]
    link, form = inbox.mails[1]["List-Unsubscribe"].strip("<>"), {"List-Unsubscribe": "One-Click"}
    for body in ({"data": form}, {"files": {name: (None, value) for name, value in form.items()}}):
        assert lab.client.post(link, follow_redirects=False, **body).status_code == 200
    assert alerts.standing_recipients(lab.service) == []


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["smtp+starttls", "smtps"])
@pytest.mark.parametrize(
    ("trusted", "host", "login", "error"),
    [
        (True, "127.0.0.1", LOGIN_IN_A_URL, None),
        (False, "127.0.0.1", LOGIN_IN_A_URL, "not trusted"),
        (True, "other.example", LOGIN_IN_A_URL, "not trusted"),
        (True, "127.0.0.1", "me:hunter2@", "login was refused"),
    ],
)
def test_tls_is_verified_and_the_login_used(
    lab, inbox, tmp_path, monkeypatch, scheme, trusted, host, login, error
):
    authority = trustme.CA()
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    lab.set(smtp_url=f"{scheme}://{login}127.0.0.1:{inbox.port}")
    post(lab, "a@example.com")
    with inbox.open(scheme, authority.issue_cert(host)):
        lab.send_mail()
    said = lab.items("/mails")[0]["error"]
    assert (error in said and "hunter2" not in said) if error else len(inbox.mails) == 1


def test_starttls_never_falls_back_to_plain(lab, inbox):
    lab.set(smtp_url=f"smtp+starttls://127.0.0.1:{inbox.port}")
    post(lab, "a@example.com")
    with inbox.open():
        lab.send_mail()
    assert inbox.mails == [] and "STARTTLS" in lab.items("/mails")[0]["error"]


def test_the_unsubscribe_link_asks_first_and_ends_even_the_mail_of_the_setting(lab, inbox):
    def everyone_is_mailed():
        with lab.service.database.write() as session:
            enqueue.post_to_all(session, lab.service.settings, "cpu", MailContent("Hello"))
        lab.send_mail()
        return len(inbox.mails)

    lab.post("/subscriptions", email="TEAM@example.com")
    with inbox.open():
        assert everyone_is_mailed() == 1
        link = inbox.mails[0]["List-Unsubscribe"].strip("<>")
        assert link in inbox.mails[0].get_body("plain").get_content()
        assert "<form" in lab.client.get(link).text and everyone_is_mailed() == 2
        assert lab.client.post(link + "x").status_code == 404
        lab.client.post(link, data={"List-Unsubscribe": "One-Click"})
        assert everyone_is_mailed() == 2 and lab.items("/subscriptions") == []
        lab.post("/subscriptions", email="team@example.com")
        assert everyone_is_mailed() == 3


def test_runs_that_no_worker_can_take_are_told_of_once(lab):
    def after(minutes):
        stalls.report_stalls(lab.service)
        with lab.service.database.write() as session:
            since = update(RunRow).where(RunRow.unserved_since.is_not(None))
            session.execute(since.values(unserved_since=now() - timedelta(minutes=minutes)))
        stalls.report_stalls(lab.service)
        return lab.items("/mails")

    with lab.service.database.write() as session:
        workers.announce(session, "busy", "served", "cpu", Testbed("cpu", 1))
    for pool in ("served", "empty", "empty"):
        lab.post("/runs", builds=["2.8.0", "2.9.0"], workloads="step", pool=pool)
    assert after(9) == []
    (mail,) = after(10)
    assert "2 runs have waited 10 minutes" in mail["subject"] and "--pool empty" in mail["text"]
    assert mail["state"] == "kept" and after(60) == [mail]


@pytest.mark.slow
def test_the_command_sends_a_test_mail_or_says_why_not(product):
    inbox = Inbox()
    product.variables |= {"TORCHTREND_SMTP_URL": inbox.url, "TORCHTREND_ALERT_TO": "a@example.com"}
    down = product.run("mail", "test")
    assert down.returncode == 3 and "TORCHTREND_SMTP_URL" in down.stdout
    with inbox.open():
        assert product.run("mail", "test", "B <b@example.com>").returncode == 0
    assert [mail["To"] for mail in inbox.mails] == ["b@example.com"]
    assert "sent     b@example.com  [torchtrend] A test mail" in product.run("mail").stdout
