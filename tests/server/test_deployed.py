"""The service as a team deploys it: on Postgres and Redis, behind TLS, with a real mail server."""

from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import requests
import trustme

from tests.server.test_faults import WORKLOADS
from tests.support.index import serve_index
from tests.support.mail import LOGIN_IN_A_URL, Inbox
from tests.support.product import Product, add_scripted_torch, write_workloads
from tests.support.services import postgres_server, redis_server, wait_for
from tests.support.tls import tls_proxy


@pytest.mark.slow
def test_a_release_is_mailed_once_across_a_restart_and_one_click_ends_the_mail(
    tmp_path, scripted_envs
):
    authority, trusted, team = trustme.CA(), tmp_path / "authority.pem", tmp_path / "team"
    authority.cert_pem.write_to_path(trusted)
    certificate = authority.issue_cert("127.0.0.1")
    write_workloads(team / "w.py", WORKLOADS)
    (set_ups := team / "set-ups").touch()
    with ExitStack() as stack:
        inbox = stack.enter_context(Inbox().open("smtp+starttls", certificate))
        index, proxy = map(stack.enter_context, (serve_index(), tls_proxy(certificate)))
        postgres, redis = map(stack.enter_context, (postgres_server(), redis_server()))
        settings = {
            "ENVS": scripted_envs,
            "WORKLOADS": team,
            "TURNS": tmp_path / "turns",
            "DATABASE_URL": f"{postgres.address}/postgres",
            "BROKER_URL": redis.address,
            "SMTP_URL": f"smtp+starttls://{LOGIN_IN_A_URL}127.0.0.1:{inbox.port}",
            "ALERT_TO": "team@example.com",
            "PUBLIC_URL": proxy.url,
        }
        variables = {f"TORCHTREND_{name}": str(value) for name, value in settings.items()}
        product = Product(tmp_path, index.variables(tmp_path) | variables)
        product.variables["SSL_CERT_FILE"] = str(trusted)
        add_scripted_torch(index, "2.8.0")

        with product.serving() as server:
            server.post("/watches", workloads="held", poll_seconds=1)
            add_scripted_torch(index, "2.9.0")
            wait_for(lambda: len(set_ups.read_text()) >= 8)  # its third round has begun
        for daemon in (postgres, redis):
            daemon.stop()
            daemon.start()
        (team / "go").touch()

        with product.serving() as server:
            (mail,) = wait_for(lambda: inbox.mails)
            assert mail["Subject"] == "[torchtrend] held is 2.00x slower in torch 2.9.0"
            assert [run["confirms"] for run in server.get("/runs")["items"]] == [1, None]
            assert server.get("/runs/1/jobs")["items"][0]["attempt"] == 2

            proxy.target_port = urlsplit(server.address).port
            remote = {"verify": trusted, "headers": {"X-Forwarded-Proto": "https"}, "timeout": 30}
            assert requests.get(f"{proxy.url}/api/v1/runs", **remote).status_code == 401
            name, _, value = mail["List-Unsubscribe-Post"].partition("=")
            link = mail["List-Unsubscribe"].strip("<>")
            answer = requests.post(link, {name: value}, allow_redirects=False, **remote)
            assert link.startswith(proxy.url) and answer.status_code == 200

            requests.patch(
                f"{server.address}/api/v1/regressions/1", json={"state": "fixed"}, timeout=30
            )
            server.post("/runs", builds=["2.8.0", "2.9.0"], workloads="held")
            (reopened,) = wait_for(lambda: server.get("/mails")["items"][:-1])
            assert (reopened["state"], reopened["recipient"]) == ("kept", None)
        assert len(inbox.seen_ids) == 1
