"""Resets that shrink and perturb (Ash and Adams, 2020; D'Oro et al., 2023), so that a network goes on learning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from argmax.agents.algorithms.spr import SelfPrediction
from argmax.agents.learning.nets import HookNets
from argmax.engine.frontend.links import fresh_values
from argmax.networks.layer_names import is_named


@dataclass(frozen=True)
class ShrinkAndPerturb:
    """A hook. The `layers` and SPR's transition model keep a share of their weights, and the rest start afresh.

    The target network gets fresh weights of its own. Frozen layers, priors and a user's losses stay as they are.
    """

    keep: float
    layers: Sequence[str] | None  # None for all
    last_update: int

    def __call__(self, nets: HookNets) -> None:
        if nets.updates > self.last_update:
            return
        lagging = dict(nets.target.namedparams())
        renewed: dict[int, tuple[Any, float]] = {}  # by id, since layers may be shared, and the target may not lag
        for path, parameter in nets.online.namedparams(include_uninit=False):
            if parameter.update_rule.enabled and not is_named(path, ["prior"]):
                keep = self.keep if self.layers is None or is_named(path, self.layers) else 0.0
                renewed |= {id(one): (one, keep) for one in (parameter, lagging[path])}
        models = [loss for loss in nets.losses.values() if isinstance(loss, SelfPrediction)]
        for path, parameter in (named for model in models for named in model.namedparams()):
            renewed[id(parameter)] = parameter, self.keep if is_named(path, ["transition"]) else 0.0
        for parameter, keep in renewed.values():
            if (fresh := fresh_values(parameter)) is not None:
                parameter.array[...] = keep * parameter.array + (1 - keep) * parameter.xp.asarray(fresh)
        nets.reset_optimizer(nets.online, *models)
