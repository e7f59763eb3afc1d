"""BBF (Schwarzer et al., 2023): resets that shrink and perturb the weights, and how n and γ move after each.

Such resets (Ash and Adams, 2020; D'Oro et al., 2023) keep a network able to learn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argmax.agents.algorithms.extension import Extension
from argmax.agents.algorithms.spr import SelfPrediction
from argmax.agents.learning.hook_nets import HookNets
from argmax.agents.learning.hooks import Hook
from argmax.agents.learning.learner import Monitor
from argmax.agents.settings.config import AgentConfig
from argmax.engine.frontend.links import fresh_values
from argmax.engine.plan.formulas import Term
from argmax.engine.schedules import Schedule, geometric
from argmax.networks.layer_names import is_named, require_layers
from argmax.networks.q_network import layers_in_torso
from argmax.replay.spec import ReplaySpec


@dataclass(frozen=True)
class ShrinkAndPerturb:
    """The hook that resets the networks: it shrinks some weights and adds fresh ones, and reinitializes the rest.

    The `layers` and SPR's transition model keep the share `keep` of their weights. The target network gets fresh
    weights of its own. Frozen layers, priors and a user's losses stay as they are.
    """

    keep: float
    layers: Sequence[str] | None  # None for every layer
    updates: Sequence[range]  # a reset comes only after these updates

    def __call__(self, nets: HookNets) -> None:
        if not any(nets.updates in span for span in self.updates):
            return
        target_parameters = dict(nets.target.namedparams())
        renewed: dict[int, tuple[Any, float]] = {}  # by id, since layers may be shared, and the target may not lag
        for path, parameter in nets.online.namedparams(include_uninit=False):
            if parameter.update_rule.enabled and not is_named(path, ["prior"]):
                keep = self.keep if self.layers is None or is_named(path, self.layers) else 0.0
                renewed |= {id(one): (one, keep) for one in (parameter, target_parameters[path])}
        models = [loss for loss in nets.losses.values() if isinstance(loss, SelfPrediction)]
        for path, parameter in (named for model in models for named in model.namedparams()):
            renewed[id(parameter)] = parameter, self.keep if is_named(path, ["transition"]) else 0.0
        for parameter, keep in renewed.values():
            if (fresh := fresh_values(parameter)) is not None:
                parameter.array[...] = keep * parameter.array + (1 - keep) * parameter.xp.asarray(fresh)
        nets.reset_optimizer(nets.online, *models)


class ResetSchedule(Monitor):
    """The number of resets, the n of n-step returns and the discount γ, as functions of the updates so far.

    It also logs those of the three that change during the run.
    """

    def __init__(self, config: AgentConfig) -> None:
        self._agent = config.agent
        self._spans = config.reset_updates

    @property
    def annealed(self) -> dict[str, Schedule]:
        """The schedules of `n_step` and `gamma` by name, leaving out any that stays constant during the run."""
        agent = self._agent
        found: dict[str, Schedule] = {}
        if len(agent.horizons) > 1 and agent.uses_replay:
            found["n_step"] = self.n_step
        if agent.anneal and agent.anneal.gamma not in (None, agent.gamma):
            found["gamma"] = self.gamma
        return found

    def resets_so_far(self, updates: Term) -> Term:
        """How many resets there have been after this many updates."""
        return sum(_resets_within(span, updates) for span in self._spans)

    def n_step(self, updates: Term) -> Term:
        """The n of the n-step returns after this many updates."""
        agent = self._agent
        if not (agent.anneal and agent.anneal.n_step):
            return agent.n_step
        n = geometric(agent.anneal.n_step, agent.n_step, agent.anneal.updates, self._since_reset(updates))
        return np.floor(n + 0.5)

    def gamma(self, updates: Term) -> Term:
        """The discount after this many updates."""
        agent = self._agent
        if not agent.anneal or agent.anneal.gamma is None:
            return agent.gamma
        return 1 - geometric(1 - agent.anneal.gamma, 1 - agent.gamma, agent.anneal.updates, self._since_reset(updates))

    def adjust_metrics(self, metrics: dict[str, float], updates: int) -> None:
        metrics |= {name: float(schedule(updates - 1)) for name, schedule in self.annealed.items()}
        if self._spans:
            metrics["resets"] = float(self.resets_so_far(updates))

    def _since_reset(self, updates: Term) -> Term:
        since = updates
        for span in self._spans:
            count = _resets_within(span, updates)
            since = np.minimum(since, updates - (count > 0) * (float(span.start) + (count - 1) * span.step))
        return since


def _resets_within(span: range, updates: Term) -> Term:
    """How many of the resets after the updates in `span` have come after this many updates."""
    return np.maximum(np.floor((np.minimum(updates, float(span[-1])) - span.start + 0.5) / span.step) + 1, 0.0)


class Resets(Extension):
    """The extension for `agent.resets`, which shrinks and perturbs the weights at fixed intervals."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.resets is not None

    def hooks(self) -> list[Hook]:
        resets = self.settings.resets
        assert resets
        layers = resets.layers
        if layers:
            require_layers(self.networks.online, layers, "agent.resets.layers")
        elif layers is None and not self.config.network.whole:
            layers = ["torso", "hidden/0"] if layers_in_torso(self.config.network) else ["torso"]
        reset = ShrinkAndPerturb(resets.keep, layers, tuple(self.config.reset_updates))
        return [Hook("resets", reset, resets.every_updates, self.config.seed)]


class Annealing(Extension):
    """The extension for `agent.anneal`, which moves n and γ to their final values, anew after each reset."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return bool(config.agent.anneal or config.agent.resets)

    def extend_replay(self, spec: ReplaySpec) -> ReplaySpec:
        annealed = ResetSchedule(self.config).annealed
        window = replace(spec.sampling.window, schedule=annealed.get("n_step"))
        return spec.with_sampling(window=window, gamma_schedule=annealed.get("gamma"))

    def monitors(self) -> list[Monitor]:
        return [ResetSchedule(self.config)]
