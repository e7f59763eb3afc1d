"""The settings that decide what a run's score measures. Two scores compare only if these are the same."""

from collections.abc import Mapping
from typing import Any

from argmax.config.layers import value_text
from argmax.config.schema import RunConfig
from argmax.envs.eval_settings import EnvChanges
from argmax.envs.registry import atari_game
from argmax.envs.settings import PROTOCOLS, AtariSettings
from argmax.envs.wrappers.layers import REWARD_SCALING_WRAPPERS
from argmax.settings.facts import CHANGES_RETURN
from argmax.settings.fields import is_within, keys_with
from argmax.storage.scores import MEAN_RETURN, Score

# The protocol only sets other keys. The other two change what the agent learns from or may do, and not the game.
_SAME_GAME = ("env.atari.protocol", "env.atari.life_loss_ends_backup", "env.atari.full_action_space")

Measure = dict[str, str]
"""The value, as text, of each dotted key that decides what a score measures."""


def measure_of(config: Mapping[str, Any], score: Score) -> Measure:
    """The settings that decide what `score` means in a run, as text by dotted key. `config` is flat, by dotted key.

    The environment that evaluations play in is given under the keys of `env`, with the changes of `eval.env` made.
    A game's `eval.opponent` is the one that it is played against, also where that is the default.
    """
    keys = keys_with(RunConfig, score.changed_by)
    found = {key: value for key, value in config.items() if is_within(key, keys)}
    if score is MEAN_RETURN:
        found = _evaluation_env(config) | {key: x for key, x in found.items() if not is_within(key, ["eval.env"])}
        if not found.get("eval.opponent") and (rivals := config.get("self_play.rivals")) is not None:
            found["eval.opponent"] = "random" if rivals else "self"
    return {key: value_text(value) for key, value in found.items() if value not in (None, [], {})}


def differing_keys(measures: list[Measure]) -> list[str]:
    """The dotted keys whose values differ between runs. Each of `measures` has the settings behind a run's score."""
    keys = dict.fromkeys(key for measure in measures for key in measure)
    return [key for key in keys if len({measure.get(key) for measure in measures}) > 1]


def atari_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `env.atari` in a flat config, if it has any. A key that is newer than the config has its default."""
    if "env.atari.protocol" not in config:
        return {}
    return {f"env.atari.{name}": config.get(f"env.atari.{name}", default) for name, default in AtariSettings()}


def _evaluation_env(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `env` that can change a return, with the values that they have during evaluation."""
    protocol = PROTOCOLS.get(str(config.get("eval.env.atari.protocol")), {})
    env: dict[str, Any] = dict(config) | atari_keys(config)
    env |= {f"env.atari.{name}": value for name, value in protocol.items()}
    env |= {
        key.removeprefix("eval."): value
        for key, value in config.items()
        if key.startswith("eval.env.") and (value is not None or key.startswith("eval.env.kwargs."))
    }
    if "env.atari.protocol" in env:  # a game has several ids
        env["env.id"] = atari_game(env["env.id"]) or env["env.id"]
    env["env.wrappers"] = [wrapper for wrapper in env.get("env.wrappers") or [] if may_change_returns(wrapper["name"])]
    sections = [f"env.{name}" for name in keys_with(EnvChanges, CHANGES_RETURN)]
    return {key: value for key, value in env.items() if is_within(key, sections) and key not in _SAME_GAME}


def may_change_returns(wrapper: str) -> bool:
    """False for Gymnasium's wrappers of observations, and for those whose scaling of rewards a score leaves out."""
    return ":" in wrapper or not (wrapper.endswith("Observation") or wrapper in REWARD_SCALING_WRAPPERS)
