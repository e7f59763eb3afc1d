"""Hooks: a user's plain Python, called between updates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from argmax.agents.learning.batch import Batch
from argmax.agents.learning.hook_nets import HookNets
from argmax.agents.learning.network_pair import NetworkPair
from argmax.engine.frontend.links import seeded_initializers
from argmax.engine.random_streams import derive_seed
from argmax.errors import Blame
from argmax.plugs.checks import numbers_to_log


@dataclass(frozen=True)
class Hook:
    """A Python function that the learner calls after every `every_updates` updates, and that may edit the weights."""

    name: str
    function: Callable[[HookNets], object]
    every_updates: int
    seed: int  # the run's seed, from which each call's random numbers follow

    def call_if_due(self, networks: NetworkPair, updates: int, latest_batch: Callable[[], Batch]) -> dict[str, float]:
        """Call the hook if it is due after this many updates, and give the numbers that it wants logged.

        NumPy's global generator and Chainer's initializers are seeded for the call. The result's keys are `HOOK/NAME`.
        It is empty if the hook is not due, or returns no mapping.
        """
        if updates % self.every_updates:
            return {}
        rng_seed = derive_seed(self.seed, f"hook {self.name}", updates, 0)
        global_seed = derive_seed(self.seed, f"hook {self.name}", updates, 1)
        blame = Blame(lambda: f"agent.hooks.{self.name} failed after update {updates:,}")
        with blame, networks.device, seeded_initializers(np.random.PCG64(global_seed)):
            result = self.function(HookNets(networks, updates, np.random.default_rng(rng_seed), latest_batch))
            logs = numbers_to_log(result, "its result") if isinstance(result, Mapping) else {}
        return {f"{self.name}/{name}": value for name, value in logs.items()}
