import socket

import pytest

from tests.support.product import HEADER, running_with, write_workloads
from torchtrend.catalog import list_catalog
from torchtrend.catalog.listing import cached_listing

PLAIN = "@workload()\ndef plain(device):\n    return lambda: 1\n"


def listed(folder, device="cpu"):
    catalog = list_catalog([folder], built_in=False)
    return {case.name: case for case in catalog.cases[device]}, list(map(str, catalog.problems))


def test_cases_are_listed_with_stand_ins_for_whatever_is_not_installed(tmp_path):
    write_workloads(
        tmp_path / "team.py",
        '''
        import torch.nn.functional as F
        from not_installed.models import Base
        print("hello")

        class Net(torch.nn.Module, Base):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(3, 4)

        @workload(params={"n": [1024, 65536]}, work=lambda n: n * 2)
        def row_sort(device, n):
            """Sort each row.

            More."""
            return lambda: 1

        @workload(suites=["mine"])
        @torch.no_grad()
        def computed(device):
            x, y = Net().to(device)(torch.randn(3) * 2 + 1).chunk(2)
            variants = {name: lambda: x for name in ("pow", "mul")}
            return variants | ({"fused": lambda: y} if device == "cuda" else {})
        ''',
    )
    cases, problems = listed(tmp_path)
    assert problems == []
    assert list(cases) == ["row_sort[n=1024]", "row_sort[n=65536]", "computed.pow", "computed.mul"]
    first = cases["row_sort[n=1024]"]
    assert (first.description, first.work) == ("Sort each row.", 2048)
    assert cases["computed.pow"].suites == ("mine",)
    assert "computed.fused" in listed(tmp_path, "cuda")[0]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("def broken(:\n", "bad.py:4: SyntaxError"),
        ("\n1 / 0\n", "bad.py:5: ZeroDivisionError"),
        ("sys.exit(1)\n", "bad.py:4: SystemExit"),
        ("os._exit(1)\n", "bad.py:1: listing its workloads ended the process"),
        ("@workload()\ndef w(device):\n    pass\n", "bad.py:4: w must return a callable"),
        ("@workload()\ndef w(device):\n    return 3\n", "bad.py:4: w must return a callable"),
        (PLAIN, "good.py:4: the workload plain is already declared at"),
        ("@workload(params={'d': torch.half})\ndef w(device, d): ...\n", "the value torch.half"),
        ("# /// script\n# dependencies = ['a b']\n# ///\n", "bad.py:4: HeaderError"),
        ("@workload(params={'n': [1, 1]})\ndef w(device, n): return id\n", "declared twice"),
    ],
)
def test_a_bad_file_is_reported_with_its_line_and_hides_no_other(tmp_path, source, problem):
    write_workloads(tmp_path / "bad.py", source)
    write_workloads(tmp_path / "good.py", PLAIN)
    cases, problems = listed(tmp_path)
    assert list(cases) == ["plain"]
    assert len(problems) == 1 and problem in problems[0]


def test_a_file_saved_on_windows_is_the_same_workload(tmp_path):
    header = '# /// script\n# dependencies = ["torch>=2", "einops >= 0.7"]\n# ///\n'
    found = []
    for name, start, newline in [("unix", "", "\n"), ("windows", "\ufeff", "\r\n")]:
        file = tmp_path / f"{name} copy.py"
        file.write_bytes((start + header + HEADER + PLAIN).replace("\n", newline).encode())
        case = listed(file)[0]["plain"]
        found.append((case.revision, case.packages))
    assert found[0] == found[1] and found[0][1] == ("einops>=0.7",)


def test_a_script_that_merely_lies_in_the_folder_is_not_run(tmp_path):
    (tmp_path / "train.py").write_text("raise SystemExit('it ran')")
    assert listed(tmp_path) == ({}, [])


def test_a_users_workload_wins_over_a_built_in_one(tmp_path):
    write_workloads(tmp_path / "mine.py", PLAIN.replace("plain", "textcnn"))
    catalog = list_catalog([tmp_path])
    assert [c.name for c in catalog.cases["cpu"] if c.workload == "textcnn"] == ["textcnn"]
    assert catalog.problems == []


EDITED = """
from shapes import side
SCALE = 2
OTHER = 5

def helper(n):
    return n * SCALE

@workload(params={"n": [1]})
def mine(device, n):
    "Says what it does."
    return lambda: helper(n) + side()

@workload()
def another(device):
    return lambda: OTHER

def declare(name, text):
    workload(name=name)(lambda device: lambda: eval(text))

for name, text in [("row_a", "1 + 1"), ("row_b", "2 + 2")]:
    declare(name, text)

@workload(revision="7")
def pinned(device):
    return lambda: SCALE
"""
SHAPES = "def side():\n    return 3\n\ndef unused():\n    return 4\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("helper(n) +", "helper(n) -", {"mine[n=1]"}),
        ("n * SCALE", "n + SCALE", {"mine[n=1]"}),
        ("SCALE = 2", "SCALE = 3", {"mine[n=1]"}),
        ("return 3", "return 30", {"mine[n=1]"}),
        ("OTHER = 5", "OTHER = 6", {"another"}),
        ("2 + 2", "2 * 2", {"row_b"}),
        ("OTHER = 5", "OTHER = 5\ntorch.set_default_dtype(torch.half)", "all"),
        ("return 4", "return 40", set()),
        ("Says what it does.", "Reworded.", set()),
        ('"n": [1]', '"n": [1, 2]', set()),
        ("SCALE = 2", "\n\n# why\nSCALE  =  2", set()),
    ],
)
def test_an_edit_changes_the_revision_of_what_it_touches_alone(tmp_path, old, new, changed):
    revisions = []
    for folder, replacement in [(tmp_path / "before", old), (tmp_path / "after", new)]:
        write_workloads(folder / "team.py", EDITED.replace(old, replacement))
        (folder / "shapes.py").write_text(SHAPES.replace(old, replacement))
        revisions.append({name: case.revision for name, case in listed(folder)[0].items()})
    expected = set(revisions[0]) - {"pinned"} if changed == "all" else changed
    assert {name for name in revisions[0] if revisions[0][name] != revisions[1][name]} == expected


def test_a_file_may_read_the_version_of_torch_at_its_top(tmp_path):
    source = """
        from packaging.version import Version
        MAJOR, MINOR = map(int, torch.__version__.split(".")[:2])
        if Version(torch.__version__) >= Version("2.1") and torch.__version__ >= (2, 1):
            workload(name="recent")(lambda device: int)
    """
    catalog = list_catalog([write_workloads(tmp_path / "w.py", source)], built_in=False)
    assert ([case.name for case in catalog.cases["cpu"]], catalog.problems) == (["recent"], [])


def test_a_remembered_listing_ends_with_an_edit(tmp_path):
    answers = iter([{"problems": [], "number": number}] for number in range(9))
    numbers = []
    for source in ("a = 1", "a = 1", "a = 2"):
        (tmp_path / "w.py").write_text(source)
        numbers.append(cached_listing(tmp_path, "cases", lambda: next(answers))[0]["number"])
    assert numbers == [0, 0, 1]


def test_what_a_file_starts_neither_outlives_nor_holds_up_its_listing(tmp_path):
    source = """
        import subprocess
        daemon = ["sh", "-c", f"sleep 20; : {__file__}"]
        subprocess.Popen(daemon, start_new_session=True, close_fds=False)
        if os.fork() == 0:
            time.sleep(20)
        os.fork()  # this copy goes on to the end of the file
        workload(name="forks")(lambda device: int)
    """
    write_workloads(tmp_path / "w.py", source)
    cases, problems = listed(tmp_path)
    assert (list(cases), problems) == (["forks"], [])
    assert not running_with(str(tmp_path / "w.py"))


def test_a_listed_file_harms_no_file_and_reaches_no_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = f"""
            import socket
            os.remove("{tmp_path}/last.pt")
            socket.create_connection({server.getsockname()})
        """
        write_workloads(tmp_path / "w.py", source)
        (tmp_path / "last.pt").touch()
        _, (problem,) = listed(tmp_path)
    assert (tmp_path / "last.pt").exists() and "listed in a sandbox" in str(problem)


@pytest.mark.parametrize(
    "script",
    [
        "# Trains the production workload. Compare it with torchtrend.",
        "from torchtrend import phase",
        "import model  # which has a workload too",
        "workload = 'resnet'",
    ],
)
def test_a_script_beside_the_workloads_is_not_run(tmp_path, script):
    write_workloads(tmp_path / "model.py", "@workload()\ndef step(device): return int")
    (tmp_path / "train.py").write_text(f"{script}\nraise SystemExit(2)")
    cases, problems = listed(tmp_path)
    assert (list(cases), problems) == (["step"], [])


def test_a_file_that_takes_the_decorator_from_a_helper_is_listed(tmp_path):
    write_workloads(tmp_path / "_common.py", "SIZE = 3")
    source = "from _common import workload\n@workload()\ndef b(device): return int"
    (tmp_path / "b.py").write_text(source)
    cases, problems = listed(tmp_path)
    assert (list(cases), problems) == (["b"], [])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
@pytest.mark.parametrize("name", ["b.py", "_common.py"])
def test_a_file_in_utf_16_is_reported_with_that_cause(tmp_path, name, encoding):
    (tmp_path / "_common.py").write_text(HEADER)
    (tmp_path / "b.py").write_text(f"from _common import workload\n{PLAIN}")
    (tmp_path / name).write_text((tmp_path / name).read_text(), encoding=encoding)
    cases, (problem,) = listed(tmp_path)
    assert not cases and "b.py:1:" in problem and "saved as UTF-16, save it as UTF-8" in problem
