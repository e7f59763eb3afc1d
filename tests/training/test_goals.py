"""Hindsight replay and success rates, through the interfaces that users have."""

import copy
import json

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformReward

import argmax
from argmax import ArgmaxError, F
from argmax.agents import Agent
from argmax.cli import main
from argmax.config.loading import load_config
from argmax.engine.arrays import to_numpy
from tests import toys
from tests.goal_toys import Corridor, SteeredCorridor, TollCorridor
from tests.project.test_docs import examples
from tests.toys import assert_same, small_agent, weights_of
from tests.training.test_resume import assert_pieces_equal_whole

TOLL = "tests.goal_toys:TollCorridor"


def goal_agent(cls=Agent, **settings):
    env = Corridor()
    small = {"network": {"hidden": [16]}, "batch_size": 8, "learning_starts": 20, "device": "cpu"}
    return cls(env.observation_space, env.action_space, **{**small, "replay": {"hindsight": True}, **settings})


def own_loop(agent, env, steps, seed=0):
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        action = agent.act(observation, explore=True)
        following, reward, terminated, truncated, info = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated, info=info)
        observation = env.reset()[0] if terminated or truncated else following


def assert_last_batch_is_right(agent, factor=1):
    """For the toll corridor, in whose encoded observations the achieved goal comes first, and then the desired one."""
    batch = agent.core.learner.replay.batch
    cells, goals = batch["next_observations"][:, :2].T
    assert batch["rewards"] == pytest.approx(factor * ((cells == goals) - 1 - cells / 8))
    assert ((batch["discounts"] == 0) == (cells == goals)).all()
    assert (cells == goals).any()


def test_a_run_is_compiled_and_resumes_bit_for_bit(device):
    """In warm-up, in the middle of a joint step, and after the replay has wrapped."""
    replay = {"hindsight": {"strategy": "episode"}, "prioritized": True, "capacity": 64, "beta_steps": 300}
    settings = {f"replay.{key}": value for key, value in replay.items()}
    settings |= {"env.id": TOLL, "agent.n_step": 3, "agent.reward_scale": "auto", "network.normalize": True}
    assert_pieces_equal_whole([21, 101, 200], engine="compiled", device=device, **settings)


@pytest.mark.gpu
def test_a_gpu_learns_from_the_batches_that_the_cpu_does():
    agents = [goal_agent(device=device, exploration={"start": 1, "end": 1}) for device in ("cpu", "gpu")]
    for agent in agents:
        argmax.Trainer(agent, TollCorridor(), progress=False).run(60)
    assert_same(*map(weights_of, agents), atol=1e-4)


def test_a_loop_of_ones_own_relabels_with_the_agents_env_and_a_copy_goes_on_alike():
    env = TollCorridor()
    agent = goal_agent(env=env)
    own_loop(agent, env, 40)
    twin = copy.deepcopy(agent)
    for one in (agent, twin):
        own_loop(one, env, 20, seed=1)
    assert_last_batch_is_right(agent)
    assert_same(weights_of(twin), weights_of(agent))


def test_a_loop_of_ones_own_is_told_to_pass_the_environment_and_the_info():
    with pytest.raises(ArgmaxError, match="env=env"):
        own_loop(goal_agent(), Corridor(), 1)
    seen, _ = Corridor().reset(seed=0)
    with pytest.raises(ArgmaxError, match="as info="):
        goal_agent(env=TOLL).observe(seen, 0, -1, seen, False)
    with pytest.raises(ArgmaxError, match="info should be the step's dictionary"):
        goal_agent(env=TOLL).observe(seen, 0, -1, seen, False, info=3)


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

    def compute_reward(self, *arguments):
        return 2 * self.env.unwrapped.compute_reward(*arguments)


class Watching(Agent):
    def observe(self, *step):
        super().observe(*step)


@pytest.mark.parametrize(
    ("cls", "env", "factor"),
    [
        (Agent, lambda: SyncVectorEnv([TollCorridor] * 3), 1),
        (Agent, lambda: SyncVectorEnv([TollCorridor] * 3, autoreset_mode="SameStep"), 1),
        (Agent, lambda: [Doubled(TollCorridor()), Doubled(TollCorridor())], 2),
        (Watching, TollCorridor, 1),
        pytest.param(Agent, {"id": TOLL, "num_envs": 2, "subprocess": True}, 1, marks=pytest.mark.slow),
    ],
)
def test_a_trainer_finds_the_outermost_compute_reward_and_gives_it_each_steps_info(cls, env, factor):
    agent = goal_agent(cls, batch_size=32)
    argmax.Trainer(agent, env, progress=False).run(60)
    assert_last_batch_is_right(agent, factor)


def test_a_wrapper_that_changes_the_rewards_behind_compute_rewards_back_is_refused():
    with pytest.raises(ArgmaxError, match=r"compute_reward of its own, or use agent\.reward_scale"):
        argmax.Trainer(goal_agent(), TransformReward(Corridor(), lambda reward: reward / 10), progress=False).run(9)


def test_a_loss_sees_scaled_rewards_and_the_normalizer_sees_the_new_goals():
    class FarGoal(Corridor):
        def observation(self):
            self.goal = 1000
            return super().observation()

    def off_by(nets, batch):
        after = batch.next_observations
        has_reached = F.relu(1 - abs(after[:, 0] - after[:, 1]))
        return abs(batch.rewards - 3 * (has_reached - 1)) + 0 * nets.online(batch.observations).q[:, 0]

    network = {"hidden": [16], "normalize": True}
    agent = goal_agent(network=network, reward_scale=3, losses={"off_by": off_by}, engine="compiled")
    metrics = argmax.Trainer(agent, FarGoal(), progress=False).run(200)
    assert metrics["loss/off_by"] == 0
    assert agent.network.normalizer.mean[1] == pytest.approx(200, abs=70)


def test_a_bonus_sees_the_steps_of_each_relabelled_window_with_real_valued_actions(device):
    env = SteeredCorridor()
    settings = {"batch_size": 32, "n_step": 3, "gamma": 0.5, "learning_starts": 56, "bonus": "rnd", "device": device}
    agent = small_agent(
        env.observation_space, env.action_space, replay={"hindsight": True}, engine="compiled", **settings
    )
    argmax.Trainer(agent, env, progress=False).run(60)
    batch = {name: to_numpy(array) for name, array in agent.core.learner.replay.batch.items()}
    cells, goals, _ = np.moveaxis(batch["window_next_observations"], -1, 0)
    has_reached = cells == goals
    assert (goals == batch["observations"][:, 1]).all()
    assert (batch["window_rewards"] == has_reached - 1).all()
    assert has_reached[0].any()
    assert not batch["window_factors"][1:, has_reached[0]].any()
    assert ((batch["window_factors"] * batch["window_rewards"]).sum(axis=0) == batch["rewards"]).all()
    assert (batch["window_actions"][0] == batch["actions"]).all()


def test_a_dry_run_and_a_check_of_plugs_go_with_hindsight(capsys):
    main(["train", f"env.id={TOLL}", "network.hidden=[16]", "--dry-run"])
    assert "hindsight:" in capsys.readouterr().out
    argmax.testing.check(toys.SMALL, {"env.id": TOLL, "replay.hindsight": True})


@pytest.mark.slow
def test_apex_actors_pass_on_the_info_that_compute_reward_reads():
    pytest.importorskip("ray")
    keys = {"env.id": TOLL, "replay.hindsight": True, "distributed.actors": 1, "agent.batch_size": 32}
    assert_last_batch_is_right(toys.train(**keys).agent)


def test_demonstrations_keep_their_goals():
    teacher = goal_agent(env=TOLL)
    demos = {"path": argmax.record(teacher, episodes=3, epsilon=1), "pretrain_updates": 0, "share": 0.5}
    agent = goal_agent(env=TOLL, demos=demos, batch_size=64, replay={"hindsight": {"share": 1}})
    argmax.Trainer(agent, progress=False).run(40)
    replay = agent.core.learner.replay
    storage = replay.storage
    stored = storage.frames.read(0, storage.layout.frames).view(np.float32)
    is_kept = replay.batch["observations"][:, 1] == stored[storage.table["observation"][replay.batch["rows"], 0], 1]
    assert is_kept[:32].all()
    assert not is_kept[32:].all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.id": "CartPole-v1"}, "should be a Dict with achieved_goal and desired_goal"),
        ({"env.keys": ["observation", "desired_goal"]}, "env.keys must keep both goals"),
        ({"env.id": type("Bare", (Corridor,), {"compute_reward": None})}, "needs the environment's compute_reward"),
        ({"network.memory": "gru"}, "env.history"),
        ({"agent.rollout": True}, "agent.rollout has none"),
        ({"replay.device": "gpu"}, "stays on the host"),
        ({"replay.hindsight": {"share": 4}}, "replay.hindsight.share"),
    ],
)
def test_what_hindsight_cannot_serve_is_refused_before_the_run_has_a_folder(settings, message, tmp_path):
    with pytest.raises(ArgmaxError, match=message):
        toys.train(**{"env.id": TOLL, "replay.hindsight": True, **settings})
    assert not (tmp_path / "run").exists()


class Pictured(Corridor):
    def __init__(self):
        super().__init__()
        self.observation_space["observation"] = gymnasium.spaces.Box(0, 255, (3, 8, 8), np.uint8)


@pytest.mark.parametrize(
    ("env", "keys", "share"),
    [
        (Corridor, {}, 0.8),
        (SteeredCorridor, {}, 0.8),
        (Pictured, {"replay.hindsight.strategy": "final"}, 0.8),
        (Pictured, {}, 0.8),
        (lambda: SyncVectorEnv([Corridor] * 2), {"replay.hindsight.share": 0.5}, 0.5),
        (Corridor, {"replay.hindsight": None}, None),
        (Pictured, {"replay.hindsight": False}, None),
        (Corridor, {"agent.name": "r2d2"}, None),
        (Corridor, {"agent.name": "pqn"}, None),
        (Corridor, {"env.keys": ["observation", "desired_goal"]}, None),
        (type("Bare", (Corridor,), {"compute_reward": None}), {}, None),
    ],
)
def test_a_goal_environment_with_no_config_gets_hindsight_wherever_that_can_serve(env, keys, share):
    hindsight = load_config(None, {"env.id": env, **keys}).replay.hindsight
    assert (hindsight and hindsight.share) == share


def test_real_valued_actions_learn_to_reach_goals():
    keys = {"env.id": SteeredCorridor, "steps": 600, "network.hidden": [32], "agent.batch_size": 32, "agent.n_step": 2}
    run = argmax.train(None, keys | {"engine": "compiled", "optimizer.lr": 0.01}, progress=False)
    assert run.summary["eval_success_rate"] >= 0.9  # always going one way gets 0.5


def test_the_success_rate_is_that_of_the_episodes_last_steps_and_only_where_info_has_one():
    class Passing(Corridor):
        ends_at_goal = False

    class GoesRight(Agent):
        def act(self, observation):
            return 1

    env = Passing()
    goals = []
    env.reset = lambda **seed: (found := Passing.reset(env, **seed), goals.append(env.goal))[0] and found
    result = argmax.evaluate(goal_agent(GoesRight), 30, env=env)
    assert result.successes == [goal == 4 for goal in goals]
    assert 0 < result.success_rate == goals.count(4) / 30 < np.mean(np.array(result.returns) > -6)
    assert f"success rate {result.success_rate:.3g}" in str(result)
    plain = argmax.evaluate(small_agent(), 1, env="CartPole-v1")
    assert plain.success_rate is None
    assert "success" not in str(plain)


def test_a_run_logs_its_success_rate_and_the_command_prints_it(capsys):
    run = toys.train(env__id=TOLL, steps=20, eval__episodes=8)
    assert 0 < run.summary["eval_success_rate"] == run.metrics[-1]["eval_success_rate"] < 1
    main(["evaluate", "run/last.npz", "--json", "--trust"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["success_rate"] == np.mean(printed["successes"])


@pytest.mark.slow
def test_the_manuals_examples_run_and_learn(capsys):
    exec("\n".join(examples("goals.md")), page := {"__name__": "example"})
    assert float(capsys.readouterr().out) >= 0.9
    assert page["agent"].updates
