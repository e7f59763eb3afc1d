"""How long a run would take on this machine, from a few of its steps and updates."""

import itertools
import time
from collections.abc import Callable

from argmax.agents.agent import Agent
from argmax.agents.settings.schedule import UpdateSchedule
from argmax.config.schema import RunConfig
from argmax.envs.base import Environments
from argmax.envs.encoding.spaces import Space
from argmax.plugs.resolver import PlugResolver
from argmax.training.driver.step_loop import LocalSource, Loop, NoSource

SECONDS = 2.0  # that each timing lasts at least
FILLING_STEPS = 32  # of each environment, before the first update
CAPACITY = 20_000
UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def estimate(config: RunConfig, given: PlugResolver, envs: Environments | None, spaces: tuple[Space, Space]) -> str:
    """A line for `--dry-run`. It trains a throwaway agent, with a small replay that it starts to learn from at once."""
    timetable, count = UpdateSchedule.of(config), envs.count if envs else 1
    agent = Agent._from_config(*spaces, _hurried(config, count), given)
    loop = Loop(agent, LocalSource(agent, envs, resumable=False) if envs else NoSource(agent))

    def take_steps(steps: int) -> None:
        for _ in loop.until(agent.steps + steps):
            pass

    def seconds_for(work: Callable[[], None], most: int | None = None) -> float:
        work()  # compiles
        loop.learner.check_finite()  # waits for the device
        started = time.perf_counter()
        for done in itertools.count(1):
            work()
            loop.learner.check_finite()
            if (took := time.perf_counter() - started) >= SECONDS or done == most:
                break
        return took / done

    seconds, rates = 0.0, []
    if timetable.pretrain_updates:
        update = seconds_for(lambda: loop.learner.update(4)) / 4
        seconds += update * timetable.pretrain_updates
        rates.append(f"{1 / update:,.3g} updates a second on the demonstrations alone")
    if envs and config.steps:
        filling = 0 if config.agent.rollout else min(timetable.first - 1, config.steps)
        if filling:
            seconds += filling * seconds_for(lambda: take_steps(count), FILLING_STEPS - 2) / count
        if filling < config.steps:
            take_steps(max(loop.learner.timetable.first - agent.steps, 0))
            stretch = timetable.every * -(-count // timetable.every)
            step = seconds_for(lambda: take_steps(stretch)) / stretch
            seconds += step * (config.steps - filling)
            rates.append(f"{float(f'{1 / step:.3g}'):,g} steps a second once it learns")
    left_out = "evaluations and checkpoints" + (", and with no Ape-X actors" if config.distributed else "")
    return (
        f"Time: about {duration(seconds)} on {agent.device}, for {config.steps:,} steps and "
        f"{timetable.updates_by(config.steps):,} updates, without {left_out}" + "".join(f"\n  {rate}" for rate in rates)
    )


def duration(seconds: float) -> str:
    """In the largest unit of which there are two."""
    name, size = next((unit for unit in UNITS if seconds >= 2 * unit[1]), UNITS[-1])
    return f"{float(f'{seconds / size:.2g}'):,g} {name}"


def _hurried(config: RunConfig, environments: int) -> RunConfig:
    agent = config.agent
    least = FILLING_STEPS * environments
    room = max(CAPACITY, 2 * least, 2 * environments * agent.sequence_length)
    return config.model_copy(
        update={
            "agent": agent.model_copy(update={"learning_starts": least}),
            "replay": config.replay.model_copy(update={"capacity": min(config.replay.capacity, room)}),
        }
    )
