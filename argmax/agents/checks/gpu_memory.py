"""Works out the GPU memory that an agent's update needs, so that the replay leaves it free or the run is refused."""

from typing import NamedTuple

from argmax.agents.builder import AgentBuilder
from argmax.agents.learning.batch import BatchReader
from argmax.agents.learning.program import UpdateProgram
from argmax.engine.not_compilable import NotCompilableError
from argmax.errors import ArgmaxError, NoRoomError, format_bytes
from argmax.networks.builder import BYTES_FOR_A_PARAMETER
from argmax.replay.spec import ReplaySpec

FLOAT_BYTES = 4


class GpuNeeds(NamedTuple):
    """The bytes that learning takes on a GPU, without the replay.

    Attributes:
        networks: For the weights, their gradients and the optimizer.
        update: For the batch, and the update's temporaries and workspaces.
        start_up: An estimate of how many more it takes to check the update against plain Chainer.
    """

    networks: int
    update: int
    start_up: int


def gpu_needs(builder: AgentBuilder, spec: ReplaySpec) -> GpuNeeds | None:
    """What learning from batches of the form in `spec` would take on a GPU, whichever device the agent is on.

    None if the update cannot be traced, so that only running it would tell.
    """
    from argmax.engine.cuda.planning.footprint import footprint  # here, so that a run on a CPU starts sooner

    objective = builder.objective
    networks = builder.networks
    with networks.device as device:
        arrays = spec.sampling.allocate(spec.layout, device.zeros)
        reader = BatchReader(spec.sampling.columns(spec.layout), arrays, spec.codec)
        program = UpdateProgram(objective, networks, reader, builder.config)
        program.check_guards()
        try:
            needs = footprint(program, networks.engine.compiles)
        except (NotCompilableError, ArgmaxError):  # the update itself reports these, if they hold for a real batch
            return None
    weights = sum(parameter.size for parameter in networks.optimizer.parameters if parameter.array is not None)
    state = weights * BYTES_FOR_A_PARAMETER
    return GpuNeeds(state, needs.plan, needs.start_up and needs.start_up + state)  # the check saves the state


def reserve_gpu_memory(builder: AgentBuilder, spec: ReplaySpec) -> None:
    """On a GPU, set aside the memory that the update will need. Raises NoRoomError if the card does not have it."""
    device = builder.networks.device
    if not device.has_graphs or device.reserved_bytes:
        return
    needs = gpu_needs(builder, spec)
    if needs is None:
        return
    allocated = sum(link.count_params() for link in builder.networks.both) * FLOAT_BYTES
    needed = sum(needs) - allocated
    free = device.free_memory()
    if needed > free:
        rollout = builder.config.agent.rollout
        cure = "Raise agent.rollout.minibatches" if rollout else "Lower agent.batch_size"
        raise NoRoomError(
            f"an update of {spec.sampling.steps:,} steps needs about {format_bytes(needed)} of memory on "
            f"{device.name}, even with the replay on the host, and {format_bytes(free)} is free. {cure}, make the "
            "network smaller, end other programs on the card (see nvidia-smi), or set device to cpu."
        )
    device.reserved_bytes = needed
