"""A team's packages are on an index of its own, and a stranger has their names on the default."""

import pytest

from tests.support.index import serve_index
from tests.support.projects import dependencies_of
from torchtrend.exports import reproducer
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.store.tables import EnvironmentRow
from torchtrend.worker.environments import open_environments
from torchtrend.worker.environments.requirements import pins

LOGIN = "ann@team.test", "s3cret/p@ss"
NEEDS_ACME = '[project]\nname = "app"\ndependencies = ["torch", "acme"]\n'
INDEX = '[[tool.uv.index]]\nname = "team"\nurl = "URL"\n'
EXPLICIT = f'{INDEX}explicit = true\n[tool.uv.sources]\nacme.index = "team"\n'
POETRY = '[[tool.poetry.source]]\nname = "team"\nurl = "URL"\n'
LOCKED = '[[package]]\nname = "acme"\nversion = "1.0"\n'


@pytest.fixture
def private(index, request):
    index.add_torch("2.8.0", requires=["triton"])
    index.add("triton", "3.4.0")
    index.add("tqdm", "4.0")
    with serve_index(**getattr(request, "param", {})) as private:
        private.wheels.clear()
        for name in ("acme", "acme-core"):
            private.add(name, "1.0", files={f"{name}.owner": "team"})
            index.add(name, "1.0", files={f"{name}.owner": "stranger"})
            index.add(name, "9.0", files={f"{name}.owner": "stranger"})
        yield private


@pytest.fixture
def install(private, settings, tmp_path):
    """The environment of a project with those files, or the reason that there is none."""

    def install(files, version="2.8.0", url=None, folder="app"):
        files = {name: text.replace("URL", url or private.url()) for name, text in files.items()}
        builds, needs = (
            [Build("a", version=version)],
            {"a": dependencies_of(tmp_path / folder, files)},
        )
        with open_environments(builds, settings, projects=needs, progress=len) as opened:
            return opened.ready.get("a") or opened.failed["a"]

    return install


def owners(environment):
    assert not isinstance(environment, str), environment
    files = environment.python.parents[1].glob("lib/*/site-packages/*.owner")
    return {file.stem: file.read_text() for file in files}


def asked_for_acme(index):
    return [path for path in index.requests if "acme" in path]


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": NEEDS_ACME + INDEX},
        {"pyproject.toml": NEEDS_ACME + EXPLICIT},
        {"pyproject.toml": NEEDS_ACME, "uv.lock": LOCKED + 'source.registry = "URL"'},
        {"pyproject.toml": NEEDS_ACME + POETRY},
        {"requirements.txt": "--extra-index-url URL\nacme"},
        {"requirements.txt": "-f URL\nacme"},
    ],
    ids=["uv", "explicit", "lock", "poetry", "extra", "links"],
)
def test_a_private_package_comes_from_where_the_project_says(install, index, files):
    assert owners(install(files)) == {"acme": "team"}
    assert asked_for_acme(index) == []


def test_a_folder_of_wheels_serves_alone_and_a_rebuilt_wheel_is_noticed(install, private, tmp_path):
    (folder := tmp_path / "app" / "wheels").mkdir(parents=True)
    for owner in ("team", "team, again"):
        private.add("acme", "1.0", files={"acme.owner": owner})
        (folder / private.wheels[-1].filename).write_bytes(private.wheels[-1].content)
        environment = install({"requirements.txt": "--no-index -f ./wheels\nacme"})
        assert owners(environment) == {"acme": owner}


@pytest.mark.parametrize(
    "more", [INDEX, EXPLICIT + 'acme-core.index = "team"'], ids=["searched", "explicit"]
)
def test_what_a_private_package_needs_is_private_too(install, index, private, more):
    private.add("acme", "2.0", requires=["acme_core", "tqdm"])
    environment = install({"pyproject.toml": NEEDS_ACME + more})
    assert owners(environment) == {"acme-core": "team"} and "tqdm" in pins(environment.lock)
    assert asked_for_acme(index) == []


def test_an_explicit_index_supplies_nothing_else(install, private):
    private.add("acme", "2.0", requires=["tqdm"])
    private.add("tqdm", "5.0")
    assert pins(install({"pyproject.toml": NEEDS_ACME + EXPLICIT}).lock)["tqdm"] == "4.0"


@pytest.mark.parametrize(
    ("files", "status", "said"),
    [
        ({"requirements.txt": "--extra-index-url URL\nacme>=9"}, None, "cannot be resolved"),
        ({"requirements.txt": "--extra-index-url URL\nacme"}, 401, "~/.netrc"),
        ({"requirements.txt": "--extra-index-url URL\nacme"}, 503, "503"),
        ({"requirements.txt": "--extra-index-url URL\nacme"}, 403, "403"),
        ({"pyproject.toml": NEEDS_ACME + INDEX + 'authenticate = "always"'}, 404, "credentials"),
        ({"requirements.txt": "-f URL\nacme"}, 404, "404"),
        ({"requirements.txt": "-f URL\nacme"}, 401, "401"),
        ({"requirements.txt": "--index-url URL\nacme"}, 404, "acme was not found"),
        ({"pyproject.toml": NEEDS_ACME + EXPLICIT}, 404, "acme was not found"),
        ({"requirements.txt": "--no-index\nacme"}, None, "acme was not found"),
        ({"requirements.txt": "-f ./gone\nacme"}, None, "gone, which does not exist"),
        ({"requirements.txt": "-i http://${UNSET}@127.0.0.1\nacme"}, None, "the variable UNSET"),
        ({"requirements.txt": "-i http://${TORCHTREND_TOKEN}@127.0.0.1\nacme"}, None, "own"),
    ],
)
def test_the_default_index_never_stands_in(install, index, private, files, status, said):
    private.status = status
    assert said in install(files)
    assert asked_for_acme(index) == []


def test_a_package_from_git_is_refused_once_another_needs_it(install, index):
    git = '[tool.uv.sources]\nacme-core.git = "https://git.example/core"'
    files = {"pyproject.toml": NEEDS_ACME.replace("acme", "plugin") + git}
    index.add("plugin", "1.0")
    assert owners(install(files)) == {}
    index.add("plugin", "2.0", requires=["acme-core"])
    files = {"pyproject.toml": NEEDS_ACME.replace("acme", "plugin>0") + git}
    assert "acme-core is needed, but" in install(files)
    assert asked_for_acme(index) == []


@pytest.mark.slow
@pytest.mark.parametrize("order", [("stranger", "team"), ("team", "stranger")])
def test_namesakes_of_one_version_never_share_an_environment(install, index, private, order):
    text = {"stranger": "acme==1.0", "team": "--extra-index-url URL\nacme==1.0"}
    for _ in ("built", "reused"):
        index.requests.clear()
        private.requests.clear()
        for owner in order:
            assert owners(install({"requirements.txt": text[owner]})) == {"acme": owner}
    assert index.requests == private.requests == []


@pytest.mark.slow
def test_a_variant_keeps_its_own_index_beside_a_private_one(install, index, private):
    index.add_torch("2.8.0+cpu", requires=["pytorch-triton"])
    index.add("pytorch-triton", "3.4.0", folder="whl/cpu", files={"triton.owner": "pytorch"})
    index.add("torchvision", "0.23.0+cpu", folder="whl/cpu")
    index.add("torchvision", "0.24.0")
    index.add("tqdm", "1.0", folder="whl/cpu")
    private.add("acme", "2.0", requires=["torchvision", "tqdm"], files={"acme.owner": "team"})
    private.add("pytorch-triton", "9.0")
    private.add_torch("2.8.0+cpu", folder="simple", source="raise SystemExit('not the build')")
    environment = install({"pyproject.toml": NEEDS_ACME + INDEX}, "2.8.0+cpu")
    assert owners(environment) == {"acme": "team", "triton": "pytorch"}
    assert [pins(environment.lock)[name] for name in ("torchvision", "tqdm")] == [
        "0.23.0+cpu",
        "4.0",
    ]


def test_naming_pytorchs_index_for_torch_changes_nothing(install, index):
    index.add("tqdm", "1.0", folder="whl/cpu")
    plain = install({"requirements.txt": "tqdm"}, folder="plain")
    explicit = NEEDS_ACME.replace("acme", "tqdm") + EXPLICIT.replace("acme", "torch")
    assert pins(plain.lock)["tqdm"] == "4.0"
    for files in [
        {"requirements.txt": "--index-url URL\ntorch\ntqdm"},
        {"requirements.txt": "-f URL/torch_stable.html\ntqdm"},
        {"pyproject.toml": explicit},
    ]:
        assert install(files, url=index.url("whl/cpu")).python == plain.python


@pytest.mark.parametrize("private", [{"login": LOGIN, "form": "html"}], indirect=True)
@pytest.mark.parametrize("given", ["address", "variable", "UV_INDEX", "POETRY_HTTP_BASIC"])
def test_a_login_is_used_but_neither_stored_nor_shown(
    install, private, settings, monkeypatch, given
):
    bare = f"127.0.0.1:{private.port}/simple"
    url = {"address": private.url(), "variable": f"http://{LOGIN[0]}:${{PASS}}@{bare}"}
    monkeypatch.setenv("PASS", LOGIN[1])
    monkeypatch.setenv(f"{given}_TEAM_USERNAME", LOGIN[0])
    monkeypatch.setenv(f"{given}_TEAM_PASSWORD", LOGIN[1])
    address = url.get(given, f"http://{bare}")
    environment = install({"pyproject.toml": NEEDS_ACME + INDEX}, url=address)
    private.status = 503
    failure = install({"pyproject.toml": NEEDS_ACME.replace("acme", "other") + INDEX}, url=address)
    assert owners(environment) == {"acme": "team"} and "503" in failure
    assert "s3cret" not in environment.lock + failure
    files = [path for path in settings.envs.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []


def test_a_token_in_the_path_is_neither_in_the_lock_nor_shown(install, private, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-token")
    private.add("acme", "2.0", folder="s3cret-token")
    url = private.url("${TOKEN}")
    assert "s3cret" not in install({"requirements.txt": "-i URL\nacme==2"}, url=url).lock
    private.status = 503
    assert "s3cret" not in install({"requirements.txt": "-i URL\nother"}, url=url)


def test_a_private_index_does_not_change_which_versions_torch_brings(install, index):
    index.add_torch("2.9.0", requires=["sympy"])
    for mpmath, sympy in [("1.3", "1.14"), ("1.4", "1.0")]:
        index.add("mpmath", mpmath)
        index.add("sympy", sympy, requires=[f"mpmath=={mpmath}"])
    assert pins(install({"pyproject.toml": NEEDS_ACME + INDEX}, "2.9.0").lock)["sympy"] == "1.14"


def test_a_reproducers_command_does_not_fetch_a_private_package_by_its_name(install):
    environment = install({"pyproject.toml": NEEDS_ACME + INDEX})
    row = EnvironmentRow(facts=environment.facts, lock=environment.lock)
    command = reproducer._command(Build("a", version="2.8.0"), row, Case("w", packages=("acme",)))
    assert command == "python reproducer.py"


def test_a_pylock_ties_its_packages_to_their_index(index, install):
    locked = '[[packages]]\nname = "acme"\nversion = "1.0"\n'
    assert owners(install({"pylock.toml": locked + 'index = "URL"'})) == {"acme": "team"}
    unknown = install({"pylock.toml": locked + 'wheels = [{url = "URL/files/acme.whl"}]'})
    assert "does not take it from one index" in unknown and not asked_for_acme(index)
