"""The optimizer step dominates: reported as 3.5 s of a 3.6 s training step, on CPU."""

from __future__ import annotations

from typing import Callable

import torch
import torch.nn.functional as F

from torchtrend import phase, workload

WORDS_PER_DOCUMENT = 200


def tfidf(docs: int, features: int) -> torch.Tensor:
    """Return a COO matrix with rows of unit length, from hashed words that follow Zipf's law."""
    ranks = (features ** torch.rand(docs, WORDS_PER_DOCUMENT, dtype=torch.float64)).long()
    cells = torch.arange(docs).unsqueeze(1) * features + ranks * 2654435761 % features
    cells, counts = cells.unique(return_counts=True)
    rows, words = torch.div(cells, features, rounding_mode="floor"), cells % features
    values = counts * (1 + (docs / words.bincount()[words]).log())
    values /= torch.zeros(docs).index_add_(0, rows, values.square()).sqrt()[rows]
    return torch.sparse_coo_tensor(torch.stack([rows, words]), values, (docs, features)).coalesce()


@workload(
    params={"docs": 1000, "features": 2**20},
    cuda_params={"docs": 18_000, "features": 2**24},
    suites={"forum": "*", "quick": "*.embedding_bag[*]"},
    work=lambda docs, features: docs * WORDS_PER_DOCUMENT + features,
)
def sparse_logreg(device: str, docs: int, features: int) -> dict[str, Callable[[], object]]:
    """The first SGD step of a logistic regression over tf-idf rows."""
    matrix = tfidf(docs, features).to(device)
    (rows, words), values = matrix.indices(), matrix.values()
    offsets = torch.searchsorted(rows, torch.arange(docs, device=device))
    labels = torch.randint(2, (docs, 1), device=device).float()
    weight = torch.zeros(features, 1, device=device, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1.0)

    def bags(sparse: bool) -> torch.Tensor:
        return F.embedding_bag(
            words, weight, offsets, mode="sum", sparse=sparse, per_sample_weights=values
        )

    def step(predict: Callable[[], torch.Tensor], coalesce: bool = False) -> object:
        weight.grad = None
        weight.detach().zero_()  # every call is the first step, so nothing drifts
        with phase("forward"):
            loss = F.binary_cross_entropy_with_logits(predict(), labels)
        with phase("backward"):
            loss.backward()
        with phase("step"):
            if coalesce and weight.grad is not None:
                weight.grad = weight.grad.coalesce()
            optimizer.step()
        return loss.detach(), weight.detach()

    return {
        "embedding_bag": lambda: step(lambda: bags(sparse=True)),
        "embedding_bag_coalesced": lambda: step(lambda: bags(sparse=True), coalesce=True),
        "embedding_bag_dense": lambda: step(lambda: bags(sparse=False)),
        "sparse_linear": lambda: step(lambda: F.linear(matrix, weight.t())),
    }
