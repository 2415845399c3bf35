import pytest
import torch

from torchtrend.worker.probe import failures


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        (lambda: torch.linalg.cholesky(torch.eye(2).half()), "unsupported"),
        (lambda: torch.fft.fft(torch.ones(4).bfloat16()), "unsupported"),
        (lambda: torch.nn.functional.op_of_the_future, "unsupported"),
        (lambda: torch.ones(1).op_of_the_future, "unsupported"),
        (lambda: __import__("torch.of_the_future"), "unsupported"),
        (lambda: torch.ones(2) @ torch.ones(3), "error"),
        (lambda: __import__("torchvision_of_the_future"), "error"),
        (lambda: [].mean(), "error"),
    ],
)
def test_a_missing_feature_is_told_from_an_error(call, verdict):
    with pytest.raises(Exception) as raised:
        call()
    assert failures.describe(raised.value)["verdict"] == verdict
