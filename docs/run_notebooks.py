"""Runs notebooks, and saves their outputs in them, so that they can be read without running.

    pip install nbclient ipykernel && python docs/run_notebooks.py notebooks/*.ipynb

The install cell is skipped. Models are stored in `runs`, under the current folder.
"""

import sys

import nbformat
from nbclient import NotebookClient


def run(path: str) -> None:
    """Rewrites one notebook."""
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"][1:]
    shown = nbformat.v4.new_notebook(cells=code, metadata=notebook.metadata)
    done = NotebookClient(shown, timeout=None, record_timing=False, coalesce_streams=True).execute()
    for cell, ran in zip(code, done.cells, strict=True):
        cell.execution_count = ran.execution_count
        # Progress bars go to stderr, and a viewer that forbids frames would show a report as blank.
        cell.outputs = [output for output in ran.outputs if output.get("name") != "stderr"]
        for data in (output.data for output in cell.outputs if "data" in output):
            if data.get("text/html", "").startswith("<iframe"):
                del data["text/html"]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        run(argument)
