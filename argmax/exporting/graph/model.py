"""`Model`: a policy as a graph from raw observations to Q-values, and to actions if they are wanted."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from argmax.agents.acting.policy import Policy
from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.devices import Cpu
from argmax.engine.engine import Engine
from argmax.errors import ArgmaxError
from argmax.exporting.graph.actions import best_actions
from argmax.exporting.graph.observations import EXAMPLES, ObservationInputs, Path, samples_of
from argmax.exporting.graph.tensors import Tensor
from argmax.exporting.graph.translation import WEIGHTS_INSTEAD, translate
from argmax.networks.graphs.examples import index_examples

# The names of the model's inputs and outputs.
OBSERVATIONS = "observations"
STATE = "state"
MASK = "mask"
Q_VALUES = "q_values"
NEXT_STATE = "next_state"
ACTIONS = "actions"

INPUT = "input"  # in the place of an operator, for a tensor that is given
TOLERANCE = 1e-3  # of the check against Chainer, as a share of the largest value


class Port(NamedTuple):
    """An input or an output of a model. Its path is a name, and then the keys of a Dict's or a Tuple's part."""

    path: Path
    tensor: Tensor

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))


class Model:
    """A policy as a graph that serves any batch size. Each observation gets what it would get in a batch of its own.

    Args:
        with_actions: Whether the model also chooses actions, and takes a mask if the policy's task has masks.
        has_text: Whether the format that it will be written in has tensors of text.

    Attributes:
        inputs: The observation's parts, then any recurrent state, and then any mask.
        outputs: The Q-values, then any next state, and then any parts of the action.
        examples: A batch for each input, by its path.
    """

    def __init__(self, policy: Policy, with_actions: bool, has_text: bool) -> None:
        self.policy = policy
        self.inputs: list[Port] = []
        self.examples: dict[Path, np.ndarray] = {}
        self._has_text = has_text
        self._on_cpu = policy.frozen_copy(Engine("eager", Cpu(threads=1), seed=0))
        arguments = [self._encoded(self._input)]
        if policy.state_size:
            arguments.append(self._input((STATE,), samples_of(spaces.Box(-1, 1, (policy.state_size,)))))
        rows = index_examples(self._on_cpu.network, policy.observations)
        example = None if rows is None else rows[:1] * policy.observations.scale
        results = translate(self._in_chainer, *arguments, example=example)
        self.outputs = [Port((name,), tensor) for name, tensor in results.items()]
        self._expected = self._expected_outputs()
        if with_actions:
            has_masks = policy.mask_history.has_masks or policy.observations.has_mask
            mask = self._input((MASK,), np.ones((EXAMPLES, policy.actions.count), bool)) if has_masks else None
            actions = best_actions(policy, results[Q_VALUES], mask, has_text)
            self.outputs += [Port((ACTIONS, *path), tensor) for path, tensor in actions.items()]

    def check(self, found: Sequence[np.ndarray]) -> None:
        """Raise `ArgmaxError` unless the outputs that a written model gave for the `examples` are those of Chainer.

        What a network computes where no trace sees it would be frozen into the model. Other inputs show that.
        """
        for ours, theirs in zip(found, self._expected, strict=False):
            slack = TOLERANCE * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=0, atol=slack, equal_nan=True):
                raise ArgmaxError(
                    "the exported model would give other Q-values than the network, which draws random numbers or "
                    f"computes outside Chainer's functions. {WEIGHTS_INSTEAD}"
                )

    def _input(self, path: Path, examples: np.ndarray) -> Tensor:
        self.inputs.append(Port(path, Tensor(INPUT, [], (1, *examples.shape[1:]), examples.dtype)))
        self.examples[path] = examples
        return self.inputs[-1].tensor

    def _encoded(self, feed: Callable[[Path, np.ndarray], Any]) -> Any:
        """The network's input, from what `feed` gives for each of the model's observation inputs."""
        inputs = ObservationInputs(self.policy, lambda path, x: feed((OBSERVATIONS, *path), x), self._has_text)
        return inputs.encoded()

    def _in_chainer(self, x: Array, state: Array | None = None) -> dict[str, Variable]:
        policy = self._on_cpu
        with policy.eager_mode():
            output, next_state = policy.forward(chainer.Variable(x), None if state is None else chainer.Variable(state))
            q = policy.q_of(output)
        return {Q_VALUES: q} if next_state is None else {Q_VALUES: q, NEXT_STATE: next_state}

    def _expected_outputs(self) -> list[np.ndarray]:
        """Chainer's outputs for the examples. Those become zeros if the network takes a random one for a bad index."""
        try:
            rows = list(map(self._expected_row, range(EXAMPLES)))
        except IndexError:
            self.examples |= {path: x * 0 for path, x in self.examples.items() if x.dtype.kind in "fiu"}
            rows = list(map(self._expected_row, range(EXAMPLES)))
        return [np.concatenate(parts) for parts in zip(*rows, strict=True)]

    def _expected_row(self, row: int) -> list[np.ndarray]:
        examples = {path: batch[row : row + 1] for path, batch in self.examples.items()}
        results = self._in_chainer(self._encoded(lambda path, _: examples[path]), examples.get((STATE,)))
        return [variable.array for variable in results.values()]
