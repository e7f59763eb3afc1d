"""The same updates in tuned PyTorch: channels-last, with fused Adam. Each is given its batch, and samples nothing."""

import copy
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from benchmarks import work


def _torso() -> list[nn.Module]:
    convolutions = (nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3))
    return [*(part for layer in convolutions for part in (layer, nn.ReLU(inplace=True))), nn.Flatten()]


class Noisy(nn.Module):
    """Factorized noise as two products, which at this batch size is faster than forming the noisy matrix."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mean, self.spread = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        before, after = (torch.randn(size, device=x.device) for size in (self.mean.in_features, self.mean.out_features))
        return self.mean(x) + self.spread(x * before.sign() * before.abs().sqrt()) * after.sign() * after.abs().sqrt()


class RainbowNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(*_torso(), Noisy(3136, 512), nn.ReLU(inplace=True))
        self.value, self.advantage = Noisy(512, work.ATOMS), Noisy(512, work.ACTIONS * work.ATOMS)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = self.body(x)
        advantage = self.advantage(features).view(-1, work.ACTIONS, work.ATOMS)
        return self.value(features)[:, None] + advantage - advantage.mean(1, keepdim=True)


def make_update(name: str, device: str = "cpu", compiled: bool = False) -> Callable[[], None]:
    """`name` is dqn, double_dqn or rainbow."""
    plain = nn.Sequential(*_torso(), nn.Linear(3136, 512), nn.ReLU(inplace=True), nn.Linear(512, work.ACTIONS))
    online = (RainbowNetwork() if name == "rainbow" else plain).to(device, memory_format=torch.channels_last)
    target = copy.deepcopy(online)
    optimizer = torch.optim.Adam(online.parameters(), work.LEARNING_RATE, fused=True, capturable=device != "cpu")
    frames = torch.randint(0, 256, (2, work.BATCH, 4, 84, 84), dtype=torch.uint8, device=device)
    now, later = (stacks.contiguous(memory_format=torch.channels_last) for stacks in frames)
    rows, actions = (
        torch.arange(work.BATCH, device=device),
        torch.randint(0, work.ACTIONS, (work.BATCH,), device=device),
    )
    rewards, support = torch.randn(work.BATCH, device=device), torch.linspace(-10, 10, work.ATOMS, device=device)

    def scalar_loss() -> torch.Tensor:
        with torch.no_grad():
            q = target(after := later / 255)
            value = q.amax(1) if name == "dqn" else q[rows, online(after).argmax(1)]
        return functional.smooth_l1_loss(online(now / 255).gather(1, actions[:, None])[:, 0], rewards + 0.99 * value)

    def categorical_loss() -> torch.Tensor:
        with torch.no_grad():
            best = (online(after := later / 255).softmax(2) @ support).argmax(1)
            returns = (rewards[:, None] + 0.97 * support).clamp(-10, 10)
            shares = (1 - (returns[:, :, None] - support).abs() / (support[1] - support[0])).clamp(min=0)
            projected = (target(after)[rows, best].softmax(1)[:, None] @ shares)[:, 0]
        return -(projected * online(now / 255)[rows, actions].log_softmax(1)).sum(1).mean()

    loss = categorical_loss if name == "rainbow" else scalar_loss
    loss = torch.compile(loss) if compiled else loss

    def run() -> None:
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10, foreach=True)
        optimizer.step()

    return run


def update(name: str = "dqn", compiled: bool = False) -> float:
    """Milliseconds."""
    return work.median_milliseconds(make_update(name, compiled=compiled))


def large_product() -> float:
    """The milliseconds that 2.2 GFLOP take in a large float32 product, by the faster of PyTorch and NumPy."""
    a, b = torch.randn(2, 2048, 2048)
    times = [work.median_milliseconds(lambda x=x, y=y: x @ y, warm_up=1) for x, y in ((a, b), (a.numpy(), b.numpy()))]
    return min(times) * 2.2e9 / (2 * 2048**3)
