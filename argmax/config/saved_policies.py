"""The config in a saved policy: what a new run takes over from it, and what may change when it is loaded."""

import os
from os import PathLike
from pathlib import Path
from typing import Any

from argmax import hub, pretrained
from argmax.agents.settings.presets import preset_keys
from argmax.config.layers import Layers, Overrides, flatten
from argmax.config.schedules import keep_schedules_falling
from argmax.config.schema import RunConfig
from argmax.envs.making import resolve
from argmax.envs.settings import PROTOCOLS
from argmax.errors import ArgmaxError
from argmax.files import Place, as_place
from argmax.networks.layer_names import is_named
from argmax.plugs import slots
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.slots import is_custom
from argmax.settings.facts import FixedByWeights
from argmax.settings.fields import facts_by_key
from argmax.settings.validation import validate
from argmax.storage.archive import read_archive
from argmax.storage.policy_file import LARGEST_EXPANSION, read_policy
from argmax.storage.run_folder import RunFolder

_FIXED_BY_WEIGHTS = facts_by_key(RunConfig, FixedByWeights)


def find_policy(source: Any) -> Place:
    """The file that a path, a run folder or a policy's name stands for. What is on disk comes first."""
    path = as_place(source, "a policy")
    if not isinstance(path, Path):
        return path
    if path.is_dir():
        return RunFolder(path).policies()[-1]
    if not is_policy_name(name := os.fsdecode(source)) or path.exists():
        return path
    return hub.download_policy(name) if name.startswith(hub.PREFIX) else pretrained.find_pretrained(name)


def is_policy_name(text: str) -> bool:
    """Whether it stands for a policy that comes with Argmax, or one on the Hub."""
    return text.startswith((pretrained.PREFIX, hub.PREFIX))


def brought_settings(data: dict[str, Any], earlier: RunConfig | None) -> dict[str, Any]:
    """What the policy in a config's `init_from` brings, by dotted key. It never brings the name of any code.

    A run that goes on has them in its `earlier` config, and does not need the file any more.
    """
    source = data.get("init_from")
    if not isinstance(source, str | PathLike):
        return {}
    return _brought_by_config(earlier, data) if earlier else _brought_by_file(source, data)


def _brought_by_file(source: Any, data: dict[str, Any]) -> dict[str, Any]:
    """Nothing for a file that cannot be read, which the run reports when it takes the weights."""
    try:
        meta, arrays = read_archive(path := find_policy(source), "the weights", LARGEST_EXPANSION)
        if meta:
            return _brought_by_config(validate(RunConfig, read_policy(path).config), data)
    except ArgmaxError:
        return {}
    # Bare weights have no config, but they do show whether they learned on normalized observations.
    return {"network.normalize": any(is_named(name, ["normalizer"]) for name in arrays)}


def _brought_by_config(theirs: RunConfig, data: dict[str, Any]) -> dict[str, Any]:
    """The keys of each part of the policy that the new config can take over, other than those that its preset sets."""
    network = theirs.network
    preset = preset_keys(data)
    ours = flatten(data) | preset
    parts = {"units"}
    torso = ours.get("network.torso", "auto")
    if torso == network.torso or (isinstance(torso, str) and not is_custom(torso) and not network.has_custom_torso):
        parts.add("layers")
    if network.memory in slots.MEMORY.built_ins:
        parts.add("recurrence")
        preset.pop("network.memory", None)  # a preset with a memory is content with either kind
    can_take_head = not (network.has_custom_head or network.head_kind.needs_imitation or "agent.rollout" in preset)
    if can_take_head and ours.get("network.head", network.head) == network.head:
        parts.add("head")
    values = flatten(theirs.model_dump())
    brought = {key: values[key] for key, fact in _FIXED_BY_WEIGHTS.items() if fact.part in parts}
    if "head" in parts and network.head_kind.objection_to_mse and ours.get("agent.loss") == "mse":
        brought["agent.loss"] = "huber"
    return {key: value for key, value in brought.items() if key not in preset}


def overridden(stored: RunConfig, overrides: Overrides, plugs: PlugResolver) -> RunConfig:
    """A policy's config with a user's changes. The objects among them, and the code that they name, go to `plugs`."""
    layers = Layers()
    before = stored.model_dump()
    layers.merge(before, is_own=False)
    layers.add_overrides(overrides)
    own = flatten(layers.own)
    old = flatten(before)
    if fixed := [key for key in _FIXED_BY_WEIGHTS if key in own and key in old and own[key] != old[key]]:
        raise ArgmaxError(
            f"{' and '.join(fixed)} cannot change, since the saved weights depend on it. To take the layers that fit "
            "into another network, start a run with init_from."
        )
    if own.get("agent.name", stored.agent.name) != stored.agent.name:
        raise ArgmaxError("agent.name only gives defaults, and a policy has every key set. Set those keys instead.")
    plugs.vouched_for |= {value for value in _texts_in(layers.own) if is_custom(value)}
    layers.suggest({f"env.atari.{key}": x for key, x in PROTOCOLS.get(str(own.get("env.atari.protocol")), {}).items()})
    if stored.eval.env and "env" in layers.own and "eval.env" not in own:
        layers.merge({"eval.env": layers.own["env"]}, is_own=False)
    keep_schedules_falling(layers)
    config = validate(RunConfig, plugs.take_objects(layers.data), layers.locate)
    return config.model_copy(update={"env": config.env and resolve(config.env)})


def _texts_in(data: Any) -> list[str]:
    if isinstance(data, dict | list):
        return [text for value in (data.values() if isinstance(data, dict) else data) for text in _texts_in(value)]
    return [data] if isinstance(data, str) else []
