"""What is said of a program that ran under no build. The outputs are those of real programs."""

import subprocess
import sys

import pytest

from tests.support.interpreters import scripted_build_with_pytest
from tests.support.projects import TRAIN, notebook, write_project
from torchtrend.formatting.advice import advice
from torchtrend.model.measurements import Failure
from torchtrend.worker.subjects.programs.advice import advise

FILES = {"lib/layers.py": "", "lib/rich.py": "", "acme/__init__.py": "", "acme/hidden.py": ""}
NO_CAUSE = "No cause is known"
WRAPPED = "try: import absent\nexcept ImportError: raise ImportError('Install the extras')"


def told(project, output, kind="code"):
    failure = Failure("error", "It failed.", output, kind)
    return advice(advise(failure, project, project, {"DATA_ROOT", "DEBUG", "token"}))


def output_of(project, *command):
    done = subprocess.run(command, cwd=project, env={}, capture_output=True, text=True)
    assert done.returncode
    return done.stderr


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import sklearn.metrics", "sklearn is not installed. Add --with scikit-learn."),
        ("import absent", "--with absent, if that has the module's name"),
        (WRAPPED, "The module absent is not installed"),
        ("import layers", "Add --env PYTHONPATH={}/lib."),
        ("import hidden", "The module hidden is not installed"),
        ("import acme.absent", NO_CAUSE),
        (
            "import numpy.absent",
            "numpy has no numpy.absent. Choose one that has it by --with numpy==",
        ),
        ("from numpy import absent", "numpy has no numpy.absent"),
        ("from os import absent", "The Python of these builds has no os.absent"),
        ("import ctypes; ctypes.CDLL('libabsent.so')", "The library libabsent.so was not found"),
        ("open('data/x.bin')", "There is no file data/x.bin. It runs from {},"),
        ("import os; os.environ['token']", "--env token."),
        ("import os; int(os.getenv('DATA_ROOT'))", "DATA_ROOT is set here, but was not passed on"),
        ("exit('Please set DATA_ROOT.')", "DATA_ROOT is set here"),
        ("import os\nroot = os.getenv('DATA_ROOT', '/absent')\nopen(root)", "add --env DATA_ROOT."),
        ("import os; os.environ['NEVER_SET']", NO_CAUSE),
        ("import logging\nlogging.error('DEBUG is off')\nlevel = logging.DEBUG / 0", NO_CAUSE),
        ("import subprocess; subprocess.run(['absent'])", "There is no command absent"),
        ("import argparse; argparse.ArgumentParser().parse_args(['-x'])", "arguments: -x"),
        ("raise AssertionError('Torch not compiled with CUDA enabled')", "It needs a GPU"),
        ("try: import absent\nexcept ImportError: 1 / 0", NO_CAUSE),
    ],
)
def test_a_cause_comes_from_the_error(tmp_path, code, words):
    project = write_project(tmp_path, FILES | {"train.py": code})
    assert words.format(project) in told(project, output_of(project, sys.executable, "train.py"))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ([sys.executable, "absent.py"], "absent.py. Make or download"),
        ([sys.executable, "-m", "absent"], "The module absent is not installed"),
        ([sys.executable, "-m", "absent.train"], "The module absent is not installed"),
        (["/bin/sh", "absent.sh"], "There is no file absent.sh"),
        (["/bin/sh", "-c", "absent --help"], "There is no command absent"),
        (["/bin/sh", "-uc", "echo $DATA_ROOT"], "DATA_ROOT is set here"),
    ],
)
def test_a_cause_comes_from_the_last_line(tmp_path, command, words):
    assert words in told(tmp_path, output_of(tmp_path, *command))


def test_a_module_that_is_both_a_file_and_a_package_gets_both_ways(tmp_path):
    words = told(write_project(tmp_path, FILES), "ModuleNotFoundError: No module named 'rich'")
    assert "--env PYTHONPATH=" in words and "--with rich instead" in words


def test_a_timeout_is_the_cause_whatever_was_printed(tmp_path):
    assert "--timeout" in told(tmp_path, "ImportError: No module named 'apex'", "timeout")


def compare(product, folder, files, *words, builds=("2.8.0", "2.9.0")):
    project = write_project(folder / "acme", files)
    return product.compare(*builds, "--project", project, "--budget", "0.01", *words)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("train.py", "Add --with tensorboard."),
        ("demo.ipynb", "Pass it with --env ACME_KEY."),
        ("absent", "There is no command absent."),
    ],
)
def test_the_decision_gives_the_advice_once(product, tmp_path, command, words):
    product.variables["ACME_KEY"] = "not-for-the-report"
    cells = notebook("import os\nos.environ['ACME_KEY']")
    files = {"train.py": "import tensorboard", "demo.ipynb": cells}
    done = compare(product, tmp_path, files, "--", command)
    assert words in done.report["decision"]["sentence"] and words in done["program"]["error"]
    assert " ".join(done.output.split()).count(words) == 1
    assert "not-for-the-report" not in f"{done.output}{done.report}"


@pytest.mark.slow
def test_a_module_that_is_missed_after_the_steps_is_not_put_down_to_shortening(product, tmp_path):
    source = TRAIN.replace("14", "100_000") + "import matplotlib"
    done = compare(product, tmp_path, {"train.py": source}, "--", "train.py")
    notes = " ".join(done.report["notes"])
    assert "Add --with matplotlib." in notes and "When it is shortened" not in notes


@pytest.mark.slow
@pytest.mark.parametrize(
    "test", ["import sklearn", "def test_a(): import sklearn\ntest_b = test_a"]
)
def test_tests_get_the_advice_too(product, tmp_path, test):
    builds = [scripted_build_with_pytest(tmp_path, version) for version in ("2.8.0", "2.9.0")]
    done = compare(product, tmp_path, {"test_it.py": test}, "--pytest", "test_it.py", builds=builds)
    assert "Add --with scikit-learn." in " ".join(done.output.split())
    assert "def" not in test or "scikit-learn" in done.report["decision"]["sentence"]


@pytest.mark.slow
def test_an_error_that_names_each_builds_own_folder_is_one_failure(product, tmp_path):
    project = write_project(tmp_path / "acme", {"train.py": "from numpy import absent"})
    report = product.compare("2.8.0", "2.9.0", "--project", project, "--", "train.py").report
    sentence = report["decision"]["sentence"]
    assert "fails in 2.8.0 and 2.9.0" in sentence and "site-packages" not in sentence
