"""Makes up observations within a space's bounds, on which a network can be tried."""

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.observations import ObservationEncoding, is_pixels
from argmax.envs.encoding.spaces import leaves

LARGEST_BOUND = 1e4  # a Box's larger bound counts as none, for made-up observations
REACH = 3.0  # of those observations, where there is no bound


def made_up_observations(encoding: ObservationEncoding, count: int) -> np.ndarray:
    """A batch of observations of the space as a network takes them, which is the same at every call."""
    random = np.random.default_rng(count)
    columns = []
    for _, space in leaves(encoding.inner):
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            columns += [random.integers(size, size=(count, 1)) == np.arange(size) for size in sizes]
            continue
        low, high = (np.ravel(getattr(space, *bound)).astype(float) for bound in (("low", 0), ("high", 1)))
        low = np.where(low > -LARGEST_BOUND, low, np.maximum(low, np.minimum(high, REACH) - 2 * REACH))
        high = np.where(high < LARGEST_BOUND, high, np.minimum(high, low + 2 * REACH))
        shares = random.random((count, spaces.flatdim(space)))
        values = low + shares * (high - low) if space.dtype.kind == "f" else np.floor(low + shares * (high - low + 1))
        columns.append(values * (1 / 255 if is_pixels(space) else 1))
    return np.hstack(columns).astype(np.float32).reshape(count, *encoding.shape)
