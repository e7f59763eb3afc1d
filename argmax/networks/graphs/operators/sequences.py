"""The operators for sequences within one observation: attention, and recurrent layers that start afresh each time."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import F, Variable
from argmax.networks.graphs.operators.layers import dropout, linear, matmul
from argmax.networks.graphs.operators.tensors import detach, positions, require, stepwise, where

State = list[Variable]
"""A recurrent layer's state. The first of its (batch, size) arrays is also the layer's output."""


def _attention(
    query: Variable,
    key: Variable,
    value: Variable,
    attn_mask: Variable | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Variable:
    """Scaled dot-product attention. The mask is added to the scores, and a query that it shuts out wholly gives 0."""
    require(not enable_gqa, "enable_gqa")
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = matmul(query * scale, F.swapaxes(key, key.ndim - 2, key.ndim - 1))
    last = scores.ndim - 1
    if is_causal:
        scores = where(stepwise(np.greater, positions(scores, -1), positions(scores, -2)), -math.inf, scores)
    if attn_mask is None:
        weights = F.softmax(scores, axis=last)
    else:
        best = F.max(detach(attn_mask), axis=attn_mask.ndim - 1, keepdims=True)
        is_open = stepwise(np.greater, best, -math.inf)
        weights = F.softmax(scores + where(is_open, attn_mask, 0.0), axis=last) * is_open
    return matmul(dropout(weights, dropout_p, train=True), value)


def _lstm_step(of_input: Variable, of_state: Variable, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = F.split_axis(of_input + of_state, 4, 1)
    cell = F.sigmoid(forget_gate) * state[1] + F.sigmoid(input_gate) * F.tanh(candidate)
    return [F.sigmoid(output_gate) * F.tanh(cell), cell]


def _gru_step(of_input: Variable, of_state: Variable, state: State) -> State:
    reset, update, candidate = F.split_axis(of_input, 3, 1)
    old_reset, old_update, old_candidate = F.split_axis(of_state, 3, 1)
    new = F.tanh(candidate + F.sigmoid(reset + old_reset) * old_candidate)
    return [new + F.sigmoid(update + old_update) * (state[0] - new)]


def _recurrent(
    step: Callable[[Variable, Variable, State], State],
    x: Variable,
    first: Variable | State,
    parameters: Sequence[Variable],
    has_biases: bool,
    layers: int,
    dropout_p: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Variable]:
    """Run recurrent layers along sequences, and give their output at each step and then their last states.

    `step` takes the products of a layer's weights with its input and with its state, and that state, to the next state.
    """
    firsts = [first] if isinstance(first, Variable) else first
    directions = 1 + bidirectional
    count = 4 if has_biases else 2  # of parameters for each layer and direction
    require(len(parameters) == count * layers * directions, "proj_size")
    x = F.swapaxes(x, 0, 1) if batch_first else x
    lasts = []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            at = layer * directions + direction
            for_input, for_state = (parameters[at * count + side : (at + 1) * count : 2] for side in (0, 1))
            state = [part[at] for part in firsts]
            steps = []
            order = -1 if direction else 1
            for of_input in F.split_axis(F.reshape(linear(x, *for_input), (-1, len(for_input[0]))), len(x), 0)[::order]:
                state = step(of_input, linear(state[0], *for_state), state)
                steps.append(state[0])
            outputs.append(F.stack(steps[::order]))
            lasts.append(state)
        x = dropout(F.concat(outputs, axis=2), dropout_p, train and layer < layers - 1)
    return [F.swapaxes(x, 0, 1) if batch_first else x, *(F.stack(parts) for parts in zip(*lasts, strict=True))]


OPERATORS: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _attention,
    "lstm": functools.partial(_recurrent, _lstm_step),
    "gru": functools.partial(_recurrent, _gru_step),
}
