"""`BoardTorso`: a torso for board games, which judges every square and every line with the same weights."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

from argmax.engine.chainer_loader import F, L, Variable, chainer
from argmax.envs.encoding.parts import Part
from argmax.networks.layers.dict_torsos import extract_input
from argmax.networks.layers.torsos import HE

WINDOW = 5  # a square's first features see this many rows and columns around it
LINE = 4  # the squares in a line, or fewer on a board that is too small for that
DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))  # of the lines, as steps in the row and in the column
CHANNELS = 16  # of a window and of a line, at a `network.width` of 1
SUMMED = chainer.initializers.HeNormal(0.2)  # small, for a layer whose inputs or outputs are added up over lines


def _total(terms: Iterable[Variable]) -> Variable:
    return functools.reduce(operator.add, terms)


def through_lines(squares: Variable) -> Variable:
    """Add up each straight line of squares, apply a ReLU, and give each square the sum of the lines that it is in.

    The input and the result are (batch, rows, columns, channels). Lines run along rows, columns and both diagonals.
    """
    _, rows, columns, _ = squares.shape
    length = min(LINE, rows, columns)
    spread = []
    for down, right in DIRECTIONS:
        # A line fits in this many rows and columns of places. Each corner is where those have one of their squares.
        height = rows - (length - 1) * down
        width = columns - (length - 1) * abs(right)
        corners = [(at * down, at * right if right >= 0 else length - 1 - at) for at in range(length)]
        lines = F.relu(_total(squares[:, top : top + height, left : left + width] for top, left in corners))
        for top, left in corners:
            margins = ((0, 0), (top, rows - top - height), (left, columns - left - width), (0, 0))
            spread.append(F.pad(lines, margins, "constant"))
    return _total(spread)


class BoardTorso(chainer.Chain):
    """Gives features for each place on a board: each column if `by_column`, and otherwise each square, row by row.

    A fully connected layer has to learn a threat anew wherever it lies. Here, all that is learned about one square or
    line holds for the others, which takes far fewer games. A place's features come from the squares around it, from the
    lines through it, from a summary of the whole board, and from the observation's other parts.

    Attributes:
        places: How many places there are.
        features: How many numbers it gives for one observation, of all the places together.
    """

    def __init__(self, board: Part, others: Sequence[Part], channels: int, by_column: bool) -> None:
        super().__init__()
        planes, rows, columns = board.shape
        outputs = 4 * channels if by_column else channels
        self.board = board
        self.others = others
        self.by_column = by_column
        self.places = columns * (1 if by_column else rows)
        self.features = outputs * self.places
        with self.init_scope():
            gentle = chainer.initializers.HeNormal(0.5)
            self.window = L.Convolution2D(planes, channels, ksize=WINDOW, pad=WINDOW // 2, initialW=gentle)
            # Padding looks like empty squares, so this is how a square knows of the edges.
            self.square_bias = chainer.Parameter(chainer.initializers.Zero(), (1, rows, columns, channels))
            self.planes_to_line = L.Linear(planes, channels, initialW=HE, nobias=True)
            self.window_to_line = L.Linear(channels, channels, initialW=SUMMED)
            self.lines_to_square = L.Linear(channels, 2 * channels, initialW=SUMMED)
            self.window_to_square = L.Linear(channels, 2 * channels, initialW=HE, nobias=True)
            self.place = L.Linear(2 * channels, outputs, initialW=HE)
            self.whole = L.Linear(2 * channels + sum(part.size for part in others), outputs, initialW=HE)

    def forward(self, x: Variable) -> Variable:
        batch = len(x)
        squares = self._squares(extract_input(x, self.board))
        if self.by_column:
            places = F.sum(squares, axis=1) * (0.75 / math.sqrt(squares.shape[1]))
        else:
            places = F.reshape(squares, (batch, self.places, -1))
        summary = F.concat([F.mean(places, axis=1), *(x[:, part.span] for part in self.others)])
        h = _on_last_axis(self.place, places) + F.expand_dims(self.whole(summary), 1)
        return F.reshape(F.relu(h), (batch, -1))

    def _squares(self, board: Variable) -> Variable:
        """Each square's features, as (batch, rows, columns, channels), from (batch, planes, rows, columns)."""
        planes = F.transpose(board, (0, 2, 3, 1))
        window = F.relu(F.transpose(self.window(board), (0, 2, 3, 1)) + self.square_bias)
        lines = through_lines(_on_last_axis(self.planes_to_line, planes) + _on_last_axis(self.window_to_line, window))
        return F.relu(_on_last_axis(self.lines_to_square, lines) + _on_last_axis(self.window_to_square, window))


def _on_last_axis(layer: L.Linear, x: Variable) -> Variable:
    return F.reshape(layer(F.reshape(x, (-1, x.shape[-1]))), (*x.shape[:-1], -1))
