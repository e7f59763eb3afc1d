"""Tries a user's plugs before the first step, so that a mistake gets one clear error that names the plug."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from argmax.agents.algorithms.dqn import Algorithm
from argmax.agents.heads.head import Head
from argmax.agents.learning.batch import FUTURE_FIELDS
from argmax.agents.learning.program import UpdateProgram
from argmax.engine.arrays import array_module
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.functions import tracing
from argmax.engine.frontend.links import parameters_behind
from argmax.engine.guards.snapshots import is_user_code
from argmax.errors import ArgmaxError
from argmax.plugs.resolver import require_signature

_NOTE = "It happened in "


class CheckedPlug:
    """A plug that is part of the compiled update. Its result is checked whenever its Python code runs."""

    def __init__(self, key: str, plug: Any, arguments: tuple[str, ...], shape: tuple[int, ...] | None) -> None:
        """With no `shape`, the result should have that of the last argument."""
        require_signature(key, plug, *arguments)
        self.key = key
        self.plug = plug
        self._shape = shape

    def __call__(self, *arguments: Any) -> Variable:
        try:
            result = self.plug(*arguments)
        except Exception as error:
            error.add_note(_NOTE + self.key)
            raise
        shape = self._shape or arguments[-1].shape
        if getattr(result, "shape", None) != shape:
            hint = "" if self._shape is None else ", with one value for each sample and no mean over the batch"
            if len(shape) > 1 and self._shape:
                hint = (
                    ", since this head learns a distribution or has several members. The networks' `.backup` gives one"
                )
            raise ArgmaxError(
                f"{self.key} should give a variable of shape {shape}{hint}. It gave {_described(result)}."
            )
        result = chainer.as_variable(result)
        return result if result.dtype == np.float32 else F.cast(result, np.float32)


def check_update(algorithm: Algorithm, program: UpdateProgram, random: np.random.BitGenerator) -> None:
    """Run the update once in plain Chainer, on a made-up batch and without any effect.

    This also gives the losses that are links their first weights, from `random`.
    """
    with _blaming_plugs(), tracing():
        program.check_guards()
        with program.trial():
            _make_up_batch(program)
            inputs = {name: array.copy() for name, array in program.inputs.items()}
        program.initialize(random, inputs)
        with program.trial(), chainer.using_config("train", True), chainer.force_backprop_mode():
            assessment = program.compute_loss(**{name: chainer.as_variable(array) for name, array in inputs.items()})
            for name, loss in algorithm.losses.items():
                if isinstance(loss, CheckedPlug):
                    _require_gradient(loss.key, assessment.logs[f"loss/{name}"], program)


def check_head(head: Head, actions: int) -> None:
    """Try each method of a user's head, for the shape of its result."""
    if not isinstance(head.atoms, int | np.integer) or head.atoms < 1:
        raise ArgmaxError(f"network.head: its atoms should be a whole number from 1 up, not {head.atoms!r}.")
    if isinstance(head, chainer.Link) and list(head.params()):
        raise ArgmaxError("network.head has parameters, which nothing would train. Put its layers in network.torso.")
    size = 5
    output = chainer.Variable(np.full((size, actions, head.atoms), 0.5, np.float32))
    one, numbers = output[:, 0], chainer.as_variable(np.ones(size, np.float32))
    with _blaming_plugs("network.head"), chainer.force_backprop_mode():
        targets = head.backup(one, numbers, numbers)
        wanted = {
            "q": (head.q(output), (size, actions)),
            "backup": (targets, one.shape),
            "td_loss": (head.td_loss(one, targets), (size,)),
            "td_errors": (head.td_errors(one, targets), (size,)),
        }
    for method, (result, shape) in wanted.items():
        if not isinstance(result, chainer.Variable) or result.shape != shape:
            raise ArgmaxError(
                f"network.head: for a batch of {size}, its {method} should give a variable of shape {shape}. It gave "
                f"{_described(result)}."
            )
    if wanted["td_loss"][0].creator_node is None:
        raise ArgmaxError("network.head: its td_loss gives no gradient. Compute it with chainer.functions.")


@contextlib.contextmanager
def _blaming_plugs(default: str = "the update") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        keys = [note.removeprefix(_NOTE) for note in getattr(error, "__notes__", ()) if note.startswith(_NOTE)]
        if isinstance(error, ArgmaxError | MemoryError):
            if keys and isinstance(error, ArgmaxError):
                raise ArgmaxError(f"{keys[0]}: {error}") from None
            raise
        frames = [
            pair for pair in traceback.walk_tb(error.__traceback__) if is_user_code(pair[0].f_globals.get("__name__"))
        ]
        where = f" ({Path(frames[-1][0].f_code.co_filename).name}, line {frames[-1][1]})" if frames else ""
        cause = " ".join(str(error).split())
        reads_future = frames and set(FUTURE_FIELDS).intersection(frames[-1][0].f_code.co_names)
        if reads_future and (isinstance(error, IndexError) or "NoneType" in cause):
            cause += ". If that is from a future step, set agent.future_steps to the number of them that it reads."
        raise ArgmaxError(
            f"{keys[0] if keys else default} failed on a trial batch{where}: {type(error).__name__}: {cause}"
        ) from error


def _make_up_batch(program: UpdateProgram) -> None:
    random = np.random.default_rng(0)
    for name, array in program.inputs.items():
        if name.endswith(("masks", "weights", "discounts")):
            array.fill(1)
        elif name.endswith(("observations", "rewards")):
            values = random.random(array.shape) * (255 if array.dtype == np.uint8 else 1)
            array[...] = array_module(array).asarray(values.astype(array.dtype))


def _require_gradient(key: str, loss: Variable, program: UpdateProgram) -> None:
    assert program.learn
    reached = parameters_behind(loss)
    trained = {id(parameter) for parameter in program.learn.parameters}
    if any(id(parameter) not in trained for parameter in reached):
        raise ArgmaxError(
            f"{key} uses parameters that nothing trains. To train them, make the loss a chainer.Chain that creates "
            "its layers inside init_scope(). To keep them fixed, call them within chainer.no_backprop_mode()."
        )
    if not reached:
        raise ArgmaxError(
            f"{key} gives no gradient: compute it from nets.online(...) with chainer.functions. None flows through "
            "nets.target, an argmax or a variable's `.array`."
        )


def _described(result: Any) -> str:
    return f"the shape {result.shape}" if hasattr(result, "shape") else f"{type(result).__name__}"
