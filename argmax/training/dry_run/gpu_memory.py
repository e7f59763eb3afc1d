"""What a dry run says of the memory that a run needs on a GPU. It says the same on a machine that has none."""

import logging

from argmax.agents.builder import AgentBuilder
from argmax.agents.checks.gpu_memory import gpu_needs
from argmax.config.schema import RunConfig
from argmax.engine.device_selection import choose_device
from argmax.errors import ArgmaxError, format_bytes
from argmax.replay.placement import uncompressed_bytes

logger = logging.getLogger(__name__)


def on_a_device_here(config: RunConfig) -> RunConfig:
    """The config itself, or else a copy for the CPU, with a warning, if it asks for a GPU that cannot be used here."""
    if not config.device.startswith("gpu"):
        return config
    try:
        choose_device(config.device)
    except ArgmaxError as error:
        logger.warning("%s This dry run goes on with the CPU.", error)
        return config.model_copy(update={"device": "cpu"})
    return config


def gpu_memory_line(builder: AgentBuilder, environments: int) -> str:
    """The line of a dry run about the GPU's memory, for a run with this many environments."""
    spec = builder.replay_spec(streams=environments)
    needs = gpu_needs(builder, spec)
    if needs is None:
        return "GPU memory: not known before the run, since the update cannot be traced"
    settings = builder.config.replay
    line = f"GPU memory: {format_bytes(needs.networks + needs.update)} to learn"
    if needs.start_up:
        line += f", and about {format_bytes(sum(needs))} while the update is checked at the start"
    if settings.device == "cpu" or settings.compress is True:
        return f"{line}. The replay stays on the host"
    replay = format_bytes(uncompressed_bytes(spec.whole_layout, settings))
    return f"{line}. The replay takes {replay} more{' if it fits there' if settings.device == 'auto' else ''}"
