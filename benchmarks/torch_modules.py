"""Times Double DQN's update of PyTorch modules that Argmax has translated, on the CPU.

python -m benchmarks.torch_modules [--threads N] [--seconds S] [--cpu-time]

The Nature network is set beside Argmax's own, and a small transformer beside the same update in PyTorch. The sides take
turns, and each figure is the median of its turns. Argmax's updates include sampling, and PyTorch is given its batch.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import gymnasium
import numpy as np
import torch
from torch import nn

from argmax.agents import DoubleDQN
from argmax.envs.making import make_env, resolve
from argmax.envs.settings import EnvSettings

ACTIONS = 6
BATCH = 32
STORED_STEPS = 300
UPDATES_IN_A_TURN = 10
SEQUENCE = (16, 8)  # the transformer's observations: tokens, and numbers in each
WIDTH = 64


class Nature(nn.Module):
    """Mnih et al.'s network, written to take bytes."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, ACTIONS)),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x / 255.0)


class Transformer(nn.Module):
    """Two encoder layers with four heads, and no dropout."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(SEQUENCE[1], WIDTH)
        self.positions = nn.Parameter(torch.randn(SEQUENCE[0], WIDTH))
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.0, batch_first=True), 2)
        self.output = nn.Linear(WIDTH, ACTIONS)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.output(self.encoder(self.embed(x) + self.positions).mean(1))


def pong_frames() -> list[np.ndarray]:
    """The observations of random play."""
    env = make_env(resolve(EnvSettings(id="ALE/Pong-v5")))
    actions = np.random.default_rng(0).integers(ACTIONS, size=STORED_STEPS)
    return [np.array(env.reset(seed=0)[0]), *(np.array(env.step(action)[0]) for action in actions)]


def agent_on(observations: list[np.ndarray], network: nn.Module | None, threads: int) -> DoubleDQN:
    """An agent whose replay holds the steps between these observations."""
    first = observations[0]
    space = gymnasium.spaces.Box(*((0, 255) if first.dtype == np.uint8 else (-9, 9)), first.shape, first.dtype)
    settings = {"batch_size": BATCH, "learning_starts": 10**9, "replay": {"capacity": 4 * STORED_STEPS}}
    machine = {"device": "cpu", "threads": threads, "engine": "compiled"}
    agent = DoubleDQN(space, gymnasium.spaces.Discrete(ACTIONS), network=network, **settings, **machine)
    for step in range(STORED_STEPS):
        agent.observe(observations[step], step % ACTIONS, step % 3 - 1, observations[step + 1], False)
    return agent


def pytorch_update(online: nn.Module, observations: list[np.ndarray]) -> Callable[[], None]:
    """The same update in eager PyTorch, with fused Adam."""
    target = copy.deepcopy(online).eval()
    optimizer = torch.optim.Adam(online.parameters(), 1e-4, fused=True)
    steps = torch.from_numpy(np.array(observations[: BATCH + 1]))
    actions = torch.arange(BATCH)[:, None] % ACTIONS

    def update() -> None:
        with torch.no_grad():
            targets = 1 + 0.99 * target(steps[1:]).gather(1, online(steps[1:]).argmax(1, keepdim=True))
        optimizer.zero_grad()
        nn.functional.huber_loss(online(steps[:-1]).gather(1, actions), targets).backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10.0)
        optimizer.step()

    return update


def compare(title: str, sides: dict[str, Callable[[], object]], seconds: float, clock: Callable[[], float]) -> None:
    """Print the milliseconds of each of two updates, and the first's time as a share of the second's."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for update in [*sides.values()] * 3:
        update()
    end = clock() + seconds
    while clock() < end:
        for name, update in sides.items():
            started = clock()
            for _ in range(UPDATES_IN_A_TURN):
                update()
            times[name].append(1000 * (clock() - started) / UPDATES_IN_A_TURN)
    medians = [statistics.median(turns) for turns in times.values()]
    figures = ", ".join(f"{name} {median:.2f} ms" for name, median in zip(sides, medians, strict=True))
    print(f"{title}: {figures}, ratio {medians[0] / medians[1]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=8.0, help="for each of the two comparisons")
    parser.add_argument("--cpu-time", action="store_true", help="count the process's CPU time, on a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    frames = pong_frames()
    built_in = agent_on(frames, None, options.threads)
    module = Nature()
    parameters = dict(built_in.network.namedparams())
    layers = ["torso/conv1", "torso/conv2", "torso/conv3", "hidden/0/linear", "output"]
    weights = [parameters[f"/{layer}/{name}"].array for layer in layers for name in "Wb"]
    for parameter, values in zip(module.parameters(), weights, strict=True):  # the time depends on the ReLUs' zeros
        parameter.data.copy_(torch.from_numpy(values.copy()))
    translated = agent_on(frames, module, options.threads)
    sides = {"translated": translated.core.learner.update, "built in": built_in.core.learner.update}
    compare("Nature network on Pong", sides, options.seconds, clock)

    sequences = list(np.random.default_rng(0).standard_normal((STORED_STEPS + 1, *SEQUENCE), np.float32))
    transformer = Transformer()
    translated = agent_on(sequences, transformer, options.threads)
    sides = {"translated": translated.core.learner.update, "PyTorch": pytorch_update(transformer, sequences)}
    compare("Transformer", sides, options.seconds, clock)


if __name__ == "__main__":
    main()
