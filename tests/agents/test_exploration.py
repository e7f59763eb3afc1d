import numpy as np
import pytest
from gymnasium.spaces import Discrete

from argmax.agents.acting.exploration import Exploration
from argmax.agents.acting.explorers import built_in_explorers
from argmax.agents.heads.scalar import ScalarHead
from argmax.agents.settings.exploration import ExplorationSettings
from argmax.envs.encoding.actions import ActionEncoding
from tests.toys import small_agent

Q = np.log(np.array([1, 4, 2, 1], np.float32))


def exploration(**settings):
    settings = ExplorationSettings(**settings)
    explorer = built_in_explorers(settings, ScalarHead(squared=False, error_clip=1))[settings.name]()
    return Exploration(explorer, settings, ActionEncoding(Discrete(4)), seed=0)


def shares(mask=None, step=0, **settings):
    masks = None if mask is None else np.tile(np.array(mask, bool), (4000, 1))
    actions = exploration(**settings).choose(np.tile(Q, (4000, 1)), masks, step)
    return np.bincount(actions, minlength=4) / 4000


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"start": 0.4}, [0.1, 0.7, 0.1, 0.1]),
        ({"start": 1, "end": 0.2, "decay_steps": 100, "step": 50}, [0.15, 0.55, 0.15, 0.15]),
        ({"start": 1, "end": 0, "decay_steps": 100, "step": 500}, [0, 1, 0, 0]),
        ({"start": 0.6, "mask": [1, 0, 1, 1]}, [0.2, 0, 0.6, 0.2]),
        ({"name": "top_k", "k": 2, "start": 0.5}, [0, 0.75, 0.25, 0]),
        ({"name": "top_k", "k": 2, "mask": [0, 0, 1, 1]}, [0, 0, 0.5, 0.5]),
        ({"name": "boltzmann"}, np.array([1, 4, 2, 1]) / 8),
        ({"name": "boltzmann", "start": 0.5, "mask": [1, 0, 1, 0]}, [0.2, 0, 0.8, 0]),
    ],
)
def test_how_often_each_action_is_chosen(settings, expected):
    found = shares(**settings)
    assert found == pytest.approx(expected, abs=0.025)
    assert not found[np.equal(expected, 0)].any()


def test_no_ops_in_a_row_are_limited_for_each_environment():
    explorer = exploration(start=0, end=0, no_op_max=3, no_op_action=1)
    actions = []
    for step in range(8):
        actions.append(explorer.choose(np.tile(Q, (2, 1)), None, step))
        if step == 1:
            explorer.end_episode(1)
    assert [np.flatnonzero(column != 1).tolist() for column in np.transpose(actions)] == [[3, 7], [5]]


def test_the_range_of_q_is_reported_and_then_forgotten():
    agent = small_agent(network={"hidden": []}, exploration={"end": 0, "decay_steps": 10})
    agent.network.output.W.array[...] = np.eye(2, 4)
    for observation in ([1, -3, 0, 0], [5, 1, 0, 0]):
        agent.observe(observation, agent.act(observation, explore=True), 0, observation, False)
    assert agent.metrics() == {"epsilon": 0.8, "q_max": 5, "q_min": -3, "q_mean": 1}
    assert agent.metrics() == {"epsilon": 0.8}
