"""A training loop with a loader, mixed precision and a CUDA graph, for gpu_check.py.

PLANTED=work adds a sort to each step, and PLANTED=tf32 switches TF32 on. Under torchrun its ranks
average their gradients. On a CPU it has no graph, and rounds to bfloat16 in place of TF32.
"""

import os

import torch
from torch import distributed, nn

PLANTED, IS_RANK = os.environ.get("PLANTED"), "RANK" in os.environ
ON_A_CARD = torch.cuda.is_available()
BATCH, WIDTH, STEPS = (512, 2048, 60) if ON_A_CARD else (64, 256, 60)

device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if ON_A_CARD else "cpu")
if ON_A_CARD:
    torch.cuda.set_device(device)
if IS_RANK:
    distributed.init_process_group("nccl" if ON_A_CARD else "gloo")
torch.backends.cuda.matmul.allow_tf32 = PLANTED == "tf32"
torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(STEPS, BATCH, 32), torch.randn(STEPS, BATCH, 64))
loader = torch.utils.data.DataLoader(data, batch_size=None, num_workers=1, pin_memory=ON_A_CARD)
layers = (layer for _ in range(8) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU()))
trunk = nn.Sequential(nn.Linear(32, WIDTH), *layers).to(device)
head = nn.Linear(WIDTH, 64).to(device)
weights = [*trunk.parameters(), *head.parameters()]
optimizer = torch.optim.SGD(weights, lr=0.01)
x, y = torch.zeros(BATCH, 32, device=device), torch.zeros(BATCH, 64, device=device)
noise = torch.rand(2**25 if ON_A_CARD else 2**17, device=device)


def step():
    with torch.autocast(device.type, cache_enabled=False):
        features = trunk(x)
    coarse = PLANTED == "tf32" and not ON_A_CARD
    prediction = head(features.float())
    loss = ((prediction.bfloat16().float() if coarse else prediction) - y).square().mean()
    loss.backward()
    for weight in weights if IS_RANK else ():
        distributed.all_reduce(weight.grad)
    optimizer.step()
    return loss.detach()


graph = None
if ON_A_CARD and not IS_RANK:
    warming = torch.cuda.Stream()
    warming.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warming):
        for _ in range(3):
            optimizer.zero_grad()
            step()
    torch.cuda.current_stream().wait_stream(warming)
    optimizer.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = step()

for number, (inputs, targets) in enumerate(loader, 1):
    x.copy_(inputs, non_blocking=True)
    y.copy_(targets, non_blocking=True)
    if PLANTED == "work":
        noise.sort()  # the planted line
    if graph:
        graph.replay()
    else:
        optimizer.zero_grad()
        loss = step()
    if number % 20 == 0:
        print(number, loss.item())
if IS_RANK:
    distributed.destroy_process_group()
