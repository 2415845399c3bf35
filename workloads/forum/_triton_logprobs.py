"""All of `token_logprobs` as one Triton kernel, which reads each logit at most once."""

import torch

try:
    import triton
    import triton.language as tl
except ImportError as error:
    raise NotImplementedError(f"this build has no Triton: {error}") from None


# Triton reads annotations as kernel types, so the run-time arguments have none.
@triton.jit  # type: ignore[untyped-decorator]
def _kernel(logits, labels, totals, seq, VOCABULARY: tl.constexpr, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    token = tl.program_id(0).to(tl.int64)
    label = tl.load(labels + token)
    if label >= 0:
        row = logits + token * VOCABULARY
        # Each lane sums exponentials relative to the largest logit that it has seen. The start
        # is finite, so that a logit of minus infinity gives no NaN.
        sums = tl.zeros([BLOCK], tl.float32)
        peaks = sums - 3e38
        for start in range(0, VOCABULARY, BLOCK):
            columns = start + tl.arange(0, BLOCK)
            values = tl.load(row + columns, mask=columns < VOCABULARY, other=float("-inf"))
            higher = tl.maximum(peaks, values)
            sums = sums * tl.exp(peaks - higher) + tl.exp(values - higher)
            peaks = higher
        peak = tl.max(peaks, 0)
        total = tl.sum(sums * tl.exp(peaks - peak), 0)
        tl.atomic_add(totals + token // seq, tl.load(row + label) - peak - tl.log(total))


def triton_logprobs(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Run the kernel on contiguous float32 logits and int64 labels. It skips negative labels."""
    batch, seq, vocabulary = logits.shape
    totals = logits.new_zeros(batch)
    _kernel[(batch * seq,)](logits, labels, totals, seq, vocabulary, BLOCK=2048, num_warps=8)
    return totals
