"""Networks with a memory: what an update computes, and who carries the state."""

import copy

import gymnasium
import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import argmax
from argmax import ArgmaxError, F, L, chainer
from argmax.agents import R2D2
from benchmarks.learning.hard_tasks import MemoryChain
from tests import ideas, toys
from tests.toys import X, assert_same, fed, small_agent, weights_of

LENGTH = 4
BURN_IN = 3
N_STEP = 2
BATCH = 5
SHORT = {"sequence_length": LENGTH, "burn_in": BURN_IN}


class Elman(chainer.Chain):
    state_sizes = (6,)

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.layer = L.Linear(None, 6)

    def forward(self, x, state):
        state = F.tanh(self.layer(F.concat([x, state])))
        return state, state


def small_recurrent_agent(memory="lstm", network=(), **more):
    return small_agent(network={"hidden": [8], "memory": memory, **dict(network)}, **{**SHORT, **more})


def walk(link, observations, state):
    """Step a recurrent network through observations one at a time, and give each output and the last state."""
    outputs = []
    state = state[None]
    for observation in observations:
        output, state = link.step(chainer.Variable(observation[None]), state)
        outputs.append(output[0])
    return outputs, state


@pytest.fixture(scope="module")
def recurrent_agent():
    agent = fed(
        small_recurrent_agent(
            batch_size=BATCH, n_step=N_STEP, loss="mse", replay={"prioritized": True}, engine="eager"
        ),
        1,
    )
    for parameter in agent.core.networks.target.params():
        parameter.array *= 1.5
    return agent


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    ends=st.lists(st.tuples(st.integers(0, BURN_IN), st.integers(0, LENGTH + N_STEP)), min_size=BATCH, max_size=BATCH)
)
def test_an_update_is_that_of_each_sequence_by_itself_with_no_padding(recurrent_agent, ends):
    """The padding here is random, so nothing of it may reach the loss, the gradient or the priorities."""
    program = recurrent_agent.core.learner.program
    networks = recurrent_agent.core.networks
    random = np.random.default_rng(0)
    inputs = {name: random.random(x.shape).astype(x.dtype) for name, x in program.inputs.items()}
    inputs["actions"] = random.integers(2, size=LENGTH * BATCH).astype(np.int32)
    inputs["earlier"], inputs["later"] = np.array(ends, np.int32).T
    found = program.compute_loss(**{name: chainer.Variable(x, requires_grad=False) for name, x in inputs.items()})

    losses = []
    priorities = []
    for n, (earlier, later) in enumerate(ends):
        seen = inputs["observations"][n::BATCH]
        q = []
        for link in (networks.online, networks.target):
            state = chainer.as_variable(walk(link, seen[BURN_IN - earlier : BURN_IN], inputs["states"][n])[1])
            q.append(walk(link, seen[BURN_IN : BURN_IN + later + 2], state.array[0])[0])
        errors = []
        for step in range(min(later + 1, LENGTH)):
            at = step * BATCH + n
            ahead = min(step + N_STEP, later + 1)
            target = inputs["rewards"][at] + inputs["discounts"][at] * q[1][ahead].array[q[0][ahead].array.argmax()]
            errors.append(q[0][step][inputs["actions"][at]] - target)
        losses += [error**2 * inputs["weights"][n] for error in errors]
        sizes = [abs(float(error.array)) for error in errors]
        priorities.append(0.9 * max(sizes) + 0.1 * np.mean(sizes))
    expected = sum(losses) / len(losses)
    parameters = list(networks.online.params())
    np.testing.assert_allclose(found.loss.array, expected.array, rtol=1e-4)
    np.testing.assert_allclose(found.errors.array, priorities, rtol=1e-4)
    for ours, theirs in zip(chainer.grad([found.loss], parameters), chainer.grad([expected], parameters), strict=True):
        np.testing.assert_allclose(ours.array, theirs.array, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "switches",
    [
        {"network.memory": "gru", "network.head": "implicit", "network.atoms": 4, "agent.munchausen": True},
        {"network.memory": Elman, "network.head": "ensemble", "agent.augment": ideas.add_noise, "agent.n_step": 2},
        {"agent.name": "dqfd", "network.memory": "lstm", "replay.device": "cpu", "agent.n_step": 2},
        {"agent.name": "r2d2", "network.noisy": True, "replay.capacity": 32},
        {"agent.name": "pqn", "network.memory": "gru", "agent.rollout": {"size": 16, "epochs": 2, "minibatches": 2}},
    ],
    ids=["implicit", "ensemble", "demonstrations", "r2d2", "pqn"],
)
def test_a_memory_goes_with_the_other_switches_and_matches_eager_chainer(switches, device):
    if device == "gpu" and "agent.name" not in switches:
        pytest.skip("the mock is slow to compile, and the replay's part of these is that of r2d2")

    def weights(out, **more):
        keys = {
            "env.id": "tests.algorithms.test_presets:Lenient",
            "steps": 64,
            "exploration.start": 1,
            "exploration.end": 1,
        }
        keys |= {"agent.sequence_length": 2, "agent.burn_in": 1, "network.memory_size": 8, "eval.episodes": 0}
        if switches.get("agent.name") == "dqfd":
            keys["demos"] = {"path": toys.masked_demonstrations(), "pretrain_updates": 3}
        return weights_of(toys.train(out, optimizer={"lr": 0.01, "eps": 0.01}, **keys, **switches, **more).agent)

    ours = weights("ours", device=device, engine="compiled")
    plain = weights("plain", device="cpu", engine="eager")
    assert_same(ours, plain, rtol=1e-3, atol=1e-4)


def test_act_carries_the_state_and_nothing_else_moves_it():
    agent = small_recurrent_agent(engine="eager")
    expected = [output.array for output in walk(agent.network, X[:4], np.zeros(128, np.float32))[0]]
    other = agent.actor()
    for step in range(4):
        np.testing.assert_allclose(agent.q_values(X[[step, step]]), [expected[step]] * 2, atol=1e-6)
        assert agent.act(X[step]) == expected[step].argmax()
        other.act(X[9])
        agent.act(X[9], stream=1)
        argmax.evaluate(agent, 1, env="CartPole-v1")
    twin = copy.deepcopy(agent)
    np.testing.assert_array_equal(twin.q_values(X), agent.q_values(X))
    for player in (agent, other):
        assert not np.allclose(player.q_values(X[:1]), expected[0], atol=1e-6)
        player.start_episode()
        np.testing.assert_allclose(player.q_values(X[:1])[0], expected[0], atol=1e-6)


@pytest.mark.parametrize("acts", [True, False])
def test_observe_stores_the_state_from_before_the_burn_in_and_forgets_at_an_end(acts):
    agent = small_recurrent_agent(engine="eager")
    for step in range(7):
        if acts:
            agent.act(X[step], explore=True)
        agent.observe(X[step], 0, 0.0, X[step + 1], False, step == 6)
    states = [walk(agent.network, X[:steps], np.zeros(128, np.float32))[1].array[0] for steps in (1, 3)]
    np.testing.assert_allclose(agent.core.learner.replay.storage.side.arrays["states"][1:3], states, atol=1e-6)
    np.testing.assert_allclose(agent.q_values(X[:1]), agent.network(X[:1]).array, atol=1e-6)


def test_a_subclass_and_a_callback_that_act_change_nothing():
    class Overriding(R2D2):
        def act(self, observation, explore=False, mask=None, *, stream=None):
            return super().act(observation, explore, mask, stream=stream)

        def observe(self, *arguments, stream=None, **more):
            super().observe(*arguments, stream=stream, **more)

    def trained(kind, callback):
        agent = kind(toys.VECTORS, toys.TWO_ACTIONS, **SHORT, learning_starts=40, batch_size=2, engine="eager")
        trainer = argmax.Trainer(agent, toys.Sampled(toys.VECTORS), progress=False)
        for _ in range(4):
            trainer.run(13)
            callback(agent)
        return weights_of(agent)

    assert_same(trained(Overriding, lambda agent: agent.act(X[0])), trained(R2D2, lambda agent: None))


@pytest.mark.parametrize(("memory", "head"), [("lstm", "implicit"), ("gru", "scalar"), (Elman, "ensemble")])
def test_onnx_takes_and_gives_the_state(memory, head):
    agent = small_recurrent_agent(memory, {"head": head}, engine="eager")
    argmax.export(agent, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for observation in X[:5]:
        q, state = session.run(["q_values", "next_state"], {"observations": observation[None], "state": state})
        np.testing.assert_allclose(q, agent.q_values([observation]), atol=1e-5)
        agent.act(observation)


@pytest.mark.slow
def test_it_learns_to_remember_and_evaluation_recording_and_loading_carry_the_state():
    keys = {"env.id": MemoryChain, "env.kwargs.length": 3, "steps": 3000, "exploration.decay_steps": 1000}
    keys |= {
        "agent.sequence_length": 4,
        "agent.burn_in": 0,
        "agent.learning_starts": 100,
        "agent.target_sync_every": 50,
    }
    run = argmax.train("r2d2.yaml", keys | {"optimizer.lr": 3e-3, "eval.episodes": 0}, "run", progress=False)
    agent = argmax.load(run.path, trust=True)
    assert argmax.evaluate(agent, 20).returns == [1] * 20
    assert argmax.record(agent, 20).rewards.sum() == 20


def test_held_out_episodes_are_played_through_from_their_starts():
    teacher = small_recurrent_agent(engine="eager", network={"head": "ensemble"})
    log = argmax.record(teacher, 8, env="CartPole-v1")
    teacher.save("teacher.npz")
    keys = {"demos": {"path": log, "holdout": 0.5, "pretrain_updates": 1}, "init_from": "teacher.npz", "steps": 0}
    network = {"hidden": [8], "memory": "lstm", "head": "ensemble"}
    run = argmax.train({**keys, "network": network, "optimizer": {"lr": 0}, "engine": "eager"}, progress=False)
    assert len(set(log.actions)) == 2
    assert [row["holdout/agreement"] for row in run.metrics if "holdout/agreement" in row] == [1]


def test_recording_a_method_that_acts_clears_the_state_between_episodes():
    agent = small_recurrent_agent(engine="eager", network={"head": "ensemble"})
    whole = argmax.record(agent, 6, env="CartPole-v1")
    for player in (agent.act, agent.actor()):
        np.testing.assert_array_equal(argmax.record(player, 6, env="CartPole-v1").actions, whole.actions)


def test_slips_in_a_loop_of_ones_own_are_named_once(caplog):
    agent = fed(small_recurrent_agent(engine="eager"), 10)
    agent.start_episode()
    agent.act(X[20])
    agent.observe(X[20], 0, 0.0, X[21], False)
    assert not caplog.text
    for _ in range(2):
        agent.observe(X[30], 0, 0.0, X[31], False)
        agent.act(X[31])
        agent.act(X[31])
        agent.observe(X[31], 0, 0.0, X[32], False)
    assert [warning.split()[0] for warning in toys.warnings_in(caplog)] == ["observe", "act"]


@pytest.mark.parametrize("name", ["double_dqn", "drqn"])
def test_init_from_brings_the_memory_the_members_and_the_norms(name):
    network = {
        "memory": "gru",
        "memory_size": 5,
        "head": "ensemble",
        "members": 3,
        "prior_scale": 7,
        "channel_norm": True,
    }
    keys = {"env.id": "tests.toys:small_images", "steps": 0, "engine": "eager", "eval.episodes": 0}
    first = toys.train("first", network=network, **keys).agent
    second = argmax.train(None, {**keys, "init_from": "first", "agent.name": name}, progress=False).agent
    images = [first.observation_space.sample()]
    np.testing.assert_array_equal(second.member_q_values(images), first.member_q_values(images))
    with pytest.raises(ArgmaxError, match=r"network\.prior_scale cannot change"):
        argmax.load("first", trust=True, overrides={"network.prior_scale": 1})


class NoTuple(Elman):
    def forward(self, x, state):
        return super().forward(x, state)[0]


class Stateful(Elman):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.lstm = L.LSTM(6)

    def forward(self, x, state):
        return self.lstm(x), state


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: small_recurrent_agent(L.Linear(2)), "with state_sizes"),
        (lambda: small_recurrent_agent(NoTuple), "NoTuple should give a tuple.*It gave one array"),
        (lambda: small_recurrent_agent(Stateful), "keeps state on the link"),
        (lambda: small_recurrent_agent("rnn"), "none of lstm, gru"),
        (lambda: small_recurrent_agent(replay={"sequence_stride": 5}), "some steps would never count"),
        (lambda: small_recurrent_agent(replay={"capacity": 3}), "replay.capacity should be at least 4"),
        (
            lambda: small_recurrent_agent(losses={"a": lambda nets, b: nets.online(b.observations * 2).q[:, 0]}),
            "agent.augment",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ArgmaxError, match=message):
        make()


def test_r2d2s_replay_of_atari_is_little_larger_than_dqns():
    space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    sizes = [
        small_agent(space, network=network, sequence_length=80, burn_in=40, replay={"capacity": 20_000})
        .core.builder.replay_spec()
        .whole_layout.bytes
        for network in ({"hidden": [4]}, {"hidden": [4], "memory": "lstm", "memory_size": 512})
    ]
    assert sizes[0] < sizes[1] < 1.02 * sizes[0]
