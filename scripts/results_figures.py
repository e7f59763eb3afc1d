"""Draw the figures of the README and of docs/results.md from the data in results/."""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter
from PIL import Image, ImageSequence

import argmax
from argmax.reports.plots import COLOURS, ReportFigure, label_axes

ROOT = Path(__file__).resolve().parent.parent
FIGURES = ROOT / "docs" / "figures"
LEGEND = {"loc": "upper left", "fontsize": 8, "frameon": False}
Curve = list[tuple[int, float]]
SMALL_TASKS = {  # each task's sweep, which is a folder in results/
    "CartPole-v1": "cartpole",
    "Acrobot-v1": "acrobot",
    "MountainCar-v0": "mountaincar",
    "LunarLander-v3": "lunarlander",
    "MinAtar/Breakout-v0": "minatar",
    "MinAtar/SpaceInvaders-v0": "minatar",
}


def read_curves(file: str, by: tuple[str, ...], **wanted: str) -> dict[tuple[str, ...], Curve]:
    """Read (step, return) curves from a CSV file in results/, keyed by the columns in `by`.

    Only the rows that have the `wanted` value in each named column are read.
    """
    found = defaultdict(list)
    for row in csv.DictReader((ROOT / "results" / file).read_text().splitlines()):
        if wanted.items() <= row.items():
            found[tuple(row[key] for key in by)].append((int(row["step"]), float(row["return"])))
    return found


def draw_runs(axes: Axes, sweep: str, task: str) -> Line2D:
    """Draw a task's training return for each seed at the sweep's largest budget, and return one line for a legend."""
    runs = read_curves(f"{sweep}/curves.csv", ("group", "seed"), task=task, kind="training").values()
    budget = max(curve[-1][0] for curve in runs)
    longest = [curve for curve in runs if curve[-1][0] > 0.9 * budget]
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for curve in longest:
        axes.plot(*zip(*curve, strict=True), color=COLOURS[0], linewidth=1.2, alpha=0.8)
    return axes.lines[-1]


def small_tasks() -> ReportFigure:
    """A figure of the training return on each of the six small tasks."""
    figure = ReportFigure(11, 5.6)
    for axes, (task, sweep) in zip(figure.subplots(2, 3).flat, SMALL_TASKS.items(), strict=True):
        draw_runs(axes, sweep, task)
        label_axes(axes, task, "steps", "training return")
    return figure


def atari() -> ReportFigure:
    """A figure of the training return on three Atari games, beside Dopamine's published curves."""
    figure = ReportFigure(11, 4)
    for axes, game in zip(figure.subplots(1, 3), ("breakout", "qbert", "name_this_game"), strict=True):
        lines = {"atari.yaml": draw_runs(axes, "sticky_games", game)}
        published = read_curves("dopamine.csv", ("agent",), game=game)
        for ((agent,), curve), colour in zip(published.items(), (COLOURS[1], COLOURS[3]), strict=False):
            (lines[f"Dopamine's {agent}"],) = axes.plot(*zip(*curve, strict=True), "--", color=colour)
        label_axes(axes, game.replace("_", " ").title(), "steps of 4 frames", "training return")
        axes.legend(lines.values(), lines.keys(), **LEGEND)
    return figure


def pong() -> ReportFigure:
    """A figure of the training return on Pong."""
    figure = ReportFigure(5.2, 3.2)
    axes = figure.subplots()
    draw_runs(axes, "pong", "pong")
    label_axes(axes, "atari.yaml on Pong", "steps", "training return")
    return figure


def film_pong(path: Path) -> None:
    """Save a GIF of the pretrained agent starting a game of Pong.

    All frames share one small palette, which more than halves the file.
    """
    argmax.video(argmax.load("pretrained:pong"), path, q_bars=True, max_steps=400)
    with Image.open(path) as film:
        palette = film.convert("RGB").quantize(16, Image.Quantize.MAXCOVERAGE)
        frames = [
            frame.convert("RGB").quantize(palette=palette, dither=Image.Dither.NONE)
            for frame in ImageSequence.Iterator(film)
        ]
    frames[0].save(path, save_all=True, append_images=frames[1:], loop=0, duration=70)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    film_pong(FIGURES / "pong.gif")
    for draw in (small_tasks, atari, pong):
        draw().savefig(FIGURES / f"{draw.__name__}.png", dpi=100)
