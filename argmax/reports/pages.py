"""A self-contained HTML page, whose figures and tables are also saved beside it as files."""

import base64
import hashlib
import html
import io
import json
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


class Page:
    """A page that is being written in a folder, with its figures and tables beside it.

    A hidden file there lists each of the page's files with its checksum. So writing the page again removes the files
    that it no longer has, and leaves any that a user has added or changed. Each title has a list of its own.
    """

    def __init__(self, title: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._title = title
        self._list_file = folder / f".{title.lower().replace(' ', '-')}.json"
        self._earlier = _read_checksums(self._list_file)
        self._written: dict[str, str] = {}

    def save_text(self, name: str, text: str) -> None:
        """Save a text file beside the page. `name` includes its suffix."""
        self._save(name, text.encode())

    def save_figure(self, figure: ReportFigure, name: str) -> str:
        """Save a figure as PNG and PDF, and return an HTML `<img>` element that embeds the PNG."""
        width = figure.get_figwidth()
        files = {"png": io.BytesIO(), "pdf": io.BytesIO()}
        for suffix, file in files.items():
            figure.savefig(file, format=suffix, dpi=PRINT_DPI if width <= WIDEST_FOR_PRINT else PAGE_DPI)
            self._save(f"{name}.{suffix}", file.getvalue())
        data = base64.b64encode(files["png"].getvalue()).decode()
        return f'<img alt="{html.escape(name)}" width="{width * PAGE_DPI:.0f}" src="data:image/png;base64,{data}">'

    def save_table(self, table: ReportTable, name: str) -> str:
        """Save a table as Markdown, CSV and LaTeX, and return it as HTML for the page."""
        for suffix, text in (("md", table.markdown()), ("csv", table.csv()), ("tex", table.latex())):
            self.save_text(f"{name}.{suffix}", text)
        return table.html()

    def finish(self, parts: Iterable[str]) -> None:
        """Write `index.html` with the HTML fragments in `parts`, and remove the files that only an earlier page had."""
        self.save_text("index.html", PAGE.format(title=self._title, body="\n".join(parts)))
        stale = self._earlier.keys() - self._written.keys()
        for path in [path for path in self.folder.iterdir() if path.name in stale]:  # no name leads out of the folder
            if path.is_file() and _checksum(path.read_bytes()) == self._earlier[path.name]:
                path.unlink()
        self._earlier = {}
        self._save_list()

    def _save(self, name: str, content: bytes) -> None:
        _write(self.folder / name, content)
        self._written[name] = _checksum(content)
        self._save_list()  # at once, so that the next page can also clear up after one that was interrupted

    def _save_list(self) -> None:
        _write(self._list_file, json.dumps(self._earlier | self._written, indent=1).encode())


def _write(path: Path, content: bytes) -> None:
    with write_atomically(path, durable=False) as file:
        file.write(content)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_checksums(path: Path) -> dict[str, str]:
    """The checksums by file name that an earlier page left. A missing or damaged list gives none."""
    try:
        checksums = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return checksums if isinstance(checksums, dict) else {}
