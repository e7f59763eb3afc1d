"""The log's files and TensorBoard's across kills and resumes, and what a resume reads of them."""

import json
import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

import argmax
from argmax.training.logs import log_files
from tests import toys
from tests.training.test_trackers import DEMOS, RecordingTracker, calls, crash_and_resume, crash_at


def steps_shown(tag):
    """The steps in the event files, even those that TensorBoard is told to forget."""
    events = event_accumulator.EventAccumulator("run/tensorboard", purge_orphaned_data=False).Reload()
    return [event.step for event in events.Scalars(tag)]


def test_tensorboard_has_each_step_once_after_a_kill():
    crash_and_resume(**DEMOS | {"demos.pretrain_updates": 300})
    assert steps_shown("epsilon") == [*range(50, 601, 50)]
    events = event_accumulator.EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in events.Scalars("pretraining/loss")] == [*range(50, 301, 50)]
    assert len(events.Tensors("config/text_summary")) == 1


def test_a_running_tensorboard_forgets_the_steps_that_are_taken_again():
    settings = {"steps": 400, "checkpoint.every": 200, "log.every": 50}
    with pytest.raises(RuntimeError, match="killed"):
        argmax.train(toys.SMALL, settings, "run", callbacks=lambda *line: crash_at(*line, 350), progress=False)
    events = plugin_event_accumulator.EventAccumulator("run/tensorboard").Reload()
    argmax.resume("run", progress=False)
    assert [event.step for event in events.Reload().Tensors("epsilon")] == [*range(50, 401, 50)]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_events_that_are_lost_are_written_again(damage):
    toys.train(steps=200)
    damage(*Path("run/tensorboard").glob("*.scalars"))
    toys.train()
    assert steps_shown("epsilon") == [100, 200, 300]


def test_a_released_runs_events_are_replaced_by_its_log():
    from tensorboardX import SummaryWriter

    shutil.copytree(Path(__file__).parent.parent / "fixtures/format-2/run", "run")
    steps = json.loads(Path("run/summary.json").read_text())["steps"]
    with SummaryWriter("run/tensorboard") as released:
        released.add_scalar("epsilon", 0.5, steps + 7)  # from after the checkpoint
    run = argmax.resume("run", {"steps": steps + 20}, progress=False)
    assert steps_shown("epsilon") == [row["step"] for row in run.metrics if "epsilon" in row]


def test_tensorboard_keeps_names_as_they_are():
    class Costs(toys.Counter):
        def step(self, action):
            return *super().step(action)[:4], {"cost ($)": 3, "cost (%)": 4}

    toys.train(env={"id": Costs}, log__info_keys=["cost ($)", "cost (%)"], steps=100, eval__episodes=0)
    assert steps_shown("info/cost ($)") == steps_shown("info/cost (%)") == [100]


def test_a_resume_reads_little_of_a_long_log(monkeypatch):
    toys.train(steps=200, log__trackers=RecordingTracker)
    log = Path("run/metrics.jsonl")
    log.write_bytes(b'{"step": 1, "loss": 0.5}\n' * 20_000 + log.read_bytes())
    read = []
    loads = json.loads
    monkeypatch.setattr(json, "loads", lambda text, **options: read.append(text) or loads(text, **options))
    for _ in range(2):  # the second finds the run finished
        toys.train(log__trackers=RecordingTracker)
    assert len(read) < 500
    assert [step for step, _ in calls("log")] == [100, 200, 300]


@pytest.mark.parametrize("after", range(8))
def test_lines_are_found_among_damaged_ones(after):
    Path("metrics.jsonl").write_bytes(b'\0\n{"step": 2}\r\n\n{"st\n{"step": 4, "a": 1}\n{"step": 6}\n?\n{"step": 8}')
    found = [row["step"] for _, row in log_files.rows_after(Path(), (after, 0))]
    assert found == [step for step in (2, 4, 6) if step > after]
