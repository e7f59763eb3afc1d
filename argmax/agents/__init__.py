"""The agents. There is one `Agent`; the other classes name sets of its switches."""

from argmax.agents.agent import Agent
from argmax.agents.algorithms.bonuses.running_moments import RunningMoments
from argmax.agents.heads.head import Head
from argmax.agents.preset_agents import (
    BBF,
    BC,
    BCQ,
    BTR,
    C51,
    CQL,
    DER,
    DQN,
    DRQN,
    IQN,
    PQN,
    QRDQN,
    R2D2,
    SPR,
    BootstrappedDQN,
    DoubleDQN,
    DQfD,
    DrQ,
    Munchausen,
    Rainbow,
)

__all__ = [
    "BBF",
    "BC",
    "BCQ",
    "BTR",
    "C51",
    "CQL",
    "DER",
    "DQN",
    "DRQN",
    "IQN",
    "PQN",
    "QRDQN",
    "R2D2",
    "SPR",
    "Agent",
    "BootstrappedDQN",
    "DQfD",
    "DoubleDQN",
    "DrQ",
    "Head",
    "Munchausen",
    "Rainbow",
    "RunningMoments",
]
