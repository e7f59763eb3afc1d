"""The online network and its target copy on their device, with the optimizer that trains the first."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from argmax.agents.heads.head import Head
from argmax.agents.learning.network_edits import NetworkEdits
from argmax.agents.learning.target_sync import TargetSync
from argmax.agents.settings.agent import BONUS
from argmax.agents.settings.config import AgentConfig
from argmax.engine.arrays import Array, State
from argmax.engine.chainer_loader import Link, Variable, chainer
from argmax.engine.engine import Engine
from argmax.engine.frontend.link_copies import copy_link
from argmax.engine.frontend.links import (
    assign,
    distinct_parameters,
    get_weights,
    set_weights,
    weight_locations,
)
from argmax.engine.frontend.loose_parts import register_loose_layers
from argmax.engine.guards.guard import Guard
from argmax.engine.optimizers.flat_parameters import FlatParameters, flattened
from argmax.engine.optimizers.optimizer import Optimizer
from argmax.networks.layers.noisy import clear_noise, noisy_layers
from argmax.networks.layers.normalization import Normalizer, layer_of, reward_factor
from argmax.networks.mixer import QMixer
from argmax.plugs import slots

LOSSES = slots.LOSSES.entry("")  # how the key of each loss starts
MIXER_KEYS = ("agent.mixer", "agent.mixer.target")  # of the online and the target mixer, in a checkpoint

T = TypeVar("T")


class NetworkPair:
    """The online network, its target copy and the optimizer, on their device.

    A user may edit the links at any time, so the methods first check the guards and apply any edits.

    Attributes:
        target: The lagging copy. Where the agent has none, or it would never differ, this is the online network itself.
        acts_with_target: Whether the target network chooses the actions. That begins with learning.
        scale: The factor that turns `uint8` observations into the networks' floats.
        loss_links: The losses that are links, by name, and a bonus that is one.
        mixers: QMIX's mixer for each network of `both`. Otherwise it is empty.
        edits: The user's changes to the attributes of the links and the head, for saving and restoring them.
        acting_guard: Watches all that a forward pass of the online network reads.
        learning_guard: Watches what else an update reads: the target network, the plugs and the update rules.
    """

    def __init__(self, link: Link, head: Head, scale: float, config: AgentConfig, engine: Engine) -> None:
        self.online = link
        self.head = head
        self.scale = scale
        self._reward_scale = config.agent.reward_scale
        self.engine = engine
        self.device = engine.device
        self.loss_links: dict[str, Link] = {}
        self.mixers: tuple[QMixer, ...] = ()
        self._plugs: dict[str, Any] = {}
        self._prefix = "link/" if config.network.whole else ""  # of the weights' paths in a checkpoint
        never_lags = config.agent.copies_target_in_update and not noisy_layers(link)
        self._has_target = config.agent.uses_replay and not never_lags
        self.acts_with_target = False
        self._flat_target: FlatParameters | None = None
        settings = config.optimizer
        rate = config.learning_rate
        with self.device:
            self._move_here(link)
            self.target = copy_link(link) if self._has_target else link
            links = {f"/{self._prefix}".rstrip("/"): link}
            self.optimizer = Optimizer(links, settings, rate, self.device, flatten=engine.compiles)
            self._lay_out()
        self.edits = NetworkEdits(self)
        self.acting_guard = Guard(lambda: [self.online, self.head.dimension_head], self._follow_online)
        self.learning_guard = Guard(self._read_in_learning, self._refresh)

    @property
    def both(self) -> tuple[Link, ...]:
        """The online network, and the target network if there is one."""
        return (self.online, self.target) if self._has_target else (self.online,)

    @property
    def acting(self) -> Link:
        """The network that chooses the actions."""
        return self.target if self.acts_with_target else self.online

    @property
    def acting_guards(self) -> tuple[Guard, ...]:
        """The guards, or detectors of edits, that watch all that a forward pass of the acting network reads."""
        return (self.acting_guard, self.learning_guard) if self.acts_with_target else (self.acting_guard,)

    @property
    def plug_links(self) -> dict[str, Link]:
        """The plugs that are links, by dotted config key."""
        return {key: plug for key, plug in self._plugs.items() if isinstance(plug, chainer.Link)}

    def start_acting_with_target(self) -> None:
        """Let the target network choose the actions. It is synced first, so earlier edits to the online one count."""
        self.sync_target()
        self.acts_with_target = self._has_target

    def add_plugs(self, plugs: Mapping[str, Any]) -> None:
        """Register a user's code that the update runs, by dotted config key, so that edits to it are noticed.

        Those that are links move to the device, and the optimizer trains a loss or a bonus that is a link.
        """
        self.check_guards()
        self._plugs.update(plugs)
        self.edits.track_plugs()
        for key, link in self.plug_links.items():
            if key.startswith(LOSSES) or key == slots.BONUS.key:
                name = BONUS if key == slots.BONUS.key else key.removeprefix(LOSSES)
                self.loss_links[name] = link
                self.optimizer.links[f":{name}"] = link
        with self.device:
            self._refresh()

    def add_mixer(self, mixer: QMixer) -> None:
        """Train a mixer along with the online network, and give the target network a copy that is synced with it."""
        self.mixers = (mixer, cast(QMixer, copy_link(mixer))) if self._has_target else (mixer,)
        self.optimizer.links[f":{MIXER_KEYS[0]}"] = mixer
        self.add_plugs(dict(zip(MIXER_KEYS, self.mixers, strict=False)))

    def check_guards(self) -> None:
        """Look for a user's edits to the links and plugs, and adapt the target network and the optimizer to them."""
        with self.device:
            self.acting_guard.check()
            self.learning_guard.check()

    def hand_out(self) -> Link:
        """Give the online link, with no noise, to a user who may read or edit it at any time afterwards."""
        self.engine.overlap.share()
        self.settle()
        return self.online

    def lend(self, links: T) -> T:
        """Give links to the code of an update. If some of that code is a user's, it may keep them."""
        if self.acting_guard.snapshot.has_user_code or self.learning_guard.snapshot.has_user_code:
            with self.device:  # which finishes any update
                self.engine.overlap.share()
        return links

    @contextlib.contextmanager
    def overlapping(self, objects: Collection[object], uses: int) -> Iterator[None]:
        """A block in which an update may go on in a helper thread where that is safe, and at whose end it is finished.

        Outside `with device`, the caller must run a user's code only through `objects`, such as the environments.
        `uses` is about how often it will use them.
        """
        try:
            with self.engine.overlap.beside([*objects, type(self.head.dimension_head)], uses):
                yield
        finally:
            with self.device:
                pass

    def reward_factor(self) -> Array | float | None:
        """The factor that turns rewards into the networks' units. None means 1."""
        return reward_factor(self.online, self._reward_scale)

    def update_normalizers(self, observations: Variable) -> None:
        """Merge a batch of observations into the running statistics of both networks' normalizers, if they have any."""
        for network in self.both:
            if (normalizer := layer_of(network, Normalizer)) is not None:
                normalizer.update_statistics(observations)

    def settle(self) -> None:
        """Apply any edits to the links, clear the online and the acting link's noise, and wait for the device."""
        self.check_guards()
        with self.device:
            clear_noise(self.online)
            if self.acts_with_target:
                clear_noise(self.target)
        self.device.synchronize()

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Load these weights into the online and the target network."""
        self.check_guards()
        with self.device:
            set_weights(self.online, weights)
        self.sync_target()

    def sync_target(self, tau: float = 1.0) -> None:
        """Move the target's parameters a share `tau` of the way to the online ones, and copy the persistent values.

        Persistent values are a link's saved values that are not parameters, such as running statistics. Without a
        target network, this does nothing.
        """
        if not self._has_target:
            return
        self.check_guards()
        with self.device:
            for sync in self._syncs:
                sync(tau)

    def sync_within_update(self, tau: float) -> None:
        """Move the target a share `tau` of the way to the online network, as a step that compiles into the update."""
        if self._has_target:
            for sync in self._syncs:
                sync.within_update(tau)

    def get_state(self) -> State:
        """The weights, the optimizer's state and the engine's random state, for a checkpoint.

        The form is the same for every engine and device, so that a run can move between them.
        """
        self.settle()  # whether the last noise is still there depends on evaluations, and never matters
        with self.device:
            target_weights = get_weights(self.target) if self._has_target else {}
            return {
                **self.edits.get_state(),
                "online": {self._prefix + path: array for path, array in get_weights(self.online).items()},
                "target": {self._prefix + path: array for path, array in target_weights.items()},
                "plugs": {key: get_weights(link) for key, link in self.plug_links.items()},
                "random": self.engine.random.state,
                **self.optimizer.get_state(),
            }

    def set_state(self, state: State) -> None:
        """Restore the weights, the optimizer and the engine's random state from the result of `get_state`."""
        self.edits.set_state(state)
        self.check_guards()
        with self.device:
            for link, weights in zip(self.both, (state["online"], state["target"]), strict=False):
                set_weights(link, {path.removeprefix(self._prefix): array for path, array in weights.items()})
            for key, link in self.plug_links.items():
                set_weights(link, state["plugs"][key])
            self.optimizer.set_state(state)
        self.engine.random.state = state["random"]

    def _read_in_learning(self) -> list[Any]:
        rules = [parameter.update_rule for parameter in self.optimizer.parameters]
        return [*self.both[1:], *self._plugs.values(), *rules]

    def _move_here(self, link: Link) -> None:
        link.cleargrads()
        link.to_device(self.device.chainer_name)

    def _follow_online(self) -> None:
        """After an edit to the online network, rebuild the target as its copy, but with the target's own weights."""
        register_loose_layers(self.online)
        self._move_here(self.online)
        if self._has_target:
            lagging = {path: getattr(*place) for path, place in weight_locations(self.target).items()}
            self.target = copy_link(self.online)
            for path, place in weight_locations(self.target).items():
                if path in lagging and np.shape(lagging[path]) == np.shape(getattr(*place)):
                    assign(*place, lagging[path])
        self._refresh()

    def _refresh(self) -> None:
        for link in self.plug_links.values():
            self._move_here(link)
        self.optimizer.refresh()
        self._lay_out()
        self.acting_guard.refresh()
        self.learning_guard.refresh()

    def _lay_out(self) -> None:
        """Recompute what depends on the links' structure: the noise flag, the flat target and how it is synced."""
        self.is_noisy = bool(noisy_layers(self.online))
        if self.engine.compiles and self._has_target:
            self._flat_target = flattened(distinct_parameters(self.target), self.device, self._flat_target)
        self._syncs = [TargetSync(self.target, self.online, self.device, self._flat_target, self.optimizer.flat)]
        self._syncs += [TargetSync(target, self.mixers[0], self.device, None, None) for target in self.mixers[1:]]
