"""Running an experiment: check, train, evaluate, report."""

import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from icljax.core import InputError, to_plain
from icljax.core.registry import short_name
from icljax.evaluation import Scores, judge
from icljax.experiments import Experiment, Study
from icljax.launching.collection import Collection, Outcome, distinct, jobs, leaves
from icljax.launching.given_scores import GivenScores, setting_of
from icljax.launching.plan import Plan
from icljax.launching.sweeps import Sweep, build_experiment
from icljax.launching.tuning import Tuner, record_rates, trial_jobs
from icljax.reporting import Findings, render
from icljax.reporting.findings import save
from icljax.reporting.models import watched_table, with_history
from icljax.reporting.page import closing_screen
from icljax.reporting.seed_files import joined, write_seeds
from icljax.runs import Store
from icljax.runs.files import digest, write_json, writing
from icljax.runs.history import watched_steps
from icljax.runs.memory import check_memory
from icljax.runs.store import locked
from icljax.runs.stored_training import Job
from icljax.runtime.edits import current_code, is_editable, reference_classes, source_hash
from icljax.runtime.hosts import from_leader
from icljax.runtime.limits import explaining_memory
from icljax.runtime.numerics import unusual_settings
from icljax.runtime.progress import advance_run, whole_run

SECONDS_TO_REPORT = 8.0  # Typical of scoring one experiment and drawing its figures.


def launch(
    config: ConfigDict | Experiment,
    workdir: str | os.PathLike[str] = "runs",
    dry_run: bool = False,
    *,
    shard: tuple[int, int] | None = None,
    scores: Sequence[str | os.PathLike[str]] = (),
    quiet: bool = False,
) -> Path:
    """Runs an experiment, prints its summary and verdicts, and gives the folder of its results.

    Every check comes before any training.

    Args:
      config: What to run.
      workdir: Where models and results are stored.
      dry_run: Checks all but the workdir, lists the models and their cost, and writes nothing.
      shard: `(i, count)` trains every `count`th model from number i, for job i of an array. A job
        that then finds every model finished writes the report. With a `rate_search`, a job takes
        all the seeds of a model.
      scores: Folders with the stored scores of some seeds, which are then not trained or scored.
      quiet: Leaves out the summary and verdicts.
    """
    if shard and not 0 <= shard[0] < shard[1]:
        raise InputError(f"shard {shard[0]}/{shard[1]} does not exist. Number the jobs from 0.")
    experiment = config if isinstance(config, Experiment) else build_experiment(config)
    with current_code(experiment):
        store = Store(workdir)
        experiment = experiment.prepared(store.workdir, dry_run)
        given = GivenScores(scores, leaves(experiment).values())
        todo = given.remaining(leaves(experiment))
        share = _share(todo, *shard or (0, 1))
        _preflight(todo, store, share)
        given.adopt_rates(store)
        folder = from_leader(lambda: _folder(experiment, store))
        if dry_run:
            listed = Plan(todo, store, share).describe()
            from_leader(lambda: print(listed, f"Results would go to {folder}", sep="\n\n"))
            return folder

        from_leader(store.require_writable)
        reports = len(todo) + (len(todo) != 1)  # A collection has one more.
        # The forecast leaves out compiling, which the bar's own pace then covers.
        with whole_run(Plan(todo, store, share).seconds() + SECONDS_TO_REPORT * reports):
            left = _train_share(todo, store, share) if shard else 0
            outcome = None if left else _finish(experiment, store, given)
        if not outcome:
            note = f"Other jobs have {left} models left. The last to finish writes {folder}"
            from_leader(lambda: print(note))
        elif not quiet:
            from_leader(lambda: print(closing_screen(*outcome)))
        return outcome.folder if outcome else folder


def _preflight(todo: Mapping[str, Experiment], store: Store, share: list[Job]) -> None:
    for part in todo.values():
        part.preflight()
    for job in share:
        watched_steps(job.spec, job.watches)
    for spec in dict.fromkeys(job.spec for job in share):
        try:
            check_memory(spec)
        except InputError:
            # A machine that could not train a model may still score it.
            if _unfinished(store, [job for job in share if job.spec == spec]):
                raise


def _train_share(todo: Mapping[str, Experiment], store: Store, share: list[Job]) -> int:
    """Trains one job's models, and gives the number that all jobs together have left."""
    names = {job.spec.name for job in share}
    tuner = Tuner(store, lambda spec: spec.name in names)
    _train(store, filter(None, tuner.tuned(todo, share)))
    return _unfinished(store, tuner.tuned(todo, distinct(jobs(todo))))


def _share(todo: Mapping[str, Experiment], first: int, count: int) -> list[Job]:
    """One job's models. Seeds that wait for the same trials stay together."""
    every = distinct(jobs(todo))
    if not any(trial_jobs(todo)):
        return every[first::count]
    names = list(dict.fromkeys(job.spec.name for job in every))[first::count]
    return [job for job in every if job.spec.name in names]


def _train(store: Store, some: Iterable[Job]) -> None:
    store.get_all([job._replace(label=f"{job.label}, seed {job.seed}") for job in some])


def _unfinished(store: Store, some: Iterable[Job | None]) -> int:
    return sum(not (job and store.progress(job.spec, job.seed).finished) for job in some)


def _folder(experiment: Experiment, store: Store) -> Path:
    """Named for all that its results depend on: fields, models, JAX's settings and users' code."""
    specs = [spec for leaf in leaves(experiment).values() for spec in leaf.models().values()]
    models = [store.folder(spec, 0).parent.name for spec in specs]
    causes = [to_plain(experiment, defaults=False), models]
    if settings := unusual_settings():
        causes.append(settings)
    if is_editable(experiment):
        causes.append(source_hash((experiment, *reference_classes(experiment))))
    return store.workdir / f"{short_name(type(experiment))}-{digest(causes)}"


def _finish(
    experiment: Experiment, store: Store, given: GivenScores, prefix: str = "", swept: bool = False
) -> Outcome:
    """Trains what is left, evaluates, and writes the report.

    A setting of a sweep is `swept`. It need not make every main claim, since the sweep may.
    """
    if isinstance(experiment, Collection):
        swept = isinstance(experiment, Sweep)
        todo = given.remaining(leaves(experiment, prefix))
        if swept and not any(trial_jobs(todo)):  # Its settings may share a program.
            _train(store, jobs(todo))
        parts = experiment.parts.items()
        outcomes = {k: _finish(part, store, given, f"{prefix}{k}: ", swept) for k, part in parts}
        findings = experiment.combine(outcomes)
    else:
        findings = _findings(experiment, store, given, prefix)
        if not swept:
            experiment.require_main_claims([claim.id for claim in findings.claims])
    advance_run(f"{prefix}writing the report", SECONDS_TO_REPORT * 0.8)
    folder = from_leader(lambda: _folder(experiment, store))
    from_leader(lambda: _publish(experiment, findings, folder, given.any))
    advance_run(f"{prefix}writing the report", SECONDS_TO_REPORT * 0.2)
    return Outcome(findings, folder)


def _findings(experiment: Experiment, store: Store, given: GivenScores, prefix: str) -> Findings:
    """One experiment's judged findings, from the seeds that were given and those that it runs."""
    parts = given.read(experiment)
    fresh = [_run(rest, store, prefix) for rest in given.remaining({"": experiment}).values()]
    if parts and isinstance(experiment, Study):
        scores = joined(parts + [findings.scores for findings in fresh if findings.scores])
        findings = experiment.report(scores)
    else:
        (findings,) = fresh
    claims = judge(experiment.marked_claims(findings.claims), trained=bool(experiment.models()))
    recorded = findings.scores or Scores()
    tables = findings.tables | recorded.tables
    findings = findings._replace(
        claims=claims,
        answer=findings.answer or experiment.report_answer(claims),
        method=[*findings.method, *recorded.notes],
        tables={k: t for k, t in tables.items() if t.rows or k in ("results", "summary")},
    )
    return with_history(findings, drawn=bool(experiment.watch))


def _run(experiment: Experiment, store: Store, prefix: str) -> Findings:
    """Tunes, trains and scores. The findings' scores also record the tuning and the watches."""
    experiment, notes, tables = Tuner(store).searched(experiment)  # type: ignore[misc]
    choices, models = Tuner(store).trained(experiment, prefix)
    advance_run(f"{prefix}scoring", 0)
    with explaining_memory("scoring", "the task's points or the model's size"):
        findings = experiment.findings(models)
    scores = findings.scores or Scores()
    scores.notes += notes
    scores.tables |= {name: table for name, table in tables.items() if table.rows}
    if watched := {label: models[label] for label in models if experiment.watches(label)}:
        scores.tables["watched"] = watched_table(watched, experiment.seed_numbers)
    if experiment.rate_search and choices:
        record_rates(scores, experiment.rate_search, choices, models, store)
    return findings._replace(scores=scores)


def _publish(experiment: Experiment, findings: Findings, folder: Path, may_differ: bool) -> None:
    with locked(folder):
        if (may_differ or is_editable(experiment)) and (folder / "results.csv").exists():
            _keep_other_results(findings, folder)
        write_json(folder / "config.json", to_plain(experiment))
        save(findings, folder)
        if isinstance(experiment, Study) and findings.scores:
            write_seeds(findings.scores, setting_of(experiment), folder)
        render(folder)


def _outcome(folder: Path) -> bytes:
    files = (folder / "results.csv", folder / "claims.json")
    return b"".join(file.read_bytes() for file in files if file.exists())


def _keep_other_results(findings: Findings, folder: Path) -> None:
    """One config gives other results from other stored scores, or if its code reads a file."""
    with writing(folder), tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        save(findings, Path(scratch))
        if (earlier := _outcome(folder)) == _outcome(Path(scratch)):
            return
        aside = folder / f"earlier-{zlib.crc32(earlier):08x}"
        if not aside.exists():
            others = shutil.ignore_patterns(".*", "earlier-*")
            shutil.copytree(folder, Path(scratch, "copy"), ignore=others).rename(aside)
    logging.getLogger("icljax").warning("Other results were here, and are now in %s", aside)
