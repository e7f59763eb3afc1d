"""What a hook needs to recycle single units, and the manual's ReDo, which does."""

import numpy as np
import pytest

from argmax import ArgmaxError, chainer
from argmax.engine.arrays import to_numpy
from tests.project.test_docs import examples
from tests.toys import X, fed, small_agent, weights_of

ASLEEP = {"hidden/0/linear": [1, 4], "hidden/1/linear": [2]}
READERS = {"hidden/1/linear": [1, 4], "output": [2], "value": [2]}


def manuals_redo():
    page = {"chainer": chainer}
    exec(next(text for text in examples("ideas.md") if "def redo" in text).partition("\nrecycled")[0], page)
    return page["redo"]


def state_of(agent):
    moments = agent.core.networks.optimizer.get_state()["moments"]
    return {**weights_of(agent), **moments, "q": agent.q_values(X)}


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_the_manuals_redo_renews_just_the_dormant_units_and_keeps_the_q_values(engine, device):
    """Public versions have zeroed the wrong axis and the readers' biases, and reset the wrong moments."""
    redo = manuals_redo()
    states = []

    def hook(nets):
        for layer, units in zip(nets.online.hidden, ASLEEP.values(), strict=True):
            layer.linear.b.array[...] = 20
            layer.linear.b.array[units] = -1000
        nets.online.hidden[1].linear.W.array[...] *= 0.01
        states.append(state_of(agent))
        logs = redo(nets)
        states.append(state_of(agent))
        return logs

    network = {"hidden": [6, 5], "dueling": True}
    hooks = {"redo": {"name": hook, "every_updates": 6}}
    agent = small_agent(network=network, hooks=hooks, engine=engine, device=device)
    fed(agent)
    before, after = states
    assert agent.metrics()["redo/dormant"] == pytest.approx(3 / 11)
    np.testing.assert_allclose(after.pop("q"), before["q"], rtol=1e-5)
    for key, values in after.items():
        is_moment = key[:2] in ("m/", "v/")
        layer, _, name = (key[2:] if is_moment else key).rpartition("/")
        expected = before[key].copy()
        if units := ASLEEP.get(layer):
            expected[units] = values[units] if name == "W" and not is_moment else 0
        if name == "W":
            expected[:, READERS.get(layer, [])] = 0
        np.testing.assert_array_equal(values, expected, key)
    assert all(before[key][1].any() for key in ("m/hidden/0/linear/W", "v/hidden/0/linear/W"))
    assert (after["hidden/0/linear/W"][[1, 4]] != before["hidden/0/linear/W"][[1, 4]]).all()

    fed(agent, 16)  # the renewed unit learns again, with the same plan
    assert weights_of(agent)["value/W"][0, 2] or weights_of(agent)["hidden/1/linear/W"][:, [1, 4]].any()
    assert agent.core.learner.compiled_update.compilations == (engine == "compiled")


def test_a_hook_gets_a_copy_of_the_last_batch_without_augmentation_or_bonus():
    batches = []
    plugs = {"augment": lambda nets, x: x + 1, "bonus": lambda nets, batch: batch.rewards * 0 + 1}
    fed(small_agent(hooks={"keep": lambda nets: batches.append(nets.batch)}, **plugs))
    for batch in batches:
        steps = batch.rows.array
        np.testing.assert_array_equal(batch.observations.array, X[steps])
        np.testing.assert_array_equal(batch.rewards.array, X[steps, 0])
    assert len({batch.rows.array.tobytes() for batch in batches}) == 6


def test_a_hook_runs_a_network_with_a_memory_along_the_batchs_sequences():
    gaps = []

    def hook(nets):
        x = nets.batch.observations
        along = nets.online(x).q.array
        gaps.append(abs(along - nets.online(x.array.copy()).q.array).max())
        for parameter in nets.online.memory.params():
            parameter.array *= 0.5
        gaps.append(abs(nets.online(x).q.array - along).max())

    network = {"hidden": [8], "memory": "gru"}
    fed(small_agent(network=network, sequence_length=3, hooks={"look": hook}, engine="eager"), 40)
    assert min(map(to_numpy, gaps)) > 1e-4


@pytest.mark.parametrize(
    ("reset", "message"),
    [
        (lambda nets: nets.reset_optimizer(nets.online.output, units=[True] * 16), "for the 2 units"),
        (lambda nets: nets.reset_optimizer(nets.online.output, inputs=[16]), "for the 16 inputs"),
        (lambda nets: nets.reset_optimizer(nets.online.output, inputs=[0.5]), "a mask or indices"),
        (lambda nets: nets.reset_optimizer(nets.online.output, inputs=[0, 1, 1]), "for the 16 inputs"),
        (lambda nets: nets.reset_optimizer(nets.online.output, units=[0, 1]), "Give a mask of booleans"),
        (lambda nets: nets.reset_optimizer(nets.target.output, units=[]), "no others learn"),
    ],
)
def test_units_that_do_not_fit_the_layer_are_refused(reset, message):
    with pytest.raises(ArgmaxError, match=message):
        fed(small_agent(hooks={"reset": reset}, engine="eager"))


@pytest.mark.parametrize(
    ("units", "cleared"), [([0, 0, 1, 1], [2, 3]), (np.float32([0, 0, 0, 1]), [3]), ([0] * 4, []), ([1, 0], [0, 1])]
)
def test_a_0_or_a_1_for_each_unit_is_a_mask_and_fewer_are_indices(units, cleared):
    def hook(nets):
        nets.online.hidden[0].linear.b.array[...] = 5  # so that every unit has a gradient
        nets.reset_optimizer(nets.online.hidden[0].linear, units=units)

    agent = fed(small_agent(network={"hidden": [4]}, hooks={"reset": hook}, engine="eager"))
    assert np.flatnonzero(state_of(agent)["v/hidden/0/linear/b"] == 0).tolist() == cleared
