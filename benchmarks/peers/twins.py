"""Checks on the CPU that PyTorch's twins have Argmax's parameters and losses.

python -m benchmarks.peers.twins [VARIANT ...]

A twin is one of Argmax's updates, written again in PyTorch.
Both sides get the same weights, the same batch and the same random numbers.
"""

import argparse
import math
import sys
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
import torch

from argmax import chainer
from argmax.engine.frontend.links import get_weights
from benchmarks import work
from benchmarks.gpu.variants import VARIANTS, make_agent
from benchmarks.peers.pytorch import TWINS
from benchmarks.peers.torch_losses import Batch, Nets

TOLERANCE = 1e-4  # of a loss, relative: the two sides add float32 in different orders
COMPARED = [name for name, variant in VARIANTS.items() if not (variant.bf16 or variant.sizes)]
_RENAMED = {
    "W": "weight",
    "b": "bias",
    "gamma": "weight",
    "beta": "bias",
    "W_sigma": "weight_sigma",
    "b_sigma": "bias_sigma",
}
_LSTM = {".upward.weight": ".weight_ih_l0", ".upward.bias": ".bias_ih_l0", ".lateral.weight": ".weight_hh_l0"}
_LIMITS = {"actions": work.ACTIONS, "future_actions": work.ACTIONS, "future_is_real": 2, "is_pinned": 2, "count": 100}
_WITH_NO_PADDING = {"earlier": work.BURN_IN, "later": work.SEQUENCE_LENGTH + work.N_STEP}


class Comparison(NamedTuple):
    """The number of parameters and the loss of one variant, in Argmax (ours) and in PyTorch (theirs)."""

    our_parameters: int
    their_parameters: int
    our_loss: float
    their_loss: float

    @property
    def agrees(self) -> bool:
        is_same_size = self.our_parameters == self.their_parameters
        return is_same_size and math.isclose(self.our_loss, self.their_loss, rel_tol=TOLERANCE)


def compare(name: str, twin_name: str | None = None) -> Comparison:
    """Compute a variant's loss in plain Chainer and in its PyTorch twin, or else in the twin `twin_name`."""
    agent = make_agent(name, "cpu")
    twin = TWINS[twin_name or VARIANTS[name].twin]
    networks = agent.core.networks
    program = agent.core.learner.program
    random = np.random.default_rng(0)
    for link in networks.both:  # so that the two differ, and Q-values are as large as rewards
        link.output.W.array += random.normal(0, 0.05, link.output.W.shape).astype(np.float32)
    inputs = {key: chainer.Variable(_random_like(key, x, random)) for key, x in program.inputs.items()}
    with program.trial():  # or it would move the vectors of spectral normalization on
        our_loss = float(program.compute_loss(**inputs).loss.array)

    theirs = Nets(twin.shape)
    with program.nets_and_batch(inputs.pop("count"), inputs) as (ours, batch):  # draws the same numbers again
        theirs.normal_like = lambda x: _tensor(ours.normal(x.shape))
        theirs.uniform_like = lambda x: _tensor(ours.uniform(x.shape))
        theirs.fractions = lambda *_: [_tensor(x) for x in ours.fractions.values()]
        if twin.shape.kind == "ensemble":
            theirs.members_learn = _tensor(ours.head.bootstrap_mask)
        _copy_weights(networks.online, theirs.online)
        _copy_weights(networks.target, theirs.target)
        if "reward" in ours.losses:
            _copy_weights(ours.losses["reward"].out, theirs.reward)
        if "spr" in ours.losses:
            _copy_weights(ours.losses["spr"], theirs.spr)
        their_batch = _as_torch(batch)
        their_loss = (twin.loss(theirs, their_batch) * their_batch.weights).mean().item()
    their_parameters = sum(x.numel() for name, x in theirs.online.named_parameters() if "bias_hh" not in name)
    return Comparison(networks.online.count_params(), their_parameters, our_loss, their_loss)


def _random_like(name: str, array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Random values of the shape, type and range that the update's input `name` takes."""
    if name in _WITH_NO_PADDING:
        return np.full_like(array, _WITH_NO_PADDING[name])
    limit = 256 if array.dtype == np.uint8 else _LIMITS.get(name)
    if limit:
        return random.integers(limit, size=array.shape).astype(array.dtype)
    return random.uniform(-1 if name.endswith("rewards") else 0.5, 1, array.shape).astype(array.dtype)


def _tensor(variable: Any) -> torch.Tensor:
    tensor = torch.tensor(variable.array)
    return tensor if tensor.is_floating_point() else tensor.long()


def _as_torch(batch: Any) -> Batch:
    values = {field.name: getattr(batch, field.name, None) for field in fields(Batch) if field.name != "one_step"}
    if sequences := getattr(batch, "sequences", None):
        values |= {"observations": sequences.observations, "states": sequences.first_states}
    values = {name: _tensor(value) for name, value in values.items() if value is not None}
    return Batch(**values, one_step=batch.one_step and _as_torch(batch.one_step))


def _copy_weights(link: Any, module: torch.nn.Module) -> None:
    """Copy a Chainer link's weights into a PyTorch module.

    Each of the module's tensors takes the link's weight with the longest name that ends its own.
    """
    ours = {}
    for path, value in get_weights(link).items():
        *layers, last = path.replace("hidden/0/norm", "norm").replace("hidden/0/linear", "hidden").strip("/").split("/")
        name = ".".join(["", *(layer for layer in layers if layer != "linear"), _RENAMED.get(last, last)])
        ours[_LSTM.get(name.removeprefix(".memory"), name)] = torch.tensor(value)
    state = {key: value for key, value in module.state_dict().items() if "bias_hh" in key}
    for name in sorted(ours, key=len):
        state |= {key: ours[name] for key in module.state_dict() if f".{key}".endswith(name)}
    module.load_state_dict(state)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.twins", description=__doc__)
    parser.add_argument("variants", nargs="*", default=COMPARED, help=f"any of {', '.join(COMPARED)} (default: all)")
    names = parser.parse_args().variants
    if unknown := set(names) - set(COMPARED):
        parser.error(f"there is no variant {unknown.pop()}")
    print(f"| variant | parameters | in PyTorch | loss | in PyTorch |\n|{' --- |' * 5}")
    differing = []
    for name in names:
        found = compare(name)
        print("| {} | {:,} | {:,} | {:.7g} | {:.7g} |".format(name, *found), flush=True)
        if not found.agrees:
            differing.append(name)
    if differing:
        sys.exit(f"These differ: {', '.join(differing)}.")


if __name__ == "__main__":
    main()
