from pathlib import Path

import pytest

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from argmax.playing.keyboard import env_settings_in
from argmax.pretrained import pretrained_policies
from tests import toys
from tests.toys import assert_same, weights_of


@pytest.mark.parametrize(
    ("name", "episodes", "least"), [("cartpole", 10, 495), ("lunarlander", 10, 220), ("pong", 4, 15)]
)
@pytest.mark.slow
def test_each_plays_well(name, episodes, least):
    """With room for a few games' luck: on another CPU, rounding makes them other games."""
    assert argmax.evaluate(f"pretrained:{name}", episodes).mean_return >= least


def test_together_they_are_small():
    sizes = [path.stat().st_size for path in pretrained_policies().values()]
    assert len(sizes) == 3
    assert sum(sizes) <= 16e6


def test_the_name_goes_wherever_a_policy_does(capsys):
    main(["evaluate", "pretrained:cartpole", "--episodes", "1", "--max-steps", "20", "--video", "cartpole.mp4"])
    main(["record", "pretrained:cartpole", "--episodes", "1", "--out", "demos.npz"])
    main(["export", "pretrained:cartpole", "--out", "weights.npz"])
    assert "500 steps" in capsys.readouterr().out
    assert all(Path(name).stat().st_size for name in ("cartpole.mp4", "weights.npz"))
    assert env_settings_in("pretrained:cartpole", trust=False).id == "CartPole-v1"
    run = argmax.train("cartpole.yaml", {"init_from": "pretrained:cartpole", "steps": 0, "eval.episodes": 0}, "run")
    assert_same(weights_of(run.agent), weights_of(argmax.load("pretrained:cartpole")))


@pytest.mark.parametrize("name", ["pretrained:pnog", "pretrained:", "pretrained:../pretrained/pong"])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(ArgmaxError, match="There are pretrained:cartpole, pretrained:lunarlander, pretrained:pong"):
        argmax.load(name)


def test_a_file_of_that_name_comes_first():
    agent = toys.small_agent()
    agent.save("pretrained:pong")
    assert_same(weights_of(argmax.load("pretrained:pong")), weights_of(agent))
