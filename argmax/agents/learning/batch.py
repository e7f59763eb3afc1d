"""`Batch`: sampled steps as targets and losses see them, and how it is made from a replay's arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Link, Variable
from argmax.replay.codec import ObservationCodec
from argmax.replay.sampling.columns import Column
from argmax.replay.sampling.sampler import BatchArrays

ONE_STEP = "one_step_"  # before the names of the columns of the window that becomes `Batch.one_step`
_OF_A_WINDOW = ("rewards", "discounts", "next_observations", "next_masks")
_OF_A_STEP = ("observations", "actions", "weights", "masks", "rows")

Change = Callable[[Variable], Variable]
"""An augmentation: it takes a batch of observations, and gives the changed ones."""


@dataclass(frozen=True)
class Batch:
    """Chainer variables with a row for each step. Observations are float32, scaled as the network takes them.

    The steps are independent of each other. A subclass may tie them together, by overriding the last four methods.
    """

    observations: Variable
    actions: Variable  # as the head's encoding has them: by default int32, counted from 0
    rewards: Variable  # scaled, and discounted and summed over `agent.n_step` steps
    discounts: Variable  # γ to the number of those steps, or 0 if they end at a terminal
    next_observations: Variable  # after those steps
    is_demo: Variable  # 1 or 0
    weights: Variable  # importance weights, which the update applies. 0 for a row that is only padding
    rows: Variable  # int32: where each step lies in the replay, for as long as it is there
    masks: Variable | None = None  # True for a legal action
    next_masks: Variable | None = None
    one_step: "Batch | None" = None  # the same steps with a window of 1, if `agent.one_step_weight` is set
    columns: Mapping[str, Variable] = field(default_factory=dict)  # any others that the algorithm has declared

    @classmethod
    def from_columns(cls, columns: Mapping[str, Variable], **more: Any) -> Self:
        """The batch for a replay's columns, by their names. `more` has the fields that a subclass adds."""
        rest = dict(columns)
        fields = {name: rest.pop(name) for name in (*_OF_A_STEP, *_OF_A_WINDOW) if name in rest}
        one_step: dict[str, Any] = {name: rest.pop(ONE_STEP + name) for name in _OF_A_WINDOW if ONE_STEP + name in rest}
        batch = cls(is_demo=rest.pop("is_pinned"), columns=rest, **(fields | more))
        return replace(batch, one_step=replace(batch, **one_step)) if one_step else batch

    def __getattr__(self, name: str) -> Variable | None:
        """A declared column is an attribute too. Those that the manual names are None where they are not declared."""
        if name in ("returns", "future_observations", "future_actions", "future_is_real"):
            return self.columns.get(name)
        if name in vars(self).get("columns", ()):
            return self.columns[name]
        raise AttributeError(f"the batch has no '{name}'")

    def augmented(self, change: Change) -> "Batch":
        """The same steps with all of their observations changed, those in further columns too."""
        with_changed_window = self._change_observations(change)
        batch = with_changed_window(self)
        one_step = self.one_step and with_changed_window(self.one_step)
        columns = dict(self.columns)
        for name, x in self.columns.items():
            if name.endswith("observations"):
                columns[name] = F.reshape(change(F.reshape(x, (-1, *self.observations.shape[1:]))), x.shape)
        return replace(batch, one_step=one_step and replace(one_step, columns=columns), columns=columns)

    def features(self, network: Link, observations: Variable, learns: bool) -> Variable | None:
        """What the network's last layers should be fed for these observations, if it depends on other rows.

        None means that each observation goes through the whole network by itself.
        """
        return None

    def sample_errors(self, errors: Variable) -> Variable:
        """Turn an error for each row into one for each of the replay's samples, which sets its priority."""
        return errors

    def for_logging(self, values: Variable) -> Variable:
        """Weigh a value for each row so that the mean over all rows is the mean over the real steps."""
        return values

    def _change_observations(self, change: Change) -> Callable[["Batch"], "Batch"]:
        """Change `observations` now. The result puts them in a window's batch, and changes its next observations."""
        observations = change(self.observations)
        return lambda batch: replace(
            batch, observations=observations, next_observations=change(batch.next_observations)
        )


class BatchReader:
    """Presents a replay's arrays to the engine as a program's inputs, and turns their variables into columns.

    Attributes:
        inputs: The arrays by name. Columns with no entries, such as the masks of a task without any, are left out.
        limits: For each input that holds whole numbers, what they are all below.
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

    def read(self, variables: Mapping[str, Variable], reward_factor: Array | float | None) -> dict[str, Variable]:
        """The columns in the networks' units, from a variable for each of `inputs`."""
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
