"""The extension for `agent.mixer`: VDN (Sunehag et al., 2017) and QMIX (Rashid et al., 2018)."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from argmax.agents.algorithms.extension import Extension
from argmax.agents.algorithms.teams.batch import TeamRows, as_team_batch
from argmax.agents.algorithms.teams.joint_steps import TeamLearner, TeamScheme, share_size
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.learner import Learner, LearnerParts
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.engine.chainer_loader import F, Variable
from argmax.engine.frontend.links import global_random
from argmax.engine.random_streams import derive_seed
from argmax.envs.encoding.players import players_of
from argmax.errors import ArgmaxError
from argmax.networks.mixer import QMixer
from argmax.replay.spec import ReplaySpec

LARGEST_MIXER_INPUT = 2**18


class Teams(Extension):
    """The extension for `agent.mixer`, with which a game's players learn from one TD error for each joint step."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.mixer != "none"

    @functools.cached_property
    def players(self) -> int:
        """How many players the game has. Raises ArgmaxError if the observations are not a game's."""
        if names := players_of(self.policy.observations.space):
            return len(names)
        raise ArgmaxError(
            "agent.mixer is for the players of a PettingZoo parallel environment, and this agent's observations are "
            "not a game's. Set it to none. For one agent's action with several dimensions, see network.actions."
        )

    def rows_per_step(self) -> int:
        return self.players

    def extend_objective(self, objective: Objective) -> None:
        if self.settings.mixer == "qmix":
            self.networks.add_mixer(self._new_mixer())
        objective.make_batch = functools.partial(self._make_batch, objective.make_batch)

    def extend_replay(self, spec: ReplaySpec) -> ReplaySpec:
        layout = replace(spec.layout, capacity=math.ceil(spec.layout.capacity / self.players) * self.players)
        return replace(spec, layout=layout).with_sampling(
            scheme=TeamScheme(spec.sampling.scheme, self.players, self._state_share),
            window=replace(spec.sampling.window, has_last_rows=True),
        )

    def make_learner(self, parts: LearnerParts) -> Learner:
        return TeamLearner(parts, self.players)

    @property
    def _state_share(self) -> int:
        return share_size(self.settings.global_state_size, self.players)

    def _new_mixer(self) -> QMixer:
        """A mixer that reads the global state, or else all the observations, and a flag for each player's presence."""
        size = self.players * ((self._state_share or math.prod(self.policy.observations.shape)) + 1)
        if size > LARGEST_MIXER_INPUT:
            raise ArgmaxError(
                f"agent.mixer: qmix would read {size:,} numbers at each step, and takes at most "
                f"{LARGEST_MIXER_INPUT:,}. Use vdn, or give the environment a state() with fewer numbers."
            )
        with global_random(np.random.PCG64(derive_seed(self.config.seed, "mixer"))):
            return QMixer(self.players, size)

    def _make_batch(
        self, for_players: Callable[[Mapping[str, Variable]], Batch], columns: Mapping[str, Variable]
    ) -> Batch:
        """Make a batch of joint steps. `for_players` makes one in which each player's sample stands by itself."""
        batch = for_players({**columns, "weights": F.tile(columns["weights"], self.players)})
        return as_team_batch(batch, TeamRows(self.players, self.settings.batch_size), self.networks.mixers)
