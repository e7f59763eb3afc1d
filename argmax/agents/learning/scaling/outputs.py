"""Multiplies the values that a network stands for by a number, by changing its last layers.

Where the values are linear in those layers, this is PopArt's exact step (van Hasselt et al., 2016). Where they are not,
as with a categorical head or value rescaling, the layers are fitted to the rescaled values.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from argmax.agents.heads.head import Head
from argmax.engine.chainer_loader import F, Link, Variable, chainer
from argmax.engine.frontend.link_copies import copy_link
from argmax.engine.frontend.links import get_weights, has_direct_parameters, set_weights
from argmax.networks.base import QNetworkBase
from argmax.networks.layers.noisy import clear_noise

TOLERANCE = 1e-3  # the relative error of values that still counts as rounding
PROBE_ROWS = 32  # the observations on which a choice of layers is tried
LAYERS_TO_TRY = 6  # of a user's link, counted from its end
FIT_STEPS = 300
FIT_ROWS = 64
FIT_RATE = 0.1  # Adam's first step, as a share of the size of the weights


def rescale_outputs(network: Link, head: Head, ratio: float, observations: np.ndarray, may_fit: bool = True) -> bool:
    """Change a network so that its Q-values are `ratio` times what they were, and return whether that was exact.

    `observations` are a batch of typical inputs, on the host. Without `may_fit`, a network that cannot be changed
    exactly is left as it is. Call this inside `with device`.
    """
    twin = copy_link(network).to_device("@numpy")
    clear_noise(twin)
    with chainer.using_config("train", False):
        with chainer.no_backprop_mode():
            layers, error = _scale_last_layers(twin, head, ratio, observations)
        if error > TOLERANCE:
            if not may_fit:
                return False
            _fit(twin, layers, copy_link(network).to_device("@numpy"), head, ratio, observations)
    parameters = {path.lstrip("/") for path, _ in twin.namedparams()}
    set_weights(network, get_weights(network) | {p: x for p, x in get_weights(twin).items() if p in parameters})
    return error <= TOLERANCE


def value_range(network: Link, head: Head, observations: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest Q-value that a network gives to a batch on the host, in the network's own units."""
    twin = copy_link(network).to_device("@numpy")
    clear_noise(twin)
    with chainer.using_config("train", False), chainer.no_backprop_mode():
        values = _in_chunks(lambda x: head.unconstrained_q(twin(x)), observations)
    return float(values.min()), float(values.max())


def _scale_last_layers(link: Link, head: Head, ratio: float, observations: np.ndarray) -> tuple[list[Link], float]:
    """Scale the layers that bring the values nearest to `ratio` times theirs. Give those, and the relative error."""
    probe = chainer.Variable(observations[:: max(len(observations) // PROBE_ROWS, 1)])
    wanted = head.unconstrained_q(link(probe)).array.astype(np.float64) * ratio
    weights = get_weights(link)

    def error_of(choice: tuple[list[Link], float]) -> float:
        set_weights(link, weights)
        _scale(*choice, head)
        missed = head.unconstrained_q(link(probe)).array - wanted
        return float(np.nan_to_num(np.linalg.norm(missed) / (np.linalg.norm(wanted) + 1e-30), nan=np.inf))

    candidates = list(last_layers(link, probe))
    for layers in candidates:
        if (error := error_of((layers, ratio))) <= TOLERANCE:
            return layers, error
    best = min(((candidates[0], ratio**power) for power in (0, 0.5, 0.75, 1)), key=error_of)
    return best[0], error_of(best)


def last_layers(link: Link, probe: Variable) -> Iterator[list[Link]]:
    """The sets of layers that may be the ones whose outputs add up to the network's, with the likeliest first.

    `probe` is a batch of inputs on which to run the network, to see the order of its layers.
    """
    if isinstance(link, QNetworkBase):
        yield link.output_layers()
        return
    with _CallRecorder() as recorder:
        link(probe)
    latest = list({id(layer): layer for layer in reversed(recorder.layers)}.values())[:LAYERS_TO_TRY]
    for count in (1, 2, 3):
        yield from map(list, itertools.combinations(latest, count))
    yield [link]  # one that uses its layers' parameters without calling the layers


class _CallRecorder(chainer.LinkHook):
    """A link hook that lists the layers with parameters, in the order in which they finish."""

    name = "argmax.last_layers"

    def __init__(self) -> None:
        self.layers: list[Link] = []

    def forward_postprocess(self, call: Any) -> None:
        if has_direct_parameters(call.link):
            self.layers.append(call.link)


def _scale(layers: Sequence[Link], gain: float, head: Head) -> None:
    """Multiply the layers' parameters by `gain`, but for the rows that give atoms which are not values."""
    gains = np.ones(head.atoms, np.float32)
    gains[head.value_atoms] = gain
    for parameter in (parameter for layer in layers for parameter in layer.params()):
        if head.value_atoms == slice(None):
            parameter.array *= gain
        else:
            parameter.array *= np.resize(gains, len(parameter)).reshape(-1, *[1] * (parameter.ndim - 1))


def _fit(link: Link, layers: Sequence[Link], old: Link, head: Head, ratio: float, observations: np.ndarray) -> None:
    """Train `layers` of `link`, so that its values on the observations are `ratio` times those of the network `old`.

    The head's own Bellman backup, with no reward and a discount of `ratio`, gives the rescaled values in its form.
    """
    clear_noise(old)
    with chainer.no_backprop_mode():
        inputs = observations
        forward: Callable[[Variable], Variable] = link
        if isinstance(link, QNetworkBase) and link.memory is None:  # so that the torso runs only once
            inputs = _in_chunks(link.encode, observations)
            forward = link.head_forward
        outputs = chainer.Variable(_in_chunks(old, observations))
        values = head.unconstrained_q(outputs).array * np.float32(ratio)
    unit = float(np.sqrt(np.square(values, dtype=np.float64).mean())) or 1.0
    parameters = [parameter for layer in layers for parameter in layer.params()]
    size = float(np.sqrt(np.mean(np.square(np.concatenate([parameter.array.ravel() for parameter in parameters])))))
    adam = chainer.optimizers.Adam(beta2=0.9, eps=1e-20)
    for parameter in parameters:
        parameter.update_rule = adam.create_update_rule()
    random = np.random.default_rng(0)
    for step in range(FIT_STEPS):
        rows = random.integers(len(observations), size=FIT_ROWS)
        with chainer.no_backprop_mode():
            noise = random.standard_normal((FIT_ROWS, *outputs.shape[1:]), np.float32)
            actions = head.greedy_actions(chainer.Variable(noise), None)  # random ones, in the head's own form
            discounts = chainer.Variable(np.full(FIT_ROWS, ratio, np.float32))
            targets = head.backup(head.outcome_of(outputs[rows], actions), discounts * 0, discounts)
        with chainer.force_backprop_mode():
            output = forward(chainer.Variable(inputs[rows]))
            # The head's loss keeps a distribution's shape, but hardly sees values that are small against its atoms.
            missed = (head.unconstrained_q(output) - values[rows]) / unit
            shape_loss = head.td_loss(head.outcome_of(output, actions), head.to_prediction_space(targets))
            loss = F.mean(F.sqrt(missed * missed + 1)) * min(unit, 1.0) + F.mean(shape_loss)
        link.cleargrads()
        loss.backward()
        adam.hyperparam.alpha = FIT_RATE * size * (1 - step / FIT_STEPS) ** 2
        for parameter in parameters:
            if parameter.grad is not None:
                parameter.update()


def _in_chunks(function: Callable[[Variable], Variable], observations: np.ndarray) -> np.ndarray:
    """A function's results for all the observations, computed a few at a time to save memory."""
    starts = range(0, len(observations), FIT_ROWS)
    return np.concatenate([function(chainer.Variable(observations[at : at + FIT_ROWS])).array for at in starts])
