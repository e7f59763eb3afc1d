"""One update: sample, forward passes, loss, backward pass, optimizer. On a GPU all of it is recorded as one graph."""

from typing import Any

from argmax.agents.objective import Assessment, Objective, Outputs
from argmax.agents.settings import AgentConfig
from argmax.engine.arrays import Array, to_numpy
from argmax.engine.base import Engine
from argmax.engine.random_streams import derive_seed
from argmax.engine.schedules import Schedule, ScheduledValue
from argmax.networks.noisy import Noise
from argmax.replay.sampler import Sampler


class Update:
    """Calling it never waits for the device, and takes nothing from the host that changes between calls."""

    def __init__(
        self, engine: Engine, sampler: Sampler, objective: Objective, config: AgentConfig, margin_weight: Schedule
    ) -> None:
        self._engine, self._sampler, self._objective = engine, sampler, objective
        device, batch, settings = engine.device, sampler.batch, config.agent
        self._noises = [
            Noise(link, device, derive_seed(config.seed, "update noise", number))
            for number, link in enumerate((engine.online, engine.target))
        ]
        self._margin_weight = ScheduledValue(device, margin_weight) if settings.margin else None
        self._totals: dict[str, Array] = {}

        now, later, self._fractions = [batch.observations], [batch.next_observations], None
        if config.network.head == "implicit":
            size = len(batch.actions)
            self._fractions = device.zeros((size + len(batch.rewards), config.network.outputs_per_action))
            self._random = device.random_stream(derive_seed(config.seed, "fractions"), self._fractions.size)
            now.append(self._fractions[:size])
            later.append(self._fractions[size:])
        self._training = engine.training(now)
        self._passes = {"next_target": engine.inference(engine.target, later)}
        if settings.double:
            self._passes["next_online"] = engine.inference(engine.online, later)
        if settings.munchausen:
            self._passes["target"] = engine.inference(engine.target, now)
        self._passes["online"] = self._training.forward  # last, because it moves a link's batch statistics

    def __call__(self) -> None:
        engine, batch = self._engine, self._sampler.batch
        self._sampler.draw()
        self._draw_noise()
        outputs = Outputs(
            **dict(zip(self._passes, engine.run_passes([*self._passes.values()]), strict=True)),
            fractions=None if self._fractions is None else self._fractions[: len(batch.actions)],
        )
        result = self._objective(outputs, batch, self._margin_weight.draw() if self._margin_weight else 0.0)
        self._training.backward(result.gradient)
        engine.device.side_by_side([engine.step, lambda: self._take_note(result)])

    def seek(self, updates: int) -> None:
        """Set the random streams and schedules as after that many updates."""
        parts: list[Any] = [self._sampler, *self._noises, self._margin_weight]
        for part in parts if self._fractions is None else [*parts, self._random]:
            if part is not None:
                part.seek(updates)

    def take_totals(self) -> dict[str, float]:
        """Each measure's mean over a batch, summed over the updates since the last call."""
        totals = {name: float(to_numpy(total).mean()) for name, total in self._totals.items()}
        for total in self._totals.values():
            total.fill(0)
        return totals

    def _take_note(self, result: Assessment) -> None:
        self._sampler.prioritize(result.errors)
        for name, values in result.measures.items():
            if name not in self._totals:
                self._totals[name] = self._engine.device.zeros(values.shape)
            self._totals[name] += values

    def _draw_noise(self) -> None:
        for noise in self._noises:
            noise.draw()
        if self._fractions is not None:
            self._fractions[...] = self._random.draw().reshape(self._fractions.shape)
