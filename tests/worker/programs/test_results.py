"""The check of results on the tests' own torch. The side `new` has whatever fault a test plants."""

import subprocess
import sys

import pytest

from tests.support.product import real_torch
from tests.support.projects import snapshot, write_project

pytestmark = pytest.mark.slow

# It has no optimizer, whose import would take seconds in each run.
TRAIN = """\
import argparse, os, time, warnings, torch
NEW = os.environ["SIDE"] == "new"
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Dropout(0.2), torch.nn.Linear(32, 1))
{set_up}
for step in range(1, 31):
    x = torch.randn(16, 8)
    {prepare}
    loss = (model(x) - x[:, :1]).square().mean()
    model.zero_grad()
    loss.backward()
    {update}
with torch.no_grad():
    {finish}
print(os.getpid(), torch.tensor(time.time() % 1).item())
"""
UPDATE = "for weight in model.parameters(): weight.data -= 0.05 * weight.grad"
ANOTHER_STREAM = "if NEW: torch.manual_seed(5); warnings.warn('Use y.', FutureWarning)"


@pytest.fixture
def check(product, tmp_path):
    def check(*flags, set_up="", prepare="", update=UPDATE, finish="print(model.eval()(x).sum())"):
        source = TRAIN.format(set_up=set_up, prepare=prepare, update=update, finish=finish)
        project = write_project(tmp_path / "acme", {"train.py": source})
        before, sides = snapshot(project), [real_torch(tmp_path, side) for side in ("old", "new")]
        limits = "--budget", "0.01", "--whole", "--threads", "1"
        done = product.compare(*sides, "--project", project, *limits, *flags, "--", "train.py")
        assert snapshot(project) == before
        return done

    return check


def pick(results, *names):
    return tuple(results[name] for name in names)


def test_a_late_change_is_found_beneath_another_random_stream(check):
    done = check(set_up=ANOTHER_STREAM, prepare="x = x.clamp(max=1 if NEW and step > 19 else 9)")
    results = done["program"]["results"]
    expected = "changed", 20, "input", "aten::clamp", "train.py:7"
    assert pick(results, "verdict", "step", "what", "op", "source") == expected, done.output
    assert results["baseline"] > results["candidate"] == 1 and not results["reproducer"]
    assert [len(results["curves"][run]) for run in ("baseline", "candidate", "control")] == [30] * 3
    warning = {"category": "FutureWarning", "message": "Use y.", "source": "train.py:4"}
    assert done["program"]["warnings"] == [warning]
    assert done.report["decision"]["sentence"].startswith("Not safe: train.py gives other results")


@pytest.mark.thorough
def test_a_program_without_a_seed_is_identical_whatever_it_prints_of_times(check):
    assert check()["program"]["results"]["verdict"] == "identical"


@pytest.mark.thorough
def test_a_graph_that_torch_traces_for_itself_is_no_model(check):
    set_up = (
        "from functorch.compile import aot_function, nop\n"
        "subtract = aot_function((lambda b, a: a - b) if NEW else (lambda a, b: a - b), nop)"
    )
    done = check(set_up=set_up, prepare="x = subtract(*(x, x / 2)[:: -1 if NEW else 1])")
    assert done["program"]["results"]["verdict"] == "identical"


@pytest.mark.thorough
def test_further_calls_whose_results_are_not_used_change_nothing(check):
    done = check(set_up="model.eval()", prepare="if NEW: model(x + 1)")
    assert done["program"]["results"]["verdict"] == "identical"


@pytest.mark.thorough
def test_another_stream_is_named_and_the_rest_is_judged_with_the_baselines_draws(check):
    results = check(set_up=ANOTHER_STREAM)["program"]["results"]
    expected = "random_stream", "aten::normal_", "train.py:6", "draws"
    assert pick(results, "verdict", "op", "source", "judged_by") == expected
    assert results["reproducer"] is None  # by itself, the op draws the same


@pytest.mark.thorough
def test_draws_that_cannot_be_replayed_are_judged_against_other_seeds(check):
    noise = "x = x * (torch.rand(16, 8) < 0.9 if NEW else torch.empty(16, 8).bernoulli_(0.9))"
    results = check(prepare=noise)["program"]["results"]
    assert pick(results, "verdict", "source", "judged_by") == (
        "random_stream",
        "train.py:7",
        "seeds",
    )


@pytest.mark.thorough
def test_another_rate_of_dropout_is_no_other_stream(check):
    results = check(set_up="model[1].p = 0.25 if NEW else 0.2")["program"]["results"]
    assert pick(results, "verdict", "step", "module") == ("changed", 1, "Sequential.1")


@pytest.mark.thorough
def test_another_order_of_summing_is_round_off(check):
    summing = "x = x + (x.flip(1) if NEW else x).sum(1, keepdim=True) / 9"
    assert check(prepare=summing)["program"]["results"]["verdict"] == "round_off"


@pytest.mark.thorough
def test_what_comes_after_the_loop_is_compared(check):
    results = check(finish="print(model.train(NEW)(x).sum())")["program"]["results"]
    assert pick(results, "verdict", "step", "in_step") == ("changed", 30, False)


@pytest.mark.thorough
def test_a_learning_rate_is_compared(check):
    set_up = "optimizer = torch.optim.Adam(model.parameters(), 0.0105 if NEW else 0.01)"
    results = check(set_up=set_up, update="optimizer.step()")["program"]["results"]
    assert pick(results, "verdict", "name", "source") == ("changed", "lr", "train.py:11")


@pytest.mark.thorough
def test_an_op_with_equal_inputs_gets_a_reproducer_that_runs(check, product, tmp_path):
    (faulty := tmp_path / "faulty").mkdir()
    (faulty / "sitecustomize.py").write_text(
        "import torch\nlibrary = torch.library.Library('aten', 'IMPL')\n"
        "library.impl('erf', lambda x: x.tanh(), 'CPU')\n"
    )
    done = check("--env", f"new:PYTHONPATH={faulty}", prepare="x = x.erf()")
    assert pick(done["program"]["results"], "verdict", "op") == ("changed", "aten::erf"), (
        done.output
    )
    code = product.run("export", "--reproducer", "program", "--minimal").stdout
    assert "aten::erf, from the case program, gave other results by itself." in code
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("resume", "answer"),
    [("torch.load('c.pt')", "not_safe"), ("torch.load('c.pt', weights_only=False)", None)],
)
def test_a_checkpoint_is_opened_as_the_program_would_open_it(check, resume, answer):
    done = check(
        "--env",
        "old:TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1",
        set_up=f"if os.path.exists('c.pt'): {resume}",
        finish="torch.save([model.state_dict(), argparse.Namespace()], 'c.pt')",
    )
    sentence = done.report["decision"]["sentence"]
    assert ("cannot resume from c.pt" in sentence) == done["program"]["newly_fails"] == bool(answer)


@pytest.mark.thorough
def test_the_check_can_be_left_out(check):
    done = check("--no-results", prepare="x = x + NEW")
    assert (done["program"]["outputs"], done["program"]["results"]["verdict"]) == ("unchecked",) * 2


@pytest.mark.thorough
def test_a_loop_that_starts_again_within_a_step_keeps_its_draws_apart(product, tmp_path):
    source = """import torch
model = torch.nn.Linear(1, 1)
for epoch in range(3):
    for x in torch.utils.data.DataLoader(torch.randn(80, 1), 4, shuffle=True):
        y = model(x)
    print(y.sum().item())
"""
    project = write_project(tmp_path / "acme", {"train.py": source})
    sides = [real_torch(tmp_path, side) for side in "ab"]
    done = product.compare(*sides, "--project", project, "--budget", "0.01", "--", "train.py")
    assert done["program"]["results"]["verdict"] == "identical"
