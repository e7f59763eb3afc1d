"""Whatever has a name is matched by it: columns, a Dict's keys, categories, actions and masks."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError
from argmax.datasets.loading import load_demonstrations
from argmax.datasets.settings import DemoSettings
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import build_space
from argmax.storage.archive import read_archive
from tests.toys import warnings_in

NOON = 1_750_000_000
LOG = pd.DataFrame(
    {
        "wind": [1.0, 2.0, 3.0, 4.0],
        "rain": [40.0, 10.0, 30.0, 20.0],
        "at": NOON + np.arange(4),
        "port": ["Oslo", "Málaga", "Oslo", "Bari"],
        "move": ["sail", "wait", "sail", "moor"],
        "gain": 1,
        "end": True,
    }
)
ROLES = {"observation": ["wind", "rain"], "action": "move", "reward": "gain", "terminated": "end"}
NUMBER = spaces.Box(0, 50, (1,))


def read(table, space=None, **roles):
    settings = DemoSettings(path="pandas:DataFrame", columns=ROLES | roles)
    return load_demonstrations(settings, observations=space and ObservationEncoding(space), passed=table)


def train(observation, table=LOG, out=None, **overrides):
    demos = {"path": table, "columns": ROLES | {"observation": observation}, "pretrain_updates": 1, "holdout": 0}
    config = {"agent": "cql", "engine": "eager", "network": {"hidden": [8]}, "demos": demos}
    return argmax.train(config, overrides, out, progress=False)


class Harbour(gymnasium.Env):
    """One step, with the observation of the log's first row, whose reward is the action."""

    action_space = spaces.Discrete(3)

    def __init__(self, keys=("rain", "wind")):
        self.observation_space = spaces.Dict([(key, NUMBER) for key in keys])

    def reset(self, *, seed=None, options=None):
        return {"wind": np.float32([1]), "rain": np.float32([40])}, {}

    def step(self, action):
        return self.reset()[0], action, True, False, {}


def test_a_tables_policy_takes_its_values_by_name_in_every_form():
    agent = argmax.load(train(["wind", "rain"]))
    expected = agent.q_values(LOG[["wind", "rain"]].to_numpy())
    swapped = LOG[["port", "rain", "wind"]]
    forms = [swapped, swapped.rename(columns=str.upper), swapped.to_dict("list"), swapped.to_dict("records")]
    for batch in [*forms, [row for _, row in swapped.iterrows()], list(swapped.itertuples()), swapped.to_records()]:
        np.testing.assert_array_equal(agent.q_values(batch), expected)
    with pytest.raises(ArgmaxError, match=r"no 'wind'. Did you mean 'winds'"):
        agent.act({"winds": 1, "rain": 2})
    assert agent.act(swapped.iloc[0], mask={"wait": True, "sail": False, "moor": False}) == "wait"
    vector = gymnasium.vector.SyncVectorEnv([Harbour] * 2)
    for env in (Harbour(), vector):
        assert argmax.evaluate(agent, 2, env=env, epsilon=0).mean_return == expected[0].argmax()


def test_numbered_columns_are_names_only_if_the_tables_were():
    for names, expected in ((["1", "0"], [[11, 10]]), (["wind", "rain"], [[10, 11]])):
        encoding = ObservationEncoding(spaces.Box(0, 99, (2,)), columns=names)
        assert encoding.encode(pd.DataFrame([[10, 11]])).tolist() == expected


def test_a_dicts_agent_takes_a_data_frame():
    agent = argmax.agents.DQN(Harbour().observation_space, Harbour.action_space, engine="eager")
    np.testing.assert_array_equal(agent.q_values(LOG[:1]), agent.q_values([Harbour().reset()[0]]))


def test_columns_go_to_the_keys_of_a_dict_that_they_name():
    space = spaces.Dict({"wind": NUMBER, "rain": NUMBER, "place": spaces.Box(0, 9, (2,))})
    table = LOG.assign(place_1=8, place_0=7, obs_wind=LOG.wind)
    assert read(table, space, observation=["obs_wind", "place_1", "rain", "place_0"]).observations[0].tolist() == [
        7,
        8,
        40,
        1,
    ]
    with pytest.raises(ArgmaxError, match=r"no 'rain'.*Rename"):
        read(LOG, Harbour().observation_space, observation=["gain", "at"])


def test_next_observations_and_masks_are_matched_by_name():
    table = LOG.assign(
        next_rain=-LOG.rain, nextWind=-LOG.wind, may_wait=[0, 1, 0, 0], may_sail=1, may_moor=[0, 0, 0, 1]
    )
    logged = read(table, next_observation=["next_rain", "nextWind"], action_mask=["may_wait", "may_sail", "may_moor"])
    assert logged.final_observations[0].tolist() == [-1, -40]
    assert logged.action_masks[1].tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ([2**62 + 1, 2**62 + 2] * 2, [2**62 + 1, 2**62 + 2]),
        (["n\u0303", "\u00f1", "o", "o"], ["o", "\u00f1"]),
        (["1_2", "1_2", "12_", "12_"], ["12_", "1_2"]),
    ],
)
def test_actions_are_the_same_just_if_their_names_are(cells, labels):
    assert read(LOG.assign(move=cells)).meta["action_space"]["labels"] == labels


def test_ids_that_a_float_would_merge_are_categories_and_so_are_declared_ones():
    logged = read(LOG.assign(ship=2**62 + np.array([0, 1, 1, 0])), observation=["ship", "wind"], categories="wind")
    assert logged.observations[1].tolist() == [0, 1, 0, 1, 0, 0]


def test_dates_are_seconds_in_the_table_and_when_acting():
    logged = read(LOG.assign(at=pd.to_datetime(LOG["at"], unit="s")), observation=["at"])
    assert logged.observations.ravel().tolist() == [-1.5, -0.5, 0.5, 1.5]
    encoding = ObservationEncoding(build_space(logged.meta["observation_space"]))
    same = [NOON, "2025-06-15 17:06:40+02:00", pd.Timestamp(NOON, unit="s")]
    assert encoding.encode([[moment] for moment in same]).ravel().tolist() == [-1.5] * 3


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y %H:%M", "%d %b %Y", "%H:%M"])
def test_a_policy_reads_dates_as_its_table_wrote_them(form):
    written = pd.to_datetime(["2011-03-11 01:00", "2011-05-03 02:00", "2011-05-04 03:00", "2011-10-20 04:00"])
    logged = read(LOG.assign(at=written.strftime(form)), observation=["at"])
    encoding = ObservationEncoding(build_space(logged.meta["observation_space"]))
    assert (np.diff(logged.observations.ravel()) > 0).all()
    assert encoding.encode([[text] for text in written.strftime(form)]).tolist() == logged.observations.tolist()


@pytest.mark.parametrize("columns", [["at", "wind"], ["at", "port", "wind"]])
def test_categories_and_unix_times_reach_a_saved_policy_and_its_onnx_model(columns, caplog):
    run = train(columns, **{"demos.holdout": 0.25, "eval.fqe_updates": 40})
    assert np.isfinite(run.metrics[-1]["holdout/fqe_value"])
    agent = argmax.load(run)
    rows = LOG.assign(wind=1.0, port=["Oslo", "Oslo", "Ma\u0301laga", "Kiel"])
    q = agent.q_values(rows)
    assert len(np.unique(q[:, 0])) == 4
    np.testing.assert_array_equal(agent.q_values(rows[columns].to_numpy().tolist()), q)
    inputs = {"observations": rows[["at", "wind"]].to_numpy()}
    if "port" in columns:
        assert sum("never saw 'Kiel' as 'port'" in message for message in warnings_in(caplog)) == 1
        encoded = agent.core.policy.observations.encode(rows)
        np.testing.assert_allclose(encoded[2:], [[0.5, 0, 1, 0, 1], [1.5, 1 / 3, 1 / 3, 1 / 3, 1]])
        inputs = {
            "observations.at": rows["at"].to_numpy(float),
            "observations.port": np.array(["Oslo", "Oslo", "Málaga", "Kiel"], object),
            "observations.wind": np.ones(4, np.float32),
        }
    argmax.export(agent, "policy.onnx")
    np.testing.assert_allclose(onnxruntime.InferenceSession("policy.onnx").run(None, inputs)[0], q, atol=1e-4)


def test_unix_times_stay_apart_in_a_run_that_has_an_environment_too():
    class Clocked(Harbour):
        def __init__(self):
            self.observation_space = spaces.Box(0, np.inf, (1,), np.float64)

        def reset(self, *, seed=None, options=None):
            return np.array([NOON + 1.0]), {}

    for steps in (2, 4):
        keys = {"env.id": Clocked, "steps": steps, "eval.episodes": 1, "demos.actions": ["sail", "wait", "moor"]}
        agent = train(["at"], out="run", **keys).agent
        assert agent.core.policy.observations.encode(LOG).ravel().tolist() == [-1.5, -0.5, 0.5, 1.5]


STILL = {"optimizer.lr": 1e-12}


def test_init_from_keeps_the_meaning_of_columns_categories_and_actions():
    first = train(["wind", "port", "at"], **{"demos.actions": ["wait", "sail", "moor"]})
    second = train(["at", "wind", "port"], LOG[:2], init_from=str(first.path), **STILL)
    assert second.agent.action_space.labels == ["wait", "sail", "moor"]
    np.testing.assert_allclose(second.agent.q_values(LOG), first.agent.q_values(LOG), atol=1e-5)


@pytest.mark.parametrize("network", [{"normalize": True, "noisy": True}, {"head": "ensemble", "members": 2}])
def test_init_from_keeps_the_q_values_when_the_table_has_a_new_category_and_a_new_column(network):
    settings = {f"network.{key}": value for key, value in network.items()}
    first = train(["port", "wind"], **settings)
    wider = LOG.assign(port=["Atlantis", *LOG.port[1:]])
    second = train(["rain", "port", "wind"], wider, init_from=str(first.path), **settings, **STILL)
    for rows in (LOG, wider):
        np.testing.assert_allclose(second.agent.q_values(rows), first.agent.q_values(rows), atol=1e-5)


def test_init_from_keeps_the_meaning_of_a_dicts_keys_also_after_a_resume():
    first = train(["wind", "rain"], **{"demos.actions": ["wait", "sail", "moor"]})
    expected = first.agent.q_values(LOG)
    config = {"env": {"id": Harbour}, "steps": 4, "engine": "eager", "eval": {"episodes": 1}}
    for source, out in ((first.path, "from a table"), ("from a table", "from that")):
        argmax.train(config, {"init_from": str(source), **STILL}, out, progress=False)
        run = argmax.train(config, {"init_from": str(source), "steps": 8, **STILL}, out, progress=False)
        np.testing.assert_allclose(run.agent.q_values(LOG), expected, atol=1e-5)


def test_a_dicts_keys_may_be_in_another_order_in_a_policy_or_a_recording():
    config = {"env": {"id": Harbour}, "steps": 0, "engine": "eager", "eval": {"episodes": 1}}
    first = argmax.train(config, progress=False)
    other_order = {"env.kwargs": {"keys": ["wind", "rain"]}, "init_from": str(first.path)}
    np.testing.assert_array_equal(
        argmax.train(config, other_order, progress=False).agent.q_values(LOG), first.agent.q_values(LOG)
    )
    recorded = argmax.record(lambda observation: 0, 1, env=Harbour(("wind", "rain")))
    agent = argmax.agents.CQL(Harbour().observation_space, Harbour.action_space, demos=recorded, engine="eager")
    assert agent.core.dataset.demonstrations.observations.tolist() == [[40, 1]]


FIXTURES = Path(__file__).parent.parent / "fixtures"


def test_a_policy_and_data_of_format_2_open_whole():
    expected = json.loads((FIXTURES / "policy-format-2/expected.json").read_text())
    agent = argmax.load(FIXTURES / "policy-format-2/policy.npz")
    np.testing.assert_allclose(agent.q_values(expected["observations"]), expected["q_values"], atol=1e-5)
    assert argmax.Demonstrations.load(FIXTURES / "policy-format-2/demos.npz").observations[1].tolist() == [
        3,
        -5,
        0,
        1,
        0,
    ]
    agent.save("again.npz")
    assert read_archive(Path("again.npz"), "")[0]["format"] == 2


def test_the_offsets_scales_dates_edits_and_masks_of_format_2_open_whole():
    folder = FIXTURES / "policy-format-2"
    for name, expected in json.loads((folder / "expected-by-file.json").read_text()).items():
        q = argmax.load(folder / name).q_values(expected["observations"])
        np.testing.assert_allclose(q, expected["q_values"], atol=1e-5)
    edited = argmax.load(folder / "edited.npz")
    assert edited.network.hidden[0].activation is argmax.F.tanh
    edited.network.output.b.array[2] += 100  # the action that was never legal
    assert edited.act([1.75e9, 1.0]) == 0


def test_a_released_tables_policy_takes_its_columns_by_name():
    expected = json.loads((FIXTURES / "table-0.2.0/expected.json").read_text())["q_values"]
    agent = argmax.load(FIXTURES / "table-0.2.0/policy.npz")
    for batch in ([[3, 4.5]], pd.DataFrame({"price": [4.5], "stock": [3]})):
        np.testing.assert_allclose(agent.q_values(batch), expected, atol=1e-5)
