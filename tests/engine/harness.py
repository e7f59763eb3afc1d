"""Runs a Chainer function forward and backward, in either engine and on either device."""

import numpy as np

from argmax import F, chainer
from argmax.engine.arrays import to_numpy
from argmax.engine.engine import Engine
from argmax.engine.frontend.functions import SeededDropout
from argmax.engine.frontend.links import get_weights
from argmax.engine.guards.guard import Guard
from argmax.engine.optimizers.optimizer import Optimizer
from argmax.engine.optimizers.settings import OptimizerSettings
from argmax.engine.programs import Program

# With a rate of 1, this optimizer's moments are the negated gradient. The weights are put back after each step.
GRADIENT_KEEPER = OptimizerSettings(name="sgd", max_grad_norm=None)


def differentiated(function, arrays, kind, device, link, limit=2):
    """The outputs of `function(*arrays)`, the gradient of a random sum of them by the link's parameters, and its state.

    It is the second of two calls, so that anything left over from the first would show.
    """
    link.cleargrads()
    link.to_device(device.chainer_name)
    optimizer = Optimizer({"": link}, GRADIENT_KEEPER, lambda update: 1.0, device, flatten=kind != "eager")
    inputs = {f"x{number}": device.xp.asarray(array) for number, array in enumerate(arrays)}

    def program(count, **variables):
        with SeededDropout(0, count):
            results = function(*variables.values())
        results = {f"output {n}": y for n, y in enumerate(results if isinstance(results, tuple | list) else [results])}
        terms = [
            F.sum(y * y.xp.asarray(np.random.default_rng(n).standard_normal(y.shape, np.float32)))
            for n, y in enumerate(results.values())
            if y.dtype.kind == "f"
        ]
        return {"loss": sum(terms), **results}

    limits = {name: limit for name, array in inputs.items() if array.dtype.kind == "i"} | {"count": 100}
    guard = Guard(lambda: [link, function])
    step = Engine(kind, device, 0).compile(
        Program(program, inputs | {"count": optimizer.updates}, [guard], optimizer, limits)
    )
    weights = [parameter.array.copy() for parameter in optimizer.parameters]
    for _ in range(2):
        for array in inputs.values():
            array[...] = array[::-1].copy()
        outputs = {name: to_numpy(array) for name, array in step().items() if name.startswith("output")}
        for parameter, values in zip(optimizer.parameters, weights, strict=True):
            parameter.array[...] = values
    gradients = {f"gradient {path}": -moments for path, moments in optimizer.get_state()["moments"].items()}
    return outputs | gradients | get_weights(link)


def with_held_arrays(*arrays):
    """A link whose parameters are copies of these arrays, and those parameters."""
    link = chainer.Link()
    with link.init_scope():
        for number, array in enumerate(arrays):
            setattr(link, f"p{number}", chainer.Parameter(array.copy()))
    return link, [getattr(link, f"p{number}") for number in range(len(arrays))]


def assert_close(found, expected, tolerance=2e-5):
    """To within a share of each array's largest element."""
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        assert found[key].dtype == values.dtype, key
        scale = np.abs(values.astype(float)).max()
        np.testing.assert_allclose(found[key], values, rtol=0, atol=tolerance * scale + 1e-6, err_msg=key)
