import pytest

from tests.support.index import serve_index
from torchtrend.model.builds import Build
from torchtrend.worker.environments import open_environments


@pytest.fixture
def index(request, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with serve_index(**getattr(request, "param", {})) as index:
        yield index


@pytest.fixture
def settings(index, tmp_path):
    return index.settings(tmp_path)


@pytest.fixture
def opening(index, tmp_path):
    """The context of some builds, each a `Build` or a version."""

    def opening(*builds, packages=(), progress=lambda line: None, **settings):
        builds = [Build(b, version=b) if isinstance(b, str) else b for b in builds]
        settings = index.settings(tmp_path, **settings)
        return open_environments(builds, settings, packages=packages, progress=progress)

    return opening


@pytest.fixture
def opened(opening):
    """What that context gives, once it has ended."""

    def opened(*builds, **options):
        with opening(*builds, **options) as result:
            return result

    return opened
