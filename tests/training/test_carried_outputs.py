"""A saved policy's outputs keep their meaning, or `init_from` draws them anew."""

import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import F, L, chainer
from argmax.envs.encoding.bins import bins_of
from tests import toys
from tests.toys import VECTORS, Sampled, small_agent, warnings_in, weights_of

BOX = spaces.Box(0, 4, (2,))
HL_GAUSS = {"network.head": "hl_gauss", "network.atoms": 11}
ENSEMBLE = {"network.head": "ensemble", "network.members": 2}


class Whole(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.first = L.Linear(4, 5)
            self.advantages = L.Linear(5, 2)
            self.state = L.Linear(5, 1)

    def forward(self, x):
        h = F.relu(self.first(x))
        return self.advantages(h) + self.state(h)


def started(out, keys, actions=toys.TWO_ACTIONS):
    settings = {"env.id": lambda: Sampled(VECTORS, actions), "steps": 0, "engine": "eager", "eval.episodes": 0}
    return argmax.train({}, settings | {"network.hidden": [4]} | keys, out, progress=False).agent


def drawn_anew(before, after, actions=(toys.TWO_ACTIONS, toys.TWO_ACTIONS)):
    """The layers with a matrix that differs, in a run with the keys `after` that starts from one with `before`."""
    theirs = weights_of(started("first", before, actions[0]))
    ours = weights_of(started("second", {**before, **after, "init_from": "first", "seed": 1}, actions[1]))
    return sorted(path[:-2] for path in ours if path[-2:] == "/W" and not np.array_equal(ours[path], theirs.get(path)))


@pytest.mark.parametrize(
    ("before", "after", "layers"),
    [
        (HL_GAUSS | {"network.dueling": True}, {"network.v_max": 40}, ["output", "value"]),
        (HL_GAUSS, {"network.head": "quantile"}, ["output"]),
        (HL_GAUSS, {"agent.reward_scale": 0.1}, ["output"]),
        (ENSEMBLE, {"network.prior_scale": 1}, ["output", "prior/output"]),
        ({}, {"network.min_max": True}, ["output"]),
        (
            {"network.torso": Whole, "network.whole": True, "network.hidden": []},
            {"agent.value_rescale": True},
            ["advantages", "state"],
        ),
    ],
)
def test_a_key_that_changes_what_the_outputs_mean_has_them_drawn_anew(before, after, layers, caplog):
    assert drawn_anew(before, after) == layers
    assert f"{next(iter(after))}=" in warnings_in(caplog)[-1]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"network.v_max": 40, "network.actions": "joint"}),
        ({"network.head": "implicit"}, {"network.atoms": 8}),
    ],
)
@pytest.mark.slow
def test_a_key_that_leaves_their_meaning_keeps_the_outputs(before, after):
    assert drawn_anew(before, after) == []


@pytest.mark.slow
def test_outputs_that_are_asked_for_are_taken_with_a_warning(caplog):
    assert drawn_anew(HL_GAUSS, {"network.v_max": 40, "init_layers": ["hidden", "output"]}) == []
    assert "takes output, as init_layers asks, although" in caplog.text


@pytest.mark.parametrize(
    ("actions", "bins", "said"),
    [
        ((BOX, BOX), ([2, 3], [3, 2]), "were [0.0, 4.0], and are now [0.0, 2.0, 4.0]"),
        ((BOX, spaces.Box(0, 8, (2,))), (3, 3), "are now [0.0, 4.0, 8.0]"),
        ((spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([3, 2])), (None, None), "are now [0, 1, 2]"),
        ((spaces.Discrete(2), spaces.Discrete(2, start=1)), (None, None), "are now [1, 2]"),
    ],
)
def test_outputs_for_other_actions_are_drawn_anew(actions, bins, said, caplog):
    assert drawn_anew({"env.action_bins": bins[0]}, {"env.action_bins": bins[1]}, actions) == ["output"]
    assert [said in warning for warning in warnings_in(caplog)] == [True]


def test_outputs_are_kept_where_each_bin_moves_only_a_little():
    assert drawn_anew({}, {}, (spaces.Box(0.1, 3.9, (2,)), BOX)) == []


def test_each_box_keeps_its_bins_when_another_part_changes():
    started("first", {"env.action_bins": [2, 3, 4]}, spaces.Dict(a=BOX, b=spaces.Box(0, 1), c=spaces.Discrete(2)))
    actions = spaces.Dict([("c", spaces.Discrete(3)), ("b", spaces.Box(0, 1)), ("a", BOX)])
    assert bins_of(started("second", {"init_from": "first"}, actions).action_space) == [2, 3, 4]


@pytest.mark.slow
def test_a_new_box_gets_the_count_of_bins_that_the_policy_has_throughout():
    started("first", {"env.action_bins": 3}, BOX)
    assert bins_of(started("second", {"init_from": "first"}, spaces.Box(0, 1, (3,))).action_space) == [3, 3, 3]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_spaces_keep_their_dtypes_through_a_file(dtype):
    choices = spaces.MultiDiscrete([2, 3], dtype)
    one = spaces.Discrete(3, dtype=dtype) if "dtype" in spaces.Discrete.__init__.__annotations__ else spaces.Discrete(3)
    parts = spaces.Tuple([choices, one, spaces.MultiBinary(2), spaces.Box(0, 3, (1,), dtype)])
    for actions in (choices, parts):
        small_agent(parts, actions, engine="eager").save("policy.npz")
        agent = argmax.load("policy.npz", overrides={"engine": "eager"})
        assert [part.dtype for part in agent.observation_space] == [part.dtype for part in parts]
        assert actions.contains(agent.act(parts.sample()))
    assert [part.dtype for part in agent.action_space] == [part.dtype for part in parts]


def test_a_policy_with_the_default_dtype_still_takes_an_environment_with_bytes():
    agent = small_agent(spaces.MultiDiscrete([2, 3]), engine="eager")
    assert len(argmax.evaluate(agent, env=Sampled(spaces.MultiDiscrete([2, 3], np.uint8)), episodes=1).returns) == 1
