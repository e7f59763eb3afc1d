import csv
import itertools
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from argmax.config.loading import load_config
from argmax.config.stored import config_text
from argmax.reports import grouping, plots, rescoring, results, statistics, study_plots
from argmax.reports.tables import ReportTable
from tests import toys


def write_run(score, finished=True, **settings):
    """Write a run folder with made-up results under runs/."""
    folder = Path("runs", str(len(list(Path().glob("runs/*")))))
    folder.mkdir(parents=True)
    config = load_config(
        {"env": {"id": "CartPole-v1"}, **{key.replace("__", "."): value for key, value in settings.items()}}
    )
    (folder / "config.yaml").write_text(config_text(config))
    (folder / "metrics.jsonl").write_text(
        "".join(json.dumps({"step": n * 100, "return": score * n / 9}) + "\n" for n in range(1, 10))
    )
    (folder / "summary.json").write_text(json.dumps({"finished": finished, "steps": 900, "eval_mean_return": score}))


def report(name="table"):
    argmax.report("runs", "report")
    return read(name)


def read(name):
    return list(csv.DictReader(Path(f"report/{name}.csv").read_text().splitlines()))


def test_runs_are_grouped_by_what_differs():
    for seed, score in enumerate((10, 30)):
        write_run(score, seed=seed, agent__name="dqn", threads=seed + 1)
        write_run(score + 1, seed=seed, agent__name="rainbow", finished=bool(seed))
    write_run(5, agent__name="dqn", agent__gamma=0.5)
    write_run(-9, agent__name="dqn", env__id="Acrobot-v1")
    rows = report()
    assert [[row[key] for key in ("task", "group", "seeds", "not scored", "mean return")] for row in rows] == [
        ["Acrobot-v1", "dqn, agent.gamma=0.99", "1", "0", "-9.0"],
        ["CartPole-v1", "dqn, agent.gamma=0.5", "1", "0", "5.0"],
        ["CartPole-v1", "dqn, agent.gamma=0.99", "2", "0", "20.0"],
        ["CartPole-v1", "rainbow, agent.gamma=0.99", "1", "1", "31.0"],
    ]
    assert [bool(row["low"]) for row in rows] == [False, False, True, False]
    assert [float(rows[2][end]) for end in ("low", "high")] == pytest.approx([20 - 127.062, 20 + 127.062], abs=1e-3)
    assert Path("report/curves.pdf").read_bytes().startswith(b"%PDF")
    page = Path("report/index.html").read_text()
    assert page.count("src=") == page.count('src="data:image/png') == 1


@pytest.mark.parametrize(("count", "games"), [(1, 1), (4, 2), (12, 1)])
def test_a_legend_keeps_off_the_curves_and_takes_none_of_their_room(count, games):
    for number, game in itertools.product(range(count), ["ALE/Pong-v5", "ALE/Breakout-v5"][:games]):
        write_run(number, env__id=game, agent__target=f"{'a_long_module_name.' * 6}ideas:target_{number}")
    groups = grouping.group(results.find_results([Path("runs")]))
    styles = plots.styles_for(next(iter(groups.values())))
    figures = [study_plots.curves(groups, styles, plots.TRAINING)]
    if games > 1:
        figures.append(study_plots.aggregates(results.human_normalized(groups), styles))
    for figure in figures:
        figure.draw_without_rendering()
        (legend,) = figure.legends
        box = legend.get_window_extent()
        assert len(legend.get_texts()) == count
        assert figure.bbox.contains(*box.min)
        assert figure.bbox.contains(*box.max)
        assert not any(box.overlaps(axes.get_tightbbox()) for axes in figure.axes)
        assert figure.axes[-1].bbox.height > 1.3 * figure.dpi


def test_a_report_that_is_written_again_removes_its_stale_files_and_none_of_the_users(monkeypatch):
    monkeypatch.setattr(plots.ReportFigure, "savefig", lambda self, file, **options: file.write(b"figure"))
    for name in ("dqn", "rainbow"):
        write_run(1, agent__name=name)
    argmax.report("runs", "report", baseline="dqn", keys="return")
    for name in ("comparison.tex", "key-mine.png", "overall.md"):
        Path("report", name).write_text("mine")
    argmax.report("runs", "report")
    left = {path.name for path in Path("report").iterdir() if path.name.startswith(("comparison", "key", "overall"))}
    assert left == {"comparison.tex", "key-mine.png", "overall.md"}
    Path("report/.argmax-report.json").write_text("{")
    assert len(report()) == 2


def test_evaluations_and_any_logged_key_are_drawn(capsys):
    runs = [toys.train(f"runs/{seed}", seed=seed, eval__every=100) for seed in range(2)]
    groups = grouping.group(results.find_results([Path("runs")]))
    for key, kind in (("eval_mean_return", plots.EVALUATIONS), ("loss", plots.logged("loss"))):
        *_, line = study_plots.curves(groups, plots.styles_for(["double_dqn"]), kind).axes[0].lines
        assert list(line.get_xdata()) == [100, 200, 300]
        assert line.get_ydata() == pytest.approx(np.mean([[row[key] for row in run.metrics] for run in runs], axis=0))
    main(["report", "runs", "--out", "report", "--key", "loss/td"])
    assert {path.name for path in Path("report").glob("*.png")} == {"evaluations.png", "curves.png", "key-loss-td.png"}
    with pytest.raises(SystemExit, match="2"):
        main(["report", "runs", "--out", "report", "--key", "los"])
    assert "Did you mean 'loss'" in capsys.readouterr().err


def test_each_runs_summary_and_curve_are_kept():
    write_run(9, seed=10)
    write_run(18, seed=2, finished=False)
    assert [(row["seed"], row["steps"], row["mean return"]) for row in report("runs")] == [
        ("2", "900", ""),
        ("10", "900", "9.0"),
    ]
    curve = [(int(row["step"]), float(row["return"])) for row in read("curves") if row["seed"] == "2"]
    assert (curve[0], curve[-1]) == ((100, 2), (900, 18))
    assert [value for _, value in curve] == pytest.approx([step / 50 for step, _ in curve], abs=0.02)


def test_best_and_last_policies_are_scored_in_new_episodes():
    runs = [toys.train(f"runs/{seed}", seed=seed, eval__every=50, optimizer__lr=0.03) for seed in range(2)]
    write_run(0, finished=False, seed=5)
    main(["report", "runs", "--out", "report", "--episodes", "7"])
    best, last = (
        [argmax.evaluate(run.path / name, 7).mean_return for run in runs] for name in ("best.npz", "last.npz")
    )
    assert best != last
    scored = [row for row in read("runs") if row["mean return"]]
    assert [float(row["mean return"]) for row in scored] == pytest.approx(best, abs=1e-3)
    assert [float(row["last policy"]) for row in scored] == pytest.approx(last, abs=1e-3)
    (means,) = ([float(row["mean return"]), float(row["last policy"])] for row in read("table") if row["seeds"] == "2")
    assert means == pytest.approx([np.mean(best), np.mean(last)])
    evaluated = [int(row["step"]) for row in read("curves") if (row["seed"], row["kind"]) == ("0", "evaluation")]
    assert evaluated == [*range(50, 301, 50)]


def test_a_last_policy_that_is_the_best_plays_once(monkeypatch):
    run = toys.train("runs/0", eval__every=0)
    played = []
    monkeypatch.setattr(rescoring, "evaluate", lambda *args, **kw: played.append(args) or argmax.evaluate(*args, **kw))
    main(["report", "runs", "--out", "report", "--episodes", "3"])
    (row,) = read("runs")
    assert len(played) == 1
    assert float(row["last policy"]) == pytest.approx(argmax.evaluate(run.path / "last.npz", 3).mean_return, abs=1e-3)


@pytest.mark.parametrize(("episodes", "cause"), [("0", "greater than"), ("1", "cannot score")])
def test_what_cannot_be_scored_is_named(episodes, cause, capsys):
    write_run(1)
    with pytest.raises(SystemExit, match="2"):
        main(["report", "runs", "--out", "report", "--episodes", episodes])
    assert cause in capsys.readouterr().err


def test_human_normalized_scores_and_protocols():
    write_run(14.6, env__id="ALE/Pong-v5")
    write_run(14.6, env__id="PongNoFrameskip-v4", seed=1)
    write_run(1.7, env__id="ALE/Breakout-v5")
    rows = report("aggregates")
    assert [(row["aggregate"], row["runs"]) for row in rows] == [("IQM", "3"), ("median", "3"), ("mean", "3")]
    assert [float(row["score"]) for row in rows] == pytest.approx([0.5, 0.5, 0.5])
    write_run(0, env__id="ALE/Freeway-v5", env__atari={"protocol": "sticky"})
    with pytest.raises(ArgmaxError, match="different Atari protocols"):
        report()


def test_the_numbers_are_rliables():
    """From rliable 1.2.0 on the same scores, with 10,000 resamples."""
    scores = list((np.arange(30).reshape(6, 5) * 7 % 11 / 5 + np.arange(6)[:, None] / 3) ** 2)
    theirs = {"IQM": (3.5188889, 2.607, 4.655), "median": (3.5662222, 2.44, 4.857), "mean": (4.1838519, 3.366, 5.031)}
    for name, expected in theirs.items():
        value, *interval = statistics.with_interval(statistics.AGGREGATES[name], scores)
        assert value == pytest.approx(expected[0], rel=1e-6)
        assert interval == pytest.approx(expected[1:], rel=0.03)
    assert statistics.profile(scores, np.array([0.5, 2, 8])) == pytest.approx([26 / 30, 18 / 30, 4 / 30])


def test_a_game_with_more_seeds_weighs_no_more_in_the_iqm():
    even = [np.array([1.0, 9]), np.array([2.0, 3]), np.array([0.0, 7]), np.array([4.0, 20])]
    uneven = [np.tile(even[0], 3), *even[1:]]
    assert statistics.interquartile_mean(even) == statistics.interquartile_mean(uneven) == (2 + 3 + 4 + 7) / 4


@pytest.mark.parametrize("seeds", [1, 2, 3, 4])
def test_repeating_one_games_score_moves_no_aggregate_and_gives_no_interval(seeds):
    scores = [np.zeros(seeds), *np.array([[0.1], [0.2], [1], [5]])]
    cells = [statistics.table_cells(aggregate, scores) for aggregate in statistics.AGGREGATES.values()]
    assert cells == [[pytest.approx(value), None, None] for value in (1.3 / 3, 0.2, 6.3 / 5)]


def test_names_stay_text():
    name = "=<b>$x_1$ & 50% \\frac|"
    write_run(1, env={"id": name, "kwargs": {"a": "<script>$\\no$"}})
    write_run(2, env={"id": name})
    assert report()[0]["task"] == f"'{name} (env.kwargs.a=<script>$\\no$)"
    page = Path("report/index.html").read_text()
    assert "<b>" not in page
    assert "<script>" not in page
    table = ReportTable(["name", "score"], [[name, -1.0]])
    latex_row = r"=\ensuremath{<}b\ensuremath{>}\$x\_1\$ \& 50\% \textbackslash{}frac\textbar{} & -1.00 \\"
    assert latex_row in unpadded_lines(table.latex())
    assert r"| =\<b\>\$x\_1\$ \& 50% \\frac\| | -1.00 |" in unpadded_lines(table.markdown())
    assert html_cells(table) == [["name", "score"], [name, "-1.00"]]
    assert table.csv().endswith(",-1.0\n")


def unpadded_lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def html_cells(table):
    return [[cell.text.strip() for cell in row] for row in ElementTree.fromstring(table.html()).iter("tr")]


@pytest.mark.parametrize("label", ["1e5", "007", "1.50", "1,000", "nan", "True"])
def test_a_label_that_looks_like_a_number_is_not_rewritten(label):
    table = ReportTable(["name"], [[label]])
    assert unpadded_lines(table.markdown())[-1] == f"| {label} |"
    assert rf"{label} \\" in unpadded_lines(table.latex())
    assert html_cells(table) == [["name"], [label]]


def test_markup_is_escaped_once_in_the_header_and_at_the_start_of_a_row():
    table = ReportTable(["a|b_c"], [["[8, 8]"], ["*{x}`"]])
    head, _, *body = unpadded_lines(table.markdown())
    assert [head, *body] == [r"| a\|b\_c |", r"| \[8, 8\] |", r"| \*{x}\` |"]
    rows = [line for line in unpadded_lines(table.latex()) if line.endswith(r"\\")]
    assert rows == [r"a\textbar{}b\_c \\", r"{[}8, 8{]} \\", r"{*}\{x\}` \\"]


def test_no_text_turns_its_row_into_a_rule():
    table = ReportTable(["name", "seeds"], [["\x01", 3]])
    assert html_cells(table) == [["name", "seeds"], [r"\x01", "3"]]


def test_numbers_are_aligned_right_in_latex_and_html():
    table = ReportTable(["name", "steps", "low"], [["007", 1000, None], ["a\nb", 5, -0.001]])
    assert html_cells(table) == [["name", "steps", "low"], ["007", "1,000", ""], ["a b", "5", "-0.00100"]]
    for row in ElementTree.fromstring(table.html()).iter("tr"):
        assert [cell.get("style") for cell in row] == [None, "text-align: right;", "text-align: right;"]
    assert table.latex().startswith("\\begin{tabular}{lrr}\n")
    assert re.fullmatch(r"(\|-+){3}\|", table.markdown().splitlines()[1])


def test_no_runs_and_damaged_runs_are_named():
    with pytest.raises(ArgmaxError, match="no run in runs"):
        report()
    write_run(1)
    Path("runs/0/metrics.jsonl").write_text("{oops\n")
    with pytest.raises(ArgmaxError, match=r"runs.0.*damaged"):
        report()


def test_scores_that_were_measured_differently_are_tasks_of_their_own():
    write_run(50, agent__name="dqn", eval__max_steps=50)
    write_run(400, agent__name="rainbow")
    write_run(300, agent__name="dqn", env__wrappers=["NormalizeObservation"])
    assert sorted((row["mean return"], row["task"]) for row in report()) == [
        ("300.0", "CartPole-v1 (eval.max_steps=27000)"),
        ("400.0", "CartPole-v1 (eval.max_steps=27000)"),
        ("50.0", "CartPole-v1 (eval.max_steps=50)"),
    ]


def test_a_column_with_text_in_any_row_is_aligned_left():
    assert "{lr}" in ReportTable(["device", "score"], [[None, None], ["cpu", 1.0]]).latex()
