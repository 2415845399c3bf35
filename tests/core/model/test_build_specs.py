import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchtrend.errors import UsageError
from torchtrend.model.build_specs import IndexSpec, PathSpec, parse_spec, split_label


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("v2.8.0", "2.8.0"),
        ("torch == 2.8.0", "2.8.0"),
        ("2.10", "2.10"),
        ("2.8.*", "2.8"),
        ("Latest", "latest"),
        ("2.8.0+ROCm6.4", "2.8.0+rocm6.4"),
        ("nightly+cu128", "nightly+cu128"),
        ("2.17.0.dev20261220+cpu", "2.17.0.dev20261220+cpu"),
    ],
)
def test_a_version_is_accepted_as_typed(typed, meant):
    assert str(parse_spec(typed)) == meant


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("lastest", "Closest: latest"),
        ("minee", "Closest: mine"),
        ("torch-2.8.0", "Closest: 2.8.0"),
        ("torch>=2.8", "not a range"),
        ("2.6.0 2.7.1", "commas"),
        ("2", "Write a version"),
        ("numpy==2.0.0", "Write a version"),
        ("2.8.0 --no-deps", "Write a version"),
        ("2.8.0\nrequests", "Write a version"),
    ],
)
def test_a_malformed_build_is_refused_with_advice(typed, advice):
    with pytest.raises(UsageError, match=advice):
        parse_spec(split_label(typed)[1], ["mine"])


@pytest.mark.parametrize(
    ("typed", "parts"),
    [
        ("old = 2.8.0", ("old", "2.8.0")),
        ("old=torch==2.8.0", ("old", "torch==2.8.0")),
        ("torch==2.8.0", (None, "torch==2.8.0")),
        ("/opt/cuda=12/python", (None, "/opt/cuda=12/python")),
        ("fix/sort=/opt/python", ("fix/sort", "/opt/python")),
    ],
)
def test_a_label_ends_at_the_first_single_equals_sign(typed, parts):
    assert split_label(typed) == parts


@pytest.mark.parametrize("label", ["", "x" * 65, "red\x1b[31m", "two\nlines"])
def test_a_label_is_short_and_printable(label):
    with pytest.raises(UsageError, match="printable"):
        split_label(f"{label}=2.8.0")


def test_a_path_stays_as_typed():
    assert parse_spec("~/venv/bin/python") == PathSpec("~/venv/bin/python")


@pytest.mark.slow
@given(st.sampled_from(["", "2.8", "2.8.0", "2.8.0+", "nightly+"]), st.text())
def test_whatever_is_accepted_as_a_version_holds_nothing_else(start, rest):
    try:
        spec = parse_spec(start + rest)
    except UsageError:
        return
    assert not isinstance(spec, IndexSpec) or re.fullmatch(r"[a-z0-9][a-z0-9.+]*", str(spec))
