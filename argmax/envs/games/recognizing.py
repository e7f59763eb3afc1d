"""Tells PettingZoo's environments from others, with no need to import PettingZoo."""

from typing import Any

from argmax.envs.games.game import GameEnv
from argmax.envs.games.parallel import ParallelGame
from argmax.envs.games.turn_based import TurnBasedGame
from argmax.envs.wrappers.layers import class_names
from argmax.envs.wrappers.legacy_gym import modern_env


def is_pettingzoo(env: Any) -> bool:
    """Whether an environment has one of PettingZoo's two interfaces. A Gymnasium wrapper around one has not."""
    if not class_names(env).isdisjoint({"AECEnv", "ParallelEnv"}):
        return True
    return hasattr(env, "possible_agents") and callable(getattr(env, "action_space", None))


def as_game(env: Any) -> GameEnv:
    """A PettingZoo environment as a Gymnasium one."""
    is_turn_based = hasattr(env, "last") and "ParallelEnv" not in class_names(env)
    return TurnBasedGame(env) if is_turn_based else ParallelGame(env)


def as_gymnasium(env: Any) -> Any:
    """An environment of any interface that Argmax takes, with Gymnasium's."""
    return as_game(env) if is_pettingzoo(env) else modern_env(env)
