"""A batch of steps, as targets and losses see it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from argmax.agents.network_pair import NetworkPair
from argmax.engine.arrays import Array, Variable
from argmax.engine.chainer_loader import F
from argmax.networks.q_network import as_float
from argmax.replay.packing import Packing
from argmax.replay.sampler import BatchArrays

_ABOUT_THE_FUTURE = ("rewards", "discounts", "next_observations", "next_masks")
_ONE_STEP = "one_step_"
_FLOATS = "floats_in_"


@dataclass(frozen=True)
class Batch:
    """Chainer variables with a row for each step. Observations are float32, scaled as the network takes them."""

    observations: Variable
    actions: Variable  # int32, counted from 0
    rewards: Variable  # scaled, and discounted and summed over `agent.n_step` steps
    discounts: Variable  # γ to the number of those steps, or 0 if they end at a terminal
    next_observations: Variable  # after those steps
    is_demo: Variable  # 1 or 0
    weights: Variable  # importance weights, which the update applies
    masks: Variable | None = None  # True for a legal action
    next_masks: Variable | None = None
    one_step: "Batch | None" = None  # the same steps with a window of 1, if `agent.one_step_weight` is set


def inputs_of(arrays: BatchArrays, networks: NetworkPair) -> dict[str, Array]:
    """The replay's arrays as the inputs of a compiled function. Packed observations come as bytes and as floats."""
    size = len(arrays.actions)
    inputs = {name: getattr(arrays, name) for name in ("observations", "actions", "is_demo", "weights", "masks")}
    for name in _ABOUT_THE_FUTURE:
        inputs[name], inputs[_ONE_STEP + name] = getattr(arrays, name)[:size], getattr(arrays, name)[size:]
    inputs = {name: array for name, array in inputs.items() if array.size}
    if networks.packing:
        inputs |= {_FLOATS + name: x.view(np.float32) for name, x in inputs.items() if name.endswith("observations")}
    return inputs


def batch_of(inputs: Mapping[str, Variable], networks: NetworkPair) -> Batch:
    """The batch, from variables for those inputs, in the networks' units."""
    fields = {name: x for name, x in inputs.items() if not name.startswith(_FLOATS)}
    for name, x in fields.items():
        if name.endswith("observations") and networks.packing:
            fields[name] = _unpacked(x, inputs[_FLOATS + name], networks.packing)
        elif name.endswith("observations"):
            fields[name] = as_float(x, networks.scale)
        elif name.endswith("rewards") and (factor := networks.reward_scale()) is not None:
            fields[name] = x * factor
    one_step = {name: fields.pop(_ONE_STEP + name) for name in _ABOUT_THE_FUTURE if _ONE_STEP + name in fields}
    batch = Batch(**fields)
    return replace(batch, one_step=replace(batch, **one_step)) if one_step else batch


def _unpacked(as_bytes: Variable, as_floats: Variable, packing: Packing) -> Variable:
    """The reverse of `Packing.pack`, from two views of the same memory."""
    parts = [
        as_floats[:, :, place] if part.byte_scale is None else as_float(as_bytes[:, :, place], part.byte_scale)
        for part, place in packing.places
    ]
    return F.concat([F.reshape(part, (len(part), -1)) for part in parts])
