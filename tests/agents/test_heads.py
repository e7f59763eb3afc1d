"""A head chooses the same action within an update as it does while acting."""

import numpy as np
import pytest

from argmax import chainer
from argmax.agents.acting.policy import only_legal
from argmax.agents.heads.built_in import built_in_heads
from argmax.config.loading import load_config
from argmax.plugs import slots

ACTIONS = 5


@pytest.mark.parametrize("name", slots.HEAD.built_ins)
@pytest.mark.parametrize("masked", [False, True])
def test_acting_and_the_update_agree_on_the_greedy_action(name, masked):
    head = built_in_heads(load_config("qr_dqn.yaml"))[name]()
    random = np.random.default_rng(0)
    shape = (40, ACTIONS) if name == "scalar" else (40, ACTIONS, head.atoms)
    output = chainer.Variable(random.standard_normal(shape, np.float32))
    masks = None
    if masked:
        masks = random.random((40, ACTIONS)) < 0.5
        masks[np.arange(40), random.integers(ACTIONS, size=40)] = True

    acting = head.best_actions(only_legal(head.q(output).array, masks))
    assert acting.tolist() == head.greedy_actions(output, masks).array.tolist()
    assert len(set(acting.tolist())) == ACTIONS
    assert masks is None or masks[np.arange(40), acting].all()
