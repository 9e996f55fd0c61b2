"""The self-contained `report.html`, made from an experiment's saved files only."""

import base64
import json
import os
from pathlib import Path

from icljax.reporting import latex, text, verdicts
from icljax.reporting.figures import write_effects, write_figure
from icljax.reporting.findings import learner_labels, read_claims, read_layout
from icljax.reporting.names import heading, labelled
from icljax.reporting.tables import read_rows
from icljax.runs.files import read_json, write_atomically


def _embedded(name: str, image: bytes, caption: str) -> tuple[str, str, str]:
    return name, caption, base64.b64encode(image).decode()


def render(folder: str | os.PathLike[str]) -> Path:
    """Writes the figures, LaTeX tables and page of a results folder, and gives the page's path."""
    import jinja2

    folder = Path(folder).expanduser()
    layout, claims = read_layout(folder), read_claims(folder)
    config = read_json(folder / "config.json", "Run the experiment again.")
    tables = [(name, caption, read_rows(folder, name)) for name, caption in layout.tables.items()]
    main, labels = verdicts.main_claims(claims), learner_labels(layout.plots)
    figures = [_embedded(plot.name, *write_figure(folder, plot)) for plot in layout.plots]
    effects = _embedded("main_claims", *write_effects(folder, main)) if main else None
    for name, caption, rows in tables:
        write_atomically(folder / f"{name}.tex", latex.table(rows, caption, labels))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("icljax.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters |= {"cell": text.cell, "effect": verdicts.effect, "heading": heading}
    templates.filters["scope"] = verdicts.scope
    page = templates.get_template("report.html").render(
        layout=layout,
        answer=layout.answer or verdicts.answer(claims),
        main=main,
        exploratory=verdicts.exploratory_claims(claims),
        effects=effects,
        few_seeds=verdicts.FEW_SEEDS,
        config=json.dumps(config, indent=2, ensure_ascii=False),
        figures=figures,
        tables=[(name, caption, labelled(rows, labels)) for name, caption, rows in tables],
    )
    write_atomically(folder / "report.html", page)
    return folder / "report.html"
