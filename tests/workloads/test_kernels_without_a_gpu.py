import ctypes
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from torchtrend.workloads import _nvrtc
from torchtrend.workloads.forum._cuda_c_logprobs import SOURCE, cuda_c_logprobs

STREAM = 0x7F12_3456_7890  # wider than an int
VOCABULARIES = [7, 512, 50257]

needs_nvrtc = pytest.mark.skipif(torch.version.cuda is None, reason="a CPU wheel has no NVRTC")


def problem(vocabulary):
    """Logits that overflow a plain exp, one of them masked out, and the answer in float64."""
    torch.manual_seed(0)
    logits, labels = 200 + 3 * torch.randn(3, 2, vocabulary), torch.randint(1, vocabulary, (3, 2))
    logits[..., 0] = -torch.inf
    labels[0], labels[1, 0], labels[2, 0] = -100, -100, vocabulary - 1
    losses = F.cross_entropy(logits.double().transpose(1, 2), labels, reduction="none")
    return logits, labels, -losses.sum(1).float()


def in_fresh_python(code, *args, **variables):
    """Triton decides on import whether it interprets."""
    settings = f"import os, sys, torch; os.environ.update({variables!r})"
    imports = "from torchtrend.workloads.forum._triton_logprobs import _kernel, triton_logprobs"
    script = f"{settings}\n{imports}\n{code}"
    return subprocess.check_output([sys.executable, "-c", script, *map(str, args)], text=True)


@pytest.fixture(scope="module")
def host_library(tmp_path_factory):
    if shutil.which("g++") is None:
        pytest.skip("running CUDA C on the host needs g++")
    folder, source = tmp_path_factory.mktemp("driver"), Path(__file__).with_name("host_driver.cpp")
    (folder / "kernel.cu").write_text(SOURCE)
    flags = ["-O1", "-shared", "-fPIC", "-pthread", "-I", folder]
    subprocess.run(["g++", *flags, source, "-o", folder / "driver.so"], check=True)
    return ctypes.CDLL(str(folder / "driver.so"))


@pytest.fixture
def host_driver(host_library, monkeypatch):
    monkeypatch.setattr(_nvrtc, "_driver", lambda: host_library)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=STREAM))
    _nvrtc._load.cache_clear()
    yield host_library
    _nvrtc._load.cache_clear()


@needs_nvrtc
@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (8, 9), (9, 0)])
def test_the_cuda_c_compiles_with_the_wheels_nvrtc(capability):
    cubin = _nvrtc.compile_cubin(SOURCE, capability)
    assert cubin.startswith(b"\x7fELF")
    assert b"token_logprobs" in cubin


@needs_nvrtc
def test_a_compile_error_carries_the_compilers_message():
    with pytest.raises(RuntimeError, match=r"kernel\.cu\(1\).*misspelt"):
        _nvrtc.compile_cubin("__global__ void f() { misspelt(); }", (9, 0))


@needs_nvrtc
def test_a_card_that_nvrtc_does_not_know_is_unsupported():
    with pytest.raises(NotImplementedError, match="sm_990"):
        _nvrtc.compile_cubin(SOURCE, (99, 0))


@needs_nvrtc
@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_the_cuda_c_matches_torch_on_host_threads(host_driver, vocabulary):
    logits, labels, expected = problem(vocabulary)
    torch.testing.assert_close(cuda_c_logprobs(logits, labels), expected)
    assert ctypes.c_void_p.in_dll(host_driver, "last_stream").value == STREAM


@needs_nvrtc
def test_a_driver_error_names_the_call_and_the_reason(host_driver):
    with pytest.raises(RuntimeError, match="500 in cuModuleGetFunction: named symbol not found"):
        _nvrtc.launch(SOURCE, "misspelt", 1, 1)


@pytest.mark.slow
def test_the_triton_kernel_matches_torch_in_the_interpreter(tmp_path):
    pytest.importorskip("triton")
    problems, file = [problem(vocabulary) for vocabulary in VOCABULARIES], tmp_path / "tensors.pt"
    torch.save(problems, file)
    code = "torch.save([triton_logprobs(*p[:2]) for p in torch.load(sys.argv[1])], sys.argv[1])"
    in_fresh_python(code, file, TRITON_INTERPRET="1")
    torch.testing.assert_close(torch.load(file), [expected for *_, expected in problems])


@pytest.mark.slow
def test_the_triton_kernel_compiles_for_an_h100(tmp_path):
    pytest.importorskip("triton")
    code = """
import triton
types = dict(logits="*fp32", labels="*i64", totals="*fp32", seq="i32")
sizes = dict(VOCABULARY=50257, BLOCK=2048)
source = triton.compiler.ASTSource(_kernel, types | dict.fromkeys(sizes, "constexpr"), sizes)
print(triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32)).asm["ptx"])
"""
    assert ".target sm_90" in in_fresh_python(code, TRITON_CACHE_DIR=str(tmp_path))
