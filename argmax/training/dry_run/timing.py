"""Estimates how long a run would take on this machine, by timing a few of its steps and updates."""

import itertools
import time
from collections.abc import Callable

from argmax.agents.preset_agents import build_agent
from argmax.config.schema import RunConfig
from argmax.plugs.resolver import PlugResolver
from argmax.training.driver.step_loop import StepLoop
from argmax.training.games.choice import source_for
from argmax.training.problem import LearningProblem

TIMING_SECONDS = 2.0  # how long each measurement goes on
FILLING_STEPS = 32  # the steps that each environment takes before the first update
LONG_STRETCH = 1000  # the steps between two pauses, in the timing of a run whose steps are quick
TIMING_CAPACITY = 20_000  # a larger replay is cut to this, unless the environments need more
UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def estimate_time(problem: LearningProblem, plugs: PlugResolver) -> str:
    """Estimate a run's duration, and return the lines that `--dry-run --time` prints about it.

    It times a throwaway agent, which starts at once to learn from a small replay. `plugs` finds the user's own
    functions and objects that the config names.
    """
    config = problem.config
    envs = problem.envs
    schedule = config.schedule
    count = envs.count if envs else 1
    agent = build_agent(problem.observation_space, problem.action_space, _config_for_timing(config, count), plugs)
    loop = StepLoop(agent, source_for(agent, envs, resumable=False)) if envs else None
    learner = agent.core.start_learning()

    def take_steps(steps: int) -> None:
        for _ in loop.until(agent.steps + steps, end=config.steps) if loop else ():
            pass

    def seconds_for(work: Callable[[], None], most: int | None = None) -> float:
        """The mean time of a call of `work`, after one to warm up. It makes at most `most` timed calls."""
        work()  # compiles
        learner.check_finite()  # waits for the device
        started = time.perf_counter()
        for done in itertools.count(1):
            work()
            learner.check_finite()
            if (took := time.perf_counter() - started) >= TIMING_SECONDS or done == most:
                break
        return took / done

    seconds = 0.0
    rates = []
    if pretrain_updates := schedule.updates_by(0):
        seconds_per_update = seconds_for(lambda: learner.update(4)) / 4
        seconds += seconds_per_update * pretrain_updates
        rates.append(f"{1 / seconds_per_update:,.3g} updates a second on the logged data alone")
    if envs and config.steps:
        filling = min(schedule.first - 1, config.steps) if config.agent.uses_replay else 0
        if filling:
            seconds += filling * seconds_for(lambda: take_steps(count), FILLING_STEPS - 2) / count
        if filling < config.steps:
            take_steps(max(learner.schedule.first - agent.steps, 0))
            stretch = schedule.every * -(-count // schedule.every)
            seconds_per_step = seconds_for(lambda: take_steps(stretch)) / stretch
            if seconds_per_step * LONG_STRETCH < TIMING_SECONDS:  # then the pauses are much of that time
                stretch *= -(-LONG_STRETCH // stretch)
                seconds_per_step = seconds_for(lambda: take_steps(stretch)) / stretch
            seconds += seconds_per_step * (config.steps - filling)
            rates.append(f"{float(f'{1 / seconds_per_step:.3g}'):,g} steps a second once it learns")
    left_out = "evaluations and checkpoints" + (", and with no Ape-X actors" if config.distributed else "")
    return (
        f"Time: about {format_duration(seconds)} on {agent.device}, for {config.steps:,} steps and "
        f"{schedule.updates_by(config.steps):,} updates, without {left_out}" + "".join(f"\n  {rate}" for rate in rates)
    )


def format_duration(seconds: float) -> str:
    """A duration as text, such as "5 hours", in the largest unit of which it has at least two."""
    name, size = next((unit for unit in UNITS if seconds >= 2 * unit[1]), UNITS[-1])
    return f"{float(f'{seconds / size:.2g}'):,g} {name}"


def _config_for_timing(config: RunConfig, environments: int) -> RunConfig:
    """A copy of a run's config that starts to learn after a few steps, from a small replay."""
    agent = config.agent
    least = FILLING_STEPS * environments
    room = max(TIMING_CAPACITY, 2 * least, 2 * environments * agent.sequence_length)
    return config.model_copy(
        update={
            "agent": agent.model_copy(update={"learning_starts": least}),
            "replay": config.replay.model_copy(update={"capacity": min(config.replay.capacity, room)}),
        }
    )
