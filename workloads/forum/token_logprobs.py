"""Equal results, far apart: reported as 2.7 ms against 77 ms on an A100."""

from __future__ import annotations

from typing import Callable

import torch
import torch.nn.functional as F

from torchtrend import workload
from torchtrend.workloads.forum._cuda_c_logprobs import cuda_c_logprobs

VOCABULARY = 50257
IGNORED = -100


@workload(params={"seq": 64}, cuda_params={"seq": 512}, suites=["forum", "quick"])
def token_logprobs(device: str, seq: int) -> dict[str, Callable[[], torch.Tensor]]:
    """Total log-probability of each sequence, from a language model's logits."""
    logits = torch.randn(2, seq, VOCABULARY, device=device)
    labels = torch.randint(VOCABULARY, (2, seq), device=device)
    labels[:, : seq // 3] = IGNORED

    def gather() -> torch.Tensor:
        picked = logits.log_softmax(-1).gather(-1, labels.clamp(min=0).unsqueeze(-1))
        return (picked.squeeze(-1) * (labels != IGNORED)).sum(-1)

    def permuted() -> torch.Tensor:
        return -F.cross_entropy(logits.permute(0, 2, 1), labels, reduction="none").sum(-1)

    def flat() -> torch.Tensor:
        losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        return -losses.view_as(labels).sum(-1)

    def triton() -> torch.Tensor:
        from torchtrend.workloads.forum._triton_logprobs import triton_logprobs

        return triton_logprobs(logits, labels)

    variants = {"gather": gather, "cross_entropy_permuted": permuted, "cross_entropy_flat": flat}
    if device == "cuda":
        variants.update(triton=triton, cuda_c=lambda: cuda_c_logprobs(logits, labels))
    return variants
