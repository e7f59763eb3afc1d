"""`env.atari.max_in_colour`, against ALE's own stacks. `tests/pytorch` compares the pixels with OpenCV's."""

import numpy as np

from argmax.envs.atari.environments import AtariEnvironments
from argmax.envs.settings import AtariSettings


def test_the_stacks_are_ales_own_through_ends_and_resets_where_the_background_is_black():
    both = [
        AtariEnvironments("space_invaders", 2, 3, AtariSettings(max_in_colour=choice, max_frames=100))
        for choice in (True, False)
    ]
    ends = 0
    for number in range(60):
        for games in both:
            if number in (0, 10):
                games.reset({1: None} if number else {0: 0, 1: 1})
            games.send(np.array([2, 3]))
        ours, ales = (games.receive() for games in both)
        np.testing.assert_array_equal(ours.next_observations, ales.next_observations)
        np.testing.assert_array_equal(both[0].observations, both[1].observations)
        ends += ours.truncated.sum()
    assert ends >= 4
