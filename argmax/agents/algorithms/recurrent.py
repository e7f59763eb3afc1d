"""DRQN and R2D2: runs a recurrent network along a batch's sequences, so that targets and losses see only steps.

A batch's rows are the first step of every sequence, then the second of each, and so on.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from argmax.agents.algorithms.extension import Extension
from argmax.agents.learning.batch import ONE_STEP, Batch, Change
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.engine.chainer_loader import F, Link, Variable, chainer
from argmax.engine.frontend.functions import equal, greater
from argmax.errors import ArgmaxError
from argmax.networks.layers.recurrent import split_state, unroll
from argmax.replay.sampling.n_step import NStepWindow
from argmax.replay.sampling.sequences import SequenceScheme
from argmax.replay.spec import ReplaySpec

Unrolled = tuple[list[Variable], Sequence[Variable]]
"""The memory's output at each step, and its state after the last."""


class Sequences(ABC):
    """Each network runs along them once, however many terms ask.

    Attributes:
        observations: All of them, with any that come before and after the steps that are trained on.
        shares: (rows,): 0 for padding, and otherwise what makes a mean over the rows one over the real steps.
    """

    shares: Variable | float = 1.0
    _known: str  # the observations that a network can be called on

    def __init__(self, observations: Variable, count: int, length: int, first: int = 0) -> None:
        """There are `count` sequences. Each is trained on for `length` steps, from its step `first` on."""
        self._count = count
        self._length = length
        self._first = first
        self.start_over(observations)

    def with_observations(self, observations: Variable) -> Self:
        """The same sequences after an augmentation."""
        changed = copy.copy(self)
        changed.start_over(observations)
        return changed

    def start_over(self, observations: Variable) -> None:
        """Take these observations, and forget all that was computed from the earlier ones."""
        self.observations = observations
        self._windows: dict[int, Variable] = {}
        self._trained: dict[int, Unrolled] = {}  # by the network's id

    def window(self, ahead: int) -> Variable:
        """For each row, the observation that comes that many steps later, or else its episode's last."""
        if ahead not in self._windows:
            self._windows[ahead] = self._at_horizon(
                ahead, lambda n: self._steps(self._first + n, self._first + n + self._length)
            )
        return self._windows[ahead]

    def like(self, window: Variable, original: "Sequences") -> Variable | None:
        """The counterpart of one of the original's windows. None for other observations."""
        return None if (ahead := original.ahead_of(window)) is None else self.window(ahead)

    def remembered(self, network: Link, window: Variable, learns: bool) -> Variable:
        """(rows, features): what the network's memory gives at those observations, after all that came before them."""
        if (ahead := self.ahead_of(window)) is None:
            raise ArgmaxError(
                "a network with a memory can be called only on the observations that it has the past of: "
                f"{self._known}. To change what it sees, use agent.augment. Its method `latent` takes any."
            )
        if id(network) not in self._trained:
            with chainer.using_config("train", learns), chainer.using_config("enable_backprop", learns):
                self._trained[id(network)] = self._run(network)
        outputs, state = self._trained[id(network)]
        return self._look_ahead(network, outputs, state, ahead) if ahead else F.concat(outputs, axis=0)

    def errors(self, of_steps: Variable) -> Variable:
        """What sets the priorities."""
        return of_steps

    @abstractmethod
    def _run(self, network: Link) -> Unrolled:
        """Along the steps that are trained on."""

    def _look_ahead(self, network: Link, outputs: list[Variable], state: Sequence[Variable], ahead: int) -> Variable:
        raise NotImplementedError

    def _at_horizon(self, ahead: int, rows: Callable[[int], Variable]) -> Variable:
        """`rows` gives something for the steps that come a number of steps later. This picks that number."""
        return rows(ahead)

    def ahead_of(self, window: Variable) -> int | None:
        """How many steps ahead one of the variables that `window` gave looks. None for any other variable."""
        return next((ahead for ahead, known in self._windows.items() if known is window), None)

    def _steps(self, start: int, stop: int) -> Variable:
        return self.observations[start * self._count : stop * self._count]


class ReplayedSequences(Sequences):
    """Each is of one episode. Where that is too short, padding comes before the burn-in or after the last step."""

    _known = "batch.observations and batch.next_observations"

    def __init__(self, inputs: Mapping[str, Variable], burn_in: int, peak_share: float, horizons: range) -> None:
        """`inputs` are the replay's arrays, by their names. `horizons` are the values that n may have."""
        count = len(inputs["states"])
        super().__init__(inputs["observations"], count, len(inputs["actions"]) // count, burn_in)
        self.first_states = inputs["states"]
        self._earlier = F.cast(inputs["earlier"], np.float32)
        self._real_steps = F.cast(inputs["later"], np.float32) + 1  # from the anchor on
        self._peak_share = peak_share
        self._horizons = horizons
        self._horizon = inputs.get("horizon")
        self._is_real = greater(self._real_steps, self._numbers(self._length))
        self.shares = F.reshape(self._is_real / F.mean(self._is_real), (-1,))

    def errors(self, of_steps: Variable) -> Variable:
        """For each sequence, a mixture of its steps' largest error and their mean (Kapturowski et al., 2019)."""
        sizes = F.reshape(abs(of_steps), self._is_real.shape) * self._is_real
        mean = F.sum(sizes, axis=0) / F.sum(self._is_real, axis=0)
        return self._peak_share * F.max(sizes, axis=0) + (1 - self._peak_share) * mean

    def _run(self, network: Link) -> Unrolled:
        state = stored = split_state(network.memory, self.first_states)
        if burn_in := self._first:
            is_real = greater(self._earlier, self._numbers(burn_in)[::-1])

            def hold_through_padding(step: int, after: Sequence[Variable]) -> Sequence[Variable]:
                return chosen_states(is_real[step], after, stored)

            with chainer.no_backprop_mode(), chainer.using_config("train", False):
                _, state = unroll(network.memory, network.encode(self._steps(0, burn_in)), state, hold_through_padding)
        return unroll(network.memory, network.encode(self.window(0)), state)

    def _look_ahead(self, network: Link, outputs: list[Variable], state: Sequence[Variable], ahead: int) -> Variable:
        """Past an episode's last observation, the output stays what it was there."""
        end = self._first + self._length
        further, _ = unroll(network.memory, network.encode(self._steps(end, end + ahead)), state)
        every, steps = F.stack(outputs + further), self._numbers(self._length + ahead)
        last = F.sum(every * F.expand_dims(equal(steps, self._real_steps), 2), axis=0)
        is_past = F.expand_dims(greater(steps, self._real_steps), 2)

        def outputs_after(n: int) -> Variable:
            span = slice(n, n + self._length)
            return every[span] * (1 - is_past[span]) + last * is_past[span]

        return F.reshape(self._at_horizon(ahead, outputs_after), (self._length * self._count, -1))

    def _at_horizon(self, ahead: int, rows: Callable[[int], Variable]) -> Variable:
        """Where n moves, the longest window stands for whichever length the batch has."""
        if self._horizon is None or ahead != self._horizons[-1]:
            return rows(ahead)
        return sum(rows(n) * equal(self._horizon, self._horizon * 0 + n) for n in self._horizons)

    def _numbers(self, steps: int) -> Variable:
        """(steps, 1): 0, 1, 2 and so on."""
        return chainer.as_variable(self.first_states.xp.arange(steps, dtype=np.float32)[:, None])


def chosen_states(flags: Variable, if_set: Sequence[Variable], otherwise: Sequence[Variable]) -> list[Variable]:
    """One of two states for each sequence, by a flag of 1 or 0."""
    flags = F.expand_dims(flags, 1)
    return [one * flags + other * (1 - flags) for one, other in zip(if_set, otherwise, strict=True)]


@dataclass(frozen=True, kw_only=True)
class SequenceBatch(Batch):
    """A batch whose rows are the steps of some sequences, so that a network's output depends on the rows before."""

    sequences: Sequences

    def features(self, network: Link, observations: Variable, learns: bool) -> Variable:
        return self.sequences.remembered(network, observations, learns)

    def sample_errors(self, errors: Variable) -> Variable:
        return self.sequences.errors(errors)

    def for_logging(self, values: Variable) -> Variable:
        return values * self.sequences.shares

    def _change_observations(self, change: Change) -> Callable[[Batch], Batch]:
        sequences = self.sequences.with_observations(change(self.sequences.observations))

        def with_changed_window(batch: Batch) -> Batch:
            assert isinstance(batch, SequenceBatch)
            later = sequences.like(batch.next_observations, self.sequences)
            later = change(batch.next_observations) if later is None else later
            return replace(batch, observations=sequences.window(0), next_observations=later, sequences=sequences)

        return with_changed_window


class SequenceReplay(Extension):
    """`network.memory` with a replay: sample sequences, and unroll the network along them."""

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
        """Change the columns from those of sequences to those of their steps."""
        settings = self.settings
        sequences = ReplayedSequences(columns, settings.burn_in, self.config.replay.peak_share, settings.horizons)
        of_steps = dict(columns)
        of_steps["weights"] = F.tile(columns["weights"], settings.sequence_length) * sequences.shares
        of_steps["next_observations"] = sequences.window(max(settings.horizons))
        if ONE_STEP + "rewards" in columns:
            of_steps[ONE_STEP + "next_observations"] = sequences.window(1)
        of_steps["observations"] = sequences.window(0)
        return SequenceBatch.from_columns(of_steps, sequences=sequences)
