"""Running an experiment: check, train, evaluate, report."""

import os
import re
from pathlib import Path

from ml_collections import ConfigDict

from icljax.core import InputError, kind_of, to_plain
from icljax.experiments.collection import Collection, Outcome, jobs
from icljax.experiments.experiment import Experiment
from icljax.experiments.sweeps import build_experiment
from icljax.reporting import Findings, render, text
from icljax.reporting.findings import save
from icljax.runs import ModelSpec, Store
from icljax.runs.files import digest, write_json
from icljax.runs.memory import check_memory
from icljax.runs.origins import forget_compiled
from icljax.runs.store import locked
from icljax.runtime.hosts import from_leader

Job = tuple[str, ModelSpec, int]


def launch(
    config: ConfigDict | Experiment,
    workdir: str | os.PathLike[str] = "runs",
    dry_run: bool = False,
    *,
    shard: tuple[int, int] | None = None,
    quiet: bool = False,
) -> Path:
    """Runs an experiment, prints its summary and verdicts, and gives the folder of its results.

    Every check comes before any training.

    Args:
      config: What to run.
      workdir: Where models and results are stored.
      dry_run: Checks all but the workdir, lists the models, and writes nothing.
      shard: `(i, count)` trains every `count`th model from number i, for job i of an array. A job
        that then finds every model finished writes the report.
      quiet: Leaves out the summary and verdicts.
    """
    if shard and not 0 <= shard[0] < shard[1]:
        raise InputError(f"shard {shard[0]}/{shard[1]} does not exist. Number the jobs from 0.")
    experiment = config if isinstance(config, Experiment) else build_experiment(config)
    store = Store(workdir)
    forget_compiled(experiment)
    experiment = experiment.prepared(store.workdir, dry_run)
    every = list({(job[1].name, job[2]): job for job in jobs(experiment)}.values())
    own = every[shard[0] :: shard[1]] if shard else every
    experiment.preflight()
    for spec in dict.fromkeys(spec for _, spec, _ in own):
        try:
            check_memory(spec)
        except InputError:
            # A machine that could not train a model may still score it.
            if _unfinished(store, [job for job in own if job[1] == spec]):
                raise
    folder = _folder(experiment, store)
    if dry_run:
        plan = _plan(store, own)
        from_leader(lambda: print(plan, f"Results would go to {folder}", sep="\n\n"))
        return folder

    from_leader(store.require_writable)
    if shard:
        for label, spec, seed in own:
            store.get(spec, seed, label=f"{label}, seed {seed}")
        if left := _unfinished(store, every):
            note = f"Other jobs have {left} models left. The last to finish writes {folder}"
            from_leader(lambda: print(note))
            return folder
    findings = _finish(experiment, store).findings
    if not quiet:
        from_leader(lambda: _print(findings, folder))
    return folder


def _unfinished(store: Store, some: list[Job]) -> int:
    return sum(not store.progress(spec, seed).finished for _, spec, seed in some)


def _folder(experiment: Experiment, store: Store) -> Path:
    name = re.sub(r"\W", "", kind_of(type(experiment)).rpartition(":")[2])
    models = [spec.name for _, spec, seed in jobs(experiment) if seed == 0]
    return store.workdir / f"{name}-{digest([to_plain(experiment, defaults=False), models])}"


def _finish(experiment: Experiment, store: Store, prefix: str = "") -> Outcome:
    """Trains what is left, evaluates, and writes the report."""
    if isinstance(experiment, Collection):
        parts = experiment.parts.items()
        findings = experiment.combine({k: _finish(v, store, f"{prefix}{k}: ") for k, v in parts})
    else:
        seeds = range(experiment.seeds)
        models = {
            label: [store.get(spec, seed, label=f"{prefix}{label}, seed {seed}") for seed in seeds]
            for label, spec in experiment.models().items()
        }
        findings = experiment.findings(models)
    folder = _folder(experiment, store)
    from_leader(lambda: _publish(experiment, findings, folder))
    return Outcome(findings, folder)


def _publish(experiment: Experiment, findings: Findings, folder: Path) -> None:
    with locked(folder):
        write_json(folder / "config.json", to_plain(experiment))
        save(findings, folder)
        render(folder)


def _print(findings: Findings, folder: Path) -> None:
    summary = findings.tables["summary"]
    verdicts = text.verdicts([claim.record() for claim in findings.claims])
    parts = [f"\n{summary.caption}", text.table(summary.rows), verdicts]
    print(*filter(None, parts), f"Report: {folder / 'report.html'}", sep="\n\n")


def _plan(store: Store, some: list[Job]) -> str:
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
        for label, spec, seed in some
    ]
    return text.table(rows) if rows else "There is nothing to train."
