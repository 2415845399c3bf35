import sqlite3
from contextlib import closing

import pytest

from tests.support.history import make_history
from tests.support.lab import Lab, write_team
from tests.support.product import Product


@pytest.fixture(scope="session")
def made_history(tmp_path_factory, scripted_index, scripted_envs):
    folder = tmp_path_factory.mktemp("history")
    settings = scripted_index.settings(folder, envs=scripted_envs, workloads=[folder / "team"])
    return make_history(settings).service.settings


@pytest.fixture
def lab(tmp_path, scripted_index, scripted_envs):
    team = write_team(tmp_path / "team")
    return Lab(scripted_index.settings(tmp_path, envs=scripted_envs, workloads=[team]))


@pytest.fixture
def history(made_history, tmp_path):
    """A lab with a copy of its own."""
    (home := tmp_path / "home").mkdir()
    with (
        closing(sqlite3.connect(made_history.home / "torchtrend.db")) as made,
        closing(sqlite3.connect(home / "torchtrend.db")) as copy,
    ):
        made.backup(copy)
    return Lab(made_history.model_copy(update={"home": home}))


@pytest.fixture
def product_with_history(history, scripted_index, tmp_path):
    settings = history.service.settings
    own = {"HOME": settings.home, "ENVS": settings.envs, "WORKLOADS": settings.workloads[0]}
    variables = {f"TORCHTREND_{name}": str(value) for name, value in own.items()}
    return Product(tmp_path, scripted_index.variables(tmp_path) | variables)


@pytest.fixture
def watched(page):
    """A page that must ask no other host, run no name as code, and throw no error."""
    requested, trouble = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("response", lambda answer: answer.status >= 500 and trouble.append(answer.url))
    yield page
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requested)
    assert trouble == [] and not any(url.endswith("/x") for url in requested)
