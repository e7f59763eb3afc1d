"""PQN (Gallici et al., 2025): Q(λ) on the latest steps alone, with no target network.

Those steps are a *rollout*. It is kept in a replay with room for just one, whose rows are its steps in order.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from argmax.agents.acting.compiled.joined_pass import JoinedPass
from argmax.agents.acting.policy import Policy
from argmax.agents.algorithms.bbf import ResetSchedule
from argmax.agents.algorithms.extension import Extension
from argmax.agents.algorithms.lambda_returns import CompiledNextValues, lambda_returns
from argmax.agents.algorithms.recurrent import SequenceBatch, Sequences, select_states
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.learner import Learner, LearnerParts
from argmax.agents.learning.nets import Nets
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.schedule import NEVER
from argmax.engine.arrays import State, fill_from_host, to_numpy
from argmax.engine.borrowing import Borrower
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.devices import Cpu
from argmax.engine.plan.routines import in_parallel
from argmax.engine.plan.translation import routine
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Transitions, allow_all_if_empty
from argmax.networks.base import QNetworkBase
from argmax.networks.layers.recurrent import Unrolled
from argmax.replay.compiled_storing import CompiledStoring
from argmax.replay.sampling.columns import Column, SamplingScheme
from argmax.replay.sampling.n_step import NStepWindow
from argmax.replay.sampling.row_sampling import Workspace, read_observation, read_step
from argmax.replay.spec import ReplaySpec
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.side_tables import ExtraRecorder, Recorder, Shapes, SideTables

MINIBATCH_ORDER = "course"  # the side table with the rows of each update, by its name in checkpoints


def lambda_return(nets: Nets, batch: Batch) -> Variable:
    """PQN's target: the λ-returns, which were worked out once for the whole rollout."""
    return batch.columns["returns"]


@dataclass(frozen=True)
class RolloutScheme(SamplingScheme):
    """PQN's way of sampling: it goes through a rollout in shuffled minibatches, and gives each step its λ-return.

    Attributes:
        size: The steps in a rollout.
        sequence_length: How many consecutive steps are shuffled as one. 1 unless the network is recurrent.
        state_size: The numbers in the network's recurrent state, which is stored for every step.
    """

    size: int
    epochs: int
    minibatches: int
    sequence_length: int = 1
    state_size: int = 0

    def side_tables(self, layout: Layout) -> Shapes:
        order = ((self.epochs * self.minibatches, self.size // self.minibatches), np.int32)
        of_steps = {
            name: ((self.size, *column.shape[1:]), np.float32) for name, column in self.columns(layout, 0).items()
        }
        return {MINIBATCH_ORDER: order, **of_steps}

    def recorders(self, side: SideTables) -> list[Recorder]:
        return [ExtraRecorder(side, "states")] if self.state_size else []

    def columns(self, layout: Layout, steps: int) -> dict[str, Column]:
        columns = {"returns": Column((steps,), kind="rewards", side_table="returns")}
        if self.state_size:
            columns["states"] = Column((steps, self.state_size), side_table="states")
            # 1 for a step that does not follow the one before it in its sequence
            columns["restarts"] = Column((steps,), limit=2, side_table="restarts")
        return columns

    def sample(self, work: Workspace) -> None:
        order = getattr(work.side, MINIBATCH_ORDER)
        for n in in_parallel(work.sampling.batch_size):
            row = order[int(work.batches[0] - 1) % order.shape[0], n]
            read_step(work, n, row)
            read_observation(work, n, row)

    def shuffle(self, following: np.ndarray, side: SideTables, random: np.random.Generator) -> None:
        """Draw a new order of minibatches, in which each epoch takes every step once, into the replay's arrays `side`.

        `following` has the row of each step's next step, or -1. Call this once a rollout is full, before its updates.
        """
        rows = np.arange(self.size)
        if self.state_size:
            rows = _episode_by_episode(following)
            restarts = np.ones(self.size, np.float32)
            restarts[rows[1:]] = following[rows[:-1]] != rows[1:]
            side.write_all("restarts", restarts)
        sequences = rows.reshape(-1, self.sequence_length)
        epochs = np.stack([random.permutation(sequences) for _ in range(self.epochs)])
        updates = epochs.reshape(self.epochs * self.minibatches, -1, self.sequence_length)
        side.write_all(MINIBATCH_ORDER, updates.transpose(0, 2, 1).reshape(len(updates), -1))


def rollout_scheme(config: AgentConfig, policy: Policy) -> RolloutScheme:
    """The way of sampling that `agent.rollout` describes."""
    rollout = config.agent.rollout
    assert rollout
    length = config.agent.sequence_length if policy.state_size else 1
    return RolloutScheme(rollout.size, rollout.epochs, rollout.minibatches, length, policy.state_size)


def _episode_by_episode(following: np.ndarray) -> np.ndarray:
    """Order a rollout's rows so that each episode's steps are consecutive. `following` has each row's next, or -1."""
    firsts = np.arange(len(following))  # for each row, the first row of its episode
    for row, next_row in enumerate(following.tolist()):
        if next_row >= 0:
            firsts[next_row] = firsts[row]
    return np.argsort(firsts, kind="stable")


class RolloutSequences(Sequences):
    """The sequences in a minibatch of recurrent PQN, which have no padding.

    Where a sequence runs into another episode, it goes on from the recurrent state that the actor had there.
    """

    _known_observations = "batch.observations"

    def __init__(self, inputs: Mapping[str, Variable], length: int) -> None:
        count = len(inputs["actions"]) // length
        super().__init__(inputs["observations"], count, length)
        self._states = F.reshape(inputs["states"], (length, count, -1))
        self._restarts = F.reshape(inputs["restarts"], (length, count))

    def _unroll(self, network: QNetworkBase) -> Unrolled:
        def restart(step: int, after: Sequence[Variable]) -> Sequence[Variable]:
            if step + 1 == self._length:
                return after
            return select_states(self._restarts[step + 1], network.split_state(self._states[step + 1]), after)

        first = network.split_state(self._states[0])
        return network.unroll(self.window(0), first, restart)


class RolloutLearner(Learner):
    """PQN's learner, which learns from each rollout as soon as the rollout's last step is stored."""

    def __init__(self, parts: LearnerParts, policy: Policy) -> None:
        super().__init__(parts)
        assert parts.config.agent.rollout
        trace_decay = parts.config.agent.rollout.trace_decay
        scheme = rollout_scheme(parts.config, policy)
        self._scheme = scheme
        self._policy = policy
        self._resets = ResetSchedule(parts.config)
        with policy.device:
            self._next_values = policy.device.zeros((scheme.size,))  # the highest Q-value after each of the steps
        self._returns = np.zeros(scheme.size)
        self._gamma = np.zeros(1)
        table = self.replay.storage.table.view(np.recarray)
        self._find_returns = Cpu(1).load([routine(lambda_returns, table, self._returns, self._gamma, trace_decay)])

    def store(self, transitions: Transitions, first_stream: int = 0) -> None:
        """Add steps to the rollout, and learn from it once it is full. Steps that do not fit start the next rollout.

        There is one step for each environment, numbered from `first_stream`.
        """
        waiting = transitions.streams
        with self._networks.device:
            while waiting:
                room = self.room()
                start = self._scheme.size - room
                taken = waiting[:room]
                waiting = waiting[room:]
                is_whole = len(taken) == len(transitions.streams)
                super().store(transitions if is_whole else replace(transitions, streams=taken), first_stream)
                values = self._highest_next_values(transitions)[taken]
                fill_from_host(self._next_values[start : start + len(taken)], values)
                if len(taken) == room:
                    self.make_room()

    def after_storing(
        self, storing: CompiledStoring, next_pass: Callable[[], JoinedPass]
    ) -> list[Borrower | JoinedPass] | None:
        forward = next_pass()
        return [forward, CompiledNextValues(storing.ring, forward, self._next_values)]

    def room(self) -> int:
        self.replay.catch_up()
        return self._scheme.size - self.replay.storage.ring.added % self._scheme.size

    def make_room(self) -> None:
        """Learn from the rollout, which is full."""
        storage = self.replay.storage
        with self._networks.device:
            self.replay.catch_up()
            self._returns[...] = to_numpy(self._next_values)
            self._gamma[0] = self._resets.gamma(self.updates)
            self._find_returns()
            storage.side.write_all("returns", self._returns)
            random = np.random.default_rng(derive_seed(self._config.seed, "rollout", self.updates))
            self._scheme.shuffle(storage.table["following"], storage.side, random)
            self.update(self.schedule.burst)

    def advance(self, steps: int) -> None:
        """Count environment steps, and run no updates: a rollout is learned from when `store` fills it."""
        self.count(steps, 0)

    def updates_between(self, done: int, end: int) -> int:
        return 0

    def quiet_until(self, has_plan: bool) -> int:
        return NEVER

    def get_state(self) -> State:
        with self._networks.device:
            return {**super().get_state(), "next_values": to_numpy(self._next_values)}

    def set_state(self, state: State, steps: int) -> None:
        super().set_state(state, steps)
        with self._networks.device:
            fill_from_host(self._next_values, state["next_values"])

    def _highest_next_values(self, transitions: Transitions) -> np.ndarray:
        q = self._policy.run(transitions.next_observations, transitions.extras.get("next_states"))["q"]
        masks = None if transitions.next_masks is None else allow_all_if_empty(transitions.next_masks)
        return self._policy.best_values(q, masks)


class Rollouts(Extension):
    """The extension for `agent.rollout`: PQN, which learns from the λ-returns of the latest steps alone."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.rollout is not None

    def extend_objective(self, objective: Objective) -> None:
        if self.settings.target is None:
            objective.target = lambda_return
        if self.policy.state_size:
            objective.make_batch = self._make_sequence_batch

    def extend_replay(self, spec: ReplaySpec) -> ReplaySpec:
        scheme = rollout_scheme(self.config, self.policy)
        layout = replace(spec.layout, capacity=scheme.size, frames_per_step=2.0 * spec.layout.stack)  # the worst case
        return replace(spec, layout=layout).with_sampling(
            batch_size=self.config.steps_in_update,
            scheme=scheme,
            window=NStepWindow(1),
            priorities=None,
            gamma_schedule=None,
        )

    def make_learner(self, parts: LearnerParts) -> Learner:
        return RolloutLearner(parts, self.policy)

    def _make_sequence_batch(self, columns: Mapping[str, Variable]) -> Batch:
        sequences = RolloutSequences(columns, self.settings.sequence_length)
        return SequenceBatch.from_columns({**columns, "observations": sequences.window(0)}, sequences=sequences)
