"""The CUDA-only variants, on a real card."""

import pytest
import torch

from torchtrend.workloads.forum.textcnn import textcnn
from torchtrend.workloads.forum.token_logprobs import token_logprobs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["triton", "cuda_c"])
def kernel(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    return request.param


@pytest.mark.parametrize("seq", [1, 37, 512])
def test_a_fused_kernel_matches_torch_on_every_call(kernel, seq):
    variants = token_logprobs("cuda", seq)
    for _ in range(3):
        torch.testing.assert_close(variants[kernel](), variants["gather"](), rtol=1e-5, atol=1e-4)


def test_a_fused_kernel_runs_on_the_current_stream(kernel):
    variants = token_logprobs("cuda", 64)
    expected = variants[kernel]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # records only what is queued on the stream that it makes current
        totals = variants[kernel]()
    graph.replay()
    torch.testing.assert_close(totals, expected, rtol=1e-5, atol=1e-4)


def test_the_cudnn_benchmark_variant_agrees_and_restores_the_switch():
    variants = textcnn("cuda", batch=8, length=32)
    before = torch.backends.cudnn.benchmark
    result = variants["cudnn_benchmark"]()
    assert torch.backends.cudnn.benchmark == before
    torch.testing.assert_close(result, variants["conv2d"](), rtol=1e-3, atol=1e-3)
