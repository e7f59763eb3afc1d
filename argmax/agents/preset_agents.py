"""A subclass of `Agent` for each preset. `settings/presets.py` has their switches."""

from argmax.agents.agent import Agent
from argmax.agents.builder import AgentBuilder
from argmax.agents.core import AgentCore
from argmax.agents.settings.config import AgentConfig
from argmax.envs.encoding.spaces import Space
from argmax.plugs.resolver import PlugResolver


class DQN(Agent):
    """Deep Q-learning (Mnih et al., 2015)."""

    preset = "dqn"


class DoubleDQN(Agent):
    """DQN whose target picks its action with the online network (van Hasselt et al., 2016)."""

    preset = "double_dqn"


class DQfD(Agent):
    """Deep Q-learning from demonstrations (Hester et al., 2018). It needs `demos`."""

    preset = "dqfd"


class C51(Agent):
    """Categorical DQN, which learns the probability of each of a fixed set of returns (Bellemare et al., 2017)."""

    preset = "c51"


class QRDQN(Agent):
    """Quantile regression DQN, which learns a fixed set of the return's quantiles (Dabney et al., 2017)."""

    preset = "qr_dqn"


class IQN(Agent):
    """An implicit quantile network, which learns the return's whole quantile function (Dabney et al., 2018)."""

    preset = "iqn"


class Rainbow(Agent):
    """DQN that is double, dueling, noisy, prioritized, n-step and categorical at once (Hessel et al., 2018)."""

    preset = "rainbow"


class Munchausen(Agent):
    """Munchausen DQN, which adds the scaled log-policy to the reward (Vieillard et al., 2020)."""

    preset = "munchausen"


class CQL(Agent):
    """Conservative Q-learning: pushes down the actions that the data lacks (Kumar et al., 2020)."""

    preset = "cql"


class BCQ(Agent):
    """Batch-constrained Q-learning: it chooses among the data's likely actions (Fujimoto et al., 2019)."""

    preset = "bcq"


class BC(Agent):
    """Behaviour cloning: it imitates the demonstrations, and ignores their rewards."""

    preset = "bc"


class DRQN(Agent):
    """Recurrent DQN, which learns from sequences that start from a zero state (Hausknecht and Stone, 2015)."""

    preset = "drqn"


class R2D2(Agent):
    """Recurrent DQN with stored states, burn-in, and priorities for sequences (Kapturowski et al., 2019)."""

    preset = "r2d2"


class PQN(Agent):
    """Q(λ) on the latest steps of many environments, with no replay and no target network (Gallici et al., 2025)."""

    preset = "pqn"


class BootstrappedDQN(Agent):
    """An ensemble with randomized priors, one member of which acts for a whole episode (Osband et al., 2018)."""

    preset = "bootstrapped"


class DER(Agent):
    """Data-efficient Rainbow: Rainbow with longer returns, and an update at every step (van Hasselt et al., 2019)."""

    preset = "der"


class DrQ(Agent):
    """DrQ(ε): a data-efficient Double DQN that learns from shifted images (Kostrikov et al., 2020)."""

    preset = "drq"


class SPR(Agent):
    """Rainbow on shifted images, which also learns to predict its own future latents (Schwarzer et al., 2021)."""

    preset = "spr"


class BBF(Agent):
    """Bigger, Better, Faster: SPR with a large network, resets, and a falling n (Schwarzer et al., 2023)."""

    preset = "bbf"


class BTR(Agent):
    """Beyond the Rainbow: Munchausen IQN with a wide, spectrally normalized Impala torso (Clark et al., 2024)."""

    preset = "btr"


def build_agent(
    observation_space: Space,
    action_space: Space,
    config: AgentConfig,
    plugs: PlugResolver,
    stored_weights: int | None = None,
) -> Agent:
    """Build an agent of its preset's class from a config that `with_resolved_network` has completed.

    Of the user's code that the config names, `plugs` imports only what acting needs. `stored_weights` is how many
    weights a file is about to give the agent. A far larger network is refused.
    """
    classes = {kind.preset: kind for kind in Agent.__subclasses__() if kind.__module__ == __name__}
    builder = AgentBuilder(observation_space, action_space, config, plugs, stored_weights=stored_weights)
    return classes[config.agent.name].from_core(AgentCore(builder))
