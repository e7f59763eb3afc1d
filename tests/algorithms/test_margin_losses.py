"""The public `large_margin_loss`: its values and gradients worked by hand, and its errors for wrong arguments."""

import numpy as np
import pytest

from argmax import ArgmaxError, F, chainer
from argmax.agents.losses import large_margin_loss
from argmax.engine.arrays import to_numpy
from argmax.engine.device_selection import choose_device


def test_value_weights_and_gradient(device):
    xp = choose_device(device).xp
    q = chainer.Variable(xp.asarray(np.array([[1, 0.5], [1, 0.1], [1, 0.5], [1, 0.5]], np.float32)))
    actions = xp.asarray(np.array([0, 0, 1, 1], np.int32))
    assert to_numpy(large_margin_loss(q, actions).array) == pytest.approx([0.3, 0, 1.3, 1.3])
    loss = large_margin_loss(q, actions, 0.8, xp.asarray(np.array([1, 1, 2, 0], np.float32)))
    assert to_numpy(loss.array) == pytest.approx([0.3, 0, 2.6, 0])
    F.sum(loss).backward()
    assert to_numpy(q.grad).tolist() == [[-1, 1], [0, 0], [2, -2], [0, 0]]


def test_lists_tables_and_kinds():
    assert large_margin_loss([[1, 0.5]], [1], [[0, 9], [0.25, 0]], kind="squared").array == pytest.approx([0.75**2])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1.0, 2.0], [0]), "batch, actions"),
        (([[1.0, 2.0]], [2]), "from 0 to 1"),
        (([[1.0, 2.0]], [0.5]), "integers"),
        (([[1.0, 2.0]], [0], [1, 2]), "2×2"),
        (([[1.0, 2.0]], [0], 0.8, [1, 2]), "weights"),
    ],
)
def test_mistakes(arguments, cause):
    with pytest.raises(ArgmaxError, match=cause):
        large_margin_loss(*arguments)
