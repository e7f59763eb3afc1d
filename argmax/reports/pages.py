"""A self-contained HTML page, whose figures and tables are also saved beside it as files."""

import base64
import html
from collections.abc import Iterable
from pathlib import Path

from argmax.files import write_atomically
from argmax.reports.plots import ReportFigure
from argmax.reports.tables import ReportTable

PAGE_DPI = 150  # the page's pixels for each inch of a figure
PRINT_DPI = 300  # of the PNG of a figure that is narrow enough for a paper
WIDEST_FOR_PRINT = 7.5  # inches

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 1250px; margin: 2em auto; padding: 0 1em; color: #222; }}
img {{ max-width: 100%; vertical-align: top; margin: 0.5em 1em 0.5em 0; }}
table {{ border-collapse: collapse; margin: 1em 0; display: block; overflow-x: auto; font-size: 14px; }}
th, td {{ text-align: left; padding: 0.3em 0.6em; border-bottom: 1px solid #ddd; }}
.verdicts td:is(:first-child, :nth-child(4)) {{ white-space: nowrap; }}
.verdicts td:is(:nth-child(2), :last-child) {{ min-width: 8em; }}
[style*="text-align: right"] {{ font-variant-numeric: tabular-nums; }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def save_text(path: Path, text: str) -> None:
    """Write one of a report's text files, so that no reader or crash meets half of it."""
    with write_atomically(path, durable=False) as file:
        file.write(text.encode())


def save_page(title: str, parts: Iterable[str], out: Path) -> None:
    """Write `index.html` in the folder `out`, with the HTML fragments in `parts` under the title."""
    save_text(out / "index.html", PAGE.format(title=title, body="\n".join(parts)))


def save_figure(figure: ReportFigure, out: Path, name: str) -> str:
    """Save a figure in `out` as PNG and PDF, and return an HTML `<img>` element that embeds the PNG."""
    width = figure.get_figwidth()
    for suffix in ("png", "pdf"):
        with write_atomically(out / f"{name}.{suffix}", durable=False) as file:
            figure.savefig(file, format=suffix, dpi=PRINT_DPI if width <= WIDEST_FOR_PRINT else PAGE_DPI)
    data = base64.b64encode((out / f"{name}.png").read_bytes()).decode()
    return f'<img alt="{html.escape(name)}" width="{width * PAGE_DPI:.0f}" src="data:image/png;base64,{data}">'


def save_table(table: ReportTable, out: Path, name: str) -> str:
    """Save a table in `out` as Markdown, CSV and LaTeX, and return it as HTML for the page."""
    for suffix, text in (("md", table.markdown()), ("csv", table.csv()), ("tex", table.latex())):
        save_text(out / f"{name}.{suffix}", text)
    return table.html()
