"""Videos of an agent at play, their overlays, and the evaluation of a run's kept policies."""

import csv
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from argmax.envs.encoding.parts import first_image
from argmax.envs.making import make_env, resolve
from argmax.envs.settings import EnvSettings
from argmax.playing.overlays import saliency_map
from tests import toys
from tests.toys import small_agent


@pytest.mark.parametrize("name", ["my film.mp4", "film.gif"])
def test_a_frame_for_each_step_of_the_evaluated_episode(name, no_display, capsys):
    toys.train()
    main(["evaluate", "run", "--episodes", "2", "--video", name, "--q-bars", "--json"])
    length = json.loads(capsys.readouterr().out)["lengths"][0]
    assert (
        Image.open(name).n_frames if name.endswith("gif") else imageio_ffmpeg.count_frames_and_secs(name)[0]
    ) == length
    assert sorted(path.name for path in Path().iterdir()) == [name, "run"]


def test_filming_with_no_display_prints_no_error(no_display):
    command = ["evaluate", "pretrained:cartpole", "--episodes", "1", "--max-steps", "3", "--video", "film.mp4"]
    result = subprocess.run([sys.executable, "-m", "argmax", *command], capture_output=True, text=True, check=True)
    assert "error" not in result.stderr


class Endless(toys.Sampled):
    render_mode = "rgb_array"

    def step(self, action):
        return self.observation_space.sample(), 0, False, False, {}

    def render(self):
        return np.zeros((320, 321, 3), np.uint8)


def test_memory_does_not_grow_with_the_length():
    agent = small_agent()
    peaks = []
    for steps in (5, 20, 400):
        tracemalloc.start()
        argmax.video(agent, env=Endless(toys.VECTORS), max_steps=steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 320 * 320 * 3


def test_atari_is_filmed_in_colour_and_in_step_with_the_agent():
    with make_env(
        resolve(EnvSettings(id="ALE/Breakout-v5", atari={"protocol": "sticky"})), render_mode="rgb_array"
    ) as env:
        env.reset(seed=1)
        for action in np.random.default_rng(0).integers(4, size=60):
            observation = env.step(action)[0]
            screen = env.render()
            paddles = observation[-1, 76, 5:-5].argmax() + 5, (screen[190, 10:-10, 0].argmax() + 10) * 84 / 160
            assert abs(paddles[0] - paddles[1]) < 3
        assert screen.shape == (210, 160, 3)
        assert env.get_action_meanings() == ["NOOP", "FIRE", "RIGHT", "LEFT"]


def test_saliency_by_hand_and_the_filters():
    images = spaces.Box(0, 255, (2, 4, 5), np.uint8)
    agent = small_agent(images, network={"torso": "mlp", "hidden": []})
    image = first_image(agent.core.policy.observations)
    expected = np.abs(agent.network.output.W.array[1].reshape(2, 4, 5)).sum(axis=0)
    np.testing.assert_allclose(saliency_map(agent.core.policy, images.sample(), 1, image), expected, rtol=1e-5)
    assert argmax.video(agent, env=Endless(images), max_steps=2, saliency=True).path.stat().st_size
    with pytest.raises(ArgmaxError, match="no convolution"):
        argmax.plot_filters(agent)
    agent = small_agent(images)
    mosaic = argmax.plot_filters(agent).axes[0].images[0].get_array()
    np.testing.assert_array_equal(mosaic[:3, 4:7], agent.network.torso.conv.W.array[0, 1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"path": "a.avi"}, r"\.mp4 or \.gif"),
        ({"path": "no/a.mp4"}, "missing"),
        ({"saliency": True}, "images"),
        ({}, "no picture"),
    ],
)
def test_mistakes(options, cause):
    with pytest.raises(ArgmaxError, match=cause):
        argmax.video(small_agent(), env=toys.Sampled(toys.VECTORS), **options)
    assert not list(Path().iterdir())


def test_every_kept_checkpoint_goes_into_one_csv():
    toys.train(checkpoint={"every": 200, "keep_policies": True})
    main(["evaluate", "run", "--all", "--episodes", "2", "--csv", "episodes.csv"])
    rows = list(csv.DictReader(Path("episodes.csv").read_text().splitlines()))
    assert [row["policy"] for row in rows[::2]] == ["200.npz", "300.npz", "best.npz", "last.npz"]
    assert [float(row["return"]) for row in rows[:2]] == argmax.evaluate("run/policies/200.npz", 2).returns
