"""Elo ratings, on which a lead of 400 points means odds of 10 to 1."""

from collections.abc import Sequence

POINTS_FOR_TENFOLD_ODDS = 400
WIDEST_GAP = 4000  # between a rating and its opponents', which no number of games that can be played could exceed
HALVINGS = 40


def elo_rating(results: Sequence[tuple[float, Sequence[float]]]) -> float:
    """The rating at which a player's expected points equal those that it got.

    `results` has each opponent's rating, with the player's points in each of their games: 1, 0.5 or 0. One draw with
    the strongest opponent is added, or a player who won every game would have no finite rating.
    """
    ratings = [rating for rating, _ in results]
    games = [*results, (max(ratings), [0.5])]
    points = sum(sum(got) for _, got in games)
    low = min(ratings) - WIDEST_GAP
    high = max(ratings) + WIDEST_GAP
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        expected = sum(len(got) / (1 + 10 ** ((rating - middle) / POINTS_FOR_TENFOLD_ODDS)) for rating, got in games)
        if expected < points:
            low = middle
        else:
            high = middle
    return round((low + high) / 2, 1)
