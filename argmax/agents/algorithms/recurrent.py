"""DRQN and R2D2: runs a recurrent network along a batch's sequences, so that targets and losses see only steps.

A batch's rows are the first step of every sequence, then the second of each, and so on.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from argmax.agents.algorithms.extension import Extension
from argmax.agents.learning.batch import ONE_STEP, Augmentation, Batch
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.engine.chainer_loader import F, Link, Variable, chainer
from argmax.engine.frontend.functions import equal, greater
from argmax.errors import ArgmaxError
from argmax.networks.base import QNetworkBase
from argmax.networks.layers.recurrent import Unrolled
from argmax.replay.sampling.n_step import NStepWindow
from argmax.replay.sampling.sequences import SequenceScheme
from argmax.replay.spec import ReplaySpec


class Sequences(ABC):
    """A batch's sequences of observations, along which each recurrent network is unrolled once for all the losses.

    Attributes:
        observations: Every observation of the sequences, also those before and after the steps that are trained on.
        row_weights: (rows,): 0 for padding, and otherwise the factor that makes a mean over the rows one over the real
            steps.
    """

    row_weights: Variable | float = 1.0
    _known_observations: str  # for an error message: the observations that a network can be called on

    def __init__(self, observations: Variable, count: int, length: int, first: int = 0) -> None:
        """Hold `count` sequences, each of which is trained on for `length` steps, from its step `first` on."""
        self._count = count
        self._length = length
        self._first = first
        self.set_observations(observations)

    def with_observations(self, observations: Variable) -> Self:
        """A copy of these sequences that holds other observations, such as augmented ones."""
        changed = copy.copy(self)
        changed.set_observations(observations)
        return changed

    def set_observations(self, observations: Variable) -> None:
        """Replace the sequences' observations, and forget all that was computed from the earlier ones."""
        self.observations = observations
        self._windows: dict[int, Variable] = {}
        self._unrolled: dict[int, Unrolled] = {}  # by the network's id

    def window(self, ahead: int) -> Variable:
        """For each step that is trained on, the observation `ahead` steps later, or else its episode's last."""
        if ahead not in self._windows:
            self._windows[ahead] = self._at_horizon(
                ahead, lambda n: self._steps(self._first + n, self._first + n + self._length)
            )
        return self._windows[ahead]

    def matching_window(self, window: Variable, original: "Sequences") -> Variable | None:
        """This object's `window(n)`, for the n at which `original.window(n)` gave the variable `window`.

        None if that variable did not come from `original.window`.
        """
        return None if (ahead := original.offset_of(window)) is None else self.window(ahead)

    def recurrent_features(self, network: QNetworkBase, window: Variable, learns: bool) -> Variable:
        """The recurrent layer's output at each of a window's observations, given their past, as (steps, features).

        `window` must be a result of the method `window`. With `learns`, the network runs in training mode, with
        gradients.
        """
        if (ahead := self.offset_of(window)) is None:
            raise ArgmaxError(
                "a network with a memory can be called only on the observations that it has the past of: "
                f"{self._known_observations}. To change what it sees, use agent.augment. Its method `latent` takes any."
            )
        if id(network) not in self._unrolled:
            with chainer.using_config("train", learns), chainer.using_config("enable_backprop", learns):
                self._unrolled[id(network)] = self._unroll(network)
        outputs, state = self._unrolled[id(network)]
        return self._look_ahead(network, outputs, state, ahead) if ahead else F.concat(outputs, axis=0)

    def errors(self, per_step: Variable) -> Variable:
        """Turn each step's TD error into the errors that set priorities. By default they stay one for each step."""
        return per_step

    @abstractmethod
    def _unroll(self, network: QNetworkBase) -> Unrolled:
        """Run a network's encoder and recurrent layer along the steps that are trained on."""

    def _look_ahead(
        self, network: QNetworkBase, outputs: list[Variable], state: Sequence[Variable], ahead: int
    ) -> Variable:
        """The recurrent layer's output `ahead` steps after each trained step, from the results of `_unroll`."""
        raise NotImplementedError

    def _at_horizon(self, ahead: int, rows: Callable[[int], Variable]) -> Variable:
        """Call `rows(n)`, which gives values n steps after each trained step, with the n that `ahead` stands for."""
        return rows(ahead)

    def offset_of(self, window: Variable) -> int | None:
        """How many steps ahead a result of the method `window` looks. None for any other variable."""
        return next((ahead for ahead, known in self._windows.items() if known is window), None)

    def _steps(self, start: int, stop: int) -> Variable:
        return self.observations[start * self._count : stop * self._count]


class ReplayedSequences(Sequences):
    """The sequences in a batch sampled from a replay, each of which lies within one episode.

    Where the episode is too short, padding comes before the burn-in or after the last step.
    """

    _known_observations = "batch.observations and batch.next_observations"

    def __init__(self, inputs: Mapping[str, Variable], burn_in: int, peak_share: float, horizons: range) -> None:
        """Read the sequences from a batch's columns, `inputs`.

        Args:
            burn_in: How many steps at the start of each sequence only warm up the recurrent state.
            peak_share: The weight of a sequence's largest TD error in its priority. The mean error has the rest.
            horizons: The values that the n of the n-step returns may take.
        """
        count = len(inputs["states"])
        super().__init__(inputs["observations"], count, len(inputs["actions"]) // count, burn_in)
        self.first_states = inputs["states"]
        self._earlier = F.cast(inputs["earlier"], np.float32)
        self._real_steps = F.cast(inputs["later"], np.float32) + 1  # counted from the first trained step
        self._peak_share = peak_share
        self._horizons = horizons
        self._horizon = inputs.get("horizon")
        self._is_real = greater(self._real_steps, self._step_numbers(self._length))
        self.row_weights = F.reshape(self._is_real / F.mean(self._is_real), (-1,))

    def errors(self, per_step: Variable) -> Variable:
        """For each sequence, a mixture of its steps' largest TD error and their mean (Kapturowski et al., 2019)."""
        sizes = F.reshape(abs(per_step), self._is_real.shape) * self._is_real
        mean = F.sum(sizes, axis=0) / F.sum(self._is_real, axis=0)
        return self._peak_share * F.max(sizes, axis=0) + (1 - self._peak_share) * mean

    def _unroll(self, network: QNetworkBase) -> Unrolled:
        stored = network.split_state(self.first_states)
        state = stored
        if burn_in := self._first:
            is_real = greater(self._earlier, self._step_numbers(burn_in)[::-1])

            def hold_through_padding(step: int, after: Sequence[Variable]) -> Sequence[Variable]:
                return select_states(is_real[step], after, stored)

            with chainer.no_backprop_mode(), chainer.using_config("train", False):
                _, state = network.unroll(self._steps(0, burn_in), state, hold_through_padding)
        return network.unroll(self.window(0), state)

    def _look_ahead(
        self, network: QNetworkBase, outputs: list[Variable], state: Sequence[Variable], ahead: int
    ) -> Variable:
        """The recurrent layer's output `ahead` steps after each trained step, or at its episode's end if sooner."""
        end = self._first + self._length
        further, _ = network.unroll(self._steps(end, end + ahead), state)
        every = F.stack(outputs + further)
        steps = self._step_numbers(self._length + ahead)
        last = F.sum(every * F.expand_dims(equal(steps, self._real_steps), 2), axis=0)
        is_past = F.expand_dims(greater(steps, self._real_steps), 2)

        def outputs_after(n: int) -> Variable:
            span = slice(n, n + self._length)
            return every[span] * (1 - is_past[span]) + last * is_past[span]

        return F.reshape(self._at_horizon(ahead, outputs_after), (self._length * self._count, -1))

    def _at_horizon(self, ahead: int, rows: Callable[[int], Variable]) -> Variable:
        """Call `rows(n)` for n = `ahead`. If n is annealed, the longest `ahead` stands for this batch's own n."""
        if self._horizon is None or ahead != self._horizons[-1]:
            return rows(ahead)
        return cast(Variable, sum(rows(n) * equal(self._horizon, self._horizon * 0 + n) for n in self._horizons))

    def _step_numbers(self, steps: int) -> Variable:
        """The numbers from 0 to below `steps`, as a float32 column of shape (steps, 1)."""
        return chainer.as_variable(self.first_states.xp.arange(steps, dtype=np.float32)[:, None])


def select_states(flags: Variable, if_set: Sequence[Variable], otherwise: Sequence[Variable]) -> list[Variable]:
    """For each sequence, take the recurrent state `if_set` where its flag is 1, and `otherwise` where it is 0."""
    flags = F.expand_dims(flags, 1)
    return [one * flags + other * (1 - flags) for one, other in zip(if_set, otherwise, strict=True)]


@dataclass(frozen=True, kw_only=True)
class SequenceBatch(Batch):
    """A batch whose rows are the steps of some sequences, so that a network's output depends on the rows before."""

    sequences: Sequences

    def features(self, network: Link, observations: Variable, learns: bool) -> Variable:
        assert isinstance(network, QNetworkBase)
        return self.sequences.recurrent_features(network, observations, learns)

    def sample_errors(self, errors: Variable) -> Variable:
        return self.sequences.errors(errors)

    def for_logging(self, values: Variable) -> Variable:
        return values * self.sequences.row_weights

    def _change_observations(self, change: Augmentation) -> Callable[[Batch], Batch]:
        sequences = self.sequences.with_observations(change(self.sequences.observations))

        def with_changed_window(batch: Batch) -> Batch:
            assert isinstance(batch, SequenceBatch)
            later = sequences.matching_window(batch.next_observations, self.sequences)
            later = change(batch.next_observations) if later is None else later
            return replace(batch, observations=sequences.window(0), next_observations=later, sequences=sequences)

        return with_changed_window


class SequenceReplay(Extension):
    """The extension for `network.memory` with a replay: it samples sequences, and unrolls the network along them."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.network.memory is not None and config.agent.uses_replay

    def extend_objective(self, objective: Objective) -> None:
        objective.make_batch = self._make_batch

    def extend_replay(self, spec: ReplaySpec) -> ReplaySpec:
        replay = self.config.replay
        scheme = SequenceScheme(
            length=self.settings.sequence_length,
            burn_in=self.settings.burn_in,
            look_ahead=spec.sampling.window.horizon,
            stride=replay.sequence_stride or max(self.settings.sequence_length // 2, 1),
            state_size=self.policy.state_size,
            stores_states=replay.stored_states,
        )
        if spec.layout.capacity < (least := 2 * spec.layout.streams * scheme.stride):
            raise ArgmaxError(f"replay.capacity should be at least {least:,}, to hold sequences of each environment.")
        window, *groups = (  # a sequence's own observations reach as far as any window
            replace(group, has_observations=False) if isinstance(group, NStepWindow) else group
            for group in (spec.sampling.window, *spec.sampling.groups)
        )
        return spec.with_sampling(scheme=scheme, window=window, groups=tuple(groups))

    def _make_batch(self, columns: Mapping[str, Variable]) -> Batch:
        """Make a batch with a row for each step, from the columns of sampled sequences."""
        settings = self.settings
        sequences = ReplayedSequences(columns, settings.burn_in, self.config.replay.peak_share, settings.horizons)
        per_step = dict(columns)
        per_step["weights"] = F.tile(columns["weights"], settings.sequence_length) * sequences.row_weights
        per_step["next_observations"] = sequences.window(max(settings.horizons))
        if ONE_STEP + "rewards" in columns:
            per_step[ONE_STEP + "next_observations"] = sequences.window(1)
        per_step["observations"] = sequences.window(0)
        return SequenceBatch.from_columns(per_step, sequences=sequences)
