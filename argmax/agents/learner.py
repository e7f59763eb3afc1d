"""Learning: the replay, and the updates and target syncs that fall due."""

import math
from collections.abc import Callable

from argmax.agents.graph_check import record_checked
from argmax.agents.model import Model
from argmax.agents.objective import Objective
from argmax.agents.settings import AgentConfig
from argmax.agents.timetable import Timetable
from argmax.agents.update import Update
from argmax.engine.arrays import State
from argmax.engine.base import Engine
from argmax.engine.plan.trace import NotCompilableError
from argmax.errors import TrainingError
from argmax.replay.sampler import Sampler


class Learner:
    def __init__(
        self, model: Model, sampler: Sampler, objective: Objective, config: AgentConfig, timetable: Timetable
    ) -> None:
        self.sampler, self.updates, self.target_syncs = sampler, 0, 0
        self._model, self._objective, self._config, self._timetable = model, objective, config, timetable
        self._step = 0  # all that was due up to here is done
        self._target_is_stale = True
        self._engine: Engine | None = None  # that `_update` was made for
        self._totals: dict[str, float] = {}
        self._measured = 0  # updates in those totals

    def pretrain(self, most: int) -> None:
        demos = self._config.demos
        for _ in range(min(most, self._timetable.pretrain_updates - self.updates)):
            self.update()
            if demos and self.updates % demos.target_sync_updates == 0:
                self._sync_target()

    def catch_up(self, step: int) -> None:
        """Do what is due up to `step`, in order. Updates wait for the replay's first entry."""
        while self._step < step:
            due = self._timetable.updates_at(self._step + 1)
            if due and not len(self.sampler.storage):
                return
            for _ in range(due):
                self.update()
            self._step += 1
            if self._timetable.syncs_at(self._step):
                self._sync_target()

    def update(self) -> None:
        with self._model.device:
            if self._engine is not self._model.engine:
                self._build()
            self.sampler.prepare()
            self._run()
            self.sampler.finish()
        self.updates += 1
        self._measured += 1
        self._target_is_stale = True

    def notice_changes(self) -> None:
        """A user may have written to the weights."""
        self._target_is_stale = True

    def check_finite(self) -> None:
        """Waits for the device."""
        with self._model.device:
            self._collect_totals()
        if names := [name for name, total in self._totals.items() if not math.isfinite(total)]:
            raise TrainingError(
                f"{names[0]} is no longer a finite number, by step {self._step:,} (update {self.updates:,}). "
                "Lower optimizer.lr, set optimizer.max_grad_norm, or scale the observations and rewards."
            )

    def take_metrics(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        self.check_finite()
        if not self._measured:
            return {}
        metrics = {name: total / self._measured for name, total in self._totals.items()}
        self._totals, self._measured, engine = {}, 0, self._model.engine
        agreement = metrics.pop("expert_agreement", 0.0)
        if metrics.get("demo_share"):
            metrics["expert_agreement"] = agreement / metrics["demo_share"]
        with self._model.device:
            if l2 := self._config.optimizer.l2:
                metrics["loss/l2"] = l2 / 2 * sum(float((p.array**2).sum()) for p in engine.online.params(False))
            metrics |= {"grad_norm": engine.gradient_norm(), "lr": float(engine.rate(self.updates - 1))}
        return {"loss": sum(value for name, value in metrics.items() if name.startswith("loss/")), **metrics}

    def get_state(self) -> State:
        counts = {"step": self._step, "updates": self.updates, "target_syncs": self.target_syncs}
        return {**counts, "ring": self.sampler.storage.own.get_state(), "sampler": self.sampler.get_state()}

    def set_state(self, state: State) -> None:
        """Call once the replay's rows and frames are back."""
        self._step, self.updates, self.target_syncs = state["step"], state["updates"], state["target_syncs"]
        self.sampler.storage.own.set_state(state["ring"])
        self.sampler.set_state(state["sampler"])
        self._engine, self._target_is_stale = None, True

    def _sync_target(self) -> None:
        tau = self._config.agent.target_tau
        if self._target_is_stale:
            with self._model.device:
                self._model.engine.sync_target(tau)
        self._target_is_stale = tau < 1
        self.target_syncs += 1

    def _collect_totals(self) -> None:
        for name, total in (self._update.take_totals() if self._engine else {}).items():
            self._totals[name] = self._totals.get(name, 0.0) + total

    def _make_update(self, engine: Engine) -> Update:
        margin = self._config.agent.margin
        weight = self._timetable.linear(margin.weight, margin.weight_end, margin.decay_steps) if margin else float
        update = Update(engine, self.sampler, self._objective, self._config, weight)
        update.seek(self.updates)
        return update

    def _build(self) -> None:
        self._collect_totals()
        engine = self._model.engine
        self._update = self._make_update(engine)
        self._run: Callable[[], None] = self._update
        if engine.device.has_graphs and engine.name == "compiled":
            try:
                self._run = record_checked(engine, self.sampler, self._update, self._make_update, self.updates)
            except NotCompilableError as reason:
                self._model.fall_back(str(reason))
                self._build()
                return
        self._engine = engine
