"""The self-contained `report.html`, made from saved files only, and the terminal's summary."""

from __future__ import annotations

import base64
import io
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from icljax.reporting import latex, text, verdicts
from icljax.reporting.figures import axis_notes, draw_effects, draw_saved, effects_caption
from icljax.reporting.findings import Findings, learner_labels, read_claims, read_layout
from icljax.reporting.names import heading, labelled
from icljax.reporting.style import STYLE
from icljax.reporting.tables import read_rows, reading
from icljax.runs.files import read_json, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _write_figure(folder: Path, name: str, figure: Figure, caption: str) -> tuple[str, str, str]:
    """Writes `figures/NAME.pdf` and `.png`, and gives the name, the caption and a base64 PNG."""
    (folder / "figures").mkdir(exist_ok=True)
    for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", None)):
        image = io.BytesIO()
        figure.savefig(image, format=suffix, dpi=300, metadata=metadata)
        write_atomically(folder / "figures" / f"{name}.{suffix}", image.getvalue())
    caption = f"{caption} {axis_notes(figure)}".strip()
    return name, caption, base64.b64encode(image.getvalue()).decode()


def render(folder: str | os.PathLike[str]) -> Path:
    """Writes the figures, LaTeX tables and page of a results folder, and gives the page's path."""
    import jinja2
    import matplotlib

    folder = Path(folder).expanduser()
    layout, claims = read_layout(folder), read_claims(folder)
    config = read_json(folder / "config.json", "Run the experiment again.")
    tables = [(name, caption, read_rows(folder, name)) for name, caption in layout.tables.items()]
    main, labels = verdicts.main_claims(claims), learner_labels(layout.plots)
    with matplotlib.rc_context(STYLE):
        figures = [
            _write_figure(folder, plot.name, draw_saved(folder, plot), plot.caption)
            for plot in layout.plots
        ]
        with reading(folder / "claims.json"):
            strips = main and draw_effects(main)
        main_figure = strips and _write_figure(folder, "main_claims", strips, effects_caption(main))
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
        effects=main_figure,
        few_seeds=verdicts.FEW_SEEDS,
        config=json.dumps(config, indent=2, ensure_ascii=False),
        figures=figures,
        tables=[(name, caption, labelled(rows, labels)) for name, caption, rows in tables],
    )
    write_atomically(folder / "report.html", page)
    return folder / "report.html"


def closing_screen(findings: Findings, folder: Path) -> str:
    """What the terminal shows when a run ends: a table, the main verdicts and the page's path."""
    tables, labels = findings.tables, learner_labels(findings.plots)
    shown = [tables.get("overview") or tables["summary"], tables.get("differences")]
    parts = [
        f"{verdicts.wrapped(table.caption)}\n{text.table(labelled(table.rows, labels))}".strip()
        for table in shown
        if table
    ]
    parts.append(verdicts.for_terminal([claim.record() for claim in findings.claims]))
    return "\n" + "\n\n".join([*filter(None, parts), f"Report: {folder / 'report.html'}"])
