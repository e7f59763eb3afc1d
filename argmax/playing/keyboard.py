"""Recording demonstrations from the keyboard, in a pygame window."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from argmax.config.loading import load_config
from argmax.config.saved_policies import is_policy_name
from argmax.config.shipped import shipped_configs
from argmax.datasets.demonstrations import Demonstrations
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.making import make_env
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError
from argmax.files import as_path, check_destination
from argmax.loading import load
from argmax.playing.record import StopRecordingError, record_function

WINDOW_SIDE = 640  # small pictures are enlarged up to this many pixels a side
Keys = Mapping[frozenset[str], int]
"""The action for each set of keys held down, under pygame's names. The empty set stands for no key held."""

_KNOWN_KEYS = {
    "CartPole": {"left": 0, "right": 1},
    "MountainCar": {"left": 0, "": 1, "right": 2},
    "Acrobot": {"left": 0, "": 1, "right": 2},
    "LunarLander": {"": 0, "left": 1, "up": 2, "right": 3},
    "FrozenLake": {"left": 0, "down": 1, "right": 2, "up": 3},
}


def env_settings_in(source: str, trust: bool) -> EnvSettings:
    """The environment settings of the policy, run or config that `source` names, or of the environment with that id.

    `trust` allows importing the code that a saved policy or run names.
    """
    if source.endswith((".npz", ".zip")) or is_policy_name(source) or as_path(source).is_dir():
        return load(source, "cpu", trust=trust).core.env_settings()
    is_config = as_path(source).is_file() or source in shipped_configs() or source.endswith((".yaml", ".yml"))
    settings = load_config(source if is_config else {"env": {"id": source}}).env
    assert settings
    return settings


def record_keyboard(
    settings: EnvSettings, episodes: int, out: Path, fps: float | None, **options: Any
) -> Demonstrations:
    """Open a window in which a person plays episodes with the keyboard, and save them to `out` as demonstrations.

    `fps` is the steps a second: None takes the environment's own rate, and 0 waits for a key at each step. `options`
    must give `seed` and `max_steps`, at which an episode is cut off (None for the default). Escape, or closing the
    window, ends the recording early and saves what was played.
    """
    check_destination(out)
    import pygame

    with make_env(settings, render_mode="rgb_array") as env:
        keys = keys_for(env, settings.id)
        print("Keys: " + ", ".join(f"{'+'.join(sorted(held)) or 'none'} = {action}" for held, action in keys.items()))
        print("Escape, or closing the window, saves what you have played.")
        player = KeyboardPlayer(pygame, env, keys, env.metadata.get("render_fps", 15) if fps is None else fps)
        try:
            return record_function(player, env, settings, out, "keyboard", episodes, **options)
        finally:
            pygame.display.quit()


def keys_for(env: Any, env_id: str) -> Keys:
    """Map keys to an environment's actions: arrows and space if their meanings are known, else digits and letters."""
    if hasattr(env.unwrapped, "get_action_meanings"):
        words = {"UP": "up", "DOWN": "down", "LEFT": "left", "RIGHT": "right", "FIRE": "space"}
        meanings = enumerate(env.unwrapped.get_action_meanings())
        return {
            frozenset(key for word, key in words.items() if word in meaning): action for action, meaning in meanings
        }
    count = ActionEncoding(env.action_space).count
    names = "0123456789abcdefghijklmnopqrstuvwxyz"
    if count > len(names):
        raise ArgmaxError(f"{env_id} has {count} actions, and the keyboard has keys for {len(names)}.")
    known = _KNOWN_KEYS.get(env_id.partition("-")[0]) or dict(zip(names, range(count), strict=False))
    return {frozenset(key.split()): action for key, action in known.items()}


class KeyboardPlayer:
    """Shows the environment in a window, and returns the action for the keys that are held down.

    If those keys stand for no action, it waits until they do.
    """

    def __init__(self, pygame: Any, env: Any, keys: Keys, fps: float) -> None:
        self._pygame = pygame
        self._env = env
        self._keys = keys
        self._fps = fps
        self._actions = ActionEncoding(env.action_space)
        self._held: set[str] = set()
        self._clock = pygame.time.Clock()
        try:
            pygame.display.init()
        except pygame.error as error:
            raise ArgmaxError(f"recording from the keyboard needs a display: {error}.") from error
        driver = pygame.display.get_driver()
        if driver in ("offscreen", "dummy") and driver != os.getenv("SDL_VIDEODRIVER"):  # what SDL falls back on
            raise ArgmaxError("recording from the keyboard needs a display, and there is none. Over SSH, use ssh -X.")

    def __call__(self, observation: Any) -> Any:
        self._show(np.asarray(self._env.render()))
        while True:
            self._clock.tick(self._fps or 60)
            pressed = self._read_keys()
            active = pressed | self._held if self._fps else pressed  # a tap between two steps counts too
            matches = [keys for keys in self._keys if keys <= active and (self._fps or pressed)]
            if matches:
                return self._actions.decode(self._keys[max(matches, key=len)])

    def _read_keys(self) -> set[str]:
        """Handle the window's events, and return the keys that were pressed since the last call."""
        pygame = self._pygame
        pressed = set()
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE):
                raise StopRecordingError
            if event.type == pygame.KEYDOWN:
                pressed.add(pygame.key.name(event.key))
                self._held.add(pygame.key.name(event.key))
            elif event.type == pygame.KEYUP:
                self._held.discard(pygame.key.name(event.key))
        return pressed

    def _show(self, picture: np.ndarray) -> None:
        pygame = self._pygame
        zoom = max(WINDOW_SIDE // max(picture.shape), 1)
        size = (picture.shape[1] * zoom, picture.shape[0] * zoom)
        window = pygame.display.get_surface() or pygame.display.set_mode(size)
        window.blit(pygame.transform.scale(pygame.surfarray.make_surface(picture.swapaxes(0, 1)), size), (0, 0))
        pygame.display.flip()
