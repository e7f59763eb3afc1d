"""Gradient clipping and the optimizer's step as compiled operations: one pass for the norm, and one for the update."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Parameter
from argmax.engine.devices import Device
from argmax.engine.optimizers.flat_parameters import ALIGNMENT, BLOCK, FlatParameters
from argmax.engine.optimizers.settings import OptimizerSettings
from argmax.engine.optimizers.update_rules import OPTIMIZERS, decays, step_sizes
from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.formulas import Term
from argmax.engine.plan.operations import Map, Operation
from argmax.engine.plan.views import View
from argmax.engine.schedules import Schedule

Lags = Sequence[int | None]
"""For each parameter, how many of the optimizer's steps its moments have missed, or None if it is frozen."""


class FusedOptimizer:
    """Builds the optimizer's step over one flat array of parameters, as operations to compile after the backward pass.

    All that changes from one update to the next, the count and the learning rate included, is in the device's memory.
    Neighbouring parameters whose moments have missed equally many steps form a segment, which one elementwise operation
    updates. Usually all parameters are one segment.
    """

    def __init__(
        self,
        flat: FlatParameters,
        parameters: Sequence[Parameter],
        lags: Lags,
        settings: OptimizerSettings,
        device: Device,
    ) -> None:
        self.moments = {name: device.zeros(flat.flat.shape) for name in OPTIMIZERS[settings.name].state}
        self._flat = flat
        self._settings = settings
        self._device = device
        self._gradients = device.zeros(flat.flat.shape)
        self._offsets = [*map(flat.offset, parameters), flat.used]
        self._parameters = list(parameters)
        self._has_gradient: set[int] = set()  # the ids of the parameters that get a gradient
        self._initial_lags = lags
        self._lags = device.zeros((len(lags),), np.float64)
        self.set_lags(lags)

    def gradient_of(self, parameter: Parameter) -> Array:
        """The array into which the backward pass should write a parameter's gradient.

        The step leaves out any parameter for which this was never called.
        """
        self._has_gradient.add(id(parameter))
        return self._flat.view(self._gradients, parameter)

    def set_lags(self, lags: Lags) -> bool:
        """Set how many steps each parameter's moments have missed, and return whether the compiled step still fits.

        A frozen parameter's lag is None. The step fits only if the new lags group the parameters into the same
        segments. Otherwise nothing is set.
        """
        fits = len(lags) == len(self._lags) and self._segments(lags) == self._segments(self._initial_lags)
        if fits:
            self._lags[...] = self._device.xp.asarray(np.array([lag or 0 for lag in lags], np.float64))
        return fits

    def plan(self, rate: Schedule, updates: Array, gradient_norm: Array) -> list[Operation]:
        """The operations of one optimizer step, which also add 1 to `updates` and set `gradient_norm`.

        Call this after lowering the backward pass, which shows which parameters get a gradient.
        """
        plan = PlanBuilder()
        settings = self._settings
        weights = View.of(self._flat.flat)
        count = View.of(updates)
        lags = View.of(self._lags)
        gradient: Term = View.of(self._gradients)
        if settings.l2:
            gradient = gradient + settings.l2 * weights
        blocks = gradient.substitute(lambda view: view.reshape(-1, BLOCK))
        squares: Term = plan.sum_to(plan.sum_to(blocks * blocks, (weights.size // BLOCK, 1)).reshape(-1), (1,))
        norm = np.sqrt(squares)
        limit = settings.max_grad_norm
        clip = View.new((1,))
        segments = self._segments(self._initial_lags)
        formulas = {segment: step_sizes(settings, rate(count), count + 1 - lags[segment.start]) for segment in segments}
        sizes = {segment: [View.new((1,)) for _ in formulas[segment]] for segment in segments}
        decay = View.new((1,))
        scalars: list[tuple[View, Term]] = [
            (count, count + 1),
            (clip, limit / np.maximum(norm, limit) if limit else 1.0),
            (View.of(gradient_norm), norm),
        ]
        for segment in segments:
            scalars += zip(sizes[segment], formulas[segment], strict=True)
        if settings.decay:
            scalars.append((decay, rate(count) * settings.decay))
        plan.emit(Map.of(*scalars))
        for segment in segments:
            part = functools.partial(self._part, segment)
            state = [part(weights), *(part(View.of(array)) for array in self.moments.values())]
            decayed = state[0] - decay * self._decay_mask(segment) * state[0] if settings.decay else state[0]
            new_state = OPTIMIZERS[settings.name].rule(
                settings, *sizes[segment], decayed, gradient.substitute(part) * clip, *state[1:]
            )
            plan.emit(Map.of(*zip(state, new_state, strict=True)))
        return plan.operations

    def _part(self, segment: range, flat: View) -> View:
        """The slice of a flat array for the parameters numbered in `segment`, in rows of `ALIGNMENT` elements.

        Each parameter starts a new row.
        """
        return flat[self._offsets[segment.start] : self._offsets[segment.stop]].reshape(-1, ALIGNMENT)

    def _decay_mask(self, segment: range) -> View:
        """A column with an entry for each row that `_part` gives: 1 where weight decay applies, and 0 elsewhere."""
        rows = np.diff(self._offsets[segment.start : segment.stop + 1]) // ALIGNMENT
        flags = np.array([decays(self._parameters[index]) for index in segment], np.float32)
        return View.constant(np.repeat(flags, rows)[:, None])

    def _segments(self, lags: Lags) -> list[range]:
        """The index ranges of neighbouring trained parameters whose moments have missed equally many steps."""
        pairs = zip(self._parameters, lags, strict=True)
        lags_if_trained = [lag if id(parameter) in self._has_gradient else None for parameter, lag in pairs]
        segments = []
        start = 0
        for lag, members in itertools.groupby(lags_if_trained):
            stop = start + len(list(members))
            if lag is not None:
                segments.append(range(start, stop))
            start = stop
        return segments
