"""Video of an agent at play. Frames go to the encoder as they come, so it needs no display and little memory."""

import base64
import contextlib
import errno
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
from PIL import Image

from argmax.agents.agent import Agent
from argmax.envs.base import Environments
from argmax.envs.encoding.parts import first_image
from argmax.envs.encoding.players import players_of
from argmax.envs.games.recognizing import as_gymnasium
from argmax.envs.making import instantiate, make_env
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import ArgmaxError, explain
from argmax.files import as_path, check_destination, remove_unless_held, replace_file
from argmax.loading import as_agent
from argmax.playing.environments import environments_for, is_made_here, seed_for_players, what_to_make
from argmax.playing.episodes import PlayedStep, play
from argmax.playing.evaluate import play_settings
from argmax.playing.lineups import Lineup, score_of
from argmax.playing.overlays import saliency_map, with_bars, with_saliency

NO_PICTURE = "the environment gives no picture: for a video, render() should return RGB under render_mode='rgb_array'."
SMALLEST_SIDE = 320  # a picture with a side of fewer pixels is enlarged
# An FFmpeg filter that gives each frame of a GIF a palette. One palette for all would keep every frame in memory.
_PALETTE_PER_FRAME = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
_ENCODINGS = {
    ".mp4": ["-vcodec", "libx264", "-pix_fmt", "yuv420p", "-crf", "15"],
    ".gif": ["-vcodec", "gif", "-pix_fmt", "pal8", "-vf", _PALETTE_PER_FRAME],
}


@dataclass(frozen=True)
class Video:
    """A video file of an agent at play, with the return of each episode in it. A notebook shows it inline."""

    path: Path
    returns: list[float]

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.path.read_bytes()).decode()
        if self.path.suffix.lower() == ".gif":
            return f'<img src="data:image/gif;base64,{data}">'
        return f'<video controls loop muted src="data:video/mp4;base64,{data}"></video>'


def video(
    agent: Agent | str | PathLike[str],
    path: str | PathLike[str] = "video.mp4",
    episodes: int = 1,
    seed: int = 0,
    *,
    q_bars: bool = False,
    saliency: bool = False,
    epsilon: float | None = None,
    max_steps: int | None = None,
    env: Any = None,
    opponent: Any = None,
    opening_moves: int | None = None,
    trust: bool = False,
) -> Video:
    """Film the episodes that `evaluate` plays with the same seed, as MP4 or GIF.

    Args:
        agent: An agent, or anything that `load` takes.
        path: The file to write. Its suffix, `.mp4` or `.gif`, sets the format.
        epsilon: The chance of a random action. By default, the run's `eval.epsilon`.
        max_steps: Episodes are cut off here. By default, the run's `eval.max_steps`.
        q_bars: Show each action's Q-value below the picture.
        saliency: Tint the pixels to which the chosen action's Q-value is most sensitive.
        env: An id, a config's `env` section, or one environment with `render_mode="rgb_array"`. By default, a new one
            like those of the evaluations.
        opponent: In a game, who has the other seats, as for `evaluate`.
        opening_moves: The most random moves at a game's start, as for `evaluate`.
        trust: Import the code that a file names.
    """
    agent = as_agent(agent, trust)
    path = as_path(path)
    if path.suffix.lower() not in _ENCODINGS:
        raise ArgmaxError(f"a video's name should end in .mp4 or .gif, unlike {path}.")
    policy = agent.core.policy
    image = first_image(policy.observations)
    if saliency and image is None:
        raise ArgmaxError("saliency needs observations that are images, or have one.")
    check_destination(path)
    settings = play_settings(
        agent, episodes=episodes, seed=seed, epsilon=epsilon, max_steps=max_steps, opening_moves=opening_moves
    )
    _quieten_pygame()
    with contextlib.ExitStack() as stack:
        if is_made_here(env):
            with streams_for_making(seed_for_players(settings.seed)):
                env = stack.enter_context(_drawing_env(agent, env))
        env = as_gymnasium(instantiate(env, seed_for_players(settings.seed)))
        write = stack.enter_context(_encoder(path, env.metadata.get("render_fps") or 15))
        envs = stack.enter_context(environments_for(agent, env, 1))
        lineup = Lineup(agent, envs, opponent, settings.opening_moves, trust)
        player = lineup.player(envs, settings.epsilon, settings.seed)
        meanings = getattr(env.unwrapped, "get_action_meanings", None)
        names = meanings() if meanings else policy.actions.column_names()

        def act_and_film(envs: Environments, playing: dict[int, int]) -> np.ndarray:
            states = player.states(playing)
            actions = player(envs, playing)
            columns = policy.actions.columns(actions)[0].tolist()
            picture = _picture(env)
            if saliency and image:
                picture = with_saliency(picture, saliency_map(policy, envs.observations[0], columns, image, states))
            if q_bars:
                picture = with_bars(picture, policy.run(envs.observations, states)["q"][0], columns, names)
            write(picture)
            return actions

        def steps() -> Iterator[PlayedStep]:
            for step in play(envs, act_and_film, settings.episodes, settings.seed, settings.max_steps):
                if step.ends and players_of(agent.observation_space):  # or nobody would see the winning move
                    write(_picture(env))
                yield step

        result = score_of(player, steps(), settings.episodes)
    return Video(path, result.returns)


def _drawing_env(agent: Agent, env: Any) -> Any:
    """Make the environment that `env` names, or one like those of the agent's evaluations, and have it draw arrays."""
    settings, objects = what_to_make(agent, env, evaluating=True)
    try:
        return make_env(settings, objects, render_mode="rgb_array")
    except ArgmaxError as error:
        make_env(settings, objects).close()  # if this fails too, drawing is not the cause
        raise ArgmaxError(f"{NO_PICTURE} With that mode, {error}") from error


def _quieten_pygame() -> None:
    """Keep pygame, which Gymnasium draws with, from printing errors about a missing sound card or display."""
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def _picture(env: Any) -> Image.Image:
    """Render the environment as an RGB image, enlarged to a size that suits a video."""
    try:
        frame = np.asarray(env.render())
    except NotImplementedError:
        frame = np.zeros(0)
    except Exception as error:
        raise ArgmaxError(f"{NO_PICTURE} Its render() failed: {explain(error)}") from error
    if frame.ndim != 3 or frame.shape[2] not in (3, 4):
        raise ArgmaxError(NO_PICTURE)
    pixels = frame[..., :3] * 255 if frame.dtype.kind == "f" and frame.max() <= 1 else frame[..., :3]
    zoom = -(-SMALLEST_SIDE // min(frame.shape[:2]))
    size = [side * zoom // 2 * 2 for side in frame.shape[1::-1]]  # H.264 wants even sides
    return Image.fromarray(pixels.astype(np.uint8)).resize((size[0], size[1]), Image.Resampling.NEAREST)


@contextlib.contextmanager
def _encoder(path: Path, fps: float) -> Iterator[Callable[[Image.Image], None]]:
    """A context with a function that adds a picture to the video at `path`. The file appears only once it is whole."""
    partial = path.absolute().with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    ffmpeg: subprocess.Popen[bytes] | None = None  # it starts with the first picture, which sets the video's size
    size = (0, 0)

    def write(picture: Image.Image) -> None:
        nonlocal ffmpeg, size
        if ffmpeg is None:
            size = picture.size
            ffmpeg = _start_ffmpeg(partial, size, fps)
        assert ffmpeg.stdin
        ffmpeg.stdin.write(picture.resize(size).tobytes())

    try:
        try:
            yield write
        finally:
            if ffmpeg is not None:
                _finish_ffmpeg(ffmpeg)
        replace_file(partial, path)
    except OSError as error:
        raise ArgmaxError(f"cannot write the video {path}: {error.strerror or error}") from error
    finally:
        remove_unless_held(partial)


def _start_ffmpeg(path: Path, size: tuple[int, int], fps: float) -> "subprocess.Popen[bytes]":
    """Start FFmpeg on RGB pictures of this size from its input. imageio's own writer would ignore its exit status."""
    source = ["-f", "rawvideo", "-s", f"{size[0]}x{size[1]}", "-pix_fmt", "rgb24", "-r", f"{fps:.2f}", "-i", "-"]
    options = ["-y", "-v", "error", "-xerror", *source, *_ENCODINGS[path.suffix.lower()]]
    return subprocess.Popen(
        [imageio_ffmpeg.get_ffmpeg_exe(), *options, path],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # so that Ctrl-C reaches only Python
        restore_signals=False,  # so that a limit on a file's size is an error that it reports, and not its death
    )


def _finish_ffmpeg(ffmpeg: "subprocess.Popen[bytes]") -> None:
    """Wait for FFmpeg to end the file, and raise `OSError` with its first complaint if it failed."""
    complaints = ffmpeg.communicate()[1].decode(errors="replace").splitlines()
    if ffmpeg.returncode:
        raise OSError(errno.EIO, complaints[0] if complaints else f"FFmpeg ended with status {ffmpeg.returncode}")
