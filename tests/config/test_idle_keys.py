"""A key that is set either changes the run or gets a warning. And a shipped config is what it says it is."""

import typing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import argmax
from argmax.agents.builder import with_resolved_network
from argmax.agents.checks.idle_keys import idle_keys
from argmax.agents.settings.presets import PRESETS
from argmax.config.layers import flatten
from argmax.config.loading import load_config
from argmax.config.schema import RunConfig
from argmax.config.shipped import shipped_configs
from argmax.settings.facts import RunFacts
from argmax.settings.fields import ANY_NAME, dotted_fields, is_within, section_of
from tests import toys
from tests.toys import small_agent, warnings_in

PLAIN = {
    "env": {"id": "CartPole-v1"},
    "engine": "eager",
    "steps": 40,
    "network": {"hidden": [4]},
    "agent": {"learning_starts": 20, "batch_size": 4, "target_sync_every": 24},
    "eval": {"episodes": 1, "every": 0},
    "replay": {"capacity": 100},
}
DEMOS = {"demos.path": Path(__file__).parent.parent / "fixtures/format-1/demos.npz", "demos.pretrain_updates": 2}
SOFT = {**DEMOS, "agent.margin.kind": "soft"}
SHOP = {"env.id": "tests.toys:shop"}
IMAGES = {"env.id": "tests.toys:small_images"}
GAME = {"env.id": "tests.game_toys:Nim", "eval.episodes": 8, "self_play.every": 4}
TEAM = {"env.id": "tests.games.test_teams:Dwindling", "self_play.rivals": False}
RESETS = {"agent.resets.every_updates": 2}
PRIORITIES = {"replay.prioritized": True}
MEMORY = {"network.memory": "gru", "agent.sequence_length": 2, "agent.burn_in": 1}
ENSEMBLE = {"network.head": "ensemble"}
ROLLOUT = {"agent.rollout.size": 16, "agent.rollout.epochs": 1, "agent.learning_starts": 1000, "agent.batch_size": 32}
ROLLOUT |= {"agent.target_sync_every": 500, "replay.capacity": 100_000}
C51 = {"network.head": "categorical", "network.atoms": 5, "network.v_min": -50, "network.v_max": 50}

# For each key that `other_value` does not serve: another value than its default, and the settings that let it take
# effect, if it needs any. It is tried without those too.
TRIED = {
    "seed": (1,),
    "steps": (44,),
    "init_from": ("pretrained:cartpole", {"network.hidden": [128, 128], "network.dueling": True}),
    "init_layers": (["output"], {"init_from": "pretrained:cartpole", "network.hidden": [128, 128]}),
    "env.id": ("Acrobot-v1",),
    "env.kwargs": ({"max_episode_steps": 4},),
    "env.wrappers": (["TimeAwareObservation"],),
    "env.num_envs": (2,),
    "env.history": (2,),
    "eval.opponent": ("tests.game_toys:perfect_at_nim", GAME),
    "eval.opening_moves": (4, GAME),
    "agent.mixer": ("vdn", TEAM),
    "agent.state_size": (0, {**TEAM, "agent.mixer": "qmix"}),
    "self_play.rivals": (False, {"env.id": GAME["env.id"]}),
    "self_play.share": (0.9, GAME),
    "self_play.every": (9, {**GAME, "self_play.share": 0.9}),
    "env.keys": (["price"], SHOP),
    "network.parts": (False, SHOP),
    "network.actions": ("factored", {"env.id": "tests.training.test_factored_runs:two_levers"}),
    "network.freeze": (["output"],),
    "network.threshold": (0.99, {**DEMOS, "agent.name": "bcq"}),
    "network.torso": ("tests.toys:Mlp",),
    "network.kwargs": ({"outputs": 3}, {"network.torso": "tests.toys:Mlp"}),
    "network.whole": (True, {"network.torso": "tests.toys:Mlp", "network.hidden": []}),
    "network.hidden": ([5],),
    "network.layer_norm": (True,),
    "network.channel_norm": (True, IMAGES),
    "network.width": (2, IMAGES),
    "network.padded": (True, IMAGES),
    "network.input_scale": (0.5, IMAGES),
    "network.spectral_norm": (True, IMAGES),
    "network.pool": (2, IMAGES),
    "network.init": ("glorot",),
    "network.separate_streams": (True, {"network.dueling": True, "network.hidden": [4, 4]}),
    "agent.random_shift": (1, IMAGES),
    "agent.shift_ramp_steps": (1000, IMAGES | {"agent.random_shift": 1}),
    "agent.random_intensity": (0.1, IMAGES),
    "agent.spr_weight": (1,),
    "agent.future_steps": (2, {"agent.spr_weight": 1}),
    "agent.act_with_target": (True,),
    "agent.anneal.n_step": (3,),
    "agent.anneal.gamma": (0.5,),
    "agent.anneal.updates": (2, {"agent.anneal.gamma": 0.5}),
    "agent.resets.every_updates": (2,),
    "agent.resets.keep": (0.9, RESETS),
    "agent.resets.layers": (["output"], RESETS),
    "agent.resets.until": (32, RESETS),
    "agent.resets.extended_to": ([1000], {**RESETS, "agent.resets.until": 32}),
    "optimizer.weight_decay": (1,),
    "optimizer.curve": ("exponential", {"optimizer.lr_end": 0}),
    "exploration.hold_steps": (9,),
    "exploration.curve": ("geometric",),
    "network.memory": ("gru",),
    "network.memory_size": (3, MEMORY),
    "network.members": (2, ENSEMBLE),
    "network.prior_scale": (1, ENSEMBLE),
    "network.member_share": (1, ENSEMBLE),
    "agent.sequence_length": (3, MEMORY),
    "agent.burn_in": (2, MEMORY),
    "agent.rollout.size": (8, ROLLOUT),
    "agent.rollout.epochs": (2, ROLLOUT),
    "agent.rollout.minibatches": (2, ROLLOUT),
    "agent.rollout.trace_decay": (0.1, ROLLOUT),
    "replay.sequence_stride": (2, MEMORY),
    "replay.stored_states": (False, MEMORY),
    "replay.peak_share": (0.1, MEMORY | PRIORITIES),
    "network.noisy": (True,),
    "network.noise_scale": (0.1, {"network.noisy": True}),
    "network.head": ("quantile",),
    "network.atoms": (3, C51),
    "network.v_min": (-60, C51),
    "network.v_max": (60, C51),
    "agent.name": ("munchausen",),
    "agent.double": (False, {"optimizer.lr": 0.1, "steps": 80, "network.hidden": [16]}),
    "agent.n_step": (2,),
    "agent.one_step_weight": (1,),
    "agent.batch_size": (5,),
    "agent.learning_starts": (30,),
    "agent.train_every": (3,),
    "agent.updates_per_train": (2,),
    "agent.target_sync_every": (28,),
    "agent.target_tau": (0.5,),
    "agent.loss": ("mse",),
    "agent.error_clip": (0.1,),
    "agent.reward_clip": ("sign", {"env.id": "tests.toys:Counter"}),
    "agent.reward_scale": (0.1,),
    "agent.imitation_weight": (1, DEMOS),
    "agent.margin.kind": ("squared", DEMOS),
    "agent.margin.size": (2, SOFT),
    "agent.margin.temperature": (1, SOFT),
    "agent.margin.weight": (2, SOFT),
    "agent.margin.weight_end": (0, SOFT),
    "agent.margin.decay_steps": (9, {**SOFT, "agent.margin.weight_end": 0}),
    "agent.munchausen.alpha": (0.1,),
    "agent.munchausen.temperature": (1,),
    "agent.munchausen.floor": (-1e-4,),
    "agent.target": ("tests.ideas:soft_target",),
    "agent.losses": ({"td": {"weight": 2}},),
    "agent.hooks": ({"a": "tests.ideas:shrink"},),
    "agent.bonus.name": ("tests.ideas:Surprise",),
    "agent.bonus.kwargs": ({"rate": 0.5}, {"agent.bonus.name": "tests.ideas:Surprise"}),
    "agent.bonus.weight": (2, {"agent.bonus.name": "rnd"}),
    "agent.augment": ("tests.ideas:add_noise",),
    "optimizer.name": ("sgd",),
    "optimizer.lr": (0.1,),
    "optimizer.lr_end": (0,),
    "optimizer.decay_steps": (9, {"optimizer.lr_end": 0}),
    "optimizer.max_grad_norm": (0.01,),
    "optimizer.l2": (1,),
    "optimizer.eps": (0.1,),
    "optimizer.beta1": (0.5,),
    "optimizer.beta2": (0.5,),
    "optimizer.smoothing": (0.5, {"optimizer.name": "rmsprop"}),
    "optimizer.momentum": (0.5, {"optimizer.name": "sgd"}),
    "exploration.name": ("boltzmann",),
    "exploration.kwargs": ({"repeats": 9}, {"exploration.name": "tests.ideas:Sticky"}),
    "exploration.start": (0.5,),
    "exploration.end": (0.5,),
    "exploration.decay_steps": (9,),
    "exploration.k": (1, {"exploration.name": "top_k"}),
    "exploration.no_op_max": (0,),
    "exploration.no_op_action": (1, {"exploration.no_op_max": 0}),
    "replay.capacity": (9,),
    "replay.hindsight.share": (0.5, {"env.id": "tests.goal_toys:Corridor"}),
    "replay.hindsight.strategy": ("final", {"env.id": "tests.goal_toys:Corridor", "replay.hindsight.share": 1}),
    "replay.prioritized": (True,),
    "replay.priority": ("tests.ideas:capped", PRIORITIES),
    "replay.cross_entropy": (True, C51 | PRIORITIES),
    "replay.alpha": (0.1, PRIORITIES),
    "replay.bonus": (1, PRIORITIES),
    "replay.beta": (0.1, PRIORITIES),
    "replay.beta_end": (0.1, PRIORITIES),
    "replay.beta_steps": (900, PRIORITIES),
    "demos.pretrain_updates": (3, DEMOS),
    "demos.target_sync_updates": (1, DEMOS),
    "demos.share": (0.25, DEMOS),
    "demos.bonus": (9, DEMOS | PRIORITIES),
    "demos.holdout": (0.5, {**DEMOS, "eval.fqe_updates": 0}),
    "eval.every": (20,),
    "eval.every_updates": (1, DEMOS),
    "eval.fqe_updates": (40, {**DEMOS, "demos.holdout": 0.5, "eval.fqe_updates": 0}),
    "eval.env": ({"kwargs": {"max_episode_steps": 3}},),
    "eval.episodes": (3,),
    "eval.epsilon": (1,),
    "eval.max_steps": (3,),
    "eval.stop_at": (1, {"eval.every": 20}),
    "checkpoint.every": (20,),
    "checkpoint.keep_policies": (True,),
    "log.every": (20,),
    "log.info_keys": (["absent"],),
}
# These change nothing that a short run on CartPole shows. Each is here with the settings under which it is idle.
IDLE = [
    ("precision", {"precision": "bf16"}),
    ("replay.device", {"replay.device": "gpu"}),
    ("replay.frames_per_step", {"replay.frames_per_step": 2}),
    ("env.atari", {"env.atari": {"no_op_starts": 3}}),
    ("env.subprocess", {"env.id": "ALE/Pong-v5", "env.subprocess": True}),
    ("env.vector", {"env.id": "Acrobot-v1", "env.vector": True}),
    ("env.action_mask", {"env.id": "ALE/Pong-v5", "env.action_mask": False}),
    ("distributed.epsilon", {"distributed": {"actors": 2, "epsilon": 0.1}, "exploration": "tests.ideas:Sticky"}),
    ("distributed.epsilon_spread", {"distributed": {"actors": 1, "epsilon_spread": 1}}),
    ("demos.columns", {**DEMOS, "demos.columns": {"observation": "a", "action": "b", "reward": "c"}}),
    ("env.action_bins", {"env.action_bins": 3}),
    ("self_play.size", {"self_play.size": 3, "self_play.share": 0}),
    ("self_play.opening_moves", {"self_play.opening_moves": 3, "self_play.rivals": False}),
    ("agent.shift_ramp_steps", {**IMAGES, "agent.shift_ramp_steps": 3}),
    ("demos.action_bins", {**DEMOS, "demos.action_bins": 3}),
    ("demos.decimal", {**DEMOS, "demos.decimal": ","}),
    ("demos.actions", {**DEMOS, "demos.actions": [2]}),
    # And these are idle under other settings than the plain ones.
    ("network.layer_norm", {"network.layer_norm": True, "network.hidden": []}),
    ("agent.error_clip", {"agent.error_clip": 5, "agent.loss": "mse"}),
    ("agent.error_clip", {"agent.error_clip": 5, "agent.name": "c51"}),
    ("agent.double", {"agent.double": False, "agent.target": "double_dqn"}),
    ("agent.munchausen", {"agent.munchausen": True, "agent.target": "dqn"}),
    ("agent.margin.temperature", {**DEMOS, "agent.margin.temperature": 1}),
    ("agent.losses.td.kwargs", {"agent.losses.td.kwargs": {"a": 1}}),
    ("optimizer.eps", {"optimizer.eps": 0.1, "optimizer.name": "sgd"}),
    ("exploration.end", {"exploration.end": 0.1, "exploration.name": "tests.ideas:Sticky"}),
    ("exploration.end", {"exploration.end": 0.1, "distributed.actors": 2}),
    ("exploration.name", {"exploration.name": "boltzmann", "agent.name": "rainbow"}),
    ("replay.beta", {"replay.beta": 0.1, "replay.alpha": 0, **PRIORITIES}),
    ("agent.n_step", {"agent.n_step": 3, "agent.name": "pqn"}),
    ("network.memory_size", {"network.memory_size": 3, "network.memory": "tests.algorithms.test_recurrent:Elman"}),
    ("demos.bonus", {**DEMOS, "demos.bonus": 2}),
    ("eval.every", {"eval.every": 9, "eval.episodes": 0}),
]
# These choose how or where the work is done, which they always can. Other tests show that they do.
ALWAYS = {"device", "engine", "threads", "replay.compress", "eval.num_envs", "demos.path", "callbacks", "log.trackers"}
ALWAYS |= {"tf32"}  # configs set it for whichever device they meet, so a CPU ignores it without a word
ALWAYS |= {f"distributed.{key}" for key in ("actors", "address", "cpus", "batch_steps")}


def other_value(field):
    """A value other than a field's default, for a key that has no entry in `TRIED`."""
    choices = [choice for choice in typing.get_args(field.annotation) if isinstance(choice, str)]
    if choices:
        return next(choice for choice in choices if choice != field.default)
    if isinstance(field.default, bool):
        return not field.default
    return field.default // 2 if isinstance(field.default, int) and field.default > 1 else (field.default or 2) / 2


def keys_to_try():
    """The value to try for each key that is not known to be idle or always in effect. A new key needs no entry."""
    known = {*TRIED, *ALWAYS, *dict(IDLE)} - {"agent.munchausen"}
    fields = {key: field for key, field in dotted_fields(RunConfig) if not section_of(field)}
    new = [key for key in fields if not is_within(key.replace(f".{ANY_NAME}", ""), known)]
    return TRIED | {key: (other_value(fields[key]),) for key in new}


def outcome(overrides, caplog):
    """Train briefly, and return the run's metrics, weights and files, and its log. Timings are left out."""
    caplog.clear()
    try:
        run = argmax.train(PLAIN, overrides, progress=False)
    except argmax.ArgmaxError as error:
        return "refused", str(error)
    lines = [{name: value for name, value in line.items() if "second" not in name} for line in run.metrics]
    weights = [array.tobytes() for array in toys.weights_of(run.agent).values()]
    return (lines, weights, sorted(path.name for path in run.path.rglob("*.npz"))), caplog.text


@pytest.mark.slow
def test_a_key_changes_the_run_or_else_is_named_in_a_warning(caplog):
    without = {}  # by the settings that several keys share
    for key, (value, *needs) in keys_to_try().items():
        for base in [{}, *needs] if not key.startswith(("demos.", "agent.rollout.")) else needs:
            if str(base) not in without:
                without[str(base)] = outcome(base, caplog)[0]
            before = without[str(base)]
            after, said = outcome({**base, key: value}, caplog)
            is_named = any(f"{name} " in said for name in (key, key.rpartition(".")[0])) and "no effect" in said
            if after == "refused":
                assert not base, f"{key}: {said}"
            elif key == "log.info_keys":
                assert key in said
            elif base or key not in ("agent.double", "agent.reward_clip", "network.actions"):  # they depend on the task
                assert is_named == (after == before), f"{key} with {base}: {said}"
                assert not (base and is_named), key


@pytest.mark.parametrize(("key", "overrides"), IDLE)
def test_idle_keys_are_found(key, overrides):
    config = with_resolved_network(load_config(PLAIN, overrides), toys.VECTORS)
    assert key in idle_keys(config, RunFacts(is_on_cpu=True, has_room_for_all_frames=True, has_no_bins=True))


def test_the_warning_comes_once_with_its_reason_from_python_and_not_on_resuming(caplog):
    small_agent(replay={"alpha": 0.3, "beta": 0.5}, tf32=True)
    toys.train(env={"id": lambda: gymnasium.make_vec("CartPole-v1", 3)}, steps=0)
    toys.train("resumed", optimizer__momentum=0.5, steps=0)
    argmax.resume("resumed", {"steps": 10}, progress=False)
    assert warnings_in(caplog) == [
        "replay.alpha and replay.beta have no effect, because replay.prioritized is off.",
        "env.num_envs has no effect, because the factory makes a vector environment of another size.",
        "optimizer.momentum has no effect, because it is for rmsprop_graves and sgd.",
    ]


@pytest.mark.parametrize(("reward", "key"), [(0.4, None), (0.6, "v_max"), (-0.6, "v_min")])
def test_returns_beyond_a_categorical_heads_support_are_named_once(reward, key, caplog):
    network = {"hidden": [4], "atoms": 11, "v_min": -1, "v_max": 1}
    agent = small_agent(
        name="c51", gamma=0.5, network=network, train_every=1, target_sync_every=20, optimizer={"lr": 0.02}
    )
    for _ in range(800):  # the true value is twice the reward
        agent.observe(toys.X[0], 0, reward, toys.X[0], False, mask=[1, 0], next_mask=[1, 0])
    assert [f"network.{key}" in said for said in warnings_in(caplog)] == ([True] if key else [])
    np.testing.assert_allclose(agent.q_values(toys.X[:1])[0, 0], np.clip(2 * reward, -1, 1), atol=0.05)


@pytest.mark.parametrize("name", shipped_configs() | shipped_configs("papers/*.yaml"))
def test_a_shipped_config_keeps_its_presets_values_and_sets_nothing_idle(name):
    config = load_config(name, toys.LEFT_OPEN.get(name))
    assert not idle_keys(config.model_copy(update={"network": config.network.model_copy(update={"hidden": [1]})}))
    preset = PRESETS[config.agent.name]
    values = flatten(config.model_dump())
    wanted = preset.defining | preset.usual
    if name == "offline.yaml":  # tuned for rewards that are scaled to about 1
        wanted["agent.cql_weight"] = 0.1
    if name == "bbf_minatar.yaml":  # made small
        wanted = preset.defining
    if name == "bbf.yaml":  # as its authors' code runs, whatever their settings say
        wanted["replay.prioritized"] = False
    if name.removesuffix(".yaml") in PRESETS:
        wanted.setdefault("agent.n_step", 1)
    wanted = flatten(wanted)
    assert {key: values[key] for key in wanted} == wanted
