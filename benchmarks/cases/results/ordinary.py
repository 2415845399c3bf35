"""Programs with nothing planted. The first argument names one."""

import sys
import time

import torch
from models import Encoder, Experts, Recurrent, convnet, fit, images, mlp, sentences, vectors
from torch import nn, optim
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

STEPS = 100


def train(model, source, optimizer=optim.Adam, lr=1e-3, **options):
    batches = (source() for _ in range(STEPS))
    fit(model, optimizer(model.parameters(), lr=lr), batches, **options)


def momentum(parameters, lr):
    return optim.SGD(parameters, lr, momentum=0.9, weight_decay=1e-4)


class Noisy(TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return (x.flip(2) if torch.rand(()) < 0.5 else x) + 0.1 * torch.randn_like(x), y


def loader_workers():
    model, data = convnet(), Noisy(*images(500))
    loader = DataLoader(data, 16, shuffle=True, num_workers=2)
    fit(model, optim.Adam(model.parameters()), (batch for _ in range(3) for batch in loader))


def scheduled():
    model = mlp()
    optimizer = optim.AdamW(model.parameters())
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=STEPS + 1)
    fit(model, optimizer, (vectors() for _ in range(STEPS)), schedule.step, clip=0.5)


def compiled():
    model = mlp(0.1)
    train(torch.compile(model) if torch.__version__ >= "2.1" else model, vectors)


def in_bfloat16():
    train(mlp().bfloat16(), lambda: ((batch := vectors())[0].bfloat16(), batch[1]), optim.AdamW)


def adversarial():
    make = nn.Sequential(nn.Linear(8, 64), nn.LeakyReLU(0.2), nn.Linear(64, 32))
    judge = nn.Sequential(nn.Linear(32, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1))
    maker, critic = (optim.Adam(net.parameters(), 2e-3, (0.5, 0.999)) for net in (make, judge))
    for _ in range(STEPS):
        fake = make(torch.randn(64, 8))
        critic.zero_grad()
        scores = torch.cat([-judge(vectors()[0] + 1), judge(fake.detach())])
        functional.softplus(scores).mean().backward()
        critic.step()
        maker.zero_grad()
        (loss := functional.softplus(-judge(fake)).mean()).backward()
        maker.step()
    print("final", loss.item())


def policy():
    model, state = mlp(), vectors(8)[0]
    optimizer = optim.Adam(model.parameters(), 3e-3)
    for _ in range(STEPS):
        choice = torch.distributions.Categorical(logits=model(state))
        action = choice.sample()
        reward = state.gather(1, action[:, None]).squeeze(1)
        state = (state.roll(1, 1) + functional.one_hot(action, 32)).tanh()
        optimizer.zero_grad()
        (loss := -(choice.log_prob(action) * reward).mean()).backward()
        optimizer.step()
    print("final", loss.item())


@torch.inference_mode()
def generating():
    model, tokens = Encoder().eval(), sentences(4)[0]
    for _ in range(STEPS):
        scores = model(tokens[:, -24:])
        tokens = torch.cat([tokens, scores.argmax(1, keepdim=True)], 1)
    print(tokens[0].tolist())
    print("final", scores.logsumexp(1).mean().item())


def by_hand():
    first, second = (torch.randn(shape).mul(0.1).requires_grad_() for shape in ((32, 99), (99, 10)))
    for _ in range(STEPS):
        x, y = vectors()
        (loss := functional.cross_entropy((x @ first).relu() @ second, y)).backward()
        with torch.no_grad():
            for weight in (first, second):
                weight -= 0.5 * weight.grad
                weight.grad = None
    print("final", loss.item())


def solving():
    times, root = [], torch.randn(300, 300)
    matrix, target = root @ root.T + torch.eye(300), torch.randn(300)
    x, rest, way = torch.zeros(300), target.clone(), target.clone()
    for _ in range(STEPS):
        start, before, moved = time.perf_counter(), rest.dot(rest), matrix @ way
        length = before / way.dot(moved)
        x, rest = x + length * way, rest - length * moved
        way = rest + rest.dot(rest) / before * way
        times.append(time.perf_counter() - start)
    print("seconds", torch.tensor(times).mean().item())
    print("final", (x - torch.linalg.solve(matrix, target)).norm().item())


def quasi_newton():
    model, (x, y) = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 10)), vectors(512)
    optimizer = optim.LBFGS(model.parameters(), lr=0.5, max_iter=4)

    def closure():
        optimizer.zero_grad()
        (loss := functional.cross_entropy(model(x), y, label_smoothing=0.1)).backward()
        return loss

    for _ in range(25):
        loss = optimizer.step(closure)
    print("final", loss.item())


PROGRAMS = {
    "adam": lambda: train(mlp(), vectors),
    "dropout": lambda: train(mlp(0.3), vectors, momentum, 0.05),
    "batch_norm": lambda: train(convnet(), images, lr=1e-2),
    "batch_norm_sgd": lambda: train(convnet(), images, momentum, 0.1),
    "attention": lambda: train(Encoder(), sentences, optim.AdamW),
    "attention_dropout": lambda: train(Encoder(0.1), sentences, optim.AdamW, clip=1.0),
    "attention_autocast": lambda: train(Encoder(), sentences, optim.AdamW, autocast=True),
    "convolution_autocast": lambda: train(convnet(), images, momentum, 0.05, autocast=True),
    "lstm": lambda: train(Recurrent(), sentences, clip=1.0),
    "experts": lambda: train(Experts(), vectors),
} | {
    program.__name__: program
    for program in (
        *(loader_workers, scheduled, compiled, in_bfloat16, adversarial),
        *(policy, generating, by_hand, solving, quasi_newton),
    )
}

if __name__ == "__main__":
    PROGRAMS[sys.argv[1]]()
