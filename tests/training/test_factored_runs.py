"""Whole runs with factored actions: the two paths, resuming, every algorithm, recordings and exports."""

import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import F
from argmax.agents import Head
from argmax.agents.acting.actor import Actor
from argmax.storage.archive import read_archive
from argmax.training.driver import step_loop
from tests import toys
from tests.project.test_docs import examples
from tests.toys import SMALL_SIZES, VECTORS, Sampled, X, assert_same, small_agent, weights_of

FIXTURES = Path(__file__).parent.parent / "fixtures/policy-format-3"
PARTS = {"valve": spaces.Discrete(3, start=-1), "dial": spaces.Box(10, 50, (2,)), "pumps": spaces.MultiBinary(2)}
PLANT = f"{__name__}:Plant"


class Plant(Sampled):
    """Has a Dict of actions in raw units. One of the valve's settings is illegal at each step, and is an error."""

    def __init__(self, order=tuple(PARTS), is_flat=False):
        super().__init__(spaces.Box(-1, 1, (4,)), spaces.Dict([(key, PARTS[key]) for key in order]))
        self.is_flat = is_flat
        self.actions = []

    def reset(self, **options):
        return super().reset(**options)[0], self._new_mask()

    def step(self, action):
        assert self.legal[action["valve"] + 1]
        self.actions.append(spaces.flatten(spaces.Dict(PARTS), action).tolist())
        observation, reward, *flags, _ = super().step(action)
        return observation, reward + action["dial"][0] / 50, *flags, self._new_mask()

    def _new_mask(self):
        self.legal = (np.arange(3) != self.np_random.integers(3)).astype(np.int8)
        parts = {"valve": self.legal, "dial": [], "pumps": [1] * 4}
        flat = np.concatenate([parts[key] for key in self.action_space]).astype(bool)
        return {"action_mask": flat if self.is_flat else {"valve": self.legal}}


def dials():
    return Sampled(spaces.Box(-1, 1, (4,)), spaces.Box(-2, 2, (3,)))


def two_levers():
    return Sampled(spaces.Box(-1, 1, (4,)), spaces.MultiDiscrete([2, 3]))


def trained(make, is_native, monkeypatch, **keys):
    """The actions, weights and stored steps after a short training on one of the two paths."""
    monkeypatch.setattr(step_loop, "STEPS_WORTH_COMPILING", 0 if is_native else 10**9)
    monkeypatch.setattr(step_loop, "STEPS_WORTH_BORROWING", 3)
    envs = [make(), make()]
    keys["exploration"] = {"decay_steps": 60, "end": 0.3} | keys.get("exploration", {})
    agent = small_agent(envs[0].observation_space, envs[0].action_space, engine="compiled", **keys)
    plain_calls = []
    with monkeypatch.context() as patch:
        explore = Actor.explore
        patch.setattr(Actor, "explore", lambda *given: plain_calls.append(1) or explore(*given))
        argmax.Trainer(agent, envs, progress=False).run(100)
    assert (len(plain_calls) < 10) == is_native
    table = agent.core.learner.replay.storage.table
    return {"actions": table["action"].copy(), "masks": table["mask"].copy(), "agent": agent.core.get_state()}


ROLLOUTS = {"name": "pqn", "rollout": {"size": 16, "epochs": 1}, "batch_size": 32, "learning_starts": 1000}
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("make", "keys"),
    [
        (Plant, {"n_step": 2, "replay": {"prioritized": True, "capacity": 64}}),
        pytest.param(Plant, {**ROLLOUTS, "exploration": {"name": "boltzmann"}}, marks=SLOW),
        pytest.param(dials, {"name": "drqn", "sequence_length": 3, "exploration": {"name": "top_k"}}, marks=SLOW),
        pytest.param(dials, {"network": {"head": "ensemble", "members": 2, "hidden": [4]}}, marks=SLOW),
    ],
    ids=["priorities", "rollouts", "memory", "ensemble"],
)
def test_the_native_step_gives_the_bits_of_the_plain_path(make, keys, device, monkeypatch):
    assert_same(*(trained(make, is_native, monkeypatch, device=device, **keys) for is_native in (True, False)))


def test_a_run_resumes_into_the_same_stream(device):
    keys = {"env": {"id": PLANT, "num_envs": 2, "action_bins": [3, 4]}, "device": device}
    whole = toys.train("whole", steps=160, **keys)
    toys.train("halves", steps=80, **keys)
    halves = argmax.resume("halves", {"steps": 160}, trust=True, progress=False)
    assert_same(weights_of(whole.path / "last.npz"), weights_of(halves.path / "last.npz"))
    agent = argmax.load(halves, trust=True)
    assert [part.shape[1] for part in agent.q_values(X)] == [3, 3, 4, 2, 2]
    assert Plant().action_space.contains(agent.act(X[0]))


PRESETS = ["dqn", "rainbow", "qr_dqn", "iqn", "munchausen", "bootstrapped", "r2d2", "spr", "dqfd", "cql", "bcq", "bc"]


@SLOW
@pytest.mark.parametrize(
    ("preset", "network"),
    [*((name, {}) for name in PRESETS), ("munchausen", {"head": "hl_gauss"}), ("dqn", {"actions": "joint"})],
    ids=str,
)
def test_every_algorithm_compiles_and_keeps_to_the_masks(preset, network, device):
    env = Plant()
    keys = {"network": {"hidden": [8, 8], **network}, "env": {"action_bins": 2}, **SMALL_SIZES.get(preset, {})}
    if preset in ("dqfd", "cql", "bcq", "bc"):
        player = small_agent(env.observation_space, env.action_space)
        keys["demos"] = {"path": argmax.record(player, 6, env=Plant, epsilon=1), "pretrain_updates": 4, "holdout": 0.3}
    agent = small_agent(env.observation_space, env.action_space, name=preset, engine="compiled", device=device, **keys)
    metrics = argmax.Trainer(agent, env, progress=False, fqe_updates=40).run(60)
    assert agent.updates
    assert np.isfinite(list(metrics.values())).all()
    argmax.evaluate(agent, 2, env=Plant, epsilon=0.5)


class Hills(gymnasium.Env):
    """Two steps, in each of which two dials earn the more, the nearer they are to 1 and to -1."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 1, float(action[0] - 0.5 * action[1]), self.steps == 2, False, {}


@pytest.mark.parametrize(
    "head", ["scalar", pytest.param("hl_gauss", marks=SLOW), pytest.param("categorical", marks=SLOW)]
)
def test_random_play_teaches_the_values_of_the_best_play(head):
    """Utilities that were each trained alone would value the other dial's play as random, and so at 0."""
    keys = {"network": {"hidden": [32], "head": head}, "exploration": {"end": 1}, "env": {"action_bins": 3}}
    keys |= {"optimizer": {"lr": 0.01, "lr_end": 0.001, "decay_steps": 1500}, "batch_size": 32, "train_every": 1}
    agent = small_agent(Hills.observation_space, Hills.action_space, gamma=1, target_sync_every=50, **keys)
    argmax.Trainer(agent, Hills, progress=False).run(1500)
    assert agent.act(0).tolist() == [1, -1]
    np.testing.assert_allclose(
        np.mean([part.max(axis=1) for part in agent.q_values([0, 1])], axis=0), [3, 1.5], atol=0.15
    )


@pytest.mark.parametrize("form", ["joint", "factored"])
def test_parts_are_matched_by_name_in_environments_and_recordings(form):
    env = Plant()
    keys = {"network": {"hidden": [8], "actions": form}, "env": {"action_bins": 2}, "engine": "eager"}
    agent = small_agent(env.observation_space, env.action_space, **keys)
    other = Plant(order=("pumps", "dial", "valve"), is_flat=True)
    for one in (env, other):
        argmax.evaluate(agent, 2, env=one, epsilon=0.5)
    assert env.actions == other.actions
    theirs = small_agent(env.observation_space, other.action_space, **keys)
    demos = argmax.record(theirs, 2, env=other, epsilon=1)
    ours = small_agent(env.observation_space, env.action_space, demos=demos, **keys).core.dataset.demonstrations
    np.testing.assert_array_equal(ours.actions, demos.actions[:, [4, 2, 3, 0, 1]])
    np.testing.assert_array_equal(ours.action_masks, demos.action_masks[:, [4, 5, 6, 0, 1, 2, 3]])


def test_vector_environments_get_the_same_actions_as_separate_ones():
    found = []
    for is_vector in (False, True):
        envs = [Plant(), Plant()]
        agent = small_agent(envs[0].observation_space, envs[0].action_space, engine="eager")
        vector = gymnasium.vector.SyncVectorEnv([lambda one=one: one for one in envs]) if is_vector else envs
        argmax.evaluate(agent, 2, env=vector)
        found.append(envs[0].actions[:3])
    assert found[0] == found[1]


@SLOW
@pytest.mark.parametrize("env", [{"id": "envpool:Pendulum-v1"}, {"id": PLANT, "subprocess": True}], ids=str)
def test_pools_and_worker_processes_take_such_actions(env):
    if env["id"].startswith("envpool"):
        pytest.importorskip("envpool")
    assert toys.train(env={**env, "num_envs": 2}, steps=100).summary["updates"]


def test_a_recording_has_the_players_own_numbers_and_an_agent_learns_from_the_nearest_bins():
    demos = argmax.record(lambda observation: np.float32([0.3, -1.7, 1.1]), 2, "demos.npz", env=dials)
    assert argmax.Demonstrations.load("demos.npz").actions[0] == pytest.approx([0.3, -1.7, 1.1])
    keys = {"name": "bc", "demos": {"path": demos, "pretrain_updates": 30}, "optimizer": {"lr": 0.03}}
    agent = small_agent(dials().observation_space, dials().action_space, env={"action_bins": 5}, engine="eager", **keys)
    argmax.Trainer(agent, progress=False).run(0)
    assert agent.act(demos.observations[0]).tolist() == [0, -2, 1]


def test_an_environment_with_other_bounds_or_bins_is_refused():
    agent = small_agent(dials().observation_space, spaces.Box(-3, 3, (3,)), engine="eager")
    with pytest.raises(argmax.ArgmaxError, match=r"takes only Box.*RescaleAction"):
        argmax.evaluate(agent, 1, env=dials)
    with pytest.raises(argmax.ArgmaxError, match=r"env.action_bins is 3"):
        argmax.Trainer(agent, {"id": f"{__name__}:dials", "action_bins": 3})


def test_masks_that_could_be_of_either_form_are_not_misread():
    env = Sampled(VECTORS, spaces.MultiDiscrete([2, 2]))
    env.action_masks = lambda: [True, False, True, True]
    demos = argmax.record(lambda observation: [0, 1], 1, env=env)
    with pytest.raises(argmax.ArgmaxError, match=r"Set network.actions=joint"):
        small_agent(actions=env.action_space, network={"actions": "factored"}, demos=demos)


def test_a_run_from_a_policy_keeps_its_bins():
    first = toys.train("first", env={"id": f"{__name__}:dials", "action_bins": 3}, steps=10, engine="eager")
    second = toys.train("second", env=f"{__name__}:dials", init_from=first.path, steps=10, engine="eager")
    assert_same(dict(enumerate(second.agent.q_values(X))), dict(enumerate(first.agent.q_values(X))))
    with pytest.raises(argmax.ArgmaxError, match=r"env.action_bins cannot change"):
        argmax.load(first, overrides={"env.action_bins": 5})


@SLOW
def test_ape_x_actors_act_with_the_learners_bins():
    pytest.importorskip("ray")
    first = toys.train("first", env={"id": "Pendulum-v1", "action_bins": 3}, steps=10, engine="eager")
    run = toys.train("second", env="Pendulum-v1", init_from=first.path, distributed={"actors": 1}, steps=200)
    assert set(run.agent.core.learner.replay.storage.table["action"].ravel()) == {0, 1, 2}


class Scaled(Head):
    def __init__(self):
        self.scale = 1.0

    def q(self, output):
        return output[:, :, 0] * self.scale

    def td_loss(self, prediction, targets):
        return F.sum((prediction - targets) ** 2, axis=1)


def test_a_users_head_is_factored_too_and_keeps_its_edits():
    head = Scaled()
    agent = small_agent(actions=spaces.MultiBinary(3), network={"hidden": [4], "head": head})
    before = np.array(agent.q_values(X))
    head.scale = 2.0
    agent.save("policy.npz")
    for twin in (agent, pickle.loads(pickle.dumps(agent)), argmax.load("policy.npz", network={"head": Scaled()})):
        np.testing.assert_allclose(twin.q_values(X), 2 * before, rtol=1e-5)


@pytest.mark.parametrize("head", ["scalar", "hl_gauss", pytest.param("implicit", marks=SLOW)])
def test_an_onnx_model_gives_the_choices_end_to_end_and_says_what_they_are(head):
    onnxruntime = pytest.importorskip("onnxruntime")
    network = {"hidden": [8], "dueling": True, "head": head}
    agent = small_agent(actions=Plant().action_space, network=network, env={"action_bins": 3}, engine="eager")
    argmax.export(agent, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    np.testing.assert_allclose(session.run(None, {"observations": X})[0], np.hstack(agent.q_values(X)), atol=1e-5)
    described = json.loads(session.get_modelmeta().custom_metadata_map["action_dimensions"])
    assert described[:2] == [{"name": "valve", "choices": [-1, 0, 1]}, {"name": "dial.0", "choices": [10, 30, 50]}]


@pytest.mark.parametrize(
    ("space", "form", "number"),
    [
        (spaces.MultiDiscrete([2, 2]), "auto", 1),
        (spaces.MultiDiscrete([2, 2]), "factored", 3),
        (PARTS["dial"], "joint", 3),
    ],
    ids=str,
)
def test_only_a_policy_that_a_release_would_misread_has_format_3(space, form, number):
    small_agent(actions=space, network={"actions": form}).save("policy.npz")
    assert read_archive(Path("policy.npz"), "the policy")[0]["format"] == number


@SLOW
def test_the_manuals_example_learns_what_its_comments_say():
    page = {"__name__": "example"}
    exec("\n".join(examples("actions.md")), page)
    assert (page["action"]["valve"], page["action"]["heat"].tolist()) == (1, [50])
    assert (page["valve"].shape, page["heat"].shape) == ((1, 2), (1, 5))


@pytest.mark.parametrize("name", ["factored", "joint"])
def test_a_policy_of_format_3_acts_as_when_it_was_saved(name):
    expected = json.loads((FIXTURES / "expected.json").read_text())[name]
    agent = argmax.load(FIXTURES / f"{name}.npz", overrides={"engine": "eager"})
    q = agent.q_values(X[:2])
    np.testing.assert_allclose(np.hstack(q) if name == "factored" else q, expected["q_values"], atol=1e-5)
    assert {key: np.asarray(part).tolist() for key, part in agent.act(X[0]).items()} == expected["action"]
