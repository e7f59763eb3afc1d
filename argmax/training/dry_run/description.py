"""Describes a run without starting it: its resolved config, its network and the memory that it needs."""

import contextlib
import logging

from argmax.agents.builder import AgentBuilder
from argmax.agents.checks.idle_keys import warn_of_idle_keys
from argmax.agents.checks.preflight import check_can_learn, run_facts
from argmax.config.layers import Overrides
from argmax.config.loading import ConfigSource, load_config
from argmax.config.stored import config_text
from argmax.datasets.dataset import is_missing
from argmax.engine.frontend.links import get_weights
from argmax.errors import NoRoomError, format_bytes
from argmax.networks.builder import BYTES_FOR_A_PARAMETER
from argmax.plugs.resolver import PlugResolver
from argmax.replay.placement import place
from argmax.training.dry_run.gpu_memory import gpu_memory_line, on_a_device_here
from argmax.training.dry_run.timing import estimate_time
from argmax.training.problem import LearningProblem, open_problem

logger = logging.getLogger(__name__)


def describe(source: ConfigSource, overrides: Overrides, trust: bool = True, timed: bool = False) -> tuple[str, str]:
    """Describe a run without starting it. Returns its resolved config as YAML, and a text about its needs.

    The text covers the network, the memory and, if `timed`, how long the run would take on this machine. Without
    `trust`, a config that names code to import is refused.
    """
    plugs = PlugResolver(trusted=trust)
    with contextlib.ExitStack() as stack:
        problem = open_problem(load_config(source, overrides, plugs), plugs, stack)
        return config_text(problem.config), _description(problem, plugs, timed)


def _description(problem: LearningProblem, plugs: PlugResolver, timed: bool) -> str:
    """The text of a dry run about the network, the memory and the time.

    The run may be meant for another machine, or for later. So missing data or memory is only a warning.
    """
    config = problem.config
    usable = on_a_device_here(config)
    if config.demos and is_missing(config.demos):
        logger.warning("demos.path: there is no %s yet. The estimate leaves it out.", config.demos.path)
        usable = usable.model_copy(update={"demos": None})
    builder = AgentBuilder(problem.observation_space, problem.action_space, usable, plugs)
    try:
        if usable.demos is config.demos:
            check_can_learn(builder)
    except NoRoomError as error:
        logger.warning("%s", error)
    count = problem.envs.count if problem.envs else 1
    warn_of_idle_keys(config, run_facts(builder, count))
    time = "Time: add --time to try a few updates, and see how long the run would take here"
    if timed:
        time = estimate_time(problem._replace(config=usable), plugs)
    return "\n".join([*_size_lines(builder, count), gpu_memory_line(builder, count), time])


def _size_lines(builder: AgentBuilder, environments: int) -> list[str]:
    """The lines of a dry run about the network's layers, and about the memory that the run needs."""
    config = builder.config
    policy = builder.policy
    layout = builder.replay_spec(streams=environments).whole_layout
    placement = place(layout, config.replay, policy.device)
    parameters = policy.network.count_params()
    in_losses = sum(loss.count_params() for loss in builder.networks.loss_links.values())
    further = f", and {in_losses:,} more in its losses" if in_losses else ""
    store = "replay" if config.agent.uses_replay else "rollout"
    networks = "networks" if config.agent.uses_replay else "network"
    compressed = "compressed " if placement.compressed else ""
    where = " on the GPU" if placement.on_gpu else ""
    return [
        f"Network: {config.network.torso}, {policy.observations.dtype} {policy.observations.shape} -> "
        f"{policy.actions.description}, {parameters:,} parameters{further}",
        *(f"  {name:<27} {array.shape}" for name, array in get_weights(policy.network).items()),
        f"Memory: {format_bytes(placement.bytes)} for a {compressed}{store} of {layout.rows:,} steps "
        f"({placement.bytes / layout.rows:,.0f} bytes each){where}, "
        f"{format_bytes((parameters + in_losses) * BYTES_FOR_A_PARAMETER)} for the {networks} and the optimizer",
    ]
