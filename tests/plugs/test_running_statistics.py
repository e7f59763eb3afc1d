"""Compiled plugs that keep running statistics and log further numbers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import argmax
from argmax import ArgmaxError, F, chainer
from argmax.agents import RunningMoments
from argmax.engine.arrays import to_numpy
from tests.toys import X, assert_same, fed, small_agent, warnings_in, weights_of


class Keeper(chainer.Link):
    """A loss that divides by a statistic, which `step` moves."""

    def __init__(self, step, dtype=np.float32):
        super().__init__()
        self.step = step
        self.add_persistent("size", np.ones(4, dtype))
        self.add_persistent("calls", np.zeros(1, np.float32))

    def forward(self, nets, batch):
        q = nets.online(batch.observations).q
        self.calls += 1
        before = self.size.copy()
        self.step(self, abs(batch.observations.array))
        nets.log("moved", abs(self.size - before))
        return F.sum(q * q, axis=1) / F.cast(F.sum(chainer.as_variable(self.size)), np.float32)


def added_to(link, x):
    link.size += (x.mean(axis=0) - link.size) / link.calls


def assigned(link, x):
    link.size[...] = np.sqrt(0.5 * link.size**2 + 0.5 * x.var(axis=0))


def replaced(link, x):
    link.size = 0.5 * link.size + 0.5 * x.mean(axis=0)


def shifted(link, x):
    link.size[1:] = link.size[:-1]
    link.size[0] += x.max()


def swapped(link, x):
    first = link.size[:1].copy()
    link.size[:1] = link.size[3] + x.mean()
    link.size[3:] = first


def learned(plug, engine, device="cpu"):
    agent = fed(small_agent(losses={"own": plug}, engine=engine, device=device, optimizer={"name": "sgd", "lr": 0.1}))
    return agent, {**weights_of(agent), "size": to_numpy(plug.size), "moved": agent.metrics()["own/moved"]}


@pytest.mark.parametrize("step", [added_to, assigned, replaced, shifted, swapped])
def test_statistics_compile_and_move_once_in_each_update_as_in_plain_chainer(step, device):
    plug = Keeper(step)
    agent, found = learned(plug, "compiled", device)
    assert to_numpy(plug.calls) == agent.updates == 6  # and not in any trial
    assert agent.core.learner.compiled_update.compilations == 1
    assert found["moved"] > 0
    assert_same(found, learned(Keeper(step), "eager")[1], rtol=1e-4, atol=1e-6)


def test_the_gradient_uses_a_statistic_as_it_was_before_it_was_replaced():
    class UsesThenReplaces(Keeper):
        def forward(self, nets, batch):
            q = nets.online(batch.observations).q
            loss = F.sum(q * q / chainer.Variable(self.size[:2]), axis=1)
            self.size = 2 * self.size
            nets.log("moved", 1)
            return loss

    found = [learned(UsesThenReplaces(None), engine)[1] for engine in ("compiled", "eager")]
    assert_same(*found, rtol=1e-4, atol=1e-6)
    assert found[0]["size"].tolist() == [64] * 4


def branches(link, x):
    if link.calls > 3:
        added_to(link, x)


@pytest.mark.parametrize(("plug", "reason"), [((branches,), "with `if`"), ((added_to, float), "float32")])
def test_other_state_falls_back_with_the_reason(plug, reason, caplog):
    agent, found = learned(Keeper(*plug), "auto")
    assert agent.engine == "eager"
    assert [reason in said for said in warnings_in(caplog)] == [True]
    assert_same(found, learned(Keeper(*plug), "eager")[1])


@pytest.mark.slow
def test_a_plug_with_statistics_passes_the_check_which_resumes_it():
    argmax.testing.check({"env": "CartPole-v1"}, {"agent.losses": {"own": Keeper(replaced)}, "network.hidden": [4]})


def test_logs_are_means_under_their_plugs_names_and_cannot_stop_a_run():
    def target(nets, batch):
        nets.log("rewards", batch.rewards)
        nets.log("seen", batch.observations)
        nets.log("actions", batch.actions)
        nets.log("nothing", float("nan"))
        return batch.rewards

    agent = small_agent(target=target, learning_starts=2, train_every=2, engine="compiled")
    for _ in range(6):
        agent.observe([1, 2, 3, 6], 1, 0.25, X[0], True)
    metrics = agent.metrics()
    assert [metrics[f"target/{name}"] for name in ("rewards", "seen", "actions")] == [0.25, 3, 1]
    assert np.isnan(metrics["target/nothing"])


def test_a_bad_or_a_late_log_is_a_clear_error():
    with pytest.raises(ArgmaxError, match=r"agent.target: nets.log takes a name"):
        small_agent(target=lambda nets, batch: nets.log(batch.rewards, "name"))
    names = []

    def target(nets, batch):
        for name in names:
            nets.log(name, batch.rewards)
        return batch.rewards

    agent = fed(small_agent(target=target, engine="eager"))
    names.append("late")
    with pytest.raises(ArgmaxError, match="'target/late' is logged in only some updates"):
        fed(agent)


@settings(max_examples=20)
@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=5), min_size=1, max_size=4), st.sampled_from([0, 1e3]))
def test_running_moments_are_those_of_all_the_rows_that_count(batches, offset):
    moments = RunningMoments(4)
    counts = np.concatenate([[True], *batches])
    rows = X[: len(counts)] + np.float32(offset)
    for part in np.split(np.arange(len(counts)), np.cumsum([1, *map(len, batches)])[:-1]):
        moments.update(chainer.Variable(rows[part]), counts[part].astype(np.float32))
    np.testing.assert_allclose(moments.mean, rows[counts].mean(axis=0, dtype=float), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(moments.variance, rows[counts].var(axis=0, dtype=float), atol=1e-3)


def test_running_moments_forget_at_their_rate_and_leave_a_constant_near_0():
    moments = RunningMoments(2, rate=0.5)
    for value in (0, 0, 0, 8):
        x = chainer.Variable(np.array([[value, 0.7]] * 7, np.float32))
        moments.update(x)
    np.testing.assert_allclose(moments.standardize(x).array[0], [1, 0], atol=0.05)


class Drifting(chainer.Chain):
    """A loss that gives its moments 2 rows an update, after 2²⁶ rows whose mean is 4,096 and whose variance is 1."""

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.moments = RunningMoments()
        self.moments.update(np.float32([4095, 4097]), np.float32([2**25, 2**25]))

    def forward(self, nets, batch):
        self.moments.update(batch.rewards[:2] * 0 + 4098)
        return F.sum(nets.online(batch.observations).q, axis=1) * 0


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_running_moments_keep_the_steps_that_are_too_small_for_float32(engine, device):
    plug = Drifting()
    agent = fed(small_agent(losses={"own": plug}, engine=engine, device=device))
    assert agent.core.learner.compiled_update.compilations == (engine == "compiled")
    share = 2 * agent.updates / (2**26 + 2 * agent.updates)
    for name, before, gain in [
        ("count", 2**26, 2 * agent.updates),
        ("mean", 4096, 2 * share),
        ("variance", 1, 3 * share),
    ]:
        value, residual = to_numpy(getattr(plug.moments, f"{name}_pair")).ravel().tolist()
        assert value - before + residual == pytest.approx(gain, rel=1e-3)


def test_running_moments_follow_a_small_shift_of_a_large_mean():
    moments = RunningMoments()
    moments.update(np.float32([8191, 8193]), np.float32([5e4, 5e4]))
    for _ in range(100):
        moments.update(np.float32([8193]), np.float32([20]))
    assert moments.mean.item() == pytest.approx(8192 + 2 / 102, abs=1e-3)


def test_running_moments_measure_a_variance_far_below_the_first_guess():
    moments = RunningMoments()
    moments.update(np.float32([-1e-7, 1e-7]))
    assert moments.deviation.item() == pytest.approx(1e-7)


class Thresholded(chainer.Chain):
    """A loss that logs how far one number of its moments is above 100, which it is only after some updates."""

    def __init__(self, statistic):
        super().__init__()
        self.statistic = statistic
        with self.init_scope():
            self.moments = RunningMoments(2)

    def forward(self, nets, batch):
        self.moments.update(batch.observations[:, :2] * 0 + 50 * self.moments.count[0])
        nets.log("excess", np.maximum(getattr(self.moments, self.statistic)[-1] - 100, 0))
        return F.sum(nets.online(batch.observations).q, axis=1) * 0


def test_an_element_of_running_moments_is_read_anew_in_each_compiled_update(device):
    agent = fed(small_agent(losses={"own": Thresholded("mean")}, engine="compiled", device=device))
    # The batches of 8 rows hold 0, 400, 800 and so on, so the means are 0, 200, 400, 600, 800 and 1,000.
    assert agent.metrics()["own/excess"] == pytest.approx((0 + 100 + 300 + 500 + 700 + 900) / 6)
    assert agent.core.learner.compiled_update.compilations == 1


def test_a_branch_on_running_moments_falls_back_with_its_line(caplog):
    class Branching(Thresholded):
        def forward(self, nets, batch):
            return super().forward(nets, batch) * (2 if self.moments.variance[0] > 1e9 else 1)

    assert fed(small_agent(losses={"own": Branching("count")})).engine == "eager"
    assert "`if` at test_running_statistics.py, line" in warnings_in(caplog)[0]
