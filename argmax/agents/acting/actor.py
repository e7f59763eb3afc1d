"""`Actor`: plays a policy through episodes, and keeps what lasts from one step to the next."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from argmax.agents.acting.exploration import Exploration
from argmax.agents.acting.policy import Policy, PolicyOutputs
from argmax.engine.arrays import State
from argmax.envs.base import Transitions, allow_all_if_empty, refuse_unless_finite
from argmax.envs.encoding.values import require_finite
from argmax.errors import ArgmaxError, NonFiniteValuesError


class EpisodeState:
    """What an actor knows of each environment's current episode. An environment with no entry is starting one.

    Attributes:
        members: For each environment, the ensemble member that explores until the episode ends.
        states: Each environment's recurrent state.
        states_before: An environment's recurrent state from before its latest action, until that step is stored.
    """

    def __init__(self) -> None:
        self.members: dict[int, int] = {}
        self.states: dict[int, np.ndarray] = {}
        self.states_before: dict[int, np.ndarray] = {}

    def forget(self, stream: int) -> None:
        """Start a new episode in the environment with this number."""
        self.members.pop(stream, None)
        self.states.pop(stream, None)
        self.states_before.pop(stream, None)

    def get_state(self) -> State:
        """Each environment's ensemble member and recurrent states, in the form that a checkpoint holds."""
        tables: State = {"members": self.members, "states": self.states, "before": self.states_before}
        return {name: {str(stream): value for stream, value in table.items()} for name, table in tables.items()}

    def set_state(self, state: State) -> None:
        """Restore the episodes under way from the result of `get_state`."""
        self.members = {int(stream): member for stream, member in state["members"].items()}
        self.states = {int(stream): array for stream, array in state["states"].items()}
        self.states_before = {int(stream): array for stream, array in state["before"].items()}


class Actor:
    """Chooses actions for some environments, greedily or with exploration. An environment's number is its *stream*.

    Actors are cheap. Training, each evaluation and `agent.act` have one each, so their episodes never mix.

    Args:
        exploration: Gives the exploration that all of an agent's actors share. It is first called when the actor
            explores, so a policy can act greedily without the code of its explorer.
    """

    def __init__(self, policy: Policy, exploration: Callable[[], Exploration]) -> None:
        self.policy = policy
        self.episodes = EpisodeState()
        self._exploration = exploration
        self._exploring: set[int] = set()  # the streams in whose episodes the explorer has had a say
        self._zeros = np.zeros(policy.state_size, np.float32)

    def states(self, streams: Iterable[int]) -> np.ndarray | None:
        """The recurrent states of the environments numbered in `streams`. None if the network is not recurrent."""
        if not self.policy.state_size:
            return None
        return np.array([self.episodes.states.get(stream, self._zeros) for stream in streams])

    def lacks_states(self, streams: Iterable[int]) -> bool:
        """Whether `finish_steps` would have to run a recurrent network for a step of one of these environments."""
        return bool(self.policy.state_size) and any(stream not in self.episodes.states_before for stream in streams)

    def peek(self, observations: np.ndarray, stream: int) -> PolicyOutputs:
        """The policy's outputs for each observation, as if it came next in the environment numbered `stream`.

        The environment's recurrent state stays as it is.
        """
        require_finite(observations)
        with self.policy.device:
            return self.policy.run(
                observations, self.states([stream] * len(observations)) if len(observations) else None
            )

    def q_values(self, observations: np.ndarray, streams: Sequence[int]) -> np.ndarray:
        """The Q-values of each environment's next observation. A recurrent network's states advance by one step.

        `streams` has the number of the environment that each observation is from.
        """
        require_finite(observations)
        q = self._observe(observations, streams, range(len(streams)))["q"]
        if not np.isfinite(q).all():
            raise NonFiniteValuesError(
                "a Q-value is not a finite number: the weights have diverged, or the observation is far too large."
            )
        return q

    def greedy(self, observations: np.ndarray, masks: np.ndarray | None, first_stream: int = 0) -> np.ndarray:
        """The best legal action for each observation, one from each environment numbered from `first_stream` on."""
        streams = range(first_stream, first_stream + len(observations))
        return self.policy.greedy(self.q_values(observations, streams), masks)

    def explore(
        self, observations: np.ndarray, masks: np.ndarray | None, step: int, rows: Sequence[int], first_stream: int = 0
    ) -> np.ndarray:
        """The explorer's action for each observation. A recurrent network's states advance by one step.

        Args:
            masks: (environments, actions), True for a legal action. None if all are legal.
            step: The count of environment steps so far, which the explorer's schedule follows.
            rows: The indices in `observations` of the environments that will take a step. The others are resetting, and
                keep their states.
            first_stream: The number of the environment in row 0. The other rows follow it in order.
        """
        exploration = self._exploration()
        streams = range(first_stream, first_stream + len(observations))
        self._exploring.update(streams)
        outputs = self._observe(observations, streams, rows, noisy=True)
        q = self._exploring_members_q(outputs["members"], streams) if "members" in outputs else outputs["q"]
        if not exploration.q_range.add(q):
            refuse_unless_finite("an observation", observations, step)
            refuse_unless_finite("a Q-value", q, step, NonFiniteValuesError)
        if masks is not None:
            require_a_legal_action(masks[list(rows)], step)
            masks = allow_all_if_empty(masks)
        return exploration.choose(q, masks, step, first_stream)

    def advance_states(
        self, observations: np.ndarray, rows: Iterable[int], first_stream: int = 0
    ) -> dict[str, np.ndarray]:
        """Advance a recurrent network's states past these observations, and return the states to store with them.

        There is one observation for each environment, numbered from `first_stream`. `rows` has the indices of those
        that took a step.

        A recurrent network is run on any observation that it did not act on. The result has the `states` from before
        the observations and the `next_states`, as extras for a replay. For any other network it is empty.
        """
        if not self.policy.state_size:
            return {}
        streams = range(first_stream, first_stream + len(observations))
        before = self.episodes.states_before
        if unseen := [row for row in rows if streams[row] not in before]:
            self._observe(observations, streams, unseen)
        return {
            "states": np.array([before.pop(stream, self._zeros) for stream in streams]),
            "next_states": np.array([self.episodes.states.get(stream, self._zeros) for stream in streams]),
        }

    def finish_steps(self, transitions: Transitions, first_stream: int = 0) -> Transitions:
        """Add any recurrent states to these transitions so that they can be stored, and end the episodes they end.

        There is one transition for each environment, numbered from `first_stream`.
        """
        if extras := self.advance_states(transitions.observations, transitions.streams, first_stream):
            transitions = replace(transitions, extras=transitions.extras | extras)
        terminated = transitions.terminated.tolist()
        truncated = transitions.truncated.tolist()
        for row in transitions.streams:
            if terminated[row] or truncated[row]:
                self.end_episode(first_stream + row)
        return transitions

    def end_episode(self, stream: int) -> None:
        """Forget the episode of the environment numbered `stream`, and tell the explorer that it has ended."""
        self.episodes.forget(stream)
        self._exploring.discard(stream)
        self._exploration().end_episode(stream)

    def start_episode(self, stream: int) -> None:
        """Start a new episode in the environment numbered `stream`, abandoning any that is under way.

        If the explorer acted in the abandoned episode, it is told that the episode has ended.
        """
        if stream in self._exploring:
            self.end_episode(stream)
        else:
            self.episodes.forget(stream)

    def _observe(
        self, observations: np.ndarray, streams: Sequence[int], rows: Iterable[int], noisy: bool = False
    ) -> PolicyOutputs:
        """Run the policy on one observation from each environment, and advance any recurrent states.

        Args:
            streams: The number of the environment that each observation is from.
            rows: The indices of the observations whose environments' recurrent states advance. The others stay.
            noisy: Whether NoisyNet layers draw new noise, as they do for exploring. Otherwise they have none.
        """
        if not self.policy.state_size:
            return self.policy.run(observations, None, noisy)
        episodes = self.episodes
        with self.policy.device:
            outputs = self.policy.run(observations, self.states(streams), noisy)
            if np.isfinite(outputs["states"]).all():  # or else the caller raises an error, and the state stays usable
                after = {streams[row]: outputs["states"][row] for row in rows}  # a stream may be in several rows
                episodes.states_before |= {stream: episodes.states.get(stream, self._zeros) for stream in after}
                episodes.states |= after
        return outputs

    def _exploring_members_q(self, q: np.ndarray, streams: Sequence[int]) -> np.ndarray:
        """Pick out, for each environment, the Q-values of the ensemble member that explores in its episode.

        `q` is (environments, actions, members), and `streams` has those environments' numbers. A new episode draws its
        member at random.
        """
        members = self.episodes.members
        for stream in streams:
            if stream not in members:
                members[stream] = int(self._exploration().random.integers(q.shape[2]))
        return np.asarray(q[range(len(q)), :, [members[stream] for stream in streams]])


def require_a_legal_action(masks: np.ndarray | None, step: int) -> None:
    """Raise an error that names the environment step `step` if a row of `masks` allows no action. None passes."""
    if masks is not None and not masks.any(axis=1).all():
        raise ArgmaxError(
            f"an action mask allows no action, at step {step:,}, though its episode goes on. Integers that are all 0 "
            "are read as flags, so give a mask that is added to logits as floats."
        )
