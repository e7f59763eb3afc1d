"""The losses of Argmax's presets and of `benchmarks.plugs`, in PyTorch. `twins.py` compares the two sides.

Each is named after its preset or plug, and gives one loss for each sample. None reads a value on the host, so each can
be recorded in a CUDA graph.
"""

import copy
import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import work
from benchmarks.peers.torch_networks import SelfPrediction, Shape, make_network
from benchmarks.peers.torch_r2d2 import expand, squash

FRACTIONS = 32  # that the preset iqn samples
QUANTILES = 200  # of the preset qr_dqn


@dataclass(frozen=True)
class Batch:
    """A batch of tensors with the fields of Argmax's batch. Its frames are floats."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_observations: Tensor
    is_demo: Tensor
    weights: Tensor
    one_step: "Batch | None" = None
    returns: Tensor | None = None
    states: Tensor | None = None  # if there are any, `observations` has all those of the sequences
    future_observations: Tensor | None = None
    future_actions: Tensor | None = None
    future_is_real: Tensor | None = None


class Nets(nn.Module):
    """The networks, constants and random numbers that a PyTorch loss is given beside its batch."""

    def __init__(self, shape: Shape, bf16: bool = False) -> None:
        super().__init__()
        self.online = make_network(shape, bf16)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.reward = nn.Linear(shape.hidden, 1)  # gets a gradient only from `predict_reward`
        self.spr = SelfPrediction(self.online.torso.channels, shape.hidden) if shape.min_max else None
        self.register_buffer("support", torch.linspace(-10, 10, work.ATOMS))
        self.register_buffer("midpoints", (torch.arange(QUANTILES) + 0.5) / QUANTILES)
        self.register_buffer("priorities", torch.zeros(work.BATCH))
        self.register_buffer("members_learn", (torch.rand(work.BATCH, work.MEMBERS) < 0.5).float())

    def fractions(self, count: int = FRACTIONS) -> Tensor:
        """New random quantile fractions of (2, batch, atoms): for the observations, and for the next observations."""
        return torch.rand(2, work.BATCH, count, device=self.support.device)

    def normal_like(self, x: Tensor) -> Tensor:
        return torch.randn_like(x)

    def uniform_like(self, x: Tensor) -> Tensor:
        return torch.rand_like(x)


def _of(output: Tensor, actions: Tensor) -> Tensor:
    """Each row's Q-value, or its atoms, for that row's action."""
    index = actions.view(-1, *[1] * (output.ndim - 1)).expand(-1, 1, *output.shape[2:])
    return output.gather(1, index).squeeze(1)


def _huber(q: Tensor, batch: Batch, targets: Tensor) -> Tensor:
    return functional.smooth_l1_loss(_of(q, batch.actions), targets, reduction="none")


@torch.no_grad()
def _double_target(nets: Nets, batch: Batch) -> Tensor:
    best = nets.online(batch.next_observations).argmax(1)
    return batch.rewards + batch.discounts * _of(nets.target(batch.next_observations), best)


def _imitation(logits: Tensor, batch: Batch) -> Tensor:
    return functional.cross_entropy(logits, batch.actions, reduction="none") * batch.is_demo


def _categorical(nets: Nets, batch: Batch, double: bool, latent: Tensor | None = None) -> Tensor:
    with torch.no_grad():
        later = nets.target(batch.next_observations).softmax(2)
        chooser = nets.online(batch.next_observations).softmax(2) if double else later
        returns = (batch.rewards[:, None] + batch.discounts[:, None] * nets.support).clamp(-10, 10)
        shares = (1 - (returns[:, :, None] - nets.support).abs() * ((work.ATOMS - 1) / 20)).relu_()
        projected = (_of(later, (chooser @ nets.support).argmax(1))[:, None] @ shares)[:, 0]
    now, _ = nets.online.with_features(batch.observations, latent=latent)
    return -(projected * _of(now, batch.actions).log_softmax(1)).sum(1)


def _quantile_huber(now: Tensor, later: Tensor, fractions: Tensor, batch: Batch) -> Tensor:
    targets = batch.rewards[:, None] + batch.discounts[:, None] * _of(later, later.mean(2).argmax(1))
    return _to_quantile_targets(now, targets, fractions, batch)


def _to_quantile_targets(now: Tensor, targets: Tensor, fractions: Tensor, batch: Batch) -> Tensor:
    quantiles, samples = torch.broadcast_tensors(_of(now, batch.actions)[:, :, None], targets[:, None])
    asymmetry = torch.where(quantiles > samples, 1 - fractions[..., None], fractions[..., None])
    return (asymmetry * functional.smooth_l1_loss(quantiles, samples, reduction="none")).sum((1, 2)) / len(targets.T)


def dqn(nets: Nets, batch: Batch) -> Tensor:
    targets = batch.rewards + batch.discounts * nets.target(batch.next_observations).amax(1)
    return _huber(nets.online(batch.observations), batch, targets)


def double_dqn(nets: Nets, batch: Batch) -> Tensor:
    return _huber(nets.online(batch.observations), batch, _double_target(nets, batch))


def dqfd(nets: Nets, batch: Batch) -> Tensor:
    q = nets.online(batch.observations)
    margins = torch.full_like(q, 0.8).scatter_(1, batch.actions[:, None], 0.0)
    margin = ((q + margins).amax(1) - _of(q, batch.actions)) * batch.is_demo
    n_step, one_step = (_huber(q, batch, _double_target(nets, window)) for window in (batch, batch.one_step))
    return n_step + one_step + margin


def c51(nets: Nets, batch: Batch) -> Tensor:
    return _categorical(nets, batch, double=False)


def rainbow(nets: Nets, batch: Batch) -> Tensor:
    return _categorical(nets, batch, double=True)


def qr_dqn(nets: Nets, batch: Batch) -> Tensor:
    return _quantile_huber(nets.online(batch.observations), nets.target(batch.next_observations), nets.midpoints, batch)


def iqn(nets: Nets, batch: Batch) -> Tensor:
    """IQN's quantile Huber loss. One pass of the target network both picks the next action and values it."""
    now, later = nets.fractions()
    return _quantile_huber(
        nets.online(batch.observations, now), nets.target(batch.next_observations, later), now, batch
    )


def munchausen(nets: Nets, batch: Batch, temperature: float = 0.03) -> Tensor:
    log_policy = (nets.target(batch.observations) / temperature).log_softmax(1)
    bonus = (temperature * _of(log_policy, batch.actions)).clamp(min=-1)
    soft_value = temperature * (nets.target(batch.next_observations) / temperature).logsumexp(1)
    return _huber(nets.online(batch.observations), batch, batch.rewards + 0.9 * bonus + batch.discounts * soft_value)


def cql(nets: Nets, batch: Batch) -> Tensor:
    q = nets.online(batch.observations)
    return _huber(q, batch, _double_target(nets, batch)) + functional.cross_entropy(q, batch.actions, reduction="none")


def bcq(nets: Nets, batch: Batch) -> Tensor:
    with torch.no_grad():
        values, logits = nets.online(batch.next_observations).unbind(2)
        best = values.masked_fill(logits - logits.amax(1, keepdim=True) <= math.log(0.3), -math.inf).argmax(1)
        targets = batch.rewards + batch.discounts * _of(nets.target(batch.next_observations)[:, :, 0], best)
    q, logits = nets.online(batch.observations).unbind(2)
    return _huber(q, batch, targets) + _imitation(logits, batch)


def bc(nets: Nets, batch: Batch) -> Tensor:
    return _imitation(nets.online(batch.observations), batch)


def drqn(nets: Nets, batch: Batch) -> Tensor:
    later = nets.target(batch.observations, batch.states, 0)[work.SEQUENCES :]
    q = nets.online(batch.observations[: work.BATCH], batch.states, 0)
    return _huber(q, batch, batch.rewards + batch.discounts * later.amax(1))


def r2d2(nets: Nets, batch: Batch) -> Tensor:
    q = nets.online(batch.observations, batch.states, work.BURN_IN)
    ahead = work.N_STEP * work.SEQUENCES
    later = _of(nets.target(batch.observations, batch.states, work.BURN_IN)[ahead:], q[ahead:].argmax(1))
    return (_of(q[: work.BATCH], batch.actions) - squash(batch.rewards + batch.discounts * expand(later))) ** 2


def pqn(nets: Nets, batch: Batch) -> Tensor:
    return (_of(nets.online(batch.observations), batch.actions) - batch.returns) ** 2


def bootstrapped(nets: Nets, batch: Batch) -> Tensor:
    targets = batch.rewards[:, None] + batch.discounts[:, None] * nets.target(batch.next_observations).amax(1)
    return (_huber(nets.online(batch.observations), batch, targets) * nets.members_learn).mean(1)


def _augmented(nets: Nets, images: Tensor, most: int = 4) -> Tensor:
    """DrQ's random shift and change of intensity, for channels-last images of floats or of bytes.

    Bytes are shifted before they become floats, a whole pixel at a time.
    """
    count = len(images)
    is_bytes = images.dtype == torch.uint8
    like = nets.support.new_empty(count, 1, 1, 1)
    places = torch.arange(84, device=images.device)
    moves = [(nets.uniform_like(like) * (2 * most + 1)).long() - most for _ in range(2)]
    rows, columns = ((places + move[:, 0, 0]).clamp_(0, 83) for move in moves)
    pixels = images.permute(0, 2, 3, 1)
    pixels = pixels.view(torch.int32) if is_bytes else pixels
    pixels = pixels.gather(1, rows[:, :, None, None].expand_as(pixels))
    pixels = pixels.gather(2, columns[:, None, :, None].expand_as(pixels))
    factors = 1 + 0.05 * nets.normal_like(like).clamp_(-2, 2)
    return (pixels.view(torch.uint8) * (factors / 255) if is_bytes else pixels * factors).permute(0, 3, 1, 2)


def _with_augmented(nets: Nets, batch: Batch) -> Batch:
    now, later = (_augmented(nets, x) for x in (batch.observations, batch.next_observations))
    return replace(batch, observations=now, next_observations=later)


def drq(nets: Nets, batch: Batch) -> Tensor:
    """DrQ's loss. Its target network is always the online one, so one pass picks the next action and values it."""
    batch = _with_augmented(nets, batch)
    with torch.no_grad():
        targets = batch.rewards + batch.discounts * nets.online(batch.next_observations).amax(1)
    return _huber(nets.online(batch.observations), batch, targets)


def spr(nets: Nets, batch: Batch) -> Tensor:
    batch = _with_augmented(nets, batch)
    future = _augmented(nets, batch.future_observations.flatten(0, 1))
    targets = functional.normalize(nets.target.project(nets.target.latent(future)))
    latents = [nets.online.latent(batch.observations)]
    for actions in batch.future_actions:
        latents.append(nets.spr.transition(latents[-1], actions))
    predictions = functional.normalize(nets.spr.predictor(nets.online.project(torch.cat(latents[1:]))))
    distances = (predictions - targets).square().sum(1).view_as(batch.future_is_real)
    return _categorical(nets, batch, True, latents[0]) + 5 * (distances * batch.future_is_real).mean(0)


def btr(nets: Nets, batch: Batch, temperature: float = 0.03) -> Tensor:
    fractions, later_fractions = nets.fractions(8)
    log_policy = (nets.target(batch.observations, fractions).mean(2) / temperature).log_softmax(1)
    rewards = batch.rewards + 0.9 * (temperature * _of(log_policy, batch.actions)).clamp(min=-1)
    later = nets.target(batch.next_observations, later_fractions)
    next_log_policy = (later.mean(2, keepdim=True) / temperature).log_softmax(1)
    soft_values = (next_log_policy.exp() * (later - temperature * next_log_policy)).sum(1)
    targets = rewards[:, None] + batch.discounts[:, None] * soft_values
    return _to_quantile_targets(nets.online(batch.observations, fractions), targets, fractions, batch)


def soft_target(nets: Nets, batch: Batch) -> Tensor:
    targets = batch.rewards + batch.discounts * nets.target(batch.next_observations).logsumexp(1)
    return _huber(nets.online(batch.observations), batch, targets)


def predict_reward(nets: Nets, batch: Batch) -> Tensor:
    q, features = nets.online.with_features(batch.observations)
    return _huber(q, batch, _double_target(nets, batch)) + 0.1 * (nets.reward(features)[:, 0] - batch.rewards) ** 2


def two_estimates(nets: Nets, batch: Batch) -> Tensor:
    with torch.no_grad():
        best = nets.online(batch.next_observations).amin(2).argmax(1)
        targets = batch.rewards[:, None] + batch.discounts[:, None] * _of(nets.target(batch.next_observations), best)
    return ((_of(nets.online(batch.observations), batch.actions) - targets) ** 2).mean(1)


def add_noise(nets: Nets, batch: Batch) -> Tensor:
    now, later = (x.add(nets.normal_like(x), alpha=0.05) for x in (batch.observations, batch.next_observations))
    return double_dqn(nets, replace(batch, observations=now, next_observations=later))


def capped_priority(nets: Nets, batch: Batch) -> Tensor:
    q = nets.online(batch.observations)
    targets = _double_target(nets, batch)
    torch.clamp((_of(q.detach(), batch.actions) - targets).abs(), 0.1, 0.5, out=nets.priorities)
    return _huber(q, batch, targets)
