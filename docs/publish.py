"""Copies reports' claims, summaries and scores into docs/measured, and rewrites the docs' tables.

    python docs/publish.py [NAME=FOLDER ...]

NAME is CONFIG.PRESET, and FOLDER holds its report. `all.PRESET` takes each experiment of that run.
A page marks a table's place with `<!-- NAME -->` and `<!-- end -->`, each on a line of its own.
"""

import csv
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from icljax.launching.ledger import joint_verdict, ledger
from icljax.launching.sweeps import AT
from icljax.reporting import text
from icljax.reporting.findings import read_claims
from icljax.reporting.names import heading, readable
from icljax.reporting.tables import read_rows, read_table
from icljax.reporting.verdicts import main_claims

DOCS = Path(__file__).parent
RESULTS = DOCS / "measured"
PAGES = (DOCS / "results.md", *sorted(DOCS.glob("papers/*.md")))
_KEPT = (
    "claims.json",
    "summary.csv",
    "classes.csv",
    "exponents.csv",
    "learning.csv",
    "learning_rates.csv",
    "rate_trials.csv",
    "recipes.csv",
    "shift.csv",
    "stages.csv",
)
_DATA_SETS = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "mnist": "MNIST"}

Row = Mapping[str, Any]


def copy(name: str, folder: Path) -> None:
    """Keeps one report's claims and summary tables, and the scores of a `medium` one."""
    if name.startswith("all."):
        for row in read_table(folder, "summary"):
            if row["report"].startswith("../"):
                copy(row["config"] + name.removeprefix("all"), (folder / row["report"]).parent)
        return
    read_claims(folder)  # Refuses a wrong folder before anything is deleted.
    (RESULTS / name).mkdir(exist_ok=True)
    for file in _KEPT:
        (RESULTS / name / file).unlink(missing_ok=True)
        if (folder / file).exists():
            shutil.copy(folder / file, RESULTS / name)
    if name.endswith(".medium"):
        settings = read_table(folder, "settings") if (folder / "settings.csv").exists() else []
        reports = {row["setting"].replace(" ", ""): folder / row["report"] for row in settings}
        for setting, page in (reports or {"": folder / "report.html"}).items():
            kept = RESULTS / name / "scores" / setting
            shutil.copytree(page.parent / "scores", kept, dirs_exist_ok=True)


def _markdown(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    fields = (re.sub(r"^(task|model|train)\.|\.kind\b", "", column) for column in columns)
    headings = (
        re.sub(r"(?<== )\w+$", lambda value: readable(value[0]), _DATA_SETS.get(field, field))
        for field in fields
    )
    headings = (heading(readable(field)).replace("_", " ") for field in headings)
    lines = [[own[0].upper() + own[1:] for own in headings], ["---"] * len(columns)]
    lines += [[str(row.get(column, "")) for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _number(value: Any) -> str:
    return "n/a" if value is None else _cell(float(value))


def _cell(value: Any) -> str:
    return readable(value) if isinstance(value, str) else text.cell(value).replace("-", "−")


def _verdict(claim: Row) -> str:
    if None in claim["interval"]:
        return "not judged"
    mean, low, high = map(_number, (claim["effect"], *claim["interval"]))
    scope = "" if claim["scope"] == "method" else " for these models"
    return f"{claim['verdict']}{scope}: {mean}" + f" [{low}, {high}]" * (low != high)


def _claims(name: str) -> list[Row]:
    """A row for each claim, with a column for each setting of a sweep."""
    rows: dict[str, dict[str, str]] = {}
    for claim in read_claims(RESULTS / name):
        id, _, setting = claim["id"].partition(AT)
        label = f"**`{id}`** (main)" if claim.get("main") else f"`{id}`"
        rows.setdefault(id, {"claim": label})[setting or "verdict and effect"] = _verdict(claim)
    return list(rows.values())


def _effect(template: str, tests: Sequence[Row]) -> str:
    """Words with the effect of the weakest test in place of `{}`, or 100 times it for `{%}`."""
    weakest, scale = max(tests, key=lambda test: test["p_value"]), 100 if "{%}" in template else 1
    if None in weakest["interval"]:
        return "Not judged"
    mean, low, high = (_number(scale * v) for v in (weakest["effect"], *weakest["interval"]))
    words = re.sub(r"\{%?\}", mean + f" [{low}, {high}]" * (low != high), template)
    return words + f", in the weakest of {len(tests)} tests" * (len(tests) > 1)


def _main_claims() -> list[Row]:
    """The rows of `main_claims.csv`, whose first pattern in `tests` gives the effect."""
    rows = []
    for row in csv.DictReader((DOCS / "main_claims.csv").read_text("utf-8").splitlines()):
        folder = RESULTS / f"{row['config']}.medium"
        made = main_claims(read_claims(folder)) if (folder / "claims.json").exists() else []
        found = [[c for c in made if fnmatchcase(c["id"], p)] for p in row["tests"].split(";")]
        verdict, effect, scale = "not tested", row["effect"], row["scale"]
        if all(found):
            verdict, scope = joint_verdict([c for c in made if any(c in tests for tests in found)])
            verdict = f"**{verdict}**" + " for these models" * (scope != "method")
            effect, first = _effect(effect, found[0]), found[0][0]
            scale += f", {first['count']} seeds" * first["interval_over"].startswith("seeds")
        elif row["config"]:
            verdict, effect = "not run", ""
        link = f"[{'Figure' if row['figure'].endswith('.png') else 'Details'}]({row['figure']})"
        rows.append(
            {"no.": row["number"], "paper": row["paper"], "claim": row["claim"], "verdict": verdict}
            | {"effect": effect, "scale": scale, "see": link * (verdict != "not run")}
        )
    return rows


def _pivot(name: str, across: str, learners: Sequence[str], metric: str) -> list[Row]:
    """The summary's means, with a column for each value of `across`; for some learners, or all."""
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for row in read_table(RESULTS / name, "summary"):
        if (learners and row["learner"] not in learners) or (metric and row["metric"] != metric):
            continue
        named = list(row)[: list(row).index("mean")]
        labels = {k: readable(row[k]) for k in named if k not in (across, "n")}
        if metric:
            labels.pop("condition")
        if len(labels) > 1:
            labels.pop("metric", None)
        rows.setdefault(tuple(labels.values()), labels)[row[across]] = _number(row["mean"])
    return list(rows.values())


def _columns(name: str, table: str, columns: Sequence[str]) -> list[Row]:
    """Some columns of a stored table, or all."""
    return [
        {column: _cell(row[column]) for column in columns or row}
        for row in read_rows(RESULTS / name, table)
    ]


def table(request: str) -> str:
    """The table that a marker asks for.

    That is `main`, `ledger`, `NAME` for claims, `[METRIC of ]NAME by COLUMN[: LEARNERS]`, or
    `NAME/TABLE[: COLUMNS]`.
    """
    if request == "main":
        return _markdown(_main_claims())
    if request == "ledger":
        found = ledger(
            {f.parent.stem: read_claims(f.parent) for f in RESULTS.glob("*.medium/claims.json")}
        ).rows
        return _markdown([{**row, "test": row["test"] and f"`{row['test']}`"} for row in found])
    if "/" in request:
        name, _, rest = request.partition("/")
        own, _, columns = rest.partition(": ")
        return _markdown(_columns(name, own, columns.split()))
    name, _, rest = request.partition(" by ")
    across, _, learners = rest.partition(": ")
    metric, _, name = name.rpartition(" of ")
    return _markdown(_pivot(name, across, learners.split(), metric) if across else _claims(name))


def rewritten(page: str) -> str:
    """The page with each marked table made afresh."""
    marked = re.compile(r"^<!-- (?!end)([^\n]+) -->\n.*?^<!-- end -->", re.DOTALL | re.MULTILINE)
    return marked.sub(lambda m: f"<!-- {m[1]} -->\n\n{table(m[1])}\n\n<!-- end -->", page)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        config, _, path = argument.partition("=")
        copy(config, Path(path))
    for file in PAGES:
        file.write_text(rewritten(file.read_text("utf-8")), "utf-8")
