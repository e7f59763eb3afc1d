"""The optimizer: which parameters learn, what it remembers about each, and its step in eager Chainer."""

import math
from collections.abc import Mapping

import numpy as np

from argmax.engine.arrays import Array, State, to_numpy
from argmax.engine.chainer_loader import Link, Parameter, Variable
from argmax.engine.devices import Device
from argmax.engine.frontend.links import distinct_parameters
from argmax.engine.guards.snapshots import update_hooks
from argmax.engine.not_compilable import NotCompilableError
from argmax.engine.optimizers.flat_parameters import FlatParameters, flattened, why_not_flat
from argmax.engine.optimizers.fused import FusedOptimizer
from argmax.engine.optimizers.settings import OptimizerSettings
from argmax.engine.optimizers.update_rules import ADAMS, OPTIMIZERS, adam_eps, decays
from argmax.engine.schedules import Schedule


class Optimizer:
    """Trains the parameters of some links, either in eager Chainer or as a fused step in a compiled update.

    Each parameter gets one of Chainer's update rules, which holds its moments. So `link.disable_update()` works, and
    the fused step and Chainer's can take over from each other.

    Attributes:
        links: The links to train, by the prefix that their parameters' paths get in the saved state.
        rate: The learning rate's schedule.
        updates: The number of steps taken, on the device. It drives the learning rate.
        flat: The parameters as one flat array, or None if `flatten` is off or they cannot share one.
        version: A number that goes up whenever a fused step that was made earlier no longer fits.
    """

    def __init__(
        self, links: Mapping[str, Link], settings: OptimizerSettings, rate: Schedule, device: Device, flatten: bool
    ) -> None:
        self.links = dict(links)
        self.settings = settings
        self.rate = rate
        self.device = device
        self.updates = device.zeros((1,), np.float64)
        self.gradient_norm = device.zeros((1,))  # of the latest step, before clipping
        self.parameters: list[Parameter] = []
        self.flat: FlatParameters | None = None
        self.version = 0
        self._flatten = flatten
        self._spec = OPTIMIZERS[settings.name]
        arguments = {theirs: getattr(settings, ours) for ours, theirs in self._spec.chainer_arguments.items()}
        self._chainer_optimizer = self._spec.chainer_class(**arguments)
        self._fused: FusedOptimizer | None = None
        # Adam corrects its moments by their age, which lags the count after a reset or a time spent frozen.
        self._lags: dict[int, int] = {}  # by the parameter's id
        self._frozen_at: dict[int, int] = {}  # the count at which a frozen parameter's age stands still, by its id
        self.refresh()

    def refresh(self) -> None:
        """Bring the optimizer up to date with parameters that have been added, replaced, frozen or unfrozen.

        Call this after any such change. It increases `version`, and may move the parameters into a new flat array.
        """
        for link in self.links.values():
            for parameter in link.params():
                self._ensure_update_rule(parameter)
        ages = {id(parameter): self.age(parameter) for parameter in self.parameters}
        self.parameters = distinct_parameters(*self.links.values())
        self._set_ages([ages.get(id(parameter), 0) for parameter in self.parameters])
        if self._flatten:
            self.flat = flattened(self.parameters, self.device, self.flat)
        self.version += 1

    def age(self, parameter: Parameter) -> int:
        """How many steps have gone into the parameter's moments."""
        return self._frozen_at.get(id(parameter), self._count()) - self._lags[id(parameter)]

    def moments(self, parameter: Parameter) -> dict[str, Array]:
        """The arrays that the optimizer keeps for a parameter, by Chainer's names, such as Adam's `m` and `v`."""
        state = rule_state(parameter)
        return {name: state[name] for name in self._spec.state}

    def arrays(self) -> list[Array]:
        """Every array that an optimizer step writes, other than the parameters."""
        moments = [array for parameter in self.parameters for array in self.moments(parameter).values()]
        return [self.updates, self.gradient_norm, *moments]

    def reset(self, *links: Link) -> None:
        """Forget the moments of the links' parameters, as if they were new. The learning rate's schedule goes on."""
        chosen = {id(parameter) for link in links for parameter in link.params()}
        for parameter in self.parameters:
            if id(parameter) in chosen:
                for array in self.moments(parameter).values():
                    array.fill(0)
        self._set_ages([0 if id(parameter) in chosen else self.age(parameter) for parameter in self.parameters])

    def reset_part(self, parameter: Parameter, axis: int, indices: np.ndarray) -> None:
        """Set a parameter's moments to 0 at these indices of one axis. Its age, which is one for all of it, stays."""
        for array in self.moments(parameter).values():
            array[(slice(None),) * axis + (self.device.xp.asarray(indices),)] = 0

    def fuse(self) -> FusedOptimizer:
        """Make the fused optimizer, which writes the step as operations to compile, and move the moments into it.

        Raises NotCompilableError if the parameters are not in one flat array, or if an update rule was customized.
        """
        if self.flat is None:
            raise NotCompilableError(why_not_flat(self.parameters))
        for rule in (parameter.update_rule for parameter in self.parameters):
            if len(vars(rule.hyperparam)) > 1 or any(update_hooks(rule)):  # the one usual entry is the parent
                raise NotCompilableError("a parameter's update rule has settings or hooks of its own")
        self._fused = FusedOptimizer(self.flat, self.parameters, self._lags_unless_frozen(), self.settings, self.device)
        for parameter in self.parameters:
            for name, array in self.moments(parameter).items():
                view = self.flat.view(self._fused.moments[name], parameter)
                view[...] = array
                parameter.update_rule.state[name] = view
        return self._fused

    def step_eagerly(self, loss: Variable) -> None:
        """Take one step in eager Chainer: differentiate the sum of `loss`, clip the gradient, and apply it."""
        xp = self.device.xp
        settings = self.settings
        for parameter in self.parameters:
            parameter.cleargrad()
        loss.grad = xp.ones_like(loss.array)
        loss.backward()
        gradients = [
            (0 if parameter.grad is None else parameter.grad) + settings.l2 * parameter.array
            for parameter in self.parameters
        ]
        norm = math.sqrt(float(sum((gradient * gradient).sum() for gradient in gradients)))
        scale = settings.max_grad_norm / max(norm, settings.max_grad_norm) if settings.max_grad_norm else 1.0
        count = self._count()
        rate = float(self.rate(count))
        setattr(self._chainer_optimizer.hyperparam, self._spec.chainer_arguments["lr"], rate)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            if parameter.grad is None:  # such as a teacher's, which l2 must not wear away
                continue
            parameter.grad = xp.asarray(gradient * scale)
            parameter.update_rule.t = count - self._lags[id(parameter)]
            if settings.name in ADAMS and parameter.update_rule.enabled:
                self._chainer_optimizer.hyperparam.eps = float(adam_eps(settings, parameter.update_rule.t + 1))
            if settings.decay and decays(parameter) and parameter.update_rule.enabled:
                parameter.array -= rate * settings.decay * parameter.array
            parameter.update()
        self.gradient_norm.fill(norm)
        self.updates.fill(count + 1)

    def get_state(self) -> State:
        """The state for a checkpoint: the step count, the moments and their ages, and the frozen parameters."""
        named = self._named_parameters()
        return {
            "moments": {
                name + path: to_numpy(array)
                for path, parameter in named.items()
                for name, array in self.moments(parameter).items()
            },
            "updates": self._count(),
            "ages": {path: self.age(parameter) for path, parameter in named.items()},
            "frozen": [path for path, parameter in named.items() if not parameter.update_rule.enabled],
        }

    def set_state(self, state: State) -> None:
        """Restore a state from `get_state`. If its `frozen` is None, the parameters stay as frozen as they are."""
        ages = {}
        for path, parameter in self._named_parameters().items():
            moments = self.moments(parameter)
            is_saved = all(name + path in state["moments"] for name in moments)  # a loose layer's may not be
            for name, array in moments.items():
                array[...] = self.device.xp.asarray(state["moments"][name + path]) if is_saved else 0
            if state["frozen"] is not None:
                parameter.update_rule.enabled = path not in state["frozen"]
            ages[id(parameter)] = state["ages"].get(path, state["updates"]) if is_saved else 0
        self.updates.fill(state["updates"])
        self._set_ages([ages[id(parameter)] for parameter in self.parameters])

    def _count(self) -> int:
        return int(self.updates[0])

    def _named_parameters(self) -> dict[str, Parameter]:
        return {
            prefix + path: parameter
            for prefix, link in self.links.items()
            for path, parameter in link.namedparams(include_uninit=False)
        }

    def _ensure_update_rule(self, parameter: Parameter) -> None:
        """Give the parameter this optimizer's update rule if it lacks it, and drop moments of an outdated shape."""
        old = parameter.update_rule
        if old is None or old.hyperparam.parent is not self._chainer_optimizer.hyperparam:
            parameter.update_rule = self._chainer_optimizer.create_update_rule()
            parameter.update_rule.enabled = old is None or old.enabled
        elif any(array.shape != parameter.shape for array in (old.state or {}).values()):
            discard_rule_state(parameter)

    def _set_ages(self, ages: list[int]) -> None:
        """Set how many steps have gone into each parameter's moments, and note which parameters are frozen."""
        count = self._count()
        self._lags = {id(parameter): count - age for parameter, age in zip(self.parameters, ages, strict=True)}
        self._frozen_at = {id(parameter): count for parameter in self.parameters if not parameter.update_rule.enabled}
        if self._fused and not self._fused.set_lags(self._lags_unless_frozen()):
            self.version += 1

    def _lags_unless_frozen(self) -> list[int | None]:
        return [
            None if id(parameter) in self._frozen_at else self._lags[id(parameter)] for parameter in self.parameters
        ]


def rule_state(parameter: Parameter) -> dict[str, Array]:
    """The arrays that the parameter's update rule keeps, such as Adam's moments. They are created on first use."""
    if parameter.update_rule.state is None:
        parameter.update_rule._init_states(parameter)  # noqa: SLF001 (Chainer otherwise waits for the first update)
    state: dict[str, Array] = parameter.update_rule.state
    return state


def discard_rule_state(parameter: Parameter) -> None:
    """Drop the arrays that the parameter's update rule keeps, so that they are made anew in its present shape."""
    parameter.update_rule._state = None  # noqa: SLF001 (the public `state` cannot be set)
