"""Reports on a sweep's variants: labels, order, baselines, and figures for a paper. The runs' scores are made up."""

import json
import re
from pathlib import Path

import pytest

import argmax
from argmax import ArgmaxError
from argmax.config.loading import load_config
from argmax.config.stored import config_text
from argmax.experiments.sweeps.earlier_runs import record_variants
from argmax.experiments.sweeps.sweep_file import read_sweep
from argmax.reports import grouping, plots, results, study_plots
from argmax.reports.comparing import display, verdicts
from argmax.storage.scores import score_text
from argmax.storage.variant_file import read_variant

VARIANTS = {"zebra": {}, "_$x$ <b>": {"agent.n_step": 3}, "apple": {"agent.n_step": 5}}


def made_up(score=lambda config: 100 * config.agent.n_step + config.seed, **sweep):
    """Write the folders of a sweep, with a run for each job that `score` gives a number, and return their groups."""
    jobs, _ = read_sweep({"base": {"env": "CartPole-v1", "steps": 900}, "seeds": 4, **sweep}, Path("runs"))
    record_variants(jobs, Path("runs"))
    for job in jobs:
        job.write_config()
        config = load_config(job.config)
        if (value := score(config)) is not None:
            job.folder.mkdir()
            (job.folder / "config.yaml").write_text(config_text(config))
            lines = [json.dumps({"step": step, "return": value}) + "\n" for step in (100, config.steps)]
            (job.folder / "metrics.jsonl").write_text("".join(lines))
            summary = {"finished": True, "steps": config.steps, "eval_mean_return": value}
            (job.folder / "summary.json").write_text(json.dumps(summary))
    return groups()


def groups():
    return grouping.group(results.find_results([Path("runs")]))


def compared(found, baseline=None, columns=("group", "baseline", "verdict", "difference")):
    pairs = verdicts.pair_with_baseline(found, verdicts.choose_baseline(found, baseline))
    table = display.by_task_table(verdicts.compare_by_task(pairs))
    return [tuple(row[table.header.index(column)] for column in columns) for row in table.rows]


def test_a_report_has_the_variants_in_order_and_says_which_are_better():
    def score(config):
        failed = (config.agent.n_step, config.seed) == (5, 3) or config.agent.n_step == 7
        return None if failed else 1e-6 * (100 * config.agent.n_step + config.seed)

    made_up(score, variants={**VARIANTS, "broken": {"agent.n_step": 7}}, baseline="_$x$ <b>")
    report = argmax.report("runs", "report")
    assert [(row["group"], row["not scored"]) for row in report.rows()] == [("zebra", 0), ("_$x$ <b>", 0), ("apple", 1)]
    assert [(row["verdict"], row["note"]) for row in report.rows("comparison")] == [
        ("worse", ""),
        ("better", "1 of its runs not scored"),
    ]
    assert "| -0.000200 " in str(report)
    assert "| _$x$ <b> " in str(report)
    assert ",training,900,0.000101\n" in Path("report/curves.csv").read_text()
    page = Path("report/index.html").read_text(encoding="utf-8")
    assert "Is it better than _$x$ &lt;b&gt;?" in page
    assert re.search(r"No run has begun in \S*broken", page)
    for name in ("comparison", "curves"):
        pdf = Path(f"report/{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf
        assert b"/MediaBox [ 0 0 234 " in pdf  # 3.25 inches, in points


def test_variants_are_compared_at_the_same_point_of_the_grid():
    def score(config):
        return config.agent.n_step + config.agent.batch_size

    found = made_up(score, variants={"one": {}, "three": {"agent.n_step": 3}}, grid={"agent.batch_size": [16, 8]})
    assert compared(found) == [
        ("three, agent.batch_size=8", "one, agent.batch_size=8", "better", 2),
        ("three, agent.batch_size=16", "one, agent.batch_size=16", "better", 2),
    ]
    assert [row[-1] for row in compared(found, "one, agent.batch_size=16")] == [-8, -6, 2]


def test_a_grid_with_no_variants_takes_an_agent_as_its_baseline():
    found = made_up(grid={"agent.name": ["dqn", "double_dqn"], "agent.n_step": [1, 2]}, seeds=1)
    assert verdicts.choose_baseline(found, None) is None
    assert compared(found, "dqn", ("baseline", "verdict")) == [
        ("dqn, agent.n_step=1", "too few seeds"),
        ("dqn, agent.n_step=2", "too few seeds"),
    ]
    with pytest.raises(ArgmaxError, match="Did you mean 'dqn'"):
        verdicts.choose_baseline(found, "dqnn")


def test_what_makes_a_comparison_unfair_is_noted():
    variants = {"plain": {}, "longer": {"steps": 2000}, "cut": {"eval.max_steps": 50}}
    found = grouping.split_by_measure(made_up(lambda config: 5, variants=variants))
    assert compared(found, None, ("verdict", "note")) == [
        ("cannot tell", "every run has the same score; trained for 2,000 steps, the baseline for 900 steps"),
        ("not compared", "no baseline was run and scored in the same way"),
    ]


def test_tasks_count_equally_whatever_their_scale():
    def score(config):
        return config.agent.n_step if config.env.id == "CartPole-v1" else -1000 * config.agent.n_step

    tasks = {"env.id": ["CartPole-v1", "Acrobot-v1"]}
    found = made_up(score, variants={"one": {}, "three": {"agent.n_step": 3}}, grid=tasks, seeds=3)
    (overall,) = verdicts.compare_over_tasks(verdicts.pair_with_baseline(found, "one"))
    assert (overall.probability, overall.verdict.word) == (0.5, "cannot tell")


def test_variants_with_one_config_stay_apart(caplog):
    assert list(made_up(variants={"b": {}, "a": {"agent.gamma": 0.99}}, seeds=1)["CartPole-v1"]) == ["b", "a"]
    assert "'b' and 'a' come to the same config" in caplog.text


@pytest.mark.parametrize(
    ("key", "values", "labels"),
    [
        ("network.head", ["scalar", {"name": "m:H", "kwargs": {"a": 1}}], ["network.head=m:H", "network.head=scalar"]),
        ("agent.bonus", [None, {"name": "rnd"}], ["agent.bonus.name=rnd", "no agent.bonus"]),
        ("optimizer.max_grad_norm", [None, 5], ["no optimizer.max_grad_norm", "optimizer.max_grad_norm=5.0"]),
    ],
)
def test_no_label_says_null(key, values, labels):
    assert list(made_up(grid={key: values}, seeds=1)["CartPole-v1"]) == [f"double_dqn, {label}" for label in labels]


def test_a_key_that_is_newer_than_a_run_does_not_set_it_apart():
    made_up(seeds=2)
    config = Path("runs/base/seed=0/config.yaml")
    older, count = re.subn(r"  eps_after_correction: false\n", "", config.read_text())
    config.write_text(older)
    assert count == 1
    assert list(groups()["CartPole-v1"]) == ["double_dqn"]


def test_a_run_that_failed_early_does_not_cut_its_groups_curve_short():
    made_up(seeds=2)
    Path("runs/base/seed=1/summary.json").unlink()
    Path("runs/base/seed=1/metrics.jsonl").write_text('{"step": 100, "return": 1}\n')
    (line,) = study_plots.curves(groups(), plots.styles_for(["double_dqn"]), plots.TRAINING).axes[0].lines
    assert list(line.get_xdata()) == [100, 900]


def test_twelve_groups_differ_without_colour():
    styles = plots.styles_for(map(str, range(12))).values()
    assert len({style["marker"] for style in styles}) == 12
    assert len({style["linestyle"] for style in list(styles)[:5]}) == 5


@pytest.mark.parametrize(
    ("score", "beside", "text"),
    [
        (475.2, [], "475.20"),
        (0.00021549, [], "0.000215"),
        (-0.0, [], "0.00"),
        (3e-9, [], "3.00e-09"),
        (0.99812, [0.9984], "0.9981"),
        (500.0, [500.00000000001], "500.00"),
    ],
)
def test_a_score_has_enough_digits(score, beside, text):
    assert score_text(score, beside) == text


def test_a_stored_variant_is_read():
    variant = read_variant(Path(__file__).parent.parent / "fixtures/variant-format-1")
    assert (variant.name, variant.position, variant.is_baseline, variant.grid) == ("n=3/λ", 1, True, ["env.id"])


def test_a_seed_that_reached_its_goal_early_keeps_its_score_and_cuts_no_curve_short():
    made_up(lambda config: 10 * config.seed, seeds=3)
    (log,) = Path("runs").rglob("seed=2/metrics.jsonl")
    log.write_text(json.dumps({"step": 100, "return": 50}) + "\n")
    found = groups()
    figure = study_plots.curves(found, plots.styles_for(grouping.labels_in_order(found)), plots.TRAINING)
    assert figure.axes[0].lines[-1].get_xydata().tolist() == [[100, 20], [900, 20]]
