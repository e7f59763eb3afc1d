"""What a run would be, without starting it."""

import contextlib
import logging

from argmax.agents.agent import Agent
from argmax.agents.checks.preflight import check_can_learn, run_facts
from argmax.agents.idle_keys import warn_of_idle_keys
from argmax.config.layers import Overrides
from argmax.config.loading import Source, load_config
from argmax.config.stored import config_text
from argmax.engine.frontend.links import get_weights
from argmax.errors import NoRoomError, format_bytes
from argmax.files import as_path
from argmax.networks.builder import BYTES_FOR_A_PARAMETER
from argmax.plugs.resolver import PlugResolver
from argmax.replay.placement import place
from argmax.training.dry_run.timing import estimate
from argmax.training.train import Plan, plan

logger = logging.getLogger(__name__)


def describe(source: Source, overrides: Overrides, trust: bool = True, timed: bool = False) -> tuple[str, str]:
    """The resolved config as YAML, and an account of the network, the memory needed and, if `timed`, the time."""
    given = PlugResolver(trusted=trust)
    with contextlib.ExitStack() as stack:
        planned = plan(load_config(source, overrides, given), given, stack)
        return config_text(planned.config), _account(planned, given, timed)


def _account(planned: Plan, given: PlugResolver, timed: bool) -> str:
    config, envs, observation_space, action_space = planned
    # The run may be meant for another machine, or for later. So what it lacks here is only a warning.
    lacks_demos = (
        config.demos and not config.demos.path.startswith("minari:") and not as_path(config.demos.path).exists()
    )
    if config.demos and lacks_demos:
        logger.warning("demos.path: there is no %s yet. The estimate leaves it out.", config.demos.path)
    usable = config.model_copy(update={"demos": None}) if lacks_demos else config
    agent = Agent._from_config(observation_space, action_space, usable, given)
    try:
        if not lacks_demos:
            check_can_learn(agent)
    except NoRoomError as error:
        logger.warning("%s", error)
    count = envs.count if envs else 1
    warn_of_idle_keys(config, run_facts(agent, count))
    link, encoding, layout = agent.network, agent._observations, agent._replay_setup.layout(streams=count)
    way, parameters = place(layout, config.replay, agent._networks.device), link.count_params()
    in_losses = sum(loss.count_params() for loss in agent._networks.loss_links.values())
    store, networks = ("rollout", "network") if config.agent.rollout else ("replay", "networks")
    lines = [
        f"Network: {config.network.torso}, {encoding.dtype} {encoding.shape} -> {agent._actions.count} actions, "
        f"{parameters:,} parameters" + (f", and {in_losses:,} more in its losses" if in_losses else ""),
        *(f"  {name:<27} {array.shape}" for name, array in get_weights(link).items()),
        f"Memory: {format_bytes(way.bytes)} for a{' compressed' * way.compressed} {store} of {layout.rows:,} steps "
        f"({way.bytes / layout.rows:,.0f} bytes each){' on the GPU' * way.on_gpu}, "
        f"{format_bytes((parameters + in_losses) * BYTES_FOR_A_PARAMETER)} for the {networks} and the optimizer",
    ]
    if not timed:
        return "\n".join([*lines, "Time: add --time to try a few updates, and see how long the run would take here"])
    return "\n".join([*lines, estimate(usable, given, envs, (observation_space, action_space))])
