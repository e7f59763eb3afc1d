"""Makes the counter-based random numbers of `random_streams.py` within compiled code."""

import math

import numpy as np

from argmax.engine.plan.formulas import Formula, Term, splitmix
from argmax.engine.plan.views import Shape, View


def stream_formula(seed: int, draws: Term, shape: Shape) -> Formula:
    """The formula of an array of uniform random numbers in [0, 1), from the sequence that `seed` selects.

    `draws` counts the earlier arrays of this shape that were drawn from that sequence.
    """
    size = math.prod(shape)
    # The seed is an operand and no constant of the formula, so that all seeds share one kernel.
    seed_halves = View.constant(np.array(divmod(seed, 2**32), np.float64))
    offsets = View.constant(np.arange(size, dtype=np.float64).reshape(shape))
    return splitmix(draws * size + offsets, seed_halves[0], seed_halves[1])
