"""The agent, as users see it."""

from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from argmax.agents.blueprint import Blueprint, Given
from argmax.agents.core import Core
from argmax.agents.exploration import greedy
from argmax.agents.policy_file import write_policy
from argmax.agents.presets import DEFAULT, with_preset
from argmax.agents.settings import AgentConfig
from argmax.engine.arrays import Link
from argmax.engine.chainer_loader import chainer
from argmax.envs.base import Transitions
from argmax.envs.making import make_env, resolve
from argmax.envs.spaces import Space
from argmax.errors import ArgmaxError
from argmax.validation import validate


class Agent:
    """A Q-network, with what it takes to act and to learn.

    Args:
        observation_space: The environment's.
        action_space: The environment's: Discrete or MultiDiscrete.
        network: A Chainer link that gives one Q-value for each action, or the `network` section of a config. The link
            keeps the weights that it has. Where the preset needs layers of its own, the link serves as their torso.
        **settings: The keys of a config's `agent` section, such as `gamma=0.99`; its `seed`, `device`, `engine`,
            `threads` and `tf32`; and its sections `optimizer`, `exploration`, `replay`, `demos` and `env`, as
            dictionaries. `loss` may be a function, and `demos` a path or `Demonstrations`.
    """

    preset: ClassVar[str] = DEFAULT

    def __init__(self, observation_space: Space, action_space: Space, *, network: Any = None, **settings: Any) -> None:
        data = {key: settings.pop(key) for key in AgentConfig.model_fields.keys() & settings.keys() - {"agent"}}
        given = Given()
        data = given.take_from({**data, "network": network, "agent": {"name": self.preset, **settings}})
        if isinstance(network, chainer.Link):
            data["network"]["whole"] = len(with_preset(data)["network"]) == 1
        config = validate(AgentConfig, data)
        config = config.model_copy(update={"env": config.env and resolve(config.env)})
        self._core = Core(Blueprint(observation_space, action_space, config, given))
        self._core.check_can_learn()

    @staticmethod
    def _around(core: Core) -> "Agent":
        """An agent of the class that its config's preset names."""
        classes = [kind for kind in Agent.__subclasses__() if kind.__module__.startswith("argmax.")]
        agent = object.__new__(next(kind for kind in classes if kind.preset == core.config.agent.name))
        agent._core = core
        return agent

    def __repr__(self) -> str:
        core, network = self._core, self.config.network
        return (
            f"<{type(self).__name__}: {network.torso} network of {core.model.link.count_params():,} parameters, "
            f"{core.blueprint.actions.count} actions, {self.steps:,} steps, {self.updates:,} updates, "
            f"{self.engine} on {self.device}>"
        )

    @property
    def config(self) -> AgentConfig:
        """Every setting, resolved and read-only: `agent.config.optimizer.lr`."""
        return self._core.config

    @property
    def observation_space(self) -> Space:
        return self._core.blueprint.observations.space

    @property
    def action_space(self) -> Space:
        return self._core.blueprint.actions.space

    @property
    def network(self) -> Link:
        """The Chainer link, with its current weights and no noise. What you write to its weights takes effect."""
        return self._core.network()

    @property
    def device(self) -> str:
        return self._core.device.name

    @property
    def engine(self) -> str:
        return self._core.model.engine.name

    @property
    def steps(self) -> int:
        return self._core.steps

    @property
    def updates(self) -> int:
        return self._core.learner.updates if self._core.learner else 0

    @property
    def target_syncs(self) -> int:
        return self._core.learner.target_syncs if self._core.learner else 0

    def q_values(self, observations: Any) -> np.ndarray:
        """(batch, actions), for a batch of observations."""
        self._core.adopt_changes()
        return self._core.q_values(self._core.blueprint.observations.encode(observations))

    def act(self, observation: Any, explore: bool = False, mask: Any = None) -> Any:
        """An action of the environment's own space: the best, unless `explore`. `mask` marks the legal actions."""
        core = self._core
        core.adopt_changes()
        encoded, masks = self._encode(observation, mask)
        if explore:
            core.start_learning(masks is not None, streams=1).pretrain(core.blueprint.timetable.pretrain_updates)
        indices = core.explore(encoded, masks) if explore else greedy(core.q_values(encoded), core.check_masks(masks))
        return core.blueprint.actions.decode(indices[0])

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
        *,
        mask: Any = None,
        next_mask: Any = None,
    ) -> None:
        """Store one step, and learn if that is due."""
        core = self._core
        core.adopt_changes()
        (before, masks), (after, next_masks) = (
            self._encode(observation, mask),
            self._encode(next_observation, next_mask),
        )
        actions, rewards = core.blueprint.actions.encode([action]), np.array(reward, float).reshape(1)
        ends, cuts, lives = np.array([[terminated], [truncated], [False]], bool)
        learner = core.start_learning(masks is not None or next_masks is not None, streams=1)
        learner.pretrain(core.blueprint.timetable.pretrain_updates)
        core.store(Transitions(before, actions, rewards, after, ends, cuts, lives, [0], masks, next_masks))
        core.advance(1)

    def metrics(self) -> dict[str, float]:
        """ε, the range of Q-values seen, and the mean of each loss, since the last call."""
        return self._core.take_metrics()

    def make_env(self, **kwargs: Any) -> Any:
        """A new Gymnasium environment like those that the agent trained on, with the same preprocessing."""
        return make_env(self._core.env_settings(), self._core.blueprint.given.env, **kwargs)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy, atomically, for `argmax.load`."""
        path = Path(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_policy(path, self._core.policy())
        except OSError as error:
            raise ArgmaxError(f"cannot save the policy to {path}: {error.strerror}.") from error

    def _encode(self, observation: Any, mask: Any) -> tuple[np.ndarray, np.ndarray | None]:
        blueprint = self._core.blueprint
        masks = blueprint.observations.masks([observation]) if mask is None else [mask]
        return blueprint.observations.encode([observation]), None if masks is None else blueprint.actions.encode_masks(
            masks
        )
