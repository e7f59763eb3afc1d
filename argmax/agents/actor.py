"""The actor: observations in, actions out."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from argmax.agents.exploration import Exploration, only_legal
from argmax.agents.network_pair import NetworkPair
from argmax.engine.arrays import State, Variable, to_numpy
from argmax.engine.devices import Mirror
from argmax.engine.engine import Step
from argmax.engine.functions import Count
from argmax.engine.programs import Program
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Transitions, never_empty, refuse_unless_finite
from argmax.envs.observations import ObservationEncoding
from argmax.envs.values import require_finite
from argmax.errors import ArgmaxError, NonFiniteValuesError
from argmax.networks.noisy import clear_noise, draw_noise
from argmax.networks.q_network import as_float

LARGEST_PASS = 256  # observations


class Actor:
    """Works on encoded observations, with a row for each environment, and gives the actions' indices."""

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
        self._passes: dict[tuple[int, bool], tuple[Mirror, Step]] = {}
        self._seen = _Range()

    @functools.cached_property
    def exploration(self) -> Exploration:
        """Made on first use, so that a policy can act without the code of its explorer."""
        return self._make_exploration()

    def q_values(self, observations: np.ndarray, noisy: bool = False) -> np.ndarray:
        """(rows, actions). A compiled pass has a fixed size, so there is one for each power of two."""
        count = len(observations)
        if count > LARGEST_PASS:
            parts = range(0, count, LARGEST_PASS)
            return np.concatenate([self.q_values(observations[at : at + LARGEST_PASS], noisy) for at in parts])
        key = (1 << max(count - 1, 0).bit_length(), noisy and self._networks.is_noisy)
        with self._networks.device:
            if key not in self._passes:
                self._passes[key] = self._make_pass(*key)
            inputs, step = self._passes[key]
            inputs.host()[:count] = observations
            inputs.upload()
            return to_numpy(step()["q"][:count])

    def checked_q_values(self, observations: np.ndarray) -> np.ndarray:
        """As `q_values`, where an observation or a result that is not finite is an error."""
        require_finite(observations)
        q = self.q_values(observations)
        if not np.isfinite(q).all():
            raise NonFiniteValuesError(
                "a Q-value is not a finite number: the weights have diverged, or the observation is far too large."
            )
        return q

    def best(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """The legal action of the highest value, for each row."""
        return np.asarray(only_legal(self.checked_q_values(observations), masks).argmax(axis=1))

    def explore(
        self, observations: np.ndarray, masks: np.ndarray | None, step: int, rows: Sequence[int], first_stream: int = 0
    ) -> np.ndarray:
        """The explorer's action for each row, though only those in `rows` will be steps."""
        q = self.q_values(observations, noisy=True)
        if not self._seen.add(q):
            refuse_unless_finite("an observation", observations, step)
            refuse_unless_finite("a Q-value", q, step, NonFiniteValuesError)
        if masks is not None:
            require_a_legal_action(masks[list(rows)], step)
            masks = never_empty(masks)
        return self.exploration.choose(q, masks, step, first_stream)

    def end_episodes(self, transitions: Transitions, first_stream: int = 0) -> None:
        """Tell the explorer of the episodes that these steps ended."""
        terminated, truncated = transitions.terminated.tolist(), transitions.truncated.tolist()
        for row in transitions.streams:
            if terminated[row] or truncated[row]:
                self.exploration.end_episode(first_stream + row)

    def take_metrics(self, step: int) -> dict[str, float]:
        """The explorer's own, and the range of the Q-values seen while exploring, since the last call."""
        seen, self._seen = self._seen, _Range()
        return self.exploration.metrics(step) | seen.metrics()

    def get_state(self) -> State:
        explorer = self.exploration.get_state() if "exploration" in vars(self) else None
        with self._networks.device:
            return {"explorer": explorer, "noisy_passes": int(self._noisy_passes[0])}

    def set_state(self, state: State) -> None:
        if state["explorer"] is not None:
            self.exploration.set_state(state["explorer"])
        with self._networks.device:
            self._noisy_passes.fill(state["noisy_passes"])

    def _make_pass(self, size: int, noisy: bool) -> tuple[Mirror, Step]:
        networks = self._networks

        def q_values(observations: Variable, count: Variable) -> dict[str, Variable]:
            if noisy:
                draw_noise(networks.online, self._noise_seed, count)
                Count().of(count)
            else:
                clear_noise(networks.online)
            q = networks.head.q(networks.online(as_float(observations, networks.scale)))
            return {"q": networks.in_users_units(q)}

        mirror = networks.device.mirror((size, *self._encoding.shape), self._encoding.dtype)
        inputs = {"observations": mirror.array, "count": self._noisy_passes}
        program = Program(q_values, inputs, [networks.acting_watch], limits={"count": 1000})
        return mirror, networks.engine.compile(program, known_as="the network")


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
