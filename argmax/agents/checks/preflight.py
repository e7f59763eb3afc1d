"""Checks that an agent can learn as soon as it is made, so that a mistake does not wait for the first update."""

from dataclasses import replace

from argmax.agents.builder import AgentBuilder
from argmax.agents.checks.gpu_memory import reserve_gpu_memory
from argmax.agents.checks.plug_trials import try_plugs
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.presets import warn_if_cancelled
from argmax.envs.encoding.bins import bins_of
from argmax.envs.encoding.parts import has_image
from argmax.envs.encoding.players import players_of
from argmax.envs.goals import why_no_goals
from argmax.errors import ArgmaxError
from argmax.plugs.state import plug_states
from argmax.replay.placement import place_or_refuse
from argmax.settings.facts import RunFacts


def check_can_learn(builder: AgentBuilder) -> None:
    """Build and try every part that learning needs except the replay, and raise an error for what would fail later."""
    warn_if_cancelled(builder.config)
    if builder.config.replay.hindsight and (reason := why_no_goals(builder.policy.observations.space)):
        raise ArgmaxError(f"replay.hindsight needs a goal environment: {reason}. Any env.keys must keep both goals.")
    if players_of(builder.policy.observations.space):
        _require_fit_for_games(builder.config)
    for extension in builder.extensions:
        extension.check()
    if not builder.networks.online.count_params():
        raise ArgmaxError("network: the link has no parameters to learn. Create its layers inside init_scope().")
    _ = builder.exploration, builder.objective, builder.hooks
    plug_states(builder.made)
    spec = builder.replay_spec()
    try:
        try_plugs(builder, spec)
    except ArgmaxError:  # it is not yet known whether there will be masks, which a plug may need
        try_plugs(builder, builder.replay_spec(masked=True))
    reserve_gpu_memory(builder, spec)
    place_or_refuse(spec.whole_layout, builder.config.replay, builder.networks.device)


def _require_fit_for_games(config: AgentConfig) -> None:
    """Refuse the settings that would take the moves of all of a game's players for one agent's."""
    unfit = {
        "demos": config.demos,
        "distributed": getattr(config, "distributed", None),
        "replay.hindsight": config.replay.hindsight,
        "exploration.no_op_max": config.exploration.no_op_max,
    }
    for key, value in unfit.items():
        if value is not None:
            raise ArgmaxError(f"{key} is for tasks with one agent, and this is a PettingZoo game. Set it to null.")


def run_facts(builder: AgentBuilder, environments: int | None = None) -> RunFacts:
    """The facts about a run of this agent that decide whether a config key has any effect.

    `environments` is how many environments the run has, if that is known.
    """
    layout = builder.plain_replay().layout
    env = builder.config.env
    return RunFacts(
        is_on_cpu=builder.networks.device.name == "cpu",
        has_other_env_count=bool(env and environments and environments != env.num_envs),
        has_room_for_all_frames=layout.agent_frames == replace(layout, frames_per_step=1.0).agent_frames,
        has_no_image=not has_image(builder.policy.observations),
        observes_one_array=not builder.policy.observations.is_composite,
        has_no_bins=not bins_of(builder.policy.actions.space),
        has_no_players=not players_of(builder.policy.observations.space),
    )
