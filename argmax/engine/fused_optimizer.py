"""Gradient clipping and the optimizer as a plan: one pass for the norm, and one for the update."""

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.base import RateSchedule
from argmax.engine.devices import Device
from argmax.engine.optimizers import METHODS, OptimizerSettings, corrected_rate
from argmax.engine.parameters import BLOCK
from argmax.engine.plan.builder import Builder
from argmax.engine.plan.formulas import Term
from argmax.engine.plan.operations import Map
from argmax.engine.plan.views import View


class FusedOptimizer:
    """All that changes from one update to the next, the count and the rate included, is in the device's memory."""

    def __init__(
        self, weights: Array, gradients: Array, device: Device, settings: OptimizerSettings, rate: RateSchedule
    ) -> None:
        method = METHODS[settings.name]
        self.state = {name: device.zeros(weights.shape) for name in method.state}
        self.updates = device.zeros((1,), np.float64)

        plan = Builder()
        w, g, updates = View.of(weights), View.of(gradients), View.of(self.updates)
        scale: Term = 1.0
        if settings.max_grad_norm:
            blocks = g.reshape(-1, BLOCK)
            squared_norm = plan.sum_to(plan.sum_to(blocks * blocks, (blocks.shape[0], 1)).reshape(-1), (1,))
            scale = settings.max_grad_norm / np.maximum(np.sqrt(squared_norm), settings.max_grad_norm)  # type: ignore[call-overload,unused-ignore]
        step_size, clip = View.new((1,)), View.new((1,))
        corrected = corrected_rate(settings, rate(updates), updates + 1)
        plan.emit(Map.of((updates, updates + 1), (step_size, corrected), (clip, scale)))
        state = [View.of(array) for array in self.state.values()]
        plan.emit(Map.of(*zip((w, *state), method.rule(settings, step_size, w, g * clip, *state), strict=True)))
        self.step = device.load(plan.operations)
