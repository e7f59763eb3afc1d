"""Atari games, emulated and preprocessed in ALE's own threads."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from argmax.envs.base import Environments, Transitions
from argmax.envs.settings import AtariSettings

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
        self._ale = AtariVectorEnv(
            game,
            count,
            num_threads=min(count, threads),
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
        super().__init__(count, self._ale.single_observation_space, self._ale.single_action_space, history, False)
        self._watch_lives = settings.life_loss_ends_backup
        self._clears_stack = settings.life_loss_clears_stack and history > 1
        self._black_frames = np.zeros(count, int)  # how many of each stack's frames came before a lost life
        self._in_flight = False

    def reset(self, seeds: Mapping[int, int]) -> None:
        if self._in_flight:
            self.receive()
        mask = np.isin(range(self.count), list(seeds))
        numbers = np.array([seeds[index] % 2**31 for index in sorted(seeds)])
        self.observations, self.info = self._ale.reset(seed=numbers, options={"reset_mask": mask})
        self._black_frames[mask] = 0
        self._blacken(self.observations)

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions
        self._in_flight = True
        self._ale.send(actions)

    def receive(self) -> Transitions:
        before = self.observations
        lives = self.info["lives"]
        self._in_flight = False
        self.observations, rewards, terminated, truncated, self.info = self._ale.recv()
        after = self.observations
        ended = terminated | truncated
        if ended.any():
            after = np.where(ended.reshape(-1, *[1] * (after.ndim - 1)), self.info["final_obs"], after)
        life_lost = (self.info["lives"] < lives) & ~ended & self._watch_lives
        if self._clears_stack:
            self._black_frames = np.where(life_lost, after.shape[1] - 1, np.maximum(self._black_frames - 1, 0))
            self._blacken(after)
            self._black_frames[ended] = 0
            self._blacken(self.observations)
        infos = [
            {"lives": 0 if over else left} for over, left in zip(terminated, self.info["lives"].tolist(), strict=True)
        ]
        return Transitions(
            observations=before,
            actions=self._actions,
            rewards=rewards.astype(np.float64),
            next_observations=after,
            terminated=terminated,
            truncated=truncated,
            life_lost=life_lost,
            streams=self.streams,
            infos=infos,
        )

    def close(self) -> None:
        if self._in_flight:
            self.receive()
        self._ale.close()

    def _blacken(self, stacks: np.ndarray) -> None:
        """Set to 0, in place, the frames of each game's stack that came before its last lost life."""
        for index in self._black_frames.nonzero()[0]:
            stacks[index, : self._black_frames[index]] = 0


class AtariGame(gymnasium.Env[np.ndarray, int]):
    """One Atari game as a Gymnasium environment, with exactly the observations that training sees."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}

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
        from ale_py.env import AtariEnv

        with AtariEnv(self._game, full_action_space=self._has_all_actions) as env:
            return list(env.get_action_meanings())

    def render(self) -> Any:
        return self._screens[0] if self._screens else None

    def close(self) -> None:
        for games in (self._games, *self._renderers):
            games.close()
