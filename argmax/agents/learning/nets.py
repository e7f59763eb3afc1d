"""`nets`: what a target or a loss is given to reach the networks, random numbers, schedules and the logs."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from argmax.agents.heads.action_values import ActionValues
from argmax.agents.heads.head import Head
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.settings.schedule import UpdateSchedule
from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Link, Variable, chainer
from argmax.engine.frontend.functions import Random, RandomRows, Scheduled
from argmax.engine.frontend.link_copies import copy_link
from argmax.engine.frontend.links import has_direct_parameters
from argmax.engine.random_streams import derive_seed
from argmax.engine.schedules import check_curve
from argmax.errors import ArgmaxError
from argmax.networks.base import QNetworkBase
from argmax.networks.layers.normalization import as_float


@contextlib.contextmanager
def without_learning() -> Iterator[None]:
    """A block that no gradient flows through, and in which dropout and batch normalization are in test mode."""
    with chainer.using_config("train", False), chainer.no_backprop_mode():
        yield


class NetworkProxy:
    """`nets.online` or `nets.target`: calling it gives `ActionValues`, and its attributes are the Chainer link's."""

    __slots__ = ("_call", "_link")
    _call: Callable[[Variable], ActionValues]
    _link: Callable[[], Link]

    def __init__(self, link: Callable[[], Link], call: Callable[[Variable], ActionValues]) -> None:
        object.__setattr__(self, "_link", link)
        object.__setattr__(self, "_call", call)

    def __call__(self, observations: Variable | Array) -> ActionValues:
        return self._call(chainer.as_variable(observations))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._link(), name)  # `__dict__` too, which `copyparams` reads

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._link(), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._link(), name)

    def __getitem__(self, index: int) -> Link:
        return cast(chainer.ChainList, self._link())[index]

    def __copy__(self) -> Link:
        return self._link().copy()

    def __deepcopy__(self, copies: dict[int, Any]) -> Link:
        return copy_link(self._link())


def action_values(
    link: Link, head: Head, observations: Variable, fractions: Variable | None = None, features: Variable | None = None
) -> ActionValues:
    """Run a network on float observations, or only its last layers on `features`, and wrap the output for `head`.

    `fractions` are the quantile fractions for a head that takes them.
    """
    x = observations if features is None else features
    function = link.head_forward if features is not None and isinstance(link, QNetworkBase) else link
    with _ActivationRecorder(link) as recorded:
        output = function(x) if fractions is None else function(x, fractions)
    if fractions is not None:
        head = head.at_fractions(fractions)
    train = chainer.config.train
    backprop = chainer.config.enable_backprop

    @functools.cache
    def latent() -> Variable:
        if not isinstance(link, QNetworkBase):
            raise ArgmaxError("a whole link has no latent. Set network.whole to false, to make the link a torso.")
        with chainer.using_config("train", train), chainer.using_config("enable_backprop", backprop):
            return link.latent(observations) if recorded.latent is None else recorded.latent

    return ActionValues(
        head, chainer.as_variable(output), x if recorded.last_input is None else recorded.last_input, latent
    )


class _ActivationRecorder(chainer.LinkHook):
    """A link hook that records a network's latent, and the input of the last layer with parameters to be called."""

    name = "argmax.features"

    def __init__(self, network: Link) -> None:
        self.last_input: Variable | None = None
        self.latent: Variable | None = None
        self._torso_end = network.torso_end if isinstance(network, QNetworkBase) else None

    def forward_preprocess(self, call: Any) -> None:
        if has_direct_parameters(call.link) and call.args:
            self.last_input = call.args[0]

    def forward_postprocess(self, call: Any) -> None:
        if call.link is self._torso_end:
            self.latent = call.out


class Nets:
    """The `nets` argument of targets, losses, augmentations and priorities: networks, random numbers and schedules.

    The code that it is given to is compiled into the update, and it lasts for one update.

    Attributes:
        online: The network that learns. It is in training mode within a loss or an augmentation, and only there.
        target: Its lagging copy, always in test mode and without a gradient. PQN has none, and gets `online`.
        head: The head that reads the networks' outputs in this update.
        fractions: For a head that takes them, the quantile fractions of each batch of observations, by its `id`.
        logs: What `log` has been given, by its name in the metrics.
        caller: The name of the plug that is running, which `log` puts before each name.
    """

    def __init__(
        self, networks: NetworkPair, batch: Batch, count: Variable, updates: UpdateSchedule, seed: int
    ) -> None:
        self.online = NetworkProxy(functools.partial(networks.lend, networks.online), self._online)
        self.target = NetworkProxy(functools.partial(networks.lend, networks.target), self._target)
        self._networks = networks
        self._count = count  # how many updates there have been
        self._update_schedule = updates
        self._seed = seed
        self._draws = 0
        self._draws_for_steps = 0
        self._rows = batch.rows
        self._passes: dict[object, tuple[Variable, ActionValues]] = {}  # the variable is kept, so that its id lasts
        self.fractions: dict[int, Variable] = {}
        self.logs: dict[str, Variable] = {}
        self.caller: str | None = None
        self.head = networks.head.for_update(self)
        self.use_batch(batch)

    @property
    def losses(self) -> dict[str, Link]:
        """The losses that are links, by name."""
        return self._networks.lend(self._networks.loss_links)

    def uniform(self, shape: int | Sequence[int]) -> Variable:
        """Uniform random numbers of this shape, from 0 to below 1, which are new in each update."""
        return self._random(shape, is_normal=False)

    def normal(self, shape: int | Sequence[int]) -> Variable:
        """Standard normal random numbers, new in each update."""
        return self._random(shape, is_normal=True)

    def uniform_for_steps(self, count: int) -> Variable:
        """(batch, count) random numbers from 0 to below 1. A stored step gets the same ones whenever it is sampled."""
        self._draws_for_steps += 1
        seed = derive_seed(self._seed, "draw for steps", self._draws_for_steps)
        return RandomRows(seed, operator.index(count)).of(self._rows)

    def schedule(self, start: float, end: float, steps: int, curve: str = "linear") -> Variable:
        """One number that moves from `start` to `end` over `steps` environment steps.

        `curve` is the shape of the move, and takes the same values as `exploration.curve`.
        """
        check_curve(curve, start, end)
        return Scheduled(self._update_schedule.ramp(float(start), float(end), int(steps), curve)).of(self._count)

    def log(self, name: str, values: Variable | Array | float) -> None:
        """Log the mean of these values, over the updates, as `PLUG/name`. In an update, a name's first values count."""
        if self.caller is None:
            raise ArgmaxError("nets.log is for a target, a loss, a bonus, an augmentation or a priority.")
        if isinstance(values, int | float | np.number):
            values = self._count.xp.full((), values, np.float32)
        if not isinstance(name, str) or not hasattr(values, "shape"):
            raise ArgmaxError(f"nets.log takes a name, and a variable or a number. It got {name!r} and {values!r}.")
        self.logs.setdefault(f"{self.caller}/{name}", F.cast(values, np.float32))

    def use_batch(self, batch: Batch) -> None:
        """Make this the batch that the networks run on, and draw its quantile fractions if the head takes any.

        The online and the target network get the same fractions for the same observations.
        """
        self._batch = batch
        if self.head.takes_fractions:
            inputs = [batch.observations, batch.next_observations]
            inputs += [batch.one_step.next_observations] if batch.one_step else []
            shape = (len(inputs), len(batch.actions), self.head.atoms)
            fractions = Random(derive_seed(self._seed, "fractions"), shape).of(self._count)
            self.fractions = {id(x): fractions[number] for number, x in enumerate(inputs)}

    def __getattr__(self, name: str) -> Any:
        if name in ("rng", "updates", "batch", "reset_optimizer"):
            raise ArgmaxError(
                f"nets.{name} is for hooks. Compiled code runs only once in Python, so it takes what changes from "
                "nets.uniform, nets.normal and nets.schedule."
            )
        raise AttributeError(f"nets has no '{name}'")

    def _random(self, shape: int | Sequence[int], is_normal: bool) -> Variable:
        self._draws += 1
        sizes = tuple(map(operator.index, np.atleast_1d(shape)))
        return Random(derive_seed(self._seed, "draw", self._draws), sizes, is_normal).of(self._count)

    def _online(self, observations: Variable) -> ActionValues:
        with self._networks.device:  # a user's code may have kept `nets`, and call it beside an update
            return self._run(self._networks.online, observations)

    def _target(self, observations: Variable) -> ActionValues:
        with self._networks.device, without_learning():
            return self._run(self._networks.target, observations)

    def _run(self, link: Link, observations: Variable) -> ActionValues:
        """Run a network on observations. The result is cached, so that losses which ask for the same pass share it."""
        key = (id(link), id(observations), chainer.config.train, chainer.config.enable_backprop)
        if key not in self._passes:
            head = self.head
            if head.takes_fractions and id(observations) not in self.fractions:
                self.fractions[id(observations)] = self.uniform((len(observations), head.atoms))
            x = as_float(observations, self._networks.scale)
            features = self._batch.features(link, observations, learns=link is self._networks.online)
            values = action_values(link, head, x, self.fractions.get(id(observations)), features)
            self._passes[key] = observations, self._batch.combined(values, observations, link is self._networks.online)
        return self._passes[key][1]
