"""An algorithm's update as a program for the engine: its inputs, its random numbers and its running totals."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np

from argmax.agents.algorithms.dqn import Algorithm, LossOutput
from argmax.agents.learning.batch import Batch, batch_of, inputs_of
from argmax.agents.learning.custom_td_loss import CustomTdLoss
from argmax.agents.learning.nets import Nets
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.schedule import UpdateSchedule
from argmax.engine.arrays import to_numpy
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.functions import SeededDropout, write
from argmax.engine.programs import Program
from argmax.engine.random_streams import derive_seed
from argmax.networks.layers.noisy import draw_noise
from argmax.replay.sampling.sampler import BatchArrays

LONG_RUN = 100_000  # updates: the range of counts on which the engine tries the function


class UpdateProgram(Program):
    """Each call assesses the batch that `arrays` hold. Every random number follows from the count of updates."""

    def __init__(
        self, algorithm: Algorithm, networks: NetworkPair, arrays: BatchArrays, actions: int, config: AgentConfig
    ) -> None:
        self._algorithm = algorithm
        self._networks = networks
        self._config = config
        self._totals = {name: networks.device.zeros(arrays.actions.shape) for name in algorithm.logged}
        own_td_loss = algorithm.td_loss if isinstance(algorithm.td_loss, CustomTdLoss) else None
        longest = max(config.agent.horizons)
        limits = {"actions": actions, "is_demo": 2, "rows": len(arrays.rows), "count": LONG_RUN, "restarts": 2}
        limits |= {"earlier": config.agent.burn_in + 1, "later": config.agent.sequence_length + longest}
        limits |= {"horizon": longest + 1, "future_actions": actions, "future_is_real": 2}
        super().__init__(
            function=self._update,
            inputs={**inputs_of(arrays, networks), **self._totals, "count": networks.optimizer.updates},
            guards=[networks.acting_guard, networks.learning_guard, *([own_td_loss.watch] if own_td_loss else [])],
            learn=networks.optimizer,
            limits=limits,
            opaque=own_td_loss.opaque if own_td_loss else (),
        )

    @contextlib.contextmanager
    def situation(self, count: Variable, inputs: Mapping[str, Variable]) -> Iterator[tuple[Nets, Batch]]:
        """Gives what targets and losses take, with the networks' noise drawn and dropout seeded."""
        networks, seed = self._networks, self._config.seed
        for number, link in enumerate(networks.both):
            draw_noise(link, derive_seed(seed, "update noise", number), count)
        batch = batch_of({name: x for name, x in inputs.items() if name not in self._totals}, networks, self._config)
        with SeededDropout(derive_seed(seed, "dropout"), count):
            yield Nets(networks, batch, count, UpdateSchedule.of(self._config), seed), batch

    def compute_loss(self, count: Variable, **inputs: Variable) -> LossOutput:
        with self.situation(count, inputs) as (nets, batch):
            self._networks.normalize_by(batch.observations)
            return self._algorithm.compute_loss(nets, batch)

    def latest_observations(self) -> np.ndarray:
        """Those of the last batch, as the networks took them."""
        inputs = {name: chainer.Variable(x) for name, x in self.inputs.items() if name not in (*self._totals, "count")}
        return to_numpy(batch_of(inputs, self._networks, self._config).observations.array)

    def take_totals(self) -> dict[str, float]:
        """Each log's mean over a batch, summed over the updates since the last call. It waits for the device."""
        totals = {name: float(to_numpy(total).mean()) for name, total in self._totals.items()}
        for total in self._totals.values():
            total.fill(0)
        return totals

    def _update(self, **inputs: Variable) -> dict[str, Variable]:
        if self._config.agent.syncs_in_update:
            self._networks.sync_within_update(self._config.agent.target_tau)
        assessment = self.compute_loss(**inputs)
        for name, total in self._totals.items():
            write(total, inputs[name] + F.cast(assessment.logs[name], total.dtype))
        if self._config.replay.prioritized:
            return {"loss": assessment.loss, "errors": assessment.errors}
        return {"loss": assessment.loss}
