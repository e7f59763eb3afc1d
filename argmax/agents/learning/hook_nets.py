"""`nets` for hooks: the networks, the latest batch and the optimizer, for plain Python that runs between updates."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from argmax.agents.heads.action_values import ActionValues
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import NetworkProxy, action_values, without_learning
from argmax.agents.learning.network_pair import NetworkPair
from argmax.engine.arrays import is_array, to_numpy
from argmax.engine.chainer_loader import Link, Parameter, Variable, chainer
from argmax.errors import ArgmaxError
from argmax.networks.layers.normalization import as_float


class HookNets:
    """The `nets` argument of hooks, which are plain Python that runs between updates and may write to the weights.

    Attributes:
        online: The network that learns. Calling it runs it in test mode.
        target: Its lagging copy.
        losses: The losses that are links, by name, and a bonus that is one.
        updates: How many updates there have been.
        rng: A NumPy generator that follows from the run's seed, the hook's name and `updates`.
    """

    def __init__(
        self, networks: NetworkPair, updates: int, rng: np.random.Generator, latest_batch: Callable[[], Batch]
    ) -> None:
        self.online = NetworkProxy(lambda: networks.online, lambda x: self._run(networks.online, x))
        self.target = NetworkProxy(lambda: networks.target, lambda x: self._run(networks.target, x))
        self.losses = networks.loss_links
        self.updates = updates
        self.rng = rng
        self._networks = networks
        self._latest_batch = latest_batch

    @functools.cached_property
    def batch(self) -> Batch:
        """A copy of the batch of the update that has just been made, with no augmentation and no bonus."""
        return self._latest_batch()

    def reset_optimizer(
        self, link: Link | NetworkProxy, *more: Link | NetworkProxy, units: Any = None, inputs: Any = None
    ) -> None:
        """Clear the optimizer's state, such as Adam's moments, for these links. The learning rate is not reset.

        Args:
            units: A mask, of booleans or of 0 and 1, or indices. If given, only the weights into these outputs, and
                their biases, are cleared.
            inputs: Likewise, only the weights that read these inputs.
        """
        self._networks.check_guards()
        optimizer = self._networks.optimizer
        links = cast(tuple[Link, ...], (link, *more))  # a proxy has its link's methods
        if units is None and inputs is None:
            optimizer.reset(*links)
            return
        parameters = [parameter for one in links for parameter in one.params(include_uninit=False)]
        if not {*map(id, parameters)} <= {*map(id, optimizer.parameters)}:
            raise ArgmaxError("reset_optimizer takes layers of nets.online or of nets.losses, since no others learn.")
        parts = [
            (parameter, axis, _indices(name, chosen, parameter, axis))
            for axis, (name, chosen) in enumerate([("units", units), ("inputs", inputs)])
            for parameter in parameters
            if chosen is not None and parameter.ndim > axis
        ]
        for parameter, axis, indices in parts:
            optimizer.reset_part(parameter, axis, indices)

    def _run(self, link: Link, observations: Variable) -> ActionValues:
        on_device = chainer.Variable(link.device.send(observations.array))
        with without_learning():
            x = as_float(on_device, self._networks.scale)
            return action_values(link, self._networks.head, x, features=self._features(link, observations))

    def _features(self, link: Link, observations: Variable) -> Variable | None:
        """What a network with a memory makes of the batch's observations, given their past. Otherwise None."""
        for name in ("observations", "next_observations"):
            if observations is getattr(vars(self).get("batch"), name, None):
                batch = self._latest_batch()  # a batch keeps its features, and the hook may have changed the weights
                return batch.features(link, getattr(batch, name), learns=False)
        return None


def _indices(name: str, chosen: Any, parameter: Parameter, axis: int) -> np.ndarray:
    """The indices along a parameter's axis that a user's mask or indices choose. `name` is the argument's."""
    size = parameter.shape[axis]
    chosen = to_numpy(chosen) if is_array(chosen) else np.asarray(chosen)
    if chosen.dtype.kind in "iuf" and np.isin(chosen, (0, 1)).all():
        may_be_indices = chosen.dtype.kind != "f" and len(np.unique(chosen[chosen < size])) == chosen.size
        if may_be_indices and chosen.size == size:
            raise ArgmaxError(
                f"reset_optimizer: {name}={chosen.tolist()} could be a mask or indices, as the layer has {size} "
                f"{name}. Give a mask of booleans."
            )
        if chosen.size == size or chosen.size > 2:  # a mask of the wrong length is then refused
            chosen = chosen.astype(bool).ravel()
    try:
        return np.arange(size)[chosen if chosen.size else []].reshape(-1)
    except IndexError as error:
        raise ArgmaxError(
            f"reset_optimizer: {name} should be a mask or indices for the {size} {name} of the layer's "
            f"'{parameter.name}', whose shape is {parameter.shape}: {error}."
        ) from None
