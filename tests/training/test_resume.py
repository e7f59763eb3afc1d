"""A run that is stopped and resumed ends bit for bit as one that was not."""

import errno
import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import argmax
from argmax import ArgmaxError
from argmax.agents.settings.presets import PRESETS
from argmax.config.yaml_reader import to_yaml
from argmax.errors import TrainingError
from argmax.replay.storage import layout, segments
from argmax.storage import checkpoints
from argmax.storage.checkpoints import Checkpoints
from argmax.storage.metrics_file import read_rows
from argmax.storage.run_folder import RunFolder
from tests import toys
from tests.toys import assert_same, weights_of


def state_of(folder):
    """A run folder's saved weights, optimizer, priorities, counters, random streams and environments' position."""
    state = Checkpoints(Path(folder, "state")).read_state()
    return {"agent": state["agent"], "journal": state["loop"]["journal"], "scores": state["loop"]["scores"]}


def assert_pieces_equal_whole(stops, **settings):
    settings = {"replay.beta_steps": 300, "eval.episodes": 0, **settings}
    toys.train("whole", steps=stops[-1], **settings)
    for steps in stops:
        run = toys.train("pieces", steps=steps, **settings)
    assert_same(state_of("pieces"), state_of("whole"))
    logged = [row["step"] for row in run.metrics]
    assert (logged, logged[-1]) == (sorted(set(logged)), stops[-1])


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_resumes_bit_for_bit(name, monkeypatch):
    """In warm-up, in the middle of a joint step, and after the replay has wrapped."""
    monkeypatch.setattr(layout, "SMALL_STORE", 0)
    monkeypatch.setattr(segments, "LARGEST_SEGMENT", 2000)
    assert_pieces_equal_whole(
        [21, 101, 290, 400],
        agent={"name": name, **toys.SMALL_SIZES.get(name, {})},
        env={"id": "tests.toys:Masked", "history": 2},
        exploration={"no_op_max": 1},
        optimizer={"lr_end": 1e-4, "decay_steps": 400},
        network={"atoms": 5} if "network.head" in PRESETS[name].defining else {},
        demos={"path": stacked_demonstrations(), "pretrain_updates": 5} if name in toys.NEED_DEMONSTRATIONS else None,
    )


def stacked_demonstrations():
    agent = toys.train("teacher", env={"id": "tests.toys:Masked", "history": 2}, steps=0).agent
    return argmax.record(agent, 3)


def test_resuming_after_the_environments_were_reseeded(device):
    assert_pieces_equal_whole([2150, 2301], agent__train_every=50, replay__prioritized=True, device=device)


def test_compression_changes_nothing_and_resumes():
    settings = {"env.id": "tests.toys:small_images", "env.history": 2, "agent.n_step": 2}
    assert_pieces_equal_whole([101, 300], replay__compress=True, **settings)
    toys.train("plain", eval__episodes=0, **settings)
    assert_same(state_of("plain"), state_of("whole"))


def test_resuming_in_eager_chainer():
    assert_pieces_equal_whole([101, 200], engine="eager")


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "second"), [("cpu", "gpu"), ("gpu", "cpu")])
def test_a_run_moves_between_devices(first, second):
    settings = {"exploration.end": 1, "replay.prioritized": True, "replay.beta_steps": 300, "optimizer.eps": 1e-4}
    toys.train(steps=201, device=first, **settings)
    moved = argmax.resume("run", {"steps": 300, "device": second}, progress=False)
    assert moved.summary["device"] == second
    assert_same(
        weights_of(moved.agent), weights_of(toys.train("cpu", device="cpu", **settings).agent), rtol=1e-3, atol=1e-5
    )


def start(config, out):
    Path("config.yaml").write_text(to_yaml(config))
    arguments = [sys.executable, "-m", "argmax", "train", "--config", "config.yaml", "--out", out]
    return subprocess.Popen(arguments, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)


def wait_for_step(process, folder, step):
    while not any(row["step"] >= step for row in read_rows(Path(folder, "metrics.jsonl"))):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


CARTPOLE = {**toys.SMALL, "steps": 100_000, "checkpoint": {"every": 150}}
ATARI = {
    **CARTPOLE,
    "env": {"id": "ALE/Breakout-v5", "num_envs": 2, "atari": {"protocol": "sticky"}},
    "network": {"torso": "mlp", "hidden": []},
    "eval": {"episodes": 0},
}


@pytest.mark.parametrize("config", [CARTPOLE, ATARI], ids=["cartpole", "sticky atari"])
@pytest.mark.slow
def test_signals_lose_nothing(config):
    """The run is too long to end before a signal comes. After the last one, it is given an end that is near."""
    step = 0
    for number, status in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        process = start(config, "stopped")
        wait_for_step(process, "stopped", step + 200)
        process.send_signal(number)
        errors = process.communicate()[1]
        assert process.returncode == status, errors
        assert "Traceback" not in errors
        assert "not reproducible" not in errors
        step = read_rows(Path("stopped/metrics.jsonl"))[-1]["step"]
        if number != signal.SIGKILL:
            assert step == Checkpoints(Path("stopped/state")).step < config["steps"]
            assert argmax.load("stopped").config.steps == config["steps"]
    resumed = argmax.resume("stopped", {"steps": step + 300}, progress=False)
    argmax.train(config, {"steps": step + 300}, "whole", progress=False)
    assert_same(state_of("stopped"), state_of("whole"))
    logged = [row["step"] for row in resumed.metrics]
    assert logged == sorted(set(logged))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["r2d2", "pqn", "bootstrapped"])
def test_a_kill_in_mid_episode_loses_no_state_no_rollout_and_no_acting_member(name):
    agent = {**toys.SMALL["agent"], "name": name, "train_every": 20, **toys.SMALL_SIZES.get(name, {})}
    config = {**CARTPOLE, "agent": agent, "engine": "eager", "checkpoint": {"every": 75}, "eval": {"episodes": 0}}
    process = start(config, "killed")
    wait_for_step(process, "killed", 200)
    process.kill()
    process.communicate()
    steps = {"steps": read_rows(Path("killed/metrics.jsonl"))[-1]["step"] + 200}
    argmax.resume("killed", steps, progress=False)
    argmax.train(config, steps, "whole", progress=False)
    assert_same(state_of("killed"), state_of("whole"))


@pytest.mark.slow
def test_atari_is_rebuilt_after_a_reseed(monkeypatch, caplog):
    from argmax.envs.atari.environments import AtariEnvironments

    monkeypatch.setattr(AtariEnvironments, "reseed_every", 150)
    assert_pieces_equal_whole([701, 800], env=ATARI["env"], network=ATARI["network"], exploration={"end": 1})
    assert state_of("whole")["journal"]["seeds_used"] > 2
    assert "not reproducible" not in caplog.text


def test_a_finished_run_is_left_as_it_is(caplog):
    first = toys.train()
    times = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*.*")}
    again = toys.train()
    assert "nothing to do" in caplog.text
    assert times == {path: path.stat().st_mtime_ns for path in Path("run").rglob("*.*")}
    assert again.summary == first.summary
    assert_same(weights_of(again.agent), weights_of(first.agent))


def test_only_some_keys_may_differ_and_schedules_keep_their_length():
    toys.train(steps=100, optimizer__lr_end=0)
    with pytest.raises(ArgmaxError, match=r"seed is 0 there and 1 here; agent.gamma is 0.99 there and 0.5 here"):
        toys.train(optimizer__lr_end=0, agent__gamma=0.5, seed=1)
    run = toys.train(steps=200, optimizer__lr_end=0, engine="eager", threads=1, eval__episodes=2, checkpoint__every=9)
    assert (run.summary["steps"], run.agent.config.optimizer.decay_steps) == (200, 100)


def test_a_second_process_is_refused():
    toys.train(steps=50)
    with RunFolder(Path("run")).locked():
        result = toys.command("train", "--resume", "run", "steps=100")
    assert (result.returncode, "another process" in result.stderr) == (2, True)


def test_an_environment_that_is_not_reproducible_starts_new_episodes(caplog):
    toys.train(env__id="tests.toys:unseeded", steps=101)
    run = toys.train(env__id="tests.toys:unseeded", steps=200)
    assert "not reproducible" in caplog.text
    assert (run.summary["steps"], run.summary["updates"], len(run.agent.core.learner.replay.storage)) == (
        200,
        41,
        128,
    )


def test_demonstrations_come_from_the_state_and_code_needs_trust():
    toys.masked_demonstrations().save("demos.npz")
    settings = {
        "env.id": "tests.toys:Masked",
        "agent.name": "dqfd",
        "demos": {"path": "demos.npz", "pretrain_updates": 5},
    }
    toys.train("whole", **settings, replay__beta_steps=1)
    toys.train(steps=0, **settings)
    Path("demos.npz").unlink()
    with pytest.raises(ArgmaxError, match=r"tests\.toys:Masked.*--trust"):
        argmax.resume("run", {"steps": 300})
    argmax.resume("run", {"steps": 300}, trust=True, progress=False)
    assert_same(state_of("run"), state_of("whole"))


def test_a_cluster_that_a_folder_names_needs_trust():
    toys.train(steps=10)
    config = Path("run/config.yaml")
    with socket.create_server(("127.0.0.1", 0)) as cluster:
        section = f"distributed: {{actors: 1, address: '127.0.0.1:{cluster.getsockname()[1]}'}}"
        config.write_text(config.read_text().replace("distributed: null", section))
        with pytest.raises(ArgmaxError, match=r"Ray cluster.*--trust"):
            argmax.resume("run", {"steps": 20})
        cluster.setblocking(False)
        with pytest.raises(BlockingIOError):  # nothing has connected
            cluster.accept()


def test_only_new_steps_are_written_and_old_ones_are_removed():
    toys.train(steps=1000, checkpoint__every=50)
    names = sorted(path.name for path in Path("run/state").glob("rows-*"))
    assert names == [
        "rows-800-850.npz",
        "rows-850-896.npz",
        "rows-896-900.npz",
        "rows-900-950.npz",
        "rows-950-1000.npz",
    ]


@pytest.mark.parametrize("pattern", ["manifest.json", "agent-2.npz", "rows-*-200.npz"])
def test_a_damaged_file_is_named_and_the_checkpoint_before_is_used(pattern, caplog):
    settings = {"replay.beta_steps": 1, "checkpoint.every": 100}
    toys.train("whole", **settings)
    toys.train(steps=200, **settings)
    (path,) = Path("run/state").glob(pattern)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    run = toys.train(**settings)
    assert path.name in caplog.text
    assert "at step 100" in caplog.text
    assert_same(state_of("run"), state_of("whole"))
    assert [row["step"] for row in run.metrics] == [100, 200, 300]


def test_with_no_sound_checkpoint_nothing_is_changed():
    toys.train(steps=100)
    Path("run/state/agent-1.npz").write_bytes(b"")
    before = Path("run/metrics.jsonl").read_text()
    with pytest.raises(ArgmaxError, match=r"agent-1\.npz.*No sound checkpoint"):
        toys.train()
    assert Path("run/metrics.jsonl").read_text() == before


def test_a_newer_format_is_refused():
    toys.train(steps=100)
    manifest = json.loads(Path("run/state/manifest.json").read_text()) | {"format": 99}
    del manifest["crc32"]
    Path("run/state/manifest.json").write_text(json.dumps(manifest | {"crc32": checkpoints.checksum(manifest)}))
    with pytest.raises(ArgmaxError, match=r"format 99.*Upgrade"):
        toys.train()


@pytest.mark.slow
def test_a_disk_that_fills_at_any_write_leaves_a_whole_checkpoint(monkeypatch):
    settings = {"replay.beta_steps": 1, "eval.episodes": 0}
    toys.train("whole", steps=200, **settings)
    toys.train("start", steps=100, **settings)
    replace = Path.replace
    for allowed in range(100):
        out = f"run{allowed}"
        shutil.copytree("start", out)
        left = iter(range(allowed))

        def replace_while_there_is_room(path, target, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_while_there_is_room)
            try:
                toys.train(out, steps=200, **settings)
                break
            except TrainingError as error:
                message = str(error)
        assert "No space left" in message
        assert f"checkpoint of step {Checkpoints(Path(out, 'state')).step} is whole" in message
        assert not list(Path(out).rglob("*.partial"))
        toys.train(out, steps=200, **settings)
        assert_same(state_of(out), state_of("whole"))
    assert 7 < allowed < 99
