"""A Q-network on its device: the engine that runs it, and its Q-values for acting."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from argmax.agents.heads import HEADS
from argmax.agents.settings import AgentConfig
from argmax.engine.arrays import Array, Link, to_numpy
from argmax.engine.compiled import refuse_or_warn
from argmax.engine.devices import Device, Mirror
from argmax.engine.eager import EagerEngine
from argmax.engine.plan.trace import NotCompilableError
from argmax.engine.random_streams import derive_seed
from argmax.engine.schedules import Schedule
from argmax.engine.selection import make_engine
from argmax.envs.observations import ObservationEncoding
from argmax.networks.noisy import Noise
from argmax.networks.q_network import ScaledInput, midpoints

LARGEST_PASS = 256  # observations


class _Pass(NamedTuple):
    observations: Mirror
    run: Callable[[], Array]


class Model:
    """Call its methods inside `with device:`."""

    def __init__(
        self, link: Link, encoding: ObservationEncoding, config: AgentConfig, device: Device, rate: Schedule
    ) -> None:
        self.link, self.device, self._encoding, self._config = link, device, encoding, config
        root = ScaledInput(link, encoding.scale) if config.network.whole else link
        self.engine = make_engine(
            config.engine, root, device, config.optimizer, rate, derive_seed(config.seed, "dropout")
        )
        self.head = HEADS[config.network.head](config, device)
        self.noise = Noise(root, device, derive_seed(config.seed, "acting noise"))
        self.noisy_passes = 0
        self._passes: dict[tuple[int, bool], _Pass] = {}

    def q_values(self, observations: np.ndarray, noisy: bool = False) -> np.ndarray:
        """For encoded observations. A pass has a fixed size, so there is one for each power of two."""
        count = len(observations)
        if count > LARGEST_PASS:
            parts = range(0, count, LARGEST_PASS)
            return np.concatenate([self.q_values(observations[at : at + LARGEST_PASS], noisy) for at in parts])
        key = (1 << max(count - 1, 0).bit_length(), noisy and bool(self.noise))
        if key not in self._passes:
            self._passes[key] = self._make_pass(*key)
        inputs, run = self._passes[key]
        inputs.host()[:count] = observations
        inputs.upload()
        self.noisy_passes += key[1]
        return to_numpy(run()[:count])

    def seek(self, noisy_passes: int) -> None:
        self.noisy_passes = noisy_passes
        self.noise.seek(noisy_passes)

    def fall_back(self, reason: str) -> None:
        """Go on in plain Chainer, with the same weights and optimizer, unless the config insists on compiling."""
        refuse_or_warn(reason, insist=self._config.engine == "compiled")
        old, state = self.engine, self.engine.get_state()
        self.engine = EagerEngine(old.online, self.device, old.optimizer, old.rate, seed=0)
        self.engine.set_state(state)
        self._passes = {}

    def _make_pass(self, size: int, noisy: bool) -> _Pass:
        observations = self.device.mirror((size, *self._encoding.shape), self._encoding.dtype)
        inputs = [observations.array]
        if self.head.takes_fractions:  # evenly spaced, so that an observation always has the same Q-values
            inputs.append(self.device.xp.asarray(np.tile(midpoints(self.head.atoms), (size, 1))))
        forward, set_noise = (
            self.engine.inference(self.engine.online, inputs),
            self.noise.draw if noisy else self.noise.clear,
        )

        def run() -> Array:
            set_noise()
            return self.head.q_values(forward())

        try:
            return _Pass(observations, self.engine.capture(run))
        except NotCompilableError as reason:
            self.fall_back(str(reason))
            return self._make_pass(size, noisy)
        finally:
            self.seek(self.noisy_passes)  # recording draws once
