"""The command that started a run goes on with it, whatever an upgrade has done to the shipped configs."""

import shutil
from pathlib import Path

import pytest

import argmax
from argmax.config import shipped
from tests import ideas

SHORT = {"steps": 10, "eval.episodes": 0}


@pytest.fixture
def retune(monkeypatch):
    """Gives a function that changes a shipped config, in a copy of them all."""
    folder = Path("package", "_configs").absolute()
    shutil.copytree(shipped.shipped_configs()["dqn.yaml"].parent, folder)
    monkeypatch.setattr(shipped, "_PACKAGE", folder.parent)

    def change(name, old, new):
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))

    return change


def train(config, **overrides):
    return argmax.train(config, SHORT | overrides, "run", progress=False)


@pytest.mark.parametrize("config", ["rainbow.yaml", "mine.yaml"])
def test_a_run_keeps_its_own_settings(config, retune, caplog):
    Path("mine.yaml").write_text("extends: rainbow.yaml")
    before = train("rainbow.yaml").agent.config.agent.batch_size
    retune("rainbow.yaml", f"batch_size: {before}", "batch_size: 7")
    run = train(config, steps=20)
    assert (run.summary["steps"], run.agent.config.agent.batch_size) == (20, before)
    assert "keeps its own settings" in caplog.text


def test_a_run_with_no_config_keeps_its_settings_and_its_objects(retune):
    user_keys = {"env.id": "CartPole-v1", "agent.target": ideas.soft_target, "network.hidden": 8}
    before = train(None, **user_keys).agent.config.agent.batch_size
    retune("vectors.yaml", f"batch_size: {before}", "batch_size: 7")
    config = train(None, **user_keys, steps=20).agent.config
    assert (config.agent.batch_size, config.agent.target) == (before, "tests.ideas:soft_target")


def test_a_key_that_may_change_follows_the_command_when_it_is_left_out(retune):
    before = train("dqn.yaml", **{"eval.epsilon": 0.5}).agent.config.agent.batch_size
    retune("dqn.yaml", f"batch_size: {before}", "batch_size: 7")
    assert train("dqn.yaml", steps=20).agent.config.eval.epsilon == 0


@pytest.mark.parametrize(
    ("config", "overrides"), [("c51.yaml", {"seed": 1}), ("dqn.yaml", {}), ("dqn.yaml", {"seed": 2})]
)
def test_another_request_is_refused(config, overrides, retune):
    before = train("dqn.yaml", seed=1).agent.config.agent.batch_size
    retune("dqn.yaml", f"batch_size: {before}", "batch_size: 7")
    with pytest.raises(argmax.ArgmaxError, match="other settings"):
        train(config, steps=20, **overrides)


def test_a_folder_with_no_request_is_pointed_to_resume(retune):
    before = train("dqn.yaml").agent.config.agent.batch_size
    Path("run/request.json").unlink()
    retune("dqn.yaml", f"batch_size: {before}", "batch_size: 7")
    with pytest.raises(argmax.ArgmaxError, match="--resume takes the run's own settings"):
        train("dqn.yaml", steps=20)
    assert argmax.resume("run", {"steps": 20}, progress=False).agent.config.agent.batch_size == before
