"""The learner: it stores steps, and does the updates, target syncs and hooks that fall due with them."""

import math
from collections.abc import Sequence

from argmax.agents.algorithms.c51 import UPDATES_BETWEEN_CHECKS, SupportWatch
from argmax.agents.algorithms.dqn import Algorithm
from argmax.agents.cycles import Cycles
from argmax.agents.heads.action_values import ILLEGAL
from argmax.agents.learning.hooks import Hook
from argmax.agents.learning.network_pair import NetworkPair
from argmax.agents.learning.program import UpdateProgram
from argmax.agents.learning.reward_scaler import RewardScaler
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.schedule import UpdateSchedule
from argmax.engine.arrays import State
from argmax.envs.base import Transitions
from argmax.errors import TrainingError
from argmax.replay.replay import Replay


class Learner:
    """Holds the replay and the compiled update.

    Attributes:
        steps: Of the environments, so far.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        hooks: Sequence[Hook],
        networks: NetworkPair,
        replay: Replay,
        actions: int,
        config: AgentConfig,
    ) -> None:
        self.replay = replay
        self.timetable = UpdateSchedule.of(config)
        self.steps = 0
        self.updates = 0
        self.target_syncs = 0
        self._hooks = hooks
        self._hooks_logs: dict[str, float] = {}  # the latest of each, since the metrics were last taken
        self._networks = networks
        self._config = config
        self._done_up_to = 0  # the step up to which all that was due is done
        self._support = SupportWatch(config)
        self._units = RewardScaler(networks, config)
        self._totals: dict[str, float] = {}
        self._measured = 0  # updates in those totals
        with networks.device:
            self.program = UpdateProgram(algorithm, networks, replay.batch, actions, config)
        self._step = networks.engine.compile(self.program, replay.feed, known_as="the update")

    def store(self, transitions: Transitions, first_stream: int = 0) -> None:
        with self._networks.device:  # an update may still be drawing
            self.replay.add(transitions, first_stream, self.steps)

    def advance(self, steps: int) -> None:
        """Count steps, and do in order what falls due with them. Updates wait for the replay's first entry."""
        self.steps += steps
        timetable = self.timetable
        while self._done_up_to < self.steps:
            end = min(self.steps, timetable.next_sync(self._done_up_to))
            if not len(self.replay):
                end = min(end, timetable.next_update(self._done_up_to) - 1)
                if end == self._done_up_to:
                    return
            self.update(timetable.updates_between(self._done_up_to, end))
            self._done_up_to = end
            if timetable.syncs_at(end):
                self._sync_target()

    def pretrain(self, most: int | None = None) -> None:
        """Do the updates on demonstrations alone that are still to come, or at most that many of them."""
        demos, end = self._config.demos, self.timetable.pretrain_updates
        end = end if most is None else min(end, self.updates + most)
        while demos and self.updates < end:
            self.update(min(end - self.updates, self._updates_until(demos.target_sync_updates)))
            if self.updates % demos.target_sync_updates == 0 and not self._config.agent.syncs_in_update:
                self._sync_target()

    def update(self, count: int = 1) -> None:
        """Draw a batch, take one step of the optimizer, and call the hooks that are due; that many times.

        Updates with nothing due between them are one native call, or one launch on a GPU.
        """
        end = self.updates + count
        while self.updates < end:
            with self._networks.device:  # so that another thread never acts between an update and its hooks
                self._update_at_once(min([end - self.updates, *map(self._updates_until, self._intervals())]))
            if self._support.unwarned and self.updates % UPDATES_BETWEEN_CHECKS == 0:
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
        if names and self.replay.batch.masks.size:
            raise TrainingError(
                f"{' and '.join(names)} is as large as the {ILLEGAL:g} that `.legal` gives an illegal action, by step "
                f"{self._done_up_to:,}. Use `.legal` only for a maximum or a softmax, and `.q` for a sum or a mean."
            )

    def take_metrics(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        self.check_finite()
        if not self._measured:
            return {}
        metrics = {name: total / self._measured for name, total in self._totals.items()}
        self._totals, self._measured = {}, 0
        agreement = metrics.pop("expert_agreement", 0.0)
        if metrics.get("demo_share"):
            metrics["expert_agreement"] = agreement / metrics["demo_share"]
        optimizer = self._networks.optimizer
        with self._networks.device:
            if l2 := self._config.optimizer.l2:
                metrics["loss/l2"] = l2 / 2 * sum(float((p.array**2).sum()) for p in optimizer.parameters)
            metrics |= {"grad_norm": float(optimizer.gradient_norm[0]), "lr": float(optimizer.rate(self.updates - 1))}
        cycles = Cycles.of(self._config)
        metrics |= {name: float(at(self.updates - 1)) for name, at in cycles.moving.items()}
        if cycles.last_reset:
            metrics["resets"] = float(cycles.resets_so_far(self.updates))
        loss = sum(value for name, value in metrics.items() if name.startswith("loss/"))
        logs, self._hooks_logs = self._hooks_logs, {}
        return {"loss": loss, **metrics, **logs}

    def get_state(self) -> State:
        """All but `steps`, and the replay's rows and frames."""
        counts = {"step": self._done_up_to, "updates": self.updates, "target_syncs": self.target_syncs}
        return {**counts, **self._units.get_state(), **self.replay.get_state()}

    def set_state(self, state: State, steps: int) -> None:
        """Call once the replay's rows and frames are back."""
        self.steps = steps
        self.updates = state["updates"]
        self.target_syncs = state["target_syncs"]
        self._done_up_to = state["step"]
        self._units.set_state(state)
        self.replay.set_state(state, draws=self.updates)

    def _update_at_once(self, most: int) -> None:
        is_first = not self.updates
        self._units.follow_rewards(self.replay.reward_size)
        self.replay.prepare()
        done = self._step.repeat(1 if is_first else most)
        self.replay.finish()
        self.updates += done
        self._measured += done
        self.target_syncs += done * self._config.agent.syncs_in_update
        if is_first:
            self._networks.device.synchronize()
            self._units.check_observations(self.program.latest_observations())
        for hook in self._hooks:
            self._hooks_logs |= hook.call_if_due(self._networks, self.updates)

    def _intervals(self) -> list[int]:
        """In updates, of the work that the host does between them."""
        return [hook.every_updates for hook in self._hooks] + [UPDATES_BETWEEN_CHECKS] * bool(self._support.unwarned)

    def _updates_until(self, interval: int) -> int:
        return interval - self.updates % interval

    def _take_totals(self) -> None:
        with self._networks.device:
            for name, total in self.program.take_totals().items():
                self._totals[name] = self._totals.get(name, 0.0) + total
        self._support.check(self._totals, self._measured)

    def _sync_target(self) -> None:
        self._networks.sync_target(self._config.agent.target_tau)
        self.target_syncs += 1
