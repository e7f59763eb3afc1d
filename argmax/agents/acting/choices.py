"""`Choices`: what an explorer's routine works on."""

from dataclasses import dataclass

from argmax.agents.acting.random_feed import RandomFeed
from argmax.engine.arrays import Array

NO_ACTION = -1


@dataclass(frozen=True)
class Choices:
    """The device's arrays in which an action is chosen for each environment. Its methods are for routines.

    Factored actions have a row for each dimension of each environment.

    Attributes:
        q: (environments, actions). It is float32, and finite.
        is_legal: (environments, actions). Each row allows some action.
        level: One number: ε, or the temperature.
        actions: The chosen actions. The explorer finds the best legal ones there.
    """

    q: Array
    is_legal: Array
    level: Array
    random: RandomFeed
    actions: Array

    def count_legal(self, row: int, but: int) -> int:
        """How many actions are legal, other than the action `but`."""
        count = 0
        for action in range(self.q.shape[1]):
            count += self.is_legal[row, action] and action != but
        return count

    def choose_at_random(self, row: int, but: int) -> None:
        """Choose uniformly among the legal actions other than `but`, of which there must be one."""
        left = self.random.integer(self.count_legal(row, but))
        for action in range(self.q.shape[1]):
            if self.is_legal[row, action] and action != but:
                if left == 0:
                    self.actions[row] = action
                left -= 1

    def choose_next_best(self, row: int, after: int) -> None:
        """Choose the legal action that follows `after` in order of value. After `NO_ACTION` comes the best.

        Of actions with one value, the lower number comes first.
        """
        ceiling = self.q[row, max(after, 0)]
        best = NO_ACTION
        highest = 0.0
        for action in range(self.q.shape[1]):
            value = self.q[row, action]
            is_after = after == NO_ACTION or value < ceiling or (value == ceiling and action > after)
            if self.is_legal[row, action] and is_after and (best == NO_ACTION or value > highest):
                best = action
                highest = value
        self.actions[row] = best
