"""Brings an earlier release's checkpoints and tunings up to date, so that no other code has to know of those."""

import json
from pathlib import Path

import numpy as np

from argmax.engine.arrays import State
from argmax.errors import ArgmaxError
from argmax.storage.archive import read_archive, reading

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
    state.setdefault("vital_signs", None)
    state.setdefault("alarms", [])
    agent.setdefault("statistics", {})
    agent.setdefault("plugs", {})
    agent.setdefault("mask_history", None)
    agent.setdefault("prefers_tables", True)  # those releases flattened every mask that was one array
    agent.setdefault("kernel_choices", None)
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


def policy_prefers_tables(meta: State) -> bool:
    """Whether a policy takes a mask of two axes for a table of combinations, as all of 0.1.0 and 0.2.0 do."""
    return bool(meta.get("prefers_tables", str(meta.get("argmax")).startswith(("0.1.", "0.2."))))


def mask_history_from_replay(folder: Path, manifest: State) -> State | None:
    """The history of a run's action masks, which 0.1.0 and 0.2.0 did not save, from the steps in its checkpoint.

    None if the run had no masks. If the replay lacks some of the run's steps, the masks are taken to vary.

    Args:
        folder: The run's `state/`.
        manifest: The contents of the checkpoint's manifest.
    """
    layout = manifest["layout"]
    if not layout["mask_size"]:
        return None
    segments = [entry for entry in manifest["segments"] if entry["part"] == "rows"]
    ever_legal = np.zeros(layout["mask_size"], bool)
    always_legal = ~ever_legal
    for entry in segments:
        masks = read_archive(folder / Path(entry["name"]).name, "the replay", expansion=1)[1]["data"]["mask"]
        masks = masks[masks.any(axis=1)]
        ever_legal |= masks.any(axis=0)
        always_legal &= masks.all(axis=0)
    if layout["demo_rows"] or not ever_legal.any():  # any action may have been legal in the steps that are not here
        return {"ever_legal": [True] * len(ever_legal), "varies": True, "is_optional": False}
    varies = segments[0]["start"] > 0 or bool((ever_legal != always_legal).any())
    return {"ever_legal": ever_legal.tolist(), "varies": varies, "is_optional": False}


def mask_history_beside(policy: Path, actions: int) -> State | None:
    """The history of the action masks in the run whose folder holds this policy file, which has so many `actions`.

    None if the file is not one of a run's own, or if that run has no readable checkpoint with masks.
    """
    is_kept = policy.parent.name == "policies"
    if not (is_kept or policy.name in ("last.npz", "best.npz")):
        return None
    folder = (policy.parent.parent if is_kept else policy.parent) / "state"
    try:
        with reading(folder, "the run state"):
            manifest = json.loads((folder / "manifest.json").read_bytes())
            return mask_history_from_replay(folder, manifest) if manifest["layout"]["mask_size"] == actions else None
    except ArgmaxError:  # the policy itself is whole
        return None


def upgrade_tuning(data: State) -> State:
    """Bring the contents of a tuning's `trials.json` up to date, in place.

    0.2.0 scored each trial in its own environment, which `pins` of None stands for.
    """
    data["search"].setdefault("pins", None)
    return data
