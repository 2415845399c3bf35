import gc
import itertools
import os

import psycopg
import pytest
from hypothesis import settings as hypothesis_settings
from playwright.sync_api import expect, sync_playwright

from tests.support import forked
from tests.support.index import serve_index
from tests.support.product import Product, add_scripted_torch
from tests.support.services import launch_chromium, postgres_server, redis_server
from torchtrend.projects.installed import ACTIVE_VARIABLES
from torchtrend.settings import Settings
from torchtrend.store.database import open_database
from torchtrend.worker.processes import dropped

hypothesis_settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis_settings.load_profile("seeded")

# Real releases are large, so the folder of environments and the index are the developer's own.
for name in [name for name in os.environ if name.startswith("TORCHTREND_")]:
    if name not in ("TORCHTREND_ENVS", "TORCHTREND_INDEX_URL"):
        del os.environ[name]
for name in ACTIVE_VARIABLES:  # the tests' own environment has torch, and is no project's
    os.environ.pop(name, None)
for name in dropped({}):  # each would add a note to every report
    if name != "LD_LIBRARY_PATH":
        del os.environ[name]

forked.import_only_once()

_database_numbers = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def own_turns(tmp_path_factory):
    """Tests that run side by side do not wait for each other's rounds."""
    os.environ["TORCHTREND_TURNS"] = str(tmp_path_factory.mktemp("turns"))


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as daemon:
        yield daemon.address


@pytest.fixture
def postgres_url(postgres):
    name = f"test_{next(_database_numbers)}"
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres}/{name}"


@pytest.fixture
def redis_url():
    with redis_server() as daemon:
        yield daemon.address


@pytest.fixture(params=["sqlite", "postgres"])
def database_settings(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    return Settings(home=tmp_path / "home", database_url=url)


@pytest.fixture
def database(database_settings):
    opened = open_database(database_settings)
    yield opened
    opened.engine.dispose()


@pytest.fixture(scope="session")
def scripted_index():
    with serve_index() as index:
        add_scripted_torch(index, "1.13.1", "2.8.0", "2.9.0", "2.9.1", "2.10.0")
        yield index


@pytest.fixture(scope="session")
def scripted_envs(tmp_path_factory):
    return tmp_path_factory.mktemp("envs")


@pytest.fixture
def product(tmp_path, scripted_index, scripted_envs):
    """torchtrend with an empty database, on an index whose torch follows a script."""
    (tmp_path / "team").mkdir()
    shared = {"TORCHTREND_ENVS": str(scripted_envs), "TORCHTREND_WORKLOADS": str(tmp_path / "team")}
    return Product(tmp_path, scripted_index.variables(tmp_path) | shared)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def page(browser):
    opened = browser.new_page()
    opened.set_default_timeout(120_000)
    expect.set_options(timeout=120_000)
    yield opened
    opened.close()


def pytest_collection_finish():
    """Keep the garbage collector from searching all that the test files have imported."""
    gc.freeze()


def pytest_collection_modifyitems(items):
    """A test that needs a browser, Postgres, a fleet or a history is slow without saying so."""
    for item in items:
        params = getattr(item, "callspec", None) and item.callspec.params.values()
        if any(value == "postgres" for value in params or () if isinstance(value, str)):
            item.add_marker(pytest.mark.slow)
        if {"browser", "fleet", "made_history", "postgres"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
