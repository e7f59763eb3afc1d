import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from argmax.cli import main
from argmax.config.loading import load_config
from argmax.config.shipped import shipped_configs
from argmax.config.yaml_reader import to_yaml
from argmax.experiments.sweeps.sweep_file import read_sweep
from argmax.ray_cluster import connected, private_variables
from argmax.storage.metrics_file import read_rows
from tests import toys
from tests.toys import assert_same, weights_of


def write_sweep(**more):
    Path("base.yaml").write_text(to_yaml(toys.SMALL))
    Path("sweep.yaml").write_text(to_yaml({"base": "base.yaml", **more}))


def test_a_failed_run_stops_no_other_and_a_second_sweep_goes_on(capsys):
    write_sweep(grid={"env.id": ["No/Such-v0", "CartPole-v1"]}, seeds=[3, 4])
    main(["sweep", "sweep.yaml", "--out", "out", "--index", "2"])
    first = Path("out/env.id=CartPole-v1/seed=3/last.npz")
    written = first.stat().st_mtime_ns
    toys.train("out/env.id=CartPole-v1/seed=4", seed=4, steps=101, replay__beta_steps=300)
    with pytest.raises(SystemExit, match="1"):
        main(["sweep", "sweep.yaml", "--out", "out"])
    outcomes = json.loads(Path("out/sweep.json").read_text())
    expected = [("failed", None), ("failed", None), ("finished", 300), ("finished", 300)]
    assert [(outcome["status"], outcome["steps"]) for outcome in outcomes] == expected
    assert "no environment is registered" in outcomes[0]["error"]
    assert capsys.readouterr().out.count("failed ") == 2
    assert first.stat().st_mtime_ns == written
    assert "Going on from step 101" in Path("out/env.id=CartPole-v1/seed=4.log").read_text()
    assert_same(
        weights_of(Path("out/env.id=CartPole-v1/seed=4/last.npz")), weights_of(toys.train(seed=4).path / "last.npz")
    )


@pytest.mark.parametrize(
    ("base", "resources", "expected"),
    [
        ({}, {}, (1, "auto")),
        ({}, {"cpus": 3, "gpus": 0}, (3, "cpu")),
        ({"threads": 2}, {}, (2, "auto")),
        ({"threads": 2}, {"cpus": 1}, (1, "auto")),
    ],
)
def test_a_job_of_an_array_keeps_to_its_resources(base, resources, expected):
    write_sweep(base={"extends": "base.yaml", "steps": 0, **base}, resources=resources)
    main(["sweep", "sweep.yaml", "--out", "out", "--index", "0"])
    config = load_config("out/base/seed=0/config.yaml")
    assert (config.threads, config.device) == expected


@pytest.mark.parametrize("name", shipped_configs("sweeps/*.yaml"))
def test_shipped_sweeps_are_found_by_name_and_load(name):
    jobs, _ = read_sweep(name, Path("out"))
    assert {load_config(job.config).seed for job in jobs} >= {0}


def test_a_sweep_may_bear_the_name_of_its_shipped_base():
    Path("cartpole.yaml").write_text("base: cartpole.yaml")
    (job,), _ = read_sweep("cartpole.yaml", Path("out"))
    assert load_config(job.config).env.id == "CartPole-v1"


@pytest.mark.parametrize(
    ("sweep", "cause"),
    [
        ({"grid": {"agent.gama": [1]}}, "Did you mean 'gamma'"),
        ({"grid": {"agent.gamma": 1}}, "should be a valid list"),
        ({"seed": [1]}, "line 2: unknown key 'seed'. Did you mean 'seeds'"),
        ({"seeds": [1, 1]}, "twice"),
        ({"seeds": 10**9}, "the limit is"),
    ],
)
def test_mistakes(sweep, cause, capsys):
    write_sweep(**sweep)
    with pytest.raises(SystemExit, match="2"):
        main(["sweep", "sweep.yaml", "--out", "out"])
    assert cause in capsys.readouterr().err
    assert not Path("out").exists()


# `ray start` would not keep a second node to loopback.
SECOND_NODE = """
import sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = {"min_worker_port": 0, "max_worker_port": 0}
node = Node(RayParams(gcs_address=sys.argv[1], num_cpus=1, object_store_memory=10**8, **ports))
time.sleep(600)
"""


def kill_tree(process):
    for member in [*process.children(recursive=True), process]:
        if member.is_running():
            member.send_signal(signal.SIGKILL)
    process.wait()


@pytest.mark.slow
def test_two_ray_nodes_give_what_local_processes_do_though_one_is_killed():
    grid = {"agent.name": ["dqn", "double_dqn"], "env.id": ["CartPole-v1", "Acrobot-v1"]}
    write_sweep(base={"extends": "base.yaml", "steps": 4000, "checkpoint": {"every": 500}}, grid=grid, seeds=2)
    with connected("local") as ray:
        address = ray.get_runtime_context().gcs_address
        variables = os.environ | private_variables()
        node = psutil.Popen([sys.executable, "-c", SECOND_NODE, address], env=variables)
        sweep = psutil.Popen(
            [sys.executable, "-m", "argmax", "sweep", "sweep.yaml", "--out", "ray", "--ray", address], env=variables
        )
        try:
            while not (victim := run_under_way_on(node)):
                assert sweep.poll() is None, "the second node never took a run"
                time.sleep(0.02)
            kill_tree(node)
            assert sweep.wait(600) == 0
        finally:
            for process in (sweep, node):
                if process.is_running():
                    kill_tree(process)
    assert "Going on from step" in victim.with_suffix(".log").read_text()
    main(["sweep", "sweep.yaml", "--out", "local"])
    policies = sorted(Path("local").rglob("last.npz"))
    assert len(policies) == 8
    for policy in policies:
        assert_same(weights_of(policy), weights_of("ray" / policy.relative_to("local")))
    for name in ("local", "ray"):
        main(["report", name, "--out", f"{name}-report"])
    assert Path("ray-report/table.csv").read_text() == Path("local-report/table.csv").read_text()


def run_under_way_on(node):
    """The folder of a run on a Ray node that is between its first checkpoint and its end, or None."""
    for process in node.children(recursive=True):
        try:
            locks = [Path(file.path) for file in process.open_files() if file.path.endswith("state/lock")]
        except psutil.Error:
            continue
        for lock in locks:
            if 7 < len(read_rows(lock.parent.parent / "metrics.jsonl")) < 25:
                return lock.parent.parent
    return None


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_the_runs_of_a_sweep_that_is_ended_save_and_stop(end):
    """On Windows, `terminate` and `kill` both kill the sweep's process outright."""
    write_sweep(base={"extends": "base.yaml", "steps": 10**8, "checkpoint": {"every": 0}})
    sweep = psutil.Popen([sys.executable, "-m", "argmax", "sweep", "sweep.yaml", "--out", "out"])
    run = Path("out/base")
    while not read_rows(run / "seed=0/metrics.jsonl"):
        assert sweep.poll() is None
        time.sleep(0.05)
    getattr(sweep, end)()
    assert sweep.wait() == 143 or end == "kill" or sys.platform == "win32"
    for _ in range(1200):
        if "and saved" in (run / "seed=0.log").read_text():
            break
        time.sleep(0.05)
    assert json.loads((run / "seed=0/state/manifest.json").read_text())["step"] >= 100
