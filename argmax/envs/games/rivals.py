"""Finds out whether a game's players are rivals or a team, which PettingZoo does not say."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.envs.games.game import REWARDS, GameEnv, game_in
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import ArgmaxError, Blame

TRIAL_GAMES = 24  # at a time
MOST_TRIAL_GAMES = 240
LONGEST_TRIAL = 200  # in moves
OPPOSED = 4  # a correlation this many standard errors below 0 is seldom chance. In 24 games, that is -0.7
IN_DOUBT = 1  # one that is this many below 0 calls for more games


def has_rivals(layers: Sequence[Any]) -> bool:
    """Whether one player's gain tends to be another's loss, in the game that has these layers.

    The first call plays a few random games, which abandons any that is under way.
    """
    game = game_in(layers)
    if game.has_rivals is None:
        with streams_for_making(seed=0), Blame(lambda: "the game failed in a trial of random moves"):
            returns = _trial_returns(game)
        game.has_rivals = are_opposed(returns, otherwise=not game.is_parallel)
    return game.has_rivals


def are_opposed(returns: np.ndarray, otherwise: bool) -> bool:
    """Whether returns, as (games, players), largely cancel in their sum, or are opposed for some two players.

    The result is `otherwise` if several players' returns do not vary, and so tell nothing.
    """
    if returns.shape[1] < 2 or not np.isfinite(returns).all():
        return False
    varying = _varying(returns)
    if varying.shape[1] < 2:
        return otherwise
    cancel = varying.sum(axis=1).var() < varying.var(axis=0).sum() / 2
    return bool(cancel or _opposition(returns) > OPPOSED)


def random_move(game: GameEnv, random: np.random.Generator) -> Any:
    """One of the legal moves of the player whose turn it is, drawn evenly, in the game's own form."""
    encoding = game.action_encoding
    dimensions = [np.flatnonzero(part) for part in np.split(game.legal_moves(), np.cumsum(encoding.sizes)[:-1])]
    if not all(map(len, dimensions)):
        raise ArgmaxError(f"it is the turn of {game.players[game.turn.player]}, whose action mask allows no action.")
    choices: Any = np.reshape([legal[random.integers(len(legal))] for legal in dimensions], encoding.shape)
    return encoding.to_user_action(choices)


def _trial_returns(game: GameEnv) -> np.ndarray:
    """The returns of random games, as (games, players). More are played while an opposition may be only chance."""
    returns = np.zeros((0, len(game.players)))
    for first in range(0, MOST_TRIAL_GAMES, TRIAL_GAMES):
        returns = np.vstack([returns, *(_random_game(game, first + n) for n in range(TRIAL_GAMES))])
        if are_opposed(returns, otherwise=False) or _opposition(returns) < IN_DOUBT:
            break
    return returns


def _opposition(returns: np.ndarray) -> float:
    """How many standard errors below 0 the lowest correlation of two players' returns is, by Fisher's z."""
    varying = _varying(returns)
    if varying.shape[1] < 2:
        return 0.0
    lowest = np.corrcoef(varying.T).min().clip(-0.999, 0.999)
    return float(-np.arctanh(lowest) * np.sqrt(len(returns) - 3))


def _varying(returns: np.ndarray) -> np.ndarray:
    """The columns of the players whose returns are finite, and differ from game to game."""
    finite = returns[:, np.isfinite(returns).all(axis=0)]
    return finite[:, finite.std(axis=0) > 0]


def _random_game(game: GameEnv, seed: int) -> np.ndarray:
    """Each player's return from the first moves of a game in which all choose at random."""
    random = np.random.default_rng(seed)
    returns = np.zeros(len(game.players))
    game.reset(seed=seed)
    for _ in range(LONGEST_TRIAL):
        returns += game.step(random_move(game, random))[-1][REWARDS]
        if game.view is None:
            return returns
    returns += game.pending_rewards()
    return returns
