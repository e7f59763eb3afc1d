"""`env.atari.max_in_colour`: the frames that Stable-Baselines3's AtariWrapper makes of a game's screens."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

FRAME_SHAPE = (84, 84)
_LUMA = np.array([9798, 19235, 3735], np.float32) / 2**15  # OpenCV's shares of red, green and blue, exact in float32


class ColourGames:
    """Stands in for ALE's vector environment, and makes the stacks of grey frames itself from whole colour screens.

    ALE turns two screens grey and then keeps the brighter of each pixel. Here it keeps the brighter of each colour,
    which differs wherever something has moved over a background of another hue.

    Args:
        make: Makes ALE's vector environment, given the other `options` and those for its screens.
    """

    def __init__(self, make: Callable[..., Any], game: str, history: int, **options: Any) -> None:
        height, width = _screen_shape(game)
        self._games = make(**options, grayscale=False, img_height=height, img_width=width, stack_num=1)
        self._stacks = np.zeros((self._games.num_envs, history, *FRAME_SHAPE), np.uint8)
        self.single_observation_space = spaces.Box(0, 255, self._stacks.shape[1:], np.uint8)
        self.single_action_space = self._games.single_action_space

    def reset(self, *, seed: np.ndarray, options: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset the games in the option `reset_mask`, and return the stacks of all."""
        screens, info = self._games.reset(seed=seed, options=options)
        self._restart(options["reset_mask"], screens)
        return self._stacks, info

    def send(self, actions: np.ndarray) -> None:
        """Start a step of all the games."""
        self._games.send(actions)

    def recv(self) -> tuple[Any, ...]:
        """Wait for the step, and return what ALE would. The stacks are valid until the next call."""
        screens, rewards, terminated, truncated, info = self._games.recv()
        is_over = terminated | truncated
        latest = np.where(is_over.reshape(-1, 1, 1, 1, 1), info["final_obs"], screens) if is_over.any() else screens
        self._stacks[:, :-1] = self._stacks[:, 1:]
        self._stacks[:, -1] = grey_frames(latest[:, 0])
        if is_over.any():
            info = info | {"final_obs": self._stacks.copy()}
            self._restart(is_over, screens)
        return self._stacks, rewards, terminated, truncated, info

    def close(self) -> None:
        """Close ALE's environment."""
        self._games.close()

    def _restart(self, games: np.ndarray, screens: np.ndarray) -> None:
        self._stacks[games] = 0
        self._stacks[games, -1] = grey_frames(screens[games, 0])


@functools.cache
def _screen_shape(game: str) -> tuple[int, ...]:
    from ale_py.env import AtariEnv

    with AtariEnv(game) as env:
        return tuple(env.ale.getScreenDims())


def grey_frames(screens: np.ndarray) -> np.ndarray:
    """A batch of colour screens as small grey frames, to the bit as OpenCV's `cvtColor` and `INTER_AREA` make them."""
    grey = np.floor(screens.astype(np.float32) @ _LUMA + np.float32(0.5))
    narrow = _shrink_rows(grey.swapaxes(1, 2), FRAME_SHAPE[1])
    return _shrink_rows(narrow.swapaxes(1, 2), FRAME_SHAPE[0]).round().astype(np.uint8)


def _shrink_rows(images: np.ndarray, size: int) -> np.ndarray:
    """Images with `size` rows, each the mean of those that it covers. They are added in order, which decides ties."""
    rows, shares = _coverage(images.shape[1], size)
    means = np.zeros((len(images), size, images.shape[2]), np.float32)
    for row, share in zip(rows, shares, strict=True):
        means += np.take(images, row, axis=1) * share[:, None]
    return means


@functools.cache
def _coverage(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """The first, second and later of the `old` rows that each of the `new` covers, and their shares of it."""
    starts = np.arange(new) * old  # in units of 1 / new of an old row
    rows = starts // new + np.arange(old // new + 2)[:, None]
    overlaps = np.minimum(starts + old, (rows + 1) * new) - np.maximum(starts, rows * new)
    is_used = (overlaps > 0).any(axis=1)
    return np.minimum(rows, old - 1)[is_used], (np.maximum(overlaps, 0) / old).astype(np.float32)[is_used]
