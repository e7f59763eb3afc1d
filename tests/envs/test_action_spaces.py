"""Every kind of action space: its bins, its units and its masks."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given, settings
from hypothesis import strategies as st

import argmax
from argmax.envs.encoding.bins import with_bins
from argmax.envs.encoding.factored import encoding_for
from tests.toys import X, small_agent

PLANT = spaces.Dict(
    valve=spaces.Discrete(3, start=-1),
    dial=spaces.Box(np.float32([0, 10]), np.float32([1, 50])),
    panel=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], start=[5, 0])]),
)
PARTS = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 1], [3, 2]], start=[[0, 7], [-1, 0]]),
        spaces.MultiBinary((1, 2)),
        spaces.Box(-0.1, 0.7, (2,)),
        spaces.Box(3, 4, (), np.float64),
        spaces.Box(0, 200, (1,), np.uint8),
    ]
)
SPACES = st.recursive(
    PARTS,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=2).map(spaces.Tuple)
        | st.lists(parts, min_size=1, max_size=2).map(lambda some: spaces.Dict(list(zip("za", some, strict=False))))
    ),
    max_leaves=2,
)


@settings(max_examples=40)
@given(SPACES, st.sampled_from(["joint", "factored"]), st.integers(0, 99))
def test_an_action_is_a_member_of_the_space_and_comes_back_from_each_of_its_forms(space, form, seed):
    encoding = encoding_for(space, form)
    actions = np.random.default_rng(seed).integers(encoding.sizes, size=(3, len(encoding.sizes)))
    actions = actions.reshape(3, *encoding.shape)
    members = encoding.decode_each(actions)
    assert all(space.contains(member) for member in members)
    assert space.contains(encoding.to_user_action(actions[0]))
    batch = encoding.decode_batch(actions)
    assert batch_space(space, 3).contains(batch)
    for other in (members, list(iterate(batch_space(space, 3), batch)), encoding.decode_for_storing(actions)):
        np.testing.assert_array_equal(encoding.encode(other), actions)
    np.testing.assert_array_equal(encoding.from_user_action(members[0]), actions[:1])


@pytest.mark.parametrize(
    ("box", "bins", "expected"),
    [
        (spaces.Box(-2, 2, (1,)), 5, [[-2, -1, 0, 1, 2]]),
        (spaces.Box(-3, 3, (1,)), None, [[-3, -2, -1, 0, 1, 2, 3]]),
        (spaces.Box(np.float32([0, 4, 7]), np.float32([1, 8, 7])), [2, 3, 9], [[0, 1], [4, 6, 8], [7]]),
        (spaces.Box(0, 9, (1,), int), None, [list(range(10))]),
        (spaces.Box(0, 2, (1,), int), 9, [[0, 1, 2]]),
        (spaces.Box(0, 100, (1,), int), 4, [[0, 33, 67, 100]]),
    ],
    ids=str,
)
def test_bins_are_evenly_spaced_from_bound_to_bound(box, bins, expected):
    assert encoding_for(with_bins(box, bins)).dimensions.labels() == expected


def test_a_real_number_goes_to_the_nearest_bin():
    encoding = encoding_for(with_bins(spaces.Box(-2, 2, (1,)), 5))
    assert encoding.encode([[-2.001], [-1.4], [0.6], [2]]).ravel().tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("space", "is_factored"),
    [
        (spaces.Discrete(9999), False),
        (spaces.MultiDiscrete([64, 64]), False),
        (spaces.MultiDiscrete([5] * 40), True),
        (spaces.MultiBinary(2), True),
        (spaces.Box(0, 1, (1,)), True),
    ],
    ids=str,
)
def test_auto_is_joint_for_just_the_spaces_that_releases_took(space, is_factored):
    assert encoding_for(space).is_factored == is_factored


# Valve 0 is closed, the first bit must be 1, and the last choice must not be 1.
LEGAL = {"valve": [1, 0, 1], "dial": [1] * 4, "panel": [0, 1, 1, 1, 1, 1, 1, 0, 1]}


@pytest.mark.parametrize("form", ["joint", "factored"])
@pytest.mark.parametrize(
    "mask",
    [
        {"valve": np.int8([1, 0, 1]), "dial": None, "panel": (np.int8([1, 2]), (np.int8([1, 1]), np.int8([1, 0, 1])))},
        {"panel": [[False, True, True, True], (None, [0, -np.inf, 0])], "valve": {-1, 1}},
        np.concatenate([LEGAL[key] for key in PLANT if key != "dial"]),
        [bool(flag) for key in PLANT for flag in LEGAL[key]],
    ],
    ids=["as in Gymnasium", "in other forms", "flat", "flat with bins"],
)
def test_a_mask_may_be_nested_or_flat(mask, form):
    encoding = encoding_for(with_bins(PLANT, 2), form)
    actions = np.reshape(list(np.ndindex(*encoding.sizes)), (-1, *encoding.shape))
    allowed = [
        a["valve"] != 0 and a["panel"][0][0] == 1 and a["panel"][1][1] != 1 for a in encoding.decode_each(actions)
    ]
    masks = encoding.encode_masks([mask])
    assert encoding.are_legal(actions, masks.repeat(len(actions), axis=0)).tolist() == allowed
    np.testing.assert_array_equal(encoding.encode_masks(encoding.masks_for_storing(masks)), masks)


def test_a_vector_environments_nested_masks_have_a_row_for_each_environment():
    encoding = encoding_for(spaces.Dict(a=spaces.Discrete(3), b=spaces.MultiDiscrete([2, 2])))
    batch = {"b": (np.int8([[1, 0], [0, 1]]), np.int8([[1, 1], [1, 0]])), "a": np.int8([[0, 0, 1], [1, 1, 0]])}
    assert encoding.encode_masks(batch).tolist() == [[0, 0, 1, 1, 0, 1, 1], [1, 1, 0, 0, 1, 1, 0]]


def acting(space, mask=None, **settings):
    return lambda: small_agent(actions=space, **settings).act(X[0], mask=mask)


def observing(space, action):
    return lambda: small_agent(actions=space).observe(X[0], action, 0, X[1], False)


BITS = spaces.MultiBinary(3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (acting(spaces.Box(0, np.inf, (2,))), "unbounded.* finite low and high"),
        (acting(spaces.Dict(gas=spaces.Box(-3e38, 3e38, (1,)))), "the part 'gas' .* unbounded"),
        (acting(spaces.Tuple([spaces.Discrete(2), spaces.Text(3)])), "cannot choose from the part '1'"),
        (acting(spaces.MultiDiscrete([10**9, 2])), "the limit is 1,048,576"),
        (acting(spaces.MultiBinary(13), network={"actions": "joint"}), "8,192 combinations.*network.actions=factored"),
        (acting(PLANT, env={"action_bins": [2, 3, 4]}), "lists 3 counts, and .* have 2 numbers"),
        (acting(PLANT, env={"action_bins": 1}), "action_bins"),
        (acting(BITS, exploration={"no_op_max": 3}), "no_op_max .*network.actions=joint"),
        (acting(BITS, loss=lambda output, actions, targets: output), "agent.loss .*td_loss"),
        (acting(BITS, margin={"size": [[0, 1], [1, 0]]}), "Give one number"),
        (acting(BITS, mask=[True, False, True]), "0 for a bit that must be 0"),
        (acting(BITS, mask=[1, 1, 0, 0, 1, 1]), "allows no action"),
        (acting(BITS, mask=[1, 1, 1, 1, 1, 1, 1, 0]), "forbids a combination.*network.actions=joint"),
        (acting(PLANT, mask=[1, 0]), "each of the 12 discrete choices"),
        (acting(PLANT, mask={"valves": [1, 0, 1]}), "should have the parts"),
        (observing(spaces.Box(-2, 2, (2,)), [0, 2.1]), "action.1 is 2.1, and should be from -2 to 2"),
        (observing(spaces.Box(-2, 2, (1,)), [np.nan]), "is nan"),
        (observing(BITS, [0, 0.5, 1]), "a whole number from 0 to 1"),
        (observing(BITS, [0, 1]), "not in the action space"),
        (observing(PLANT, {"valve": 0}), "not in the action space"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cure(mistake, message):
    with pytest.raises(argmax.ArgmaxError, match=message):
        mistake()


@pytest.mark.parametrize("wrap", [np.array, list, lambda masks: list(np.array(masks))], ids=["array", "lists", "list"])
@pytest.mark.parametrize(
    ("sizes", "form", "mask", "legal"),
    [
        ([3, 2], "auto", [[0, 1, 1], [1, 0, 0]], [[1, 0], [2, 0]]),
        ([3, 4], "auto", [[0, 0, 1, 0], [0, 1, 0, 1]], [[2, 1], [2, 3]]),
        ([2, 3], "factored", [[0, 1, 0], [0, 1, 0]], [[1, 1]]),
        ([2, 3], "auto", [[0, 0, 1], [1, 0, 0]], [[0, 2], [1, 0]]),  # as rows, it would allow its padding
        ([3, 2], "auto", [[0, 1], [0, 0], [1, 0]], [[0, 1], [2, 0]]),
        ([2, 2], "auto", [0, 1, 1, 0], [[0, 1], [1, 0]]),
    ],
    ids=str,
)
def test_a_mask_may_have_padded_rows_or_be_a_table_of_combinations(sizes, form, mask, legal, wrap):
    encoding = encoding_for(spaces.MultiDiscrete(sizes), form)
    actions = np.array(list(np.ndindex(*sizes)))
    masks = encoding.encode_masks(wrap([mask] * len(actions)))
    assert actions[encoding.are_legal(encoding.encode(actions), masks)].tolist() == legal


@pytest.mark.parametrize("rows", [[[0, 1], [1, 0]], [[0, 1, 0], [1, 0, 0]]], ids=str)
def test_a_mask_that_could_be_rows_or_a_table_is_refused_and_both_cures_work(rows):
    encoding = encoding_for(spaces.MultiDiscrete(np.shape(rows)))
    for masks in ([rows], np.array([rows])):
        with pytest.raises(argmax.ArgmaxError, match=r"tuple\(mask\).*np.ravel\(mask\)"):
            encoding.encode_masks(masks)
    as_rows, as_table = encoding.encode_masks([tuple(rows), np.ravel(rows)]).reshape(2, 2, -1)
    assert np.argwhere(as_rows).tolist() == [[1, 0]]
    assert np.argwhere(as_table).tolist() == [[0, 1], [1, 0]]


def test_rows_that_allow_their_padding_are_refused():
    with pytest.raises(argmax.ArgmaxError, match="past the end"):
        encoding_for(spaces.MultiDiscrete([3, 2])).encode_masks([[[1, 0, 0], [1, 1, 1]]])
