"""A batch of steps, as targets and losses see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from argmax.agents.algorithms.recurrent import ReplayedSequences, RolloutSequences, Sequences
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.settings.config import AgentConfig
from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Variable
from argmax.networks.q_network import as_float
from argmax.replay.packing import Packing
from argmax.replay.sampling.sampler import BatchArrays

_ABOUT_THE_STEP = ("observations", "actions", "is_demo", "weights", "masks", "rows", "returns")
_ABOUT_SEQUENCES = ("states", "restarts", "earlier", "later", "horizon")
FUTURE_FIELDS = ("future_observations", "future_actions", "future_is_real")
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
    weights: Variable  # importance weights, which the update applies. 0 for the padding of a sequence
    masks: Variable | None = None  # True for a legal action
    next_masks: Variable | None = None
    one_step: "Batch | None" = None  # the same steps with a window of 1, if `agent.one_step_weight` is set
    rows: Variable | None = None  # int32: where each step lies in the replay, for as long as it is there
    returns: Variable | None = None  # λ-returns, scaled, if `agent.rollout` is set
    # With `agent.future_steps`, these are (that many steps, batch, ...). Without it they are None.
    future_observations: Variable = None  # those after each step, one by one
    future_actions: Variable = None  # that led to each, so the first are `actions`
    future_is_real: Variable = None  # 1, or 0 where the episode or the life has ended or is not yet stored
    _sequences: Sequences | None = None  # that the rows are the steps of, if the network has a memory

    def _augmented(self, change: Callable[[Variable], Variable]) -> "Batch":
        """The same steps with all of their observations changed."""
        now = change(self._sequences.observations if self._sequences else self.observations)
        sequences = self._sequences and self._sequences.with_observations(now)

        def changed(batch: Batch) -> Batch:
            later = sequences and self._sequences and sequences.like(batch.next_observations, self._sequences)
            return replace(
                batch,
                observations=sequences.window(0) if sequences else now,
                next_observations=change(batch.next_observations) if later is None else later,
                _sequences=sequences,
            )

        batch, one_step = changed(self), self.one_step and changed(self.one_step)
        if (future := self.future_observations) is not None:
            future = F.reshape(change(F.reshape(future, (-1, *future.shape[2:]))), future.shape)
        one_step = one_step and replace(one_step, future_observations=future)
        return replace(batch, one_step=one_step, future_observations=future)


def inputs_of(arrays: BatchArrays, networks: NetworkPair) -> dict[str, Array]:
    """The replay's arrays as the inputs of a compiled function. Packed observations come as bytes and as floats."""
    size = len(arrays.actions)
    inputs = {name: getattr(arrays, name) for name in (*_ABOUT_THE_STEP, *_ABOUT_SEQUENCES, *FUTURE_FIELDS)}
    for name in _ABOUT_THE_FUTURE:
        inputs[name], inputs[_ONE_STEP + name] = getattr(arrays, name)[:size], getattr(arrays, name)[size:]
    inputs = {name: array for name, array in inputs.items() if array.size}
    if networks.packing:
        inputs |= {_FLOATS + name: x.view(np.float32) for name, x in inputs.items() if name.endswith("observations")}
    return inputs


def batch_of(inputs: Mapping[str, Variable], networks: NetworkPair, config: AgentConfig) -> Batch:
    """The batch, from variables for those inputs, in the networks' units."""
    fields = {name: x for name, x in inputs.items() if not name.startswith(_FLOATS)}
    for name, x in fields.items():
        if name.endswith("observations") and networks.packing:
            fields[name] = _unpacked(x, inputs[_FLOATS + name], networks.packing)
        elif name.endswith("observations"):
            fields[name] = as_float(x, networks.scale)
        elif name.endswith(("rewards", "returns")) and (factor := networks.reward_scale()) is not None:
            fields[name] = x * factor
        if name in FUTURE_FIELDS:
            fields[name] = F.reshape(fields[name], (config.agent.steps_ahead, -1, *fields[name].shape[1:]))
    sequences = _take_sequences(fields, config) if config.network.memory else None
    fields.pop("horizon", None)
    one_step = {name: fields.pop(_ONE_STEP + name) for name in _ABOUT_THE_FUTURE if _ONE_STEP + name in fields}
    batch = Batch(**fields, _sequences=sequences)
    return replace(batch, one_step=replace(batch, **one_step)) if one_step else batch


def _take_sequences(fields: dict[str, Variable], config: AgentConfig) -> Sequences:
    """Change the fields from those of sequences to those of their steps."""
    sequences: Sequences
    if config.agent.rollout:
        sequences = RolloutSequences(fields, config.agent.sequence_length)
    else:
        sequences = ReplayedSequences(fields, config.agent.burn_in, config.replay.peak_share, config.agent.horizons)
        fields["weights"] = F.tile(fields["weights"], config.agent.sequence_length) * sequences.shares
        fields["next_observations"] = sequences.window(max(config.agent.horizons))
        if config.agent.one_step_weight:
            fields[_ONE_STEP + "next_observations"] = sequences.window(1)
    fields["observations"] = sequences.window(0)
    for name in _ABOUT_SEQUENCES:
        fields.pop(name, None)
    return sequences


def _unpacked(as_bytes: Variable, as_floats: Variable, packing: Packing) -> Variable:
    """The reverse of `Packing.pack`, from two views of the same memory."""
    parts = [
        as_floats[:, :, place] if part.byte_scale is None else as_float(as_bytes[:, :, place], part.byte_scale)
        for part, place in packing.places
    ]
    return F.concat([F.reshape(part, (len(part), -1)) for part in parts])
