"""`Learner`: stores steps, and does the updates, target syncs and hooks that fall due with them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from argmax.agents.acting.compiled.joined_pass import JoinedPass
from argmax.agents.heads.head import ILLEGAL
from argmax.agents.learning.batch import BatchReader
from argmax.agents.learning.footprint import out_of_memory
from argmax.agents.learning.hooks import Hook
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.learning.objective import Objective
from argmax.agents.learning.program import UpdateProgram
from argmax.agents.learning.scaling.observation_scaler import ObservationScaler
from argmax.agents.learning.scaling.reward_scaler import RewardScaler
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.schedule import NEVER
from argmax.engine.arrays import State, to_numpy
from argmax.engine.borrowing import Borrower
from argmax.envs.base import Transitions
from argmax.errors import NonFiniteValuesError, TrainingError
from argmax.replay.compiled_storing import CompiledStoring
from argmax.replay.replay import Replay


class Monitor:
    """Follows the numbers that the updates log, to warn of them or to add to them. A subclass overrides what it needs.

    Attributes:
        every_updates: The learner calls `check` at least this often. Each call makes it wait for a GPU.
    """

    every_updates = NEVER

    def check(self, totals: Mapping[str, float], updates: int) -> None:
        """Inspect each logged number's sum over the latest `updates` updates, and warn if something is amiss."""

    def adjust_metrics(self, metrics: dict[str, float], updates: int) -> None:
        """Change the metrics that are about to be logged, in place. `updates` is the number of updates so far."""


class LearnerParts(NamedTuple):
    """All that a learner is made from."""

    objective: Objective
    networks: NetworkPair
    replay: Replay
    reader: BatchReader
    hooks: Sequence[Hook]
    monitors: Sequence[Monitor]
    config: AgentConfig


class Learner:
    """Holds the replay and the compiled update, and runs the update as the schedule says.

    Attributes:
        steps: How many steps the environments have taken so far.
    """

    def __init__(self, parts: LearnerParts) -> None:
        self.replay = parts.replay
        self.schedule = parts.config.schedule
        self.steps = 0
        self.updates = 0
        self.target_syncs = 0
        self._hooks = parts.hooks
        self._monitors = parts.monitors
        self._networks = parts.networks
        self._config = parts.config
        self._syncs_in_update = parts.config.agent.syncs_in_update
        self._reward_scaler = RewardScaler(parts.networks, parts.replay, parts.config)
        self._observation_scaler = ObservationScaler(parts.networks, parts.replay, parts.config)
        self._done_up_to = 0  # every update and sync that was due up to this step is done
        self._hooks_logs: dict[str, float] = {}  # the hooks' latest numbers since the metrics were last taken
        self._totals: dict[str, float] = {}  # each logged number's sum since the metrics were last taken
        self._only_logged = {name for name in parts.objective.found_logs if not name.startswith("loss/")}
        self._updates_in_totals = 0  # how many updates the totals cover
        with self._networks.device:
            self.program = UpdateProgram(parts.objective, parts.networks, parts.reader, parts.config)
        self.compiled_update = self._networks.engine.compile(self.program, self.replay.feed, known_as="the update")

    def store(self, transitions: Transitions, first_stream: int = 0) -> None:
        """Put one step of each environment in the replay. The environments' numbers start at `first_stream`."""
        with self._networks.device:  # an update may still be sampling
            self.replay.add(transitions, first_stream, self.steps)

    def after_storing(
        self, storing: CompiledStoring, next_pass: Callable[[], JoinedPass]
    ) -> list[Borrower | JoinedPass] | None:
        """The compiled form of what `store` does besides adding to the replay, which `storing` does.

        `next_pass` makes a forward pass of the steps' next observations. With None, `store` and `advance` are called
        for each step, as they are for a subclass that overrides either of them and not this.
        """
        return [] if (type(self).store, type(self).advance) == (Learner.store, Learner.advance) else None

    def room(self) -> int:
        """How many more steps may be stored before `make_room` must be called."""
        return NEVER

    def make_room(self) -> None:
        """Learn from the stored steps that are about to be overwritten, where that is how this learner learns."""

    def advance(self, steps: int) -> None:
        """Count environment steps, and run the updates and target syncs that fall due with them, in order.

        Updates wait until the replay has its first entry.
        """
        self.steps += steps
        schedule = self.schedule
        while self._done_up_to < self.steps:
            end = min(self.steps, schedule.next_sync(self._done_up_to))
            if not len(self.replay):
                end = min(end, schedule.next_update(self._done_up_to) - 1)
                if end == self._done_up_to:
                    return
            self.update(schedule.updates_between(self._done_up_to, end))
            self._done_up_to = end
            if schedule.syncs_at(end):
                self._sync_target()

    def updates_between(self, done: int, end: int) -> int:
        """How many updates `advance` makes from the step `done` to the step `end`. A routine may call this."""
        return self.schedule.updates_between(done, end)

    def quiet_until(self, has_plan: bool) -> int:
        """The last step up to which `advance` would only count, and run the compiled update if the caller `has_plan`.

        That holds while the rewards' size stays within `quiet_reward_sizes`. A caller that runs those updates itself
        calls `count` in the place of `advance`.
        """
        schedule = self.schedule
        if self._done_up_to != self.steps:
            return -1
        updates = 0
        if has_plan and self.updates not in (0, schedule.pretrain_updates) and len(self.replay):
            intervals = [hook.every_updates for hook in self._hooks] + [one.every_updates for one in self._monitors]
            updates = min([self.compiled_update.calls_left, *(self._updates_until(every) - 1 for every in intervals)])
        first_with_python = schedule.next_update(self.steps) + updates // schedule.burst * schedule.every
        return min(schedule.next_sync(self.steps), first_with_python) - 1

    def quiet_reward_sizes(self) -> tuple[float, float]:
        """Two sizes of the stored rewards, between which their scale needs no attention before an update."""
        return self._reward_scaler.quiet_sizes()

    def count(self, steps: int, updates: int) -> None:
        """Count environment steps within `quiet_until`, and their updates, which the caller has run."""
        self.steps += steps
        self._done_up_to = self.steps
        if updates:
            self.compiled_update.count_calls(updates)
            self._count_updates(updates)

    def pretrain(self, most: int = NEVER) -> None:
        """Run the remaining pretraining updates, which come before the first step, but no more than `most` of them."""
        sync_every = self.schedule.pretrain_sync_every
        end = min(self.schedule.pretrain_updates, self.updates + most)
        while self.updates < end:
            self.update(min(end - self.updates, self._updates_until(sync_every)))
            if self.updates % sync_every == 0:
                self._sync_target()

    def update(self, count: int = 1) -> None:
        """Run `count` updates. Each samples a batch, takes one step of the optimizer, and calls any hooks that are due.

        Updates with nothing due between them are one native call, or launches of one graph on a GPU.
        """
        end = self.updates + count
        while self.updates < end:
            most = end - self.updates
            for hook in self._hooks:
                most = min(most, self._updates_until(hook.every_updates))
            for monitor in self._monitors:
                most = min(most, self._updates_until(monitor.every_updates))
            with self._networks.device:  # so that another thread never acts between an update and its hooks
                self._update_at_once(most)
            for monitor in self._monitors:
                if self.updates % monitor.every_updates == 0:
                    self._take_totals()

    def check_finite(self) -> None:
        """Raise an error if a loss is not finite, or includes an illegal action's value. This waits for the device."""
        self._take_totals()
        totals = {name: total for name, total in self._totals.items() if name not in self._only_logged}
        if names := [name for name, total in totals.items() if not math.isfinite(total)]:
            raise NonFiniteValuesError(
                f"{' and '.join(names)} is no longer a finite number, by step {self._done_up_to:,} (update "
                f"{self.updates:,}). Lower optimizer.lr, set optimizer.max_grad_norm, or scale the task with "
                "network.normalize and agent.reward_scale."
            )
        names = [name for name, total in totals.items() if abs(total) > -ILLEGAL * 1e-10]
        if names and self.replay.has_masks:
            raise TrainingError(
                f"{' and '.join(names)} is as large as the {ILLEGAL:g} that `.legal` gives an illegal action, by step "
                f"{self._done_up_to:,}. Use `.legal` only for a maximum or a softmax, and `.q` for a sum or a mean."
            )

    def take_metrics(self) -> dict[str, float]:
        """Each loss's mean over the updates since the last call, with the gradient's norm and the learning rate.

        It is empty if there have been no updates since then. A loss that is not finite raises `TrainingError`.
        """
        self.check_finite()
        if not self._updates_in_totals:
            return {}
        metrics = {name: total / self._updates_in_totals for name, total in self._totals.items()}
        hooks_logs = self._hooks_logs
        self._totals = {}
        self._updates_in_totals = 0
        self._hooks_logs = {}
        optimizer = self._networks.optimizer
        with self._networks.device:
            if l2 := self._config.optimizer.l2:
                metrics["loss/l2"] = l2 / 2 * sum(float((p.array**2).sum()) for p in optimizer.parameters)
            metrics["grad_norm"] = float(optimizer.gradient_norm[0])
            metrics["lr"] = float(optimizer.rate(self.updates - 1))
        for monitor in self._monitors:
            monitor.adjust_metrics(metrics, self.updates)
        loss = sum(value for name, value in metrics.items() if name.startswith("loss/"))
        return {"loss": loss, **metrics, **hooks_logs}

    def get_state(self) -> State:
        """All that a checkpoint needs of the learner, but for `steps` and the transitions stored in the replay."""
        counts = {"step": self._done_up_to, "updates": self.updates, "target_syncs": self.target_syncs}
        return {**counts, **self._reward_scaler.get_state(), **self.replay.get_state()}

    def set_state(self, state: State, steps: int) -> None:
        """Restore the learner from a checkpoint's state. The replay must have its transitions back already."""
        self.steps = steps
        self.updates = state["updates"]
        self.target_syncs = state["target_syncs"]
        self._done_up_to = state["step"]
        self._reward_scaler.set_state(state)
        self.replay.set_state(state, batches=self.updates)

    def _update_at_once(self, most: int) -> None:
        """Run up to `most` updates in one call of the engine, and then the hooks that are due. The first runs alone."""
        is_first = not self.updates
        self._reward_scaler.follow_rewards(self.updates)
        if is_first or self.updates == self.schedule.pretrain_updates:
            self._observation_scaler.meet_new_data(after_pretraining=not is_first)
        self.replay.prepare()
        try:
            done = self.compiled_update.repeat(1 if is_first else most)
        except MemoryError as error:
            if self._networks.device.has_graphs:  # a GPU explains its own lack of memory
                raise
            raise out_of_memory(self._config) from error
        self.replay.finish()
        self._count_updates(done)
        if is_first:
            self._networks.device.synchronize()
            self._observation_scaler.check_size(to_numpy(self.program.latest_batch().observations.array))
        for hook in self._hooks:
            self._hooks_logs |= hook.call_if_due(self._networks, self.updates, self.program.latest_batch)

    def _count_updates(self, count: int) -> None:
        self.updates += count
        self._updates_in_totals += count
        if self._syncs_in_update:
            self.target_syncs += count

    def _updates_until(self, interval: int) -> int:
        return interval - self.updates % interval

    def _take_totals(self) -> None:
        """Fetch the logged numbers from the device, add them to the totals, and show those to the monitors."""
        with self._networks.device:
            for name, total in self.program.take_totals().items():
                self._totals[name] = self._totals.get(name, 0.0) + total
        for monitor in self._monitors:
            monitor.check(self._totals, self._updates_in_totals)

    def _sync_target(self) -> None:
        self._networks.sync_target(self._config.agent.target_tau)
        self.target_syncs += 1
