"""The board torso and its output layers share their weights among the places, and can still learn any actions."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import chainer
from argmax.agents import DoubleDQN
from argmax.networks.layers.board import through_lines

BOARD = spaces.Box(0, 1, (4, 5, 2), np.int8)


class OneStone(gymnasium.Env):
    """A stone lies somewhere, and the action that `answers` has for its column earns 1."""

    observation_space = BOARD
    action_space = spaces.Discrete(5)

    def __init__(self, answers=range(5), columns=range(5)):
        self.answers = answers
        self.columns = columns

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.column = self.np_random.choice(self.columns)
        return stone_at(self.np_random.integers(4), self.column), {}

    def step(self, action):
        return stone_at(0, 0), float(action == self.answers[self.column]), True, False, {}


def stone_at(row, column):
    board = np.zeros(BOARD.shape, np.int8)
    board[row, column, 0] = 1
    return board


def trained(steps, env, network=None, **settings):
    agent = DoubleDQN(
        BOARD,
        env.action_space,
        network={"torso": "board", "dueling": True} | (network or {}),
        optimizer={"lr": 4e-3},
        exploration={"end": 1.0},
        learning_starts=32,
        train_every=2,
        **settings,
    )
    argmax.Trainer(agent, env, progress=False).run(steps)
    return agent


def choices(agent, column):
    return {int(agent.act(stone_at(row, column))) for row in range(4)}


@pytest.mark.parametrize(("rows", "columns", "length"), [(6, 7, 4), (5, 4, 4), (3, 5, 3), (1, 2, 1)])
def test_each_square_gets_the_sum_of_the_lines_that_it_is_in(rows, columns, length):
    squares = np.random.default_rng(0).standard_normal((2, rows, columns, 3), np.float32)
    expected = np.zeros_like(squares)
    for row, column, (down, right) in itertools.product(range(rows), range(columns), [(0, 1), (1, 0), (1, 1), (-1, 1)]):
        line = [(row + at * down, column + at * right) for at in range(length)]
        if all(0 <= y < rows and 0 <= x < columns for y, x in line):
            for y, x in line:
                expected[:, y, x] += np.maximum(sum(squares[:, *square] for square in line), 0)
    np.testing.assert_allclose(through_lines(chainer.Variable(squares)).array, expected, atol=1e-5)


@pytest.mark.parametrize("actions", [5, 20])  # one for each column, and one for each square
def test_mirroring_the_board_mirrors_the_values_where_the_weights_favour_no_side(actions):
    agent = DoubleDQN(BOARD, spaces.Discrete(actions), network={"torso": "board", "dueling": True}, engine="eager")
    window = agent.network.torso.window.W.array
    window += window[..., ::-1].copy()
    agent.network.output.mixed.W.array[...] = 0
    board = np.random.default_rng(0).integers(2, size=BOARD.shape, dtype=np.int8)
    values, mirrored = agent.q_values([board, board[:, ::-1]]).reshape(2, -1, 5)
    assert abs(values - mirrored).max() > 1e-3
    np.testing.assert_allclose(values, mirrored[:, ::-1], atol=1e-5)


@pytest.mark.parametrize("head", [{}, {"head": "quantile", "atoms": 3}])
def test_one_more_action_than_squares_is_a_pass_and_leaves_the_squares_their_shared_weights(head):
    agent = DoubleDQN(BOARD, spaces.Discrete(21), network={"torso": "board", **head}, engine="eager", seed=0)
    window = agent.network.torso.window.W.array
    window += window[..., ::-1].copy()
    agent.network.output.mixed.W.array[...] = 0
    board = np.random.default_rng(0).integers(2, size=BOARD.shape, dtype=np.int8)
    values, mirrored = agent.q_values([board, board[:, ::-1]])
    assert abs(values - mirrored).max() > 1e-3
    np.testing.assert_allclose(values, [*mirrored[:20].reshape(4, 5)[:, ::-1].ravel(), mirrored[20]], atol=1e-5)


@pytest.mark.slow
def test_what_is_learned_in_some_columns_holds_in_another():
    assert choices(trained(600, OneStone(columns=[0, 1, 3, 4])), 2) == {2}


@pytest.mark.slow
def test_actions_that_are_not_in_the_order_of_the_columns_are_learned_too():
    answers = [3, 0, 4, 1, 2]
    agent = trained(600, OneStone(answers))
    assert [choices(agent, column) for column in range(5)] == [{answer} for answer in answers]


@pytest.mark.parametrize(
    "network",
    [
        {"head": "quantile", "atoms": 3, "noisy": True},
        {"head": "implicit", "atoms": 3},
        {"hidden": [8]},
        {"init": "he"},
    ],
)
def test_a_board_network_of_any_kind_is_saved_and_loaded(network):
    agent = trained(34, OneStone(), network, engine="eager")
    agent.save("policy.npz")
    boards = [stone_at(3, 1), stone_at(0, 4)]
    loaded = argmax.load("policy.npz", "cpu", overrides={"engine": "eager"})
    np.testing.assert_allclose(loaded.q_values(boards), agent.q_values(boards), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_compiled_board_network_learns_as_chainer_does_and_is_exported(device):
    onnxruntime = pytest.importorskip("onnxruntime")
    boards = np.random.default_rng(0).integers(2, size=(3, *BOARD.shape), dtype=np.int8)
    agent = trained(36, OneStone(), engine="compiled", device=device, batch_size=4)
    expected = trained(36, OneStone(), engine="eager", device="cpu", batch_size=4).q_values(boards)
    np.testing.assert_allclose(agent.q_values(boards), expected, atol=2e-3)
    argmax.export(agent, "policy.onnx")
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": boards})
    np.testing.assert_allclose(exported, agent.q_values(boards), atol=1e-5)
