"""All of `token_logprobs` as one CUDA C kernel, which reads each logit at most once."""

from __future__ import annotations

import torch

from torchtrend.workloads._nvrtc import launch

THREADS = 512  # a power of two, for the tree below
SOURCE = (
    f"#define THREADS {THREADS}\n"
    + """
// Adds a partial sum of exponentials to another. Each is kept relative to its own largest logit.
__device__ inline void merge(float& peak, float& sum, float other_peak, float other_sum) {
    float higher = fmaxf(peak, other_peak);
    sum = sum * expf(peak - higher) + other_sum * expf(other_peak - higher);
    peak = higher;
}

// One block for each token.
extern "C" __global__ void token_logprobs(const float* logits, const long long* labels,
                                          float* totals, long long seq, long long vocabulary) {
    __shared__ float peaks[THREADS], sums[THREADS];
    const long long token = blockIdx.x, label = labels[token];
    if (label < 0) return;
    const float* row = logits + token * vocabulary;
    const int thread = threadIdx.x;

    float peak = -3e38f, sum = 0;  // finite, so that a logit of minus infinity gives no NaN
    #pragma unroll 4
    for (int i = thread; i < vocabulary; i += THREADS) merge(peak, sum, row[i], 1);

    for (int half = THREADS / 2; half > 0; half /= 2) {
        peaks[thread] = peak;
        sums[thread] = sum;
        __syncthreads();
        if (thread < half) merge(peak, sum, peaks[thread + half], sums[thread + half]);
        __syncthreads();
    }
    if (thread == 0) atomicAdd(totals + token / seq, row[label] - peak - logf(sum));
}
"""
)


def cuda_c_logprobs(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Run the kernel on contiguous float32 logits and int64 labels. It skips negative labels."""
    batch, seq, vocabulary = logits.shape
    totals = logits.new_zeros(batch)
    launch(SOURCE, "token_logprobs", batch * seq, THREADS, logits, labels, totals, seq, vocabulary)
    return totals
