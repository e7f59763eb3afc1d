"""A user's own targets, losses, hooks, explorers, augmentation, priorities and heads."""

import collections
import copy
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import argmax
from argmax import ArgmaxError, F, L, chainer
from argmax.agents.settings.presets import PRESETS
from argmax.plugs.state import MadePlugs, plug_states, set_plug_states
from tests import ideas, toys
from tests.toys import X, assert_same, fed, small_agent, weights_of

EVERYTHING = {
    "agent.target": "tests.ideas:soft_target",
    "agent.losses": {"reward": {"name": "tests.ideas:PredictReward", "weight": 0.1}},
    "agent.hooks": {"renew": {"name": "tests.ideas:renew_output", "every_updates": 7}},
    "agent.augment": {"name": "tests.ideas:add_noise", "kwargs": {"size": 0.2}},
    "exploration": {"name": "tests.ideas:Sticky", "kwargs": {"repeats": 4}, "decay_steps": 10_000},
    "replay": {"prioritized": True, "priority": "tests.ideas:capped"},
    "network.torso": {"name": "tests.toys:Mlp", "kwargs": {"outputs": 5}},
    "optimizer": {"lr": 0.01, "eps": 0.01},
}


def test_all_plugs_together_match_eager_chainer_and_are_logged_and_named(device, caplog):
    ours = toys.train("ours", **EVERYTHING, steps=140, engine="compiled", device=device)
    plain = toys.train("plain", **EVERYTHING, steps=140, engine="eager", device="cpu")
    assert_same(ours.agent.core.get_state()["engine"], plain.agent.core.get_state()["engine"], rtol=1e-3, atol=1e-4)
    row = ours.metrics[0]
    assert row["loss"] == pytest.approx(row["loss/td"] + row["loss/reward"])
    assert row["loss/reward"] > 0
    assert Path("ours/config.yaml").read_text().count("tests.ideas:") == 6
    assert not caplog.text


def test_a_resume_is_bit_for_bit_and_needs_trust(device):
    settings = {**EVERYTHING, "replay.beta_steps": 100, "device": device}
    straight = toys.train("straight", **settings, steps=160)
    toys.train("stopped", **settings, steps=101)
    with pytest.raises(ArgmaxError, match="--trust"):
        argmax.resume("stopped", {"steps": 160})
    resumed = argmax.resume("stopped", {"steps": 160}, trust=True, progress=False)
    assert_same(resumed.agent.core.get_state(), straight.agent.core.get_state())
    assert len(resumed.agent.core.get_state()["engine"]["frozen"]) == 2


class Distil(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.teacher = L.Linear(4, 2, initialW=0.5)

    def forward(self, nets, batch):
        return F.sum((nets.online(batch.observations).q - self.teacher(batch.observations).array) ** 2, axis=1)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_l2_leaves_alone_what_gets_no_gradient(engine):
    loss = Distil()
    fed(small_agent(losses={"distil": loss}, optimizer={"l2": 0.1}, engine=engine))
    assert (loss.teacher.W.array == 0.5).all()


class Centred(chainer.Link):
    """A target with a running mean of the rewards."""

    def __init__(self):
        super().__init__()
        self.add_persistent("mean", np.zeros(1, np.float32))

    def forward(self, nets, batch):
        self.mean += 0.1 * (batch.rewards.array.mean() - self.mean)
        return batch.rewards - self.mean


def test_a_target_that_is_a_link_is_checkpointed():
    straight = toys.train("straight", agent__target=Centred, steps=120)
    toys.train("stopped", agent__target=Centred, steps=80)
    assert_same(weights_of(toys.train("stopped", agent__target=Centred, steps=120).agent), weights_of(straight.agent))


def test_a_target_that_reads_the_agents_steps_falls_back_and_is_right(caplog):
    def trained(engine):
        agents = []
        agents.append(small_agent(target=lambda n, b: b.rewards * sum(a.steps > 150 for a in agents), engine=engine))
        return weights_of(fed(agents[0], 200))

    assert_same(trained("auto"), trained("eager"), rtol=1e-3, atol=1e-5)
    assert ["keep changing" in text for text in caplog.messages] == [True]


def test_a_hook_can_copy_the_network_and_log_numbers():
    def hook(nets):
        nets.target.copyparams(nets.online)
        twin, x = copy.deepcopy(nets.online), chainer.Variable(X)
        return {"gap": F.max(abs(twin(x) - nets.target(X).q)), "updates": nets.updates}

    metrics = fed(small_agent(hooks={"sync": hook})).metrics()
    assert (metrics["sync/gap"], metrics["sync/updates"]) == (0, 6)


def test_dropout_is_active_in_an_augmentation():
    ours = fed(small_agent(augment=lambda nets, x: F.dropout(x), engine="compiled"))
    assert not np.allclose(ours.q_values(X), fed(small_agent()).q_values(X))


def test_a_state_comes_back_in_the_same_kinds_of_container():
    state = [collections.Counter("aab"), collections.defaultdict(list, {(1, 2): [3]}), collections.OrderedDict(a=1)]
    before, after = ideas.Sticky(), ideas.Sticky()
    before.held = state
    set_plug_states(MadePlugs(explorer=after), plug_states(MadePlugs(explorer=before)))
    assert repr(after.held) == repr(state)


def test_a_policy_acts_without_the_plugs_that_trained_it():
    agent = fed(small_agent(**ideas.whole_idea(2)))
    agent.save("policy.npz")
    loaded = argmax.load("policy.npz")
    np.testing.assert_array_equal(loaded.q_values(X), agent.q_values(X))
    assert argmax.evaluate(loaded, 1, env="CartPole-v1", epsilon=0.1).returns
    with pytest.raises(ArgmaxError, match="--trust"):
        fed(loaded)


@pytest.mark.parametrize("name", [name for name in PRESETS if name not in toys.NEED_DEMONSTRATIONS])
def test_the_built_in_update_can_be_written_as_a_users(name):
    def my_td(nets, batch):
        with chainer.no_backprop_mode():
            targets = built_in.core.builder.objective.target(nets, batch)
        return nets.online(batch.observations).td_loss(batch.actions, targets)

    built_in = fed(small_agent(name=name, **toys.SMALL_SIZES.get(name, {})))
    own = fed(
        small_agent(
            name=name, **toys.SMALL_SIZES.get(name, {}), losses={"td": {"weight": 0}, "mine": my_td}, engine="compiled"
        )
    )
    assert_same(weights_of(own), weights_of(built_in), rtol=1e-4, atol=1e-6)
    assert "loss/td" not in own.metrics()


def test_a_target_and_a_loss_by_hand():
    """One step of plain SGD on a linear network, from Q = 0 on the observation (1, 0, 0, 0)."""
    agent = small_agent(
        network=L.Linear(4, 2, nobias=True, initialW=0),
        optimizer={"name": "sgd", "lr": 0.1},
        learning_starts=1,
        train_every=1,
        loss="mse",
        target=lambda nets, batch: batch.rewards * 3 + F.sum(nets.online(batch.observations).q, axis=1),
        losses={"down": {"name": lambda nets, batch: nets.online(batch.observations).q[:, 1], "weight": 0.5}},
    )
    agent.observe([1, 0, 0, 0], 0, 1.0, [0, 0, 0, 0], False)
    assert agent.q_values([[1, 0, 0, 0]])[0] == pytest.approx([0.1 * 2 * 3, -0.1 * 0.5])


@pytest.mark.parametrize("head", ["scalar", "categorical", "implicit"])
def test_a_loss_with_parameters_learns(head):
    loss = ideas.PredictReward()
    agent = small_agent(network={"hidden": [16], "head": head}, losses={"reward": loss}, optimizer={"lr": 0.02})
    first = fed(agent, 60).metrics()["loss/reward"]
    fed(agent, 500).metrics()
    assert fed(agent, 60).metrics()["loss/reward"] < first / 10
    assert loss.out.W.shape == (1, 16)


def test_random_numbers_and_schedules_move_from_update_to_update(device):
    def term(value):
        return lambda nets, batch: nets.online(batch.observations).q[:, 0] * 0 + value(nets)

    losses = {
        "uniform": term(lambda nets: F.mean(nets.uniform((40_000,)))),
        "square": term(lambda nets: F.mean(nets.normal(40_000) ** 2)),
        "product": term(lambda nets: F.mean(nets.normal(40_000) * nets.normal(40_000))),
        "schedule": term(lambda nets: nets.schedule(10, 0, 50)),
    }
    agent = fed(small_agent(losses=losses, engine="compiled", device=device), 36)
    rows = [fed(agent, 4).metrics() for _ in range(4)]
    assert [row["loss/schedule"] for row in rows] == pytest.approx([2, 1.2, 0.4, 0])
    for name, mean in (("uniform", 0.5), ("square", 1), ("product", 0)):
        values = [row[f"loss/{name}"] for row in rows]
        assert values == pytest.approx([mean] * 4, abs=0.03)
        assert len(set(values)) == 4


def test_a_hook_runs_when_due_and_reaches_everything():
    seen = []

    def hook(nets):
        seen.append((nets.updates, nets.online(X[:1]).q.shape, list(nets.losses)))
        nets.online.output.b.array = np.array([7, 8], np.float32)
        nets.online.output.W.array *= 0

    hooks = {"look": {"name": hook, "every_updates": 3}}
    agent = fed(small_agent(hooks=hooks, losses={"reward": ideas.PredictReward}))
    assert seen == [(3, (1, 2), ["reward"]), (6, (1, 2), ["reward"])]
    assert agent.q_values(X[:1]).tolist() == [[7, 8]]


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_after_a_reset_adam_takes_its_first_step_again_at_the_present_rate(engine):
    """A first step of Adam moves every weight by the learning rate."""
    hooks = {"reset": {"name": lambda nets: nets.reset_optimizer(nets.online.output), "every_updates": 5}}
    optimizer = {"lr": 0.01, "lr_end": 0, "decay_steps": 100, "max_grad_norm": None}
    agent = fed(small_agent(hooks=hooks, optimizer=optimizer, engine=engine, batch_size=32), 56)
    for rate in (0.004, 0.002):
        before = weights_of(agent)
        moved = {key: abs(values - before[key]) for key, values in weights_of(fed(agent, 4)).items()}
        np.testing.assert_allclose(moved["output/b"], rate, rtol=1e-3)
        assert np.median(moved["hidden/0/linear/W"]) < 0.9 * rate
        fed(agent, 16)


def test_a_priority_rule_sets_the_priorities():
    replay = {"prioritized": True, "alpha": 1, "bonus": 0.25, "priority": lambda nets, batch, errors: batch.rewards}
    agent = fed(small_agent(replay=replay), 40)
    rows = agent.core.learner.replay.batch["rows"]
    priorities = agent.core.get_state()["learner"]["sampler"]["priorities"]
    np.testing.assert_allclose(priorities[rows], abs(X[rows, 0]) + 0.25, rtol=1e-6)


def test_augmentation_changes_both_observations_for_learning_only():
    augmented, plain = fed(small_agent(augment=lambda nets, x: x * 2)), small_agent()
    for at in range(60):
        plain.observe(X[at] * 2, at % 2, X[at, 0], X[at + 1] * 2, at % 7 == 6)
    np.testing.assert_array_equal(augmented.q_values(X), plain.q_values(X))


def test_a_head_learns_and_is_needed_for_acting():
    env = toys.TinyMdp()
    settings = {"gamma": 0.9, "train_every": 1, "target_sync_every": 50, "exploration": {"end": 1}, "batch_size": 32}
    network = {"hidden": [16], "head": {"name": ideas.TwoEstimates, "kwargs": {"atoms": 3}}}
    optimizer = {"lr": 0.02, "lr_end": 0, "decay_steps": 900}
    agent = small_agent(env.observation_space, network=network, optimizer=optimizer, engine="compiled", **settings)
    argmax.Trainer(agent, env, progress=False).run(900)
    agent.save("policy.npz")
    with pytest.raises(ArgmaxError, match="--trust"):
        argmax.load("policy.npz")
    np.testing.assert_allclose(argmax.load("policy.npz", trust=True).q_values([0, 1]), env.Q, atol=0.03)
    assert agent.network.output.W.shape == (6, 16)


def test_an_explorer_sees_masks_and_episodes_and_may_not_choose_an_illegal_action():
    class Last:
        ended = 0

        def choose(self, q, masks, step, rng):
            assert np.array_equal(np.isneginf(q), ~masks)
            return q.shape[1] - 1 - masks[:, ::-1].argmax(axis=1)

        def end_episode(self, row):
            self.ended += 1

    env, explorer = toys.Masked(), Last()
    trainer = argmax.Trainer(
        small_agent(env.observation_space, env.action_space, exploration=explorer), env, progress=False
    )
    trainer.run(50)
    assert explorer.ended == len(trainer.episodes) > 0
    with pytest.raises(ArgmaxError, match=r"exploration.*mask makes it illegal"):
        toys.train(env__id="tests.toys:Masked", exploration="tests.ideas:Sticky")


def test_a_loss_may_need_masks():
    def legal_only(nets, batch):
        return F.sum(nets.online(batch.observations).q * F.cast(batch.masks, np.float32), axis=1)

    assert toys.train(env__id="tests.toys:Masked", agent__losses__legal=legal_only, steps=50).summary["updates"] == 3
    with pytest.raises(ArgmaxError, match=r"agent\.losses\.legal failed"):
        argmax.Trainer(small_agent(losses={"legal": legal_only}), gymnasium.make("CartPole-v1"))


def test_overrides_reach_into_a_plug_that_was_a_bare_name():
    overrides = ["agent.losses.reward=tests.ideas:PredictReward", "agent.losses.reward.weight=0.5", "steps=0"]
    loss = argmax.train(toys.SMALL, overrides, "run", progress=False).agent.config.agent.losses["reward"]
    assert (loss.name, loss.weight) == ("tests.ideas:PredictReward", 0.5)
    without = argmax.train(toys.SMALL, [*overrides, "agent.losses.reward=null"], "other", progress=False)
    assert without.agent.config.agent.losses == {}
