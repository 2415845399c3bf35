"""Time charged to the wrong line: on a V100, a pick seemed to take the convolution's 1.4 s."""

from __future__ import annotations

from typing import Callable

import torch
import torch.nn.functional as F

from torchtrend import phase, workload

CHANNELS = 512


@workload(
    params={"length": 2000, "kernel": [5, 250]},
    cuda_params={"length": 160_000, "kernel": [5, 20_000]},
    suites={"forum": "*", "quick": "*.host_index[*kernel=5]"},
    work=lambda length, kernel: (length - kernel + 1) * kernel,
)
def long_conv_index(device: str, length: int, kernel: int) -> dict[str, Callable[[], torch.Tensor]]:
    """A depthwise conv1d, then one channel of its input picked by an index tensor."""
    signal = torch.randn(1, CHANNELS, length, device=device)
    weight = torch.randn(CHANNELS, 1, kernel, device=device)
    on_host = torch.tensor([7])
    on_device = on_host.to(device)

    def convolve_and_pick(index: torch.Tensor) -> torch.Tensor:
        with phase("conv"):
            F.conv1d(signal, weight, groups=CHANNELS)
        with phase("index"):
            return signal[:, index]

    return {
        "host_index": lambda: convolve_and_pick(on_host),
        "device_index": lambda: convolve_and_pick(on_device),
    }
