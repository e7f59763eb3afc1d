"""`Extension`: the base class through which each built-in algorithm changes plain DQN."""

from collections.abc import Callable, Mapping
from typing import Any

from argmax.agents.acting.policy import Policy
from argmax.agents.learning.hooks import Hook
from argmax.agents.learning.learner import Learner, LearnerParts, Monitor
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.datasets.dataset import Dataset
from argmax.plugs.settings import Plug
from argmax.replay.spec import ReplaySpec

MakePlug = Callable[[str, Plug, Mapping[str, Callable[[], Any]]], Any]
"""Makes what a config names at a dotted key, given a factory for each of the key's built-in names."""


class Extension:
    """One switchable extension of DQN, such as Munchausen targets or learning from sequences.

    An agent is plain DQN with each extension that its config turns on, in the order of `registry.EXTENSIONS`. A
    subclass says when it is on, and overrides the methods for the parts that it changes. Extensions are made only when
    an agent is to learn, so loading a policy needs none.
    """

    def __init__(
        self, config: AgentConfig, policy: Policy, networks: NetworkPair, dataset: Dataset | None, make_plug: MakePlug
    ) -> None:
        self.make_plug = make_plug
        self.config = config
        self.settings = config.agent
        self.policy = policy
        self.networks = networks
        self.dataset = dataset

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        """Whether this config asks for the extension."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise an error if a new agent or run lacks what the extension needs. A loaded policy is not checked."""

    def rows_per_step(self) -> int:
        """How many rows the extension gives a batch for each step that the config counts."""
        return 1

    def extend_objective(self, objective: Objective) -> None:
        """Change the agent's objective in place: its target, losses, logged metrics or augmentations."""

    def extend_replay(self, spec: ReplaySpec) -> ReplaySpec:
        """Give the replay's spec with the changes that the extension needs, to what is stored and what is sampled."""
        return spec

    def hooks(self) -> list[Hook]:
        """The extension's hooks: Python code that the learner runs between updates."""
        return []

    def monitors(self) -> list[Monitor]:
        """The extension's monitors, which follow the numbers that the updates log, to warn of them or add to them."""
        return []

    def make_learner(self, parts: LearnerParts) -> Learner | None:
        """Make a learner to replace the default one, if the extension changes when learning happens. Otherwise None."""
        return None
