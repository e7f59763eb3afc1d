"""Ape-X (Horgan et al., 2018): actors on Ray, each with its own ε, feed one learner's replay."""

import collections
import contextlib
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from argmax.agents.blueprint import Blueprint, Given
from argmax.agents.core import Core
from argmax.config.schema import DistributedSettings, RunConfig
from argmax.engine.arrays import State
from argmax.engine.links import set_weights
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, Transitions
from argmax.envs.making import make_environments
from argmax.envs.rebuilding import Journal
from argmax.errors import TrainingError
from argmax.ray_cluster import connected
from argmax.training.loop import BaseLoop

MOST_LOSSES_IN_A_ROW = 5  # of one actor, with nothing delivered in between
SECONDS_BEFORE_A_WARNING = 60

logger = logging.getLogger(__name__)


def actor_epsilon(settings: DistributedSettings, number: int) -> float:
    return float(settings.epsilon ** (1 + settings.epsilon_spread * number / max(settings.actors - 1, 1)))


class Collector:
    """One actor: its environments, and a copy of the network on its CPU."""

    def __init__(self, config: RunConfig, given: Given, folder: Path) -> None:
        assert config.env
        if folder.is_dir():  # where the config's own modules are
            os.chdir(folder)
        self._envs = envs = make_environments(config.env, config.threads, given.env)
        self._core = Core(Blueprint(envs.observation_encoding.space, envs.action_encoding.space, config, given))
        self._journal = Journal(envs, config.seed, reseeds=False)
        self._journal.start()

    def collect(
        self, weights: dict[str, np.ndarray], steps: int, info_keys: list[str]
    ) -> tuple[list[Transitions], dict[str, float]]:
        core, envs, batch = self._core, self._envs, []
        set_weights(core.model.link, weights)
        while steps > 0:
            envs.send(core.explore(envs.observations, envs.masks, envs.streams))
            transitions = self._journal.receive()
            infos = [{key: info[key] for key in info_keys if key in info} for info in transitions.infos]
            batch.append(replace(transitions, infos=infos))
            steps -= len(transitions.streams)
            for row in np.flatnonzero(transitions.terminated | transitions.truncated):
                core.explorer.end_episode(int(row))
        return batch, core.take_metrics()


class DistributedLoop(BaseLoop):
    """Each actor has one batch under way, and the learner does what is due for a batch before it takes the next.

    So the queue is bounded, and there are exactly as many updates for a step as without actors.
    """

    def __init__(
        self, core: Core, config: RunConfig, envs: Environments, stack: contextlib.ExitStack, state: State | None
    ) -> None:
        assert config.distributed
        self._config, self._settings, self._width = config, config.distributed, envs.count
        envs.reset(dict.fromkeys(range(envs.count), 0))  # to see whether there are masks
        super().__init__(core, envs.count * self._settings.actors, config.log.info_keys, state)
        self.learner = core.start_learning(envs.masks is not None, envs.count * self._settings.actors)
        self._ray = stack.enter_context(connected(self._settings.address, least_cpus=self._settings.actors))
        self._starts: int = state["starts"] if state else 0
        self._actors: dict[int, Any] = {}
        self._under_way: dict[Any, int] = {}  # the actor of each batch, oldest first
        self._arrived: collections.deque[tuple[int, Transitions]] = collections.deque()
        self._losses = [0] * self._settings.actors
        self._acting: dict[int, dict[str, float]] = {}
        self._weights: tuple[int, Any] = (-1, None)
        stack.callback(lambda: [self._ray.kill(actor) for actor in self._actors.values()])

    def until(self, total: int) -> Iterator[None]:
        core, waiting_since = self._core, time.monotonic()
        for number in range(self._settings.actors):
            if number not in self._actors:
                self._start(number)
        while core.steps < total:
            started, before = time.perf_counter(), core.steps
            if self._arrived:
                number, transitions = self._arrived.popleft()
                now, later = transitions.streams[: total - core.steps], transitions.streams[total - core.steps :]
                if later:
                    self._arrived.appendleft((number, replace(transitions, streams=later)))
                core.store(transitions := replace(transitions, streams=now), number * self._width)
                core.advance(len(now))
                self.scoreboard.add(transitions, core.steps, number * self._width)
                waiting_since = time.monotonic()
            else:
                self._wait()
                if time.monotonic() - waiting_since > SECONDS_BEFORE_A_WARNING:
                    logger.warning("No actor has delivered for a minute. Does the cluster have free CPUs?")
                    waiting_since = time.monotonic()
            self._count_time(core.steps - before, started, self.learner.updates > 0)
            yield

    def take_metrics(self) -> dict[str, float]:
        metrics = super().take_metrics()
        for name, combine in (("epsilon", np.mean), ("q_max", np.max), ("q_min", np.min), ("q_mean", np.mean)):
            if values := [report[name] for report in self._acting.values() if name in report]:
                metrics[name] = float(combine(values))  # type: ignore[operator,unused-ignore]
        return metrics

    def get_state(self) -> State:
        return {**super().get_state(), "starts": self._starts}

    def _start(self, number: int) -> None:
        config, epsilon = self._config, actor_epsilon(self._settings, number)
        exploration = config.exploration.model_copy(update={"start": epsilon, "end": epsilon})
        own = {
            "seed": derive_seed(config.seed, "actor", self._starts),
            "device": "cpu",
            "threads": 1,
            "exploration": exploration,
        }
        given = self._core.blueprint.given
        link = None if given.link is None else given.link.copy(mode="copy").to_device("@numpy")
        remote = self._ray.remote(Collector).options(num_cpus=self._settings.cpus)
        self._actors[number] = remote.remote(
            config.model_copy(update=own), replace(given, link=link, demonstrations=None), Path.cwd()
        )
        self._starts += 1
        self._ask(number)

    def _ask(self, number: int) -> None:
        if self._weights[0] != self.learner.updates:
            self._weights = self.learner.updates, self._ray.put(self._core.policy().weights)
        request = self._actors[number].collect.remote(
            self._weights[1], self._settings.batch_steps, self._config.log.info_keys
        )
        self._under_way[request] = number

    def _wait(self) -> None:
        """Briefly, so that a signal is noticed."""
        errors = self._ray.exceptions
        for request in self._ray.wait(list(self._under_way), timeout=0.2)[0]:
            number = self._under_way.pop(request)
            try:
                batch, self._acting[number] = self._ray.get(request)
            except errors.RayTaskError as error:
                raise TrainingError(f"actor {number} failed at step {self._core.steps:,}: {error.cause!r}") from error
            except (errors.RayActorError, errors.ObjectLostError) as error:
                self._replace(number, error)
            else:
                self._losses[number] = 0
                self._arrived.extend((number, transitions) for transitions in batch)
                self._ask(number)

    def _replace(self, number: int, error: Exception) -> None:
        self._losses[number] += 1
        if self._losses[number] >= MOST_LOSSES_IN_A_ROW:
            raise TrainingError(f"actor {number} was lost {MOST_LOSSES_IN_A_ROW} times in a row: {error}") from error
        logger.warning("Actor %d was lost at step %d, and starts again.", number, self._core.steps)
        self.scoreboard.forget(range(number * self._width, (number + 1) * self._width))
        self._start(number)
