"""The native step against the plain one, which is its oracle."""

import collections
import copy
import itertools
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import argmax
from argmax import F
from argmax.agents.acting.actor import Actor
from argmax.agents.acting.explorers import EpsilonGreedy
from argmax.agents.acting.random_feed import RandomFeed
from argmax.engine.cpu.runner import NativeRun
from argmax.engine.device_selection import choose_device
from argmax.engine.plan.routines import in_parallel
from argmax.engine.plan.translation import routine
from argmax.errors import ArgmaxError
from argmax.replay.replay import Replay
from argmax.training.driver import step_loop
from tests.toys import assert_same, small_agent, train, warnings_in, weights_of

COUNT = 3
ACTIONS = spaces.Discrete(3)
VECTORS = spaces.Box(-9, 9, (3,))
STACKS = spaces.Box(0, 255, (3, 5), np.uint8)
EVENTS = ["goes on"] * 5 + ["terminated", "truncated", "life lost", "jumps", "stands still"]


class Scripted(gymnasium.Env):
    """Meets the `events` in turn. Its observations, rewards and masks follow from its seed and its actions."""

    action_space = ACTIONS

    def __init__(self, space=VECTORS, masked=False):
        self.observation_space = space
        self.masked = masked
        self.events = itertools.cycle(EVENTS)
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames = [self._frame(0)] * 3
        return self._observation(), self._info()

    def step(self, action):
        self.actions.append(int(action))
        event = next(self.events)
        if event == "jumps":
            self.frames = [self._frame(action), *[self._frame(action)] * 2]
        elif event != "stands still":
            self.frames = [*self.frames[1:], self._frame(action)]
        reward = self.np_random.normal(action, 2) * self.np_random.integers(2)
        info = self._info(is_over=event == "terminated") | {"life_lost": event == "life lost", "level": reward / 2}
        return self._observation(), reward, event == "terminated", event == "truncated", info

    def _frame(self, action):
        return self.np_random.integers(8, size=5) + action

    def _observation(self):
        frames = np.array(self.frames, self.observation_space.dtype)
        return frames if self.observation_space == STACKS else frames[-1, :3] / 4

    def _info(self, is_over=False):
        mask = (self.np_random.integers(1, 8) >> np.arange(3) & 1).astype(np.int8) * (not is_over)
        return {"action_mask": mask} if self.masked else {}


class Side:
    """An agent with its trainer and environments, which takes its steps natively or plainly."""

    def __init__(self, is_native, space=VECTORS, masked=False, only_resets=False, count=COUNT, env=Scripted, **keys):
        self.is_native = is_native
        self.envs = [env(space, masked) for _ in range(count)]
        defaults = {"learning_starts": 12, "target_sync_every": 25, "replay": {"capacity": 30}}
        defaults |= {"exploration": {"decay_steps": 150, "end": 0.3}}
        if space is STACKS:
            defaults["env"] = {"id": "Scripted-v0", "history": 3}
        if "rollout" in keys:
            defaults = {"exploration": defaults["exploration"]}
        self.agent = small_agent(space, ACTIONS, **copy.deepcopy(defaults | keys))
        for one in self.envs:
            one.agent = self.agent
        envs = gymnasium.vector.SyncVectorEnv([lambda one=one: one for one in self.envs]) if only_resets else self.envs
        self.trainer = argmax.Trainer(self.agent, envs, progress=False, info_keys=["level"])

    def run(self, steps):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(step_loop, "STEPS_WORTH_COMPILING", 0 if self.is_native else 10**9)
            patch.setattr(step_loop, "STEPS_WORTH_BORROWING", 3)  # so that the two also take turns
            metrics = self.trainer.run(steps)
        return {name: value for name, value in metrics.items() if name != "steps_per_second"}

    def state(self):
        segments = self.agent.core.learner.replay.segments
        stored = {part: [] for part in ("rows", "frames")}
        for segment in segments.unsaved({}):
            stored[segment.part] += segments.read(segment).tobytes()
        loop = self.trainer._stepping._loop.get_state()  # noqa: SLF001
        actions = {row: env.actions for row, env in enumerate(self.envs)}
        found = {"actions": actions, **stored, "episodes": self.trainer.episodes, "agent": self.agent.core.get_state()}
        return found | {name: loop[name] for name in ("scores", "lengths", "uncounted", "carried")}


@pytest.fixture
def plain_calls(monkeypatch):
    """The calls with which the plain path acts and stores."""
    calls = []
    for owner, name in ((Actor, "explore"), (Replay, "add")):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, method=method: calls.append(method) or method(*given))
    return calls


SEQUENCES = {"name": "r2d2", "sequence_length": 3, "burn_in": 2, "n_step": 2, "network": {"hidden": [8]}}
ROLLOUTS = {"name": "pqn", "rollout": {"size": 16, "epochs": 1, "minibatches": 2}, "sequence_length": 2}
CASES = {
    "stacks and priorities": {
        "space": STACKS,
        "masked": True,
        "n_step": 3,
        "reward_clip": "log",
        "replay": {"capacity": 30, "prioritized": True},
        "exploration": {"decay_steps": 150, "end": 0.3, "no_op_max": 1},
    },
    "sequences": {**SEQUENCES, "masked": True, "only_resets": True, "exploration": {"name": "top_k", "end": 0.5}},
    "recurrent rollouts": {
        **ROLLOUTS,
        "masked": True,
        "only_resets": True,
        "network": {"hidden": [8], "memory": "gru"},
    },
    "noisy softmax": {
        "masked": True,
        "reward_scale": "auto",
        "network": {"hidden": [8], "noisy": True},
        "exploration": {"name": "boltzmann", "decay_steps": 200, "end": 0},
    },
    "ensemble": {"name": "bootstrapped", "count": 1, "only_resets": True, "network": {"hidden": [8], "members": 3}},
}


@pytest.mark.parametrize("case", CASES)
def test_the_native_step_stores_the_same_steps_and_takes_the_same_actions(case, device, plain_calls, monkeypatch):
    monkeypatch.setattr("argmax.replay.storage.layout.SMALL_STORE", 0)  # so that frames run short, and evict steps
    monkeypatch.setattr("argmax.agents.acting.random_feed.FEWEST_WORDS", 0)
    monkeypatch.setattr("argmax.training.logs.episode_returns.SPARE_EPISODES", 2)
    native = Side(True, device=device, threads=2, **CASES[case])
    plain = Side(False, device=device, threads=1, **CASES[case])
    scripts = st.lists(st.lists(st.sampled_from(EVENTS), min_size=1, max_size=12), min_size=COUNT, max_size=COUNT)

    # The examples follow on from each other, since making the agents takes longer than all of them.
    @settings(max_examples=8, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(scripts=scripts, steps=st.integers(3, 70), plain_steps=st.integers(0, 2))
    def goes_alike(scripts, steps, plain_steps):
        for side in (native, plain):
            for env, script in zip(side.envs, scripts, strict=False):
                env.events = itertools.cycle(script)
        plain_calls.clear()
        metrics = native.run(steps)
        assert not plain_calls
        assert metrics == plain.run(steps)
        assert native.run(plain_steps) == plain.run(plain_steps)
        assert_same(native.state(), plain.state())

    goes_alike()
    assert native.agent.updates


@pytest.mark.gpu
def test_a_joint_step_on_a_gpu_is_one_upload_one_graph_and_one_download_beside_its_updates(mock):
    if not mock:
        pytest.skip("only the mock counts calls")
    side = Side(True, device="gpu", train_every=COUNT, target_sync_every=10**6)
    side.run(60)
    counts = []
    for joint_steps in (5, 15):
        with pytest.MonkeyPatch.context() as patch, mock.counting() as calls:
            patch.setattr("argmax.training.driver.native.loop.SECONDS_BETWEEN_YIELDS", 1e9)
            side.run(joint_steps * COUNT)
        counts.append(collections.Counter(calls))
    counts[1].subtract(counts[0])
    each = {name: count // 10 for name, count in counts[1].items() if count >= 10}  # a pause's own calls vary a little
    assert each == {"upload": 1, "graph": 2, "download": 1, "synchronize": 1}


def draw(feed, limits, out):
    for _ in in_parallel(1):
        for n in range(len(limits)):
            out[n, 0] = feed.integer(limits[n])
            out[n, 1] = feed.uniform_at(feed.take(1))
            out[n, 2] = feed.gumbel()


def test_a_routine_draws_what_numpy_does(device):
    device = choose_device(device)
    limits = [1, 2, 3, 18, 4096, *[2**30 + 2**29] * 40]  # a quarter of the last ones' draws are rejected
    ours = np.random.default_rng(0)
    theirs = np.random.default_rng(0)
    feed = RandomFeed(ours, 200, device)
    out = device.zeros((len(limits), 3), np.float64)
    run = device.load([routine(draw, feed, device.xp.array(limits), out)])
    for _ in range(2):
        feed.borrow()
        run()
        feed.hand_back()
        expected = [(theirs.integers(limit), theirs.random(), theirs.gumbel()) for limit in limits]
        np.testing.assert_allclose(out.tolist(), expected, rtol=1e-13)
        assert ours.bit_generator.state == theirs.bit_generator.state


def assert_goes_alike(steps=120, **keys):
    native = Side(True, **keys)
    plain = Side(False, **keys)
    assert native.run(steps) == plain.run(steps)
    assert_same(native.state(), plain.state())
    return native, plain


def test_more_environments_than_one_pass_takes(plain_calls, monkeypatch):
    monkeypatch.setattr("argmax.agents.acting.policy.LARGEST_PASS", 2)
    assert_goes_alike()
    assert len(plain_calls) == 2 * 120 // COUNT


def test_a_users_loss_and_hook_go_with_the_native_step_and_see_the_same_updates(plain_calls):
    def shrink(nets):
        nets.online.output.W.array *= 0.9

    def small(nets, batch):
        return F.sum(nets.online(batch.observations).q ** 2, axis=1)

    assert_goes_alike(train_every=1, losses={"small": small}, hooks={"shrink": {"name": shrink, "every_updates": 7}})
    assert len(plain_calls) == 2 * 120 // COUNT


@pytest.mark.parametrize(
    "meddle",
    [
        lambda agent: agent.act(np.zeros(3), explore=True),
        lambda agent: agent.observe(np.zeros(3), 0, 1.0, np.ones(3), True, stream=5),
        lambda agent: agent.network.output.disable_update(),
        lambda agent: copy.deepcopy(agent).core.learner.replay.storage.ring.added,
    ],
    ids=["explores", "observes", "edits", "copies"],
)
def test_an_environment_may_use_the_agent_in_the_middle_of_a_step(meddle):
    class Meddling(Scripted):
        found = None

        def step(self, action):
            if len(self.actions) == 20:
                self.found = meddle(self.agent)
            return super().step(action)

    native, plain = assert_goes_alike(env=Meddling)
    assert native.envs[0].found == plain.envs[0].found


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_update_goes_on_beside_the_environments_unless_they_may_hold_its_weights(is_shared, monkeypatch):
    class Watching(Scripted):
        lags = 0

        def step(self, action):
            self.lags += self.agent.updates - int(self.agent.core.networks.optimizer.updates[0])
            return super().step(action)

    monkeypatch.setattr(NativeRun, "call_helpers", lambda run, wanted: True)  # a helper that never gets to the work
    native = Side(True, env=Watching, threads=1)
    assert not is_shared or native.agent.network
    native.run(120)
    assert bool(native.envs[0].lags) != is_shared
    plain = Side(False, threads=1)
    plain.run(120)
    assert_same(native.state(), plain.state())


def test_a_users_explorer_takes_the_plain_path():
    class Contrary(EpsilonGreedy):
        def __init__(self):
            super().__init__(None, lambda step: 0.0)

        def choose(self, q, masks, step, rng):
            return np.full(len(q), 2)

    native = Side(True, exploration={"name": Contrary})
    native.run(30)
    assert native.envs[0].actions == [2] * 10


class Spoiling(Scripted):
    def step(self, action):
        observation, reward, *rest, info = super().step(action)
        fault = self.agent.fault if len(self.actions) >= 17 else None
        if fault == "raises":
            raise RuntimeError("the simulator broke")
        if fault == "weights":
            self.agent.network.output.b.array[...] = np.inf
        if fault in ("late mask", "empty mask"):
            info["action_mask"] = np.full(3, fault == "late mask", np.int8)
        return (
            observation + (np.inf if fault == "observation" else 0),
            1e39 if fault == "reward" else reward,
            *rest,
            info,
        )


@pytest.mark.parametrize("fault", ["raises", "reward", "observation", "weights", "late mask", "empty mask"])
def test_an_error_has_the_same_message_and_leaves_the_same_state(fault):
    found = []
    for is_native in (True, False):
        side = Side(is_native, env=Spoiling, masked=fault == "empty mask", learning_starts=1000)
        side.agent.fault = fault
        with pytest.raises(ArgmaxError, match=r"at step 5[14]") as error:
            side.run(120)
        found.append({"message": str(error.value), **side.state()})
    assert_same(*found)


def test_a_shortage_of_frames_and_large_rewards_get_the_same_warnings(caplog, monkeypatch):
    class Growing(Scripted):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward * len(self.actions) ** 2, *rest

    monkeypatch.setattr("argmax.replay.storage.layout.SMALL_STORE", 0)
    assert_goes_alike(space=STACKS, env=Growing, replay={"capacity": 90})
    warnings = [message for message in warnings_in(caplog) if "holds only" in message or "reward_scale" in message]
    assert len(warnings) == 4
    assert sorted(warnings[:2]) == sorted(warnings[2:])


@pytest.mark.parametrize("keys", [{}, {"agent__name": "pqn", "agent__rollout": {"size": 32}}], ids=["dqn", "pqn"])
def test_a_native_run_that_stops_in_the_middle_of_a_joint_step_resumes_into_the_plain_runs_weights(keys, monkeypatch):
    keys = {**keys, "env__num_envs": 3}
    plain = train("plain", steps=200, **keys)
    monkeypatch.setattr(step_loop, "STEPS_WORTH_COMPILING", 0)
    train(steps=100, **keys)
    assert_same(weights_of(argmax.resume("run", {"steps": 200}, progress=False).agent), weights_of(plain.agent))


def test_ctrl_c_stops_after_the_joint_step_in_which_it_came(plain_calls):
    class Interrupting(Scripted):
        def step(self, action):
            if len(self.actions) == 20 and self is side.envs[0]:
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    side = Side(True, env=Interrupting)
    with pytest.raises(KeyboardInterrupt):
        side.run(10**6)
    assert side.agent.steps == side.agent.core.learner.replay.storage.ring.added == 21 * COUNT
    assert not plain_calls


@pytest.mark.parametrize(
    "name",
    ["cartpole", "pqn", "r2d2"]
    + [
        pytest.param(name, marks=pytest.mark.slow)
        for name in ["dqn", "double_dqn", "c51", "qr_dqn", "iqn", "rainbow", "munchausen", "bootstrapped", "drqn"]
    ],
)
def test_the_shipped_small_configs_take_the_native_step(name, plain_calls):
    overrides = {"log.every": 64, "eval.episodes": 0}
    run = argmax.train(f"{name}.yaml", overrides, "run", callbacks=lambda agent, row: True, progress=False)
    assert run.agent.steps == 64
    assert not plain_calls
