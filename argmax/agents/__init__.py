"""The agents. There is one `Agent`; the other classes name sets of its switches."""

from argmax.agents.agent import Agent
from argmax.agents.heads import Head
from argmax.agents.named import BC, BCQ, C51, CQL, DQN, IQN, QRDQN, DoubleDQN, DQfD, Munchausen, Rainbow

__all__ = [
    "BC",
    "BCQ",
    "C51",
    "CQL",
    "DQN",
    "IQN",
    "QRDQN",
    "Agent",
    "DQfD",
    "DoubleDQN",
    "Head",
    "Munchausen",
    "Rainbow",
]
