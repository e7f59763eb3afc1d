"""`Extension`: the seam on which every built-in algorithm hangs."""

from argmax.agents.acting.policy import Policy
from argmax.agents.learning.hooks import Hook
from argmax.agents.learning.learner import Learner, LearnerParts, Monitor
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.datasets.dataset import Dataset
from argmax.replay.spec import ReplaySpec


class Extension:
    """One switchable extension of DQN, such as Munchausen targets or learning from sequences.

    An agent is plain DQN with each extension that its config turns on, in the order of `registry.EXTENSIONS`. A
    subclass says when it is on, and overrides the methods for the parts that it changes. Extensions are made only when
    an agent is to learn, so loading a policy needs none.
    """

    def __init__(self, config: AgentConfig, policy: Policy, networks: NetworkPair, dataset: Dataset | None) -> None:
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
        """Refuse a new agent or run that lacks what the extension needs. A loaded policy is not held to this."""

    def extend_objective(self, objective: Objective) -> None:
        """Change what is learned from a batch, in place: its target, losses, measures or augmentations."""

    def extend_replay(self, spec: ReplaySpec) -> ReplaySpec:
        """Declare what the replay must store for the extension, and what its batches must hold."""
        return spec

    def hooks(self) -> list[Hook]:
        """The Python code to run between updates."""
        return []

    def monitors(self) -> list[Monitor]:
        """What follows the numbers that the updates log."""
        return []

    def make_learner(self, parts: LearnerParts) -> Learner | None:
        """A learner to take the usual one's place, for an extension that changes when learning happens."""
        return None
