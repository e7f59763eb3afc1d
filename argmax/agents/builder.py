"""`AgentBuilder`: makes an agent's parts from its config, the user's code that it names, and DQN's extensions."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from argmax.agents.acting.exploration import Exploration
from argmax.agents.acting.explorers import built_in_explorers
from argmax.agents.acting.policy import Policy, PolicySpec
from argmax.agents.algorithms.dqn import TARGETS
from argmax.agents.algorithms.extension import Extension
from argmax.agents.algorithms.registry import EXTENSIONS
from argmax.agents.heads.action_forms import head_and_encoding
from argmax.agents.heads.built_in import built_in_heads
from argmax.agents.heads.custom import check_head
from argmax.agents.heads.head import Head
from argmax.agents.learning.batch import BatchReader
from argmax.agents.learning.checked_plug import CheckedPlug
from argmax.agents.learning.custom_td_loss import CustomTdLoss
from argmax.agents.learning.footprint import require_room_for_update
from argmax.agents.learning.hooks import Hook
from argmax.agents.learning.learner import Learner, LearnerParts
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.learning.objective import Objective, Target
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.presets import with_paper_network
from argmax.datasets.dataset import Dataset
from argmax.engine.chainer_loader import Link, chainer
from argmax.engine.device_selection import choose_device
from argmax.engine.engine import Engine
from argmax.engine.frontend.links import global_random
from argmax.engine.random_streams import derive_seed
from argmax.envs.encoding.fields import FieldBox
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import Space
from argmax.envs.wrappers.keys_and_history import chosen_space
from argmax.envs.wrappers.legacy_gym import modern_space
from argmax.errors import ArgmaxError
from argmax.networks.builder import NetworkBuilder, resolve
from argmax.networks.layer_names import freeze
from argmax.plugs import slots
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import Plug, plug_name
from argmax.plugs.slots import Stage, code_named_in, is_custom
from argmax.plugs.state import MadePlugs
from argmax.replay.codec import codec_for
from argmax.replay.sampling.n_step import NStepWindow
from argmax.replay.sampling.sampler import Prioritization, Sampling
from argmax.replay.spec import ReplaySpec
from argmax.replay.storage.layout import Layout

BETA_STEPS = 1_000_000  # the length of the importance weights' schedule, where no run's length is known

C = TypeVar("C", bound=AgentConfig)


def with_resolved_network(config: C, observation_space: Space) -> C:
    """The config with every default that depends on the observations filled in, such as `network.torso: auto`."""
    encoding = observation_encoding(observation_space, config)
    network = config.network
    if network.torso == "auto" and resolve(network, encoding).torso == "nature":
        network = with_paper_network(network, config.agent.name)
    return config.model_copy(update={"network": resolve(network, encoding)})


def observation_encoding(observation_space: Space, config: AgentConfig) -> ObservationEncoding:
    """The encoding of an agent's observations: the parts of the space that the config keeps, and their names."""
    space = modern_space(observation_space)
    columns = config.demos.columns.observation if config.demos and config.demos.columns else ()
    if config.env is None or isinstance(space, FieldBox):
        return ObservationEncoding(space, columns=columns)
    return ObservationEncoding(chosen_space(space, config.env.keys), config.env.history, columns)


class AgentBuilder:
    """Builds an agent's parts: the networks and the policy at once, and the parts for learning on first use.

    A policy can therefore be loaded without the plugs that trained it. Plugs are the user's own functions and classes
    that a config names.

    Args:
        config: A config that `with_resolved_network` has completed.
        link: A whole network to use, in the place of a new one.
        stored_weights: How many weights a file is about to give the network. A far larger network is refused.

    Attributes:
        made: The plugs that have been made so far, by dotted key.
        dataset: The logged data that the config names, if any.
    """

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        config: AgentConfig,
        plugs: PlugResolver,
        link: Link | None = None,
        stored_weights: int | None = None,
    ) -> None:
        self.config = config
        self.plugs = plugs
        self.made = MadePlugs()
        head, actions = head_and_encoding(self._head(), modern_space(action_space), config)
        observations = observation_encoding(observation_space, config)
        has_own_weights = link is None and not getattr(config, "init_from", None)
        observations.is_normalized = config.network.normalize and has_own_weights
        if config.network.has_custom_head:
            check_head(head.dimension_head, actions.count)
        gives_logits = config.agent.only_imitates and not config.network.head_kind.has_atom_axis
        spec = PolicySpec(head, observations, actions, config.agent.reward_scale, gives_logits, config.seed)
        self.networks = self._networks(spec, link, stored_weights)
        self.policy = Policy(self.networks, spec)
        self.dataset = Dataset(config.demos, config.env, plugs, observations, actions) if config.demos else None

    def has_made(self, part: str) -> bool:
        """Whether a part that is built on first use, such as `objective` or `exploration`, has been built yet."""
        return part in vars(self)

    @functools.cached_property
    def exploration(self) -> Exploration:
        """The explorer that `exploration.name` names, with its random numbers."""
        settings = self.config.exploration
        explorer = self._make(slots.EXPLORER.key, settings.plug, built_in_explorers(settings, self.policy.head))
        return Exploration(explorer, settings, self.policy.actions, derive_seed(self.config.seed, "exploration"))

    @functools.cached_property
    def extensions(self) -> list[Extension]:
        """The extensions of DQN that the config turns on."""
        kinds = [kind for kind in EXTENSIONS if kind.is_on(self.config)]
        return [kind(self.config, self.policy, self.networks, self.dataset, self._make) for kind in kinds]

    @functools.cached_property
    def objective(self) -> Objective:
        """The objective that each update computes: plain DQN's, as the extensions and the user's own code change it.

        The networks are told of the user's functions in it, to watch them for changes and to train those that are
        links.
        """
        if self.networks.device.name == "cpu":
            require_room_for_update(self.config, self.policy)
        settings = self.config.agent
        objective = Objective(self._target())
        if is_custom(settings.loss):
            objective.td_loss = self._custom_td_loss()
        for extension in self.extensions:
            extension.extend_objective(objective)
        self._apply_losses(objective)
        if settings.augment:
            objective.augmentations.append(self._checked(slots.AUGMENT.key, settings.augment, None))
        if self.config.replay.priority and settings.uses_replay:
            objective.priority = self._checked(slots.PRIORITY.key, self.config.replay.priority, ())
        parts = (objective.target, *objective.losses.values(), *objective.augmentations, objective.priority)
        self.networks.add_plugs({part.key: part.plug for part in parts if isinstance(part, CheckedPlug)})
        for name, loss in objective.losses.items():
            if isinstance(loss, chainer.Link):
                self.networks.add_plugs({slots.LOSSES.entry(name): loss})
        return objective

    @functools.cached_property
    def hooks(self) -> list[Hook]:
        """The code that runs between updates: the user's, and then the extensions'."""
        custom = [
            Hook(name, self._make(slots.HOOKS.entry(name), settings.plug), settings.every_updates, self.config.seed)
            for name, settings in self.config.agent.hooks.items()
        ]
        return custom + [hook for extension in self.extensions for hook in extension.hooks()]

    def plain_replay(self, masked: bool = False, streams: int = 1) -> ReplaySpec:
        """The spec of plain DQN's replay, for steps from `streams` environments, with action masks if `masked`."""
        agent = self.config.agent
        settings = self.config.replay
        actions = self.policy.actions
        codec = codec_for(self.policy.observations)
        layout = Layout(
            shape=codec.shape,
            dtype=codec.dtype,
            stack=codec.frames,
            mask_size=actions.count if masked else 0,
            capacity=settings.capacity,
            streams=streams,
            frames_per_step=settings.frames_per_step,
            action_limit=actions.limit,
            action_shape=actions.shape,
            action_dtype=actions.dtype,
        )
        priorities = None
        if settings.prioritized:
            beta = self.config.schedule.ramp(settings.beta, settings.beta_end, settings.beta_steps or BETA_STEPS)
            priorities = Prioritization(settings.alpha, settings.bonus, settings.bonus, beta)
        seed = derive_seed(self.config.seed, "replay")
        sampling = Sampling(
            agent.batch_size, agent.gamma, seed, NStepWindow(max(agent.horizons)), priorities=priorities
        )
        return ReplaySpec(layout, sampling, codec)

    def replay_spec(self, masked: bool = False, streams: int = 1) -> ReplaySpec:
        """The spec of the agent's replay: that of plain DQN, as the extensions that are on change it.

        It is for steps from `streams` environments, with action masks if `masked`.
        """
        spec = self.plain_replay(masked, streams)
        for extension in self.extensions:
            spec = extension.extend_replay(spec)
        return spec

    def learner(self, spec: ReplaySpec) -> Learner:
        """Make a new learner, with a new replay as `spec` describes it. An extension may supply the learner's class."""
        replay = spec.make(self.config.replay, self.config.agent.reward_clip, self.networks.device)
        reader = BatchReader(spec.sampling.columns(spec.layout), replay.batch, spec.codec)
        monitors = [monitor for extension in self.extensions for monitor in extension.monitors()]
        parts = LearnerParts(self.objective, self.networks, replay, reader, self.hooks, monitors, self.config)
        for extension in self.extensions:
            if learner := extension.make_learner(parts):
                return learner
        return Learner(parts)

    def _head(self) -> Head:
        head = self._make(slots.HEAD.key, self.config.network.head, built_in_heads(self.config))
        if not isinstance(head, Head):
            raise ArgmaxError(f"network.head should be a subclass of argmax.agents.Head, and it is {head!r}.")
        return head

    def _networks(self, spec: PolicySpec, link: Link | None, stored_weights: int | None) -> NetworkPair:
        config = self.config
        device = choose_device(config.device, config.threads, config.tf32)
        engine = Engine(config.engine, device, derive_seed(config.seed, "dropout"), config.precision)
        online = self._link(spec, stored_weights) if link is None else link
        networks = NetworkPair(online, spec.head, spec.observations.scale, config, engine)
        data = config.model_dump(mode="json")
        engine.overlap.always_runs_user_code = bool(code_named_in(data, Stage.EXPLORATION, Stage.BETWEEN_UPDATES))
        if link is not None or code_named_in(data, Stage.NETWORK, Stage.BETWEEN_UPDATES).keys() - {slots.HEAD.key}:
            engine.overlap.share()  # a user's code has made the links, or is given them
        freeze(networks.online, config.network.freeze)
        return networks

    def _link(self, spec: PolicySpec, stored_weights: int | None) -> Link:
        settings = self.config.network
        with global_random(np.random.PCG64(derive_seed(self.config.seed, "weights"))):
            builder = NetworkBuilder(settings, spec.observations, self.plugs, stored_weights)
            fits_reward_scale = self.config.agent.reward_scale == "auto"
            return builder.build(spec.actions.count, spec.head.atoms, fits_reward_scale, spec.head.action_branches)

    def _target(self) -> Target:
        settings = self.config.agent
        if settings.target is None:
            return TARGETS["double_dqn" if settings.double else "dqn"]
        if isinstance(settings.target, str) and settings.target in TARGETS:
            return TARGETS[settings.target]
        return self._checked(slots.TARGET.key, settings.target, self.policy.head.target_shape)

    def _custom_td_loss(self) -> CustomTdLoss:
        network = self.config.network
        if not network.head_kind.takes_custom_td_loss:
            raise ArgmaxError(
                f"agent.loss does not go with the {plug_name(network.head)} head. Add your loss under agent.losses."
            )
        atoms = (self.policy.head.atoms,) if network.head_kind.has_atom_axis else ()
        output_shape = (self.config.steps_in_update, self.policy.actions.count, *atoms)
        return CustomTdLoss(self._make(slots.TD_LOSS.key, self.config.agent.loss), output_shape, self.networks.device)

    def _apply_losses(self, objective: Objective) -> None:
        """Add the user's terms in `agent.losses`, and rescale or drop the built-in terms that it names."""
        for name, entry in self.config.agent.losses.items():
            key = slots.LOSSES.entry(name)
            if not entry.weight:
                objective.weights.pop(name, None)
                objective.losses.pop(name, None)
            elif entry.name:
                objective.add_loss(name, self._checked(key, entry.plug, ()), entry.weight)
            elif name in objective.weights:
                objective.weights[name] *= entry.weight
            else:
                raise ArgmaxError(f"{key} weighs a built-in term that is not in use. Turn it on with its own setting.")
        if not objective.weights:
            raise ArgmaxError("agent.losses turns every loss off, which leaves nothing to learn from.")

    def _checked(self, key: str, plug: Plug, row_shape: tuple[int, ...] | None) -> CheckedPlug:
        """Make the user's function that the config names at `key`, wrapped in a check of its result's shape.

        `row_shape` is the result's shape for one step of the batch. If it is None, the result must have the shape of
        the function's last argument.
        """
        rows = self.config.steps_in_update * math.prod(extension.rows_per_step() for extension in self.extensions)
        shape = None if row_shape is None else (rows, *row_shape)
        return CheckedPlug(key, self._make(key, plug), shape)

    def _make(self, key: str, plug: Plug, built_ins: Mapping[str, Callable[[], Any]] | None = None) -> Any:
        """Make the function or object that the config names at `key`, and add it to `made`.

        The global random generator is seeded by the key meanwhile. `built_ins` has a factory for each built-in name
        that the key may have in the place of a user's code.
        """
        with global_random(np.random.PCG64(derive_seed(self.config.seed, key))):
            self.made[key] = self.plugs.make(key, plug, built_ins)
        return self.made[key]
