"""The presets that `agent.name` picks: for each named algorithm, its defaults for other config keys."""

import logging
from typing import Any, Literal, NamedTuple

from argmax.networks.settings import NetworkSettings
from argmax.settings.base import copy_sections

logger = logging.getLogger(__name__)


class Preset(NamedTuple):
    """The config values that make up one named algorithm.

    Attributes:
        defining: By dotted key, the values that define the algorithm. Switching one off makes it another algorithm.
        usual: By dotted key, the algorithm's other defaults.
        atari_network: The keys of `network` that apply where `network.torso: auto` would choose the `nature` torso.
    """

    defining: dict[str, Any]
    usual: dict[str, Any]
    atari_network: dict[str, Any] = {}


PresetName = Literal[
    "dqn",
    "double_dqn",
    "dqfd",
    "c51",
    "qr_dqn",
    "iqn",
    "rainbow",
    "munchausen",
    "cql",
    "bcq",
    "bc",
    "drqn",
    "r2d2",
    "pqn",
    "bootstrapped",
    "der",
    "drq",
    "spr",
    "bbf",
    "btr",
]

_NO_EPSILON = {"exploration.start": 0.0, "exploration.end": 0.0}

# What the agents for Atari-100k share, as in Dopamine's `labs/atari_100k` and in BBF's own code.
_DATA_EFFICIENT = {
    "agent.double": True,
    "agent.n_step": 10,
    "agent.train_every": 1,
    "agent.learning_starts": 1600,
    "network.dueling": True,
    "network.init": "glorot",
    "optimizer.lr": 1e-4,
    "optimizer.eps": 1.5e-4,
    "optimizer.max_grad_norm": None,
    "exploration.hold_steps": 1600,
    "exploration.end": 0.01,
}
_SQUARE_ROOT_PRIORITIES = {
    "replay.prioritized": True,
    "replay.alpha": 0.5,
    "replay.beta": 0.5,
    "replay.beta_end": 0.5,
    "replay.bonus": 1e-10,
}
_SELF_PREDICTIVE = {
    **_DATA_EFFICIENT,
    **_SQUARE_ROOT_PRIORITIES,
    "agent.learning_starts": 2000,
    "agent.updates_per_train": 2,
    "agent.target_sync_every": "update",
    "agent.random_shift": 4,
    "agent.random_intensity": 0.05,
    "network.head": "categorical",
    "network.min_max": True,
    "exploration.hold_steps": 2000,
    "exploration.decay_steps": 2001,
    "exploration.end": 0.0,
}

PRESETS = {
    "dqn": Preset({"agent.double": False}, {}),
    "double_dqn": Preset({"agent.double": True}, {}),
    "dqfd": Preset(
        {"agent.double": True, "agent.margin": {}, "agent.n_step": 10},
        {
            "agent.one_step_weight": 1.0,
            "agent.learning_starts": 0,
            "optimizer.l2": 1e-5,
            "replay.prioritized": True,
            "replay.alpha": 0.4,
            "replay.beta": 0.6,
            "exploration.start": 0.01,
            "exploration.end": 0.01,
        },
    ),
    "c51": Preset({"network.head": "categorical"}, {}),
    "qr_dqn": Preset({"network.head": "quantile"}, {}),
    "iqn": Preset({"network.head": "implicit"}, {}),
    "rainbow": Preset(
        {
            "agent.double": True,
            "agent.n_step": 3,
            "network.dueling": True,
            "network.noisy": True,
            "network.head": "categorical",
            "replay.prioritized": True,
        },
        {"replay.alpha": 0.5, **_NO_EPSILON},
    ),
    "munchausen": Preset({"agent.munchausen": {}}, {}),
    "cql": Preset({"agent.cql_weight": 1.0}, {"agent.double": True}),
    "bcq": Preset({"network.head": "constrained", "agent.imitation_weight": 1.0}, {"agent.double": True}),
    "bc": Preset({"agent.imitation_weight": 1.0}, {"agent.losses": {"td": {"weight": 0.0}}}),
    "drqn": Preset({"network.memory": "lstm"}, {"agent.burn_in": 0, "replay.stored_states": False}),
    "r2d2": Preset(
        {
            "network.memory": "lstm",
            "replay.stored_states": True,
            "replay.prioritized": True,
            "agent.value_rescale": True,
        },
        {
            "agent.double": True,
            "agent.n_step": 5,
            "agent.loss": "mse",
            "network.dueling": True,
            "replay.alpha": 0.9,
            "replay.beta": 0.6,
            "replay.beta_end": 0.6,
        },
    ),
    "pqn": Preset({"agent.rollout": {}, "network.layer_norm": True}, {"agent.loss": "mse", "optimizer.name": "radam"}),
    "bootstrapped": Preset({"network.head": "ensemble"}, _NO_EPSILON),
    "der": Preset(
        {"network.head": "categorical", "network.noisy": True},
        {
            **_DATA_EFFICIENT,
            **_SQUARE_ROOT_PRIORITIES,
            "agent.target_sync_every": 2000,
            "exploration.decay_steps": 2000,
        },
    ),
    "drq": Preset(
        {"agent.random_shift": 4},
        {
            **_DATA_EFFICIENT,
            "agent.random_intensity": 0.05,
            "agent.target_sync_every": "update",
            "exploration.decay_steps": 5000,
        },
    ),
    "spr": Preset({"agent.spr_weight": 5.0}, {**_SELF_PREDICTIVE, "network.noisy": True}, {"padded": True}),
    "bbf": Preset(
        {"agent.spr_weight": 5.0, "agent.resets": {}, "agent.anneal": {"n_step": 10, "gamma": 0.97}},
        {
            **_SELF_PREDICTIVE,
            "agent.n_step": 3,
            "agent.gamma": 0.997,
            "agent.target_tau": 0.005,
            "agent.act_with_target": True,
            "optimizer.name": "adamw",
            "optimizer.weight_decay": 0.1,
        },
        {"torso": "impala", "width": 4, "hidden": [2048]},
    ),
    "btr": Preset(
        {"network.head": "implicit", "agent.munchausen": {}, "network.noisy": True},
        {
            "agent.n_step": 3,
            "agent.gamma": 0.997,
            "network.atoms": 8,
            "network.dueling": True,
            "network.spectral_norm": True,
            "replay.prioritized": True,
            "replay.alpha": 0.2,
            "replay.beta": 0.2,
            "replay.beta_end": 0.2,
        },
        {"torso": "impala", "width": 2, "pool": 6, "hidden": [512], "separate_streams": True},
    ),
}
DEFAULT = "double_dqn"


def preset_keys(data: dict[str, Any]) -> dict[str, Any]:
    """The values of the preset that a config's data names, by dotted key.

    Data that names none gets the default preset's values, and an unknown name gives an empty dictionary.
    """
    section = data.get("agent")
    preset = PRESETS.get(str(section.get("name", DEFAULT) if isinstance(section, dict) else DEFAULT))
    return {**preset.usual, **preset.defining} if preset else {}


def with_preset(data: dict[str, Any]) -> dict[str, Any]:
    """A copy of a config's data, with the preset's value for each key that it leaves out."""
    data = copy_sections(data)
    for dotted, value in preset_keys(data).items():
        name, key = dotted.split(".")
        if data.get(name) is None:
            data[name] = {}
        if isinstance(data[name], dict):
            explicit = data[name].setdefault(key, value)
            if isinstance(value, dict) and isinstance(explicit, dict):  # a table keeps the preset's other entries
                data[name][key] = value | explicit
    return data


def with_paper_network(network: NetworkSettings, name: str) -> NetworkSettings:
    """A copy of `network` in which each unset key has its value from the Atari network of the preset `name`."""
    explicit = {key for key in network.model_fields_set - {"torso"} if key != "hidden" or network.hidden is not None}
    return network.model_copy(update={key: x for key, x in PRESETS[name].atari_network.items() if key not in explicit})


def warn_if_cancelled(config: Any) -> None:
    """Warn of each config key that switches off something which defines the config's preset.

    Another size of the same switch, such as 5 steps for 3, cancels nothing.
    """
    for dotted, wanted in PRESETS[config.agent.name].defining.items():
        section, key = dotted.split(".")
        found = getattr(getattr(config, section), key)
        if isinstance(wanted, bool | str) and key != "memory":
            is_cancelled = found != wanted
        else:
            is_cancelled = found == 1 if key == "n_step" else not found or getattr(found, "weight", 1) == 0
        if is_cancelled:
            logger.warning("%s is set to %s, which cancels part of what defines %s.", dotted, found, config.agent.name)
