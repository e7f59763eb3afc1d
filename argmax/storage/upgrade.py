"""Brings an earlier release's checkpoints and tunings up to date, so that no other code has to know of those."""

from argmax.engine.arrays import State

_NO_EPISODE_STATE: State = {"members": {}, "states": {}, "before": {}}


def upgrade(state: State) -> State:
    """Add to a run's saved state, in place, each entry that its release lacked, with a value that means "nothing yet".

    This also adds `predates_statistics`, which is true for a run of 0.1.0. That release did not save the statistics of
    normalizing wrappers, so its scores under such wrappers were wrong.
    """
    agent = state["agent"]
    state["predates_statistics"] = "statistics" not in agent
    state["log"].setdefault("tensorboard", {})  # so its events are written once more from the log
    state.setdefault("callbacks", {})
    agent.setdefault("statistics", {})
    agent.setdefault("plugs", {})
    agent.setdefault("mask_history", None)
    agent.setdefault("carried", _NO_EPISODE_STATE)
    agent["engine"].setdefault("ages", {})  # every parameter has taken every step
    agent["engine"].setdefault("frozen", None)
    if learner := agent["learner"]:
        learner.setdefault("has_warned", False)
        learner.setdefault("rewards", {"count": 0, "squares": 0.0})
        state["evaluated"].setdefault("updates", learner["updates"])
    if loop := state["loop"]:
        loop.setdefault("carried", _NO_EPISODE_STATE)
        if journal := loop.get("journal"):  # Ape-X keeps none
            journal.setdefault("time", 0)
            journal.setdefault("pooled", {})
    return state


def upgrade_tuning(data: State) -> State:
    """Bring the contents of a tuning's `trials.json` up to date, in place.

    0.2.0 scored each trial in its own environment, which `pins` of None stands for.
    """
    data["search"].setdefault("pins", None)
    return data
