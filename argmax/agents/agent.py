"""The agent, as users see it."""

import functools
import operator
from collections.abc import Sequence
from os import PathLike
from typing import Any, BinaryIO, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from argmax.agents.acting.actor import Actor, Outputs, require_a_legal_action
from argmax.agents.algorithms.dqn import Algorithm
from argmax.agents.algorithms.pqn import RolloutLearner
from argmax.agents.builder import AgentBuilder
from argmax.agents.checks.episode_order import EpisodeOrderCheck
from argmax.agents.checks.preflight import check_can_learn, run_facts, try_plugs
from argmax.agents.checks.reused_arrays import Encoded, ReusedArrayGuard
from argmax.agents.copying import Contents, contents_of, fill
from argmax.agents.idle_keys import warn_of_idle_keys
from argmax.agents.learning.hooks import Hook
from argmax.agents.learning.learner import Learner
from argmax.agents.own_actor import OwnActor
from argmax.agents.replay_setup import ReplaySetup
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.presets import DEFAULT, with_paper_network, with_preset
from argmax.engine.arrays import State
from argmax.engine.chainer_loader import Link, chainer
from argmax.engine.frontend.links import get_weights
from argmax.envs.base import Transitions
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import Space
from argmax.envs.encoding.values import as_flag, as_reward, require_finite
from argmax.envs.making import adopt, make_env, resolve
from argmax.envs.running_statistics import Statistics, freeze, statistics_from, statistics_state
from argmax.envs.settings import EnvSettings
from argmax.envs.wrappers.keys_and_history import chosen_space
from argmax.envs.wrappers.legacy_gym import modern_space
from argmax.errors import ArgmaxError, NonFiniteValuesError
from argmax.files import as_place, saving
from argmax.networks import builder as building
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.state import plug_states, set_plug_states
from argmax.settings.validation import validate
from argmax.storage.policy_file import SavedPolicy, write_policy

C = TypeVar("C", bound=AgentConfig)


class OverrideContext(NamedTuple):
    """The step for which a trainer is calling a subclass's `act` or `observe`. The trainer counts it itself."""

    stream: int
    life_lost: bool = False
    states: np.ndarray | None = None  # as in `Transitions`, with one row
    next_states: np.ndarray | None = None


def settled(config: C, observation_space: Space) -> C:
    """The config with all that depends on the observations filled in."""
    encoding, network = _encoding(observation_space, config), config.network
    if network.torso == "auto" and building.resolve(network, encoding).torso == "nature":
        network = with_paper_network(network, config.agent.name)
    return config.model_copy(update={"network": building.resolve(network, encoding)})


def _encoding(observation_space: Space, config: AgentConfig) -> ObservationEncoding:
    space, env = modern_space(observation_space), config.env
    return ObservationEncoding(chosen_space(space, env.keys), env.history) if env else ObservationEncoding(space)


class Agent:
    """A Q-network, with what it takes to act and to learn.

    Threads may share it. `copy.deepcopy` and `pickle` give one that acts and goes on learning as this one would.

    Args:
        observation_space: The environment's.
        action_space: The environment's: Discrete or MultiDiscrete.
        network: A Chainer link that gives one Q-value for each action, or the `network` section of a config. The link
            keeps the weights that it has. Where the preset needs layers of its own, the link serves as their torso.
        **settings: The keys of a config's `agent` section, such as `gamma=0.99`; its `seed`, `device`, `engine`,
            `threads`, `precision` and `tf32`; and its sections `optimizer`, `exploration`, `replay`, `demos` and
            `env`, as dictionaries. Wherever a config names code, the object itself will do, and `demos` may be a path
            or `Demonstrations`.
    """

    preset: ClassVar[str] = DEFAULT
    counter_names: ClassVar[tuple[str, ...]] = ("steps", "updates", "target_syncs")
    """The properties that a user's compiled code may read. The engine notices when they change."""

    def __init__(self, observation_space: Space, action_space: Space, *, network: Any = None, **settings: Any) -> None:
        data = {key: settings.pop(key) for key in AgentConfig.model_fields.keys() & settings.keys() - {"agent"}}
        given = PlugResolver()
        data = given.take_from({**data, "network": network, "agent": {"name": self.preset, **settings}})
        if isinstance(network, chainer.Link):
            data["network"]["whole"] = with_preset(data)["network"].keys() <= {"torso", "kwargs"}
        config = validate(AgentConfig, data)
        config = config.model_copy(update={"env": config.env and resolve(config.env)})
        self._build(observation_space, action_space, settled(config, observation_space), given)
        check_can_learn(self)
        warn_of_idle_keys(self.config, run_facts(self))

    def __deepcopy__(self, copies: dict[int, Any]) -> Self:
        copies[id(self)] = twin = object.__new__(type(self))
        fill(twin, contents_of(self, copies))
        return twin

    def __getstate__(self) -> Contents:
        return contents_of(self, {id(self): self})

    def __setstate__(self, contents: Contents) -> None:
        fill(self, contents)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {self.config.network.torso} network of "
            f"{self._networks.online.count_params():,} parameters, {self._actions.count} actions, {self.steps:,} "
            f"steps, {self.updates:,} updates, {self.engine} on {self.device}>"
        )

    @property
    def config(self) -> AgentConfig:
        """Every setting, resolved and read-only: `agent.config.optimizer.lr`."""
        return self._settings

    @property
    def observation_space(self) -> Space:
        return self._observations.space

    @property
    def action_space(self) -> Space:
        return self._actions.space

    @property
    def network(self) -> Link:
        """The Chainer link, with its current weights and no noise. What you do to it takes effect."""
        return self._networks.hand_out()

    @property
    def device(self) -> str:
        return self._networks.device.name

    @property
    def engine(self) -> str:
        return self._networks.engine.name

    @property
    def steps(self) -> int:
        return self._learner.steps if self._learner else 0

    @property
    def updates(self) -> int:
        return self._learner.updates if self._learner else 0

    @property
    def target_syncs(self) -> int:
        return self._learner.target_syncs if self._learner else 0

    def q_values(self, observations: Any, *, stream: int | None = None) -> np.ndarray:
        """(batch, actions), for a batch of observations. `agent.reward_scale` and value rescaling are undone.

        With a memory, every row starts from the state that `act` has in that stream, which stays as it is.
        """
        return self._outputs(observations, self._stream(stream))["q"]

    def member_q_values(self, observations: Any, *, stream: int | None = None) -> np.ndarray:
        """(batch, members, actions), from an ensemble. `q_values` is their mean, and their spread is its doubt."""
        if self.config.network.head != "ensemble":
            raise ArgmaxError("only an ensemble has members: set network.head to ensemble, or use BootstrappedDQN.")
        return self._outputs(observations, self._stream(stream))["members"].transpose(0, 2, 1)

    def act(self, observation: Any, explore: bool = False, mask: Any = None, *, stream: int | None = None) -> Any:
        """An action of the environment's own space: the best, unless `explore`. A memory takes the observation in.

        `mask` marks the legal actions. `stream` numbers the environment, from 0, where there are several.
        """
        encoded = self._encode(observation, mask)
        with self._networks.device:
            action = self._choose(*encoded, explore, stream := self._stream(stream))
            self._sightings.note(stream, (observation, mask), encoded)
            if self._loop_watch and not self._turn:
                self._loop_watch.acted(stream)
        return action

    def start_episode(self, *, stream: int | None = None) -> None:
        """Clear the memory, and let another member of an ensemble act. `observe` does so at an episode's end."""
        with self._networks.device:
            self._actor.carried.forget(stream := self._stream(stream))
            if self._loop_watch:
                self._loop_watch.started(stream)

    def actor(self) -> OwnActor:
        """Something that has `act`, `q_values` and `start_episode`, with these weights and a state of its own."""
        return OwnActor(self)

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
        stream: int | None = None,
    ) -> None:
        """Store one step, and learn if that is due. `stream` numbers the environment, where there are several."""
        terminated, truncated = as_flag(terminated, "terminated"), as_flag(truncated, "truncated")
        now, later = self._encode(observation, mask), self._encode(next_observation, next_mask)
        actions, rewards = self._actions.index_of_users(action), np.array([as_reward(reward)])
        with self._networks.device:
            stream = self._stream(stream)
            before, masks = self._sightings.recall(stream, (observation, mask), (next_observation, next_mask), now)
            self._sightings.note(stream, (next_observation, next_mask), later, has_ended=terminated or truncated)
            transitions = Transitions(
                observations=before,
                actions=actions,
                rewards=rewards,
                next_observations=later[0],
                terminated=np.array([terminated]),
                truncated=np.array([truncated]),
                life_lost=np.array([bool(self._turn and self._turn.life_lost)]),
                streams=[0],
                masks=masks,
                next_masks=later[1],
                states=self._turn and self._turn.states,
                next_states=self._turn and self._turn.next_states,
            )
            learner = self._start_learning(masks is not None or later[1] is not None, streams=1)
            learner.pretrain()
            if self._turn:
                learner.store(transitions, stream)
            else:
                if self._loop_watch:
                    self._loop_watch.observed(stream, before, later[0], terminated or truncated)
                learner.store(self._actor.take_in(transitions, stream), stream)
                learner.advance(1)

    def metrics(self) -> dict[str, float]:
        """ε, the range of Q-values seen, and the mean of each loss, since the last call."""
        with self._networks.device:
            return {**(self._learner.take_metrics() if self._learner else {}), **self._actor.take_metrics(self.steps)}

    def make_env(self, **kwargs: Any) -> Any:
        """A new Gymnasium environment like those that the agent trained on, with the same preprocessing.

        Wrappers that normalize have the policy's statistics, frozen.
        """
        env = make_env(self._env_settings(), self._given.for_env, **kwargs)
        if self._statistics:
            freeze(adopt(env), self._statistics)
        return env

    def save(self, path: str | PathLike[str] | BinaryIO) -> None:
        """Write the policy for `argmax.load`: to a path, atomically, or to an open file."""
        with saving(place := as_place(path), "the policy"):
            write_policy(place, self._policy())

    # The rest is for Argmax's own trainers and players.

    @staticmethod
    def _from_config(
        observation_space: Space,
        action_space: Space,
        config: AgentConfig,
        given: PlugResolver,
        stored: int | None = None,
    ) -> "Agent":
        """An agent of the class that the preset names, from a settled config. It imports only what acting needs.

        `stored` is the number of weights that it is about to be given from a file.
        """
        classes = [kind for kind in Agent.__subclasses__() if kind.__module__.startswith("argmax.")]
        agent = object.__new__(next(kind for kind in classes if kind.preset == config.agent.name))
        agent._build(observation_space, action_space, config, given, stored=stored)
        return agent

    def _build(
        self,
        observation_space: Space,
        action_space: Space,
        config: AgentConfig,
        given: PlugResolver,
        link: Link | None = None,
        stored: int | None = None,
    ) -> None:
        users = set(vars(self))
        self._settings = config
        self._given = given
        self._actions = ActionEncoding(modern_space(action_space))
        self._observations = _encoding(observation_space, config)
        self._assembly = AgentBuilder(config, self._observations, self._actions, given)
        self._networks = self._assembly.networks(link, stored)
        self._actor = Actor(self._networks, self._observations, self._assembly.exploration, config.seed)
        self._replay_setup = ReplaySetup(
            config, self._observations, self._assembly.packing, self._actions, given, self._actor.state_size
        )
        self._learner: Learner | None = None  # made on first use: an agent that only acts needs no replay
        self._turn: OverrideContext | None = None
        self._sightings = ReusedArrayGuard()
        self._loop_watch = EpisodeOrderCheck() if self._actor.state_size else None
        self._statistics: dict[str, Statistics] = {}  # of the environment's normalizing wrappers
        self._own_names = {*vars(self), "_own_names", "_learning_parts"} - users

    @functools.cached_property
    def _learning_parts(self) -> tuple[Algorithm, list[Hook]]:
        return self._assembly.algorithm(self._networks), self._assembly.hooks()

    def _start_learning(self, masked: bool, streams: int) -> Learner:
        if self._learner is None:
            replay = self._replay_setup.make(masked, streams, self._networks.device)
            try_plugs(self, replay.storage.layout)
            parts = (*self._learning_parts, self._networks, replay, self._actions.count, self.config)
            rollout = self._replay_setup.sampling().rollout
            self._learner = RolloutLearner(*parts, rollout, self._actor.next_values) if rollout else Learner(*parts)
            if self.config.agent.act_with_target:
                self._networks.start_acting_with_target()
        return self._learner

    def _outputs(self, observations: Any, stream: int) -> Outputs:
        encoded = self._observations.encode(observations)
        require_finite(encoded)
        with self._networks.device:
            return self._actor.outputs(encoded, self._actor.states([stream] * len(encoded)) if len(encoded) else None)

    def _choose(self, observations: np.ndarray, masks: np.ndarray | None, explore: bool, stream: int) -> Any:
        """The action for a batch of one, as the environment takes it."""
        if as_flag(explore, "explore"):
            self._start_learning(masks is not None, streams=1).pretrain()
            indices = self._explore(observations, masks, self.steps, [0], stream)
        else:
            require_a_legal_action(masks, self.steps)
            indices = self._actor.best(observations, masks, stream)
        return self._actions.as_users(indices[0])

    def _explore(
        self, observations: np.ndarray, masks: np.ndarray | None, step: int, rows: Sequence[int], first_stream: int = 0
    ) -> np.ndarray:
        try:
            return self._actor.explore(observations, masks, step, rows, first_stream)
        except NonFiniteValuesError:
            if self._learner:
                self._learner.check_finite()  # a loss that went first says more about the cause
            raise

    def _env_settings(self) -> EnvSettings:
        settings, given = self.config.env, self._given
        if settings is None:
            raise ArgmaxError("this agent's config names no environment. Pass env=, or env.id=ID to a command.")
        given.require_trust(settings.code(given.objects), ", or in Python pass the environment itself as env=")
        return settings

    def _policy(self, **notes: Any) -> SavedPolicy:
        with self._networks.device:
            config, weights = self.config.model_dump(mode="json"), get_weights(self._networks.policy())
        notes = {"steps": self.steps, **notes}
        return SavedPolicy(self.observation_space, self.action_space, config, weights, notes, dict(self._statistics))

    def _get_state(self) -> State:
        """All but the replay's rows and frames."""
        return {
            "engine": self._networks.get_state(),
            "learner": self._learner and self._learner.get_state(),
            "steps": self.steps,
            "plugs": plug_states(self._assembly.plugs),
            "statistics": statistics_state(self._statistics),
            **self._actor.get_state(),
        }

    def _set_state(self, state: State) -> None:
        """Call once the replay, if the state has a learner's, has its rows and frames back."""
        self._actor.set_state(state)
        self._networks.set_state(state["engine"])
        if self._learner:
            self._learner.set_state(state["learner"], state["steps"])
        set_plug_states(self._assembly.plugs, state.get("plugs", {}))
        self._statistics.update(statistics_from(state.get("statistics", {})))

    def _stream(self, given: int | None) -> int:
        if given is None:
            return self._turn.stream if self._turn else 0
        if not hasattr(given, "__index__") or given < 0:
            raise ArgmaxError(f"stream should be the environment's number, from 0 up, not {given!r}.")
        return operator.index(given)

    def _encode(self, observation: Any, mask: Any) -> Encoded:
        masks = self._observations.masks([observation]) if mask is None else [mask]
        return self._observations.encode([observation]), None if masks is None else self._actions.encode_masks(masks)
