"""`env.atari.fire_each_life`, against a plain game that is given the same moves by hand."""

import numpy as np

from argmax.envs.atari.environments import AtariEnvironments
from argmax.envs.settings import AtariSettings


def test_each_life_opens_with_fire_and_with_black_frames():
    helped = AtariEnvironments("breakout", 1, 4, AtariSettings(fire_each_life=True, life_loss_ends_backup=False))
    plain = AtariEnvironments("breakout", 1, 4, AtariSettings())
    for games in (helped, plain):
        games.reset({0: 0})
    moves = [1, 2]
    since_move = lives_lost = games_over = 0
    for _ in range(200):
        helped.send(np.array([3]))  # an agent that never serves
        since_move = 0 if moves else since_move + 1
        plain.send(np.array([moves.pop(0) if moves else 3]))
        step = plain.receive()
        expected = step.next_observations.copy()
        expected[0, : max(3 - since_move, 0)] = 0
        np.testing.assert_array_equal(helped.receive().next_observations, expected)
        moves = [1, 2] if step.terminated[0] else [0, 1, 2] if step.life_lost[0] else moves
        lives_lost += step.life_lost[0]
        games_over += step.terminated[0]
    assert lives_lost >= 5
    assert games_over >= 1
