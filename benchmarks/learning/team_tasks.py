"""The two-step game of Rashid et al. (2018), as a PettingZoo parallel environment."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

START, SAFE, RISKY = range(3)
PAYOFFS = {SAFE: [[7, 7], [7, 7]], RISKY: [[0, 1], [1, 8]]}


class TwoStepGame(ParallelEnv):
    """The first player picks a game, which both then play. The risky one pays 8 if both choose 1, and the safe one 7.

    The risky game's payoffs are no sum of one number for each player, so VDN undervalues it and QMIX does not. Each
    player gets half of the payoff, which makes the team's return the paper's.
    """

    metadata = {}
    possible_agents = ["first", "second"]
    state_space = spaces.Discrete(3)

    def observation_space(self, agent):
        return self.state_space

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.int64(self.stage)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.stage = START
        return self.to_both(self.stage), self.to_both({})

    def step(self, actions):
        payoff = 0
        if self.stage == START:
            self.stage = RISKY if actions["first"] else SAFE
        else:
            payoff = PAYOFFS[self.stage][actions["first"]][actions["second"]]
            self.agents = []
        return tuple(map(self.to_both, (self.stage, payoff / 2, not self.agents, False, {})))

    def to_both(self, value):
        return dict.fromkeys(self.possible_agents, value)
