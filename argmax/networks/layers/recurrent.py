"""Recurrent layers, and running one along a sequence.

A memory is a link with `state_sizes`, the width of each array in its state, and with `forward(x, *state)`, which gives
`(output, *state)`. An episode starts from zeros. If it has `project(x)`, that is applied first, to all steps at once.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from argmax.engine.chainer_loader import F, L, Link, Variable, chainer

Restart = Callable[[int, Sequence[Variable]], Sequence[Variable]]
"""Takes a step's number and the state after it, and gives the state that the next step starts from."""


class LSTM(chainer.Chain):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997). Its forget gates start mostly open."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.state_sizes = (size, size)
        bias = np.repeat(np.array([0, 1, 0, 0], np.float32), size)
        with self.init_scope():
            self.upward = L.Linear(inputs, 4 * size, initial_bias=bias)
            self.lateral = L.Linear(size, 4 * size, nobias=True)

    def project(self, x: Variable) -> Variable:
        return self.upward(x)

    def forward(self, x: Variable, cell: Variable, hidden: Variable) -> tuple[Variable, ...]:
        admit, keep, candidate, reveal = F.split_axis(x + self.lateral(hidden), 4, axis=1)
        cell = F.sigmoid(keep) * cell + F.sigmoid(admit) * F.tanh(candidate)
        hidden = F.sigmoid(reveal) * F.tanh(cell)
        return hidden, cell, hidden


class GRU(chainer.Chain):
    """Gated recurrent units (Cho et al., 2014), with the reset gate after the product, so that a step has only one."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.state_sizes = (size,)
        bias = np.repeat(np.array([0, 1, 0], np.float32), size)
        with self.init_scope():
            self.upward = L.Linear(inputs, 3 * size, initial_bias=bias)
            self.lateral = L.Linear(size, 3 * size)

    def project(self, x: Variable) -> Variable:
        return self.upward(x)

    def forward(self, x: Variable, hidden: Variable) -> tuple[Variable, ...]:
        new, old = F.split_axis(x, 3, axis=1), F.split_axis(self.lateral(hidden), 3, axis=1)
        reset, keep = F.sigmoid(new[0] + old[0]), F.sigmoid(new[1] + old[1])
        candidate = F.tanh(new[2] + reset * old[2])
        hidden = candidate + keep * (hidden - candidate)
        return hidden, hidden


class RecurrentLayer(NamedTuple):
    """A recurrent link, and the width of its output."""

    link: Link
    outputs: int


MEMORIES = {"lstm": LSTM, "gru": GRU}


def split_state(memory: Link, state: Variable) -> Sequence[Variable]:
    """The memory's own arrays, from the (batch, all of its sizes) in which the rest of Argmax keeps them."""
    edges = list(itertools.accumulate(memory.state_sizes))[:-1]
    return F.split_axis(state, edges, axis=1) if edges else [state]


def unroll(
    memory: Link, x: Variable, state: Sequence[Variable], restart: Restart | None = None
) -> tuple[list[Variable], Sequence[Variable]]:
    """Each step's output, and the last state. `x` has the first step's rows, then the second's, and so on."""
    x = memory.project(x) if hasattr(memory, "project") else x
    steps, outputs = len(x) // len(state[0]), []
    for number, step in enumerate(F.split_axis(x, steps, axis=0) if steps > 1 else [x]):
        output, *state = memory(step, *state)
        outputs.append(output)
        if restart:
            state = restart(number, state)
    return outputs, state
