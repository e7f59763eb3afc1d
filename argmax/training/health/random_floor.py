"""`RandomFloor`: what random play scores in a run's evaluations."""

import logging
import statistics
from collections.abc import Iterator

import numpy as np

from argmax.agents.acting.policy import Policy
from argmax.agents.agent import Agent
from argmax.config.layers import flatten
from argmax.config.measures import measure_of
from argmax.config.schema import RunConfig
from argmax.engine.arrays import State
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, allow_all_if_empty
from argmax.envs.encoding.players import players_of
from argmax.errors import ArgmaxError, Blame
from argmax.playing.episodes import PlayedStep, play
from argmax.playing.intervals import margin_of_error
from argmax.playing.lineups import Lineup, score_of
from argmax.playing.scoring import score
from argmax.storage.scores import MEAN_RETURN
from argmax.training.driver.signals import Interruption
from argmax.training.health import names
from argmax.training.health.history import FEWEST_FOR_A_MARGIN

MOST_RANDOM_EPISODES = 200
RANDOM_SHARE = 0.01  # the steps that random play aims at, as a share of the run's
RANDOM_SHARE_IF_SHORT = 0.05  # the same, as long as that makes no more than FEW_STEPS
FEW_STEPS = 600
PATIENCE = 4  # it gives up at this many times the steps that it aims at

logger = logging.getLogger(__name__)


class RandomFloor:
    """The score of uniformly random legal actions, which is measured once, in the evaluation's environments.

    It plays whole episodes, for about a hundredth of the run's steps, or else just one. If they turn out far longer
    than that and than the policy's, it gives up, and the run has no floor. In a game it takes the agent's seats.
    """

    def __init__(self, agent: Agent, config: RunConfig, state: State | None) -> None:
        self._agent = agent
        self._seats = len(players_of(agent.observation_space))
        self._config = config
        self._measure = measure_of(flatten(config.model_dump(mode="json")), MEAN_RETURN)
        self._returns: list[float] | None = state["returns"] if state and state["measure"] == self._measure else None

    def get_state(self) -> State:
        """The returns, if they have been measured, and the settings that they hold for."""
        return {"returns": self._returns, "measure": self._measure}

    def signs(self, envs: Environments, longest: int, interrupted: Interruption) -> dict[str, float]:
        """The mean return and its margin of error. `longest` is the length of the policy's longest episode."""
        if self._returns is None:
            # An environment that goes through a list of cases must keep its place in it for the next evaluation.
            returns = [] if envs.goes_through_cases else self._play(envs, longest, interrupted)
            self._returns = None if interrupted else returns
        if not self._returns:
            return {}
        signs = {names.RANDOM_RETURN: statistics.fmean(self._returns)}
        if len(self._returns) >= FEWEST_FOR_A_MARGIN:
            signs[names.RANDOM_MARGIN] = margin_of_error(self._returns)
        return signs

    def _play(self, envs: Environments, longest: int, interrupted: Interruption) -> list[float]:
        """Play one episode to learn how long they take, and then rounds of as many as there seem to be steps for."""
        steps = self._config.steps
        seats = max(self._seats, 1)
        budget = max(RANDOM_SHARE * steps, min(RANDOM_SHARE_IF_SHORT * steps, FEW_STEPS), longest * seats)
        returns: list[float] = []
        spent = 0
        count = seats
        while count > 0:
            played = self._episodes(envs, count, PATIENCE * budget - spent, len(returns), interrupted)
            if played is None:  # the episodes that did end are the short ones, so their mean would mislead
                return []
            returns += played[0]
            spent += played[1]
            count = min(int(budget / spent * len(returns)), MOST_RANDOM_EPISODES) // seats * seats - len(returns)
        return returns

    def _episodes(
        self, envs: Environments, count: int, most_steps: float, first: int, interrupted: Interruption
    ) -> tuple[list[float], int] | None:
        """The returns of `count` episodes, and their steps in all. None if they fail, or pass `most_steps`."""
        seed = derive_seed(self._config.seed, "random play", first)
        seated = Lineup(self._agent, envs).player(envs, 1.0, seed) if self._seats else None
        player = seated or _RandomPlayer(self._agent.core.policy, seed)
        taken = 0

        def steps() -> Iterator[PlayedStep]:
            nonlocal taken
            for step in play(envs, player, count, seed, self._config.eval.max_steps):
                taken += 1
                if interrupted or taken > most_steps:
                    return
                yield step

        try:
            with Blame(lambda: "random play failed"):
                result = score_of(seated, steps(), count, False) if seated else score(steps(), count, False)
        except ArgmaxError as error:  # an environment may refuse actions that the policy never takes
            logger.info("The run goes on with no score of random play, because %s", error)
            return None
        return None if interrupted or taken > most_steps else (result.returns, taken)


class _RandomPlayer:
    """Chooses uniformly among the legal actions, without running the network."""

    def __init__(self, policy: Policy, seed: int) -> None:
        self._policy = policy
        self._random = np.random.default_rng(seed)

    def __call__(self, envs: Environments, playing: dict[int, int]) -> np.ndarray:
        policy = self._policy
        masks = None if envs.masks is None else allow_all_if_empty(envs.masks)
        # Resting environments get a legal action too, since those of a vector step regardless.
        actions = policy.greedy(np.zeros((envs.count, policy.actions.count), np.float32), masks)
        for row in playing:
            actions[row] = policy.random_action(masks, row, self._random)
        return actions
