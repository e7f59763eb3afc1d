"""The settings of a Stable-Baselines3 model, under Argmax's keys."""

import contextlib
from typing import Any

from argmax.agents.settings.config import AgentConfig
from argmax.converting.pickles import Record
from argmax.converting.sb3.saved_model import SavedModel
from argmax.envs.atari.frames import FRAME_SHAPE
from argmax.envs.encoding.spaces import Space
from argmax.errors import ArgmaxError
from argmax.settings.validation import validate

# Our key for each attribute that means the same. One that is not a number, such as a schedule, is left out.
_SAME = {
    "learning_rate": "optimizer.lr",
    "max_grad_norm": "optimizer.max_grad_norm",
    "gamma": "agent.gamma",
    "n_steps": "agent.n_step",
    "batch_size": "agent.batch_size",
    "learning_starts": "agent.learning_starts",
    "target_update_interval": "agent.target_sync_every",
    "tau": "agent.target_tau",
    "buffer_size": "replay.capacity",
    "exploration_initial_eps": "exploration.start",
    "exploration_final_eps": "exploration.end",
}


def learning_settings(model: SavedModel) -> dict[str, Any]:
    """The sections of a config that say how a model learned.

    A value that Argmax does not take, such as an infinite `max_grad_norm`, is left out, since the policy needs none.
    """
    sections: dict[str, Any] = {}
    for key, value in _learning_keys(model).items():
        name, _, key_in_section = key.partition(".")
        tried = sections | {name: sections.get(name, {}) | {key_in_section: value}}
        with contextlib.suppress(ArgmaxError):
            validate(AgentConfig, tried)
            sections = tried
    return sections


def _learning_keys(model: SavedModel) -> dict[str, Any]:
    numbers = {name: value for name, value in model.data.items() if isinstance(value, int | float)}
    keys: dict[str, Any] = {key: numbers[name] for name, key in _SAME.items() if name in numbers}
    keys["agent.name"] = "qr_dqn" if model.has_quantiles else "dqn"
    keys["optimizer.eps_after_correction"] = True
    if model.data.get("max_grad_norm") is None:
        keys["optimizer.max_grad_norm"] = None
    if steps := round(numbers.get("exploration_fraction", 0) * numbers.get("_total_timesteps", 0)):
        keys["exploration.decay_steps"] = steps
    match model.unpickled("train_freq"):
        case Record(arguments=(int(frequency), Record(arguments=("step",)))) | int(frequency) if frequency > 0:
            keys["agent.train_every"] = frequency * numbers.get("n_envs", 1)
            updates = numbers.get("gradient_steps", 1)
            keys["agent.updates_per_train"] = updates if updates > 0 else keys["agent.train_every"]
    return keys


def atari_settings(observations: Space) -> dict[str, Any]:
    """The keys of `env` that make an Atari game play as `make_atari_env` and `VecFrameStack` make it, by dotted key.

    `observations` is the policy's space, which tells how many frames are stacked.
    """
    shape: tuple[int, ...] = observations.shape or ()
    history = {"history": shape[0]} if shape[1:] == FRAME_SHAPE else {}
    return history | {"atari.fire_each_life": True, "atari.max_in_colour": True}
