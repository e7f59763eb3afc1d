"""What a run would be, without starting it."""

import contextlib
import logging
from pathlib import Path

from argmax.agents.blueprint import Given
from argmax.agents.core import Core
from argmax.config.loading import Overrides, Source, load_config
from argmax.config.schema import RunConfig
from argmax.errors import NoRoomError, format_bytes
from argmax.networks.building import BYTES_FOR_A_PARAMETER
from argmax.replay.making import place
from argmax.training.folder import config_text
from argmax.training.starting import plan

logger = logging.getLogger(__name__)


def describe(source: Source, overrides: Overrides, trust: bool = True) -> tuple[str, str]:
    """The resolved config as YAML, and an account of the network and the memory needed."""
    given = Given(trusted=trust)
    with contextlib.ExitStack() as stack:
        blueprint, envs = plan(load_config(source, overrides, given), given, stack)
    config = blueprint.config
    assert isinstance(config, RunConfig)
    # The run may be meant for another machine, or for later. So what it lacks here is only a warning.
    lacks_demos = config.demos and not config.demos.path.startswith("minari:") and not Path(config.demos.path).exists()
    if config.demos and lacks_demos:
        logger.warning("demos.path: there is no %s yet. The estimate leaves it out.", config.demos.path)
        blueprint.config = config.model_copy(update={"demos": None})
    core = Core(blueprint)
    try:
        if not lacks_demos:
            core.check_can_learn()
    except NoRoomError as error:
        logger.warning("%s", error)
    link, encoding, layout = core.model.link, blueprint.observations, blueprint.layout(streams=envs.count)
    way, parameters = place(layout, config.replay, core.device), link.count_params()
    lines = [
        f"Network: {config.network.torso}, {encoding.dtype} {encoding.shape} -> {blueprint.actions.count} actions, "
        f"{parameters:,} parameters",
        *(f"  {name.lstrip('/'):<28}{parameter.shape}" for name, parameter in link.namedparams(include_uninit=False)),
        f"Memory: {format_bytes(way.bytes)} for a{' compressed' * way.compressed} replay of {layout.rows:,} steps "
        f"({way.bytes / layout.rows:,.0f} bytes each){' on the GPU' * way.on_gpu}, "
        f"{format_bytes(parameters * BYTES_FOR_A_PARAMETER)} for the networks and the optimizer",
    ]
    return config_text(config), "\n".join(lines)
