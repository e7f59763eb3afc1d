"""Makes the heads that `network.head` can name."""

from collections.abc import Callable

from argmax.agents.heads.categorical import CategoricalHead
from argmax.agents.heads.constrained import ConstrainedHead
from argmax.agents.heads.ensemble import EnsembleHead
from argmax.agents.heads.head import Head
from argmax.agents.heads.hl_gauss import HLGaussHead
from argmax.agents.heads.quantile import ImplicitHead, QuantileHead
from argmax.agents.heads.rescaling import Rescaling
from argmax.agents.heads.scalar import ScalarHead
from argmax.agents.settings.config import AgentConfig


def built_in_heads(config: AgentConfig) -> dict[str, Callable[[], Head]]:
    """A factory for each built-in head, by the name that `network.head` gives it."""
    network = config.network
    clip = config.agent.error_clip
    squared = config.agent.loss == "mse"
    rescaling = Rescaling(config.agent.value_rescale)
    return {
        "scalar": lambda: ScalarHead(squared, clip, rescaling),
        "categorical": lambda: CategoricalHead(network.outputs_per_action, network.v_min, network.v_max, rescaling),
        "hl_gauss": lambda: HLGaussHead(network.outputs_per_action, network.v_min, network.v_max, rescaling),
        "quantile": lambda: QuantileHead(network.outputs_per_action, clip, rescaling),
        "implicit": lambda: ImplicitHead(network.outputs_per_action, clip, rescaling),
        "constrained": lambda: ConstrainedHead(network.threshold, squared, clip, rescaling),
        "ensemble": lambda: EnsembleHead(network.members, network.member_share, squared, clip, rescaling),
    }
