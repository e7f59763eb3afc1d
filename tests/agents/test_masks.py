"""A mask means the same in every form and by every route, and a policy remembers the masks that it learned under."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.making import adopt
from tests import toys

THREE = spaces.Discrete(3, start=5)
LEGAL = [[True, True, True], [True, False, True], [False, True, False]]
FORMS = {
    "floats": np.float32,
    "-inf": lambda legal: np.where(legal, 0, -np.inf),
    "-1e9": lambda legal: np.where(legal, 0, -1e9),
    "array of actions": lambda legal: np.flatnonzero(legal) + 5,
    "list of actions": lambda legal: (np.flatnonzero(legal) + 5).tolist(),
    "set": lambda legal: set(np.flatnonzero(legal) + 5),
}


class Doors(gymnasium.Env):
    """Goes through `masks`, from the one at `time` on. Every step costs, so an untrained action looks best."""

    observation_space = spaces.Discrete(2)
    action_space = THREE

    def __init__(self, masks=LEGAL, form=list, time=0):
        self.masks = masks
        self.form = form
        self.time = time

    def info(self):
        return {"action_mask": self.form(self.masks[self.time % len(self.masks)])}

    def reset(self, *, seed=None, options=None):
        return 0, self.info()

    def step(self, action):
        assert self.masks[self.time % len(self.masks)][action - 5]
        self.time += 1
        return 0, -1.0, False, False, self.info()


class DoorsByMethod(Doors):
    def info(self):
        return {}

    def action_masks(self):
        return super().info()["action_mask"]


@pytest.mark.parametrize("form", FORMS.values(), ids=list(FORMS))
@pytest.mark.parametrize("kind", [Doors, DoorsByMethod])
def test_every_form_gives_the_same_masks_in_a_list_and_in_a_vector(form, kind):
    makers = [lambda time=time: kind(form=form, time=time) for time in range(3)]
    for given in makers, gymnasium.vector.SyncVectorEnv(makers):
        envs = adopt(given)
        envs.reset({0: 0, 1: 1, 2: 2})
        assert envs.masks.tolist() == LEGAL


def preferring(agent):
    """The agent, with the highest Q-value for the action 6, and the lowest for 5."""
    agent.network.output.b.array[...] = [-99, 99, 0]
    return agent


def test_act_and_observe_take_every_form():
    for form in FORMS.values():
        agent = preferring(toys.small_agent(Doors.observation_space, THREE))
        assert [agent.act(0, mask=form(legal)) for legal in LEGAL] == [6, 7, 6]
        agent.observe(0, 7, 0, 0, False, mask=form(LEGAL[1]), next_mask=form(LEGAL[2]))
        row = agent.core.learner.replay.storage.table[0]
        assert [row["mask"].tolist(), row["next_mask"].tolist()] == LEGAL[1:]


def test_a_mask_that_fits_two_forms_is_read_like_the_earlier_ones():
    lists = ActionEncoding(spaces.Discrete(2))
    assert lists.encode_masks([[0], [0, 1]]).tolist() == [[True, False], [True, True]]
    flags = ActionEncoding(spaces.Discrete(2))
    assert flags.encode_masks([[0, 1], [0.0, 0.0]]).tolist() == [[False, True], [False, False]]
    with pytest.raises(argmax.ArgmaxError, match="one entry for each of 2"):
        flags.encode_masks([[1]])


def test_without_a_mask_an_action_that_was_never_legal_is_not_chosen(caplog):
    run = toys.train(env__id=lambda: Doors(LEGAL[1:2]), steps=10, eval__episodes=0)
    for agent in run.agent, copy.deepcopy(run.agent), argmax.load(run.path / "best.npz"):
        assert preferring(agent).act(0) == agent.actor().act(0) == 7
        assert agent.act(0, mask=LEGAL[0]) == 6
    assert "mask" not in caplog.text


def test_without_a_mask_a_policy_whose_masks_varied_warns_once(caplog):
    agent = argmax.load(toys.train(env__id=Doors, steps=10, eval__episodes=0))
    agent.act(0, mask=LEGAL[1])
    assert "act got none" not in caplog.text
    agent.act(0)
    agent.act(0)
    assert caplog.text.count("act got none") == 1


def test_recording_an_actor_obeys_the_environments_masks():
    agent = preferring(toys.small_agent(Doors.observation_space, THREE))
    assert argmax.record(agent.actor(), 1, env=Doors, max_steps=3).actions.tolist() == [6, 7, 6]
