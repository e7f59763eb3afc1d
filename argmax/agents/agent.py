"""`Agent`: the public face of an agent. It takes observations and actions as the environment has them."""

import dataclasses
import logging
from collections.abc import Mapping
from os import PathLike
from typing import Any, BinaryIO, ClassVar, Self

import numpy as np

from argmax.agents import copying
from argmax.agents.acting.actor import Actor
from argmax.agents.acting.seating import Seating
from argmax.agents.builder import AgentBuilder, with_resolved_network
from argmax.agents.checks.episode_order import EpisodeOrderCheck
from argmax.agents.checks.idle_keys import warn_of_idle_keys
from argmax.agents.checks.preflight import check_can_learn, run_facts
from argmax.agents.checks.reused_arrays import ReusedArrayGuard
from argmax.agents.checks.stray_settings import warn_if_a_setting
from argmax.agents.core import AgentCore
from argmax.agents.independent_actor import IndependentActor, encode_for_acting, masks_or
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.presets import DEFAULT, with_preset
from argmax.agents.translating import with_graph
from argmax.engine.chainer_loader import Link
from argmax.envs.base import Transitions
from argmax.envs.encoding.bins import with_bins
from argmax.envs.encoding.players import players_of
from argmax.envs.encoding.spaces import Space
from argmax.envs.encoding.values import as_flag, as_reward
from argmax.envs.games.game import game_in, spaces_of
from argmax.envs.games.global_state import declared_state_size
from argmax.envs.games.recognizing import is_pettingzoo
from argmax.envs.making import adopt, make_env, resolve
from argmax.envs.running_statistics import freeze
from argmax.envs.settings import EnvSettings
from argmax.envs.wrappers.action_masks import mask_reader
from argmax.envs.wrappers.layers import layers_of
from argmax.envs.wrappers.legacy_gym import modern_space
from argmax.errors import ArgmaxError, short_repr
from argmax.files import as_path_or_file, saving
from argmax.plugs.edits import pack_attributes
from argmax.plugs.objects import is_network, is_torch_module
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.slots import Stage
from argmax.settings.validation import validate
from argmax.storage.policy_file import write_policy

_BUILTIN_ATTRIBUTES = ("_core", "_reused_arrays", "_episode_order", "_seating")  # any others are a user's

logger = logging.getLogger(__name__)


class Agent:
    """A Q-network, with what it takes to act and to learn.

    Threads may share it. `copy.deepcopy` and `pickle` give one that acts and goes on learning as this one would.

    Args:
        observation_space: The environment's observation space. For a PettingZoo game, pass its two methods uncalled.
        action_space: The environment's action space: Discrete, MultiDiscrete, MultiBinary, a bounded Box, or a Tuple or
            a Dict of those.
        network: A Chainer link or a PyTorch module that gives one Q-value for each action, or the `network` section of
            a config. Its weights are the first ones. Where the preset needs layers of its own, it is their torso.
        **settings: The keys of a config's `agent` section, such as `gamma=0.99`; its `seed`, `device`, `engine`,
            `threads`, `precision` and `tf32`; and its sections `optimizer`, `exploration`, `replay`, `demos` and
            `env`, as dictionaries. Wherever a config names code, the object itself will do, and `demos` may be a path
            or `Demonstrations`.
    """

    preset: ClassVar[str] = DEFAULT
    counter_names: ClassVar[tuple[str, ...]] = ("steps", "updates", "target_syncs")
    """The properties that a user's compiled code may read. The engine notices when they change."""

    def __init__(self, observation_space: Space, action_space: Space, *, network: Any = None, **settings: Any) -> None:
        if is_pettingzoo(game := getattr(observation_space, "__self__", None)):
            observation_space, action_space = spaces_of(game)
            if settings.get("mixer") == "qmix":
                settings.setdefault("state_size", declared_state_size(game))
        sections = {key: settings.pop(key) for key in AgentConfig.model_fields.keys() & settings.keys() - {"agent"}}
        if isinstance(env := sections.get("env"), dict) and env.keys() == {"action_bins"}:  # which needs no id
            bins = validate(EnvSettings, {"id": "any", **sections.pop("env")}, lambda key: "env: ").action_bins
            action_space = with_bins(modern_space(action_space), bins)
        plugs = PlugResolver()
        data = plugs.take_objects({**sections, "network": network, "agent": {"name": self.preset, **settings}})
        if is_network(network):
            data["network"]["whole"] = with_preset(data)["network"].keys() <= {"torso", "kwargs"}
        config = validate(AgentConfig, data)
        config = with_resolved_network(
            config.model_copy(update={"env": config.env and resolve(config.env)}), observation_space
        )
        config = with_graph(config, observation_space, plugs)
        builder = AgentBuilder(observation_space, action_space, config, plugs)
        self._take_core(AgentCore(builder))
        check_can_learn(builder)
        warn_of_idle_keys(config, run_facts(builder))

    @classmethod
    def from_core(cls, core: AgentCore) -> Self:
        """Make an agent of this class from an `AgentCore` that is built already, without running `__init__`."""
        agent: Self = cls.__new__(cls)
        agent._take_core(core)
        return agent

    @property
    def core(self) -> AgentCore:
        """The agent's parts, for Argmax's own trainers and players. They may change from one release to the next."""
        return self._core

    @property
    def config(self) -> AgentConfig:
        """Every setting, resolved and read-only: `agent.config.optimizer.lr`."""
        return self._core.config

    @property
    def observation_space(self) -> Space:
        """The space of the observations that the agent takes."""
        return self._core.policy.observations.space

    @property
    def action_space(self) -> Space:
        """The space of the actions that the agent gives."""
        return self._core.policy.actions.space

    @property
    def network(self) -> Link:
        """The Chainer link that learns, with its current weights and no noise. Edits to the link take effect."""
        return self._core.networks.hand_out()

    @property
    def device(self) -> str:
        """Where the network is: `cpu`, or a GPU's name such as `gpu:0`."""
        return self._core.device.name

    @property
    def engine(self) -> str:
        """The name of the engine in use: `compiled`, or `eager` once any of the agent's work runs in plain Chainer."""
        return self._core.networks.engine.name

    @property
    def steps(self) -> int:
        """How many environment steps the agent has observed."""
        return self._core.steps

    @property
    def updates(self) -> int:
        """How many steps the optimizer has taken."""
        return self._core.updates

    @property
    def target_syncs(self) -> int:
        """How many times the target network has been synced."""
        return self._core.learner.target_syncs if self._core.learner else 0

    def q_values(self, observations: Any, *, stream: int | None = None, player: Any = None) -> Any:
        """The Q-values of a batch of observations, as (batch, actions), in the units of the environment's rewards.

        A factored policy gives a list, with a (batch, choices) array for each dimension of an action.
        The batch may be a DataFrame, or anything else with names, by which its values are then matched.
        A recurrent network starts each observation from its current state in the environment numbered `stream`, and
        leaves that state as it is. In a game, `player` names whose observations they are.
        """
        return self._core.policy.actions.for_user(self._peek(observations, stream, player)["q"])

    def member_q_values(self, observations: Any, *, stream: int | None = None, player: Any = None) -> Any:
        """The Q-values of each member of an ensemble, as (batch, members, actions), or a list of those by dimension.

        `q_values` is their mean, and their spread measures the agent's uncertainty. `stream` numbers the environment
        whose state a recurrent network starts from. In a game, `player` names whose observations they are.
        """
        outputs = self._peek(observations, stream, player)
        if "members" not in outputs:
            raise ArgmaxError(
                "this agent's head gives only one estimate, and so has no members. BootstrappedDQN has several."
            )
        return self._core.policy.actions.for_user(outputs["members"].transpose(0, 2, 1))

    def act(
        self,
        observation: Any,
        explore: bool | None = None,
        mask: Any = None,
        *,
        stream: int | None = None,
        player: Any = None,
    ) -> Any:
        """Choose an action in the environment's own space: the best one, or the explorer's choice with `explore`.

        `mask` marks the legal actions. Without it, an action that was never legal in training is not chosen. `stream`
        numbers the environment, from 0, where there are several. Each call advances a recurrent network's state.
        In a game, `player` is the name of the one whose turn it is, and `observation` is what the game shows it.
        """
        core = self._core
        observation = self._seating.observation(observation, player)
        with core.device:
            actor, stream = self._actor_and_stream(stream, observation)
            if override := core.override:
                explore = override.explore if explore is None else explore
            if explores := as_flag(explore, "explore"):
                core.fit_offsets(observation)
            action = core.act(actor, encode_for_acting(core, observation, mask), explores, stream)
            self._reused_arrays.note(stream, (observation, mask), was_acted_on=True)
            if self._episode_order and not core.override:
                self._episode_order.acted(stream)
        return action

    def start_episode(self, *, stream: int | None = None) -> None:
        """Forget the episode so far, as `observe` does at an episode's end.

        A recurrent network starts again from zeros, an ensemble draws a new member, and the explorer is told. `stream`
        numbers the environment, if there are several.
        """
        with self._core.device:
            actor, stream = self._core.actor_and_stream(stream)
            for seat in [stream] if self._core.override else self._seating.streams(stream):
                actor.start_episode(seat)
                if self._episode_order:
                    self._episode_order.started(seat)

    def actor(self) -> IndependentActor:
        """A new player with `act`, `q_values` and `start_episode`, on this agent's weights but in separate episodes."""
        return IndependentActor(self._core)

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
        info: Mapping[str, Any] | None = None,
        stream: int | None = None,
        player: Any = None,
    ) -> None:
        """Store one step, and run any updates that are due. `stream` numbers the environment, if there are several.

        `mask` and `next_mask` mark the legal actions at `observation` and `next_observation`. Without them, any mask
        within the observation is used. `terminated` or `truncated` ends the episode, as `start_episode` would.
        `info` is the step's, for hindsight replay to pass to the environment's `compute_reward`. In a game, a step
        goes from one turn of `player` to its next, with all the reward that it got in between.
        """
        core = self._core
        observation = self._seating.observation(observation, player)
        next_observation = self._seating.observation(next_observation, player)
        terminated = as_flag(terminated, "terminated")
        truncated = as_flag(truncated, "truncated")
        actions = core.policy.actions.from_user_action(action)
        rewards = np.array([as_reward(reward)])
        if not isinstance(info, Mapping | None):
            raise ArgmaxError(f"info should be the step's dictionary, not {short_repr(info)}.")
        core.fit_offsets(observation)
        with core.device:
            actor, stream = self._actor_and_stream(stream, observation)
            override = core.override
            following = (next_observation, next_mask)
            before, masks = core.encode(*self._reused_arrays.recall(stream, (observation, mask), following))
            after, next_masks = core.encode(*following)
            if override:
                truncated = truncated or override.truncated
                info = override.info if info is None else info
                masks = masks_or(masks, override.mask)
                next_masks = masks_or(next_masks, override.next_mask)
            self._reused_arrays.note(stream, following, has_ended=terminated or truncated)
            transitions = Transitions(
                observations=before,
                actions=actions,
                rewards=rewards,
                next_observations=after,
                terminated=np.array([terminated]),
                truncated=np.array([truncated]),
                life_lost=np.array([bool(override and override.life_lost)]),
                streams=[0],
                masks=masks,
                next_masks=next_masks,
                infos=[info or {}],
                extras=dict(override.extras) if override else {},
            )
            learner = core.learner_for_manual_loop(masked=masks is not None or next_masks is not None)
            if override:  # the trainer has taken the step in, and counts it itself
                learner.store(transitions, stream)
                return
            if self._episode_order:
                self._episode_order.observed(stream, before, after, terminated or truncated)
            core.policy.mask_history.add(masks)
            learner.store(actor.finish_steps(transitions, stream), stream)
            learner.advance(1)

    def metrics(self) -> dict[str, float]:
        """The metrics since the last call: ε, the range of the Q-values seen, and the mean of each loss."""
        return self._core.take_metrics()

    def make_env(self, **kwargs: Any) -> Any:
        """A new Gymnasium environment like those that the agent trained on, with the same preprocessing.

        Wrappers that normalize have the policy's statistics, frozen. `kwargs` go to the environment's factory. It is an
        error if the agent's config names no environment. For a game, the result is the PettingZoo environment.
        """
        core = self._core
        env = make_env(core.env_settings(), core.plugs.objects_for(Stage.ENVIRONMENT), **kwargs)
        if players_of(self.observation_space):
            return game_in(list(layers_of(env))).env
        if core.env_settings().action_mask and mask_reader(list(layers_of(env))):
            core.policy.mask_history.expect_masks()
        if core.policy.statistics:
            freeze(adopt(env), core.policy.statistics)
        return env

    def save(self, path: str | PathLike[str] | BinaryIO) -> None:
        """Write the policy for `argmax.load`: to a path, atomically, or to an open file."""
        place = as_path_or_file(path)
        policy = self._core.saved_policy()
        if not _is_built_in(self):
            policy = dataclasses.replace(policy, agent_attributes=pack_attributes(self._custom_attributes()))
        if methods := custom_policy_methods(self):
            policy = dataclasses.replace(policy, custom_act=type(self).__name__)
            logger.warning(
                "A policy file holds no code, so this one lacks %s. Load it by argmax.load(path, cls=%s).",
                methods,
                policy.custom_act,
            )
        with saving(place, "the policy"):
            write_policy(place, policy)

    def write_weights(self, module: Any) -> None:
        """Give the current weights to a PyTorch module of the kind that the network, or its torso, came from."""
        if not is_torch_module(module):
            raise ArgmaxError(f"module should be a torch.nn.Module, such as MyModule(), not {short_repr(module)}.")
        from argmax.networks.pytorch.writing import write_weights  # which imports PyTorch

        policy = self._core.policy
        with policy.eager_mode():
            write_weights(policy.network, module, policy.observations, self.config.agent.reward_scale)

    def __setattr__(self, name: str, value: Any) -> None:
        is_new = not (name.startswith("_") or hasattr(type(self), name) or name in vars(self))
        if is_new and _is_built_in(self):
            warn_if_a_setting(name, value)
        super().__setattr__(name, value)

    def __deepcopy__(self, copies: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))
        copies[id(self)] = twin
        twin.__setstate__(copying.contents_of(self._core, self._custom_attributes(), copies))
        return twin

    def __getstate__(self) -> copying.AgentContents:
        return copying.contents_of(self._core, self._custom_attributes(), {id(self): self})

    def __setstate__(self, contents: copying.AgentContents) -> None:
        for name, value in contents.attributes.items():
            object.__setattr__(self, name, value)
        self._take_core(copying.blank_core(contents))
        copying.restore(self._core, contents)  # only now, since it runs plugs, which may read the agent

    def __repr__(self) -> str:
        core = self._core
        return (
            f"<{type(self).__name__}: {self.config.network.torso} network of "
            f"{core.networks.online.count_params():,} parameters, {core.policy.actions.description}, {self.steps:,} "
            f"steps, {self.updates:,} updates, {self.engine} on {self.device}>"
        )

    def _take_core(self, core: AgentCore) -> None:
        self._core = core
        self._seating = Seating(core.policy.observations.space)
        self._reused_arrays = ReusedArrayGuard()
        self._episode_order = EpisodeOrderCheck() if core.policy.state_size else None

    def _actor_and_stream(self, stream: int | None, observation: Any) -> tuple[Actor, int]:
        """The actor and the stream for a call about one observation. A trainer's stream is the player's already."""
        actor, stream = self._core.actor_and_stream(stream)
        return actor, stream if self._core.override else self._seating.stream(stream, observation)

    def _peek(self, observations: Any, stream: int | None, player: Any) -> dict[str, np.ndarray]:
        encoded = self._core.policy.observations.encode(self._seating.batch(observations, player))
        with self._core.device:
            actor, stream = self._core.actor_and_stream(stream)
            if not self._core.override:
                stream = self._seating.stream_of(stream, player)
            return actor.peek(encoded, stream)

    def _custom_attributes(self) -> dict[str, Any]:
        """The attributes that a user or a subclass has set on the agent, by name."""
        state: Any = object.__getstate__(self)
        attributes = state[0] | state[1] if isinstance(state, tuple) else state  # the second has the slots
        return {name: value for name, value in attributes.items() if name not in _BUILTIN_ATTRIBUTES}


def is_overridden(agent: Agent, method: str) -> bool:
    """Whether a subclass, or an attribute set on the agent, has replaced the method of `Agent` with this name."""
    return getattr(getattr(agent, method), "__func__", None) is not getattr(Agent, method)


def custom_policy_methods(agent: Agent) -> str:
    """The user's own methods that decide the agent's actions or values, as text such as `Mine.act`. Empty if none."""
    methods = [method for method in ("act", "q_values") if is_overridden(agent, method)]
    return " and ".join(f"{type(agent).__name__}.{method}" for method in methods)


def _is_built_in(agent: Agent) -> bool:
    """Whether the agent's class is one of Argmax's own, and not a user's subclass."""
    return type(agent).__module__.startswith("argmax.")
