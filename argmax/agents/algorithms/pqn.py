"""PQN (Gallici et al., 2025): Q(λ) on the latest steps alone, with no replay and no target network."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from argmax.agents.algorithms.dqn import Algorithm
from argmax.agents.cycles import Cycles
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.hooks import Hook
from argmax.agents.learning.learner import Learner
from argmax.agents.learning.nets import Nets
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.settings.config import AgentConfig
from argmax.engine.arrays import State
from argmax.engine.chainer_loader import Variable
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Transitions
from argmax.replay.replay import Replay
from argmax.replay.sampling.rollouts import RolloutShape, lambda_returns, set_course


def lambda_return(nets: Nets, batch: Batch) -> Variable:
    """The target, which was worked out once for the whole rollout."""
    return batch.returns


class RolloutLearner(Learner):
    """Learns as soon as a rollout is stored. Its `replay` has room for just one, whose steps are its rows in order."""

    def __init__(
        self,
        algorithm: Algorithm,
        hooks: Sequence[Hook],
        networks: NetworkPair,
        replay: Replay,
        actions: int,
        config: AgentConfig,
        shape: RolloutShape,
        next_values: Callable[[Transitions], np.ndarray],
    ) -> None:
        """`next_values` gives the highest Q-value after each row's step, in the units of the stored rewards."""
        super().__init__(algorithm, hooks, networks, replay, actions, config)
        self._shape = shape
        self._next_values = next_values
        self._values = np.zeros(shape.size, np.float32)

    def store(self, transitions: Transitions, first_stream: int = 0) -> None:
        """Steps that the rollout has no room for start the next."""
        ring, rows = self.replay.storage.own, transitions.streams
        with self._networks.device:
            while rows:
                start = ring.added % self._shape.size
                taken, rows = rows[: self._shape.size - start], rows[self._shape.size - start :]
                is_whole = len(taken) == len(transitions.streams)
                super().store(transitions if is_whole else replace(transitions, streams=taken), first_stream)
                self._values[start : start + len(taken)] = self._next_values(transitions)[taken]
                if ring.added % self._shape.size == 0:
                    self._learn()

    def advance(self, steps: int) -> None:
        self.steps += steps
        self._done_up_to = self.steps

    def get_state(self) -> State:
        return {**super().get_state(), "next_values": self._values.copy()}

    def set_state(self, state: State, steps: int) -> None:
        super().set_state(state, steps)
        self._values[...] = state["next_values"]

    def _learn(self) -> None:
        storage, settings = self.replay.storage, self._config.agent
        assert settings.rollout
        gamma = float(Cycles.of(self._config).gamma(self.updates))
        returns = lambda_returns(storage.table, self._values, gamma, settings.rollout.trace_decay)
        storage.side.write_all("returns", returns)
        random = np.random.default_rng(derive_seed(self._config.seed, "rollout", self.updates))
        set_course(self._shape, storage.table["following"], storage.side, random)
        self.update(self.timetable.burst)
