"""Preprocesses logged Atari screens as the emulator does for an agent: grayscale, resized and stacked."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from argmax.envs.encoding.observations import ATARI_SHAPE

SCREEN_SHAPE = (210, 160, 3)
LUMINANCE = np.array([0.2989, 0.5870, 0.1140], np.float32)  # ALE's weights for red, green and blue


def preprocess_screens(screens: np.ndarray, history: int) -> np.ndarray:
    """Turn one episode's RGB screens into stacks of grayscale frames, of shape (steps, history, 84, 84).

    The history before the first screen is black.
    """
    down, across = (_area_weights(old, new) for old, new in zip(SCREEN_SHAPE[:2], ATARI_SHAPE[1:], strict=True))
    frames = np.zeros((history - 1 + len(screens), *ATARI_SHAPE[1:]), np.uint8)
    for number, screen in enumerate(screens, history - 1):
        frames[number] = np.rint(down @ np.rint(screen @ LUMINANCE) @ across.T)
    return np.moveaxis(sliding_window_view(frames, history, axis=0), -1, 1)


def _area_weights(old: int, new: int) -> np.ndarray:
    """The (new, old) matrix that resizes one axis by area: how much of each new pixel each old pixel covers."""
    edges = np.arange(new + 1)[:, None] * old / new
    pixels = np.arange(old)
    overlaps = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return np.asarray(overlaps.clip(0) * new / old, np.float32)
