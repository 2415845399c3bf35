"""`export --bundle` and `import`, between two homes and to a server."""

from dataclasses import replace

import pytest

from tests.support.product import write_workloads

pytestmark = pytest.mark.slow


def test_a_run_comes_home_by_file_and_by_server(product, tmp_path):
    source = "@workload()\ndef step(device):\n    return lambda: torch.spend(1e-3)"
    file = write_workloads(tmp_path / "elsewhere/w.py", source)
    assert "No run has ended yet" in product.run("export", "--bundle", "b").stdout
    report = product.compare("2.8.0", "2.9.0", "-w", file).report
    assert "The bundle holds run 1, in" in product.run("export", "--bundle", "b").stdout
    assert product.run("export", "--bundle", "1").returncode == 2
    assert product.run("export", "1", "1").returncode == 2

    home = replace(product, variables=product.variables | {"TORCHTREND_HOME": f"{tmp_path}/other"})
    (tmp_path / "cut").write_bytes((tmp_path / "b").read_bytes()[:-9])
    refused = home.run("import", "cut")
    assert refused.returncode == 2 and "cut short" in refused.stdout
    assert "Cannot read nowhere" in home.run("import", "nowhere").stdout
    assert home.run("import", "b").stdout == "Added run 1.\n"
    # The file that a bundle names is not imported, although this machine has it.
    assert home.run("export", "--reproducer", "step").returncode == 2
    with home.serving("--no-worker") as server:
        again = product.run("import", "b", "--server", server.address)
        assert again.stdout == "Nothing was added. Already here: run 1.\n"
        assert server.get("/runs/1") == report | {"imported": True}
