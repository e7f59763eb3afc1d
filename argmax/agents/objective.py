"""The whole loss of a batch: its targets, its terms, and its gradient by the network's output."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from argmax.agents import margins
from argmax.agents.action_arrays import legal, one_hot, per_row, pick
from argmax.agents.heads import Head
from argmax.agents.settings import AgentSettings
from argmax.agents.targets import greedy_value, munchausen_bonus, soft_value
from argmax.engine.arrays import Array, Variable
from argmax.engine.chainer_loader import chainer
from argmax.errors import ArgmaxError
from argmax.replay.sampler import Batch

OwnLoss = Callable[[Variable, Array, Array], Variable]
"""A user's loss: (output for all actions, actions, targets) -> one value a sample."""


@dataclass
class Outputs:
    """What the two networks give for a batch."""

    online: Array
    next_target: Array
    next_online: Array | None = None  # for Double
    target: Array | None = None  # for Munchausen
    fractions: Array | None = None  # at which an implicit head gave `online`


@dataclass
class Assessment:
    gradient: Array = None  # of the batch's mean weighted loss, by `Outputs.online`
    errors: Array = None  # for the priorities
    measures: dict[str, Array] = field(default_factory=dict)  # to log, one a sample and without importance weights

    def add(self, name: str, values: Array, gradient: Array) -> None:
        self.measures[name] = values
        self.gradient = gradient if self.gradient is None else self.gradient + gradient


def horizons(settings: AgentSettings) -> tuple[int, ...]:
    return (settings.n_step, 1) if settings.one_step_weight else (settings.n_step,)


class Objective:
    def __init__(
        self,
        settings: AgentSettings,
        head: Head,
        xp: Any,
        weighted: bool,
        has_demos: bool,
        own_loss: OwnLoss | None = None,
    ) -> None:
        self._settings, self._head, self._xp = settings, head, xp
        self._weighted, self._has_demos, self._own_loss = weighted, has_demos, own_loss
        size = settings.margin.size if settings.margin else 0.0
        self._margin_size: Array = xp.asarray(np.array(size, np.float32)) if isinstance(size, list) else size

    def __call__(self, outputs: Outputs, batch: Batch, margin_weight: Array | float = 0.0) -> Assessment:
        size, result = len(batch.actions), Assessment()
        share = batch.weights / size if self._weighted else 1 / size  # of each sample in the mean
        targets = self.targets(outputs, batch)
        loss, gradient, result.errors = self._td_loss(outputs, batch, targets[:size], share)
        result.add("loss/td", loss, gradient)
        if weight := self._settings.one_step_weight:
            loss, gradient, _ = self._td_loss(outputs, batch, targets[size:], share * weight)
            result.add("loss/td_one_step", loss * weight, gradient)
        if self._has_demos or self._settings.cql_weight:
            self._add_action_terms(result, outputs.online, batch, share, margin_weight)
        return result

    def targets(self, outputs: Outputs, batch: Batch) -> Array:
        """One block of rows for each horizon."""
        head, soft = self._head, self._settings.munchausen
        selector = outputs.next_target if outputs.next_online is None else outputs.next_online
        q_select, values = legal(head.q_values(selector), batch.next_masks), head.values(outputs.next_target)
        if soft is None:
            return head.target(batch.rewards, batch.discounts, greedy_value(q_select, values))
        next_value, entropy = soft_value(q_select, values, soft.temperature)
        q = legal(head.q_values(outputs.target), batch.masks)
        bonus = munchausen_bonus(q, batch.actions, soft.alpha, soft.temperature, soft.floor)
        rewards = ((batch.rewards + batch.discounts * entropy).reshape(-1, len(bonus)) + bonus).ravel()
        return head.target(rewards, batch.discounts, next_value)

    def _td_loss(
        self, outputs: Outputs, batch: Batch, targets: Array, share: Array | float
    ) -> tuple[Array, Array, Array]:
        loss = self._head.loss(pick(outputs.online, batch.actions), targets, outputs.fractions)
        if self._own_loss:
            return *self._differentiate(self._own_loss, outputs.online, batch.actions, targets, share), loss.errors
        taken = per_row(one_hot(batch.actions, outputs.online.shape[1]), outputs.online)
        return loss.values, taken * _scaled(loss.gradient, share)[:, None], loss.errors

    def _differentiate(
        self, function: OwnLoss, output: Array, actions: Array, targets: Array, share: Array | float
    ) -> tuple[Array, Array]:
        variable = chainer.Variable(output)
        with chainer.force_backprop_mode():
            loss = function(variable, actions, targets)
        if not isinstance(loss, chainer.Variable) or loss.shape != actions.shape:
            found = f"{type(loss).__name__} of shape {getattr(loss, 'shape', ())}"
            raise ArgmaxError(f"agent.loss should give a chainer.Variable of shape {actions.shape}, not a {found}.")
        loss.grad = (self._xp.ones_like(loss.array) * share).astype(loss.dtype)
        loss.backward()
        if variable.grad is None:
            raise ArgmaxError(
                "agent.loss gives no gradient: compute it from its first argument, with chainer.functions."
            )
        return loss.array, variable.grad

    def _add_action_terms(
        self, result: Assessment, output: Array, batch: Batch, share: Array | float, margin_weight: Array | float
    ) -> None:
        """The terms that compare the batch's action with the others."""
        q, settings = self._head.q_values(output), self._settings

        def add(name: str, weight: Array | float, loss: Array, gradient: Array) -> None:
            result.add(name, loss * weight, self._head.output_gradient(output, _scaled(gradient, share * weight)))

        if settings.cql_weight:
            add("loss/cql", settings.cql_weight, *margins.conservative_penalty(q, batch.actions, batch.masks))
        if not self._has_demos:
            return
        if margin := settings.margin:
            size = self._margin_size.take(batch.actions, axis=0) if isinstance(margin.size, list) else margin.size
            terms = margins.margin_loss(
                q, batch.actions, size, margins.KINDS[margin.kind], margin.temperature, batch.masks
            )
            add("loss/margin", batch.is_demo * margin_weight, *terms)
        result.measures["demo_share"] = batch.is_demo
        result.measures["expert_agreement"] = batch.is_demo * (legal(q, batch.masks).argmax(axis=1) == batch.actions)


def _scaled(rows: Array, factors: Array | float) -> Array:
    return rows * (factors if isinstance(factors, float) else per_row(factors, rows))
