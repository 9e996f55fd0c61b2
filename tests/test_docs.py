"""The manual's code and links."""

import doctest
import importlib
import json
import re
import runpy
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import icljax
from icljax.launching import launch, read_config
from icljax.launching.sweeps import build_experiment
from icljax.main import _overrides
from icljax.reporting.findings import read_claims

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
QUICK = ("architecture", "garg", "meta-learners", "verdicts")


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[path], re.DOTALL)


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=() if path.stem in QUICK else pytest.mark.slow)
        for path in PAGES
        if blocks(path, "python")
    ],
)
def test_the_examples_run(path, tmp_path_factory, monkeypatch, own_registry, request):
    folder = tmp_path_factory.getbasetemp() / "docs"  # Pages that train one model share it.
    folder.mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    plt.switch_backend("agg")
    if path.stem == "garg":
        pytest.importorskip("torch", reason="needs the torch extra")
        (folder / "garg_run").symlink_to(request.getfixturevalue("reference") / "garg_run")
    names = {"__name__": __name__}
    exec(re.sub(r"steps=\d{3,}", "steps=20", "\n".join(blocks(path, "python"))), names)
    if "get_config" in names:
        assert build_experiment(names["get_config"]())
    plt.close("all")


def with_examples():
    files = (path for path in ROOT.glob("icljax/**/*.py") if ">>> " in path.read_text())
    return sorted(".".join(path.relative_to(ROOT).with_suffix("").parts) for path in files)


@pytest.mark.slow
@pytest.mark.parametrize("module", with_examples())
def test_the_docstring_examples_give_what_they_show(module, tmp_path, monkeypatch, own_registry):
    monkeypatch.chdir(tmp_path)
    names = {"icljax": icljax, "jax": jax, "jnp": jax.numpy, "np": np}
    failed, tried = doctest.testmod(importlib.import_module(module), extraglobs=names)
    assert tried and not failed


def test_every_command_is_a_valid_config():
    scripts = (block.replace("\\\n", "") for path in PAGES for block in blocks(path, "sh"))
    commands = re.findall(r"icljax\.main --config=(configs/\S+)(.*)", "".join(scripts))
    assert len(commands) > 10
    for config, rest in commands:
        flags = [flag for flag in rest.replace('"', "").split() if flag.startswith("--config.")]
        build_experiment(read_config(config, _overrides(flags)))


def test_every_link_leads_somewhere():
    for path, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", text):
            target = (path.parent / file).resolve() if file else path
            assert target.exists(), (path.name, file)
            titles = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, (path.name, file, anchor)


@pytest.mark.slow
@pytest.mark.parametrize(
    "folder",
    # The study of images needs its data, which the project does not ship.
    [p.parent for p in ROOT.glob("docs/measured/*/scores") if p.parent.stem != "cross_domain"],
    ids=lambda folder: folder.name,
)
def test_the_committed_scores_give_the_committed_verdicts(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(launch.__globals__, "render", lambda folder: None)
    report = icljax.run(folder.name.replace(".", ":"), workdir=tmp_path, scores=folder)
    committed = read_claims(folder)
    assert not list(tmp_path.glob("models/*"))
    for field in ("id", "main", "verdict", "effect"):
        assert [c[field] for c in report.claims] == pytest.approx([c[field] for c in committed])


@pytest.mark.slow
def test_the_reference_is_that_of_the_docstrings(command):
    """A new process has only the classes that icljax itself registers."""
    pages = f"runpy.run_path({str(ROOT / 'docs' / 'reference.py')!r})['pages']()"
    code = f"import json, runpy; print(json.dumps({{str(k): v for k, v in {pages}.items()}}))"
    made = json.loads(command(python=("-c", code)).finish()[0])
    assert len(made) == 5
    for path, text in made.items():
        assert PAGES[Path(path)] == text, "run python docs/reference.py"


def test_the_published_tables_are_those_of_the_committed_reports():
    publish = runpy.run_path(str(ROOT / "docs" / "publish.py"))
    for path in publish["PAGES"]:
        assert publish["rewritten"](PAGES[path]) == PAGES[path]
    edited = PAGES[ROOT / "docs" / "results.md"].replace("supported: ", "supported: 1", 1)
    assert publish["rewritten"](edited) != edited
