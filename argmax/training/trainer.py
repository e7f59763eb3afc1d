"""Trains an agent on an environment, with no run folder."""

from typing import Any

from argmax.agents.agent import Agent
from argmax.envs.making import adopt, make_environments, resolve, settings_of
from argmax.envs.rebuilding import Journal
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError
from argmax.training.loop import Episode, Loop
from argmax.training.progress import Progress
from argmax.training.signals import Interruption


class Trainer:
    """Trains `agent` on `env`, which it seeds from the agent's seed.

    Args:
        agent: Built for the environment's spaces.
        env: A Gymnasium or legacy Gym environment, a vector environment, a list of environments, a function that
            makes one of those, or an id. By default, the environment in the agent's config.
        progress: Whether to show progress on standard error.

    Attributes:
        episodes: The `step`, `score` and `length` of each episode that has ended.
    """

    def __init__(self, agent: Agent, env: Any = None, *, progress: bool = True) -> None:
        self.agent, self._core, self._show = agent, agent._core, progress
        self.episodes: list[Episode] = []
        core, known = self._core, agent.config.env
        settings = resolve(EnvSettings(id=env)) if isinstance(env, str) else settings_of(env)
        if env is None or isinstance(env, str):
            factory = core.blueprint.given.env if env is None else None
            environments = make_environments(settings or core.env_settings(), agent.config.threads, factory)
        else:
            environments = adopt(env, masked=known.action_mask if known else True)
        self._loop = Loop(core, Journal(environments, agent.config.seed, reseeds=False))
        if settings and not known:  # so that the agent, and its saved policy, can be evaluated with nothing more
            core.config = core.config.model_copy(update={"env": settings})

    def run(self, steps: int) -> dict[str, float]:
        """Take that many more steps, and give their metrics. Ctrl-C stops between steps, leaving all usable."""
        if (
            isinstance(steps, bool)
            or not (isinstance(steps, float) or hasattr(steps, "__index__"))
            or steps < 0
            or steps % 1
        ):
            raise ArgmaxError(f"steps should be a whole number from 0 up, not {steps!r}.")
        core, loop, first = self._core, self._loop, len(self.episodes)
        total = core.steps + int(steps)
        core.adopt_changes()
        with Interruption() as interrupted:
            pretraining = core.blueprint.timetable.pretrain_updates
            with Progress(loop.learner.updates, pretraining, "updates", self._show) as progress:
                while loop.learner.updates < pretraining and not interrupted:
                    loop.learner.pretrain(1)
                    progress.update(loop.learner.updates)
            with Progress(core.steps, total, show=self._show) as progress:
                for _ in () if interrupted else loop.until(total):
                    self.episodes += loop.episodes
                    progress.add_episodes(loop.episodes)
                    loop.episodes.clear()
                    progress.update(core.steps)
                    if interrupted:
                        break
        return {"step": core.steps, **episode_metrics(self.episodes[first:]), **core.take_metrics()}


def episode_metrics(episodes: list[Episode]) -> dict[str, float]:
    if not episodes:
        return {}
    _, scores, lengths = zip(*episodes, strict=True)
    return {"return": sum(scores) / len(scores), "episode_length": sum(lengths) / len(lengths), "episodes": len(scores)}
