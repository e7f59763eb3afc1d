"""Finds out whether a game's players are rivals or a team, which PettingZoo does not say."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.envs.encoding.factored import encoding_for
from argmax.envs.encoding.observations import MASK
from argmax.envs.games.game import REWARDS, GameEnv, game_in
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import Blame

TRIAL_GAMES = 24
LONGEST_TRIAL = 200  # in moves
OPPOSED = -0.7  # a correlation between two players' returns that chance seldom gives in so many games


def has_rivals(layers: Sequence[Any]) -> bool:
    """Whether one player's gain tends to be another's loss, in the game that has these layers.

    The first call plays a few random games, which abandons any that is under way.
    """
    game = game_in(layers)
    if game.has_rivals is None:
        with streams_for_making(seed=0), Blame(lambda: "the game failed in a trial of random moves"):
            returns = np.array([_random_game(game, seed) for seed in range(TRIAL_GAMES)])
        game.has_rivals = are_opposed(returns, otherwise=not game.is_parallel)
    return game.has_rivals


def are_opposed(returns: np.ndarray, otherwise: bool) -> bool:
    """Whether returns, as (games, players), largely cancel in their sum, or are opposed for some two players.

    The result is `otherwise` if several players' returns do not vary, and so tell nothing.
    """
    if returns.shape[1] < 2 or not np.isfinite(returns).all():
        return False
    varying = returns[:, returns.std(axis=0) > 0]
    if varying.shape[1] < 2:
        return otherwise
    cancel = varying.sum(axis=1).var() < varying.var(axis=0).sum() / 2
    return bool(cancel or np.corrcoef(varying.T).min() < OPPOSED)


def _random_game(game: GameEnv, seed: int) -> np.ndarray:
    """Each player's return from the first moves of a game in which all choose at random."""
    random = np.random.default_rng(seed)
    encoding = encoding_for(game.action_space)
    returns = np.zeros(len(game.players))
    observation, info = game.reset(seed=seed)
    for _ in range(LONGEST_TRIAL):
        mask = observation.get(MASK, info.get(MASK))
        legal = np.ones(encoding.count, bool) if mask is None else encoding.encode_masks([mask])[0]
        dimensions = np.split(legal, np.cumsum(encoding.sizes)[:-1])
        if not all(part.any() for part in dimensions):  # which training reports, if it obeys the masks
            break
        action = np.reshape([random.choice(np.flatnonzero(part)) for part in dimensions], encoding.shape)
        observation, _, terminated, truncated, info = game.step(encoding.to_user_action(action))
        returns += info[REWARDS]
        if terminated or truncated:
            break
    return returns
