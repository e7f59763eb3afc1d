"""`BoardTorso`: a torso for board games, which judges every square with the same weights."""

import math
from collections.abc import Sequence

from argmax.engine.chainer_loader import F, L, Variable, chainer
from argmax.envs.encoding.parts import Part
from argmax.networks.layers.dict_torsos import extract_input
from argmax.networks.layers.torsos import HE

WINDOW = 7  # a square's features see this many rows and columns around it, so every line of four that it is in
CHANNELS = 32  # at a `network.width` of 1


class BoardTorso(chainer.Chain):
    """Gives features for each column of a board, if `by_column`, and otherwise for each square.

    A fully connected layer has to learn a threat anew wherever it lies. Here, all that is learned about one square
    holds for the others, which takes far fewer games. A place's features come from the squares around it, from a
    summary of the whole board, and from the observation's other parts.

    Attributes:
        features: How many numbers it gives for one observation.
    """

    def __init__(self, board: Part, others: Sequence[Part], width: int, by_column: bool) -> None:
        super().__init__()
        planes, rows, columns = board.shape
        channels = CHANNELS * width
        outputs = 2 * channels if by_column else channels // 2
        self.board = board
        self.others = others
        self.by_column = by_column
        self.features = outputs * columns * (1 if by_column else rows)
        with self.init_scope():
            self.window = L.Convolution2D(planes, channels, ksize=WINDOW, pad=WINDOW // 2, initialW=HE)
            # Padding looks like empty squares, so this is how a square knows of the edges.
            self.square_bias = chainer.Parameter(chainer.initializers.Zero(), (1, channels, rows, columns))
            self.square = L.Linear(channels, channels, initialW=HE)
            self.place = L.Linear(channels, outputs, initialW=HE)
            self.whole = L.Linear(channels + sum(part.size for part in others), outputs, initialW=HE)

    def forward(self, x: Variable) -> Variable:
        batch = len(x)
        _, rows, columns = self.board.shape
        h = self.window(extract_input(x, self.board))
        h = F.transpose(F.relu(h + F.broadcast_to(self.square_bias, h.shape)), (0, 2, 3, 1))
        channels = h.shape[-1]
        places = F.reshape(F.relu(self.square(F.reshape(h, (-1, channels)))), (batch, -1, channels))
        if self.by_column:
            places = F.sum(F.reshape(places, (batch, rows, columns, channels)), axis=1) / math.sqrt(rows)
        count = places.shape[1]
        summary = F.concat([F.sum(places, axis=1) * (2 / count), *(x[:, part.span] for part in self.others)])
        h = F.reshape(self.place(F.reshape(places, (-1, channels))), (batch, count, -1))
        return F.reshape(F.relu(h + F.broadcast_to(F.expand_dims(self.whole(summary), 1), h.shape)), (batch, -1))
