"""Lets a person play a trained agent in the terminal."""

import contextlib
import os
import shutil
import sys
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from PIL import Image

from argmax.agents.agent import Agent
from argmax.envs.encoding.players import number_of, players_of
from argmax.envs.games.game import REWARDS, GameEnv, game_in
from argmax.envs.making import make_env
from argmax.envs.wrappers.layers import layers_of
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import ArgmaxError, Blame
from argmax.playing.environments import agent_env, environments_for
from argmax.playing.games.opponents import AgentOpponent
from argmax.playing.games.results import result_for, rounding_error
from argmax.playing.games.seats import games_in
from argmax.terminal import printable

RENDER_MODES = ("ansi", "rgb_array", "human")  # in the order of preference
WIDEST_PICTURE = 56  # in characters
SHADES = " .:-=+*#%@"  # from dark to bright, for a terminal with no colours
HUES = "RYGcbM"  # red, yellow, green, cyan, blue and magenta. Blues are small, as they are usually the background
STRONG_HUE = 64  # the least difference between a pixel's channels at which it is no grey
VERDICTS = {"win": "You win.", "draw": "It is a draw.", "loss": "You lose."}


def play_in_terminal(agent: Agent, seat: str | None, seed: int) -> None:
    """Play one game in which a person types the moves of the player `seat`, by default the first."""
    players = players_of(agent.observation_space)
    if not players:
        raise ArgmaxError("this policy's task has one player. To play it yourself, use argmax record --human.")
    if not isinstance(agent.action_space, Discrete):
        raise ArgmaxError(f"a move is typed as one number, and this game's actions are {agent.action_space}.")
    person = 0 if seat is None else number_of(seat, players)
    choose = AgentOpponent(agent, "the agent").chooser(seed)
    returns = np.zeros(len(players))
    tolerance = 0.0
    with environments_for(agent, None, count=1) as envs:
        has_rivals = agent.config.self_play.has_rivals(envs)
        modes = games_in(envs)[0].metadata.get("render_modes", ())
    with streams_for_making(seed), _drawing_game(agent, modes) as game:
        game.reset(seed=seed)
        print(printable(f"You are {players[person]}. Type a move's number, or q to stop."))
        while game.view:
            mover = game.turn.player
            if mover == person:
                _show(game)
            move = _typed_move(game) if mover == person else choose(game)
            if move is None:
                return
            if mover != person and not game.is_parallel:
                print(printable(f"{players[mover]} has moved."))
            rewards = game.step(move)[-1][REWARDS]
            returns += rewards
            tolerance += rounding_error(rewards)
        _show(game)
    print(printable(", ".join(f"{name}: {total:g}" for name, total in zip(players, returns, strict=True))))
    print(VERDICTS[result_for(person, returns.tolist(), tolerance)] if has_rivals else "The game is over.")


@contextlib.contextmanager
def _drawing_game(agent: Agent, offered: Container[str]) -> Iterator[GameEnv]:
    """The agent's game, made with that of its `offered` render modes which suits a terminal best."""
    settings, objects = agent_env(agent, evaluating=True)
    modes = [mode for mode in RENDER_MODES if mode in offered]
    if not modes:
        raise ArgmaxError(f"the game does not render: its metadata has none of the render_modes {RENDER_MODES}.")
    with contextlib.closing(make_env(settings, objects, render_mode=modes[0])) as env:
        yield game_in(list(layers_of(env)))


def _typed_move(game: GameEnv) -> int | None:
    """Ask until the person types a legal move. None if the person stops instead."""
    legal = [game.action_encoding.to_user_action(index) for index in np.flatnonzero(game.legal_moves()).tolist()]
    listed = " ".join(map(str, legal))
    while True:
        try:
            text = input(f"Your move ({listed}): ").strip()
        except EOFError:
            print()
            return None
        if text.lower() in ("q", "quit"):
            return None
        if text in listed.split():
            return int(text)
        print("That is not one of the legal moves.")


def _show(game: GameEnv) -> None:
    with Blame(lambda: "the game's render() failed"):
        picture = game.render()
    if isinstance(picture, np.ndarray):
        print(as_text(picture, in_colour=sys.stdout.isatty() and not os.getenv("NO_COLOR")))
    elif picture is not None:
        print(picture)


def as_text(picture: Any, in_colour: bool) -> str:
    """An RGB picture that is shrunk to fit the terminal, with two pixels in each character if it is `in_colour`."""
    height, width = picture.shape[:2]
    size = shutil.get_terminal_size()
    scale = min(min(WIDEST_PICTURE, size.columns) / width, 2 * max(size.lines - 3, 8) / height)
    lines = max(round(height * scale / 2), 1)
    image = Image.fromarray(picture[..., :3].astype(np.uint8))
    columns = max(int(width * scale), 1)
    if not in_colour:
        return _as_plain_text(image.resize((columns, lines), Image.Resampling.BOX))
    pixels = np.asarray(image.resize((columns, 2 * lines), Image.Resampling.BOX))
    cell = "\x1b[38;2;{};{};{}m\x1b[48;2;{};{};{}m▀"  # the upper half has the text's colour
    cells = np.concatenate([pixels[::2], pixels[1::2]], axis=2).tolist()
    return "\n".join("".join(cell.format(*colours) for colours in line) + "\x1b[0m" for line in cells)


def _as_plain_text(image: Image.Image) -> str:
    """One character for each pixel: the initial of its hue if it has a strong one, and otherwise a shade of grey.

    Shades alone would not do, since a red piece can be as dark as a black one.
    """
    grey = np.asarray(image.convert("L"), float)
    levels = np.rint((grey - grey.min()) / max(np.ptp(grey), 1) * (len(SHADES) - 1)).astype(int)
    hues = np.rint(np.asarray(image.convert("HSV"))[..., 0] / 255 * len(HUES)).astype(int) % len(HUES)
    has_hue = np.ptp(np.asarray(image), axis=2) >= STRONG_HUE
    characters = np.where(has_hue, np.array(list(HUES))[hues], np.array(list(SHADES))[levels])
    return "\n".join(map("".join, characters))
