"""A rollout: the steps since the last round of learning, their λ-returns, and the order in which updates take them."""

from dataclasses import dataclass

import numpy as np

from argmax.replay.storage.side_tables import Shapes, SideTables


@dataclass(frozen=True)
class RolloutShape:
    size: int  # steps
    epochs: int
    minibatches: int
    sequence_length: int  # 1 with no memory
    state_size: int

    @property
    def shapes(self) -> Shapes:
        """Of the side tables. `course` has the rows of each update, and the others have a row for each step."""
        shapes = {
            "course": ((self.epochs * self.minibatches, self.size // self.minibatches), np.int32),
            "returns": ((self.size,), np.float32),
        }
        memory = {"states": ((self.size, self.state_size), np.float32), "restarts": ((self.size,), np.float32)}
        return {**shapes, **memory} if self.state_size else shapes


def lambda_returns(table: np.ndarray, next_values: np.ndarray, gamma: float, trace_decay: float) -> np.ndarray:
    """Peng's Q(λ), for a replay's table in which each step comes before the one that follows it.

    A step that none follows, at a truncation or at the rollout's end, takes its next observation's value alone.
    """
    rewards, continues, following = (table[name].tolist() for name in ("reward", "continues", "following"))
    returns = next_values.tolist()
    for row in reversed(range(len(table))):
        future = returns[row]
        if following[row] >= 0:
            future += trace_decay * (returns[following[row]] - future)
        returns[row] = rewards[row] + gamma * continues[row] * future
    return np.array(returns, np.float32)


def set_course(shape: RolloutShape, following: np.ndarray, side: SideTables, random: np.random.Generator) -> None:
    """Have each epoch take every step once, in a new order. With a memory, it is sequences that are shuffled."""
    rows = np.arange(shape.size)
    if shape.state_size:
        rows = _episode_by_episode(following)
        restarts = np.ones(shape.size, np.float32)
        restarts[rows[1:]] = following[rows[:-1]] != rows[1:]
        side.write_all("restarts", restarts)
    sequences = rows.reshape(-1, shape.sequence_length)
    epochs = np.stack([random.permutation(sequences) for _ in range(shape.epochs)])
    updates = epochs.reshape(shape.epochs * shape.minibatches, -1, shape.sequence_length)
    side.write_all("course", updates.transpose(0, 2, 1).reshape(len(updates), -1))


def _episode_by_episode(following: np.ndarray) -> np.ndarray:
    """All the rows, with each directly before the one that follows it."""
    firsts = np.arange(len(following))  # of each row's episode
    for row, next_row in enumerate(following.tolist()):
        if next_row >= 0:
            firsts[next_row] = firsts[row]
    return np.argsort(firsts, kind="stable")
