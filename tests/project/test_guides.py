"""The pages that a user follows from top to bottom, run as they are written."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import argmax
from tests.project.test_docs import examples


def shell(script):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    ended = subprocess.run(["sh", "-ec", script], env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout + ended.stderr


@pytest.mark.slow
def test_the_page_on_your_own_task_ends_in_a_good_exported_policy(monkeypatch):
    shop, *scripts = examples("own-task.md")
    Path("shop.py").write_text(shop)
    Path("sweep.yaml").write_text(examples("own-task.md", "yaml")[0])
    assert "Starting from the shipped vectors.yaml" in shell("\n".join(examples("own-task.md", "sh")))
    monkeypatch.syspath_prepend(Path.cwd())
    exec("\n".join(scripts), page := {})
    assert page["q_values"].argmax() >= 2
    assert page["agent"].updates > 0

    def steady_orders(observation):
        return 2

    test = {"id": "shop:Shop", "kwargs": {"split": "test"}}
    steady = argmax.record(steady_orders, 50, env=test).returns.mean()
    chosen = argmax.load("runs/study/agent.gamma=0.9/seed=0/best.npz")
    assert argmax.evaluate(chosen, episodes=50, env=test).mean_return > 1.1 * steady
    del sys.modules["shop"]


def test_the_page_on_logged_data_trains_a_policy_that_names_its_actions(capsys):
    Path("log.csv").write_text(examples("logged-data.md", "csv")[0])
    Path("log.yaml").write_text(examples("logged-data.md", "yaml")[0])
    shell(examples("logged-data.md", "sh")[0].strip() + " demos.pretrain_updates=50 eval.fqe_updates=40")
    exec(examples("logged-data.md")[0], {})
    assert capsys.readouterr().out.strip() in ("none", "small", "large")
    assert json.loads(Path("runs/log/summary.json").read_text())["updates"] == 50
