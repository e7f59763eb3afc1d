"""The part of a report that answers "is it better?"."""

import html

from argmax.reports.comparing import display, verdicts
from argmax.reports.pages import Page
from argmax.reports.plots import Styles
from argmax.reports.results import RunGroups
from argmax.reports.tables import ReportTable

BY_TASK = (
    "<h2>Is it better than {}?</h2><p>The difference is a group's mean score less the baseline's, with its own 95% "
    "interval. The probability of improvement is the chance that one of its runs beats one of the baseline's. A "
    "verdict needs p below 0.05, and p allows for the number of rows, so an interval can miss 0 with no verdict. "
    "<i>Cannot tell</i> does not mean that the two are equal: the interval shows how far apart they may be.</p>"
)
MARKERS = "<p>A filled marker has the verdict better or worse.</p>"
OVER_TASKS = (
    "<h3>Over all tasks</h3><p>Each task counts the same, whatever the scale of its scores. A verdict is about these "
    "tasks, and not about others.</p>"
)
NO_BASELINE = "<p>To see whether one group is better than another, name a baseline: <code>--baseline NAME</code>.</p>"


def comparison_section(
    groups: RunGroups, baseline: str | None, styles: Styles, width: float | None, page: Page
) -> tuple[list[str], dict[str, ReportTable]]:
    """Compare the groups with the baseline, and save the tables and the figure beside `page`.

    Returns the page's HTML fragments, and the tables by name. There are no tables if there is nothing to compare.
    """
    if baseline is None:
        return [NO_BASELINE] if any(len(by_label) > 1 for by_label in groups.values()) else [], {}
    if not (pairs := verdicts.pair_with_baseline(groups, baseline)):
        return [], {}
    comparisons = verdicts.compare_by_task(pairs)
    tables = {"comparison": display.by_task_table(comparisons)}
    table = page.save_table(tables["comparison"], "comparison")
    parts = [BY_TASK.format(html.escape(baseline)), f'<div class="verdicts">{table}</div>']
    if figure := display.differences_figure(comparisons, baseline, styles, width):
        parts += [page.save_figure(figure, "comparison"), MARKERS]
    if overall := verdicts.compare_over_tasks(pairs):
        tables["overall"] = display.over_tasks_table(overall)
        parts += [OVER_TASKS, page.save_table(tables["overall"], "overall")]
    return parts, tables
