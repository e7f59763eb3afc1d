"""Logged actions of several dimensions, in tables and in arrays."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax.datasets.dataset import logged_spaces
from argmax.datasets.settings import DemoSettings
from argmax.plugs.resolver import PlugResolver
from tests.toys import small_agent

pytest.importorskip("duckdb")

SPACE = spaces.Dict(valve=spaces.Discrete(3, start=-1), dial=spaces.Box(10, 50, (1,)))
ROWS = ["x,set_dial,set_valve,r,end", "0,12.5,1,1,0", "1,49,-1,2,0", "2,31,0,3,1"]


def read(rows, action, space=SPACE, bins=5, **columns):
    Path("log.csv").write_text("\n".join(rows))
    columns |= {"observation": "x", "action": action, "reward": "r", "terminated": "end"}
    keys = {"demos": {"path": "log.csv", "columns": columns}, "env": {"action_bins": bins}, "engine": "eager"}
    dataset = small_agent(spaces.Box(-9, 9, (1,)), space, **keys).core.dataset
    return dataset.demonstrations, next(dataset.training_episodes(masked=dataset.has_masks))


def test_columns_are_matched_to_a_dicts_parts_by_name_and_read_in_its_units():
    space = spaces.Dict([("valve", SPACE["valve"]), ("dial", SPACE["dial"])])
    logged, encoded = read(ROWS, ["set_dial", "set_valve"], space)
    assert logged.actions.tolist() == [[1, 12.5], [-1, 49], [0, 31]]
    assert encoded.actions.tolist() == [[2, 0], [0, 4], [1, 2]]


@pytest.mark.parametrize(
    ("rows", "action"),
    [
        (["x,a,b,r,end", "0,-1,0.4,1,0", "1,1,-0.9,1,0", "2,,,,1"], ["a", "b"]),
        (["x,a,r,end", '0,"[-1, 0.4]",1,0', '1,"[1, -0.9]",1,0', "2,,,1"], "a"),
    ],
    ids=["a column for each number", "arrays"],
)
def test_a_boxs_numbers_may_be_in_columns_or_in_arrays_and_a_last_row_may_lack_them(rows, action):
    assert read(rows, action, spaces.Box(-1, 1, (2,)))[1].actions.tolist() == [[0, 3], [4, 0]]


def test_masks_have_a_column_for_each_discrete_choice():
    space = spaces.Dict([("gear", spaces.Discrete(2)), ("dial", SPACE["dial"])])
    rows = ["x,dial,gear,r,end,can_gear_1,can_gear_0", "0,10,1,1,0,1,0", "1,50,0,1,1,1,1"]
    masks = ["can_gear_1", "can_gear_0"]
    assert read(rows, ["dial", "gear"], space, 2, action_mask=masks)[1].masks[0].tolist() == [0, 1, 1, 1]
    with pytest.raises(argmax.ArgmaxError, match=r"row 2.* own mask forbids"):
        read([rows[0], "0,10,0,1,1,1,0"], ["dial", "gear"], space, action_mask=masks)


@pytest.mark.parametrize(
    ("rows", "action", "message"),
    [
        ([*ROWS, "3,0.5,0,1,1"], ["set_dial", "set_valve"], "row 5, column 'set_dial': dial is 0.5.* from 10 to 50"),
        ([*ROWS, "3,20,2,1,1"], ["set_dial", "set_valve"], "row 5, column 'set_valve'"),
        ([*ROWS, "3,,1,1,1"], ["set_dial", "set_valve"], "row 5, column 'set_dial'"),
        (ROWS, "set_dial", "has 1 numbers in a row, and the action space"),
    ],
)
def test_a_wrong_cell_is_named(rows, action, message):
    with pytest.raises(argmax.ArgmaxError, match=message):
        read(rows, action)


def offline(demos, out="run", **keys):
    keys |= {"demos.path": demos, "demos.pretrain_updates": 60, "agent.name": "bc", "optimizer.lr": 0.03}
    keys |= {"engine": "eager", "network.hidden": [8], "agent.batch_size": 16, "eval.fqe_updates": 0}
    return argmax.train(None, keys, out, progress=False)


@pytest.mark.slow
def test_with_no_environment_the_policy_speaks_in_the_tables_names_and_units():
    random = np.random.default_rng(0)
    rows = [f"{x},{'open' if x else 'shut'},{20 + 10 * x + random.uniform(-1, 1):.3f},1,1" for x in [0, 1] * 30]
    Path("log.csv").write_text("\n".join(["x,valve,heat,r,end", *rows]))
    columns = {"observation": "x", "action": ["valve", "heat"], "reward": "r", "terminated": "end"}
    run = offline("log.csv", **{"demos.columns": columns, "demos.action_bins": 3})
    for agent in (argmax.load(run), offline("log.csv", "next", init_from=run.path, **{"demos.columns": columns}).agent):
        actions = [agent.act({"x": x}) for x in (0, 1)]
        assert [action["valve"] for action in actions] == ["shut", "open"]
        assert [action["heat"].item() for action in actions] == pytest.approx([19, 31], abs=0.3)
        agent.observe({"x": 0}, actions[0], 1, {"x": 1}, True)
    assert offline("log.csv", **{"demos.columns": columns, "demos.action_bins": 3}).summary["finished"]


def test_a_table_with_one_list_of_actions_may_start_from_a_policy_that_has_other_actions():
    Path("log.csv").write_text("x,a,r\n0,up,1\n1,down,1")
    settings = DemoSettings(path="log.csv", columns={"observation": "x", "action": "a", "reward": "r"})
    start = small_agent(actions=spaces.MultiDiscrete([2, 2])).core.saved_policy()
    assert logged_spaces(settings, PlugResolver(), start)[1].labels == ["down", "up"]


def test_arrays_of_real_actions_need_no_space():
    x = np.array([[0.0], [1.0]] * 10)
    demos = argmax.Demonstrations(x, np.hstack([x * 2.5, 1 - x]), np.ones(20), np.ones(20, bool))
    assert offline(demos).agent.act([1.0]).tolist() == [2.5, 0]


def test_arrays_that_demos_actions_lists_are_names():
    Path("log.csv").write_text('x,a,r\n0,"[0, 1]",1\n1,"[2, 5]",1')
    names = ["[2, 5]", "[0, 1]"]
    settings = DemoSettings(path="log.csv", columns={"observation": "x", "action": "a", "reward": "r"}, actions=names)
    assert logged_spaces(settings, PlugResolver(), None)[1].labels == names
