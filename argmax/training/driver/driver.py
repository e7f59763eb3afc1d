"""Training from one line of metrics to the next, with progress shown and signals heard."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from argmax.agents.agent import Agent
from argmax.agents.learning.learner import Learner
from argmax.plugs.resolver import require_signature
from argmax.training.driver.signals import Interruption
from argmax.training.driver.step_loop import Loop
from argmax.training.logs.episode_returns import Episode, episode_metrics
from argmax.training.logs.progress import Progress

UPDATES_BETWEEN_LOOKS = 8  # for a signal, in pretraining

Callback = Callable[[Agent, dict[str, Any]], bool | None]
"""Gets the agent and a line of metrics. Returning True stops the training."""
Callbacks = Callback | Iterable[Callback] | None


def as_callbacks(given: Callbacks) -> list[Callback]:
    """Check them now, and not at their first call."""
    callbacks: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    callbacks = [callback for callback in callbacks if callback is not None]
    for callback in callbacks:
        require_signature("callbacks: each", callback, "agent", "metrics")
    return callbacks


def train_stretch(
    agent: Agent, loop: Loop, total: int, progress: Progress, interrupted: Interruption
) -> tuple[dict[str, float], list[Episode]]:
    """Train up to the step `total`. Gives the line of metrics, and the episodes that ended."""
    first, started, episodes, ended = agent.steps, time.monotonic(), list[Episode](), loop.scoreboard.episodes
    for _ in loop.until(total):
        if ended:
            episodes += ended
            progress.add_episodes(ended)
            ended.clear()
        progress.update(agent.steps)
        if interrupted:
            break
    row = {"step": agent.steps, "updates": agent.updates, **episode_metrics(episodes), **loop.take_metrics()}
    return {**row, "steps_per_second": (agent.steps - first) / max(time.monotonic() - started, 1e-9)}, episodes


def pretrain_stretch(learner: Learner, total: int, progress: Progress, interrupted: Interruption) -> dict[str, float]:
    """Learn from the demonstrations alone, up to the update `total`. Gives the line of metrics."""
    while learner.updates < total:
        learner.pretrain(min(UPDATES_BETWEEN_LOOKS, total - learner.updates))
        progress.update(learner.updates)
        if interrupted:
            break
    return {"step": learner.steps, "updates": learner.updates, **learner.take_metrics()}


def next_multiple(step: int, *intervals: int) -> int:
    """The first step after this one that any of the intervals, other than those of 0, divides."""
    return min(step + every - step % every for every in intervals if every)


def any_says_stop(callbacks: Sequence[Callback], agent: Agent, row: dict[str, Any]) -> bool:
    answers: list[Any] = [callback(agent, dict(row)) for callback in callbacks]
    return any(answer is True or answer is np.True_ for answer in answers)
