"""Command lines, settings, imports and built-in series of any release keep working."""

from importlib import import_module

import pytest

from tests.released import interface
from tests.released.fixtures import of_each_release


@of_each_release("commands")
def test_every_released_command_line_still_means_the_same(released):
    today = interface.commands()
    assert set(released["settings"]) <= set(today["settings"])
    for command, then in released["commands"].items():
        now = today["commands"][command]
        arguments = [[one for one in its if one["kind"] == "argument"] for its in (then, now)]
        assert len(arguments[0]) <= len(arguments[1]), command
        for old, new in zip(*arguments, strict=False):  # nobody types an argument's name
            may_take_more = new is arguments[1][-1] and new["many"]
            many = old["many"] if may_take_more else new["many"]
            assert new | {"names": old["names"], "many": many} == old, command
        for flag in (one for one in then if one["kind"] != "argument"):
            (same,) = [one for one in now if set(flag["names"]) <= set(one["names"])]
            assert same | {"names": flag["names"]} == flag, command
        assert sum(one["required"] for one in now) == sum(one["required"] for one in then)


@of_each_release("revisions")
def test_every_built_in_case_stays_in_its_series_and_its_suites(released):
    today = interface.revisions()
    for device, cases in released.items():
        for name, (revision, source, suites) in cases.items():
            assert today[device][name][:2] == [revision, source], name
            assert set(suites) <= set(today[device][name][2]), name
        in_ops = [
            {n for n, one in its.items() if "ops" in one[2]} for its in (cases, today[device])
        ]
        assert in_ops[0] == in_ops[1]


@pytest.mark.parametrize(
    "name", ["torchtrend:workload", "torchtrend:phase", "torchtrend.cli.main:main"]
)
def test_a_name_that_users_hold_is_still_there(name):
    module, _, attribute = name.partition(":")
    assert callable(getattr(import_module(module), attribute))


@of_each_release("workloads")
def test_a_users_workload_files_give_the_same_cases_in_the_same_series(released):
    assert interface.own_cases(released["files"]) == released["cases"]
