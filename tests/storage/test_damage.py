"""A damaged run folder loses nothing more, hostile files are refused cheaply, and users' text stays text."""

import json
import shlex
import shutil
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from argmax.config import loading, yaml_reader
from argmax.experiments.sweeps import sweep_file
from argmax.storage.archive import read_archive, write_archive
from argmax.storage.checkpoints import Checkpoints
from tests import toys
from tests.toys import small_agent


def contents(folder="run"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != "lock"}


@pytest.mark.parametrize("lost", [["state/manifest*"], ["state/*"], ["state/manifest*", "config.yaml", "summary.json"]])
def test_a_run_without_its_manifests_is_left_alone(lost):
    toys.train(steps=50)
    for path in [path for pattern in lost for path in Path("run").glob(pattern)]:
        path.unlink()
    before = contents()
    with pytest.raises(ArgmaxError, match=r"manifest\.json is missing.*nothing was changed.*init_from"):
        toys.train(steps=60)
    assert contents() == before


def test_a_run_that_died_within_its_first_save_starts_again(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "_write_manifest", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            toys.train(steps=50)
    assert Path("run/last.npz").exists()
    assert toys.train(steps=50).summary["steps"] == 50


@pytest.mark.parametrize("text", ["", "[1]", '{"finished": true}', '{"finished": true, "steps": "many"}', "[" * 10**5])
def test_a_damaged_summary_is_written_again(text, caplog):
    whole = toys.train(steps=50).summary
    Path("run/summary.json").write_text(text)
    main(["train", "--resume", "run"])
    mended = json.loads(Path("run/summary.json").read_text())
    assert [mended[key] for key in ("steps", "eval_mean_return")] == [50, whole["eval_mean_return"]]
    assert "summary.json is damaged" in caplog.text


def test_a_damaged_line_of_the_log_costs_only_that_line(caplog):
    toys.train()
    log = Path("run/metrics.jsonl")
    log.write_bytes(b"\0" * 9 + log.read_bytes()[9:])
    assert [line["step"] for line in toys.train(steps=400).metrics] == [200, 300, 400]
    assert "damaged lines" in caplog.text


def box(*shape):
    return {"type": "Box", "shape": shape, "dtype": "float64", "low": 0, "high": 1}


CLAIMS = {
    "wide layers": ({"hidden": [20_000, 20_000]}, {}),
    "many actions": ({}, {"action_space": {"type": "Discrete", "n": 10**8, "start": 0}}),
    "many states": ({}, {"observation_space": {"type": "Discrete", "n": 10**7, "start": 0}}),
    "a large box": ({}, {"observation_space": box(4000, 4000)}),
    "many boxes": ({}, {"observation_space": {"type": "Tuple", "parts": [box(10**6)] * 99}}),
    "a large image": ({"torso": "impala"}, {"observation_space": box(1, 1000, 1000)}),
    "many channels": ({"torso": "impala"}, {"observation_space": box(10**5, 1, 2) | {"shape": (2, 1, 10**5)}}),
    "a box of actions": ({}, {"action_space": box(4000, 4000)}),
}


def peak_memory_of_refusing(path):
    tracemalloc.start()
    try:
        with pytest.raises(ArgmaxError, match=r"do not fit|claims"):
            argmax.load(path, "cpu")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("network", "more"), CLAIMS.values(), ids=CLAIMS)
def test_a_small_policy_that_claims_a_large_network_takes_little_memory(network, more):
    path = Path("policy.npz")
    small_agent().save(path)
    meta, arrays = read_archive(path, "")
    meta["config"]["network"] |= network
    write_archive(path, meta | more, arrays)
    assert peak_memory_of_refusing(path) < 50e6


def test_a_small_policy_that_unpacks_to_a_large_one_takes_little_memory():
    write_archive(Path("policy.npz"), {}, {"weights/W": np.zeros(60_000_000, np.uint8)}, compress=True)
    assert peak_memory_of_refusing("policy.npz") < 1e6


@pytest.mark.parametrize(
    "grid", ["{optimiser.lr: [1e-3]}\nseeds: 100000", f"{{lr: {[*range(300)]}, steps: {[*range(300)]}}}"]
)
def test_a_misspelt_key_in_a_large_sweep_is_found_from_a_few_runs(grid, monkeypatch):
    calls = []
    monkeypatch.setattr(sweep_file, "load_config", lambda config: calls.append(1) or loading.load_config(config))
    Path("sweep.yaml").write_text(f"base: cartpole.yaml\ngrid: {grid}")
    with pytest.raises(ArgmaxError, match="unknown key"):
        sweep_file.read_sweep("sweep.yaml", Path("out"))
    assert len(calls) < 100


def test_of_many_unknown_keys_the_first_are_explained():
    Path("many.yaml").write_text("env: CartPole-v1\n" + "".join(f"k{number}: 1\n" for number in range(5000)))
    with pytest.raises(ArgmaxError, match=r"(?s)line 2: unknown key 'k0'.*4,980 more") as caught:
        argmax.train("many.yaml")
    assert len(str(caught.value).splitlines()) == 21


@pytest.mark.parametrize("name", ["atari.yaml", "mountaincar.yaml"])
def test_a_long_config_reads_as_a_short_one(name):
    text = (Path(__file__).parents[2] / "configs" / name).read_text() + "a: &b {c: '1', d: m:N}\ne: {<<: *b}\n"
    assert yaml_reader.parse(text + "#" * 40_000, name) == yaml_reader.parse(text, name)
    with pytest.raises(ArgmaxError, match="nest"):
        yaml_reader.parse("[" * 40_000, name)


@pytest.mark.parametrize(("out", "plug"), [("my run;$(x)", None), ("-run", "tests.ideas:soft_target")])
def test_the_printed_command_goes_on_with_the_run(out, plug, caplog):
    with pytest.raises(SystemExit):
        argmax.train(toys.SMALL, {"agent.target": plug}, out, callbacks=lambda *_: signal.raise_signal(signal.SIGTERM))
    program, *words = shlex.split(caplog.text.rpartition("To go on: ")[2])
    assert (program, "--trust" in words) == ("train-agent", bool(plug))
    main(["train", *words])
    assert json.loads(Path(out, "summary.json").read_text())["finished"]


def test_text_is_no_formula_and_no_order_to_the_terminal(capsys):
    shutil.copy(toys.train(steps=0).path / "last.npz", "=1+1.npz")
    main(["evaluate", "=1+1.npz", "--episodes=1", "--csv=scores.csv"])
    assert Path("scores.csv").read_text().splitlines()[1].startswith("'=1+1.npz,0,")
    Path("odd.yaml").write_text('env: CartPole-v1\n"\\e[2J": 1')
    with pytest.raises(SystemExit):
        main(["train", "--config", "odd.yaml"])
    assert r"unknown key '\x1b[2J'" in capsys.readouterr().err


def test_a_runs_log_in_a_sweep_gives_no_order_to_the_terminal_either():
    Path("sweep.yaml").write_text('base: {env: "No\\e[2J-v0"}')
    with pytest.raises(SystemExit):
        main(["sweep", "sweep.yaml", "--out", "out"])
    assert r"No\x1b[2J-v0" in Path("out/base/seed=0.log").read_text()


@pytest.mark.parametrize("edit", [lambda text: text.replace(b"\n", b"\r\n"), lambda text: b"?" * 1500 + b"\n" + text])
def test_a_log_that_has_grown_keeps_every_line(edit):
    toys.train(log__every=10, steps=40)
    log = Path("run/metrics.jsonl")
    log.write_bytes(edit(log.read_bytes()))
    assert [line["step"] for line in toys.train(log__every=10, steps=50).metrics] == [10, 20, 30, 40, 50]


def test_a_finished_run_writes_a_lost_policy_again_and_a_lost_manifest_is_named(caplog):
    whole = toys.weights_of(toys.train(steps=50, checkpoint__every=30).agent)
    for name in ("last.npz", "state/manifest.json"):
        Path("run", name).unlink()
    toys.train(steps=50, checkpoint__every=30)
    toys.assert_same(toys.weights_of(argmax.load("run")), whole)
    assert "manifest.json is missing" in caplog.text
