"""The many ways in which environments are written."""

import sys
from decimal import Decimal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from tests import toys
from tests.toys import COUNTER_STEPS, Counter, Sampled, assert_same, small_agent, stored, weights_of


def counter(step=None, reset=None):
    """A subclass of `Counter` whose results are rewritten by the functions `step` and `reset`."""

    class Rewritten(Counter):
        def step(self, action):
            return step(*super().step(action)) if step else super().step(action)

        def reset(self, **options):
            return reset(*super().reset(**options)) if reset else super().reset(**options)

    return Rewritten


class NoSeed(Counter):
    def reset(self):
        return super().reset()[0]


FORMS = {
    "four values": counter(lambda o, r, over, cut, info: (o, r, over or cut, {"TimeLimit.truncated": cut})),
    "a bare reset": counter(reset=lambda o, info: o),
    "no seed": NoSeed,
    "None for info": counter(lambda *five: (*five[:4], None), lambda o, info: (o, None)),
    "a list for info": counter(lambda *five: [*five[:4], []], lambda o, info: (o, [])),
    "None for a mask": counter(lambda *five: (*five[:4], {"action_mask": None})),
    "arrays of one": counter(lambda o, r, over, cut, info: (o, np.array([r]), np.array([over]), [cut], info)),
    "other numbers": counter(lambda o, r, over, cut, info: (o.tolist(), Decimal(r), int(over), np.bool_(cut), info)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FORMS.values(), ids=FORMS)
def test_each_form_stores_the_same_steps_alone_wrapped_and_in_a_vector(kind):
    assert stored(kind(), 12) == COUNTER_STEPS
    assert stored(wrappers.TimeLimit(wrappers.OrderEnforcing(kind()), 9), 12) == COUNTER_STEPS
    assert stored(SyncVectorEnv([kind]), 12) == COUNTER_STEPS
    assert argmax.record(lambda observation: 0, 1, env=kind()).returns.tolist() == [6]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environments_info_may_be_a_list(mode):
    assert stored(wrappers.vector.DictInfoToList(SyncVectorEnv([Counter], autoreset_mode=mode)), 12) == COUNTER_STEPS


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (counter(lambda *five: five[:3]), "step should give .*truncated"),
        (counter(lambda *five: five[:4]), "step should give .*info"),
        (counter(reset=lambda o, info: None), "reset should give"),
        (counter(lambda o, r, *rest: (o, None, *rest)), "reward should be a number, not None"),
        (counter(lambda o, r, *rest: (o, [r, r], *rest)), "reward should be one number"),
        (counter(lambda o, r, *rest: (o, 1e300, *rest)), "a reward is inf"),
        (counter(lambda o, r, over, *rest: (o, r, "False", *rest)), "terminated should be True or False"),
        (counter(lambda o, *rest: (o[:1], *rest)), r"shape \(2,\) each.*\(1, 1\)"),
        (counter(lambda *five: sys.exit()), r"called sys\.exit\(\).*test_conventions\.py"),
        (type("Zoo", (), {"possible_agents": []}), "PettingZoo"),
        (type("DummyVecEnv", (), {"step_wait": None, "num_envs": 1}), "another library's vector"),
        (type("Unfinished", (gymnasium.Env,), {"action_space": None}), "has no observation_space"),
    ],
)
def test_mistakes_are_named_without_a_line_of_argmax(kind, cause):
    with pytest.raises(ArgmaxError, match=cause) as caught:
        stored(kind, 5)
    assert str(Path(argmax.__file__).parent) not in str(caught.value)


def test_a_wrong_shape_in_a_worker_is_one_line_with_both_shapes(recwarn):
    kind = counter(lambda o, *rest: (np.zeros(3), *rest))
    with pytest.raises(ArgmaxError, match=r"step 1\b.*shape \(2,\) each.*\(1, 3\)"):
        toys.train(env={"id": kind, "subprocess": True, "num_envs": 1})
    assert not recwarn


@pytest.mark.parametrize(
    ("code", "key"),
    [
        ("import sys; sys.exit()", "env.id"),
        ("import sys\ndef part(): sys.exit()", "env.id"),
        ("import sys\ndef part(nets): sys.exit()", "agent.hooks.mine"),
        ("import sys\ndef part(nets, batch): sys.exit()", "agent.target"),
    ],
)
def test_code_that_exits_never_ends_a_command_with_status_0(code, key, capsys, tmp_path):
    Path(f"{tmp_path.name}.py").write_text(code)
    with pytest.raises(SystemExit, match=r"[12]"):
        main(["train", "--config", "cartpole.yaml", "agent.learning_starts=8", f"{key}={tmp_path.name}:part"])
    assert "called sys.exit()" in capsys.readouterr().err


class ByMethod(toys.Masked):
    """An environment that gives its action masks through `action_masks()`, as sb3-contrib asks."""

    def action_masks(self):
        return self.mask.astype(bool).tolist()

    def _new_mask(self):
        super()._new_mask()
        return {}


def test_masks_from_a_method_teach_what_those_in_info_do():
    runs = [
        toys.train(kind.__name__, env__id=kind, env__wrappers="RecordEpisodeStatistics")
        for kind in (ByMethod, toys.Masked)
    ]
    assert_same(*(weights_of(run.agent) for run in runs))
    for vector in (SyncVectorEnv([ByMethod] * 2), AsyncVectorEnv([ByMethod] * 2)):
        argmax.Trainer(small_agent(toys.VECTORS, spaces.Discrete(3)), vector, progress=False).run(60)  # or it raises
        vector.close()


def test_a_methods_masks_for_several_choices_come_end_to_end():
    env = Sampled(toys.VECTORS, spaces.MultiDiscrete([2, 2]))
    env.action_masks = lambda: [False, True, True, False]
    assert (argmax.record(small_agent(toys.VECTORS, env.action_space), 2, env=env, epsilon=1).actions == [1, 0]).all()


def test_a_run_that_began_without_a_methods_masks_goes_on_without(monkeypatch, caplog):
    class Grown(Counter):
        pass

    straight = toys.train("straight", env__id=Grown, steps=80).agent
    toys.train(env__id=Grown, steps=50)
    monkeypatch.setattr(Grown, "action_masks", lambda self: [True, False], raising=False)
    assert_same(weights_of(toys.train(env__id=Grown, steps=80).agent), weights_of(straight))
    assert "began without the masks" in caplog.text


def test_the_cure_for_a_part_that_is_text_works():
    def make():
        return Sampled(spaces.Dict(image=spaces.Box(0, 1, (3,)), more=spaces.Dict(goal=spaces.Text(9))))

    with pytest.raises(ArgmaxError, match=r"'more\.goal' \(Text\)") as caught:
        toys.train(env__id=make)
    cure = str(caught.value).split("`")[1].replace(": ", "=", 1)
    assert argmax.train(toys.SMALL | {"env": {"id": make}}, [cure, "steps=50"], progress=False).summary["steps"] == 50


def test_an_unknown_id_names_the_package_that_may_register_it(monkeypatch):
    Path("byway_env.py").write_text("import gymnasium\ngymnasium.register('byway-fast-v0', 'tests.toys:Counter')")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(ArgmaxError, match="write byway_env:byway-fast-v0"):
        toys.train(env__id="byway-fast-v0")
    with pytest.raises(ArgmaxError, match="Did you mean 'byway-fast-v0'"):
        toys.train(env__id="byway_env:byway-fats-v0")
    assert toys.train(env__id="byway_env:byway-fast-v0", steps=10).summary["eval_mean_return"] == 6


class Flipped(gymnasium.ActionWrapper):
    def action(self, action):
        return 1 - action


@pytest.mark.parametrize(
    ("method", "wrap", "actions", "said"),
    [
        (property(lambda self: [0, 1]), None, {1}, ""),
        (lambda self: [0, 1], Flipped, {0, 1}, "Flipped changes the actions"),
        (lambda self, player: [0, 1], None, {0, 1}, "it needs arguments"),
        (gymnasium.Env.render, None, {0, 1}, ""),  # which raises NotImplementedError
    ],
)
def test_a_method_whose_masks_cannot_be_used_is_left_out(method, wrap, actions, said, caplog):
    env = type("Masking", (Counter,), {"action_masks": method})()
    agent = small_agent(Counter.observation_space)
    argmax.Trainer(agent, wrap(env) if wrap else env, progress=False).run(30)
    assert set(agent.core.learner.replay.storage.table["action"][:30]) == actions
    assert [said in warning for warning in toys.warnings_in(caplog)] == ([True] if said else [])


@pytest.mark.parametrize("env", [{"history": 2}, {"wrappers": "NormalizeObservation"}])
def test_no_wrapper_hides_a_wrong_shape(env):
    with pytest.raises(ArgmaxError, match=r"shape \(1,\), and its space says \(2,\)"):
        toys.train(env={"id": counter(lambda o, *rest: (o[:1], *rest)), **env})


def test_a_reward_in_an_array_can_be_normalized():
    assert (
        toys.train(env={"id": FORMS["arrays of one"], "wrappers": "NormalizeReward"}, steps=9).metrics[0]["return"] == 6
    )
