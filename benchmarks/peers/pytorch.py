"""Argmax's updates in tuned PyTorch: channels-last, with fused Adam. Each is given its batch, and samples nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from benchmarks import work
from benchmarks.peers import torch_losses as losses
from benchmarks.peers.torch_losses import Batch, Nets
from benchmarks.peers.torch_networks import Noisy, Shape


@dataclass(frozen=True)
class Twin:
    """The loss, network and optimizer settings that make an update in PyTorch the same as one of Argmax's."""

    loss: Callable[[Nets, Batch], Tensor]
    shape: Shape = field(default_factory=Shape)
    has_one_step: bool = False  # the batch has a second set of next observations
    l2: float = 0.0
    shrinks: bool = False  # the weights shrink every `work.HOOK_EVERY` updates, as with `benchmarks.plugs.shrink`
    further_steps: int = 0  # of each sequence, before and after those that are trained on
    has_radam: bool = False  # the optimizer is RAdam, of which PyTorch has no fused form
    weight_decay: float = 0.0
    target_tau: float | None = None  # how far the target network moves toward the online one in each update
    clips: bool = True  # the gradient's norm is clipped


_SPR = Shape(atoms=work.ATOMS, dueling=True, min_max=True)
_BTR = Shape("impala", width=2, spectral_norm=True, pool=6, implicit=True, dueling=True, separate_streams=True)

TWINS = {
    "dqn": Twin(losses.dqn),
    "double_dqn": Twin(losses.double_dqn),
    "dqfd": Twin(losses.dqfd, has_one_step=True, l2=1e-5),
    "c51": Twin(losses.c51, Shape(atoms=work.ATOMS)),
    "qr_dqn": Twin(losses.qr_dqn, Shape(atoms=losses.QUANTILES)),
    "iqn": Twin(losses.iqn, Shape(implicit=True)),
    "rainbow": Twin(losses.rainbow, Shape(atoms=work.ATOMS, dueling=True, noisy=True)),
    "munchausen": Twin(losses.munchausen),
    "cql": Twin(losses.cql),
    "bcq": Twin(losses.bcq, Shape(atoms=2)),
    "bc": Twin(losses.bc),
    "drqn": Twin(losses.drqn, Shape(kind="recurrent"), further_steps=1),
    "r2d2": Twin(losses.r2d2, Shape(kind="recurrent", dueling=True), further_steps=work.BURN_IN + work.N_STEP),
    "pqn": Twin(losses.pqn, Shape(layer_norm=True), has_radam=True),
    "bootstrapped": Twin(losses.bootstrapped, Shape(kind="ensemble")),
    "der": Twin(losses.rainbow, Shape(atoms=work.ATOMS, dueling=True, noisy=True), clips=False),
    "drq": Twin(losses.drq, Shape(dueling=True), clips=False),
    "spr": Twin(losses.spr, replace(_SPR, noisy=True, padded=True), target_tau=1.0, clips=False),
    "bbf": Twin(
        losses.spr, replace(_SPR, torso="impala", width=4, hidden=2048), weight_decay=0.1, target_tau=0.005, clips=False
    ),
    "btr": Twin(losses.btr, replace(_BTR, noisy=True)),
    "impala": Twin(losses.dqn, Shape(torso="impala", hidden=256)),
    "own_target": Twin(losses.soft_target),
    "own_loss": Twin(losses.predict_reward),
    "own_head": Twin(losses.two_estimates, Shape(atoms=2)),
    "own_augment": Twin(losses.add_noise),
    "own_priority": Twin(losses.capped_priority),
    "own_hook": Twin(losses.double_dqn, shrinks=True),
}


class Update:
    """One twin's update, on a fixed batch of random frames. Calling it does one."""

    def __init__(self, name: str, device: str = "cpu", bf16: bool = False, compiled: bool = False) -> None:
        twin = TWINS[name]
        self._twin = twin
        self._nets = Nets(twin.shape, bf16).to(device, memory_format=torch.channels_last)
        self._learned = [parameter for parameter in self._nets.parameters() if parameter.requires_grad]
        self._noisy = [layer for layer in self._nets.modules() if isinstance(layer, Noisy)]
        method, fastest = (torch.optim.RAdam, "foreach") if twin.has_radam else (torch.optim.Adam, "fused")
        method = torch.optim.AdamW if twin.weight_decay else method
        self._optimizer = method(
            self._learned,
            work.LEARNING_RATE,
            weight_decay=twin.l2 or twin.weight_decay,
            capturable=device != "cpu",
            **{fastest: True},
        )
        rows = work.BATCH + twin.further_steps * work.SEQUENCES
        frames = torch.randint(0, 256, (3, rows, 4, 84, 84), dtype=torch.uint8, device=device)
        self._frames = [stacks.contiguous(memory_format=torch.channels_last) for stacks in frames]
        self._numbers = {
            "actions": torch.randint(0, work.ACTIONS, (work.BATCH,), device=device),
            "rewards": torch.randn(work.BATCH, device=device),
            "discounts": torch.full((work.BATCH,), 0.99, device=device),
            "is_demo": torch.ones(work.BATCH, device=device),
            "returns": torch.randn(work.BATCH, device=device),
            "states": torch.zeros(work.SEQUENCES, 2 * work.MEMORY, device=device),
            "weights": torch.ones(work.BATCH, device=device),
        }
        if twin.loss is losses.spr:
            ahead = (work.FUTURE_STEPS, work.BATCH)
            future = torch.randint(0, 256, (*ahead, 84, 84, 4), dtype=torch.uint8, device=device)
            self._numbers |= {
                "future_observations": future.permute(0, 1, 4, 2, 3),
                "future_actions": torch.randint(0, work.ACTIONS, ahead, device=device),
                "future_is_real": torch.ones(ahead, device=device),
            }
        self._loss = torch.compile(self._mean_loss) if compiled else self._mean_loss
        self._step: Callable[[], None] = self._learn
        self._count = 0

    def __call__(self) -> None:
        self._step()
        self._count += 1
        if self._twin.shrinks and self._count % work.HOOK_EVERY == 0:
            for parameter in self._nets.online.parameters():
                parameter.detach().mul_(work.SHRINK)

    def record(self) -> None:
        """Make each later update one launch of a CUDA graph."""
        graph = torch.cuda.CUDAGraph()
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # recording needs a warm-up away from the default stream
            for _ in range(3):
                self._learn()
        torch.cuda.synchronize()
        self._optimizer.zero_grad()
        with torch.cuda.graph(graph):
            self._learn()
        self._step = graph.replay

    def check_finite(self) -> None:
        """Raise an error if a weight has stopped being a number. It waits for the device."""
        if not self._nets.online.output.weight.isfinite().all():
            raise RuntimeError("the weights are no longer finite numbers")

    def _mean_loss(self) -> Tensor:
        now, later, one_later = self._frames
        needs_later = self._twin.loss not in (losses.drqn, losses.r2d2, losses.pqn)
        if self._twin.loss not in (losses.drq, losses.spr):  # which shift the bytes first
            now = now / 255
            if needs_later:
                later = later / 255
        batch = Batch(observations=now, next_observations=later, **self._numbers)
        if self._twin.has_one_step:
            batch = replace(batch, one_step=replace(batch, next_observations=one_later / 255))
        return (self._twin.loss(self._nets, batch) * batch.weights).mean()

    def _learn(self) -> None:
        if tau := self._twin.target_tau:
            for ours, theirs in zip(self._nets.target.parameters(), self._nets.online.parameters(), strict=True):
                ours.lerp_(theirs.detach(), tau)
        for layer in self._noisy:
            layer.draw()
        self._optimizer.zero_grad()
        self._loss().backward()
        if self._twin.clips:
            nn.utils.clip_grad_norm_(self._learned, 10, foreach=True)
        self._optimizer.step()


def update(name: str = "dqn", bf16: bool = False, compiled: bool = False) -> float:
    """Milliseconds for an update of the twin `name` on the CPU. With `compiled`, its loss uses `torch.compile`."""
    return work.median_milliseconds(Update(name, bf16=bf16, compiled=compiled))


def large_product() -> float:
    """The milliseconds that 2.2 GFLOP take in a large float32 product, by the faster of PyTorch and NumPy."""
    a, b = torch.randn(2, 2048, 2048)
    times = [work.median_milliseconds(lambda x=x, y=y: x @ y, warm_up=1) for x, y in ((a, b), (a.numpy(), b.numpy()))]
    return min(times) * 2.2e9 / (2 * 2048**3)
