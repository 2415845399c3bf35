"""Help is quick because it imports little."""

import subprocess
import sys

LIST_IMPORTS = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr))
from torchtrend.cli.main import main
main()
"""
TYPERS_OWN = {"typer", "click", "annotated_doc", "shellingham", "typing_extensions"}
SMALL_MODULES = {"authoring", "errors", "model", "model.metrics", "model.options"}


def test_help_imports_no_library_but_typer_and_little_of_the_product():
    words = [sys.executable, "-c", LIST_IMPORTS, "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "compare" in done.stdout
    imported = set(done.stderr.split())
    libraries = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert libraries <= {"torchtrend", *TYPERS_OWN}
    own = {name.removeprefix("torchtrend.") for name in imported if name.startswith("torchtrend.")}
    assert {name for name in own if not name.startswith("cli")} <= SMALL_MODULES
    assert "importlib.metadata" not in imported
