"""Numerical gradients of a traced function.

The trace is replayed with one parameter perturbed. A value at which the function stops the gradient keeps its original
numbers, so stopping a gradient on purpose is no disagreement.
"""

from collections.abc import Mapping

import numpy as np

from argmax.engine.arrays import to_numpy
from argmax.engine.chainer_loader import chainer
from argmax.engine.frontend.trace import Node, Trace, Value
from argmax.engine.guards.user_code import is_user_code
from argmax.engine.plan.lowering import LOSS

STEP_SIZES = (1e-6, 1e-3)  # the small one steps over no kink, and the large one suits a node that rounds to float32
TOLERANCE = 0.02  # as a share of the gradient's norm


def numerical_disagreement(traced: Trace, gradients: Mapping[int, np.ndarray]) -> str | None:
    """Compare gradients with finite differences, and describe the first mismatch. None if they all agree.

    `gradients` are those of the sum of the trace's loss, by the `id` of each parameter. Each is tested along its own
    direction and along a random one.
    """
    values = _HostArrays()
    for node in traced.nodes:
        _apply(node, [values[value] for value in node.inputs], values, values)
    random = np.random.default_rng(0)
    floor = 1e-5 * max((float(np.linalg.norm(gradient)) for gradient in gradients.values()), default=0)
    for value in list(values):
        if value.parameter is None or id(value.parameter) not in gradients:
            continue
        gradient = gradients[id(value.parameter)]
        for direction in (gradient.astype(float), random.standard_normal(value.shape)):
            direction = direction / (np.linalg.norm(direction) or 1)
            analytic = float((gradient * direction).sum())
            allowed = TOLERANCE * float(np.linalg.norm(gradient)) + floor + 1e-7
            for size in STEP_SIZES:
                slope = _slope(traced, values, value, direction, size)
                if abs(slope - analytic) <= allowed:
                    break
            else:
                custom_nodes = [node.name for node in traced.nodes if is_user_code(type(node.function).__module__)]
                return (
                    f"its gradient differs from the numerical one: along one direction of a parameter "
                    f"'{value.parameter.name}' it is {analytic:.4g}, and should be {slope:.4g}"
                    + (f". Check the backward of {' and '.join(dict.fromkeys(custom_nodes))}" if custom_nodes else "")
                )
    return None


class _HostArrays(dict[Value, np.ndarray]):
    """The array of each value in a trace, on the host and with floats as float64. Inputs are fetched on first use."""

    def __missing__(self, value: Value) -> np.ndarray:
        assert value.source is not None  # a node's outputs are stored before they are read
        self[value] = _as_float64(to_numpy(value.source))
        return self[value]


def _slope(traced: Trace, original: _HostArrays, parameter: Value, direction: np.ndarray, size: float) -> float:
    """The central difference of the trace's summed loss, as `parameter` moves by `size` along `direction`.

    `original` has the unperturbed array of each value in the trace.
    """
    totals = []
    for step in (size, -size):
        moved = {parameter: np.asarray(original[parameter] + step * direction)}
        for node in traced.nodes:
            follows = [
                passes and value in moved for value, passes in zip(node.inputs, node.passes_gradient, strict=True)
            ]
            if any(follows):
                inputs = [(moved if on else original)[value] for value, on in zip(node.inputs, follows, strict=True)]
                _apply(node, inputs, original, moved)
        loss = traced.outputs[LOSS]
        totals.append(moved.get(loss, original[loss]).sum())
    return float(totals[0] - totals[1]) / (2 * size)


def _apply(node: Node, inputs: list[np.ndarray], held: _HostArrays, results: dict[Value, np.ndarray]) -> None:
    """Run one traced node on `inputs`, and store its outputs in `results`, with floats as float64.

    `held` supplies the arrays that the node's function keeps as attributes and does not take as inputs.
    """
    function = node.with_held_arrays([held[value].copy() for value in node.held])
    with chainer.using_config("type_check", False), chainer.using_config("train", node.train):
        applied = function.node if isinstance(function, chainer.Function) else function
        outputs = applied.apply([array.copy() for array in inputs])
    results.update((value, _as_float64(output.array)) for value, output in zip(node.outputs, outputs, strict=True))


def _as_float64(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64) if array.dtype.kind == "f" else array
