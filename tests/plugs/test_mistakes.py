"""Each mistake in a plug gets one error, which names the cause."""

import pytest

from argmax import ArgmaxError, F, L, chainer
from argmax.agents import Head
from tests import ideas, toys
from tests.toys import MASKED, small_agent


def q_of(nets, batch):
    return nets.online(batch.observations).q


class NotAChain:
    def __init__(self):
        self.layer = L.Linear(2, 1)

    def __call__(self, nets, batch):
        return self.layer(q_of(nets, batch))[:, 0]


class FlatHead(Head):
    def q(self, output):
        return output

    def td_loss(self, prediction, targets):
        return F.sum(prediction, axis=1)


class HeadWithLayer(ideas.TwoEstimates, chainer.Link):
    def __init__(self):
        chainer.Link.__init__(self)
        self.add_param("mixture", 2, initializer=0.5)


class OddState(ideas.Sticky):
    def get_state(self):
        return {"function": print}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"hooks": {"a": lambda nets: nets.online.outptu}}, r"hooks\.a failed after update 1: AttributeError.*outptu"),
        ({"hooks": {"a": lambda nets: {"sizes": [1, 2]}}}, r"hooks\.a .*one number for each name"),
        ({"replay": {"prioritized": True, "priority": lambda n, b, e: F.log(e * 0 - 1)}}, "priority is no longer"),
        ({"target": lambda n, b: F.mean(n.target(b.observations).legal(b.masks), axis=1)}, "illegal action"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_mistake_that_shows_only_in_training_stops_it_with_the_cause(settings, cause):
    with pytest.raises(ArgmaxError, match=cause):
        toys.train(**{key if key == "replay" else f"agent.{key}": settings[key] for key in settings}, env__id=MASKED)


MISTAKES = {
    "signature": ({"target": lambda batch: 0}, r"agent\.target should be callable as f\(nets, batch\)"),
    "not callable": ({"hooks": {"a": "tests.ideas:np"}}, r"agent\.hooks\.a should be callable as f\(nets\)"),
    "a column": ({"target": lambda nets, batch: batch.rewards[:, None]}, r"agent\.target .* \(8,\).*\(8, 1\)"),
    "no distribution": ({"name": "c51", "target": ideas.soft_target}, r"agent\.target .* \(8, 51\).*backup"),
    "a mean": ({"losses": {"a": lambda nets, batch: F.mean(q_of(nets, batch))}}, r"losses\.a .*no mean"),
    "no return": ({"losses": {"a": lambda nets, batch: None}}, r"losses\.a .*NoneType"),
    "no gradient": (
        {"losses": {"a": lambda nets, batch: q_of(nets, batch).array[:, 0]}},
        r"losses\.a gives no gradient",
    ),
    "target only": (
        {"losses": {"a": lambda nets, batch: nets.target(batch.observations).q[:, 0]}},
        r"losses\.a gives no gradient",
    ),
    "untrained": ({"losses": {"a": NotAChain}}, r"losses\.a uses parameters that nothing trains"),
    "raises": (
        {"target": lambda nets, batch: batch.reward},
        r"agent\.target failed .*test_mistakes\.py, line.*'reward'",
    ),
    "frozen count": ({"target": lambda nets, batch: batch.rewards * nets.updates}, r"agent\.target: nets\.updates is"),
    "reserved": ({"losses": {"td": q_of}}, "'td' is the name of a built-in term"),
    "nameless": ({"losses": {"tdd": {"weight": 0}}}, "'tdd' needs a name"),
    "unused term": ({"losses": {"cql": {"weight": 2}}}, "built-in term that is not in use"),
    "nothing left": ({"losses": {"td": {"weight": 0}}}, "nothing to learn"),
    "a list": ({"losses": [q_of]}, "give each entry a name"),
    "misspelt key": ({"losses": {"a": {"name": q_of, "wieght": 2}}}, r"agent\.losses\.a\.wieght.*'weight'"),
    "bad interval": ({"hooks": {"a": {"name": print, "every_updates": 0}}}, r"agent\.hooks\.a\.every_updates"),
    "misspelt name": ({"target": "tests.ideas:soft_targt"}, "Did you mean 'soft_target'"),
    "unknown built-in": ({"exploration": {"name": "boltzman"}}, "Did you mean 'boltzmann'"),
    "bad kwargs": ({"exploration": {"name": ideas.Sticky, "kwargs": {"repeat": 1}}}, "exploration: .*'repeat'"),
    "no choose": ({"exploration": {"name": q_of}}, "exploration: .* class with choose"),
    "odd state": ({"exploration": OddState}, "exploration: get_state.* cannot hold"),
    "no priorities": ({"replay": {"priority": ideas.capped}}, "prioritized"),
    "augment": ({"augment": lambda nets, x: x[:, :2]}, r"agent\.augment .*\(8, 4\)"),
    "misspelt kwargs": ({"hooks": {"a": {"name": ideas.shrink, "kwargs": {"factr": 1}}}}, r"hooks\.a: .*'factr'"),
    "masks times values": ({"losses": {"a": lambda nets, batch: q_of(nets, batch) * batch.masks}}, "bool"),
    "head with layers": ({"network": {"head": HeadWithLayer}}, r"network\.head has parameters"),
    "not a head": ({"network": {"head": ideas.Jitter}}, "subclass of argmax.agents.Head"),
    "head's shape": ({"network": {"head": FlatHead}}, r"network\.head: .* its q should"),
}


@pytest.mark.parametrize(("settings", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_one_clear_error_before_the_first_step(settings, cause):
    with pytest.raises(ArgmaxError, match=cause) as caught:
        small_agent(**settings)
    assert "\n" not in str(caught.value)


class TwoLayers(chainer.Chain):
    """A torso or a memory, whose second layer, of 20 weights, is set by `keep`."""

    state_sizes = (4,)

    def __init__(self, keep):
        super().__init__()
        with self.init_scope():
            self.first = L.Linear(None, 4)
            self.others = keep(L.Linear(4, 4))

    def forward(self, x, *state):
        output = self.others[0](self.first(x))
        return (output, output) if state else output


@pytest.mark.parametrize(("key", "named"), [("torso", "network"), ("memory", "network.memory")])
def test_a_layer_in_a_plain_list_counts_as_in_a_chain_list_and_one_in_a_closure_is_refused(key, named):
    def paths(keep):
        return [path for path, _ in small_agent(network={key: TwoLayers(keep), "hidden": [8]}).network.namedparams()]

    assert paths(lambda layer: [layer]) == paths(chainer.ChainList)
    with pytest.raises(ArgmaxError, match=f"{named}: the link uses 20 weights that it does not hold"):
        paths(lambda layer: [lambda x: layer(x)])
