"""An id that its package registers with legacy Gym."""

import pytest

from tests import toys

PACKAGE = """
import gym

class Walk(gym.Env):
    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def reset(self):
        return 0

    def step(self, action):
        return 1, 1.0, False, {}

gym.register("OldWalk-v0", Walk, max_episode_steps=5)
"""


def test_it_trains_with_the_old_interface_and_its_time_limit(tmp_path, monkeypatch):
    pytest.importorskip("gym")
    (tmp_path / "old_walks.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(tmp_path)
    run = toys.train(env__id="old_walks:OldWalk-v0", steps=10, eval__episodes=1)
    assert run.summary["eval_mean_return"] == 5
