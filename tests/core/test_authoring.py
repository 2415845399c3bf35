import pytest

from torchtrend import authoring, phase, workload


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    monkeypatch.setattr(authoring, "declared", [])
    return authoring.declared


def test_parameters_are_crossed_and_cuda_may_have_its_own(declared):
    workload(params={"n": [1, 2], "kind": "a"}, cuda_params=[{"n": 8, "kind": "b"}], name="w")(
        lambda device, n, kind: None
    )
    assert declared[0].params == {
        "cpu": [{"n": 1, "kind": "a"}, {"n": 2, "kind": "a"}],
        "cuda": [{"n": 8, "kind": "b"}],
    }


def test_the_decorator_needs_no_parentheses_and_leaves_the_function_callable(declared):
    @workload
    def plain(device):
        with phase("only"):
            return device

    assert (plain("cpu"), declared[0].name) == ("cpu", "plain")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": {"n": [(1, 2)]}}, "values must be strings"),
        ({"params": {"n": [float("nan")]}}, "values must be strings"),
        ({"params": {"n": []}}, "has no values"),
        ({"params": {"m": [1]}}, r"must take \(device, m\)"),
        ({"params": {"n": 1}, "devices": "gpu"}, "choose from"),
        ({"params": {"n": 1}, "name": "a.b"}, "letters, digits"),
    ],
)
def test_a_wrong_declaration_says_what_is_wrong(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        workload(**{"name": "w"} | arguments)(lambda device, n: None)
