"""`GoalTask`: says what a stored step would have brought under another goal, by the environment's own functions."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from argmax.engine.arrays import State
from argmax.envs.base import Transitions
from argmax.envs.goals import ACHIEVED, DESIRED, GoalFunctions, numbers_of, success_in
from argmax.errors import ArgmaxError, Blame, TrainingError
from argmax.replay.codec import ObservationCodec
from argmax.replay.hindsight.argument_check import ArgumentCheck
from argmax.replay.hindsight.batch_calls import BatchCalls
from argmax.replay.hindsight.endings import WHATEVER_THE_GOAL, Endings
from argmax.replay.hindsight.goal_codec import GoalCodec
from argmax.replay.hindsight.infos import Infos, InfoTable, WatchedInfo

TOLERANCE = 1e-5  # by which `compute_reward` may miss a step's reward, as a share of the rewards' size
CHECKED_STEPS = 1_000  # in which the functions are checked for answering from the environment's state
PATIENCE = 20  # steps on end in which a reward beside a sound `compute_terminated` may seem to know the real goal
_INFO_HINT = (
    "A loop of your own passes each step's info to agent.observe as info=, and env.subprocess passes on only its "
    "single numbers."
)


class GoalTask:
    """Gives the rewards and the ends of stored steps under other goals, and keeps what that takes of each step.

    Attributes:
        achieved: The achieved goal's place in stored observations.
        desired: The desired goal's.
        find_functions: Gives the environment's functions. The agent sets it, since a replay knows no environment.
    """

    find_functions: Callable[[], GoalFunctions]

    def __init__(self, codec: ObservationCodec, rows: int) -> None:
        self.achieved = GoalCodec(codec, ACHIEVED)
        self.desired = GoalCodec(codec, DESIRED)
        self._infos = InfoTable(rows)
        self._endings = Endings()
        self._ends = np.zeros(rows)  # for each row, the result of `Endings.note`
        self._penalties = np.zeros(rows, np.float32)  # what a failure cost beyond `compute_reward`
        self._reward_calls = BatchCalls()
        self._end_calls = BatchCalls()
        self._reward_check = ArgumentCheck()
        self._end_check = ArgumentCheck()
        self._patience: float = PATIENCE
        self._blame = Blame(lambda: "replay.hindsight: the environment's compute_reward or compute_terminated failed")

    def note(self, steps: Transitions, before: np.ndarray, after: np.ndarray, rows: list[int], step: int) -> np.ndarray:
        """Check real steps against the environment's functions, and keep what relabelling them takes.

        Args:
            steps: One step of each environment. Only its `streams` count.
            before: The observations of all of `steps`, in their stored form. `after` has the next ones.
            rows: The rows of the replay's table that the streams are about to get.
            step: The run's count of steps, for error messages.

        Returns:
            The reward that each stream's step would have got right at its goal.
        """
        streams = list(steps.streams)
        given = [steps.infos[stream] if steps.infos else {} for stream in streams]
        watched = list(map(WatchedInfo, given))
        infos = Infos.of(watched)
        achieved = self.achieved.read(after[streams])
        desired = self.desired.read(after[streams])
        rewards, at_goal = self._rewards_and_best(achieved, desired, infos)
        if step <= CHECKED_STEPS:
            self._check_arguments(achieved, desired, Infos.of([{**one, **numbers_of(one)} for one in given]))
        predicted = self._terminated(achieved, desired, infos)
        for n, (stream, row) in enumerate(zip(streams, rows, strict=True)):
            reward = float(steps.rewards[stream])
            terminated = bool(steps.terminated[stream])
            is_success = success_in(given[n])
            penalty = 0.0
            slack = TOLERANCE * (abs(reward) + abs(at_goal[n]))
            if abs(reward - rewards[n]) > slack and not any(
                low - slack <= reward <= high + slack
                for low, high in self._possible_rewards(before[[stream]], after[[stream]], watched[n])
            ):
                penalty = reward - float(rewards[n])
                has_failed = terminated and not (rewards[n] >= at_goal[n] if is_success is None else is_success)
                if penalty > 0 or not has_failed:
                    raise _disagreement(reward, float(rewards[n]), step)
                is_success = False
            shortfall = float(at_goal[n]) - reward + penalty
            shortfall = shortfall if shortfall > slack else 0.0
            end = self._endings.note(
                shortfall, terminated, is_success, None if predicted is None else bool(predicted[n])
            )
            self._infos.write(row, watched[n].entries_read())
            self._ends[row] = WHATEVER_THE_GOAL if steps.life_lost[stream] else end
            self._penalties[row] = penalty
        return at_goal

    def outcomes(self, rows: np.ndarray, achieved: np.ndarray, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rewards of the steps in `rows`, which led to `achieved`, under `goals`, and whether each is terminal."""
        infos = self._infos.read(rows)
        reach = self._endings.reach
        ends = self._terminated(achieved, goals, infos)
        if ends is not None or reach < 0:
            rewards = self._rewards(achieved, goals, infos)
        else:
            rewards, at_goal = self._rewards_and_best(achieved, goals, infos)
            ends = at_goal - rewards <= reach
        has_failed = self._endings.have_failed(self._ends[rows])
        return rewards + self._penalties[rows], has_failed if ends is None else ends | has_failed

    def get_state(self) -> State:
        """What has been kept of the steps and learned of the episodes' ends, for a checkpoint."""
        has_function, *shortfalls = dataclasses.astuple(self._endings)
        return {
            "infos": self._infos.get_state(),
            "has_function": has_function,
            "take_batches": [self._reward_calls.takes_batches, self._end_calls.takes_batches],
            "shortfalls": np.array(shortfalls),
            "ends": self._ends.copy(),
            "penalties": self._penalties.copy(),
        }

    def set_state(self, state: State) -> None:
        """Restore the result of `get_state`."""
        self._infos.set_state(state["infos"])
        self._endings = Endings(state["has_function"], *state["shortfalls"].tolist())
        self._reward_calls.takes_batches, self._end_calls.takes_batches = state["take_batches"]
        self._ends[...] = state["ends"]
        self._penalties[...] = state["penalties"]

    def _check_arguments(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> None:
        """Refuse a `compute_reward` that reads the environment's state, and set such a `compute_terminated` aside."""
        ends = self._end_check
        if ends.has_changed(self._terminated, achieved, desired, infos) or ends.favours_own_goal(self._terminated):
            self._endings.has_function = False
        if self._reward_check.has_changed(self._rewards, achieved, desired, infos):
            raise _reads_state("gave two rewards for the same arguments")
        # Where the goal ends the episode, the reward need not depend on it, and may be lower in some places.
        goal_ends = self._endings.has_function and ends.reads_goal
        if self._reward_check.favours_own_goal(self._rewards):
            self._patience -= 1
            if not goal_ends or self._patience <= 0:
                raise _reads_state("ignores its desired_goal, yet pays more at the environment's own goal")
        elif goal_ends and not np.any(self._terminated(achieved, desired, infos)):
            self._patience = np.inf

    def _possible_rewards(self, before: np.ndarray, after: np.ndarray, info: WatchedInfo) -> Iterator[list[float]]:
        """The lowest and the highest reward that one step's stored goals allow, for its old goal and for its next one.

        An environment may move its goal after it has paid for reaching it, and may compute with more digits.
        """
        achieved = self.achieved.read(after)
        for observation in (before, after):
            desired = self.desired.read(observation)
            rounding = 2 * (self.achieved.rounding(achieved) + self.desired.rounding(desired))
            if units := self.find_functions().units:
                rounding += 2 * (units.rounding(achieved) + units.rounding(desired))
            nearer = np.clip(desired.astype(float) - achieved, -rounding, rounding)
            further = np.where(nearer < 0, rounding, -rounding)
            moved = np.concatenate([achieved + nearer, achieved + further]).astype(achieved.dtype)
            yield sorted(self._rewards(moved, np.concatenate([desired, desired]), Infos.of([info, info])).tolist())

    def _rewards_and_best(self, achieved: np.ndarray, goals: np.ndarray, infos: Infos) -> tuple[np.ndarray, np.ndarray]:
        """The rewards of some steps, and those that they would have got right at their goals, from one call."""
        twice = np.concatenate([infos, infos]).view(Infos)
        both = self._rewards(np.concatenate([achieved, goals]), np.concatenate([goals, goals]), twice)
        return both[: len(goals)], both[len(goals) :]

    def _rewards(self, achieved: np.ndarray, goals: np.ndarray, infos: Infos) -> np.ndarray:
        compute_reward = self.find_functions().compute_reward
        assert compute_reward
        rewards = self._call(self._reward_calls, compute_reward, achieved, goals, infos)
        if not np.isfinite(rewards).all():
            raise TrainingError(
                "replay.hindsight: compute_reward gave a reward that is not a finite number. It must give one for any "
                "two goals, also for two that are the same."
            )
        return rewards

    def _terminated(self, achieved: np.ndarray, goals: np.ndarray, infos: Infos) -> np.ndarray | None:
        """What `compute_terminated` says of each step, or None if there is no such function to rely on."""
        compute_terminated = self.find_functions().compute_terminated
        if compute_terminated is None or not self._endings.has_function:
            return None
        try:
            return self._call(self._end_calls, compute_terminated, achieved, goals, infos).astype(bool)
        except TrainingError as error:
            if isinstance(error.__cause__, NotImplementedError):
                return None
            raise

    def _call(self, function: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        try:
            with self._blame:
                return function(*arguments)
        except TrainingError as error:
            if isinstance(error.__cause__, KeyError):
                raise TrainingError(f"{error}. {_INFO_HINT}") from error.__cause__
            raise


def _reads_state(symptom: str) -> ArgmaxError:
    return TrainingError(
        f"replay.hindsight: compute_reward {symptom}, so relabelled rewards would be wrong. It must depend on its "
        "arguments alone: use desired_goal in the place of an attribute such as self.goal, and pass anything else "
        "through info. To learn without hindsight, set replay.hindsight to null."
    )


def _disagreement(reward: float, computed: float, step: int) -> ArgmaxError:
    return TrainingError(
        f"replay.hindsight: at step {step:,} the reward is {reward:g}, but compute_reward gives {computed:g} for that "
        "step's goals, so relabelled rewards would be wrong. Put any further term of the reward in compute_reward, "
        "through info. Give a wrapper that changes goals or rewards a compute_reward of its own, or use "
        f"agent.reward_scale, agent.reward_clip and network.normalize in its place. {_INFO_HINT} To learn without "
        "hindsight, set replay.hindsight to null."
    )
