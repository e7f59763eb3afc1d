"""Policies that between them use every export rule and every kind of action, for the tests of each format."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

import argmax
from argmax import F, L, chainer
from argmax.engine.frontend.links import global_random
from tests import toys
from tests.engine import test_rules, zoo
from tests.engine.harness import with_held_arrays

OF_LEARNING = ("shifted images", "rows of a random table")
ACTIVATIONS = zoo.make("activations")[0].function
MORE_FUNCTIONS = {
    "convolutions": (
        [(2, 4, 7, 6), (6, 2, 3, 2), (6,)],
        lambda i, x, w, b: [
            F.convolution_2d(x, w, b, (2, 1), (1, 2), groups=2),
            F.convolution_2d(x[:, :2], w, None, 3, cover_all=True),
            F.convolution_2d(x[:, :2], w, b, dilate=2),
            F.convolution_1d(x[:, :2, 0], w[:, :, 0], b, 2, 1),
        ],
    ),
    "pooling with wide padding, and along one axis": (
        [(2, 3, 7, 6)],
        lambda i, x: [
            *(F.max_pooling_2d(x, 3, 2, 2), F.max_pooling_2d(x, 2), F.average_pooling_2d(x, 3, 2, 2)),
            *(F.max_pooling_2d(x, 5, 1, 2), F.max_pooling_2d(x, 3, 1, (1, 0)), F.average_pooling_2d(x, 3, 1, (0, 1))),
            *(F.max_pooling_1d(x[:, :, 0], 3, 2, 1), F.average_pooling_1d(x[:, :, 0], 2, 1, 1)),
        ],
    ),
    "linear layers and their norms": (
        [(4, 6), (6, 6), (6,), (6,)],
        lambda i, x, w, a, b: [
            *(F.linear(x, w, b), F.layer_normalization(x, a, b), F.batch_normalization(x, a, b)),
            F.group_normalization(F.reshape(x, (2, 6, 2)), 2, a, b),
        ],
    ),
    "activations": ([(3, 4)], lambda i, x: [ACTIVATIONS(x, F.identity, F.identity), F.relu(x)]),
    "the first axis": (
        [(3, 4), (1, 4), (4,)],
        lambda i, a, b, v: [
            *(F.concat([a, b], 0), F.stack([v, v * v]), F.softmax(a, 0), F.sum(a, 0), a[::-2], a[1:], a * b + v),
            *(
                F.broadcast_to(b, (3, 4)),
                F.add(a, a, a) / (v * v + 1),
                F.mean(v) * a,
                F.transpose(a),
                F.squeeze(F.expand_dims(v, 0)),
            ),
            *(F.linear_interpolate(a, a * a, -a), F.pad(a, 2, "reflect"), F.repeat(a, (1, 0, 2), 0), F.repeat(v, 2)),
        ],
    ),
    "a given mask of dropout": ([(3, 4)], lambda i, x: F.dropout(x, 0.5, mask=(x.array > 0).astype(np.float32))),
}
FUNCTIONS = {name: case for name, case in test_rules.FUNCTIONS.items() if name not in (*OF_LEARNING, "dropout")}
FUNCTIONS |= MORE_FUNCTIONS


class Showing(chainer.Chain):
    """A network whose Q-values are all the results of some of the `FUNCTIONS`.

    The indices are from the observation, and so are the function's arguments whose numbers `is_varying` accepts.
    """

    def __init__(self, names, is_varying):
        super().__init__()
        self.names = names
        self.is_varying = is_varying
        random = np.random.default_rng(0)
        arrays = [[random.standard_normal(shape, np.float32) for shape in FUNCTIONS[name][0]] for name in names]
        with self.init_scope():
            self.held = chainer.ChainList(*(with_held_arrays(*own)[0] for own in arrays))

    def forward(self, x):
        return F.stack([self.row(x[at]) for at in range(len(x))])

    def row(self, x):
        indices = F.cast(F.clip(abs(F.concat([x, x[:1] * 2], 0)) * 2, 0.0, 2.5), np.int32)
        results = []
        for name, link in zip(self.names, self.held, strict=True):
            arguments = [F.sin(p * (1 + x[at % 4])) if self.is_varying(at) else p for at, p in enumerate(link.params())]
            with chainer.using_config("train", True):
                found = FUNCTIONS[name][1](indices, *arguments)
            results += found if isinstance(found, list) else [found]
        return F.concat([F.flatten(F.cast(y, np.float32)) for y in results], 0)


def agent_showing(names, is_varying):
    link = Showing(names, is_varying)
    count = link(chainer.Variable(toys.X[:1])).shape[1]
    return toys.small_agent(actions=spaces.Discrete(count), network=link, engine="eager")


def messages_over_a_graph(x, embed, message, output):
    """A graph network in the usual style: the batch is one large graph, whose edges are in the observations."""
    nodes = F.reshape(embed(x), (-1, 4))
    offsets = 3 * np.arange(len(x), dtype=np.float32)[:, None]
    ends = (np.floor(np.clip(np.abs(x.array) * 2, 0, 2)) + offsets).astype(np.int32)
    sent = F.relu(message(nodes[ends[:, :2].ravel()]))
    return output(F.reshape(F.scatter_add(nodes, ends[:, 2:].ravel(), sent), (len(x), -1)))


def graph_network():
    with global_random(np.random.PCG64(0)):
        return zoo.Net(messages_over_a_graph, L.Linear(4, 12), L.Linear(4, 4), L.Linear(12, 2))


PLANT = spaces.Dict(
    valve=spaces.Discrete(3, start=-1),
    dials=spaces.Box(np.array([10, -0.1]), np.array([50, 0.7]), dtype=np.float64),
    pair=spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(2)]),
)
ACTION_SPACES = {
    "Discrete": (spaces.Discrete(5, start=-2), "auto"),
    "joint": (spaces.MultiDiscrete([[2, 3], [1, 2]], np.int32, start=[[5, 0], [1, -1]]), "joint"),
    "factored": (spaces.MultiDiscrete([3, 3, 2], start=[1, 2, 3]), "factored"),
    "Box": (spaces.Box(-2, 2, (1,)), "auto"),
    "Box with no axes": (spaces.Box(0, 9, (), np.uint8), "joint"),
    "Dict": (PLANT, "auto"),
    "joint Dict": (PLANT, "joint"),
}


def masked_agent(name):
    """An agent that has met masks, whose Q-values are rounded so that many are tied, and masks for `toys.X`."""
    space, form = ACTION_SPACES[name]
    settings = {"actions": space, "env": {"action_bins": 3}, "engine": "eager"}
    encoding = toys.small_agent(**settings, network={"actions": form, "hidden": []}).core.policy.actions
    link = zoo.Net(lambda x, a: F.floor(a(x)) + a(x) * 0, L.Linear(4, encoding.count))
    agent = toys.small_agent(**settings, network={"actions": form, "torso": link, "whole": True, "hidden": []})
    masks = np.random.default_rng(0).random((len(toys.X), encoding.count)) < 0.6
    masks[:, np.cumsum(encoding.sizes) - 1] = True
    agent.observe(toys.X[0], agent.act(toys.X[0], mask=masks[0]), 0, toys.X[1], False, mask=masks[0])
    return agent, masks


def actions_of(agent, observations, masks):
    """What `act` chooses for each observation, as one batch."""
    return batch_of(agent.action_space, [agent.act(x, mask=mask) for x, mask in zip(observations, masks, strict=True)])


def batch_of(space, members):
    return concatenate(space, members, create_empty_array(space, len(members)))


def by_name(batch, name="observations"):
    if not isinstance(batch, dict | tuple):
        return {name: batch}
    parts = batch.items() if isinstance(batch, dict) else enumerate(batch)
    return {key: array for part, inner in parts for key, array in by_name(inner, f"{name}.{part}").items()}


def agent_of_preset(name):
    """A preset's agent with its own kind of network, made narrow, and a batch of observations for it."""
    space = gymnasium.spaces.Box(0, 255, (2, 36, 36), np.uint8)
    space.seed(0)
    observations = np.array([space.sample() for _ in range(3)])
    settings = {"name": name, "network": {"hidden": [8], "width": 1}, "engine": "eager"}
    if name in toys.NEED_DEMONSTRATIONS:
        settings["demos"] = {"path": argmax.Demonstrations(observations, [0, 1, 2], np.ones(3), np.ones(3, bool))}
    return argmax.agents.Agent(space, spaces.Discrete(3), **settings), observations
