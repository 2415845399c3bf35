import site

from torchtrend.catalog.stubs import Finder


def is_stubbed(finder, importer):
    code = compile("finder.find_spec('triton', None)", str(importer), "eval")
    return eval(code, {"finder": finder}) is not None


def test_installed_workloads_get_stubs_and_a_projects_libraries_do_not(tmp_path, monkeypatch):
    installed = tmp_path / ".venv" / "site-packages"
    monkeypatch.setattr(site, "getsitepackages", lambda: [str(installed)])
    assert is_stubbed(Finder(installed / "workloads"), installed / "workloads" / "w.py")
    in_project = Finder(tmp_path / "bench", tmp_path)
    assert is_stubbed(in_project, tmp_path / "acme.py")
    assert not is_stubbed(in_project, installed / "numpy.py")
