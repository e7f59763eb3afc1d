"""A table's values that are easily lost: names that look like numbers, and numbers in extreme units."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import argmax
from argmax import ArgmaxError
from argmax.datasets.loading import infer_spaces, load_demonstrations
from argmax.datasets.settings import DemoSettings
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.fields import Field
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import LabelledDiscrete, labels_of

COLUMNS = {"observation": ["kind"], "action": "move", "reward": "gain", "terminated": "done"}


def read(cells, as_file=True, known=(None, None), columns=None, **settings):
    """A table with these cells as its categories and its actions, and its two spaces."""
    frame = pd.DataFrame({"kind": cells, "move": cells, "gain": 1.0, "done": True, "then": cells[0]})
    frame.to_csv("log.csv", index=False)
    demos = DemoSettings(path="log.csv", columns=COLUMNS | {"categories": ["kind"]} | (columns or {}), **settings)
    logged = load_demonstrations(demos, None, *known, None if as_file else frame)
    return logged, *infer_spaces(logged, demos)


@pytest.mark.parametrize("as_file", [True, False])
@pytest.mark.parametrize("names", [["1.1", "1.10"], ["007", "7"], ["1", "true"], ["1000", "1e3"], ["01", "02"]])
def test_names_that_look_like_numbers_stay_as_the_table_has_them(names, as_file):
    logged, observations, actions = read(names, as_file, columns={"next_observation": ["then"]})
    assert labels_of(actions) == list(observations.fields[0].categories) == names
    assert (logged.actions.tolist(), logged.observations.tolist()) == ([0, 1], [[1, 0], [0, 1]])
    assert ObservationEncoding(observations).encode({"kind": names[::-1]}).tolist() == [[0, 1], [1, 0]]
    assert [ActionEncoding(actions).from_user_action(name)[0] for name in names] == [0, 1]


@pytest.mark.parametrize(
    ("cells", "as_file", "labels"),
    [
        (["2", "2.0", "5.00", "-0.0", "0"], True, [0, 2, 5]),
        (["2", "2.0", "0.5"], False, [0.5, 2]),
        (["0.50", "1.25"], True, [0.5, 1.25]),
        (["1.10", "1.20"], False, ["1.10", "1.20"]),
        (["TRUE", "true", "False"], True, [0, 1]),
        (["1.1", "1.10", "2.0", "2"], True, ["1.1", "1.10", "2"]),
    ],
)
def test_one_number_in_two_forms_is_one_label(cells, as_file, labels):
    assert labels_of(read(cells, as_file)[2]) == labels


def test_a_table_follows_the_labels_that_are_in_use():
    names = ["1.2", "1.10", "1.1"]
    logged, _, actions = read(["1.10", "1.2"], actions=names)
    assert (labels_of(actions), logged.actions.tolist()) == (names, [1, 0])
    _, observations, actions = read(names)
    logged, *_ = read(["1.10"], known=(ObservationEncoding(observations), ActionEncoding(actions)))
    assert (logged.actions.tolist(), logged.observations.tolist()) == ([1], [[0, 1, 0]])
    logged, *_ = read(["07", "7", "03"], known=(None, ActionEncoding(LabelledDiscrete([3, 7]))))
    assert logged.actions.tolist() == [1, 1, 0]


def test_a_number_finds_its_padded_name_and_another_spelling_does_not():
    assert Field("id", categories=("007", "012")).indices_of([12, 7.0, "007", "07"]).tolist() == [1, 0, 0, -1]


def test_episodes_whose_ids_are_equal_as_numbers_stay_apart():
    frame = pd.DataFrame(
        {"kind": range(4), "move": 0, "gain": [1, 10, 2, 20], "done": False, "id": ["1.1", "1.10"] * 2}
    )
    demos = DemoSettings(path="log.csv", columns=COLUMNS | {"episode": "id"})
    assert sorted(load_demonstrations(demos, passed=frame).returns) == [3, 30]


def test_a_second_header_in_another_order_is_named_as_the_cause(tmp_path):
    (path := tmp_path / "log.csv").write_text("kind,move,gain,done\n1,0,2,1\nmove,kind,done,gain\n1,3,1,4\n")
    with pytest.raises(ArgmaxError, match=r"row 3.*a second header.*the same order"):
        load_demonstrations(DemoSettings(path=str(path), columns=COLUMNS))


def test_columns_in_extreme_units_give_the_policy_of_ordinary_ones():
    values = np.random.default_rng(0).random((40, 3))
    values[:2] = [[0], [0.75]]
    values = values.clip(0, 0.75)
    found = []
    for units in ([1, 1, 1], [2.0**-70, 2.0**-200, 2.0**100]):
        frame = pd.DataFrame(values * units, columns=list("xyz"))
        frame = frame.assign(move=np.arange(40) % 2, gain=values.sum(axis=1), done=True)
        demos = {"path": frame, "columns": COLUMNS | {"observation": list("xyz")}, "pretrain_updates": 5, "holdout": 0}
        config = {"agent": "cql", "engine": "eager", "demos": demos, "network": {"hidden": [8], "normalize": True}}
        run = argmax.train(config, out=f"run{len(found)}", progress=False)
        found.append(argmax.load(run.path).q_values(frame))
    np.testing.assert_allclose(found[1], found[0], atol=1e-3)
    argmax.export(run.agent, "model.onnx")
    exported = onnxruntime.InferenceSession("model.onnx").run(None, {"observations": values * units})[0]
    np.testing.assert_allclose(exported, found[0], atol=1e-3)
