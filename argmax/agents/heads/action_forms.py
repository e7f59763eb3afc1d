"""Fits a head to an action space, as `network.actions` and `env.action_bins` say."""

from argmax.agents.heads.categorical import CategoricalHead
from argmax.agents.heads.factored import FactoredCategoricalHead, FactoredHead
from argmax.agents.heads.head import Head
from argmax.agents.settings.config import AgentConfig
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.bins import with_bins
from argmax.envs.encoding.factored import FactoredEncoding, is_factored
from argmax.envs.encoding.spaces import Space
from argmax.errors import ArgmaxError
from argmax.networks.branches import Branches
from argmax.plugs.slots import is_custom

_OR_JOINT = "or set network.actions=joint if the choices have few combinations"


def head_and_encoding(head: Head, space: Space, config: AgentConfig) -> tuple[Head, ActionEncoding]:
    """The head to use for an action space, which is `head` or a factored one around it, and its actions' encoding.

    A head that has an encoding of its own gets the space as it is.
    """
    if type(head).action_encoding is not Head.action_encoding:
        if config.network.actions != "auto":
            raise ArgmaxError("network.head has actions of its own, so leave network.actions at auto.")
        return head, head.action_encoding(space)
    space = with_bins(space, config.env.action_bins if config.env else None)
    if not is_factored(space, config.network.actions):
        return head, head.action_encoding(space)
    _refuse_what_needs_one_list(config)
    encoding = FactoredEncoding(space)
    kind = FactoredCategoricalHead if isinstance(head, CategoricalHead) else FactoredHead
    return kind(head, Branches(tuple(encoding.sizes))), encoding


def _refuse_what_needs_one_list(config: AgentConfig) -> None:
    if is_custom(config.agent.loss):
        raise ArgmaxError(
            "agent.loss gets one number for each action, and these actions are factored. Give your loss as a head's "
            f"td_loss or under agent.losses, {_OR_JOINT}."
        )
    if config.agent.margin and isinstance(config.agent.margin.size, list):
        raise ArgmaxError(
            f"agent.margin.size is a table of actions, and these actions are factored. Give one number, {_OR_JOINT}."
        )
    if config.exploration.no_op_max is not None:
        raise ArgmaxError(
            f"exploration.no_op_max counts one action of a list, and these are factored. Leave it out, {_OR_JOINT}."
        )
