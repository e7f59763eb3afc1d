"""Finds out when an agent is made, and not at its first update, what would stop or spoil its learning."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from argmax.agents.checks.plug_trials import check_update
from argmax.agents.idle_keys import RunFacts
from argmax.agents.learning.program import UpdateProgram
from argmax.agents.settings.presets import warn_if_cancelled
from argmax.engine.random_streams import derive_seed
from argmax.envs.encoding.parts import has_image
from argmax.errors import ArgmaxError
from argmax.plugs.state import plug_states
from argmax.replay.placement import place_or_refuse
from argmax.replay.sampling.sampler import BatchArrays
from argmax.replay.storage.layout import Layout

if TYPE_CHECKING:
    from argmax.agents.agent import Agent


def check_can_learn(agent: "Agent") -> None:
    """Raise an error if it cannot."""
    config = agent.config
    warn_if_cancelled(config)
    if config.demos is None and (config.agent.name == "dqfd" or config.agent.imitation_weight):
        what = "dqfd" if config.agent.name == "dqfd" else "imitation"
        raise ArgmaxError(f"{what} learns from demonstrations: set demos.path. `argmax record` makes such a file.")
    if not agent._networks.online.count_params():
        raise ArgmaxError("network: the link has no parameters to learn. Create its layers inside init_scope().")
    _ = agent._actor.exploration, agent._learning_parts
    plug_states(agent._assembly.plugs)
    layout = agent._replay_setup.layout()
    try:
        try_plugs(agent, layout)
    except ArgmaxError:  # it is not yet known whether there will be masks, which a plug may need
        try_plugs(agent, agent._replay_setup.layout(masked=True))
    place_or_refuse(layout, config.replay, agent._networks.device)


def run_facts(agent: "Agent", environments: int | None = None) -> RunFacts:
    """For a run with that many environments."""
    layout, env = agent._replay_setup.layout_without_demos(), agent.config.env
    return RunFacts(
        is_on_cpu=agent.device == "cpu",
        has_other_count=bool(env and environments and environments != env.num_envs),
        has_small_frames=layout.own_frames == replace(layout, frames_per_step=1.0).own_frames,
        has_no_image=not has_image(agent._observations),
        has_one_part=not agent._observations.is_composite,
    )


def try_plugs(agent: "Agent", layout: Layout) -> None:
    """Run any plugs of a user's once, on a made-up batch from a replay of that layout."""
    (algorithm, _), networks = agent._learning_parts, agent._networks
    if agent._assembly.has_plugs_in_update:
        with networks.device:
            arrays = BatchArrays.allocate(layout, agent._replay_setup.sampling(), networks.device.zeros)
            program = UpdateProgram(algorithm, networks, arrays, agent._actions.count, agent.config)
            check_update(algorithm, program, np.random.PCG64(derive_seed(agent.config.seed, "loss weights")))
