"""Matches what a Stable-Baselines3 network saw with what Argmax's network gets from the same environment.

A zip's space is that after `VecFrameStack` and `VecTransposeImage`, which are no part of a Gymnasium environment.
"""

import json
import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.converting.sb3.saved_model import SavedModel
from argmax.envs.encoding.observations import ObservationEncoding, is_pixels
from argmax.envs.encoding.parts import Part, parts_of
from argmax.envs.encoding.spaces import Space
from argmax.errors import ArgmaxError

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Input:
    """One part of an observation, as both libraries take it. An observation that is no Dict has one part.

    Attributes:
        part: Where it lies in Argmax's encoded observation. Its name is its key in a Dict, or else None.
        space: Its space in the zip.
        places: For each of its numbers in the encoded observation, the index in Stable-Baselines3's flattened part.
        their_scale: What Stable-Baselines3 multiplies it by.
    """

    part: Part
    space: Space
    places: np.ndarray
    their_scale: float

    @property
    def our_scale(self) -> float:
        """What Argmax multiplies it by."""
        return self.part.byte_scale or 1.0

    @property
    def places_in_shape(self) -> np.ndarray:
        """`places` in the shape in which a network takes this part by itself, with an image's channels first."""
        places = self.places.reshape(self.part.flattened_from)
        return (np.moveaxis(places, -1, -3) if self.part.channels_last else places).reshape(self.part.shape)


def match_inputs(model: SavedModel, given: Space | None, history: int | None) -> tuple[Space, list[Input]]:
    """The observation space of the converted policy, and its parts in order.

    Args:
        given: The environment's space, if it is known. Each part of it that is the zip's in another layout is taken.
        history: The environment's `env.history`, if it is known.
    """
    theirs = _by_key(model.observation_space)
    offered = {} if given is None else _by_key(given)
    ours = {key: _fitting(space, offered.get(key), model) for key, space in theirs.items()}
    space = ours[None] if None in ours else spaces.Dict(list(ours.items()))
    encoding = ObservationEncoding(space, history)
    scales_images = model.policy_argument("normalize_images", "True") not in ("False", "0", "None")
    inputs = []
    for part in parts_of(encoding):
        their_space = theirs[part.name]
        places = _places(their_space, ours[part.name].shape)
        assert places is not None
        if encoding.channels_last:
            places = np.moveaxis(places, -1, -3)
        scale = 1 / 255 if scales_images and _is_image(their_space) else 1.0
        inputs.append(Input(part, their_space, places.ravel(), scale))
    return space, inputs


def warn_of_history(model: SavedModel, space: Space, history: int | None) -> None:
    """Warn if `env.history` stands for `VecFrameStack`, which fills an episode's first stacks in another way."""
    ours = _by_key(space)
    is_restacked = any(ours[key].shape != part.shape for key, part in _by_key(model.observation_space).items())
    if history and history > 1 and is_restacked:
        logger.warning(
            "VecFrameStack starts an episode with zeros, and env.history repeats the first observation, so the first "
            "steps may get other actions. For the same ones, put this in its place: %s",
            _stacking_key(history),
        )


def _by_key(space: Space) -> dict[Any, Space]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}


def _is_image(space: Space) -> bool:
    """Whether Stable-Baselines3 takes a space for an image. Argmax also scales bytes that have another shape."""
    return is_pixels(space) and len(space.shape) == 3 and not space.low.any()


def _fitting(theirs: Space, given: Space | None, model: SavedModel) -> Space:
    """`given` if it has the numbers of `theirs`, and otherwise `theirs`. Refuses a frame of which that is a stack."""
    if not (isinstance(theirs, spaces.Box) and isinstance(given, spaces.Box)):
        return theirs
    if (theirs.dtype == np.uint8) != (given.dtype == np.uint8):
        return theirs
    if _places(theirs, given.shape) is not None:
        return given
    frames = math.prod(theirs.shape) // max(math.prod(given.shape), 1)
    if frames > 1 and _places(theirs, (frames, *given.shape)) is not None:
        raise ArgmaxError(
            f"the network in {model.path} takes the shape {theirs.shape}, which is {frames} times the environment's "
            f"{given.shape}. If it was trained under VecFrameStack, add this: {_stacking_key(frames)}"
        )
    return theirs


def _stacking_key(frames: int) -> str:
    wrapper = {"name": "FrameStackObservation", "kwargs": {"stack_size": frames, "padding_type": "zero"}}
    return "'env.wrappers=[{}]'".format(json.dumps(wrapper).replace('"', ""))


def _places(theirs: Space, shape: tuple[int, ...]) -> np.ndarray | None:
    """For each number of an observation of this `shape`, its index among the flattened numbers of `theirs`.

    None unless the two are the same but for the place of an image's channels, or of the frames in a stack.
    """
    if not isinstance(theirs, spaces.Box | spaces.MultiBinary):
        return np.arange(spaces.flatdim(theirs))  # both libraries make it one-hot
    places = np.arange(math.prod(theirs.shape)).reshape(theirs.shape)
    if shape == theirs.shape:
        return places
    if math.prod(shape) != places.size or not (shape and theirs.shape):
        return None
    frames, *frame = shape
    first, *after_first = theirs.shape
    if _is_image(theirs) and shape == (*after_first, first):
        return np.moveaxis(places, 0, -1)
    if _is_image(theirs) and frame[:-1] == after_first:
        return np.moveaxis(places.reshape(frames, -1, *after_first), 1, -1)
    if len(frame) != len(theirs.shape):
        return None
    if frame[1:] == after_first:
        return places.reshape(shape)
    if tuple(frame[:-1]) == theirs.shape[:-1]:
        return np.moveaxis(places.reshape(*frame[:-1], frames, -1), -2, 0)
    return None
