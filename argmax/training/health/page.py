"""The doctor's page: what it has found in each run, above that run's curves."""

import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from argmax.errors import ArgmaxError
from argmax.reports import plots
from argmax.reports.pages import Page
from argmax.training.health import names
from argmax.training.health.findings import Cause, Finding
from argmax.training.health.history import History
from argmax.training.health.report import Examination

MOST_FIGURES = 6  # each takes a second or two
WIDE_RANGE = 100  # a panel whose sizes differ by more than this factor is drawn on a logarithmic scale


class Panel(NamedTuple):
    """One plot of the page. `curves` has each curve's label by its name in the log."""

    title: str
    curves: Mapping[str, str]
    is_share: bool = False


PANELS = (
    Panel("Return", {"return": "training", "eval_mean_return": "evaluation", names.RANDOM_RETURN: "random play"}),
    Panel("Fitted Q value on held-out data", {"holdout/fqe_value": "policy", "holdout/logged_value": "logged policy"}),
    Panel("Value at an episode's start", {names.PREDICTED_VALUE: "predicted", names.DISCOUNTED_RETURN: "followed"}),
    Panel("Q-values", {"q_max": "highest while acting", names.LARGEST_VALUE: "largest size in the replay"}),
    Panel("Loss", {"loss": "loss"}),
    Panel("An update's size beside the weights", {names.UPDATE_SIZE: "update"}),
    Panel("The weights' size beside their first", {names.WEIGHT_GROWTH: "weights"}),
    Panel("Share of dormant units", {names.DORMANT_SHARE: "dormant"}, is_share=True),
    Panel(
        "Greedy actions, as a share of states",
        {names.ACTION_CHANGES: "changed", names.TOP_ACTION_SHARE: "the commonest"},
        is_share=True,
    ),
    Panel("Chance of a random action", {"epsilon": "ε"}, is_share=True),
)


def write_page(examinations: Sequence[Examination], out: Path) -> None:
    """Write `index.html` in the folder `out`. Of many runs, those with the gravest findings get their curves."""
    ranked = sorted(examinations, key=lambda one: one.gravest.rank if one.gravest else len(Cause))
    parts = []
    try:
        page = Page("Argmax doctor", out)
        for number, examination in enumerate(ranked):
            parts.append(f"<h2>{html.escape(examination.name)}</h2><p>{html.escape(examination.outline)}</p>")
            parts.append(f"<ol>{''.join(map(_item, examination.findings))}</ol>")
            if number < MOST_FIGURES and (figure := _figure(examination.history)):
                parts.append(page.save_figure(figure, f"vital_signs_{number + 1}"))
        page.finish(parts)
    except OSError as error:
        raise ArgmaxError(f"cannot write the page to {out}: {error.strerror}. Choose a folder with --out.") from error


def _item(finding: Finding) -> str:
    cures = "".join(f"<li>{html.escape(cure)}</li>" for cure in finding.cures)
    return f"<li><b>{html.escape(finding.cause.value)}.</b> {html.escape(finding.evidence)}<ul>{cures}</ul></li>"


def _figure(history: History) -> plots.ReportFigure | None:
    """A figure with each of the panels for which the run's log has a curve. None if it has none."""
    panels = [panel for panel in PANELS if any(map(history.curve, panel.curves))]
    if not panels:
        return None
    figure, all_axes = plots.figure_with_panels(len(panels))
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw(axes, panel, history)
    return figure


def _draw(axes: Axes, panel: Panel, history: History) -> None:
    values: list[float] = []
    for (name, label), colour, marker in zip(panel.curves.items(), plots.COLOURS, "osx", strict=False):
        if curve := history.curve(name):
            values += curve.values()
            if name == names.RANDOM_RETURN:
                axes.axhline(values[-1], color="black", linestyle=":", label=label)
            else:
                dots = marker if len(curve) <= plots.CURVE_POINTS / 2 else None
                axes.plot(list(curve), list(curve.values()), marker=dots, markersize=4, color=colour, label=label)
    sizes = sorted(abs(value) for value in values if value)
    if panel.is_share:
        axes.set_ylim(-0.03, 1.03)
    elif panel is not PANELS[0] and sizes and sizes[-1] > WIDE_RANGE * sizes[0] and min(values) > 0:
        axes.set_yscale("log")
    elif panel is not PANELS[0] and sizes and min(values) > 0:  # from 0, so that a flat curve looks flat
        axes.set_ylim(0, 1.05 * sizes[-1])
    axes.set_xlim(0, 1.02 * max(history.position, 1))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    plots.label_axes(axes, panel.title, history.config.length.unit, "")
    if len(panel.curves) > 1:
        axes.legend(edgecolor="none")
