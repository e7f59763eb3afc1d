"""`Learner`: stores steps, and does the updates, target syncs and hooks that fall due with them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from argmax.agents.heads.head import ILLEGAL
from argmax.agents.learning.batch import BatchReader
from argmax.agents.learning.hooks import Hook
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.learning.objective import Objective
from argmax.agents.learning.program import UpdateProgram
from argmax.agents.learning.reward_scaler import RewardScaler
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.schedule import NEVER
from argmax.engine.arrays import State
from argmax.envs.base import Transitions
from argmax.errors import TrainingError
from argmax.replay.replay import Replay


class Monitor:
    """Follows the numbers that the updates log, to warn of them or to add to them. Every member is optional.

    Attributes:
        every_updates: The learner fetches the numbers for `check` at least this often. That makes it wait for a GPU.
    """

    every_updates = NEVER

    def check(self, totals: Mapping[str, float], updates: int) -> None:
        """Look at each logged number, summed over that many of the latest updates."""

    def adjust_metrics(self, metrics: dict[str, float], updates: int) -> None:
        """Change a line of metrics in place. `updates` is how many there have been."""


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
        steps: How many the environments have taken so far.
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
        self._reward_scaler = RewardScaler(parts.networks, parts.config)
        self._done_up_to = 0  # the step up to which all that was due is done
        self._hooks_logs: dict[str, float] = {}  # the latest of each, since the metrics were last taken
        self._totals: dict[str, float] = {}
        self._measured = 0  # updates in those totals
        with self._networks.device:
            self.program = UpdateProgram(parts.objective, parts.networks, parts.reader, parts.config)
        self.compiled_update = self._networks.engine.compile(self.program, self.replay.feed, known_as="the update")

    def store(self, transitions: Transitions, first_stream: int = 0) -> None:
        """Put one step of each environment in the replay. The environments' numbers start at `first_stream`."""
        with self._networks.device:  # an update may still be sampling
            self.replay.add(transitions, first_stream, self.steps)

    def advance(self, steps: int) -> None:
        """Count steps, and do in order what falls due with them. Updates wait for the replay's first entry."""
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

    def pretrain(self, most: int = NEVER) -> None:
        """Do the updates that come before the first step and are still to do, or at most that many of them."""
        sync_every = self.schedule.pretrain_sync_every
        end = min(self.schedule.pretrain_updates, self.updates + most)
        while self.updates < end:
            self.update(min(end - self.updates, self._updates_until(sync_every)))
            if self.updates % sync_every == 0:
                self._sync_target()

    def update(self, count: int = 1) -> None:
        """Sample a batch, take one step of the optimizer, and call the hooks that are due; that many times.

        Updates with nothing due between them are one native call, or one launch on a GPU.
        """
        end = self.updates + count
        while self.updates < end:
            most = end - self.updates
            for pause in (*self._hooks, *self._monitors):
                most = min(most, self._updates_until(pause.every_updates))
            with self._networks.device:  # so that another thread never acts between an update and its hooks
                self._update_at_once(most)
            for monitor in self._monitors:
                if self.updates % monitor.every_updates == 0:
                    self._take_totals()

    def check_finite(self) -> None:
        """Raise an error if a loss has stopped being a number. It waits for the device."""
        self._take_totals()
        if names := [name for name, total in self._totals.items() if not math.isfinite(total)]:
            raise TrainingError(
                f"{' and '.join(names)} is no longer a finite number, by step {self._done_up_to:,} (update "
                f"{self.updates:,}). Lower optimizer.lr, set optimizer.max_grad_norm, or scale the task with "
                "network.normalize and agent.reward_scale."
            )
        names = [name for name, total in self._totals.items() if abs(total) > -ILLEGAL * 1e-10]
        if names and self.replay.has_masks:
            raise TrainingError(
                f"{' and '.join(names)} is as large as the {ILLEGAL:g} that `.legal` gives an illegal action, by step "
                f"{self._done_up_to:,}. Use `.legal` only for a maximum or a softmax, and `.q` for a sum or a mean."
            )

    def take_metrics(self) -> dict[str, float]:
        """The mean of each loss over the updates since the last call, with the gradient's norm and the learning rate."""
        self.check_finite()
        if not self._measured:
            return {}
        metrics = {name: total / self._measured for name, total in self._totals.items()}
        hooks_logs = self._hooks_logs
        self._totals = {}
        self._measured = 0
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
        """All that a checkpoint needs of the learner, but for `steps` and the replay's rows and frames."""
        counts = {"step": self._done_up_to, "updates": self.updates, "target_syncs": self.target_syncs}
        return {**counts, **self._reward_scaler.get_state(), **self.replay.get_state()}

    def set_state(self, state: State, steps: int) -> None:
        """Go on from a checkpoint's state. The replay must have its rows and frames back already."""
        self.steps = steps
        self.updates = state["updates"]
        self.target_syncs = state["target_syncs"]
        self._done_up_to = state["step"]
        self._reward_scaler.set_state(state)
        self.replay.set_state(state, batches=self.updates)

    def _update_at_once(self, most: int) -> None:
        is_first = not self.updates
        self._reward_scaler.follow_rewards(self.replay.reward_size)
        self.replay.prepare()
        done = self.compiled_update.repeat(1 if is_first else most)
        self.replay.finish()
        self.updates += done
        self._measured += done
        if self._syncs_in_update:
            self.target_syncs += done
        if is_first:
            self._networks.device.synchronize()
            self._reward_scaler.check_observations(self.program.latest_observations())
        for hook in self._hooks:
            self._hooks_logs |= hook.call_if_due(self._networks, self.updates)

    def _updates_until(self, interval: int) -> int:
        return interval - self.updates % interval

    def _take_totals(self) -> None:
        with self._networks.device:
            for name, total in self.program.take_totals().items():
                self._totals[name] = self._totals.get(name, 0.0) + total
        for monitor in self._monitors:
            monitor.check(self._totals, self._measured)

    def _sync_target(self) -> None:
        self._networks.sync_target(self._config.agent.target_tau)
        self.target_syncs += 1
