"""`Pool`: earlier versions of a policy, which it goes on playing so that it does not forget how to beat them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from argmax.agents.acting.policy import Policy
from argmax.agents.core import AgentCore
from argmax.engine.arrays import State
from argmax.engine.engine import Engine
from argmax.engine.frontend.links import get_weights, set_weights
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments

MOVES_OF_A_MEMBER = 128  # in each environment, after which another member is drawn
EVERYONE = -1  # as the learner's seat: it plays them all


@dataclass
class Member:
    """A policy's weights as they were at `step`, and its Elo rating once an evaluation has found that."""

    step: int
    weights: dict[str, np.ndarray]
    rating: float | None = None


class Twin:
    """A frozen copy of an agent's policy that plays members' weights in turn, so that it is compiled only once."""

    def __init__(self, core: AgentCore) -> None:
        self._core = core
        self._policy: Policy | None = None
        self._member: Member | None = None

    def playing(self, member: Member) -> Policy:
        """The policy with this member's weights, until the next call."""
        core = self._core
        if self._policy is None or self._member is None or _shapes(member.weights) != _shapes(self._member.weights):
            self._policy = core.policy.frozen_copy(Engine(core.config.engine, core.device, core.config.seed))
        if member is not self._member:
            with core.device:
                set_weights(self._policy.network, member.weights)
            self._member = member
        return self._policy


class Pool:
    """Keeps the latest few versions of an agent's policy, and seats them against it in some of its games.

    In such a game the learner has one seat, at random, and the pool has the others. One member at a time makes the
    pool's moves in all the environments, so that they take one forward pass.

    Attributes:
        members: The versions, from the oldest to the newest.
    """

    def __init__(self, core: AgentCore, environments: int, players: int) -> None:
        self.members: list[Member] = []
        self._core = core
        self._settings = core.config.self_play
        self._players = players
        self._twin = Twin(core)
        self._random = np.random.default_rng(derive_seed(core.config.seed, "pool"))
        self._learner_seats = np.full(environments, EVERYONE)
        self._states = np.zeros((environments * players, core.policy.state_size), np.float32)  # by stream
        self._playing = 0  # the index of the member that makes the moves
        self._moves = 0  # in each environment, since there have been members

    def add_if_due(self, step: int) -> None:
        """Take in the present policy, if `self_play.every` steps have passed since the last one."""
        every = self._settings.every
        if step // every <= (self.members[-1].step // every if self.members else 0):
            return
        with self._core.device:
            newest = Member(step, get_weights(self._core.policy.network))
        fitting = [member for member in self.members if _shapes(member.weights) == _shapes(newest.weights)]
        self.members = [*fitting, newest][-self._settings.size :]

    def has_turn(self, streams: np.ndarray) -> np.ndarray:
        """For each environment, whether the pool has the seat of the stream that is to move there."""
        return np.asarray((self._learner_seats != EVERYONE) & (self._learner_seats != streams % self._players))

    def move(self, envs: Environments, streams: np.ndarray, actions: np.ndarray) -> None:
        """Write the pool's moves over `actions`, in the environments where it has the turn."""
        if not self.members:
            return
        if self._moves % MOVES_OF_A_MEMBER == 0 or self._playing >= len(self.members):
            self._playing = int(self._random.integers(len(self.members)))
        self._moves += 1
        has_turn = self.has_turn(streams)
        if not has_turn.any():
            return
        policy = self._twin.playing(self.members[self._playing])
        outputs = policy.run(envs.observations, self._states[streams] if policy.state_size else None)
        actions[has_turn] = policy.greedy(outputs["q"], envs.masks)[has_turn]
        if policy.state_size:
            self._states[streams[has_turn]] = outputs["states"][has_turn]

    def start_games(self, environments: Sequence[int]) -> None:
        """Decide who sits where, in these environments' new games."""
        for row in environments:
            is_against_pool = bool(self.members) and self._random.random() < self._settings.share
            self._learner_seats[row] = self._random.integers(self._players) if is_against_pool else EVERYONE
            self._states[row * self._players : (row + 1) * self._players] = 0

    def get_state(self) -> State:
        """The members and the seats of the games under way, for a checkpoint."""
        return {
            "members": {str(index): dict(vars(member)) for index, member in enumerate(self.members)},
            "random": self._random.bit_generator.state,
            "learner_seats": self._learner_seats.copy(),
            "states": self._states.copy(),
            "playing": self._playing,
            "moves": self._moves,
        }

    def set_state(self, state: State) -> None:
        """Restore the pool from the result of `get_state`."""
        self.members = [Member(**state["members"][str(index)]) for index in range(len(state["members"]))]
        self._random.bit_generator.state = state["random"]
        self._learner_seats = state["learner_seats"].copy()
        self._states = state["states"].copy()
        self._playing = state["playing"]
        self._moves = state["moves"]


def _shapes(weights: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {path: array.shape for path, array in weights.items()}
