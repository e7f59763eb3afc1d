"""Gradient clipping and the optimizer as a plan: one pass for the norm, and one for the update."""

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.devices import Device
from argmax.engine.optimizers import METHODS, OptimizerSettings, corrected_rate
from argmax.engine.parameters import BLOCK
from argmax.engine.plan.builder import Builder
from argmax.engine.plan.formulas import Term
from argmax.engine.plan.operations import Map
from argmax.engine.plan.views import View
from argmax.engine.schedules import Schedule


class FusedOptimizer:
    """All that changes from one update to the next, the count and the rate included, is in the device's memory."""

    def __init__(
        self, weights: Array, gradients: Array, device: Device, settings: OptimizerSettings, rate: Schedule
    ) -> None:
        method = METHODS[settings.name]
        self.state = {name: device.zeros(weights.shape) for name in method.state}
        self.updates = device.zeros((1,), np.float64)
        self.norm = device.zeros((1,))

        plan = Builder()
        w, updates = View.of(weights), View.of(self.updates)
        g: Term = View.of(gradients) + settings.l2 * w if settings.l2 else View.of(gradients)
        blocks = g.substitute(lambda view: view.reshape(-1, BLOCK))
        squares: Term = plan.sum_to(plan.sum_to(blocks * blocks, (w.size // BLOCK, 1)).reshape(-1), (1,))
        norm, limit = np.sqrt(squares), settings.max_grad_norm
        step_size, clip = View.new((1,)), View.new((1,))
        plan.emit(
            Map.of(
                (updates, updates + 1),
                (step_size, corrected_rate(settings, rate(updates), updates + 1)),
                (clip, limit / np.maximum(norm, limit) if limit else 1.0),
                (View.of(self.norm), norm),
            )
        )
        state = [View.of(array) for array in self.state.values()]
        plan.emit(Map.of(*zip((w, *state), method.rule(settings, step_size, w, g * clip, *state), strict=True)))
        self.step = device.load(plan.operations)
