"""One run of awkward workloads on real torch. Only the build `new` misbehaves."""

import pytest

from tests.support.product import Product, real_torch, write_workloads

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

WORKLOADS = """
import random
import numpy
import torch.nn.functional as F
from neighbour import ANSWER

NEW = os.environ.get("SIDE") == "new"

def only_in_new(name, act):
    workload(name=name)(lambda device: lambda: act() if NEW else None)

only_in_new("raises", lambda: torch.ones(2) @ torch.ones(3))
only_in_new("exits", lambda: sys.exit(4))
only_in_new("aborts", os.abort)
only_in_new("too_large", lambda: torch.empty(2**60, dtype=torch.uint8))
only_in_new("lacks", lambda: torch.linalg.cholesky(torch.eye(2).half()))
only_in_new("grows", lambda: torch.ones(2**23).sum() and None)

@workload()
def prints(device):
    return lambda: print("x" * 2000, "é\\0") or os.write(2, b"\\xff" * 50)

def switches():
    return (
        torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_num_threads(),
        torch.is_anomaly_enabled(), torch.backends.cuda.matmul.allow_tf32,
        torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision(),
        torch.backends.cudnn.benchmark, torch.empty(1).device.type,
    )

def flip():
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(False)
    torch.set_num_threads(2)
    torch.set_anomaly_enabled(True)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False

def check():
    assert switches() == (torch.float32, True, 1, False, False, True, "highest", False, "cpu")

@workload()
def flips_in_a_variant(device):
    return {"flips": flip, "checks": check}

@workload()
def flips_in_set_up(device):
    flip()
    def call():
        assert not torch.is_grad_enabled()
    return call

@workload()
def flips_the_new_tf32_switch(device):
    torch.backends.fp32_precision = "tf32"
    return lambda: None

@workload()
def after_the_flips(device):
    check()
    return check

@workload()
def seeded(device):
    values = torch.rand(3), random.random(), numpy.random.rand(), ANSWER
    return lambda: values

@workload()
def wrong(device):
    x = torch.randn(100)
    return lambda: x * (1.1 if NEW else 1)

@workload()
def ill_conditioned(device):
    x = torch.randn(1000) + 1e4
    return lambda: (x * 3 / 3 if NEW else x) - 1e4

@workload()
def random_op(device):
    return lambda: torch.rand(9) + NEW

@workload()
def own_generator(device):
    return lambda: torch.rand(9, generator=torch.Generator().manual_seed(int(NEW)))

@workload()
def unrepeatable(device):
    return lambda: torch.tensor(float(os.getpid() % 7 + os.getpid() * 1e3)).sin()

@workload()
def generator_changed(device):
    x = torch.randn(20)[10 * NEW :][:10].clone()
    return lambda: x * 2

@workload()
def training(device):
    model, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
    def step(dropout):
        loss = dropout(model(x)).square().mean()
        with torch.no_grad():
            model.weight *= 0.999
        return loss
    return {
        "one": lambda: step(lambda h: h),
        "two": lambda: step(lambda h: h * 1),
        "dropout": lambda: step(F.dropout),
    }

@workload()
def ways(device):
    x = torch.randn(1000)
    return {"fast": lambda: x * x, "slow": lambda: time.sleep(0.002) or x * x, "odd": lambda: x + x}

@workload()
def unlistable(device):
    a, b, c = torch.arange(3).tolist()
    return {f"v{n}": lambda: a for n in (b, c)}

@workload()
def slow_start(device):
    waits = [0.5 * NEW]
    return lambda: waits and time.sleep(waits.pop()) or None

@workload()
def buried(device):
    x, y = torch.randn(100, 100), torch.randn(20_000)
    def step():
        with phase("forward"):
            z = x @ x
        with phase("tail"):
            if NEW:
                y.sort()
        return z
    return step

@workload()
def has_the_imported_pages(device):
    statuses = [open(f"/proc/{pid}/status").read() for pid in (os.getpid(), os.getppid())]
    own, imported = (int(status.split("RssFile:")[1].split()[0]) for status in statuses)
    assert own > 0.9 * imported, (own, imported)
    return lambda: None

@workload()
def in_python(device):
    x = torch.randn(100)
    return lambda: (sum(range(20_000 * NEW)), x.sin())[1]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    file = write_workloads(folder / "team" / "random.py", WORKLOADS)
    (folder / "team" / "neighbour.py").write_text("ANSWER = 42")
    builds = real_torch(folder, "old"), real_torch(folder, "new")
    product = Product(folder, {"TORCHTREND_HOME": str(folder / "home")})
    flags = "--threshold", "90%", "--fail-on-regression"
    found = product.compare(*builds, "-w", file, *flags)
    assert found.status == 1, found.output
    return found


@pytest.mark.parametrize(
    ("case", "reason", "traceback"),
    [
        ("raises", "RuntimeError: inconsistent tensor size", "torch.ones(2) @ torch.ones(3)"),
        ("exits", "SystemExit: 4", "random.py"),
        ("aborts", "killed by SIGABRT", "random.py"),
        ("too_large", "allocate", "random.py"),
    ],
)
def test_a_bad_case_is_an_error_in_that_build_alone(run, case, reason, traceback):
    first_line, _, rest = run[case]["error"].partition("\n")
    assert (run[case]["verdict"], run[case]["newly_fails"]) == ("error", True)
    assert first_line.startswith("In new: ") and reason in first_line and traceback in rest
    assert run[case]["baseline_seconds"] > 0


def test_bad_cases_harm_no_other(run):
    failed = {one["case"] for one in run.report["comparisons"] if one["ratio"] is None}
    assert failed == {"raises", "exits", "aborts", "too_large", "lacks"}
    assert run.report["summaries"][0]["left_out"] == 5


def test_a_fork_has_the_library_pages_that_a_plain_process_would(run):
    assert run["has_the_imported_pages"]["error"] is None


def test_a_missing_feature_is_unsupported(run):
    assert run["lacks"]["verdict"] == "unsupported"


def test_output_is_kept_up_to_a_limit(run):
    assert 1000 < run.measurement("prints", "new")["printed"].count("x") <= 4096


def test_a_flipped_switch_stays_with_its_case(run):
    for case in ("flips_in_a_variant.checks", "flips_in_set_up", "after_the_flips"):
        assert run[case]["error"] is None


@pytest.mark.parametrize(
    ("case", "outputs"),
    [
        ("seeded", "agree"),
        ("training.one", "agree"),
        ("wrong", "differ"),
        ("ill_conditioned", "agree"),
        ("random_op", "unchecked"),
        ("own_generator", "unchecked"),
        ("unrepeatable", "unchecked"),
        ("generator_changed", "unchecked"),
    ],
)
def test_results_are_compared_where_they_can_be(run, case, outputs):
    assert run[case]["outputs"] == outputs


def test_only_a_real_disagreement_of_variants_is_reported(run):
    assert set(run.findings("variants_disagree")) == {("ways.odd", "old"), ("ways.odd", "new")}


def test_the_slow_variant_is_found(run):
    assert "as long as fast, with equal" in run.findings("faster_variant")["ways.slow", "new"]


def test_variants_that_could_not_be_listed_are_found_by_the_probe(run):
    assert run["unlistable.v1"]["ratio"] and run["unlistable.v2"]["ratio"]


def test_the_first_call_is_a_figure_of_its_own(run):
    assert run.measurement("slow_start", "new")["survey"]["first_call_seconds"] >= 0.5


def test_the_peak_of_a_call_is_measured(run):
    peak_bytes = run.measurement("grows", "new")["survey"]["peak_bytes"]
    assert peak_bytes == pytest.approx(2**25, rel=0.1)


def test_phases_are_timed_apart(run):
    forward, tail = run["buried"]["phases"]
    assert (forward["phase"], tail["phase"]) == ("forward", "tail")
    assert tail["candidate_seconds"] > 10 * tail["baseline_seconds"]


def test_the_buried_op_is_blamed_with_its_shapes_and_phase(run):
    op = run["buried"]["ops"][0]
    assert (op["op"], op["change"], op["shapes"][0]) == ("aten::sort", "appeared", "[20000]")
    assert run["buried"]["cause"].startswith("aten::sort on [20000] is new")
    assert run["buried"]["cause"].endswith("mostly in the tail phase.")
    assert run["buried"]["cause"] in run.output


def test_time_added_in_python_is_blamed_on_no_op(run):
    added = run["in_python"]["candidate_seconds"] - run["in_python"]["baseline_seconds"]
    assert run["in_python"]["unexplained_seconds"] > 0.8 * added
    assert "outside any op" in run["in_python"]["cause"] and "aten" not in run["in_python"]["cause"]


def test_the_builds_defaults_are_recorded(run):
    defaults = run.report["builds"][0]["defaults"]
    assert defaults["backends.cuda.matmul.allow_tf32"] == "False"
    assert defaults["optim.Optimizer.zero_grad(set_to_none)"] == "True"


def test_a_late_import_is_not_charged_to_an_op_of_the_tables(tmp_path):
    product = Product(tmp_path, {"TORCHTREND_HOME": str(tmp_path / "home")})
    builds = real_torch(tmp_path, "old"), real_torch(tmp_path, "new")
    case = "op_optim_AdamW[dtype=float32,shape=4x16384]"
    report = product.compare(*builds, "-w", case, "--budget", "0.5").report
    assert [side["survey"]["import_bytes"] for side in report["measurements"]] == [{}, {}]
