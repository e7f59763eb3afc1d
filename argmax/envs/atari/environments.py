"""Atari games, emulated and preprocessed in ALE's own threads."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from argmax.envs.atari.action_meanings import action_meanings
from argmax.envs.atari.emulators import Emulators
from argmax.envs.atari.frames import ColourGames
from argmax.envs.atari.openings import Openings
from argmax.envs.base import Environments, Info
from argmax.envs.settings import AtariSettings, EnvSettings

FRAMES_IN_A_STEP = 4  # the frame skip: how many emulated frames repeat each action
_WHOLE_SCREEN = {"grayscale": False, "img_height": 210, "img_width": 160}


class AtariEnvironments(Environments):
    """Several copies of one Atari game, which ALE's vector environment steps and preprocesses.

    Observations are stacks of `history` grey 84 x 84 frames. With `whole_screen`, frames are in colour and of full
    size.
    """

    reseed_every = 4000  # a seeded reset reloads the game, which takes as long as 500 steps
    has_few_starts = True

    def __init__(
        self, game: str, count: int, history: int, settings: AtariSettings, threads: int = 1, whole_screen: bool = False
    ) -> None:
        from ale_py import ALEInterface, LoggerMode
        from ale_py.vector_env import AtariVectorEnv

        ALEInterface.setLoggerMode(LoggerMode.Error)
        make: Callable[..., Any] = functools.partial(
            AtariVectorEnv,
            game,
            autoreset_mode="SameStep",
            frameskip=FRAMES_IN_A_STEP,
            stack_num=history,
            noop_max=settings.no_op_starts + 1 if settings.no_op_starts else 0,  # ALE's bound is exclusive
            repeat_action_probability=settings.sticky_actions,
            use_fire_reset=settings.fire_on_reset,
            full_action_space=settings.full_action_space,
            max_num_frames_per_episode=settings.max_frames,
            **(_WHOLE_SCREEN if whole_screen else {}),
            reward_clipping=False,  # scores are real; the agent clips what it learns from
            episodic_life=False,  # it would restart the whole game at each lost life
        )
        if settings.max_in_colour and not whole_screen:
            make = functools.partial(ColourGames, make, game, history)
        self._emulators = Emulators(make, count, threads)
        first = self._emulators.first
        super().__init__(count, first.single_observation_space, first.single_action_space, history, False)
        if whole_screen:  # which is for showing, so its colours stay last
            self.observation_encoding.shape = first.single_observation_space.shape
        self._watch_lives = settings.life_loss_ends_backup
        self._clears_stack = settings.life_loss_clears_stack and history > 1
        self._openings = Openings(game, settings.full_action_space, count) if settings.fire_each_life else None
        self._black_frames = np.zeros(count, int)  # how many of each stack's frames came before a lost life
        self._lives = np.zeros(count, int)
        self._lives_after_step = self._lives  # which a reset leaves as they are
        self._in_flight = False

    @property
    def info(self) -> dict[str, np.ndarray]:
        """ALE's latest counts of each game's lives and of the frames in its episode."""
        return {name: self._emulators.info(name) for name in ("lives", "episode_frame_number")}

    def start_step(self) -> None:
        actions = self.arrays.actions
        self._emulators.send(self._openings.actions(actions) if self._openings else actions)
        self._in_flight = True

    def infos(self) -> Sequence[Info]:
        return [{"lives": left} for left in np.where(self.arrays.terminated, 0, self._lives_after_step).tolist()]

    def close(self) -> None:
        if self._in_flight:
            self.finish_step()
        self._emulators.close()

    def _reset(self, seeds: Mapping[int, int | None]) -> None:
        if self._in_flight:
            self.finish_step()
        self._emulators.reset(seeds, self.arrays.observations)
        self._lives = self._emulators.info("lives")
        self._black_frames[list(seeds)] = 0
        if self._openings:
            self._openings.begin_games(list(seeds))

    def _finish_step(self) -> Sequence[int]:
        arrays = self.arrays
        self._in_flight = False
        for rows, (observations, rewards, terminated, truncated, info) in self._emulators.receive():
            arrays.observations[rows] = observations
            arrays.next_observations[rows] = observations
            arrays.rewards[rows] = rewards
            arrays.terminated[rows] = terminated
            arrays.truncated[rows] = truncated
            if (is_over := terminated | truncated).any():
                arrays.next_observations[rows][is_over] = info["final_obs"][is_over]
        arrays.scores[...] = arrays.rewards
        ended = arrays.terminated | arrays.truncated
        lives = self._emulators.info("lives")
        life_lost = (lives < self._lives) & ~ended
        arrays.life_lost[...] = life_lost & self._watch_lives
        self._lives = lives
        self._lives_after_step = lives
        if self._clears_stack or self._openings:
            starts_afresh = arrays.life_lost & self._clears_stack
            if self._openings:  # under those wrappers, the agent first sees the frame that follows the opening moves
                starts_afresh |= self._openings.are_opening
                self._openings.begin_lives(life_lost & (lives > 0))
                self._openings.begin_games(ended)
            history = arrays.observations.shape[1]
            self._black_frames = np.where(starts_afresh, history - 1, np.maximum(self._black_frames - 1, 0))
            self._blacken(arrays.next_observations)
            self._black_frames[ended] = 0
            self._blacken(arrays.observations)
        return arrays.ended()

    def _blacken(self, stacks: np.ndarray) -> None:
        """Set to 0, in place, the frames of each game's stack that came before its last lost life."""
        stacks[np.arange(stacks.shape[1]) < self._black_frames[:, None]] = 0


class AtariGame(gymnasium.Env[np.ndarray, int]):
    """One Atari game as a Gymnasium environment, with exactly the observations that training sees.

    Attributes:
        made_from: The `env` section that made the game and its wrappers, unless some of those were passed as objects.
        layers_made: How many layers that section made, the game included. Any further wrapper is a user's.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}
    made_from: EnvSettings | None = None
    layers_made = 1

    def __init__(self, game: str, history: int, settings: AtariSettings, render_mode: str | None = None) -> None:
        self._games = AtariEnvironments(game, 1, history, settings)
        # ALE's vector environment cannot render, so a second game with the same seed and actions shows the screen.
        self._renderers = [AtariEnvironments(game, 1, 1, settings, whole_screen=True)] if render_mode else []
        self.observation_space = self._games.observation_encoding.space
        self.action_space = self._games.action_space
        self.render_mode = render_mode
        self._game = game
        self._has_all_actions = settings.full_action_space
        self._has_autoreset = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or not self._has_autoreset:  # at a game's end, ALE starts the next one itself
            seeds = {0: int(self.np_random.integers(2**31)) if seed is None else seed}
            for games in (self._games, *self._renderers):
                games.reset(seeds)
        self._screens = [renderer.observations[0, 0] for renderer in self._renderers]
        self._has_autoreset = False
        return self._games.observations[0], {"lives": int(self._games.info["lives"][0])}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        for games in (self._games, *self._renderers):
            games.send(games.action_encoding.encode([action]))
        step = self._games.receive()
        self._screens = [renderer.receive().next_observations[0, 0] for renderer in self._renderers]
        terminated = bool(step.terminated[0])
        truncated = bool(step.truncated[0])
        self._has_autoreset = terminated or truncated
        info = {**step.infos[0], "life_lost": bool(step.life_lost[0])}
        return step.next_observations[0], float(step.rewards[0]), terminated, truncated, info

    def get_action_meanings(self) -> list[str]:
        """The name of each of the game's actions, such as NOOP and FIRE, in order."""
        return list(action_meanings(self._game, self._has_all_actions))

    def render(self) -> Any:
        return self._screens[0] if self._screens else None

    def close(self) -> None:
        for games in (self._games, *self._renderers):
            games.close()
