"""The back-up commands of docs/deployment.md, run as they are written, and then restored from."""

import os
import re
import subprocess
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import inspect, text

from tests.released.fixtures import of_each_release, restore
from tests.support.lab import Lab
from tests.support.services import program
from torchtrend.store.tables import Base

PAGE = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
on_the_last_release = pytest.mark.parametrize("released", of_each_release("database").args[1][-1:])


def commands(heading):
    """The one that backs up, and the one that restores."""
    section = PAGE.split(f"\n### {heading}\n")[1].split("\n#")[0]
    return re.findall(r"```sh\n(.+?)```", section, re.DOTALL)


def shell(script, folder, **variables):
    path = f"{Path(program('pg_dump')).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path} | variables
    return subprocess.run(["bash", "-c", script], cwd=folder, env=variables).returncode


def contents(lab):
    with lab.service.database.read() as session:
        rows = {name: session.execute(t.select()).all() for name, t in Base.metadata.tables.items()}
        tables = inspect(session.connection()).get_table_names()
    return {name: sorted(map(repr, rows.get(name, []))) for name in tables}


@pytest.fixture
def make_lab(scripted_index, tmp_path, team_folder):
    made = []

    def make(url=None, released=None):
        settings = scripted_index.settings(tmp_path, workloads=[team_folder], database_url=url)
        if released:
            restore(settings, released["tables"])
        made.append(Lab(settings))
        return made[-1]

    yield make
    for lab in made:
        lab.service.database.engine.dispose()


def back_up_in_use(lab, run_back_up):
    """Returns what the database held then. Afterwards it changes, as it would in an upgrade."""
    with lab.service.database.write() as session:  # their ids were not drawn from the sequence
        session.execute(text("DELETE FROM rules"))
    lab.post("/rules", pattern="before", muted=True)
    before = contents(lab)
    assert run_back_up() == 0 and before["samples"] and before["regressions"]
    lab.post("/rules", pattern="after", muted=True)
    with lab.service.database.write() as session:
        session.execute(text("CREATE TABLE of_a_newer_release (id INTEGER)"))
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    lab.service.database.engine.dispose()
    return before


def assert_restored(lab, before):
    assert contents(lab) == before
    last = lab.items("/rules")[-1]
    assert lab.post("/rules", pattern="next", muted=True)["id"] == last["id"] + 1


@on_the_last_release
def test_sqlite(make_lab, released, tmp_path):
    (back_up, put_back), home = commands("SQLite"), {"TORCHTREND_HOME": str(tmp_path / "home")}
    lab = make_lab(None, released)
    assert shell(put_back, tmp_path, **home) != 0  # there is no back-up yet
    before = back_up_in_use(lab, lambda: shell(back_up, tmp_path, **home))
    assert shell(put_back, tmp_path, **home) == 0
    assert_restored(make_lab(), before)


@on_the_last_release
def test_postgres(make_lab, released, tmp_path, postgres_url):
    (back_up, put_back), new_url = commands("Postgres"), f"{postgres_url}_new"
    lab = make_lab(postgres_url, released)
    before = back_up_in_use(
        lab, lambda: shell(back_up, tmp_path, TORCHTREND_DATABASE_URL=postgres_url)
    )
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {new_url.rpartition('/')[2]}")
    assert shell(put_back, tmp_path, TORCHTREND_DATABASE_URL=new_url) == 0
    assert_restored(make_lab(new_url), before)


@on_the_last_release
def test_postgres_in_compose_without_containers(make_lab, released, tmp_path, postgres_url):
    def run(script):
        script = re.sub(r"docker compose (exec -T postgres |stop .*)", "", script)
        script = script.replace("-U torchtrend", "-U test")
        script = re.sub(r"\btorchtrend(?!\.)", name, script)
        return shell(script, tmp_path, PGHOST="127.0.0.1", PGPORT=port)

    port, name = postgres_url.rpartition(":")[2].split("/")
    back_up, put_back = commands("Postgres in Compose")
    before = back_up_in_use(make_lab(postgres_url, released), lambda: run(back_up))
    assert run(put_back) == 0
    assert_restored(make_lab(postgres_url), before)
