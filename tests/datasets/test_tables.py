"""Logged data in CSV and Parquet files."""

import functools
import gzip
from pathlib import Path

import duckdb
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError
from argmax.datasets.loading import load_demonstrations
from argmax.datasets.settings import DemoSettings
from tests.toys import assert_same, warnings_in

CLEAN = """day,stock,price,order,profit,done
1,1000,2.5,none,-3.5,0
1,2000,2.25,large,4,1
2,3000,1.5,small,0.5,0
2,4000,1.75,none,6,0
"""
COLUMNS = {"observation": ["stock", "price"], "action": "order", "reward": "profit", "episode": "day"}
COLUMNS["terminated"] = "done"


def read(contents=CLEAN, name="log.csv", columns=None, **settings):
    if contents is not None:
        Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return load_demonstrations(DemoSettings(path=name, columns=COLUMNS | (columns or {}), **settings))


def test_a_clean_table_by_hand():
    logged = read()
    assert logged.observations.tolist() == [[1000, 2.5], [2000, 2.25], [3000, 1.5], [4000, 1.75]]
    assert logged.meta["action_space"]["labels"] == ["large", "none", "small"]
    assert (logged.actions.tolist(), logged.returns.tolist()) == ([1, 0, 2, 1], [0.5, 6.5])
    assert (logged.terminated.tolist(), logged.truncated.tolist()) == ([0, 1, 0, 0], [0, 0, 0, 1])


@functools.cache
def clean_arrays():
    return read().arrays()


SAVED_AS = {
    "a byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", ", "),
    "empty rows": CLEAN + ",,,,,\n,,,,,\n\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "no last newline": CLEAN.rstrip(),
    "words for flags": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
    "exponents": CLEAN.replace("1000", "1.00E+03"),
    "thousands": CLEAN.replace("3000", '"3,000"').replace("4000", "4 000"),
    "decimal commas and thousands": CLEAN.replace(",", ";").replace(".", ",").replace("000", ".000"),
    "money": CLEAN.replace("-3.5", "($3.50)").replace("2.25", "2.25 €").replace("0.5", "50%"),
    "title rows": 'Orders, "stock" and more\nsep=,\n\n' + CLEAN,
    "headers in another case": CLEAN.replace("day,stock", " DAY,Stock "),
    "blank-looking lines": CLEAN.replace("\n", "\n \xa0\n\t\n,,\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("1\n", "1\r"),
    "Windows-1252": CLEAN.replace("\n", ",café\n").encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "apostrophes": CLEAN.replace("\n", ",'tis\n", 2).replace("0\n", "0,ours'\n").replace("1\n", "1,\n"),
    "an empty cell too many": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-2] + ',""\n',
    "units and totals": CLEAN.replace("done\n", "done\n,kg,EUR,,EUR,\n") + "Total,10000,8,,7,\n",
    "two files joined": CLEAN.replace("2,3000", CLEAN.split()[0] + "\n2,3000"),
    "interleaved episodes": "".join(CLEAN.splitlines(keepends=True)[n] for n in (0, 1, 3, 2, 4)),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_table_as_spreadsheets_save_it_reads_like_a_clean_one(how):
    assert_same(read(SAVED_AS[how]).arrays(), clean_arrays())


def test_decimal_commas_gzip_and_parquet():
    clean = read().arrays()
    duckdb.read_csv("log.csv").write_parquet("log.parquet")
    assert_same(read(None, "log.parquet").arrays(), clean)
    assert_same(read(gzip.compress(CLEAN.encode()), "log.csv.gz").arrays(), clean)
    assert_same(read(CLEAN.replace(",", ";").replace(".", ","), decimal=",").arrays(), clean)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN.replace("2.25", ""), "row 3, column 'price': it should be a number, and is empty"),
        (CLEAN.replace("2.25", "#DIV/0!"), "row 3, column 'price'.*#DIV/0!"),
        (CLEAN.replace("2.25", "NaN"), "row 3, column 'price'"),
        (CLEAN.replace("3000", '"30,00"'), "row 4, column 'stock'.*demos.decimal"),
        (CLEAN.replace("2.25", "N/A").replace("\n", "\n\n"), "row 5, column 'price'.*demos.columns.categories"),
        (CLEAN.replace("000,", " kg,"), "row 2, column 'stock'.*'1 kg'"),
        (CLEAN.replace("large,4", ",4"), "row 3, column 'order'.*empty"),
        (CLEAN.replace("none,-3.5", ","), "row 2, column 'profit'.*empty"),
        (CLEAN.replace("large", '"large'), "row 3: a quoted cell does not end"),
        (CLEAN.replace("4,1", "4,perhaps"), "row 3, column 'done'.*true or false"),
        (CLEAN.replace("small", "2"), "row 4, column 'order'.*mix numbers and text"),
        (CLEAN.replace("profit", "profits"), "no column 'profit'.*'profits'"),
        (CLEAN.replace("done", "price"), "two columns are named 'price'"),
        (CLEAN + "2,50", "row 6.*as many cells"),
        (CLEAN.replace("3000", "3,000"), "row 4.*as many cells"),
        (CLEAN.partition("\n")[0], "no rows of data"),
        (bytes(range(256)) + b"\0", "UTF-8"),
    ],
)
def test_a_wrong_cell_is_named_by_row_and_column(contents, message):
    with pytest.raises(ArgmaxError, match=message):
        read(contents)


UNEVEN = {
    "a short last row": (CLEAN + "2,50", 6),
    "a short first row": (CLEAN.replace("1000,", ""), 2),
    "a long row": (CLEAN.replace("3000", "3,000"), 4),
    "only long rows": (CLEAN.replace(",done", ""), 2),
    "a separator in a quoted name": (CLEAN.replace("done", '"done,really"') + "2,50", 6),
}


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(("contents", "row"), UNEVEN.values(), ids=UNEVEN)
def test_a_row_of_another_length_is_named(contents, row, separator):
    with pytest.raises(ArgmaxError, match=rf"row {row}\b.*as many cells"):
        read(contents.replace(",", separator))


def test_a_row_of_another_length_is_named_among_decimal_commas_in_a_gzipped_file_with_brackets_in_its_name():
    contents = (CLEAN + "2,50").replace(",", ";").replace(".", ",")
    with pytest.raises(ArgmaxError, match=r"row 6\b.*as many cells"):
        read(gzip.compress(contents.encode()), "log[1].csv.gz", decimal=",")


def test_a_table_that_really_has_one_column_is_not_called_uneven():
    with pytest.raises(ArgmaxError, match=r"no column 'price'.*has 'stock'"):
        read("stock\n1000\n2000\n")


def test_without_terminated_every_episode_is_truncated_and_the_run_says_so(caplog):
    logged = read(columns={"terminated": None})
    assert (logged.terminated.any(), logged.truncated.tolist()) == (False, [0, 1, 0, 1])
    assert "counts as truncated" in warnings_in(caplog)[0]


def test_next_observations_masks_and_actions_that_the_log_lacks():
    contents = "x,a,r,then,m0,m1,m2\n1,0,1,2,1,1,0\n2,1,1,3,0,1,1\n7,1,1,8,1,1,1\n"
    columns = {"observation": "x", "action": "a", "reward": "r", "episode": None, "terminated": None}
    columns |= {"next_observation": "then", "action_mask": ["m0", "m1", "m2"]}
    logged = read(contents, columns=columns, actions=[2])
    assert (logged.ends.tolist(), logged.final_observations.tolist()) == ([1, 2], [[3], [8]])
    with pytest.raises(ArgmaxError, match="3 columns, for the 2 actions"):
        read(contents, columns=columns)
    with pytest.raises(ArgmaxError, match=r"row 2, column 'a'.*mask forbids"):
        read(contents.replace("1,0,1,2,1", "1,0,1,2,0"), columns=columns, actions=[2])


def test_a_policy_answers_with_the_tables_own_names_for_the_actions():
    agent = argmax.load(cloned([]))
    assert [agent.act(row) for row in ([1000, 2.5], [2000, 2.25], [3000, 1.5])] == ["none", "large", "small"]


def test_names_stand_for_an_environments_actions_only_in_a_listed_order():
    Path("log.csv").write_text(CLEAN)
    observations = spaces.Box(0, 1e4, (2,))
    actions = spaces.Discrete(3)
    demos = {"path": "log.csv", "columns": COLUMNS}
    with pytest.raises(ArgmaxError, match=r"list them all in demos.actions"):
        argmax.agents.CQL(observations, actions, demos=demos)
    agent = argmax.agents.CQL(observations, actions, demos=demos | {"actions": ["none", "small", "large"]})
    np.testing.assert_array_equal(agent.core.dataset.demonstrations.actions, [0, 2, 1, 0])


@pytest.mark.parametrize(
    ("contents", "actions", "message"),
    [
        ("".join(CLEAN.splitlines(keepends=True)[n] for n in (0, 4, 3, 2, 1)), [], "sorted newest first"),
        (CLEAN.replace("small", "None"), [], "'None' and 'none' count as two actions"),
        (CLEAN.replace("small", "smal"), ["none", "small", "large"], "lacks the table's ['smal']"),
    ],
)
def test_a_table_that_is_likely_to_be_misread_gets_a_warning(contents, actions, message, caplog):
    read(actions=["huge"])
    assert not warnings_in(caplog)
    read(contents, actions=actions)
    assert message in warnings_in(caplog)[0]


def test_the_actions_are_counted_and_flags_are_no_names(caplog):
    caplog.set_level("INFO")
    read()
    assert "'large' 1, 'none' 2, 'small' 1." in caplog.text
    with pytest.raises(ValueError, match="in quotes"):
        read(actions=[False, True])


class Shifted(gymnasium.Env):
    """One step, whose reward is the action."""

    observation_space = spaces.Box(0, 1e4, (2,))
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        return np.float32([2000, 2.25]), {}

    def step(self, action):
        return self.reset()[0], action, True, False, {}


def cloned(actions, contents=CLEAN, out=None, **overrides):
    Path("log.csv").write_text(contents)
    demos = {"path": "log.csv", "columns": COLUMNS, "actions": actions, "pretrain_updates": 60, "holdout": 0}
    config = {"agent": "bc", "network": {"normalize": True}, "optimizer": {"lr": 0.01}, "engine": "eager"}
    return argmax.train({**config, "demos": demos, "steps": 0}, overrides, out, progress=False)


def test_names_stand_for_actions_that_do_not_start_at_zero():
    names = ["none", "small", "large"]
    assert argmax.evaluate(cloned(names).agent, 1, env=Shifted()).mean_return == 1
    assert cloned(names, env=Shifted).summary["eval_mean_return"] == 1


def test_a_number_never_stands_for_another_of_the_environments_numbers():
    numbered = CLEAN.replace("none", "-1").replace("small", "0").replace("large", "1")
    with pytest.raises(ArgmaxError, match="same numbers in another order"):
        argmax.evaluate(cloned([1, 0, -1], numbered).agent, 1, env=Shifted())
    with pytest.raises(ArgmaxError, match="same numbers in another order"):
        cloned([1, 0, -1], numbered, env=Shifted)


def test_init_from_does_not_swap_named_actions_in_silence(caplog):
    names = ["none", "small", "large"]
    cloned([], out="sorted")
    cloned(names, out="listed")
    with pytest.raises(ArgmaxError, match=r"in the order \['large', 'none', 'small'\]"):
        cloned(names, init_from="sorted")
    cloned(names, init_from="sorted", init_layers=["hidden"])
    in_env = {"env": Shifted, "steps": 0, "engine": "eager"}
    argmax.train(in_env, {"init_from": "listed"}, progress=False)
    assert not warnings_in(caplog)
    argmax.train(in_env, {"init_from": "sorted"}, progress=False)
    assert "are taken to be [-1, 0, 1]" in warnings_in(caplog)[0]


def test_the_logits_of_behaviour_cloning_do_not_depend_on_the_rewards_scale():
    plain, scaled = (cloned([], **{"agent.reward_scale": scale}).agent for scale in (1, "auto"))
    np.testing.assert_array_equal(plain.q_values([[1000, 2.5]]), scaled.q_values([[1000, 2.5]]))


def test_valid_utf_8_is_never_taken_for_windows_1252():
    contents = "day\tnote\tstock\n0\t€\t0.3\n"
    columns = {"observation": "day", "action": "note", "reward": "stock", "episode": None, "terminated": None}
    assert read(contents, columns=columns).meta["action_space"]["labels"] == ["€"]
