"""Rules for layer, group, batch and L2 normalization."""

import math
from typing import Any

import numpy as np

from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.formulas import Term, where
from argmax.engine.plan.rules.reductions import keepdims_shape
from argmax.engine.plan.rules.rule import Lowered, Rule
from argmax.engine.plan.views import Shape, View


class _Normalization:
    """Emits `y = (x - mean) / deviation * gamma + beta`, which layer, group and batch normalization share.

    The mean and the variance have the shape `kept`. `gamma` and `beta` broadcast to `x`.
    """

    def __init__(self, plan: PlanBuilder, x: View, kept: Shape, eps: float, gamma: View, beta: View) -> None:
        self._plan = plan
        self._kept = kept
        self._gamma = gamma
        self.count = x.size // math.prod(kept)  # how many elements each mean is taken over
        self.mean = self._average(x)
        centred = x - self.mean
        self.variance: Term = self._average(centred * centred)
        self._scale = plan.compute(1 / np.sqrt(self.variance + eps))
        self._normalized = centred * self._scale
        self.y = plan.compute(self._normalized * gamma + beta)

    def backward(self, g: View) -> list[View]:
        """Emit the gradients of `x`, `gamma` and `beta`, given the result's gradient `g`."""
        plan = self._plan
        scaled = g * self._gamma
        normalized = self._normalized
        gx = (scaled - self._average(scaled) - normalized * self._average(scaled * normalized)) * self._scale
        return [plan.compute(gx), plan.sum_to(g * normalized, self._gamma.shape), plan.sum_to(g, self._gamma.shape)]

    def _average(self, term: Term) -> View:
        return self._plan.sum_to(term * (1 / self.count), self._kept)


def _reshaped(plan: PlanBuilder, gradients: list[View], *like: View) -> list[View | None]:
    return [plan.reshape(gradient, view.shape) for gradient, view in zip(gradients, like, strict=True)]


def _layer_norm(plan: PlanBuilder, f: Any, shape: Shape, x: View, gamma: View, beta: View) -> Lowered:
    result = _Normalization(plan, x, (shape[0], 1), f.eps, gamma, beta)
    return result.y, result.backward


def _group_norm(plan: PlanBuilder, f: Any, shape: Shape, x: View, gamma: View, beta: View) -> Lowered:
    grouped = (shape[0], f.groups, shape[1] // f.groups, math.prod(shape[2:]))
    scale = plan.reshape(gamma, (*grouped[1:3], 1))
    shift = plan.reshape(beta, (*grouped[1:3], 1))
    result = _Normalization(plan, plan.reshape(x, grouped), (*grouped[:2], 1, 1), f.eps, scale, shift)

    def backward(g: View) -> list[View | None]:
        return _reshaped(plan, result.backward(plan.reshape(g, grouped)), x, gamma, beta)

    return plan.reshape(result.y, shape), backward


def _batch_statistics_shape(f: Any, x: View, gamma: View) -> Shape:
    return keepdims_shape(x.shape, (0, *range(len(gamma.shape) + 1, len(x.shape))) if f.axis is None else f.axis)


def _batch_norm(plan: PlanBuilder, f: Any, shape: Shape, x: View, gamma: View, beta: View) -> Lowered:
    kept = _batch_statistics_shape(f, x, gamma)
    result = _Normalization(plan, x, kept, f.eps, plan.reshape(gamma, kept), plan.reshape(beta, kept))
    if f.running_mean is not None:
        unbiased = result.variance * (result.count / max(result.count - 1, 1))
        for running, latest in ((f.running_mean, result.mean), (f.running_var, unbiased)):
            running = running.reshape(*kept)
            plan.assign(running, running * f.decay + latest * (1 - f.decay))
    return result.y, lambda g: _reshaped(plan, result.backward(g), x, gamma, beta)


def _fixed_batch_norm(plan: PlanBuilder, f: Any, shape: Shape, x: View, *others: View) -> Lowered:
    kept = _batch_statistics_shape(f, x, others[0])
    gamma, beta, mean, variance = (plan.reshape(view, kept) for view in others)
    scale = plan.compute(1 / np.sqrt(variance + f.eps))  # type: ignore[call-overload,unused-ignore]
    normalized = plan.compute((x - plan.compute(mean)) * scale)

    def backward(g: View) -> list[View | None]:
        g_gamma = plan.sum_to(g * normalized, kept)
        g_beta = plan.sum_to(g, kept)
        g_mean = plan.compute(-gamma * scale * g_beta)
        g_variance = plan.compute(-0.5 * gamma * scale * scale * g_gamma)
        return _reshaped(plan, [plan.compute(g * gamma * scale), g_gamma, g_beta, g_mean, g_variance], x, *others)

    return plan.compute(normalized * gamma + beta), backward


def _l2_normalize(plan: PlanBuilder, f: Any, shape: Shape, x: View) -> Lowered:
    kept = keepdims_shape(shape, f.axis)
    squares: Term = plan.sum_to(x * x, kept)
    length = plan.compute(np.sqrt(squares))
    divisor = length + f.eps

    def backward(g: View) -> list[View]:
        along = where(length > 0, plan.sum_to(x * g, kept) / length, 0)
        return [plan.compute((g * divisor - along * x) / (divisor * divisor), like=x)]

    return plan.compute(x / divisor), backward


RULES: dict[str, Rule] = {
    "LayerNormalization": _layer_norm,
    "GroupNormalization": _group_norm,
    "BatchNormalization": _batch_norm,
    "FixedBatchNormalization": _fixed_batch_norm,
    "NormalizeL2": _l2_normalize,
}
