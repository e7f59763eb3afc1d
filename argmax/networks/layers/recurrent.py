"""A network's recurrent layer, `network.memory`: the cells, how one is built, and how it runs along a sequence."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from argmax.engine.chainer_loader import F, L, Link, Variable, chainer
from argmax.errors import ArgmaxError
from argmax.networks.settings import NetworkSettings
from argmax.networks.trials import registering_loose_parts, require_own_layers
from argmax.plugs import slots
from argmax.plugs.checks import trial
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import plug_name
from argmax.plugs.slots import is_custom

Restart = Callable[[int, Sequence[Variable]], Sequence[Variable]]
"""A function from a step's number and the recurrent state after it, to the state that the next step starts from."""
Unrolled = tuple[list[Variable], Sequence[Variable]]
"""A recurrent cell's output at each step of a sequence, and its state after the last step."""


class RecurrentCell(Protocol):
    """A link that takes one step of a recurrent layer. An episode starts from a state of zeros.

    If the link also has `project(x)`, that is applied to the input first, for all the steps of a sequence at once.
    """

    @property
    def state_sizes(self) -> Sequence[int]:
        """The width of each array in the cell's state."""

    def __call__(self, x: Variable, *state: Variable) -> Iterable[Variable]:
        """Take one step from the input `x` and the state's arrays, and give `(output, *next state)`."""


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
        """The input's share of the four gates, which can be computed for many steps at once."""
        return self.upward(x)

    def forward(self, x: Variable, cell: Variable, hidden: Variable) -> tuple[Variable, ...]:
        """Take one step from the projected input `x`, and give the output, the cell state and the hidden state."""
        input_gate, forget_gate, candidate, output_gate = F.split_axis(x + self.lateral(hidden), 4, axis=1)
        cell = F.sigmoid(forget_gate) * cell + F.sigmoid(input_gate) * F.tanh(candidate)
        hidden = F.sigmoid(output_gate) * F.tanh(cell)
        return hidden, cell, hidden


class GRU(chainer.Chain):
    """Gated recurrent units (Cho et al., 2014).

    The reset gate is applied after the state's matrix product, so that a step needs only one such product.
    """

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.state_sizes = (size,)
        bias = np.repeat(np.array([0, 1, 0], np.float32), size)
        with self.init_scope():
            self.upward = L.Linear(inputs, 3 * size, initial_bias=bias)
            self.lateral = L.Linear(size, 3 * size)

    def project(self, x: Variable) -> Variable:
        """The input's share of the gates and the candidate, which can be computed for many steps at once."""
        return self.upward(x)

    def forward(self, x: Variable, hidden: Variable) -> tuple[Variable, ...]:
        """Take one step from the projected input `x`, and give the new hidden state as both output and state."""
        from_input = F.split_axis(x, 3, axis=1)
        from_state = F.split_axis(self.lateral(hidden), 3, axis=1)
        reset_gate = F.sigmoid(from_input[0] + from_state[0])
        update_gate = F.sigmoid(from_input[1] + from_state[1])
        candidate = F.tanh(from_input[2] + reset_gate * from_state[2])
        hidden = candidate + update_gate * (hidden - candidate)
        return hidden, hidden


class RecurrentLayer(NamedTuple):
    """A recurrent cell, and the width of its output."""

    link: RecurrentCell
    outputs: int


BUILTIN_CELLS: dict[str, Callable[[int, int], RecurrentCell]] = {"lstm": LSTM, "gru": GRU}


def split_state(memory: RecurrentCell, state: Variable) -> Sequence[Variable]:
    """Split a (batch, state size) array, in which Argmax keeps a recurrent state, into the cell's separate arrays."""
    edges = list(itertools.accumulate(memory.state_sizes))[:-1]
    return F.split_axis(state, edges, axis=1) if edges else [state]


def unroll(memory: RecurrentCell, x: Variable, state: Sequence[Variable], restart: Restart | None = None) -> Unrolled:
    """Run a recurrent cell along a batch of sequences, and give each step's output and the last state.

    `x` has the first step of every sequence, then the second of each, and so on. Any `restart(step, state)` is called
    after each step, and gives the state to go on from.
    """
    x = memory.project(x) if hasattr(memory, "project") else x
    steps = len(x) // len(state[0])
    outputs = []
    for number, step in enumerate(F.split_axis(x, steps, axis=0) if steps > 1 else [x]):
        output, *state = memory(step, *state)
        outputs.append(output)
        if restart:
            state = restart(number, state)
    return outputs, state


def make_custom_cell(settings: NetworkSettings, plugs: PlugResolver) -> Link | None:
    """Make the user's link that `network.memory` names. None if the key is unset, or names a built-in cell."""
    if settings.memory and is_custom(plug_name(settings.memory)):
        link: Link = plugs.make(slots.MEMORY.key, settings.memory)
        return link
    return None


def build_recurrent_layer(
    settings: NetworkSettings, custom_cell: Link | None, inputs: int, check_size: Callable[..., None]
) -> RecurrentLayer | None:
    """The recurrent layer that `network.memory` asks for, on `inputs` features. None if it asks for none.

    Args:
        custom_cell: The result of `make_custom_cell`.
        check_size: Called as `check_size(widths, key=...)` before a built-in cell is made, to refuse too large a one.
    """
    if settings.memory is None:
        return None
    name = plug_name(settings.memory)
    if name not in BUILTIN_CELLS:
        return _checked_custom_layer(custom_cell, name, inputs)
    check_size([inputs + settings.memory_size, 3 * settings.memory_size], key="memory_size")
    return RecurrentLayer(BUILTIN_CELLS[name](inputs, settings.memory_size), settings.memory_size)


def _checked_custom_layer(link: Link | None, name: str, inputs: int) -> RecurrentLayer:
    """Run a user's recurrent cell for one step, to find its output's width and to refuse a mistake in it.

    The run also makes the parameters whose sizes were left open.
    """
    sizes = getattr(link, "state_sizes", None)
    has_sizes = isinstance(sizes, list | tuple) and sizes and all(isinstance(size, int) and size > 0 for size in sizes)
    if not (isinstance(link, chainer.Link) and has_sizes):
        raise ArgmaxError(
            f"network.memory: {name} should make a chainer.Link with state_sizes, the width of each array in its "
            "state, such as (64,). Its forward(x, *state) gives (output, *state)."
        )
    cell = cast(RecurrentCell, link)
    x, *state = (chainer.Variable(np.full((3, size), 0.5, np.float32)) for size in (inputs, *cell.state_sizes))
    with (
        registering_loose_parts(link),
        trial(slots.MEMORY.key, on=f"forward(x, *state), with x of shape {x.shape}"),
        chainer.using_config("train", False),
        chainer.force_backprop_mode(),
    ):
        x = link.project(x) if hasattr(link, "project") else x
        result: Any = link(x, *state)
        again = link(x, *state)
    shapes = [np.shape(part) for part in result] if isinstance(result, tuple | list) else []
    wanted = [part.shape for part in state]
    if shapes[1:] != wanted or shapes[0][:-1] != (len(x),):
        raise ArgmaxError(
            f"network.memory: for a batch of {len(x)}, {name} should give a tuple: its output as (batch, features), "
            f"and then its state, of the shapes {wanted}. It gave {shapes or 'one array'}."
        )
    if not np.array_equal(chainer.as_array(result[0]), chainer.as_array(again[0]), equal_nan=True):
        raise ArgmaxError(
            f"network.memory: {name} gives another output for the same input and state, so it keeps state on the link, "
            "which would mix episodes. Pass all of it through forward(x, *state), as with L.StatelessLSTM."
        )
    require_own_layers("network.memory", link, *result)
    return RecurrentLayer(cell, shapes[0][1])
