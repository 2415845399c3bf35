# /// script
# dependencies = ["transformers>=4.50"]
# ///
"""A small Hugging Face model as a workload.

torchtrend compare 2.7.1 2.8.0 -w examples/hugging_face.py
"""

from collections.abc import Callable

import torch
from transformers import AutoModel

from torchtrend import workload

MODEL = "sentence-transformers/all-MiniLM-L6-v2"  # 90 MB, downloaded on first use


@workload(params={"tokens": [16, 128]}, work=lambda tokens: tokens)
def minilm(device: str, tokens: int) -> Callable[[], torch.Tensor]:
    """Embed one sentence with MiniLM."""
    model = AutoModel.from_pretrained(MODEL).to(device).eval()
    ids = torch.arange(1000, 1000 + tokens, device=device).unsqueeze(0)

    def embed() -> torch.Tensor:
        with torch.no_grad():
            return model(ids).last_hidden_state.mean(dim=1)

    return embed
