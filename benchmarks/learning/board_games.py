"""Exact opponents for tic-tac-toe and Connect Four, which read PettingZoo's observations."""

import random

import numpy as np

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
COLUMNS = 7
ROWS = 6
STRIDE = ROWS + 1  # a board is a number with a bit for each square, column by column, and a spare one above each
BITS = [[1 << (column * STRIDE + ROWS - 1 - row) for column in range(COLUMNS)] for row in range(ROWS)]
BOTTOMS = BITS[-1]
TOPS = BITS[0]
WHOLE_COLUMNS = [bottom * (2**ROWS - 1) for bottom in BOTTOMS]


def lost_lines(agent, seat):
    """How many games of tic-tac-toe the agent loses in a seat, and how many an opponent can play against it."""
    player = ("player_1", "player_2")[seat]

    def has_line(squares):
        return any(squares.issuperset(line) for line in LINES)

    def count(ours, theirs, is_our_turn):
        free = set(range(9)) - ours - theirs
        if has_line(ours) or has_line(theirs) or not free:
            return np.array([has_line(theirs), 1])
        if not is_our_turn:
            return sum(count(ours, theirs | {square}, True) for square in free)
        board = np.int8([[square in ours, square in theirs] for square in range(9)]).reshape(3, 3, 2)
        mask = np.int8([square in free for square in range(9)])
        move = int(agent.act({"observation": board, "action_mask": mask}, player=player))
        assert move in free
        return count(ours | {move}, theirs, False)

    return count(set(), set(), seat == 0).tolist()


def has_four(stones):
    for step in (1, STRIDE - 1, STRIDE, STRIDE + 1):
        pairs = stones & (stones >> step)
        if pairs & (pairs >> 2 * step):
            return True
    return False


def value_of_move(ours, theirs, column, depth, low, high):
    """A move's value by negamax with alpha-beta pruning: above 0 for a win within `depth` plies, and more if sooner."""
    taken = ours | theirs
    stone = (taken + BOTTOMS[column]) & WHOLE_COLUMNS[column]
    ours |= stone
    if has_four(ours):
        return depth
    replies = [reply for reply in range(COLUMNS) if not (taken | stone) & TOPS[reply]] if depth > 1 else []
    if not replies:
        return 0
    for reply in replies:
        high = min(high, -value_of_move(theirs, ours, reply, depth - 1, -high, -low))
        if high <= low:
            break
    return high


def search(observation, depth=4):
    """A Connect Four move that looks `depth` plies ahead for wins and losses, and is drawn at random among equals."""
    board = observation["observation"]
    ours, theirs = (sum(BITS[row][column] for row, column in np.argwhere(board[..., side])) for side in (0, 1))
    legal = np.flatnonzero(observation["action_mask"]).tolist()
    values = [value_of_move(ours, theirs, column, depth, -depth, depth) for column in legal]
    return random.choice([column for column, value in zip(legal, values, strict=True) if value == max(values)])
