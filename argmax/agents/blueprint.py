"""All that an agent is made from: its spaces, its config, and the objects that stand in for names in that config."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.agents.objective import OwnLoss, horizons
from argmax.agents.settings import AgentConfig
from argmax.agents.timetable import Timetable
from argmax.engine.arrays import Link
from argmax.engine.chainer_loader import chainer
from argmax.engine.random_streams import derive_seed
from argmax.envs.actions import ActionEncoding
from argmax.envs.legacy import modern_space
from argmax.envs.observations import ObservationEncoding
from argmax.envs.spaces import Space
from argmax.errors import ArgmaxError
from argmax.importing import import_object
from argmax.networks import building
from argmax.replay.demonstrations import Demonstrations
from argmax.replay.layout import Layout
from argmax.replay.minari_datasets import load_minari
from argmax.replay.ring import Step
from argmax.replay.sampler import Prioritization, Sampling
from argmax.replay.storage import with_room_for

BETA_STEPS = 1_000_000  # where no run's length is known


@dataclass
class Given:
    """Objects that the caller passed. The config has only their names."""

    link: Link = None
    loss: OwnLoss | None = None
    env: Callable[..., Any] | None = None
    demonstrations: Demonstrations | None = None
    trusted: bool = True  # whether other code that the config names may be imported

    def take_from(self, data: dict[str, Any]) -> dict[str, Any]:
        """A config's data with each such object replaced by a name, and kept here."""
        data = {key: dict(value) if isinstance(value, dict) else value for key, value in data.items()}
        for section, key, attribute, kind in _PLACES:
            if section != "agent" and (isinstance(data.get(section), os.PathLike) or kind(data.get(section))):
                data[section] = {key: data[section]}
            value = data[section].get(key) if isinstance(data.get(section), dict) else None
            if isinstance(value, os.PathLike):
                data[section][key] = os.fspath(value)
            elif kind(value):
                setattr(self, attribute, value)
                named: Any = value if hasattr(value, "__qualname__") else type(value)
                data[section][key] = f"{named.__module__}:{named.__qualname__}"
        return data

    def require_trust(self, names: list[str], alternative: str) -> None:
        if names and not self.trusted:
            raise ArgmaxError(
                f"this file names code to run, {' and '.join(names)}. If you trust it, add --trust (trust=True in "
                f"Python){alternative}."
            )


_PLACES: list[tuple[str, str, str, Callable[[Any], bool]]] = [
    ("network", "torso", "link", lambda value: isinstance(value, chainer.Link)),
    ("agent", "loss", "loss", callable),
    ("env", "id", "env", callable),
    ("demos", "path", "demonstrations", lambda value: isinstance(value, Demonstrations)),
]


class Blueprint:
    """Checks that the parts fit together, and works out what follows from them. It allocates nothing."""

    def __init__(self, observation_space: Space, action_space: Space, config: AgentConfig, given: Given) -> None:
        self.given, env = given, config.env
        self.actions = ActionEncoding(modern_space(action_space))
        self.observations = ObservationEncoding(modern_space(observation_space), env.history if env else None)
        network = building.resolve(config.network, self.observations.shape)
        self.config = config.model_copy(update={"network": network})
        self.timetable = Timetable(config.agent, config.demos.pretrain_updates if config.demos else 0)
        size, count = config.agent.margin.size if config.agent.margin else 0, self.actions.count
        if isinstance(size, list) and [len(row) for row in size] != [count] * count:
            raise ArgmaxError(
                f"agent.margin.size should be one number or a {count}×{count} table, for {count} actions."
            )

    def build_network(self) -> Link:
        settings, encoding, given = self.config.network, self.observations, self.given
        if ":" in settings.torso and given.link is None:
            given.require_trust([settings.torso], ", or pass the link itself as network=")
        seed = derive_seed(self.config.seed, "weights")
        return building.build_network(settings, encoding.shape, encoding.scale, self.actions.count, seed, given.link)

    def own_loss(self) -> OwnLoss | None:
        name = self.config.agent.loss
        if ":" in name and self.given.loss is None:
            self.given.require_trust([name], "")
            self.given.loss = import_object(name, "agent.loss")
        return self.given.loss

    def no_op(self) -> int:
        """The index of the action that does nothing."""
        settings, space = self.config.exploration, self.actions.space
        if settings.no_op_max is None:
            return 0
        index = settings.no_op_action - (0 if space.shape else int(space.start))
        if not 0 <= index < self.actions.count:
            raise ArgmaxError(f"exploration.no_op_action: {settings.no_op_action} is not an action of {space}.")
        return index

    def clip_reward(self, reward: float) -> float:
        kind = self.config.agent.reward_clip
        return reward if kind == "none" else float(np.sign(reward)) if kind == "sign" else min(max(reward, -1.0), 1.0)

    def demonstrations(self) -> Demonstrations | None:
        config, given = self.config, self.given
        if config.demos is None:
            return None
        if given.demonstrations is None:
            path = config.demos.path
            is_minari = path.startswith("minari:")
            given.demonstrations = load_minari(path.removeprefix("minari:")) if is_minari else Demonstrations.load(path)
        given.demonstrations.check_fit(
            self.observations, self.actions, config.env.preprocessing() if config.env else {}
        )
        return given.demonstrations

    def demo_steps(self, masked: bool) -> Iterator[Step]:
        if demonstrations := self.demonstrations():
            for step in demonstrations.steps(self.observations, self.actions, masked):
                yield step._replace(reward=self.clip_reward(step.reward))

    def layout(self, masked: bool = False, streams: int = 1) -> Layout:
        encoding, settings = self.observations, self.config.replay
        layout = Layout(
            *(encoding.shape, encoding.dtype, encoding.frames, self.actions.count * masked),
            *(settings.capacity, streams, settings.frames_per_step),
        )
        if self.config.demos is None:
            return layout
        layout = with_room_for(layout, self.demo_steps(masked))
        if not layout.demo_rows:
            raise ArgmaxError("the demonstrations hold no whole step: add final_observations, or longer episodes.")
        return layout

    def sampling(self) -> Sampling:
        agent, replay, demos = self.config.agent, self.config.replay, self.config.demos
        beta = self.timetable.linear(replay.beta, replay.beta_end, replay.beta_steps or BETA_STEPS)
        priorities = Prioritization(replay.alpha, replay.bonus, replay.bonus + (demos.bonus if demos else 0), beta)
        return Sampling(
            *(agent.batch_size, agent.gamma, horizons(agent), derive_seed(self.config.seed, "replay")),
            demo_rows=None if demos is None or demos.share is None else round(demos.share * agent.batch_size),
            priorities=priorities if replay.prioritized else None,
        )
