"""Hooks: a user's plain Python, called between updates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from argmax.agents.nets import HookNets
from argmax.agents.network_pair import NetworkPair
from argmax.engine.links import seeded_initializers
from argmax.engine.random_streams import derive_seed


@dataclass(frozen=True)
class Hook:
    name: str
    function: Callable[[HookNets], object]
    every_updates: int
    seed: int  # the run's

    def call_if_due(self, networks: NetworkPair, updates: int) -> None:
        """NumPy's global generator is seeded too, because Chainer's initializers draw from it."""
        if updates % self.every_updates:
            return
        own_seed, global_seed = (derive_seed(self.seed, f"hook {self.name}", updates, number) for number in range(2))
        with networks.device, seeded_initializers(np.random.PCG64(global_seed)):
            self.function(HookNets(networks, updates, np.random.default_rng(own_seed)))
