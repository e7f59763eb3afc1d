"""Ape-X (Horgan et al., 2018): actors on Ray, each with its own ε, feed one learner's replay."""

import collections
import contextlib
import logging
import os
import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from argmax.agents.agent import Agent
from argmax.agents.preset_agents import build_agent
from argmax.config.schema import DistributedSettings, RunConfig
from argmax.engine.arrays import State
from argmax.engine.chainer_loader import chainer
from argmax.engine.frontend.link_copies import copy_link
from argmax.engine.frontend.links import get_weights, set_weights
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, Transitions
from argmax.envs.encoding.offsets import settled
from argmax.envs.encoding.spaces import Space
from argmax.envs.goals import numbers_of
from argmax.envs.making import make_environments
from argmax.envs.running_statistics import SharedStatistics, Statistics
from argmax.envs.wrappers.randomness import lending_generators
from argmax.errors import ArgmaxError, Blame, TrainingError
from argmax.plugs.edits import Edits
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.slots import Stage
from argmax.ray_cluster import connected
from argmax.training.driver.sources import LocalSource, StepSource
from argmax.training.logs.episode_returns import EpisodeStatistics

MOST_CRASHES_IN_A_ROW = 5  # the run stops once one actor is lost this often, with no batch in between
SECONDS_BEFORE_A_WARNING = 60

logger = logging.getLogger(__name__)


def actor_epsilon(settings: DistributedSettings, number: int) -> float:
    """The fixed ε of the Ape-X actor `number`, from 0. It falls geometrically from the first actor to the last."""
    return float(settings.epsilon ** (1 + settings.epsilon_spread * number / max(settings.actors - 1, 1)))


class Collector:
    """One Ape-X actor, in a process of its own: its environments, and a copy of the network on its CPU."""

    def __init__(
        self, config: RunConfig, plugs: PlugResolver, folder: Path, spaces: tuple[Space, Space], prefers_tables: bool
    ) -> None:
        assert config.env
        if folder.is_dir():  # where the config's own modules are
            os.chdir(folder)
        envs = make_environments(config.env, config.threads, plugs.objects_for(Stage.ENVIRONMENT), seed=config.seed)
        self._agent = build_agent(*spaces, config, plugs)
        self._agent.core.policy.actions.prefers_tables = prefers_tables
        self._source = LocalSource(self._agent, envs, resumable=False)

    def collect(
        self,
        weights: dict[str, np.ndarray],
        running: dict[str, Statistics],
        step: int,
        steps: int,
        info_keys: list[str],
        edits: dict[str, Edits] | None = None,
    ) -> tuple[list[Transitions], dict[str, float], dict[str, Statistics]]:
        """Take at least `steps` steps in this actor's environments, acting with `weights`.

        Args:
            running: The running statistics that the normalizing wrappers start from.
            step: The learner's step count, which the explorer is told.
            info_keys: The entries of each step's `info` to send back.
            edits: The attributes that have changed in the learner's network and head.

        Returns:
            The transitions of each joint step (one step of every environment), the actor's metrics, and `running`
            with the new steps counted in.
        """
        pool = self._source.journal.pool
        networks = self._agent.core.networks
        networks.edits.restore(edits or {}, networks.online, networks.head)
        set_weights(networks.online, weights)
        pool.share(running)
        batch = []
        with lending_generators():
            while steps > 0:
                steps -= self._source.begin(step)
                transitions, _ = self._source.end()
                infos = [{key: info[key] for key in info_keys if key in info} for info in transitions.infos]
                if self._agent.config.replay.hindsight:  # the environment's `compute_reward` may read any of these
                    infos = [numbers_of(info) | logged for info, logged in zip(transitions.infos, infos, strict=True)]
                batch.append(replace(transitions, infos=infos))
        return batch, self._agent.metrics(), pool.pooled()


class RemoteActors(StepSource):
    """A source of steps from Ape-X actors on Ray.

    Each actor has one batch under way, and the step loop makes the updates that are due before it takes the next. So
    the queue is bounded, and there are exactly as many updates for a step as without actors.
    """

    def __init__(
        self, agent: Agent, config: RunConfig, envs: Environments, stack: contextlib.ExitStack, state: State | None
    ) -> None:
        assert config.distributed
        self._agent = agent
        self._config = config
        self._settings = config.distributed
        self._envs_per_actor = envs.count
        self._shared_statistics = SharedStatistics(envs, agent.core.policy.statistics)
        self._obeys_masks = envs.obeys_masks
        envs.observation_encoding = agent.core.policy.observations
        with Blame(lambda: "the environment failed"), agent.core.fitting_offsets():
            envs.reset(dict.fromkeys(range(envs.count), 0))  # to see whether there are masks, and far numbers
        self.streams = envs.count * self._settings.actors
        self.masked = envs.masks is not None
        self._ray = stack.enter_context(connected(self._settings.address, least_cpus=self._settings.actors))
        self._starts: int = state["starts"] if state else 0  # actors started so far, so that each gets a new seed
        self._actors: dict[int, Any] = {}
        self._pending: dict[Any, int] = {}  # the actor's number for each request under way, oldest first
        # The joint steps that have arrived, each with the number of its first environment.
        self._arrived: collections.deque[tuple[Transitions, int]] = collections.deque()
        self._waiting_since: float | None = None
        self._crashes_in_a_row = [0] * self._settings.actors
        self._actor_metrics: dict[int, dict[str, float]] = {}
        self._weights: Any = None  # a reference to the weights in Ray's object store
        self._edits: dict[str, Edits] = {}  # those of the network when its weights were put there
        self._weights_updates = -1  # the learner's count of updates when they were put there
        self._sent_statistics: dict[int, dict[str, Statistics]] = {}  # what each actor's batch started from
        stack.callback(lambda: [self._ray.kill(actor) for actor in self._actors.values()])

    def begin(self, step: int, episode_stats: EpisodeStatistics) -> int | None:
        for number in range(len(self._actors), self._settings.actors):
            self._start_actor(number)
        if self._arrived:
            self._waiting_since = None
            return len(self._arrived[0][0].streams)
        self._waiting_since = self._waiting_since or time.monotonic()
        self._receive_batches(episode_stats)
        if time.monotonic() - self._waiting_since > SECONDS_BEFORE_A_WARNING:
            logger.warning("No actor has delivered for a minute. Does the cluster have free CPUs?")
            self._waiting_since = None
        return None

    def end(self) -> tuple[Transitions, int]:
        return self._arrived.popleft()

    def take_metrics(self) -> dict[str, float]:
        """The actors' latest metrics, merged: the extremes of `q_max` and `q_min`, and the mean of each other one."""
        reports = self._actor_metrics.values()
        extremes = {"q_max": max, "q_min": min}
        values = {name: [report[name] for report in reports if name in report] for one in reports for name in one}
        return {name: extremes.get(name, statistics.fmean)(found) for name, found in values.items()}

    def get_state(self) -> State:
        return {"starts": self._starts}

    def _start_actor(self, number: int) -> None:
        config = self._config
        epsilon = actor_epsilon(self._settings, number)
        exploration = config.exploration.model_copy(update={"start": epsilon, "end": epsilon})
        actor_settings = {
            "seed": derive_seed(config.seed, "actor", self._starts),
            "device": "cpu",
            "threads": 1,
            "exploration": exploration,
            "env": config.env and config.env.model_copy(update={"action_mask": self._obeys_masks}),
        }
        plugs = self._agent.core.plugs
        objects = plugs.objects_for(Stage.NETWORK, Stage.EXPLORATION, Stage.ENVIRONMENT)
        for key, plug in objects.items():
            if isinstance(plug, chainer.Link):
                objects[key] = copy_link(plug).to_device("@numpy")
        remote = self._ray.remote(Collector).options(num_cpus=self._settings.cpus)
        self._actors[number] = remote.remote(
            config.model_copy(update=actor_settings),
            PlugResolver(objects, plugs.trusted),
            Path.cwd(),
            (settled(self._agent.observation_space), self._agent.action_space),  # with its offsets and its bins
            self._agent.core.policy.actions.prefers_tables,
        )
        self._starts += 1
        self._request_batch(number)

    def _request_batch(self, number: int) -> None:
        if self._weights_updates != self._agent.updates:
            core = self._agent.core
            with core.device:
                weights = get_weights(core.policy.network)
            self._weights = self._ray.put(weights)
            self._edits = core.networks.edits.of_acting()
            self._weights_updates = self._agent.updates
        self._sent_statistics[number] = dict(self._shared_statistics.statistics)
        request = self._actors[number].collect.remote(
            self._weights,
            self._sent_statistics[number],
            self._agent.steps,
            self._settings.batch_steps,
            self._config.log.info_keys,
            self._edits,
        )
        self._pending[request] = number

    def _receive_batches(self, episode_stats: EpisodeStatistics) -> None:
        """Queue the batches that have arrived, and restart lost actors. It waits only briefly, so signals are seen."""
        errors = self._ray.exceptions
        for request in self._ray.wait(list(self._pending), timeout=0.2)[0]:
            number = self._pending.pop(request)
            try:
                batch, metrics, running = self._ray.get(request)
            except errors.RayTaskError as error:
                cause = error.cause if isinstance(error.cause, ArgmaxError) else repr(error.cause)
                raise TrainingError(f"actor {number} failed at step {self._agent.steps:,}: {cause}") from error
            except (errors.RayActorError, errors.ObjectLostError) as error:
                episode_stats.reset(range(number * self._envs_per_actor, (number + 1) * self._envs_per_actor))
                self._restart_actor(number, error)
            else:
                self._actor_metrics[number] = metrics
                self._crashes_in_a_row[number] = 0
                self._shared_statistics.add(running, since=self._sent_statistics[number])
                self._arrived.extend((transitions, number * self._envs_per_actor) for transitions in batch)
                self._request_batch(number)

    def _restart_actor(self, number: int, error: Exception) -> None:
        self._crashes_in_a_row[number] += 1
        if self._crashes_in_a_row[number] >= MOST_CRASHES_IN_A_ROW:
            raise TrainingError(f"actor {number} was lost {MOST_CRASHES_IN_A_ROW} times in a row: {error}") from error
        logger.warning("Actor %d was lost at step %d, and starts again.", number, self._agent.steps)
        self._start_actor(number)
