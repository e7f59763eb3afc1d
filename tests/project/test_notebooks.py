import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.parent.parent.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)
def test_each_runs_and_shows_its_progress(path):
    notebook = nbformat.read(path, 4)
    if path.stem == "own_idea":
        claims = "assert errors[-1] < errors[0] and evaluation.mean_return > 100 and agent.engine == 'compiled'"
        notebook.cells.append(nbformat.v4.new_code_cell(claims))
    if path.stem == "self_play":  # a short run
        notebook.cells[1].source = notebook.cells[1].source.replace(':env"}', ':env", "steps": 3000}')
    NotebookClient(notebook, timeout=300).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("<progress" in data.get("text/html", "") and "<polyline" in data["text/html"] for data in shown)
    assert any(re.match(r"<Evaluation: .*mean return", data.get("text/plain", "")) for data in shown)
    if path.stem == "quick_start":
        assert any("image/png" in data for data in shown)
        assert any("<video" in data.get("text/html", "") for data in shown)
