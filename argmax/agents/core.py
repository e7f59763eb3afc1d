"""An agent's workings, on encoded batches. `Agent` is its public face, and the trainer drives it directly."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from argmax.agents.blueprint import Blueprint
from argmax.agents.exploration import Explorer
from argmax.agents.learner import Learner
from argmax.agents.model import Model
from argmax.agents.objective import Objective
from argmax.agents.policy_file import Policy
from argmax.agents.presets import warn_if_cancelled
from argmax.engine.arrays import Link, State
from argmax.engine.devices import choose_device
from argmax.engine.links import get_weights, set_weights
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Transitions
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError, TrainingError
from argmax.replay.making import make_replay, place_or_refuse
from argmax.replay.ring import NO_MASK, Step

logger = logging.getLogger(__name__)


class Core:
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.steps = blueprint, 0
        self.config = config = blueprint.config
        self.device = choose_device(config.device, config.threads, config.tf32)
        self.explorer = Explorer(config.exploration, blueprint.no_op(), derive_seed(config.seed, "exploration"))
        self.learner: Learner | None = None  # made on first use: an agent that only acts needs no replay
        rate = blueprint.timetable.linear(config.optimizer.lr, config.optimizer.lr_end, config.optimizer.decay_steps)
        link = blueprint.build_network()
        with self.device:
            self.model = Model(link, blueprint.observations, config, self.device, rate)

    def check_can_learn(self) -> None:
        """Find out now, not at the first update, what would stop or spoil the learning."""
        config = self.config
        warn_if_cancelled(config)
        if config.demos is None and config.agent.name == "dqfd":
            raise ArgmaxError("dqfd learns from demonstrations: set demos.path. `argmax record` makes such a file.")
        if config.demos is None and config.agent.margin:
            logger.warning("agent.margin has no effect without demonstrations, which demos.path gives.")
        if not self.model.link.count_params():
            raise ArgmaxError("network: the link has no parameters to learn. Create its layers inside init_scope().")
        self.blueprint.own_loss()
        place_or_refuse(self.blueprint.layout(), config.replay, self.device)

    def start_learning(self, masked: bool, streams: int) -> Learner:
        if self.learner is None:
            blueprint, config, model = self.blueprint, self.config, self.model
            with self.device:
                layout, demos = blueprint.layout(masked, streams), blueprint.demo_steps(masked)
                sampler = make_replay(layout, config.replay, blueprint.sampling(), self.device, demos)
                weighted, has_demos = config.replay.prioritized, config.demos is not None
                objective = Objective(
                    config.agent, model.head, self.device.xp, weighted, has_demos, blueprint.own_loss()
                )
            self.learner = Learner(model, sampler, objective, config, blueprint.timetable)
        return self.learner

    def q_values(self, observations: np.ndarray, noisy: bool = False) -> np.ndarray:
        with self.device:
            return self.model.q_values(observations, noisy)

    def explore(self, observations: np.ndarray, masks: np.ndarray | None, streams: Sequence[int] = (0,)) -> np.ndarray:
        """An action for each row, though only those in `streams` will be steps."""
        q = self.q_values(observations, noisy=True)
        if not math.isfinite(q.sum()):
            self._refuse_unless_finite("an observation", observations)
            if self.learner:
                self.learner.check_finite()
            self._refuse_unless_finite("a Q-value", q)
        if masks is not None:
            self.check_masks(masks[list(streams)])
            masks = _never_empty(masks)
        return self.explorer.choose(q, masks, self.steps)

    def check_masks(self, masks: np.ndarray | None) -> np.ndarray | None:
        if masks is not None and not masks.any(axis=1).all():
            raise ArgmaxError(f"an action mask allows no action, at step {self.steps:,}, though its episode goes on.")
        return masks

    def advance(self, steps: int) -> None:
        """Count steps, and learn what falls due with them."""
        assert self.learner
        self.steps += steps
        self.learner.catch_up(self.steps)

    def store(self, batch: Transitions, first_stream: int = 0) -> None:
        assert self.learner
        ring, rewards = self.learner.sampler.storage.own, batch.rewards.tolist()
        if not math.isfinite(sum(rewards)):
            self._refuse_unless_finite("a reward", batch.rewards)
        for observations in (batch.observations, batch.next_observations):
            if observations.dtype != np.uint8 and not math.isfinite(observations.sum()):
                self._refuse_unless_finite("an observation", observations)
        masks, next_masks = self._masks_to_store(batch.masks), self._masks_to_store(batch.next_masks)
        actions, terminated, truncated = batch.actions.tolist(), batch.terminated.tolist(), batch.truncated.tolist()
        for row in batch.streams:
            last = terminated[row] or truncated[row]
            step = Step(
                *(batch.observations[row], actions[row], self.blueprint.clip_reward(rewards[row])),
                *(batch.next_observations[row], terminated[row] or batch.life_lost[row], last),
                *(masks[row % len(masks)], next_masks[row % len(next_masks)]),
            )
            ring.add(first_stream + row, step)
            if last:
                self.explorer.end_episode(row)

    def take_metrics(self) -> dict[str, float]:
        return {**(self.learner.take_metrics() if self.learner else {}), **self.explorer.take_metrics(self.steps)}

    def adopt_changes(self) -> None:
        """Call after a user's code has run, which may have written to the weights."""
        with self.device:
            self.model.engine.adopt_changes()
        if self.learner:
            self.learner.notice_changes()

    def network(self) -> Link:
        with self.device:
            self.model.noise.clear()
        self.device.synchronize()
        return self.model.link

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Of both networks."""
        with self.device:
            set_weights(self.model.link, weights)
            self.model.engine.sync_target()

    def env_settings(self) -> EnvSettings:
        settings, given = self.config.env, self.blueprint.given
        if settings is None:
            raise ArgmaxError("this agent was built from spaces alone, and cannot make its environment. Pass env=.")
        given.require_trust(settings.code(without_id=given.env is not None), ", or pass the environment itself as env=")
        return settings

    def policy(self, **notes: Any) -> Policy:
        self.adopt_changes()
        spaces = self.blueprint.observations.space, self.blueprint.actions.space
        weights = get_weights(self.network())
        return Policy(*spaces, self.config.model_dump(mode="json"), weights, {"steps": self.steps, **notes})

    def get_state(self) -> State:
        """All but the replay's rows and frames."""
        assert self.learner
        self.network()  # whether the last noise is still there depends on evaluations, and never matters
        with self.device:
            parts = {"engine": self.model.engine, "explorer": self.explorer, "learner": self.learner}
            states = {name: part.get_state() for name, part in parts.items()}  # type: ignore[attr-defined,unused-ignore]
        return {**states, "steps": self.steps, "noisy_passes": self.model.noisy_passes}

    def set_state(self, state: State) -> None:
        assert self.learner
        self.steps = state["steps"]
        self.explorer.set_state(state["explorer"])
        with self.device:
            self.model.engine.set_state(state["engine"])
            self.model.seek(state["noisy_passes"])
            self.learner.set_state(state["learner"])

    def refuse_unless_finite_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        if names := [name for name, values in weights.items() if not np.isfinite(values).all()]:
            raise TrainingError(
                f"the weights {names[0]} are no longer finite, at step {self.steps:,}. Lower optimizer.lr."
            )

    def _masks_to_store(self, masks: np.ndarray | None) -> Any:
        """A row for each stream, or one for all."""
        assert self.learner
        size = self.learner.sampler.storage.layout.mask_size
        if masks is None:
            return [np.ones(size, bool) if size else NO_MASK]
        if not size:
            raise ArgmaxError(f"an action mask came at step {self.steps:,}, but none with the first observation.")
        return _never_empty(masks)

    def _refuse_unless_finite(self, what: str, values: np.ndarray) -> None:
        if len(found := np.argwhere(~np.isfinite(values))):
            place = tuple(found[0])
            raise TrainingError(f"{what} is {values[place]}, at step {self.steps:,} in environment {place[0]}.")


def _never_empty(masks: np.ndarray) -> np.ndarray:
    """An episode's last observation may allow no action. Nothing depends on the one chosen there, so allow any."""
    return np.asarray(masks | ~masks.any(axis=1, keepdims=True))
