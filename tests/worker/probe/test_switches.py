"""The switches of the tests' own torch."""

import os
from pathlib import Path

import pytest
import torch

from torchtrend.worker.probe.switches import FOLDER, Switches


@pytest.mark.slow  # torch imports its compiler for this switch
def test_deterministic_algorithms_are_switched_back():
    switches = Switches()
    torch.use_deterministic_algorithms(True)
    assert switches.restore(switches.defaults)
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_preferred_libraries_and_the_folder_are_put_back(tmp_path):
    cuda, switches = torch.backends.cuda, Switches()
    before = cuda.preferred_blas_library(), cuda.preferred_linalg_library(), Path.cwd()
    cuda.preferred_blas_library("cublaslt")
    cuda.preferred_linalg_library("cusolver")
    os.chdir(tmp_path)
    tmp_path.rmdir()
    assert switches.restore(switches.defaults)
    assert (cuda.preferred_blas_library(), cuda.preferred_linalg_library(), Path.cwd()) == before
    assert "backends.cuda.preferred_blas_library" in switches.describe_defaults()
    assert FOLDER not in switches.describe_defaults()
