"""Running an experiment: check, train, evaluate, report."""

import os
import re
from pathlib import Path

from ml_collections import ConfigDict

from icljax.core import InputError, build, kind_of, to_plain
from icljax.experiments.experiment import Experiment
from icljax.reporting import Findings, render, text
from icljax.reporting.findings import save
from icljax.runs import ModelSpec, Store
from icljax.runs.files import digest, write_json
from icljax.runs.memory import check_memory
from icljax.runs.store import locked
from icljax.training.hosts import from_leader


def launch(
    config: ConfigDict | Experiment, workdir: str | os.PathLike[str] = "runs", dry_run: bool = False
) -> Path:
    """Runs an experiment, prints its summary and verdicts, and gives the folder of its results.

    Every check comes before any training. `dry_run` checks all but the workdir, lists the
    models, and writes nothing.
    """
    experiment = config if isinstance(config, Experiment) else build(Experiment, config)
    store = Store(workdir)
    experiment = experiment.prepared(store.workdir, dry_run)
    specs, seeds = experiment.models(), range(experiment.seeds)
    experiment.preflight()
    for spec in specs.values():
        try:
            check_memory(spec)
        except InputError:
            # A machine that could not train a model may still score it.
            if not all(store.progress(spec, seed).finished for seed in seeds):
                raise
    name = re.sub(r"\W", "", kind_of(type(experiment)).rpartition(":")[2])
    identity = [to_plain(experiment, defaults=False), [spec.name for spec in specs.values()]]
    folder = store.workdir / f"{name}-{digest(identity)}"
    if dry_run:
        plan = _plan(store, specs, experiment.seeds)
        from_leader(lambda: print(plan, f"Results would go to {folder}", sep="\n\n"))
        return folder

    from_leader(store.require_writable)
    models = {
        label: [store.get(spec, seed, label=f"{label}, seed {seed}") for seed in seeds]
        for label, spec in specs.items()
    }
    findings = experiment.findings(models)
    from_leader(lambda: _publish(experiment, findings, folder))
    return folder


def _publish(experiment: Experiment, findings: Findings, folder: Path) -> None:
    with locked(folder):
        write_json(folder / "config.json", to_plain(experiment))
        save(findings, folder)
        page = render(folder)
    summary = findings.tables["summary"]
    verdicts = text.verdicts([claim.record() for claim in findings.claims])
    print(f"\n{summary.caption}", text.table(summary.rows), verdicts, f"Report: {page}", sep="\n\n")


def _plan(store: Store, specs: dict[str, ModelSpec], seeds: int) -> str:
    def status(spec: ModelSpec, seed: int) -> str:
        progress = store.progress(spec, seed)
        if progress.finished:
            return "stored"
        return f"to resume from step {progress.step:,}" if progress.step else "to train"

    rows = [
        {
            "model": label,
            "seed": seed,
            "parameters": spec.parameters,
            "steps": spec.train.steps,
            "size": f"{4 * spec.parameters / 1e6:,.2f} MB",
            "status": status(spec, seed),
            "folder": store.folder(spec, seed),
        }
        for label, spec in specs.items()
        for seed in range(seeds)
    ]
    return text.table(rows) if rows else "There is nothing to train."
