"""Gradient clipping and the optimizer's step as operations of a plan: one pass for the norm, and one for the update."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.devices import Device
from argmax.engine.optimizers.flat_parameters import ALIGNMENT, BLOCK, FlatParameters
from argmax.engine.optimizers.settings import OptimizerSettings
from argmax.engine.optimizers.update_rules import METHODS, decays, step_sizes
from argmax.engine.plan.builder import Builder
from argmax.engine.plan.formulas import Term
from argmax.engine.plan.operations import Map, Operation
from argmax.engine.plan.views import View
from argmax.engine.schedules import Schedule

Lags = Sequence[int | None]
"""For each parameter, by how many steps its moments lag the optimizer's count. None if it is frozen."""


class FusedOptimizer:
    """All that changes from one update to the next, the count and the rate included, is in the device's memory.

    Neighbouring parameters with the same lag form a run, which is one map. Usually all of them are one run.
    """

    def __init__(
        self, flat: FlatParameters, parameters: Sequence[Any], lags: Lags, settings: OptimizerSettings, device: Device
    ) -> None:
        self.moments = {name: device.zeros(flat.flat.shape) for name in METHODS[settings.name].state}
        self._flat = flat
        self._settings = settings
        self._device = device
        self._gradients = device.zeros(flat.flat.shape)
        self._edges = [*map(flat.start, parameters), flat.flat.size]
        self._parameters = list(parameters)
        self._reached: set[int] = set()  # the ids of the parameters that get a gradient
        self._first_lags = lags
        self._lags = device.zeros((len(lags),), np.float64)
        self.take_lags(lags)

    def gradient_of(self, parameter: Any) -> Array:
        """Where the backward pass should put a parameter's gradient. One that is never asked about rests."""
        self._reached.add(id(parameter))
        return self._flat.view(self._gradients, parameter)

    def take_lags(self, lags: Lags) -> bool:
        """Go on with other lags. That works only if they form the same runs, which the result tells."""
        fits = len(lags) == len(self._lags) and self._runs(lags) == self._runs(self._first_lags)
        if fits:
            self._lags[...] = self._device.xp.asarray(np.array([lag or 0 for lag in lags], np.float64))
        return fits

    def plan(self, rate: Schedule, updates: Array, gradient_norm: Array) -> list[Operation]:
        """The step, which also adds 1 to `updates` and sets `gradient_norm`. Call it after lowering the gradient."""
        plan, settings = Builder(), self._settings
        weights, count, lags = View.of(self._flat.flat), View.of(updates), View.of(self._lags)
        gradient: Term = View.of(self._gradients) + settings.l2 * weights if settings.l2 else View.of(self._gradients)
        blocks = gradient.substitute(lambda view: view.reshape(-1, BLOCK))
        squares: Term = plan.sum_to(plan.sum_to(blocks * blocks, (weights.size // BLOCK, 1)).reshape(-1), (1,))
        norm, limit = np.sqrt(squares), settings.max_grad_norm
        clip = View.new((1,))
        runs = self._runs(self._first_lags)
        formulas = {run: step_sizes(settings, rate(count), count + 1 - lags[run.start]) for run in runs}
        sizes = {run: [View.new((1,)) for _ in formulas[run]] for run in runs}
        decay = View.new((1,))
        plan.emit(
            Map.of(
                (count, count + 1),
                (clip, limit / np.maximum(norm, limit) if limit else 1.0),
                (View.of(gradient_norm), norm),
                *(pair for run in runs for pair in zip(sizes[run], formulas[run], strict=True)),
                *([(decay, rate(count) * settings.decay)] if settings.decay else []),
            )
        )
        for run in runs:
            part = functools.partial(self._part, run)
            state = [part(weights), *(part(View.of(array)) for array in self.moments.values())]
            kept = state[0] - decay * self._which_decay(run) * state[0] if settings.decay else state[0]
            new_state = METHODS[settings.name].rule(
                settings, *sizes[run], kept, gradient.substitute(part) * clip, *state[1:]
            )
            plan.emit(Map.of(*zip(state, new_state, strict=True)))
        return plan.operations

    def _part(self, run: range, flat: View) -> View:
        """What belongs to the run's parameters. Each starts a new row of it."""
        return flat[self._edges[run.start] : self._edges[run.stop]].reshape(-1, ALIGNMENT)

    def _which_decay(self, run: range) -> View:
        """A column beside those rows: 1 where weight decay applies, and 0 elsewhere."""
        rows = np.diff(self._edges[run.start : run.stop + 1]) // ALIGNMENT
        flags = np.array([decays(self._parameters[number]) for number in run], np.float32)
        return View.constant(np.repeat(flags, rows)[:, None])

    def _runs(self, lags: Lags) -> list[range]:
        """The numbers of the parameters in each run that learns."""
        pairs = zip(self._parameters, lags, strict=True)
        runs, start = [], 0
        for lag, members in itertools.groupby(lag if id(p) in self._reached else None for p, lag in pairs):
            stop = start + len(list(members))
            if lag is not None:
                runs.append(range(start, stop))
            start = stop
        return runs
