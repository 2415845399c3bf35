import sys
from pathlib import Path

import pytest

from tests.support.index import serve_index
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.model.builds import Build
from torchtrend.releases.resolve import find_build, latest_releases, resolve_builds


@pytest.fixture
def index(request):
    with serve_index(**getattr(request, "param", {})) as index:
        index.add_torch("2.7.1", "2.8.0", "2.9.0", "2.9.1", "2.10.0", "2.11.0rc1")
        index.add_torch("2.9.2", "2.12.0", yanked=True)
        index.add_torch("2.13.0", tag="cp311-cp311-win_amd64")
        index.add_torch("2.8.0+cpu", "2.9.1+cpu", "2.8.0+cu126")
        index.add_torch("2.17.0.dev20261219+cpu", "2.17.0.dev20261220+cpu")
        index.add_torch("2.17.0.dev20261220+cu128", "2.17.0.dev20261220+cu130")
        yield index


@pytest.fixture
def resolve(index, tmp_path):
    def resolve(*texts, allow_paths=False, **settings):
        return resolve_builds(texts, index.settings(tmp_path, **settings), allow_paths=allow_paths)

    return resolve


@pytest.mark.parametrize(
    "index", [{}, {"form": "html", "login": ("ann", "p@ss/word")}], indirect=True
)
def test_latest_and_minor_skip_what_is_yanked_unreleased_or_for_another_platform(resolve):
    assert resolve(" latest, v2.9 ,", "torch==2.8.0") == [
        Build(version, version=version) for version in ("2.10.0", "2.9.1", "2.8.0")
    ]


def test_a_yanked_release_can_be_asked_for_exactly(resolve):
    assert resolve("2.9.2") == [Build("2.9.2", version="2.9.2")]


def test_variants_and_nightlies_come_from_pytorchs_index(resolve):
    builds = resolve("2.8+cu126", "latest+cpu", "nightly+cpu", "2.17.0.dev20261219+cpu")
    expected = ["2.8.0+cu126", "2.9.1+cpu", "2.17.0.dev20261220+cpu", "2.17.0.dev20261219+cpu"]
    assert builds == [Build(version, version=version) for version in expected]


def test_rc_is_the_candidate_of_a_coming_release_and_is_named_by_its_day(resolve, index):
    index.add_torch("2.10.0+cpu", folder="whl/test/cpu")
    assert "has no candidate for a coming release" in resolve("rc+cpu")[0].problem
    assert resolve("rc") == [Build("2.11.0rc1", version="2.11.0rc1")]
    index.add_torch("2.14.0+cpu", uploaded="2026-03-04", folder="whl/test/cpu")
    index.add_torch("2.11.0")
    name, version = "2.14.0rc20260304", "2.14.0rc20260304+cpu"
    assert resolve("rc") == resolve(name) == [Build(name, version=version)]
    assert resolve(version) == [Build(version, version=version)]


def test_a_plain_nightly_is_the_oldest_cuda_variant_and_is_named_without_it(resolve):
    assert resolve("nightly") == [Build("2.17.0.dev20261220", version="2.17.0.dev20261220+cu128")]


def test_the_old_nightly_of_an_ended_variant_does_not_pass_for_the_nightly(resolve, index):
    index.add_torch("2.17.0.dev20261213+cu126", "2.17.0.dev20261214+cu129")
    ended, late, exact = resolve("nightly+cu126", "nightly+cu129", "2.17.0.dev20261213+cu126")
    assert ended.version is None and "cu126 seems to have ended" in ended.problem
    assert "2.17.0.dev20261213+cu126" in ended.problem and "20261220" in ended.problem
    assert (late.problem, exact.problem) == (None, None)


def test_the_latest_of_an_ended_variant_comes_with_a_warning(resolve, index, caplog):
    index.add_torch("2.9.0+cu128")
    assert resolve("latest+cu128", "2.8+cu126")[0].version == "2.9.0+cu128" and not caplog.text
    assert resolve("latest+cu126")[0].version == "2.8.0+cu126"
    assert "cu126 seems to have ended" in caplog.text and "2.9.1" in caplog.text


def test_a_mirror_of_one_variant_is_held_against_the_plain_releases(resolve, index):
    index.wheels = [wheel for wheel in index.wheels if not wheel.folder.endswith("cpu")]
    index.add_torch("2.10.0.dev20251001+cu126")
    ended, current = resolve("nightly+cu126", "nightly+cu128")
    assert "torch has reached 2.10.0" in ended.problem and current.problem is None


def test_a_plain_version_matches_an_index_that_has_only_one_variant(resolve, index):
    assert resolve("2.8", index_url=index.url("whl/cpu")) == [Build("2.8.0", version="2.8.0")]


def test_a_version_that_does_not_exist_gets_the_nearest_and_the_others_go_on(resolve):
    missing, foreign, unknown, good = resolve("2.8.5", "2.13", "2.8.0+cu999", "2.8.0")
    assert (missing.name, missing.version) == ("2.8.5", None)
    assert "does not exist" in missing.problem
    assert missing.problem.endswith("Nearest: 2.7.1, 2.8.0, 2.9.0, 2.9.1.")
    assert "no wheel for this platform" in foreign.problem
    assert "the variant's name" in unknown.problem
    assert good.problem is None


def test_with_the_index_down_exact_versions_pass_and_it_is_asked_once(resolve, index):
    index.status = 503
    exact, minor, latest = resolve("2.8.0", "2.9", "latest")
    assert exact == Build("2.8.0", version="2.8.0")
    assert "503" in minor.problem
    assert "503" in latest.problem
    assert len(index.requests) == 1


@pytest.mark.parametrize("index", [{"login": ("ann", "right-one")}], indirect=True)
def test_a_refused_login_is_reported_without_the_password(resolve, index):
    [build] = resolve("latest", index_url=index.url().replace("right-one", "wrong-one"))
    assert "login" in build.problem
    assert "wrong-one" not in build.problem


def test_the_same_build_twice_gets_distinct_names_and_labels_keep_theirs(resolve):
    builds = resolve("2.8.0", "2.8", "2.8.0=2.7.1", "mine=2.8.0")
    assert [build.name for build in builds] == ["2.8.0 (2)", "2.8.0 (3)", "2.8.0", "mine"]


@pytest.mark.parametrize("texts", [["a=2.8.0", "a=2.9.0"], [" , "], ["2.8.0", "newest"], ["a="]])
def test_wrong_usage_is_refused_before_the_index_is_asked(resolve, index, texts):
    with pytest.raises(UsageError):
        resolve(*texts)
    assert index.requests == []


def test_an_alias_is_named_by_itself_and_needs_no_index(resolve, index):
    assert resolve("mine", builds={"mine": "/opt/python"}) == [Build("mine", alias="mine")]
    assert index.requests == []


def test_a_path_is_named_as_typed_and_its_symlink_is_kept(resolve, tmp_path, monkeypatch):
    python = tmp_path / "venv/bin/python"
    python.parent.mkdir(parents=True)
    python.symlink_to(sys.executable)
    monkeypatch.chdir(tmp_path)
    assert resolve("venv/bin/python", "./venv", allow_paths=True) == [
        Build("venv/bin/python", interpreter=str(python)),
        Build("./venv", interpreter=str(python)),
    ]
    with pytest.raises(UsageError, match="not an interpreter"):
        resolve("other/bin/python", allow_paths=True)


def test_a_refused_path_does_not_reveal_whether_it_exists(resolve, tmp_path):
    messages = set()
    for path in (Path(sys.executable), tmp_path / "missing"):
        with pytest.raises(UsageError, match="TORCHTREND_BUILDS") as raised:
            resolve(f"x={path}")
        messages.add(str(raised.value))
    assert len(messages) == 1


def test_the_latest_releases_are_the_newest_patches_oldest_first(index, tmp_path):
    releases = latest_releases(index.settings(tmp_path), 2)
    assert [release.version for release in releases] == ["2.9.1", "2.10.0"]
    assert all(release.wheel_bytes > 0 for release in releases)
    index.status = 500
    with pytest.raises(TorchtrendError, match="status 500"):
        latest_releases(index.settings(tmp_path), 2)


BUILDS = [
    Build("2.8.0+cpu", version="2.8.0+cpu"),
    Build("old", version="2.8.0"),
    Build("2.10.0", version="2.10.0"),
    Build("2.9.1", version="2.9.1"),
    Build("night", version="2.17.0.dev20261220+cpu"),
    Build("local", interpreter=sys.executable),
    Build("fix", alias="mine"),
]


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("old", "old"),
        ("old=2.8.0", "old"),
        ("v2.8.0", "old"),
        ("2.8+cpu", "2.8.0+cpu"),
        (" torch==2.9 ", "2.9.1"),
        ("latest", "2.10.0"),
        ("nightly", "night"),
        (sys.executable, "local"),
        ("mine", "fix"),
    ],
)
def test_a_baseline_is_found_by_name_or_as_typed(typed, name):
    assert find_build(typed, BUILDS).name == name


@pytest.mark.parametrize("typed", ["2.1", "olde", "/no/python"])
def test_an_unknown_baseline_is_refused_with_the_builds_of_the_run(typed):
    with pytest.raises(UsageError, match=r"not a build of this run \(2\.8\.0\+cpu, old"):
        find_build(typed, BUILDS)
