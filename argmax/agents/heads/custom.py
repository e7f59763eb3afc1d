"""Tries a user's head before the network is built around it."""

import numpy as np

from argmax.agents.heads.head import Head
from argmax.engine.chainer_loader import chainer
from argmax.errors import ArgmaxError
from argmax.plugs import slots
from argmax.plugs.checks import described_result, trial


def check_head(head: Head, actions: int) -> None:
    """Run a user's head on made-up outputs, and raise an error if a result has the wrong shape or no gradient."""
    if not isinstance(head.atoms, int | np.integer) or head.atoms < 1:
        raise ArgmaxError(f"network.head: its atoms should be a whole number from 1 up, not {head.atoms!r}.")
    if isinstance(head, chainer.Link) and list(head.params()):
        raise ArgmaxError("network.head has parameters, which nothing would train. Put its layers in network.torso.")
    size = 5
    output = chainer.Variable(np.full((size, actions, head.atoms), 0.5, np.float32))
    outcome = output[:, 0]
    ones = chainer.as_variable(np.ones(size, np.float32))
    with trial(slots.HEAD.key), chainer.force_backprop_mode():
        targets = head.backup(outcome, ones, ones)
        wanted = {
            "q": (head.q(output), (size, actions)),
            "backup": (targets, outcome.shape),
            "td_loss": (head.td_loss(outcome, targets), (size,)),
            "td_errors": (head.td_errors(outcome, targets), (size,)),
        }
    for method, (result, shape) in wanted.items():
        if not isinstance(result, chainer.Variable) or result.shape != shape:
            raise ArgmaxError(
                f"network.head: for a batch of {size}, its {method} should give a variable of shape {shape}. It gave "
                f"{described_result(result)}."
            )
    if wanted["td_loss"][0].creator_node is None:
        raise ArgmaxError("network.head: its td_loss gives no gradient. Compute it with chainer.functions.")
