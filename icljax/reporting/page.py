"""The self-contained `report.html`, made from an experiment's saved files only."""

import base64
import json
import os
from pathlib import Path

from icljax.reporting import latex, text
from icljax.reporting.figures import write_figure
from icljax.reporting.findings import read_claims, read_layout
from icljax.reporting.names import heading
from icljax.reporting.tables import read_rows
from icljax.runs.files import read_json, write_atomically


def render(folder: str | os.PathLike[str]) -> Path:
    """Writes the figures, LaTeX tables and page of a results folder, and gives the page's path."""
    import jinja2

    folder = Path(folder).expanduser()
    layout, claims = read_layout(folder), read_claims(folder)
    config = read_json(folder / "config.json", "Run the experiment again.")
    tables = [(name, caption, read_rows(folder, name)) for name, caption in layout.tables.items()]
    figures = []
    for plot in layout.plots:
        image, caption = write_figure(folder, plot)
        figures.append((plot.name, caption, base64.b64encode(image).decode()))
    for name, caption, rows in tables:
        write_atomically(folder / f"{name}.tex", latex.table(rows, caption))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("icljax.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters |= {"cell": text.cell, "effect": text.effect, "heading": heading}
    templates.filters["scope"] = text.scope
    page = templates.get_template("report.html").render(
        layout=layout,
        claims=claims,
        few_seeds=text.FEW_SEEDS,
        config=json.dumps(config, indent=2, ensure_ascii=False),
        figures=figures,
        tables=tables,
    )
    write_atomically(folder / "report.html", page)
    return folder / "report.html"
