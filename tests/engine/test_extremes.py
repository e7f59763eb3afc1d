"""Each elementwise function and its gradient, in relative terms, from the tiniest values to infinity and NaN."""

import numpy as np
import pytest

from argmax import F, chainer
from argmax.engine.arrays import to_numpy
from argmax.engine.device_selection import choose_device
from argmax.engine.frontend.trace import trace
from argmax.engine.plan.lowering import lower

SIZES = np.concatenate([np.logspace(-30, 30, 61), np.geomspace(1e-3, 80, 150), [0, np.inf, np.nan]])
X = np.concatenate([SIZES, -SIZES]).astype(np.float32)
TINY = 1e-37  # the CPU's kernels take smaller numbers for 0
CHOOSE_BETWEEN_ZEROS = ("relu", "maximum", "huber")  # which of 0 and -0 is the maximum is left open, by NumPy too


def paired(x):
    return F.stack([x, x * 0.5], axis=1)


FUNCTIONS = {
    **{
        name: getattr(F, name)
        for name in ("exp", "expm1", "log", "log1p", "erf", "sqrt", "rsqrt", "sin", "cos", "square")
    },
    **{name: getattr(F, name) for name in ("relu", "leaky_relu", "elu", "selu", "softplus", "sigmoid", "tanh")},
    **{name: lambda x, name=name: getattr(F, name)(x) for name in ("absolute", "sign", "floor", "ceil")},
    **{f"power {power}": lambda x, power=power: x**power for power in (0, 1, 3, 0.5, -1.5)},
    "2 ** x": lambda x: 2**x,
    "1 / x": lambda x: 1 / x,
    "sharp softplus": lambda x: F.softplus(x, 4.0),
    "clip": lambda x: F.clip(x, -1.0, 2.0),
    "maximum": lambda x: F.maximum(x, -x),
    "huber": lambda x: F.huber_loss(x, x.xp.zeros(x.shape, x.dtype), 1.0, reduce="no"),
    "softmax": lambda x: F.softmax(paired(x))[:, 0],
    "log_softmax": lambda x: F.log_softmax(paired(x))[:, 0],
    "logsumexp": lambda x: F.logsumexp(paired(x), 1),
}
# Even in float64, Chainer's own formulas for these, or for their gradients, round small results to 0.
EXACT = {
    "expm1": lambda x: F.exp(x) - 1,
    "sigmoid": lambda x: 1 / (1 + F.exp(-x)),
    "softplus": lambda x: F.log1p(F.exp(x)),
    "sharp softplus": lambda x: F.log1p(F.exp(4 * x)) / 4,
}


def eager(function, dtype):
    x = chainer.Variable(X.astype(dtype))
    y = function(x)
    y.grad = np.ones_like(y.array)
    y.backward()
    return [array.astype(np.float32) for array in (y.array, np.zeros_like(X) if x.grad is None else x.grad)]


def compiled(function, device):
    x = chainer.Parameter(device.xp.asarray(X))
    found = [device.zeros(X.shape), device.zeros(X.shape)]
    plan = lower(trace(lambda: {"loss": function(x)}, [x]), {"loss": found[0]}, lambda parameter: found[1])
    assert not plan.foreign
    device.load(plan.operations)()
    return [to_numpy(array) for array in found]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_agrees_with_chainer_or_is_nearer_the_truth(name, device):
    function = FUNCTIONS[name]
    device = choose_device(device)
    with device, np.errstate(all="ignore"):
        results = compiled(function, device)
        references = zip(eager(function, np.float32), eager(EXACT.get(name, function), np.float64), strict=True)
        # These gradients are differences of numbers near 1, in Chainer too.
        floors = (TINY, np.where("softmax" in name or (name == "sigmoid" and X > 0), 2e-7, TINY))
        for found, (single, double), floor in zip(results, references, floors, strict=True):
            is_same = np.isclose(found, single, rtol=1e-5, atol=floor, equal_nan=True)
            is_as_near = abs(found - double) <= 2 * abs(single - double)
            wrong = ~(is_same | is_as_near | np.isclose(found, double, rtol=1e-5, atol=floor))
            assert not wrong.any(), np.stack([X, found, single, double], 1)[wrong][:6]
        is_zero = (X == 0) & (results[0] == 0) & (name not in CHOOSE_BETWEEN_ZEROS)
        assert np.signbit(results[0][is_zero]).tolist() == np.signbit(eager(function, np.float32)[0][is_zero]).tolist()
