"""The built-in tracker for Weights & Biases."""

import os
import secrets
import sys
from pathlib import Path
from typing import Any

from argmax.config.public import public_run_name
from argmax.errors import ArgmaxError
from argmax.importing import require_extra
from argmax.plugs import slots
from argmax.settings.base import Settings
from argmax.settings.validation import validate
from argmax.training.logs.log_files import BEFORE_THE_LOG, PRETRAINING_PREFIX, LogPosition, is_pretraining_line
from argmax.training.logs.tracking import ConfirmingTracker, Status

SECONDS_TO_UPLOAD = 60.0  # with no limit, an outage would keep the process from ever exiting
_LOCAL_MODES = ("offline", "dryrun", "disabled")


class WandbSettings(Settings):
    """The `kwargs` that the tracker `wandb` takes, which are passed to `wandb.init`."""

    project: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] | None = None


class Wandb(ConfirmingTracker):
    """Sends a run's config and metrics to Weights & Biases. What its `kwargs` leave open comes from W&B's variables.

    W&B's own step counter may never fall, so it counts the updates of pretraining and then the steps.
    """

    def __init__(self, kwargs: dict[str, Any]) -> None:
        self._settings = validate(WandbSettings, kwargs, lambda _: f"{slots.TRACKERS.key}: the kwargs of wandb: ")
        self._wandb = require_extra("wandb", "wandb", "The tracker wandb")
        self._new_id = os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)  # the same in every try at starting
        self._run: Any = None
        self._pretrain_updates = 0
        self._received: LogPosition | None = None
        self._queued = -1  # the value of W&B's step counter at the last line that was queued

    def start(self, folder: Path, config: dict[str, Any], run_id: str | None) -> str:
        """Resume the W&B run `run_id`, or begin one, and ask the server how far it is. Returns the run's id."""
        self._pretrain_updates = (config["demos"] or {}).get("pretrain_updates", 0)
        self._run = self._run or self._open_run(folder, run_id)
        self._run.config.update(config, allow_val_change=True)
        if self._pretrain_updates:
            self._run.define_metric("*", step_metric="step")
            self._run.define_metric(f"{PRETRAINING_PREFIX}*", step_metric=f"{PRETRAINING_PREFIX}updates")
        if self._run.settings.mode in _LOCAL_MODES:
            self._received = BEFORE_THE_LOG if self._run.disabled else None
        else:
            # If this answer lags, W&B's client drops the lines that the server turns out to have.
            last = self._wandb.Api().run(self._run.path).lastHistoryStep if self._run.resumed else -1
            self._received = self._position_at(last)
        return (run_id or self._new_id) if self._run.disabled else str(self._run.id)

    def last_received(self) -> LogPosition | None:
        """The last line that the server had at the start, since `log` only queues. None in offline mode."""
        return self._received

    def log(self, step: int, values: dict[str, float]) -> None:
        """Queue one line of metrics for W&B, unless it is in the queue already."""
        is_pretraining = is_pretraining_line(values)
        axis = f"{PRETRAINING_PREFIX}updates" if is_pretraining else "step"
        count = step if is_pretraining else self._pretrain_updates + step
        if count > self._queued:
            self._run.log({**values, axis: step}, step=count, commit=True)
            self._queued = count

    def finish(self, status: Status) -> None:
        """End the tracked run, and wait a limited time for the queued lines to be uploaded."""
        try:
            self._run.finish(exit_code=int(status != "finished"))
        except TimeoutError as error:
            raise ArgmaxError("W&B has not taken the whole log. Resuming the run sends what it lacks.") from error

    def _open_run(self, folder: Path, run_id: str | None) -> Any:
        wandb = self._wandb
        needs_login = wandb.run is None and wandb.setup().settings.mode not in _LOCAL_MODES
        if needs_login and not wandb.login(prompt=False, verify=False):  # `init` would ask for a key at the terminal
            raise ArgmaxError(
                "nobody is logged in to W&B. Run `wandb login`, or set WANDB_API_KEY or WANDB_MODE=offline."
            )
        # Each of these is W&B's variable, its setting, and the value to use if the variable is not set.
        defaults = [
            ("WANDB_NAME", "run_name", public_run_name(folder)),
            ("WANDB_DIR", "root_dir", str(folder.absolute())),
            ("WANDB_RESUME", "resume", "allow"),
            ("WANDB_CONSOLE", "console", "off"),  # or else W&B takes over the terminal
            ("WANDB_QUIET", "quiet", True),
            ("WANDB_LOGIN_TIMEOUT", "login_timeout", 1),
            ("WANDB_FINISH_TIMEOUT", "finish_timeout", SECONDS_TO_UPLOAD),
            # W&B would upload the machine's name, the program's path, the command line and the user's name.
            ("WANDB_HOST", "host", ""),
            ("WANDB_PROGRAM", "program", Path(sys.argv[0]).name),
            ("WANDB_X_DISABLE_META", "x_disable_meta", True),
            ("WANDB_X_DISABLE_STATS", "x_disable_stats", True),  # each sample of the machine's load holds its name
        ]
        settings = {setting: value for variable, setting, value in defaults if not os.environ.get(variable)}
        return wandb.init(
            **self._settings.model_dump(),
            id=run_id or self._new_id,
            resume="allow" if run_id else None,
            reinit="create_new",  # beside any run that the caller's own program has open
            settings=wandb.Settings(**settings, finish_timeout_raises=True),
        )

    def _position_at(self, count: int) -> LogPosition:
        """The position in the log that a value of W&B's step counter stands for."""
        if count < 0:
            return BEFORE_THE_LOG
        return (0, count) if count <= self._pretrain_updates else (count - self._pretrain_updates, 0)
