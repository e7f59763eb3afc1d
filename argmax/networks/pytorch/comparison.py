"""Compares a translated link with its module, in outputs and in gradients, before the link is used."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: PLC2701 (PyTorch's docs import it from there)

from argmax.engine.chainer_loader import F, chainer
from argmax.engine.frontend.link_copies import copy_link
from argmax.engine.frontend.links import run_link
from argmax.envs.encoding.fields import EXACT_IN_FLOAT32
from argmax.errors import ArgmaxError
from argmax.networks.graphs.graph import Node
from argmax.networks.graphs.link import GraphLink

OUTPUT_TOLERANCE = 2e-3  # of the largest output. Rounding is far less, even through a deep network.
GRADIENT_TOLERANCE = 0.05  # of a gradient's length, since rounding can tip a ReLU or a maximum
NEGLIGIBLE = 1e-3  # a gradient below this share of the longest is mostly rounding, such as a bias's before a norm
_GROWING = {"add", "sub", "rsub", "mul", "pow", "sum", "cumsum", "mm", "mv", "bmm"}


class NoDropout(TorchDispatchMode):
    """A mode in which PyTorch's dropout changes nothing: each mask is filled with the chance that it is divided by."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.aten.bernoulli_.float:
            return args[0].fill_(args[1] if len(args) > 1 else 0.5)
        return function(*args, **(kwargs or {}))


class _SmallIntegers(TorchDispatchMode):
    """A mode that refuses arithmetic whose result is a whole number that float32 would round, as in a hash."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        is_arithmetic = function.__name__.partition(".")[0].removesuffix("_") in _GROWING
        is_integer = is_arithmetic and result.dtype in (torch.int32, torch.int64)
        if is_integer and (result.abs() > EXACT_IN_FLOAT32).any():
            raise ArgmaxError(
                f"network: the module computes whole numbers above {EXACT_IN_FLOAT32:,}, which float32 would round. "
                "Compute them in the environment, or keep them smaller."
            )
        return result


@contextlib.contextmanager
def keeping_buffers(module: Any) -> Iterator[None]:
    """A block after which a module's buffers, such as running statistics, have the numbers that they had before."""
    before = [(buffer, buffer.clone()) for buffer in module.buffers() if not torch.nn.parameter.is_lazy(buffer)]
    try:
        yield
    finally:
        with torch.no_grad():
            for buffer, values in before:
                buffer.copy_(values)


def compare(
    link: GraphLink, nodes: Sequence[Node], observations: np.ndarray, module: Any, call: Callable[[], Any]
) -> None:
    """Raise ArgmaxError unless a link's `nodes` give the outputs and the gradients of a module in its present mode.

    `call` runs the module on the same `observations`. Dropout is off on both sides, and neither side is changed.
    """
    named = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    with keeping_buffers(module), NoDropout(), _SmallIntegers():
        theirs = call()
        direction = np.random.default_rng(0).standard_normal(theirs.shape).astype(np.float32)
        gradients: Sequence[Any] = [None] * len(named)
        if theirs.requires_grad and named:
            total = (theirs * torch.from_numpy(direction)).sum()
            gradients = torch.autograd.grad(total, list(named.values()), allow_unused=True)
    twin: Any = copy_link(link)
    with chainer.using_config("train", False), chainer.force_backprop_mode(), np.errstate(all="ignore"):
        ours = twin.run(nodes, observations)
        situation = f"in {'training' if module.training else 'evaluation'} mode, on a batch of {len(observations)}"
        _require_same_outputs(ours.array, theirs.detach().numpy().astype(np.float32), situation)
        twin.cleargrads()
        F.sum(ours * direction).backward()
    parameters = dict(twin.namedparams())
    paths = twin.paths_by_name()
    expected = {name: 0.0 if x is None else x.to_dense().numpy() for name, x in zip(named, gradients, strict=True)}
    longest = max(map(np.linalg.norm, expected.values()), default=0.0)
    for name, wanted in expected.items():
        found = parameters[f"/{paths[name]}"].grad
        missed = np.linalg.norm((0.0 if found is None else found) - wanted)
        if missed > GRADIENT_TOLERANCE * np.linalg.norm(wanted) + NEGLIGIBLE * longest:
            raise ArgmaxError(
                f"network: the translated module gives '{name}' another gradient than the module does, {situation}. "
                "A backward hook or an autograd.Function of your own cannot be translated. Write it with detach()."
            )


def require_independent_rows(link: GraphLink, observations: np.ndarray) -> None:
    """Raise ArgmaxError if a link's output for an observation depends on its place in the batch, or on the others."""
    with np.errstate(all="ignore"):
        together = run_link(link, observations).array
        for row in (0, len(observations) - 1):
            repeated = [row] * len(observations)
            if not are_close(run_link(link, observations[repeated]).array, together[repeated]):
                raise ArgmaxError(
                    "network: the module's output for one observation depends on the rest of the batch, so it would "
                    "act otherwise than it learns. Give attention, transformer and recurrent layers batch_first=True, "
                    "and give softmax and reductions such as max a dim other than 0."
                )


def are_close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether two outputs differ by no more than rounding."""
    size = np.abs(theirs[np.isfinite(theirs)]).max(initial=0.0)
    return ours.size == theirs.size and np.allclose(ours.ravel(), theirs.ravel(), 0, OUTPUT_TOLERANCE * size, True)


def _require_same_outputs(ours: np.ndarray, theirs: np.ndarray, situation: str) -> None:
    if not are_close(ours, theirs):
        raise ArgmaxError(
            f"network: the translated module gives other outputs than the module does, {situation}. Its forward "
            "must depend only on its input and its weights, and not on Python's state, on random numbers other than "
            "dropout's, or on the size of the batch."
        )
