"""The actor: observations in, actions out."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from argmax.agents.acting.episode_state import EpisodeState
from argmax.agents.acting.exploration import Exploration, only_legal
from argmax.agents.heads.head import EnsembleHead
from argmax.agents.learning.network_pair import NetworkPair
from argmax.engine.arrays import State, to_numpy
from argmax.engine.chainer_loader import Variable
from argmax.engine.devices import Mirror
from argmax.engine.engine import CompiledFunction
from argmax.engine.frontend.functions import Increment
from argmax.engine.programs import Program
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Transitions, never_empty, refuse_unless_finite
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.values import require_finite
from argmax.errors import ArgmaxError, NonFiniteValuesError
from argmax.networks.base import state_size
from argmax.networks.layers.noisy import clear_noise, draw_noise
from argmax.networks.q_network import as_float

LARGEST_PASS = 256  # observations

Outputs = dict[str, np.ndarray]
"""`q`; an ensemble's `members`, as (rows, actions, members); and a memory's next `states`."""


class Actor:
    """Works on encoded observations, with a row for each environment, and gives the actions' indices.

    Attributes:
        state_size: The numbers in the state of the network's memory. 0 if it has none.
        carried: What it knows of the episodes that are under way.
    """

    def __init__(
        self,
        networks: NetworkPair,
        encoding: ObservationEncoding,
        make_exploration: Callable[[], Exploration],
        seed: int,
    ) -> None:
        self._networks = networks
        self._encoding = encoding
        self._make_exploration = make_exploration
        self._noise_seed = derive_seed(seed, "acting noise")
        with networks.device:
            self._noisy_passes = networks.device.zeros((1,), np.float64)
        self._passes: dict[tuple[int, bool, bool], _Pass] = {}
        self.state_size = state_size(networks.online)
        self.carried = EpisodeState(self.state_size)
        self._seen = _Range()

    @functools.cached_property
    def exploration(self) -> Exploration:
        """Made on first use, so that a policy can act without the code of its explorer."""
        return self._make_exploration()

    def carrying(self, carried: EpisodeState) -> contextlib.AbstractContextManager[None]:
        """A block in which it acts for other episodes than those of `agent.act`. Most networks carry nothing."""
        has_something = self.state_size or isinstance(self._networks.head, EnsembleHead)
        return self._swapping_in(carried) if has_something else contextlib.nullcontext()

    def outputs(self, observations: np.ndarray, states: np.ndarray | None = None, noisy: bool = False) -> Outputs:
        """A compiled pass has a fixed size, so there is one for each power of two. `states` are a memory's."""
        count = len(observations)
        if count > LARGEST_PASS:
            spans = [slice(at, at + LARGEST_PASS) for at in range(0, count, LARGEST_PASS)]
            parts = [self.outputs(observations[at], None if states is None else states[at], noisy) for at in spans]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        key = (1 << max(count - 1, 0).bit_length(), noisy and self._networks.is_noisy, self._networks.acts_with_target)
        with self._networks.device:
            if key not in self._passes:
                self._passes[key] = self._make_pass(*key)
            inputs, state_inputs, step = self._passes[key]
            inputs.host()[:count] = observations
            inputs.upload()
            if state_inputs:
                state_inputs.host()[:count] = 0 if states is None else states
                state_inputs.upload()
            return {name: to_numpy(array[:count]) for name, array in step().items()}

    def q_values(self, observations: np.ndarray, states: np.ndarray | None = None) -> np.ndarray:
        """(rows, actions)."""
        return self.outputs(observations, states)["q"]

    def states(self, streams: Iterable[int]) -> np.ndarray | None:
        """Of the memory, in those streams."""
        return self.carried.states(streams) if self.state_size else None

    def checked_q_values(self, observations: np.ndarray, streams: Sequence[int]) -> np.ndarray:
        """Q-values to act on, so a memory moves on. An observation or a result that is not finite is an error."""
        require_finite(observations)
        q = self._see(observations, streams, range(len(streams)))["q"]
        if not np.isfinite(q).all():
            raise NonFiniteValuesError(
                "a Q-value is not a finite number: the weights have diverged, or the observation is far too large."
            )
        return q

    def best(self, observations: np.ndarray, masks: np.ndarray | None, first_stream: int = 0) -> np.ndarray:
        """The legal action of the highest value, for each row."""
        q = self.checked_q_values(observations, range(first_stream, first_stream + len(observations)))
        return np.asarray(only_legal(q, masks).argmax(axis=1))

    def explore(
        self, observations: np.ndarray, masks: np.ndarray | None, step: int, rows: Sequence[int], first_stream: int = 0
    ) -> np.ndarray:
        """The explorer's action for each row, though only those in `rows` will be steps."""
        streams = range(first_stream, first_stream + len(observations))
        outputs = self._see(observations, streams, rows, noisy=True)
        q = self._of_acting_members(outputs["members"], streams) if "members" in outputs else outputs["q"]
        if not self._seen.add(q):
            refuse_unless_finite("an observation", observations, step)
            refuse_unless_finite("a Q-value", q, step, NonFiniteValuesError)
        if masks is not None:
            require_a_legal_action(masks[list(rows)], step)
            masks = never_empty(masks)
        return self.exploration.choose(q, masks, step, first_stream)

    def catch_up(
        self, observations: np.ndarray, rows: Iterable[int], first_stream: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The memory's states before and after those steps' observations. It sees any that it did not act on."""
        streams = range(first_stream, first_stream + len(observations))
        if unseen := [row for row in rows if not self.carried.has_acted(streams[row])]:
            self._see(observations, streams, unseen)
        return self.carried.take_states_before(streams), self.carried.states(streams)

    def take_in(self, transitions: Transitions, first_stream: int = 0) -> Transitions:
        """Gives the steps with any memory's states, and ends the episodes that they ended."""
        if self.state_size:
            before, after = self.catch_up(transitions.observations, transitions.streams, first_stream)
            transitions = replace(transitions, states=before, next_states=after)
        terminated, truncated = transitions.terminated.tolist(), transitions.truncated.tolist()
        for row in transitions.streams:
            if terminated[row] or truncated[row]:
                self.carried.forget(first_stream + row)
                self.exploration.end_episode(first_stream + row)
        return transitions

    def next_values(self, transitions: Transitions) -> np.ndarray:
        """The highest legal Q-value at each row's next observation."""
        q, masks = self.q_values(transitions.next_observations, transitions.next_states), transitions.next_masks
        return np.asarray(only_legal(q, None if masks is None else never_empty(masks)).max(axis=1))

    def take_metrics(self, step: int) -> dict[str, float]:
        """The explorer's own, and the range of the Q-values seen while exploring, since the last call."""
        seen, self._seen = self._seen, _Range()
        return self.exploration.metrics(step) | seen.metrics()

    def get_state(self) -> State:
        explorer = self.exploration.get_state() if "exploration" in vars(self) else None
        with self._networks.device:
            return {
                "explorer": explorer,
                "noisy_passes": int(self._noisy_passes[0]),
                "carried": self.carried.get_state(),
            }

    def set_state(self, state: State) -> None:
        if state["explorer"] is not None:
            self.exploration.set_state(state["explorer"])
        self.carried.set_state(state.get("carried", {}))
        with self._networks.device:
            self._noisy_passes.fill(state["noisy_passes"])

    @contextlib.contextmanager
    def _swapping_in(self, carried: EpisodeState) -> Iterator[None]:
        with self._networks.device:  # so that no other thread acts meanwhile
            own, self.carried = self.carried, carried
            try:
                yield
            finally:
                self.carried = own

    def _see(
        self, observations: np.ndarray, streams: Sequence[int], rows: Iterable[int], noisy: bool = False
    ) -> Outputs:
        """The outputs for the streams' next observations. The memories of those in `rows` move on."""
        if not self.state_size:
            return self.outputs(observations, None, noisy)
        with self._networks.device:
            outputs = self.outputs(observations, self.carried.states(streams), noisy)
            if np.isfinite(outputs["states"]).all():  # or else the caller raises an error, and the state stays usable
                self.carried.move_on(streams, outputs["states"], rows)
        return outputs

    def _of_acting_members(self, q: np.ndarray, streams: Sequence[int]) -> np.ndarray:
        members = self.carried.members
        for stream in streams:
            if stream not in members:
                members[stream] = self.exploration.draw_member(q.shape[2])
        return np.asarray(q[range(len(q)), :, [members[stream] for stream in streams]])

    def _make_pass(self, size: int, noisy: bool, with_target: bool) -> "_Pass":
        networks = self._networks

        def outputs(observations: Variable, count: Variable, states: Variable = None) -> dict[str, Variable]:
            if noisy:
                draw_noise(networks.acting, self._noise_seed, count)
                Increment().of(count)
            else:
                clear_noise(networks.acting)
            x, found = as_float(observations, networks.scale), {}
            if states is None:
                output = networks.acting(x)
            else:
                output, found["states"] = networks.acting.step(x, states)
            if isinstance(networks.head, EnsembleHead):
                found["members"] = networks.in_users_units(networks.head.members_q(output))
            return {"q": networks.in_users_units(networks.head.q(output)), **found}

        mirror = networks.device.mirror((size, *self._encoding.shape), self._encoding.dtype)
        states = networks.device.mirror((size, self.state_size), np.float32) if self.state_size else None
        inputs = {
            "observations": mirror.array,
            "count": self._noisy_passes,
            **({"states": states.array} if states else {}),
        }
        guards = [networks.acting_guard, networks.learning_guard] if with_target else [networks.acting_guard]
        program = Program(outputs, inputs, guards, limits={"count": 1000})
        return _Pass(mirror, states, networks.engine.compile(program, known_as="the network"))


class _Pass(NamedTuple):
    observations: Mirror
    states: Mirror | None
    step: CompiledFunction


def require_a_legal_action(masks: np.ndarray | None, step: int) -> None:
    if masks is not None and not masks.any(axis=1).all():
        raise ArgmaxError(f"an action mask allows no action, at step {step:,}, though its episode goes on.")


class _Range:
    """The lowest, the highest and the mean of some Q-values."""

    def __init__(self) -> None:
        self._count = 0
        self._sum = 0.0
        self._lowest = math.inf
        self._highest = -math.inf

    def add(self, q: np.ndarray) -> bool:
        """Take these in, if all are finite, which the result tells."""
        values = q.ravel().tolist()  # for so few, Python is faster than NumPy
        if not math.isfinite(total := sum(values)):
            return False
        self._count += len(values)
        self._sum += total
        self._lowest = min(self._lowest, *values)
        self._highest = max(self._highest, *values)
        return True

    def metrics(self) -> dict[str, float]:
        if not self._count:
            return {}
        return {"q_max": self._highest, "q_min": self._lowest, "q_mean": self._sum / self._count}
