"""The commands, as a user types them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import argmax
from argmax.cli import main
from argmax.config.loading import load_config
from argmax.config.yaml_reader import parse, to_yaml
from tests import toys

ROOT = Path(__file__).parent.parent.parent


def test_train_evaluate_and_extend(device, mock):
    module = "tests.mock_gpu" if mock else "argmax"
    Path("my config.yaml").write_text(to_yaml(toys.SMALL))
    for out, env in (("cartpole", "CartPole-v1"), ("images", "tests.toys:small_images")):
        arguments = ["steps=80", "--config", "my config.yaml", f"env.id={env}", "--seed", 3, "--device", device]
        trained = toys.command("train", *arguments, "--out", out, module=module)
        assert trained.returncode == 0, trained.stderr
        assert "80 steps and 11 updates" in trained.stdout
        assert "80/80 steps" in trained.stderr
        assert "\r" not in trained.stderr
        summary = json.loads(Path(out, "summary.json").read_text())
        assert (summary["device"], summary["engine"], argmax.load(out).config.seed) == (device, "compiled", 3)
    result = json.loads(toys.command("evaluate", "cartpole/best.npz", "--episodes", 3, "--json", module=module).stdout)
    assert result["returns"] == result["lengths"] == argmax.evaluate("cartpole/best.npz", 3).returns
    assert result["mean_return"] == pytest.approx(sum(result["returns"]) / 3)
    main(["train", "--resume", "cartpole", "steps=100"])
    assert json.loads(Path("cartpole/summary.json").read_text())["steps"] == 100


def test_a_dry_run_prints_the_config_and_writes_nothing(capsys):
    main(["train", "--config", "nature_dqn.yaml", "--dry-run", "env.id=ALE/Breakout-v5", "replay.compress=no"])
    output = capsys.readouterr()
    config = load_config(parse(output.out, "").data)
    assert (config.env.id, config.env.history, config.optimizer.name) == ("ALE/Breakout-v5", 4, "rmsprop_graves")
    assert "1,686,180 parameters" in output.err
    assert "7.3 GB" in output.err
    assert not list(Path().iterdir())


def test_a_dry_run_only_warns_of_what_this_machine_lacks(capsys):
    main(["train", "--config", "dqfd.yaml", "--dry-run"])
    assert "no demos.npz yet" in capsys.readouterr().err
    main(["train", "--config", "cartpole.yaml", "--dry-run", "replay.capacity=1e12"])
    assert "Lower replay.capacity" in capsys.readouterr().err


def test_a_dry_run_gives_the_gpu_memory_with_no_card(capsys):
    main(["train", "--config", "nature_dqn.yaml", "--dry-run", "--device", "gpu", "replay.device=gpu"])
    output = capsys.readouterr()
    (line,) = [line for line in output.err.splitlines() if line.startswith("GPU memory: ")]
    assert " to learn, and about " in line
    assert line.endswith("The replay takes 7.3 GB more")
    assert load_config(parse(output.out, "").data).device == "gpu"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train", "env.id=ID or --config"),
        ("trian", "Did you mean 'train'"),
        ("train --confg x", "Did you mean '--config'"),
        ("train --config atary.yaml", "Did you mean 'atari.yaml'"),
        ("train --config cartpole.yaml agent.gama=1", "Did you mean 'gamma'"),
        ("train --config cartpole.yaml --device gpu", "--device cpu"),
        ("train --config cartpole.yaml --out /dev/null/run", "cannot write"),
        ("train --config cartpole.yaml replay.capacity=1e12", "GB of memory"),
        ("train --resume nowhere", "not a run folder"),
        ("evaluate nothing.npz", "No such file"),
        ("evaluate .", "no last.npz"),
        (f"evaluate {ROOT}/tests/fixtures/format-1/run --episodes 0", "'episodes' should be greater"),
    ],
)
def test_a_mistake_exits_with_2_and_one_message(arguments, cause, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(arguments.split())
    output = capsys.readouterr()
    assert (stopped.value.code, output.out, output.err.count("error: ")) == (2, "", 1)
    assert cause in output.err
    assert not list(Path().iterdir())


def test_help_imports_nothing_heavy():
    script = "from argmax.cli import main, sys; main(['--help']); main(['configs']); assert 'numpy' not in sys.modules"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "evaluate" in output
    assert "atari.yaml" in output


def test_doctor(device, capsys):
    main(["doctor", "--small"])
    output = capsys.readouterr().out
    assert f" ms on {device}" in output
    assert ("none: " in output) == (device == "cpu")


def test_the_progress_bar_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    argmax.train(toys.SMALL)
    last = capsys.readouterr().err.split("\r")[-1]
    assert all(part in last for part in ("300/300", "return", "steps/s", "left"))


def test_the_example_script_scores_each_checkpoint():
    toys.train(checkpoint={"every": 200, "keep_policies": True})
    lines = subprocess.check_output([sys.executable, ROOT / "scripts/evaluate.py", "run"], text=True).splitlines()
    assert [Path(line.split(":")[0]).name for line in lines] == ["200.npz", "300.npz", "best.npz", "last.npz"]
    assert lines[1].split(":")[1] == lines[3].split(":")[1]


def test_a_best_policy_that_was_set_aside_is_scored_with_the_others(capsys):
    toys.train(steps=200)
    argmax.resume("run", {"steps": 400, "eval.episodes": 0}, progress=False)
    (earlier,) = Path("run/policies").iterdir()
    capsys.readouterr()
    main(["evaluate", "run", "--all", "--episodes", "1"])
    by_script = subprocess.check_output([sys.executable, ROOT / "scripts/evaluate.py", "run"], text=True)
    for output in (capsys.readouterr().out, by_script):
        assert [Path(line.split(":")[0]).name for line in output.splitlines()] == [earlier.name, "best.npz", "last.npz"]
