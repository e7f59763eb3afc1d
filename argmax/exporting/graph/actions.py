"""The operators that choose the best legal action, as `agent.act` does, and put it in the environment's units."""

import itertools
import math

import numpy as np

from argmax.agents.acting.policy import Policy
from argmax.agents.heads.head import Head
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.factored import FactoredEncoding
from argmax.envs.encoding.spaces import LabelledDiscrete, Space, leaves
from argmax.errors import ArgmaxError
from argmax.exporting.graph.functions import concatenate, take, where
from argmax.exporting.graph.observations import Path
from argmax.exporting.graph.tensors import Operand, Tensor


def best_actions(policy: Policy, q: Tensor, mask: Tensor | None, has_text: bool) -> dict[Path, Tensor]:
    """Each part of the action with the highest Q-value among those that the mask allows. A tie goes to the first.

    `has_text` says whether the model's format has text. If not, an action that has a name is given as its number.
    """
    _require_usual_choice(policy)
    encoding = policy.actions
    dimensions = encoding.dimensions
    choices = _best_choices(q if mask is None else where(mask, q, -np.inf), encoding.sizes)
    if len(encoding.sizes) < len(dimensions.sizes):  # one joint action stands for a choice in each dimension
        combinations = np.transpose(np.unravel_index(np.arange(encoding.count), dimensions.sizes))
        choices = take(combinations.astype(np.int64), choices[0])
    actions = {}
    first = 0
    for path, part in leaves(encoding.space):
        own = slice(first, first + math.prod(part.shape))
        first = own.stop
        starts = (dimensions.starts[own] - dimensions.starts[own.start]).astype(np.int64)
        values = _labels(part, has_text) if isinstance(part, LabelledDiscrete) else None
        table = np.concatenate(dimensions.values[own]).astype(part.dtype) if values is None else values
        positions = choices[:, own] + starts if starts.any() else choices[:, own]
        actions[path] = take(table, positions.reshape((-1,))).reshape((1, *part.shape))
    return actions


def _best_choices(q: Tensor, sizes: list[int]) -> Operand:
    """The best of each group of columns, as (1, groups). Neighbouring groups of one size share an operator."""
    parts = []
    column = 0
    for size, run in itertools.groupby(sizes):
        count = len(list(run))
        parts.append(q[:, column : column + count * size].reshape((count, size)).argmax(1)[None])
        column += count * size
    return concatenate(parts, 1)


def _labels(space: Space, has_text: bool) -> np.ndarray | None:
    """The labels of a space's actions as one array. None if they are text, and the format has none."""
    if not any(isinstance(label, str) for label in space.labels):
        return np.array(space.labels)
    return np.array(list(map(str, space.labels)), object) if has_text else None


def _require_usual_choice(policy: Policy) -> None:
    """Refuse a head that chooses or decodes its actions in Python code of its own."""
    head = policy.head.dimension_head
    is_argmax = getattr(head.best_actions, "__func__", None) is Head.best_actions
    if not is_argmax or type(policy.actions).decode not in (ActionEncoding.decode, FactoredEncoding.decode):
        raise ArgmaxError(
            f"{type(head).__name__} chooses its actions in Python, which an export cannot hold. Export the Q-values "
            "alone, without actions."
        )
