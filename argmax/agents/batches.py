"""A batch of steps, as targets and losses see it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from argmax.engine.arrays import Array, Variable
from argmax.networks.q_network import as_float
from argmax.replay.sampler import BatchArrays

_ABOUT_THE_FUTURE = ("rewards", "discounts", "next_observations", "next_masks")
_ONE_STEP = "one_step_"


@dataclass(frozen=True)
class Batch:
    """Chainer variables with a row for each step. Observations are float32, scaled as the network takes them."""

    observations: Variable
    actions: Variable  # int32, counted from 0
    rewards: Variable  # discounted and summed over `agent.n_step` steps
    discounts: Variable  # γ to the number of those steps, or 0 if they end at a terminal
    next_observations: Variable  # after those steps
    is_demo: Variable  # 1 or 0
    weights: Variable  # importance weights, which the update applies
    masks: Variable | None = None  # True for a legal action
    next_masks: Variable | None = None
    one_step: "Batch | None" = None  # the same steps with a window of 1, if `agent.one_step_weight` is set


def inputs_of(arrays: BatchArrays) -> dict[str, Array]:
    """The replay's arrays as the inputs of a compiled function."""
    size = len(arrays.actions)
    inputs = {name: getattr(arrays, name) for name in ("observations", "actions", "is_demo", "weights", "masks")}
    for name in _ABOUT_THE_FUTURE:
        inputs[name], inputs[_ONE_STEP + name] = getattr(arrays, name)[:size], getattr(arrays, name)[size:]
    return {name: array for name, array in inputs.items() if array.size}


def batch_of(inputs: Mapping[str, Variable], scale: float) -> Batch:
    """The batch, from variables for those inputs. `scale` is that of observations which are stored as bytes."""
    fields = {name: as_float(x, scale) if name.endswith("observations") else x for name, x in inputs.items()}
    one_step = {name: fields.pop(_ONE_STEP + name) for name in _ABOUT_THE_FUTURE if _ONE_STEP + name in fields}
    batch = Batch(**fields)
    return replace(batch, one_step=replace(batch, **one_step)) if one_step else batch
