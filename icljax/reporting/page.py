"""The self-contained `report.html`, made from an experiment's saved files only."""

import base64
import json
import os
from pathlib import Path

import jinja2

from icljax.reporting import text
from icljax.reporting.figures import write_figure
from icljax.reporting.findings import read_table
from icljax.runs.files import read_json, write_atomically


def render(folder: str | os.PathLike[str]) -> Path:
    """Draws the figures and the page of an experiment's folder, and gives the page's path."""
    folder = Path(folder)
    layout, claims, config = (
        read_json(folder / f"{name}.json", "Run the experiment again.")
        for name in ("report", "claims", "config")
    )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("icljax.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters |= {"cell": text.cell, "effect": text.effect}
    page = templates.get_template("report.html").render(
        layout=layout,
        claims=claims,
        config=json.dumps(config, indent=2),
        figures=[
            (plot, base64.b64encode(write_figure(folder, plot)).decode())
            for plot in layout["plots"]
        ],
        tables=[(name, note, read_table(folder, name)) for name, note in layout["tables"].items()],
    )
    write_atomically(folder / "report.html", page)
    return folder / "report.html"
