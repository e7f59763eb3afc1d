"""Estimates the host memory that an update needs, to refuse sizes that are each allowed but cannot fit together."""

import contextlib
import math
from collections.abc import Iterator

from argmax.agents.acting.policy import Policy
from argmax.agents.settings.config import AgentConfig
from argmax.engine.cpu.memory import free_memory
from argmax.errors import NoRoomError, format_bytes

# The first update is traced and checked in plain Chainer, which keeps every layer's output. These are the bytes that
# it takes for each number of a kind. They err on the low side, so that nothing is refused that would fit.
BYTES_FOR_A_WEIGHT = 24
BYTES_FOR_AN_INPUT = 16
BYTES_FOR_A_UNIT = 32
BYTES_FOR_A_RECURRENT_UNIT = 128
BYTES_FOR_AN_OUTPUT = 16
BYTES_FOR_A_PAIR_OF_ATOMS = 12
UNITS_FOR_A_PIXEL = {"nature": 3, "minatar": 8, "impala": 30}  # in the convolutions' outputs, at a width of 1


def update_bytes(config: AgentConfig, policy: Policy) -> int:
    """A low estimate of the memory that an update on the CPU takes at its peak. A user's own layers are left out."""
    network = config.network
    kind = network.head_kind
    atoms = policy.head.atoms
    shape = policy.observations.shape
    copies = atoms if kind.takes_fractions or network.is_ensemble else 1
    units = copies * sum(network.hidden or ())
    if len(shape) == 3:
        units += int(UNITS_FOR_A_PIXEL.get(network.torso, 0) * network.width * math.prod(shape) / min(shape))
    for_a_step = (
        BYTES_FOR_AN_INPUT * math.prod(shape)
        + BYTES_FOR_A_UNIT * units
        + BYTES_FOR_A_RECURRENT_UNIT * (network.memory_size if network.memory else 0)
        + BYTES_FOR_AN_OUTPUT * policy.actions.count * atoms
        + BYTES_FOR_A_PAIR_OF_ATOMS * (atoms**2 if kind.is_distributional else 0)
    )
    return int(for_a_step * config.steps_in_update + BYTES_FOR_A_WEIGHT * policy.network.count_params())


def require_room_for_update(config: AgentConfig, policy: Policy) -> None:
    """Raise `NoRoomError`, with the keys to change, if an update on the CPU cannot fit in the free memory."""
    needed = update_bytes(config, policy)
    free = free_memory()
    if needed > free:
        raise NoRoomError(
            f"an update of {config.steps_in_update:,} steps needs at least {format_bytes(needed)} of memory, and this "
            f"process has room for {format_bytes(free)}. {_cure(config)}"
        )


@contextlib.contextmanager
def explaining_no_memory(config: AgentConfig) -> Iterator[None]:
    """A block in which a `MemoryError` becomes a `NoRoomError` that names the keys to change."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(config) from error


def out_of_memory(config: AgentConfig) -> NoRoomError:
    """The error for an allocation that failed, although the estimate left room for it."""
    replay = "replay.capacity" if config.agent.uses_replay else "env.num_envs"
    return NoRoomError(f"this process ran out of memory. {_cure(config)} A lower {replay} leaves more room too.")


def _cure(config: AgentConfig) -> str:
    """A sentence that names the keys whose product is an update's size, with their values."""
    agent = config.agent
    network = config.network
    sizes: dict[str, object] = {}
    if agent.rollout:
        sizes["agent.rollout.size"] = agent.rollout.size
    else:
        sizes["agent.batch_size"] = agent.batch_size
    if network.memory:
        sizes |= {"agent.sequence_length": agent.sequence_length, "network.memory_size": network.memory_size}
    if network.head_kind.is_distributional:
        sizes["network.atoms"] = network.atoms
    if network.is_ensemble:
        sizes["network.members"] = network.members
    if network.width > 1:
        sizes["network.width"] = f"{network.width:g}"
    if network.hidden:
        sizes["network.hidden"] = network.hidden
    listed = " or ".join(f"{key} ({value})" for key, value in sizes.items())
    return f"Lower {listed}{', or raise agent.rollout.minibatches' if agent.rollout else ''}."
