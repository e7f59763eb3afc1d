"""The settings that `agent.mixer` does not go with."""

from argmax.agents.settings.agent import AgentSettings
from argmax.networks.settings import NetworkSettings
from argmax.plugs.settings import plug_name
from argmax.plugs.slots import is_custom
from argmax.replay.settings import ReplaySettings

# The heads whose outputs for several players can be combined: values by either mixer, and quantiles by their sum.
HEADS = {"vdn": ("scalar", "quantile"), "qmix": ("scalar",)}


def check_mixer(agent: AgentSettings, network: NetworkSettings, replay: ReplaySettings, has_demos: bool) -> None:
    """Raise ValueError if a mixer is set beside something that is defined for one player's steps alone."""
    if agent.mixer == "none":
        return
    if network.head not in HEADS[agent.mixer]:
        raise ValueError(
            f"agent.mixer: {agent.mixer} cannot combine the players' outputs of the {plug_name(network.head)} head. "
            f"Set network.head to {' or '.join(HEADS[agent.mixer])}, or agent.mixer to none."
        )
    for_one_player = {
        "demos": has_demos,
        "agent.rollout": agent.rollout,
        "agent.munchausen": agent.munchausen,
        "agent.one_step_weight": agent.one_step_weight,
        "agent.bonus": agent.has_bonus,
        "agent.spr_weight": agent.spr_weight,
        "agent.future_steps": agent.future_steps,
        "replay.hindsight": replay.hindsight,
        "your own agent.target": agent.target not in (None, "dqn", "double_dqn"),
        "your own agent.loss": is_custom(agent.loss),
    }
    if key := next((key for key, is_set in for_one_player.items() if is_set), None):
        raise ValueError(
            f"agent.mixer learns from a team's joint steps, and {key} is for one player's. Leave that out, or set "
            "agent.mixer to none."
        )
