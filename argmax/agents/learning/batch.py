"""`Batch`: sampled steps as targets and losses see them, and how it is made from a replay's arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from argmax.agents.heads.action_values import ActionValues
from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Link, Variable
from argmax.networks.graphs.examples import index_examples
from argmax.replay.codec import ObservationCodec
from argmax.replay.sampling.columns import Column
from argmax.replay.sampling.sampler import BatchArrays

ONE_STEP = "one_step_"  # the prefix of the replay's columns that become `Batch.one_step`
_N_STEP_FIELDS = ("rewards", "discounts", "next_observations", "next_masks")
_STEP_FIELDS = ("observations", "actions", "weights", "masks", "rows")

Augmentation = Callable[[Variable], Variable]
"""A function that takes a batch of observations, and gives the augmented ones."""


@dataclass(frozen=True)
class Batch:
    """The sampled steps that targets and losses see, as Chainer variables with a row for each step.

    Observations are float32, scaled as the network takes them. The steps are independent of each other. A subclass may
    tie them together, by overriding the last five methods.
    """

    observations: Variable
    actions: Variable  # as the head's encoding has them: by default int32, counted from 0
    rewards: Variable  # scaled, and discounted and summed over `agent.n_step` steps
    discounts: Variable  # γ to the number of those steps, or 0 if they end at a terminal
    next_observations: Variable  # after those steps
    is_demo: Variable  # 1 for a demonstration, and 0 for the agent's own step
    weights: Variable  # importance weights, which the update applies. 0 for a row that is only padding
    rows: Variable  # int32: where each step lies in the replay, for as long as it is there
    masks: Variable | None = None  # True for a legal action
    next_masks: Variable | None = None
    one_step: "Batch | None" = None  # the same steps with a window of 1, if `agent.one_step_weight` is set
    columns: Mapping[str, Variable] = field(default_factory=dict)  # any others that the algorithm has declared

    @classmethod
    def from_columns(cls, columns: Mapping[str, Variable], **more: Any) -> Self:
        """Make a batch from a replay's columns, by their names. `more` has the fields that a subclass adds."""
        rest = dict(columns)
        fields: dict[str, Any] = {name: rest.pop(name) for name in (*_STEP_FIELDS, *_N_STEP_FIELDS) if name in rest}
        one_step: dict[str, Any] = {
            name: rest.pop(ONE_STEP + name) for name in _N_STEP_FIELDS if ONE_STEP + name in rest
        }
        batch = cls(is_demo=rest.pop("is_pinned"), columns=rest, **(fields | more))
        return replace(batch, one_step=replace(batch, **one_step)) if one_step else batch

    def __getattr__(self, name: str) -> Variable | None:
        """Read a declared column as an attribute. `returns` and the `future_*` columns are None if not declared."""
        if name in ("returns", "future_observations", "future_actions", "future_is_real"):
            return self.columns.get(name)
        if name in vars(self).get("columns", ()):
            return self.columns[name]
        raise AttributeError(f"the batch has no '{name}'")

    def augmented(self, change: Augmentation) -> "Batch":
        """A copy of the batch with `change` applied to all of its observations, also those in further columns."""
        with_changed_window = self._change_observations(change)
        batch = with_changed_window(self)
        one_step = self.one_step and with_changed_window(self.one_step)
        columns = dict(self.columns)
        for name, x in self.columns.items():
            if name.endswith("observations"):
                columns[name] = F.reshape(change(F.reshape(x, (-1, *self.observations.shape[1:]))), x.shape)
        return replace(batch, one_step=one_step and replace(one_step, columns=columns), columns=columns)

    def features(self, network: Link, observations: Variable, learns: bool) -> Variable | None:
        """The input of the network's last layers for these observations, if that depends on the batch's other steps.

        None means that each observation goes through the whole network by itself. With `learns`, any layers that this
        runs are in training mode, with gradients.
        """
        return None

    def combined(self, values: ActionValues, observations: Variable, is_online: bool) -> ActionValues:
        """The online or the target network's values of these observations, as targets and losses are to see them."""
        return values

    def sample_errors(self, errors: Variable) -> Variable:
        """Turn an error for each step into one for each sampled item (a step or a sequence), to set its priority."""
        return errors

    def for_logging(self, values: Variable) -> Variable:
        """Weight a value for each step, so that the mean over the batch is the mean over steps that are not padding."""
        return values

    def _change_observations(self, change: Augmentation) -> Callable[["Batch"], "Batch"]:
        """Augment `observations` now, and give a function that completes the augmentation of this batch or `one_step`.

        The function puts the augmented observations in the batch that it is given, and augments its next observations.
        """
        observations = change(self.observations)
        return lambda batch: replace(
            batch, observations=observations, next_observations=change(batch.next_observations)
        )


class BatchReader:
    """Presents a replay's arrays to the engine as a program's inputs, and turns their variables into columns.

    Attributes:
        inputs: The batch's arrays by name. Empty columns, such as the masks of a task without any, are left out.
        limits: For each input that holds whole numbers, their exclusive upper bound.
    """

    def __init__(self, columns: Mapping[str, Column], arrays: BatchArrays, codec: ObservationCodec) -> None:
        self._columns = {name: column for name, column in columns.items() if arrays[name].size}
        self._codec = codec
        self._views: dict[str, list[str]] = {}  # for each column of observations, the names of its inputs
        self.inputs: dict[str, Array] = {}
        self.limits = {name: column.limit for name, column in self._columns.items() if column.limit}
        for name, column in self._columns.items():
            if column.kind == "observations":
                views = codec.views(arrays[name].reshape(-1, *codec.shape))
                self._views[name] = [f"view_{number}_of_{name}" if number else name for number in range(len(views))]
                self.inputs.update(zip(self._views[name], views, strict=True))
            else:
                self.inputs[name] = arrays[name]

    def examples(self, network: Link) -> dict[str, Array]:
        """Valid rows for each input of observations, if `network` reads them as indices. Otherwise it is empty."""
        rows = index_examples(network, self._codec.encoding)
        views = [] if rows is None else self._codec.views(self._codec.pack(rows))
        return {name: view for names in self._views.values() for name, view in zip(names, views, strict=False)}

    def read(self, variables: Mapping[str, Variable], reward_factor: Array | float | None) -> dict[str, Variable]:
        """Turn a variable for each of `inputs` into the batch's columns, with float observations and scaled rewards.

        Rewards are multiplied by `reward_factor`, unless it is None.
        """
        found = {}
        for name, column in self._columns.items():
            x = variables[name]
            if column.kind == "observations":
                x = self._codec.unpack([variables[view] for view in self._views[name]])
                x = F.reshape(x, (*column.shape, *x.shape[1:])) if len(column.shape) > 1 else x
            elif column.kind == "rewards" and reward_factor is not None:
                x = x * reward_factor
            found[name] = x
        return found
