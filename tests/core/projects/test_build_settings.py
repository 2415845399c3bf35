import pytest

from torchtrend.errors import UsageError
from torchtrend.model.builds import Build, BuildSettings, KnownBuild
from torchtrend.projects.build_settings import BuildOptions

BUILDS = [Build("a", "2.8.0"), Build("b", "2.8.0")]


def test_a_label_wins_over_what_holds_for_all_and_a_colon_in_a_value_is_no_label():
    typed = BuildOptions(["b:N=4", "N=1", "DIRS=/x:/y"], ["NumPy<2", "b:numpy==2.3.0"])
    assert [build.settings for build in typed.apply_to(BUILDS)] == [
        BuildSettings(("DIRS=/x:/y", "N=1"), ("numpy<2",)),
        BuildSettings(("DIRS=/x:/y", "N=4"), ("numpy==2.3.0",)),
    ]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (BuildOptions(["c:N=1"]), "'c', which is no build of this run"),
        (BuildOptions(["N 1"]), "not a valid name"),
        (BuildOptions(["TORCHTREND_TOKEN"]), "torchtrend's own"),
        (BuildOptions(packages=["torch==2.9.0"]), "as a build instead"),
        (BuildOptions(packages=["--index-url=x"]), "is no package"),
        (BuildOptions(refs=["--all"]), "names no commit"),
    ],
)
def test_a_wrong_setting_is_refused(typed, message):
    with pytest.raises(UsageError, match=message):
        typed.apply_to(BUILDS)


def test_secrets_are_not_shown():
    variables = "DB=pg://me:pw@host/x", "HF_TOKEN=abc", "TOKENIZERS_PARALLELISM=true"
    assert BuildSettings(variables).shown == {
        "--env": "DB=pg://me:***@host/x HF_TOKEN=*** TOKENIZERS_PARALLELISM=true"
    }


def test_a_build_with_settings_never_stands_before_a_plain_one():
    def known(id, version, *variables):
        return KnownBuild(
            id, version, None, Build(version, version, settings=BuildSettings(variables))
        )

    assert known(1, "2.8.0", "N=4").precedes(known(2, "2.9.0", "N=4"))
    assert not known(1, "2.8.0", "N=4").precedes(known(3, "2.9.0"))
