"""Tables as people have them: their containers, their order of time, and what their cells hold."""

from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError
from argmax.datasets.loading import load_demonstrations
from argmax.datasets.settings import DemoSettings
from argmax.envs.encoding.observations import ObservationEncoding
from tests.toys import assert_same, warnings_in

ROLES = {"observation": ["x"], "action": "a", "reward": "r", "episode": "e", "terminated": "end"}
STEPS = pd.DataFrame(
    {"e": [7, 7, 7, 8, 8, 8], "x": [1, 2, 3, 4, 5, 6], "a": [0, 1, 0, 1, 1, 0], "r": 0.5, "end": False}
)


def read(table, space=None, history=None, separator=",", **roles):
    if isinstance(table, pd.DataFrame):
        table.to_csv("log.csv", index=False, sep=separator)
        table = "log.csv"
    encoding = None if space is None else ObservationEncoding(space, history)
    return load_demonstrations(DemoSettings(path=table, columns=ROLES | roles), observations=encoding)


def test_a_workbook_a_parquet_folder_and_a_data_frame_read_like_the_csv_file():
    expected = read(STEPS).arrays()
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    for row in [["Steps"], [], list(STEPS), *STEPS.to_numpy().tolist()]:
        (book["log"] if "log" in book else book.create_sheet("log")).append(row)
    book.save("log.xlsx")
    assert_same(read("log.xlsx").arrays(), expected)
    book.copy_worksheet(book["log"])
    book.save("log.xlsx")
    with pytest.raises(ArgmaxError, match=r"demos.columns.sheet"):
        read("log.xlsx")
    assert_same(read("log.xlsx", sheet="LOG").arrays(), expected)

    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    duckdb.from_df(STEPS[:2]).write_parquet("parts/part-2.parquet")
    duckdb.from_df(STEPS[2:][["r", "end", "x", "e", "a"]].reset_index(drop=True)).write_parquet("parts/part-10.parquet")
    assert_same(read("parts").arrays(), expected)

    settings = DemoSettings(path="pandas:DataFrame", columns=ROLES)
    assert_same(load_demonstrations(settings, passed=STEPS.set_index("e")).arrays(), expected)


def test_neither_a_late_quote_nor_a_late_short_row_goes_unnoticed():
    lines = ["e,x,a,r,end", *(f"{n},{n},{'pq'[n % 2]},1,1" for n in range(21_000))]
    Path("log.csv").write_text("\n".join([*lines, '0,0,"p",1,1']))
    assert read("log.csv").meta["action_space"]["labels"] == ["p", "q"]
    Path("log.csv").write_text("\n".join([*lines[:3200], "1,2", *lines[3200:]]))
    with pytest.raises(ArgmaxError, match="row 3,201: it has 2 cells"):
        read("log.csv")


def test_three_digits_after_a_mark_are_settled_by_the_other_numbers_or_refused():
    def first(cells, reward=1):
        return read(STEPS[:2].assign(x=cells, r=reward), separator=";").observations[0, 0]

    assert first(["4.125", "80"]) == 4125
    assert first(["4.125", "80"], reward=0.5) == 4.125
    assert first(["4,125", "0,5"]) == 4.125
    with pytest.raises(ArgmaxError, match=r"column 'x': 4.125 could be a fraction or thousands.*demos.decimal"):
        first(["4.125", "7.375"])


TIMES = {
    "dates": {"when": pd.date_range("2025-01-30", periods=6)},
    "dates with the day first": {"when": pd.date_range("2025-01-30", periods=6).strftime("%d/%m/%Y")},
    "dates with the month's name": {"when": pd.date_range("2025-01-30", periods=6).strftime("%d %b %Y")},
    "step numbers": {"Step": [0, 1, 2, 0, 1, 2]},
    "only the ends": {"end": [0, 0, 1, 0, 0, 1]},
}


@pytest.mark.parametrize("how", TIMES)
def test_a_log_with_the_newest_row_first_is_read_forwards(how):
    table = STEPS.assign(**TIMES[how])
    assert read(table[::-1]).observations.ravel().tolist() == [1, 2, 3, 4, 5, 6]
    assert read(table).observations.ravel().tolist() == [1, 2, 3, 4, 5, 6]


def test_a_named_time_sorts_shuffled_rows_and_a_countdown_sorts_nothing():
    shuffled = STEPS.assign(clock=[5, 30, 200, 5, 6, 7]).iloc[[1, 5, 0, 3, 2, 4]]
    assert read(shuffled, time="clock").observations.ravel().tolist() == [1, 2, 3, 4, 5, 6]
    with pytest.raises(ArgmaxError, match=r"demos.columns.episode"):
        read(shuffled, time="clock", episode=None)
    assert read(STEPS.assign(time=-STEPS.x), observation=["x", "time"]).observations[0].tolist() == [1, -1]
    assert read(STEPS.assign(time=-STEPS.x, end=[0, 0, 1, 0, 0, 1])).observations[0].tolist() == [1]


def test_episode_values_that_may_have_been_used_again_get_a_warning_and_interleaved_ones_do_not(caplog):
    read(STEPS.assign(e=[7, 8] * 3))
    assert not warnings_in(caplog)
    read(pd.concat([STEPS, STEPS]))
    assert "have been joined, into 2 episodes" in warnings_in(caplog)[0]


def test_a_closing_row_gives_its_episodes_final_observation():
    table = STEPS.assign(a=[0, 1, None, 1, 0, None], r=[1, 2, None, 3, 4, None], end=[0, 0, 1, 0, 0, None])
    for logged in (read(table), read(table, episode=None)):
        assert logged.observations.ravel().tolist() == [1, 2, 4, 5]
        assert logged.final_observations.ravel().tolist() == [3, 6]
        assert (logged.terminated.tolist(), logged.truncated.tolist()) == ([0, 1, 0, 0], [0, 0, 0, 1])


@pytest.mark.parametrize("cell", ["[{} -1.]", "({}, -1)", "[[{}]\n [-1]]", "[np.float32({}), np.float32(-1.0)]"])
def test_an_array_in_a_cell_is_all_its_numbers(cell):
    cells = [cell.format(x) for x in STEPS.x]
    assert read(STEPS.assign(x=cells)).observations.tolist() == [[x, -1] for x in STEPS.x]
    with pytest.raises(ArgmaxError, match=r"row 7, column 'x'.*array of 2"):
        read(STEPS.assign(x=[*cells[:5], "[1 2 3]"]))


def test_discrete_values_are_taken_as_the_environment_gives_them():
    space = spaces.Tuple([spaces.Discrete(3, start=7), spaces.Box(0, 9, (1,))])
    assert read(STEPS, space, observation=["e", "x"]).observations[2:4].tolist() == [[1, 0, 0, 3], [0, 1, 0, 4]]


def test_single_steps_are_stacked_into_a_history_within_each_episode():
    logged = read(STEPS.assign(y=[2, 3, 10, 5, 6, 13]), spaces.Box(0, 99, (2, 1)), 2, next_observation="y")
    assert logged.observations[..., 0].tolist() == [[1, 1], [1, 2], [2, 3], [4, 4], [4, 5], [5, 6]]
    assert logged.final_observations[..., 0].tolist() == [[3, 10], [6, 13]]


def train(data, updates=2):
    demos = {"path": data, "columns": ROLES, "pretrain_updates": updates, "holdout": 0}
    return argmax.train({"agent": "bc", "engine": "eager", "demos": demos}, out="run", progress=False)


def test_a_run_from_a_data_frame_resumes_without_it():
    train(STEPS)
    assert train(STEPS.copy(), 3).agent.updates == 3
    assert argmax.resume("run", {"demos.pretrain_updates": 4}, progress=False).agent.updates == 4
    with pytest.raises(ArgmaxError, match="no longer has the data"):
        train(STEPS.assign(r=1), 5)


def test_a_replaced_table_is_noticed_and_one_that_was_only_saved_again_is_not(caplog):
    STEPS.to_csv("log.csv")
    train("log.csv")
    STEPS.assign(note="new").to_csv("log.csv", sep=";")
    assert train("log.csv", 3).agent.updates == 3
    STEPS.assign(x=-STEPS.x).to_csv("log.csv")
    with pytest.raises(ArgmaxError, match=r"log.csv no longer has the data.*--resume"):
        train("log.csv", 3)
    run = argmax.resume("run", {"demos.pretrain_updates": 4}, progress=False)
    np.testing.assert_array_equal(run.agent.core.dataset.demonstrations.observations.ravel(), STEPS.x)
    assert "log.csv no longer has" in warnings_in(caplog)[0]
