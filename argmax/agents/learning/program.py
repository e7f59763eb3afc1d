"""An update as a program for the engine: its inputs, its random numbers and its running totals."""

import contextlib
from collections.abc import Iterator, Mapping

from argmax.agents.learning.batch import Batch, BatchReader
from argmax.agents.learning.custom_td_loss import CustomTdLoss
from argmax.agents.learning.nets import Nets
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.learning.objective import LossOutput, Objective
from argmax.agents.settings.config import AgentConfig
from argmax.engine.arrays import to_numpy
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.functions import SeededDropout, write
from argmax.engine.programs import Program
from argmax.engine.random_streams import derive_seed
from argmax.errors import ArgmaxError
from argmax.networks.layers.noisy import draw_noise

LONG_RUN = 100_000  # the engine tries the update with counts of updates up to this
TOTAL = "total of "  # before the name of the input that sums a logged number, which a column may share


class UpdateProgram(Program):
    """One update as a program for the engine: an objective's loss on the batch that a replay has just sampled.

    Every random number in it follows from the count of updates.
    """

    def __init__(self, objective: Objective, networks: NetworkPair, reader: BatchReader, config: AgentConfig) -> None:
        self._objective = objective
        self._networks = networks
        self._reader = reader
        self._config = config
        self._totals = {name: networks.device.zeros((len(reader.inputs["actions"]),)) for name in objective.logged}
        totals = {TOTAL + name: total for name, total in self._totals.items()}
        guards = [networks.acting_guard, networks.learning_guard]
        custom_td_loss = objective.td_loss if isinstance(objective.td_loss, CustomTdLoss) else None
        super().__init__(
            function=self._update,
            inputs={**reader.inputs, **totals, "count": networks.optimizer.updates},
            guards=[*guards, custom_td_loss.guard] if custom_td_loss else guards,
            optimizer=networks.optimizer,
            limits=reader.limits | {"count": LONG_RUN},
            examples=reader.examples(networks.online),
            opaque=custom_td_loss.opaque if custom_td_loss else (),
            keeps_statistics=networks.learning_guard,
        )

    @contextlib.contextmanager
    def nets_and_batch(self, count: Variable, inputs: Mapping[str, Variable]) -> Iterator[tuple[Nets, Batch]]:
        """Yield the `(nets, batch)` that targets and losses take, with new NoisyNet noise and seeded dropout.

        `count` is the number of updates so far, which seeds the random numbers. `inputs` has a variable for each of the
        replay's batch arrays, by name.
        """
        seed = self._config.seed
        for number, link in enumerate(self._networks.both):
            draw_noise(link, derive_seed(seed, "update noise", number), count)
        batch = self._batch(inputs)
        with SeededDropout(derive_seed(seed, "dropout"), count):
            yield Nets(self._networks, batch, count, self._config.schedule, seed), batch

    def compute_loss(self, count: Variable, **inputs: Variable) -> LossOutput:
        """Compute the objective from variables for the program's inputs, after any normalizer has merged the batch.

        `count` is the number of updates so far, which seeds the random numbers.
        """
        with self.nets_and_batch(count, inputs) as (nets, batch):
            self._networks.update_normalizers(batch.observations)
            return self._objective.compute_loss(nets, batch)

    def latest_batch(self) -> Batch:
        """A copy of the last batch, as it was sampled: with no augmentation and no bonus."""
        arrays = self._reader.inputs
        return self._batch({name: chainer.Variable(arrays[name].copy(), requires_grad=False) for name in arrays})

    def take_totals(self) -> dict[str, float]:
        """Each logged number's batch mean, summed over the updates since the last call. This waits for the device."""
        totals = {name: float(to_numpy(total).mean()) for name, total in self._totals.items()}
        for total in self._totals.values():
            total.fill(0)
        return totals

    def _batch(self, inputs: Mapping[str, Variable]) -> Batch:
        return self._objective.make_batch(self._reader.read(inputs, self._networks.reward_factor()))

    def _update(self, **inputs: Variable) -> dict[str, Variable]:
        if self._config.agent.syncs_in_update:
            self._networks.sync_within_update(self._config.agent.target_tau)
        result = self.compute_loss(**inputs)
        if changed := sorted(result.logs.keys() ^ self._totals.keys()):
            raise ArgmaxError(f"'{changed[0]}' is logged in only some updates. Give nets.log the same names in each.")
        for name, total in self._totals.items():
            write(total, inputs[TOTAL + name] + F.cast(result.logs[name], total.dtype))
        if self._config.replay.prioritized:
            return {"loss": result.loss, "errors": result.errors}
        return {"loss": result.loss}
