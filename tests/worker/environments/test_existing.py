import venv

import pytest

from tests.support.index import HOST_PYTHON, TORCH_SOURCE
from torchtrend.model.builds import Build


@pytest.fixture
def python(tmp_path):
    """An interpreter whose torch is not compiled yet, is chatty, and counts its imports."""
    venv.create(tmp_path / "mine", symlinks=True)
    site = tmp_path / f"mine/lib/python{HOST_PYTHON}/site-packages"
    source = TORCH_SOURCE.format(version="2.17.0a0+git1234", git="1234")
    counter = f"open({str(tmp_path / 'imports')!r}, 'a').write('.')"
    (site / "torch.py").write_text(f"{source}\nprint('hello', end='')\n{counter}\n")
    (site / "My_Models-4.0.dist-info").mkdir()
    (site / "My_Models-4.0.dist-info/METADATA").write_text("Name: My_Models\nVersion: 4.0\n")
    return tmp_path / "mine/bin/python"


def test_an_interpreter_is_inspected_once_and_never_written_to(python, opened, settings, tmp_path):
    before = set((tmp_path / "mine").rglob("*"))
    builds = Build("a", interpreter=str(python)), Build("b", alias="mine")
    ready = opened(*builds, builds={"mine": python}).ready

    assert ready["a"] == ready["b"]
    assert (ready["a"].python, ready["a"].lock) == (python, "my-models==4.0\n")
    assert (ready["a"].facts.version, ready["a"].facts.git) == ("2.17.0a0+git1234", "1234")
    assert (tmp_path / "imports").read_text() == "."
    assert set((tmp_path / "mine").rglob("*")) == before
    assert ready["a"].variables == {"PYTHONPYCACHEPREFIX": str(settings.envs / "bytecode")}
    assert list((settings.envs / "bytecode").rglob("torch.*.pyc"))


def test_an_interpreter_must_already_have_the_workloads_packages(python, opened):
    build = Build("a", interpreter=str(python))
    assert not opened(build, packages=["my.models>=4", "old; python_version < '3'"]).failed
    failure = opened(build, packages=["my-models>=5", "einops"]).failed["a"]
    assert "lacks einops, my-models>=5" in failure


def test_an_interpreter_without_torch_or_that_is_not_there_says_so(opened, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    failed = opened(
        Build("bare", interpreter=str(tmp_path / "bare/bin/python")),
        Build("gone", alias="gone"),
        Build("typo", alias="gone2"),
        builds={"gone": tmp_path / "python"},
    ).failed
    assert "No module named 'torch'" in failed["bare"]
    assert "cannot be run: No such file" in failed["gone"]
    assert "TORCHTREND_BUILDS. Closest: gone." in failed["typo"]
