"""Each notebook's cells, in order, at the smoke size."""

import ast
import importlib
import json
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells(path):
    """The parsed code after the install cell."""
    every = json.loads(path.read_bytes())["cells"]
    install, *rest = ("".join(cell["source"]) for cell in every if cell["cell_type"] == "code")
    assert "%pip install" in install
    return [ast.parse(source) for source in rest]


@each_notebook
def test_only_public_names_are_imported(path):
    statements = [statement for cell in cells(path) for statement in ast.walk(cell)]
    imports = [s for s in statements if isinstance(s, ast.ImportFrom) and "icljax" in s.module]
    assert imports
    for statement in imports:
        public = importlib.import_module(statement.module).__all__
        assert {alias.name for alias in statement.names} <= set(public)


@pytest.mark.slow
@each_notebook
def test_it_runs_and_draws(path, tmp_path, monkeypatch, own_registry):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ICLJAX_PRESET", "smoke")
    plt.switch_backend("agg")
    names = {"__name__": "__main__"}
    for cell in cells(path):
        shown = cell.body.pop().value if isinstance(cell.body[-1], ast.Expr) else ast.Constant(None)
        exec(compile(cell, path.name, "exec"), names)
        value = eval(ast.unparse(shown), names)
        assert getattr(value, "_repr_html_", lambda: "<")().lstrip().startswith("<")
    assert plt.get_fignums()
    plt.close("all")
