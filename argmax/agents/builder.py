"""Makes an agent's parts from its config, with built-in and users' plugs alike going through `PlugResolver.make`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.agents.acting.exploration import Exploration, built_in_explorers
from argmax.agents.algorithms import dqfd
from argmax.agents.algorithms.bbf import ShrinkAndPerturb
from argmax.agents.algorithms.c51 import support_measures
from argmax.agents.algorithms.dqn import TD, Algorithm, Loss, Target, TdLoss, double_q_target, dqn_target
from argmax.agents.algorithms.drq import ShiftAndIntensity
from argmax.agents.algorithms.munchausen import MunchausenTarget
from argmax.agents.algorithms.offline import conservative_penalty
from argmax.agents.algorithms.pqn import lambda_return
from argmax.agents.algorithms.spr import SelfPrediction
from argmax.agents.bootstrapped import MembersTarget
from argmax.agents.checks.plug_trials import CheckedPlug, check_head
from argmax.agents.cycles import Cycles
from argmax.agents.heads.action_values import ActionValues
from argmax.agents.heads.head import Head, built_in_heads
from argmax.agents.imitation import imitation_loss
from argmax.agents.learning.custom_td_loss import CustomTdLoss
from argmax.agents.learning.hooks import Hook
from argmax.agents.learning.nets import without_learning
from argmax.agents.learning.network_pair import LOSSES, NetworkPair
from argmax.agents.settings.config import SPR, AgentConfig
from argmax.agents.settings.sections import ResetSettings
from argmax.engine.chainer_loader import Link, chainer
from argmax.engine.device_selection import choose_device
from argmax.engine.engine import Engine
from argmax.engine.frontend.links import global_random
from argmax.engine.random_streams import derive_seed
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import has_image, parts_of
from argmax.errors import ArgmaxError
from argmax.networks.builder import NetworkBuilder
from argmax.networks.layer_names import freeze, require_layers
from argmax.networks.q_network import layers_in_torso
from argmax.networks.settings import BUILT_IN
from argmax.plugs.resolver import LOSS, MEMORY, TORSO, PlugResolver, plug_names, require_signature
from argmax.replay.packing import Packing
from argmax.settings.base import Plug, PlugSettings, plug_name


@dataclass
class AgentBuilder:
    """What the parts are made from."""

    config: AgentConfig
    observations: ObservationEncoding
    actions: ActionEncoding
    given: PlugResolver

    def __post_init__(self) -> None:
        self.plugs: dict[str, Any] = {}  # those made so far, by key
        self.packing = Packing.of(self.observations) if self.config.network.parts else None
        size, count = self.config.agent.margin.size if self.config.agent.margin else 0, self.actions.count
        if isinstance(size, list) and [len(row) for row in size] != [count] * count:
            raise ArgmaxError(
                f"agent.margin.size should be one number or a {count}×{count} table, for {count} actions."
            )

    def networks(self, link: Link | None = None, stored: int | None = None) -> NetworkPair:
        """Around a whole `link`, or else a new one. `stored` is the number of weights that it is about to be given."""
        config, settings = self.config, self.config.network
        device = choose_device(config.device, config.threads, config.tf32)
        head = self._make("network.head", settings.head, built_in_heads(config))
        if not isinstance(head, Head):
            raise ArgmaxError(f"network.head should be a subclass of argmax.agents.Head, and it is {head!r}.")
        if settings.has_custom_head:
            check_head(head, self.actions.count)
        is_private = link is None and not self._has_plugs_that_reach_links()
        link = self._link(head, stored) if link is None else link
        engine = Engine(config.engine, device, derive_seed(config.seed, "dropout"), config.precision)
        networks = NetworkPair(link, head, self.observations.scale, self.packing, config, engine)
        networks.is_private = is_private
        freeze(networks.online, settings.freeze)
        if config.agent.resets and config.agent.resets.layers:
            require_layers(networks.online, config.agent.resets.layers, "agent.resets.layers")
        return networks

    def exploration(self) -> Exploration:
        settings = self.config.exploration
        plug = PlugSettings(name=settings.name, kwargs=settings.kwargs)
        explorer = self._make("exploration", plug, built_in_explorers(settings))
        if not hasattr(explorer, "choose"):
            raise ArgmaxError(f"exploration: {settings.name} should be a class with choose(q, masks, step, rng).")
        require_signature("exploration: its choose", explorer.choose, "q", "masks", "step", "rng")
        for method, argument in (("end_episode", "row"), ("metrics", "step")):
            if hasattr(explorer, method):
                require_signature(f"exploration: its {method}", getattr(explorer, method), argument)
        return Exploration(explorer, settings, self._no_op(), derive_seed(self.config.seed, "exploration"))

    def hooks(self) -> list[Hook]:
        hooks = []
        for name, settings in self.config.agent.hooks.items():
            function = self._make(key := f"agent.hooks.{name}", settings.plug)
            require_signature(key, function, "nets")
            hooks.append(Hook(name, function, settings.every_updates, self.config.seed))
        if resets := self.config.agent.resets:
            reset = ShrinkAndPerturb(resets.keep, self._layers_that_keep(resets), Cycles.of(self.config).last_reset)
            hooks.append(Hook("resets", reset, resets.every_updates, self.config.seed))
        return hooks

    def algorithm(self, networks: NetworkPair) -> Algorithm:
        """The update's parts. It hands the user's own to `networks`, to be watched and trained."""
        settings = self.config.agent
        output_shape: tuple[int, ...] = (self.config.steps_in_update, self.actions.count)
        if self.config.network.head != "scalar":
            output_shape += (networks.head.atoms,)
        target, td_loss = self._target(output_shape), self._td_loss(output_shape, networks)
        losses, weights = self._terms(target, td_loss, networks)
        measures: dict[str, Loss] = dict(support_measures(self.config))
        if self.config.demos:
            measures |= {"demo_share": dqfd.demo_share, "expert_agreement": dqfd.expert_agreement}
        augment = self._compiled("agent.augment", settings.augment, ("nets", "observations"), None)
        own_priority = None if settings.rollout else self.config.replay.priority
        priority = self._compiled("replay.priority", own_priority, ("nets", "batch", "errors"), ())

        parts = (target, *losses.values(), augment, priority)
        networks.add_plugs({part.key: part.plug for part in parts if isinstance(part, CheckedPlug)})
        if isinstance(losses.get(SPR), SelfPrediction):
            networks.add_plugs({LOSSES + SPR: losses[SPR]})
        augmentations: list[Any] = [*self._built_in_augmentation(), *([augment] if augment else [])]
        return Algorithm(target, td_loss, losses, weights, measures, augmentations, priority)

    @property
    def has_plugs_in_update(self) -> bool:
        """Whether `algorithm` has made any plug of a user's."""
        return any(key.startswith(("agent.", "replay.")) and "hooks" not in key.split(".")[1] for key in self.plugs)

    def _has_plugs_that_reach_links(self) -> bool:
        names = plug_names(self.config.model_dump(mode="json")) | {TORSO: self.config.network.torso}
        return any(":" in name and key.startswith(("agent.", "network.", "replay.")) for key, name in names.items())

    def _link(self, head: Head, stored: int | None) -> Link:
        settings = self.config.network
        with global_random(np.random.PCG64(derive_seed(self.config.seed, "weights"))):
            own = None
            if settings.torso not in BUILT_IN:
                own = self.given.make(TORSO, PlugSettings(name=settings.torso, kwargs=settings.kwargs))
            is_own_memory = settings.memory and ":" in plug_name(settings.memory)
            memory = self.given.make(MEMORY, settings.memory) if settings.memory and is_own_memory else None
            builder = NetworkBuilder(settings, self.observations, stored)
            return builder.build(own, self.actions.count, head.atoms, self.config.agent.reward_scale == "auto", memory)

    def _make(self, key: str, plug: Plug, built_in: Any = None) -> Any:
        with global_random(np.random.PCG64(derive_seed(self.config.seed, key))):
            self.plugs[key] = self.given.make(key, plug, built_in)
        return self.plugs[key]

    def _compiled(
        self, key: str, plug: Plug | None, arguments: tuple[str, ...], shape: tuple[int, ...] | None
    ) -> CheckedPlug | None:
        """`shape` is that of one sample's result; None for that of the last argument."""
        if plug is None:
            return None
        wanted = None if shape is None else (self.config.steps_in_update, *shape)
        return CheckedPlug(key, self._make(key, plug), arguments, wanted)

    def _target(self, output_shape: tuple[int, ...]) -> Any:
        settings = self.config.agent
        built_in: dict[str, Target] = {"dqn": dqn_target, "double_dqn": double_q_target}
        if self.config.network.head == "ensemble":
            built_in = {"dqn": MembersTarget(double=False), "double_dqn": MembersTarget(double=True)}
        if settings.target is None:
            if settings.rollout:
                return lambda_return
            if settings.munchausen:
                return MunchausenTarget(settings.munchausen, settings.double)
            return built_in["double_dqn" if settings.double else "dqn"]
        if isinstance(settings.target, str) and settings.target in built_in:
            return built_in[settings.target]
        shape = () if self.config.network.head == "constrained" else output_shape[2:]
        return self._compiled("agent.target", settings.target, ("nets", "batch"), shape)

    def _td_loss(self, output_shape: tuple[int, ...], networks: NetworkPair) -> TdLoss:
        if ":" not in self.config.agent.loss:
            return ActionValues.td_loss
        if (head := self.config.network.head) in ("constrained", "ensemble"):
            raise ArgmaxError(f"agent.loss does not go with the {head} head. Add your loss under agent.losses.")
        function = self._make(LOSS, self.config.agent.loss)
        require_signature(LOSS, function, "q", "actions", "targets")
        return CustomTdLoss(function, output_shape, networks.device)

    def _terms(self, target: Any, td_loss: TdLoss, networks: NetworkPair) -> tuple[dict[str, Loss], dict[str, float]]:
        """The losses that are on, other than the TD loss, and the weights of all that are on."""
        settings = self.config.agent
        losses: dict[str, Any] = {"td_one_step": dqfd.OneStepLoss(target, td_loss), "cql": conservative_penalty}
        one_step_weight = 0.0 if settings.rollout else settings.one_step_weight
        weights = {TD: 1.0, "td_one_step": one_step_weight, "cql": settings.cql_weight, "margin": 0.0}
        losses["imitation"], weights["imitation"] = imitation_loss, settings.imitation_weight
        if settings.margin and self.config.demos:
            losses["margin"], weights["margin"] = dqfd.MarginLoss(settings.margin), 1.0
        if settings.spr_weight:
            losses[SPR], weights[SPR] = self._self_prediction(networks), settings.spr_weight
        for name, entry in settings.losses.items():
            key = f"agent.losses.{name}"
            if entry.weight and weights.get(name) == 0:
                raise ArgmaxError(f"{key} weighs a built-in term that is not in use. Turn it on with its own setting.")
            weights[name] = weights.get(name, 1.0) * entry.weight
            if entry.weight and entry.name:
                losses[name] = self._compiled(key, entry.plug, ("nets", "batch"), ())
        weights = {name: weight for name, weight in weights.items() if weight}
        if not weights:
            raise ArgmaxError("agent.losses turns every loss off, which leaves nothing to learn from.")
        return {name: loss for name, loss in losses.items() if name in weights}, weights

    def _self_prediction(self, networks: NetworkPair) -> SelfPrediction:
        """The sizes of its layers follow from the network's."""
        with networks.device, without_learning():
            latent = networks.online.latent(chainer.Variable(networks.device.zeros((1, *self.observations.shape))))
            projected = networks.online.project(latent).shape[1]
        with global_random(np.random.PCG64(derive_seed(self.config.seed, LOSSES + SPR))):
            return SelfPrediction(latent.shape[1:], projected, self.actions.count, self.config.network.min_max)

    def _built_in_augmentation(self) -> list[ShiftAndIntensity]:
        settings = self.config.agent
        if (settings.random_shift or settings.random_intensity) and has_image(self.observations):
            return [ShiftAndIntensity(parts_of(self.observations), settings.random_shift, settings.random_intensity)]
        return []

    def _layers_that_keep(self, resets: ResetSettings) -> list[str] | None:
        if resets.layers is not None or self.config.network.whole:
            return resets.layers
        return ["torso", *(["hidden/0"] if layers_in_torso(self.config.network) else [])]

    def _no_op(self) -> int:
        """The index of the action that does nothing."""
        settings, space = self.config.exploration, self.actions.space
        if settings.no_op_max is None:
            return 0
        index = settings.no_op_action - (0 if space.shape else int(space.start))
        if not 0 <= index < self.actions.count:
            raise ArgmaxError(f"exploration.no_op_action: {settings.no_op_action} is not an action of {space}.")
        return index
