"""Power iteration, with no module, optimizer or loader."""

import torch

matrix, vectors = torch.randn(512, 512), torch.randn(512, 32)
for _ in range(2_000_000):
    vectors = torch.nn.functional.normalize(matrix @ vectors, dim=0)
print(vectors.norm())
