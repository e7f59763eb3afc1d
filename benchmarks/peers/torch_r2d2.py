"""The update of `r2d2.yaml` in tuned PyTorch, with `nn.LSTM`. It is given its batch, which has no padding."""

import copy

import torch
from torch import Tensor, nn

from benchmarks import work

BATCH = 16
BURN_IN = 8
LENGTH = 32
N_STEP = 5
INPUTS = 4
WIDTH = 64
SLOPE = 1e-3  # of value rescaling


class Network(nn.Module):
    """The dueling LSTM network of `r2d2.yaml`."""

    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(INPUTS, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU())
        self.memory = nn.LSTM(WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, work.ACTIONS)
        self.value = nn.Linear(WIDTH, 1)

    def forward(self, observations: Tensor, state: tuple[Tensor, Tensor]) -> Tensor:
        """Q-values of (steps, batch, actions), for the steps after the burn-in."""
        with torch.no_grad():
            _, state = self.memory(self.encode(observations[:BURN_IN]), state)
        h, _ = self.memory(self.encode(observations[BURN_IN:]), state)
        advantages = self.output(h)
        return advantages - advantages.mean(2, keepdim=True) + self.value(h)


def squash(x: Tensor) -> Tensor:
    """R2D2's value rescaling."""
    return x.sign() * ((x.abs() + 1).sqrt() - 1) + SLOPE * x


def expand(x: Tensor) -> Tensor:
    """The inverse of R2D2's value rescaling."""
    return x.sign() * ((((1 + 4 * SLOPE * (x.abs() + 1 + SLOPE)).sqrt() - 1) / (2 * SLOPE)) ** 2 - 1)


def update(threads: int) -> float:
    """Milliseconds for an R2D2 update on that many threads of the CPU."""
    torch.set_num_threads(threads)
    online = Network()
    target = copy.deepcopy(online).requires_grad_(False)
    optimizer = torch.optim.Adam(online.parameters(), 1e-3, fused=True)
    observations = torch.randn(BURN_IN + LENGTH + N_STEP, BATCH, INPUTS)
    state = tuple(torch.randn(2, 1, BATCH, WIDTH))
    actions = torch.randint(work.ACTIONS, (LENGTH, BATCH, 1))
    rewards = torch.randn(LENGTH, BATCH, 1)
    weights = torch.ones(BATCH, 1)
    priorities = torch.zeros(BATCH, 1)

    def learn() -> None:
        q = online(observations, state)
        with torch.no_grad():
            later = target(observations, state)[N_STEP:].gather(2, q[N_STEP:].argmax(2, keepdim=True))
            targets = squash(rewards + 0.99**N_STEP * expand(later))
        errors = q[:LENGTH].gather(2, actions) - targets
        sizes = errors.detach().abs()
        torch.add(0.9 * sizes.amax(0), sizes.mean(0), alpha=0.1, out=priorities)
        optimizer.zero_grad()
        (errors.square() * weights).mean().backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10, foreach=True)
        optimizer.step()

    return work.median_milliseconds(learn)
