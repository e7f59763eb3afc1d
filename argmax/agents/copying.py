"""What `copy.deepcopy` and `pickle` take of an agent: all that it needs to act and to go on learning as before.

Compiled code points into the agent's own memory, so it is left behind, and the copy compiles again.
"""

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from argmax.agents.settings.config import AgentConfig
from argmax.engine.arrays import State
from argmax.engine.chainer_loader import Link, chainer
from argmax.engine.frontend.link_copies import copy_link
from argmax.engine.guards.snapshots import is_user_code, update_hooks
from argmax.envs.encoding.spaces import Space
from argmax.plugs.resolver import DEMONSTRATIONS, MEMORY, TORSO, PlugResolver
from argmax.storage.checkpoints import Segment

if TYPE_CHECKING:
    from argmax.agents.agent import Agent


class _EnvObjects(dict[str, Any]):
    """Factories and wrappers are often lambdas, which plain `pickle` refuses."""

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (cloudpickle.dumps(dict(self)),)


@dataclass
class _Learning:
    masked: bool
    streams: int
    segments: list[tuple[Segment, np.ndarray]]


@dataclass
class Contents:
    spaces: tuple[Space, Space]
    config: AgentConfig
    given: PlugResolver
    env_objects: dict[str, Any]
    link: Link
    rules: list[tuple[Any, ...]]  # for each parameter: whether it learns, and any settings and hooks of its own
    has_learning_parts: bool
    state: State
    learning: _Learning | None
    attributes: dict[str, Any]  # a user's or a subclass's own


def contents_of(agent: "Agent", copies: dict[int, Any]) -> Contents:
    """It shares nothing that changes with the agent. `copies` is the memo of `copy.deepcopy`, and has the agent."""
    with agent._networks.device:
        link = copy_link(agent.network, copies).to_device("@numpy")
        made = {key: plug for key, plug in agent._assembly.plugs.items() if is_user_code(type(plug).__module__)}
        objects = {}
        for key, thing in (agent._given.objects | made).items():
            if key == DEMONSTRATIONS:
                objects[key] = thing
            elif key not in (TORSO, MEMORY) and key not in agent._given.for_any_env:
                is_link = isinstance(thing, chainer.Link)
                objects[key] = copy_link(thing, copies).to_device("@numpy") if is_link else copy.deepcopy(thing, copies)
        rules = [parameter.update_rule for parameter in agent._networks.optimizer.parameters]
        return Contents(
            spaces=copy.deepcopy((agent.observation_space, agent.action_space), copies),
            config=agent.config,
            given=PlugResolver(objects, agent._given.trusted, set(agent._given.vouched_for)),
            env_objects=_EnvObjects(agent._given.for_any_env),
            link=link,
            rules=copy.deepcopy([(rule.enabled, _own_settings(rule), update_hooks(rule)) for rule in rules], copies),
            has_learning_parts="_learning_parts" in vars(agent),
            state=copy.deepcopy(agent._get_state()),
            learning=_learning_of(agent),
            attributes=copy.deepcopy(_users_attributes(agent), copies),
        )


def fill(agent: "Agent", contents: Contents) -> None:
    """Make an empty agent like the one that the contents are of."""
    for name, value in contents.attributes.items():
        object.__setattr__(agent, name, value)
    contents.given.objects.update(contents.env_objects)
    agent._build(*contents.spaces, contents.config, contents.given, link=contents.link)
    if contents.has_learning_parts:
        _ = agent._learning_parts
    if learning := contents.learning:
        replay = agent._start_learning(learning.masked, learning.streams).replay
        for segment, data in learning.segments:
            replay.segments.restore(segment, data)
    for parameter, (enabled, settings, hooks) in zip(
        agent._networks.optimizer.parameters, contents.rules, strict=False
    ):
        parameter.update_rule.enabled = enabled
        vars(parameter.update_rule.hyperparam).update(settings)
        for ours, theirs in zip(update_hooks(parameter.update_rule), hooks, strict=True):
            ours.update(theirs)
    agent._set_state(contents.state)


def _users_attributes(agent: "Agent") -> dict[str, Any]:
    state: Any = object.__getstate__(agent)
    attributes = state[0] | state[1] if isinstance(state, tuple) else state  # the second has the slots
    return {name: value for name, value in attributes.items() if name not in agent._own_names}


def _own_settings(rule: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(rule.hyperparam).items() if name != "_parent"}


def _learning_of(agent: "Agent") -> _Learning | None:
    if agent._learner is None:
        return None
    replay = agent._learner.replay
    segments = [(segment, np.array(replay.segments.read(segment))) for segment in replay.segments.unsaved({})]
    return _Learning(bool(replay.storage.layout.mask_size), replay.storage.layout.streams, segments)
