"""Which broker is used, how far it is trusted, and what it keeps."""

import signal
import socket
import sqlite3
from contextlib import closing

import pytest
import trustme

from tests.support.services import Daemon, free_port, program, wait_for
from torchtrend.errors import UsageError
from torchtrend.model.options import Options
from torchtrend.runs import queue
from torchtrend.settings import Settings
from torchtrend.store.tables import RunRow

RUN = RunRow(options=Options())


def stored_messages(home):
    with closing(sqlite3.connect(home / "queue.db")) as connection:
        return connection.execute("SELECT count(*) FROM kombu_message").fetchone()[0]


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    """Its port, and the file of its authority. Its certificate is for 127.0.0.1 alone."""
    folder, authority, port = tmp_path_factory.mktemp("tls"), trustme.CA(), free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    own = folder / "redis.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    command = [program("redis-server", "valkey-server"), "--bind", "127.0.0.1", "--save", ""]
    command += ["--port", "0", "--tls-port", str(port), "--tls-auth-clients", "no"]
    command += ["--tls-cert-file", own, "--tls-key-file", own]

    def listens():
        with socket.socket() as caller:
            return caller.connect_ex(("127.0.0.1", port)) == 0

    with Daemon("", command, lambda: wait_for(listens, 20), signal.SIGTERM):
        yield port, folder / "ca.pem"


@pytest.mark.parametrize(
    ("host", "query", "in_ssl_cert_file", "taken"),
    [
        ("127.0.0.1", "", False, False),
        ("127.0.0.1", "", True, True),
        ("localhost", "", True, False),
        ("127.0.0.1", "?ssl_ca_certs={authority}", False, True),
        ("127.0.0.1", "?ssl_cert_reqs=none", False, True),
    ],
)
def test_rediss_checks_the_certificate_and_its_name_unless_told_not_to(
    tls_redis, monkeypatch, caplog, host, query, in_ssl_cert_file, taken
):
    port, authority = tls_redis
    if in_ssl_cert_file:
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    url = f"rediss://{host}:{port}/0{query.format(authority=authority)}"
    assert queue.wake(queue.celery_app(Settings(broker_url=url)), RUN, 1) == taken
    assert ("certificate verify failed" in caplog.text) != taken


def test_a_misspelt_way_to_check_certificates_is_refused():
    with pytest.raises(UsageError, match="ssl_cert_reqs"):
        queue.celery_app(Settings(broker_url="rediss://127.0.0.1/0?ssl_cert_reqs=off"))


@pytest.mark.parametrize(
    "name", ["BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND", "LOADER"]
)
def test_another_celery_apps_variables_are_ignored(tmp_path, monkeypatch, name):
    monkeypatch.setenv(f"CELERY_{name}", "memory://")
    app = queue.celery_app(Settings(home=tmp_path))
    assert queue.wake(app, RUN, 1) and stored_messages(tmp_path) == 1
    with app.connection_for_read() as connection:
        assert connection.default_channel.basic_get("cpu")


def test_the_embedded_queue_drops_what_was_delivered_and_then_what_nobody_took(tmp_path):
    app = queue.celery_app(Settings(home=tmp_path))
    for job_id in (1, 2):
        queue.wake(app, RUN, job_id)
    with app.connection_for_read() as connection:
        connection.default_channel.basic_get("cpu", no_ack=True)
    queue.forget_messages(app, undelivered_too=False)
    assert stored_messages(tmp_path) == 1
    queue.forget_messages(app, undelivered_too=True)
    assert stored_messages(tmp_path) == 0
