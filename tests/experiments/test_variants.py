"""Named variants in a sweep, and `argmax.sweep`."""

import re
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from argmax.config.loading import load_config
from argmax.config.yaml_reader import to_yaml
from argmax.experiments.jobs.job import JOB_VARIABLE
from argmax.experiments.jobs.pools import Resources, open_pool
from argmax.experiments.sweeps.sweep_file import read_sweep
from argmax.experiments.tuning.tuning_file import read_tuning
from argmax.storage.variant_file import read_variant
from tests import toys
from tests.project.test_docs import examples

BASE = toys.SMALL | {"steps": 0}


def jobs_of(text):
    Path("sweep.yaml").write_text(f"base: cartpole.yaml\n{text}", encoding="utf-8")
    return read_sweep("sweep.yaml", Path("out"))[0]


def start(variants, **more):
    return argmax.sweep({"base": BASE, "variants": variants, **more}, "out", index=0)


def test_variants_are_crossed_with_the_grid_and_the_seeds():
    jobs = jobs_of("variants: {z: , a: {agent: {n_step: 7}}}\ngrid: {agent.gamma: [0.5, 0.9]}\nseeds: [4]")
    configs = {job.name: load_config(job.config) for job in jobs}
    assert [(name, x.agent.n_step == 7, x.agent.gamma, x.seed) for name, x in configs.items()] == [
        ("z/agent.gamma=0.5/seed=4", False, 0.5, 4),
        ("z/agent.gamma=0.9/seed=4", False, 0.9, 4),
        ("a/agent.gamma=0.5/seed=4", True, 0.5, 4),
        ("a/agent.gamma=0.9/seed=4", True, 0.9, 4),
    ]


def test_the_manuals_sweep_loads():
    Path("sweep.yaml").write_text(examples("experiments.md", "yaml")[0])
    assert read_sweep("sweep.yaml", Path("out"))[0][-1].name == "hl_gauss/seed=9"


@pytest.mark.parametrize("name", ["no", "1e-3", "007", "0.10"])
def test_a_name_that_yaml_could_take_for_a_value_stays_text(name):
    jobs = jobs_of(f"variants: {{first: {{}}, {name}: {{steps: 5}}}}\nbaseline: {name}")
    assert [(job.name, job.variant.is_baseline) for job in jobs] == [("first/seed=0", False), (f"{name}/seed=0", True)]


def test_every_name_gets_a_folder_of_its_own_that_windows_allows():
    names = ["a/b", "a\\b", "a:b", "a_b", "..", ".", "/tmp", "CON", "nul.x", "end.", "sweep.json", "é" * 200, "a\nb"]
    jobs, _ = read_sweep({"base": BASE, "variants": {name: {} for name in [*names, "DQN + λ"]}}, Path("out"))
    folders = [job.folder.parent for job in jobs]
    assert {folder.parent for folder in folders} == {Path("out").absolute()}
    assert len({folder.name.lower() for folder in folders}) == len(jobs)
    assert all(re.fullmatch(r"\w[\w-]{0,126}", folder.name, re.ASCII) for folder in folders[:-1])
    assert not {PureWindowsPath(folder.name).stem.lower() for folder in folders} & {"con", "nul", "sweep"}
    assert folders[-1].name == "DQN + λ"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("variants:\n  a: {}\n  A: {steps: 5}", "line 4: the variants 'a' and 'A' would share a folder"),
        ("variants: {'': {}}", "needs a name"),
        ("variants: {a: {}, b: {agent.gama: 1}}", "the variant 'b': unknown key .* 'gamma'"),
        ("variants: {a: {seed: 1}}", "under `seeds`"),
        ("variants: {a: 3}", "should be a set of keys"),
        ("variants: {a: {agent: {gamma: 0.5}}}\ngrid: {agent.gamma: [0.9]}", "both set agent.gamma"),
        ("grid: {agent.gamma: [0.9], agent: [{gamma: 0.5}]}", "agent.gamma and agent both set agent.gamma"),
        ("grid: {agent: [{gamma: 0.5}], agent.gamma: [0.9]}", "agent and agent.gamma both set agent.gamma"),
        ("variants: {plain: {}}\nbaseline: plane", "Did you mean 'plain'"),
        ("baseline: plain", "there are none"),
        ("variants: {a: {}, b: lost.yaml}", "the variant 'b': there is no config 'lost.yaml'"),
        ("grid: {extends: [dqn.yaml, lost.yaml]}", "there is no config 'lost.yaml'"),
        ("variants: {a: {network.head: '__main__:Mine'}}", "cannot import __main__:Mine"),
    ],
)
def test_a_mistake_is_refused_before_any_run(text, cause):
    with pytest.raises(ArgmaxError, match=cause):
        jobs_of(text)


@pytest.mark.parametrize("text", ["grid: {extends: [mine.yaml]}", "variants: {a: mine.yaml}"])
def test_a_config_is_found_beside_the_sweep_file(text):
    Path("study").mkdir()
    Path("study/mine.yaml").write_text(to_yaml(BASE))
    Path("study/sweep.yaml").write_text(text)
    assert [run.status for run in argmax.sweep(Path("study/sweep.yaml"), "out", index=0).runs] == ["finished"]


def test_a_tuning_refuses_files_that_its_runs_would_not_find():
    Path("mine.yaml").write_text(to_yaml(BASE))
    Path("tune.yaml").write_text("base: {steps: 5}\nspace: {extends: [mine.yaml, dqn.yaml]}")
    with pytest.raises(ArgmaxError, match="only shipped configs"):
        read_tuning("tune.yaml")


def test_an_edited_variant_is_refused_unless_its_runs_can_go_on():
    start({"a": {"agent.gamma": 0.5}})
    with pytest.raises(ArgmaxError, match=r"agent.gamma was 0.5 and is now 0.6.*a new name"):
        start({"a": {"agent.gamma": 0.6}}, seeds=[1])
    assert sorted(path.name for path in Path("out/a").iterdir()) == ["seed=0", "seed=0.yaml", "variant.json"]
    assert start({"a": {"agent.gamma": 0.5, "steps": 10}}).runs[0].steps == 10


def test_an_edit_of_a_variants_own_file_is_refused_too():
    Path("mine.yaml").write_text("agent: {gamma: 0.5}")
    start({"a": "mine.yaml"})
    Path("mine.yaml").write_text("agent: {}")
    with pytest.raises(ArgmaxError, match=r"began: agent.gamma was 0.5 and is now 0.99\."):
        start({"a": "mine.yaml"}, seeds=[1])


def test_a_renamed_variant_keeps_its_runs_once_its_folder_is_renamed():
    start({"old": {"agent.gamma": 0.5}})
    written = Path("out/old/seed=0/last.npz").stat().st_mtime_ns
    with pytest.raises(ArgmaxError, match=r"rename the folder \S*old to 'new'"):
        start({"new": {"agent": {"gamma": 0.5}}})
    Path("out/old").rename("out/new")
    start({"new": {"agent.gamma": 0.5}})
    assert Path("out/new/seed=0/last.npz").stat().st_mtime_ns == written
    assert read_variant(Path("out/new")).name == "new"


def test_a_variant_that_is_taken_out_is_no_longer_the_baseline(caplog):
    start({"a": {}})
    start({"b": {"agent.gamma": 0.5}})
    assert [read_variant(Path("out", name)).is_baseline for name in "ab"] == [False, True]
    assert "no longer lists 'a'" in caplog.text


def test_a_dictionary_may_hold_what_python_users_write_but_no_code():
    sweep = {"base": BASE, "grid": {"agent.gamma": np.array([0.5]), "network.hidden": [(8,)]}, "seeds": range(2, 4)}
    assert [load_config(job.config).seed for job in read_sweep(sweep, Path("out"))[0]] == [2, 3]
    with pytest.raises(ArgmaxError, match=r"plain data.*'module:name'"):
        start({"a": {"network.torso": toys.Mlp}})


def test_a_sweep_in_which_every_run_fails_raises():
    with pytest.raises(ArgmaxError, match=r"no run finished.*no environment is registered"):
        start({"a": {"env.id": "No/Such-v0"}})


def test_a_run_cannot_start_a_sweep(monkeypatch):
    monkeypatch.setenv(JOB_VARIABLE, "a/seed=0")
    with pytest.raises(ArgmaxError, match="__name__ == '__main__'"):
        start({"a": {}})


def test_the_number_of_jobs_can_be_chosen(capsys):
    with open_pool(Resources(gpus=0), None, [], 37) as pool:
        assert pool.size == 37
    with pytest.raises(SystemExit, match="2"):
        main(["sweep", "sweeps/cartpole.yaml", "--out", "out", "--jobs", "0"])
    assert "'jobs' should be greater than" in capsys.readouterr().err


SCRIPT = """
import argmax
variants = {{"plain": {{}}, "own": {{"env.id": "beside:make"}}, "itself": {{"env.id": "study:make"}}}}
sweep = argmax.sweep({{"base": {base}, "variants": variants}}, out="out", jobs=1)
print([run.status for run in sweep.runs], [row["group"] for row in argmax.report(sweep, out="report").rows()])
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_its_runs_find_the_modules_beside_it():
    Path("code").mkdir()
    Path("code/beside.py").write_text("import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1')")
    Path("code/study.py").write_text(SCRIPT.format(base=BASE))
    ended = subprocess.run([sys.executable, "code/study.py"], capture_output=True, text=True, check=True)
    assert ended.stdout == "['finished', 'finished', 'failed'] ['plain', 'own']\n"
    assert "starts another sweep" in ended.stderr


@pytest.mark.slow
def test_the_manuals_program_runs(capsys):
    exec(examples("experiments.md")[0], {})
    assert capsys.readouterr().out.endswith("\ntoo few seeds\n")
