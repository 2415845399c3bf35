import pytest

from tests.support.lab import Lab, write_team
from tests.support.mail import Inbox


@pytest.fixture(scope="session")
def team_folder(tmp_path_factory):
    return write_team(tmp_path_factory.mktemp("team"))


@pytest.fixture
def lab(request, tmp_path, scripted_index, scripted_envs, team_folder):
    """On SQLite, unless the test is parametrised with `lab` as "postgres"."""
    on_postgres = getattr(request, "param", None) == "postgres"
    url = request.getfixturevalue("postgres_url") if on_postgres else None
    shared = {"envs": scripted_envs, "workloads": [team_folder], "database_url": url}
    made = Lab(scripted_index.settings(tmp_path, **shared))
    yield made
    made.service.database.engine.dispose()


@pytest.fixture
def inbox(lab):
    made = Inbox()
    lab.set(smtp_url=made.url, alert_to="team@example.com")
    return made
