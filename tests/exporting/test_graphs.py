"""Whatever compiles is exported, and an exported model chooses the actions that its agent does."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError, F, L
from argmax.agents.heads.head import Head
from argmax.agents.settings.presets import PRESETS
from argmax.cli import main
from argmax.engine.plan import rules as engine_rules
from argmax.exporting import onnx_writer
from argmax.exporting.graph.model import Model
from argmax.exporting.graph.operators import LOOK_UP, OPERATORS
from argmax.exporting.graph.rules import ONLY_IN_LEARNING, RULES
from tests import game_toys, toys
from tests.engine.zoo import Net
from tests.exporting import cases
from tests.project.test_docs import examples
from tests.toys import X, small_agent


def session_of(agent, **options):
    argmax.export(agent, "model.onnx", **options)
    onnx.checker.check_model("model.onnx", full_check=True)
    return onnxruntime.InferenceSession("model.onnx")


def test_every_rule_of_the_engine_has_an_export_rule():
    assert set(engine_rules.RULES) - set(RULES) == ONLY_IN_LEARNING


def test_onnx_has_every_operator():
    assert set(onnx_writer.WRITERS) == {*OPERATORS, LOOK_UP}


def test_every_export_rule_is_among_the_cases(monkeypatch):
    used = set()
    for name, rule in RULES.items():
        monkeypatch.setitem(RULES, name, lambda *given, name=name, rule=rule: used.add(name) or rule(*given))
    Model(cases.agent_showing(list(cases.FUNCTIONS), lambda at: True).core.policy, False, True)
    assert set(RULES) - used == {"RsqrtGPU"}


@pytest.mark.parametrize("name", cases.FUNCTIONS)
def test_onnxruntime_computes_each_function_of_observations_and_of_weights(name):
    choices = [lambda at: True, lambda at: at == 0, lambda at: at > 0]
    for is_varying in choices if len(cases.FUNCTIONS[name][0]) > 1 else choices[::2]:
        agent = cases.agent_showing([name], is_varying)
        (found,) = session_of(agent).run(None, {"observations": X[:3]})
        np.testing.assert_allclose(found, agent.q_values(X[:3]), rtol=1e-4, atol=1e-4)


def test_a_network_that_numbers_the_nodes_of_its_whole_batch_serves_any_batch_size():
    agent = small_agent(network=cases.graph_network(), engine="compiled")
    session = session_of(agent)
    for x in (X[:1], X):
        np.testing.assert_allclose(session.run(None, {"observations": x})[0], agent.q_values(x), atol=1e-5)


def test_an_index_out_of_range_is_an_error_and_never_reads_another_observation():
    link = Net(lambda x, a: a(x) * F.select_item(x, F.cast(x[:, 0], np.int32))[:, None], L.Linear(4, 2))
    session = session_of(small_agent(network=link, engine="eager"))
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"observations": np.float32([[4, 0, 0, 0], [1, 1, 1, 1]])})


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_every_presets_policy_gives_its_q_values_in_onnxruntime(name):
    agent, x = cases.agent_of_preset(name)
    state = {"state": np.zeros((len(x), size), np.float32)} if (size := agent.core.policy.state_size) else {}
    (found,) = session_of(agent).run(["q_values"], {"observations": x, **state})
    np.testing.assert_allclose(found, agent.q_values(x), rtol=1e-4, atol=1e-5)


def test_a_noisy_convolutional_network_has_one_node_for_each_layer():
    session_of(small_agent(spaces.Box(0, 255, (4, 36, 36), np.uint8), network={"noisy": True}, engine="eager"))
    operators = [node.op_type for node in onnx.load("model.onnx").graph.node]
    assert operators == ["Cast", "Mul", *["Conv", "Relu"] * 3, "Reshape", "Gemm", "Relu", "Gemm", "Identity"]


@pytest.mark.parametrize("name", cases.ACTION_SPACES)
def test_the_actions_are_the_agents_under_masks_and_ties(name):
    agent, masks = cases.masked_agent(name)
    expected = cases.by_name(cases.actions_of(agent, X, masks), "actions")
    session = session_of(agent, actions=True)
    assert [output.name for output in session.get_outputs()] == ["q_values", *expected]
    q, *found = session.run(None, {"observations": X, "mask": masks})
    np.testing.assert_array_equal(q, agent.core.policy.run(X)["q"])
    for ours, theirs in zip(found, expected.values(), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.slow
def test_the_command_adds_a_mask_only_with_its_flag_and_where_there_are_masks():
    def ports(*arguments):
        main(["export", *arguments[1:], "--out", arguments[0]])
        session = onnxruntime.InferenceSession(arguments[0])
        return [port.name for port in (*session.get_inputs(), *session.get_outputs())]

    toys.train(env__id=toys.MASKED, steps=20, engine="eager")
    assert ports("a.onnx", "run", "--trust") == ["observations", "q_values"]
    assert ports("b.onnx", "run", "--trust", "--actions") == ["observations", "mask", "q_values", "actions"]
    assert ports("c.onnx", "pretrained:cartpole", "--actions") == ["observations", "q_values", "actions"]


@pytest.mark.slow
@pytest.mark.parametrize("labels", [["hold", "kjøp", "sell"], [0, 10, 250]])
def test_a_tables_actions_come_under_their_labels(labels):
    table = pd.DataFrame({"x": X[:6, 0], "action": labels * 2, "reward": 1.0, "terminated": True})
    columns = {"observation": ["x"], "action": "action", "reward": "reward", "terminated": "terminated"}
    settings = {"demos.path": table, "demos.columns": columns, "demos.pretrain_updates": 0}
    agent = argmax.train("offline.yaml", settings | {"engine": "eager"}, progress=False).agent
    (found,) = session_of(agent, actions=True).run(["actions"], {"observations": X[:, :1] * 9})
    assert found.tolist() == [agent.act(x) for x in X[:, :1] * 9]


def test_actions_are_refused_for_weights_alone_and_for_a_head_that_chooses_in_python():
    class Worst(Head):
        def q(self, output):
            return output[:, :, 0]

        def td_loss(self, prediction, targets):
            return F.sum((prediction - targets) ** 2, axis=1)

        def best_actions(self, q):
            return q.argmin(axis=1)

    with pytest.raises(ArgmaxError, match="only weights"):
        argmax.export(small_agent(), "weights.npz", actions=True)
    agent = small_agent(network={"head": Worst()}, engine="eager")
    with pytest.raises(ArgmaxError, match="Worst chooses its actions in Python"):
        argmax.export(agent, "model.onnx", actions=True)


def test_a_games_policy_takes_the_player_and_the_mask():
    agent = game_toys.train(steps=12, eval__episodes=0).agent
    turns = list(itertools.product(range(1, 8), range(2), ([True, False], [False, True], [True, True])))
    stones, players, masks = map(np.array, zip(*turns, strict=True))
    inputs = {"observations.observation": stones, "observations.acting_player": players, "mask": masks}
    (found,) = session_of(agent, actions=True).run(["actions"], inputs)
    assert found.tolist() == [agent.act(n, mask=mask, player=("ann", "bob")[at]) for n, at, mask in turns]


def test_the_manuals_first_example_runs():
    main(examples("exporting.md", "sh")[0].split()[1:])
    exec(examples("exporting.md")[0], page := {})
    assert page["actions"].tolist() == [argmax.load("pretrained:cartpole").act(np.zeros(4))]
