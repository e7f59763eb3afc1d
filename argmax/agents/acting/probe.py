"""Shows whether a loaded network is the function that was saved, by its Q-values for a few fixed inputs."""

import numpy as np
from gymnasium import spaces

from argmax.agents.acting.policy import Policy
from argmax.engine.chainer_loader import chainer
from argmax.engine.frontend.link_copies import copy_link
from argmax.engine.frontend.links import global_random, run_link
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.networks.layers.normalization import Normalizer, layer_of

SPREADS = (0.1, 0.5, 1.0, 1.0, 2.0, 10.0)  # of each fixed input's numbers
WIDE_ROWS = 6  # further inputs, which span the observation space
REACH = 1e3  # of those, where the space has no bound
LARGEST_BOUND = 1e4  # a larger one counts as none, since rounding would drown the comparison
TOLERANCE = 1e-3  # of a row's range of values. Another CPU's float32 differs by far less.
ROUNDING = 2e-5  # of a row's largest value, for rows whose values are all close together


def probe(policy: Policy) -> list[list[float]]:
    """The policy's Q-values on a few fixed, made-up inputs, to check later that a loaded network is the same.

    The result is empty if the network fails on those inputs, or gives other values at each call.

    A copy of the network runs in plain Chainer on the CPU. So the device, the engine and the precision do not matter,
    and a link that keeps count of its calls is not disturbed.
    """
    try:
        with policy.device:
            link = copy_link(policy.network).to_device("@numpy")
        inputs = _fixed_inputs(policy.observations.shape, policy.observations.dtype == np.uint8)
        if (normalizer := layer_of(link, Normalizer)) is not None:
            inputs = inputs * np.sqrt(normalizer.variance) + normalizer.mean
        inputs = np.concatenate([inputs, _wide_inputs(policy.observations)])
        found = []
        for seed in (0, 1):
            with global_random(np.random.PCG64(seed)), chainer.using_config("train", False), np.errstate(all="ignore"):
                found.append(policy.head.q(run_link(link, inputs.copy())).array.tolist())
    except Exception:  # a user's link may refuse made-up inputs in any way
        return []
    return found[0] if agree(*found) else []


def agree(saved: list[list[float]], found: list[list[float]]) -> bool:
    """Whether two networks' Q-values on the same fixed inputs, a row for each input, are the same but for rounding.

    Rows that were not finite do not count. One row may differ, since rounding can tip a comparison in the network.
    """
    if np.shape(saved) != np.shape(found):
        return False
    is_finite = np.isfinite(saved).all(axis=1)
    ours = np.array(saved)[is_finite]
    allowed = TOLERANCE * np.ptp(ours, axis=1) + ROUNDING * np.abs(ours).max(axis=1)
    is_close = np.abs(np.array(found)[is_finite] - ours).max(axis=1) <= allowed
    return int((~is_close).sum()) <= (len(ours) >= len(SPREADS))


def _fixed_inputs(shape: tuple[int, ...], is_bytes: bool) -> np.ndarray:
    """A few made-up observations of this shape, which are the same at every call, as one batch.

    Every other one is positive, for a link that takes logarithms or roots.
    """
    rows = len(SPREADS)
    numbers = np.random.RandomState(0).random_sample((rows, int(np.prod(shape))))  # NumPy never changes this stream
    if not is_bytes:
        numbers[::2] = 2 * numbers[::2] - 1
        numbers *= np.array(SPREADS)[:, None]
    return numbers.astype(np.float32).reshape(rows, *shape)


def _wide_inputs(observations: ObservationEncoding) -> np.ndarray:
    """Made-up observations that are the same at every call: the space's two bounds, and some points between them."""
    size = int(np.prod(observations.shape))
    box = spaces.flatten_space(observations.inner)
    assert isinstance(box, spaces.Box)
    low, high = (np.resize(bound.astype(np.float64), size) for bound in (box.low, box.high))
    low = np.where(np.abs(low) <= LARGEST_BOUND, low, -REACH)
    high = np.where(np.abs(high) <= LARGEST_BOUND, high, REACH)
    shares = np.random.RandomState(1).random_sample((WIDE_ROWS, size))
    shares[:2] = [[0], [1]]
    numbers: np.ndarray = (low + shares * (high - low)) * observations.scale
    return numbers.astype(np.float32).reshape(WIDE_ROWS, *observations.shape)
