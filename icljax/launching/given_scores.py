"""Seeds whose scores are already stored, so that a run need not train or score them."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from icljax.core import InputError
from icljax.core.fingerprints import fingerprint, is_built_in
from icljax.core.nodes import contents, field_types, identity
from icljax.evaluation import Scores
from icljax.experiments import Experiment, Study
from icljax.reporting import Table
from icljax.reporting.seed_files import PATTERN, read_seed, read_setting
from icljax.runs import ModelSpec, Store
from icljax.runs.files import local_folder
from icljax.runtime.edits import is_editable, reference_classes, source_hash
from icljax.runtime.numerics import unusual_settings
from icljax.training import Train

# The members of a study that only read its scores.
_REPORTING = ("title", "claims_from", "tables", "figures", "method", "headline", "report_answer")
_LOGGING = ("keep", "log_every", "monitor", "validate_every", "validation_size")


def setting_of(study: Study) -> dict[str, Any]:
    """All that a seed's scores depend on: fields, JAX's settings, and users' code."""
    measured = [name for name in field_types(type(study)) if name not in study._incidental]
    values = tuple(getattr(study, name) for name in measured)
    trains = [part for part in contents(values) if isinstance(part, Train)]
    setting = identity(study) | {
        "what training keeps or logs": [[getattr(t, name) for name in _LOGGING] for t in trains],
        "JAX's settings": unusual_settings(),
        "your code": [
            "" if is_built_in(type(study)) else fingerprint(type(study), without=_REPORTING),
            source_hash((*values, *reference_classes(values))) if is_editable(values) else "",
        ],
    }
    # A user's class is the same class in a copy of its file, so its module is left out.
    return json.loads(re.sub(r'"kind": "[^"]*:', '"kind": "', json.dumps(setting)))


class GivenScores:
    """The files of scores in some folders, at any depth, that belong to some experiments."""

    def __init__(
        self, folders: Sequence[str | os.PathLike[str]], experiments: Iterable[Experiment]
    ) -> None:
        studies = {e: setting_of(e) for e in experiments if folders and isinstance(e, Study)}
        self.any = bool(folders)
        self._files: dict[Experiment, dict[int, Path]] = {study: {} for study in studies}
        for folder in (local_folder(folder, "scores") for folder in folders):
            paths = [folder] if folder.is_file() else sorted(folder.rglob(PATTERN), key=_rank)
            found = {path: read_setting(path) for path in paths}
            if not any(setting in studies.values() for setting, _ in found.values()):
                raise InputError(_mismatch(folder, [s for s, _ in found.values()], studies))
            for study, wanted in studies.items():
                for path, (setting, seed) in found.items():
                    if setting == wanted:
                        self._files[study].setdefault(seed, path)
        for study in studies:
            if unused := sorted({*self._files[study]} - {*study.seed_numbers}):
                logging.getLogger("icljax").warning(
                    "The scores of seeds %s are left out. Set seeds and first_seed to cover them.",
                    unused,
                )

    def _missing(self, experiment: Experiment) -> range:
        """From the first seed that has no file to the last."""
        seeds = [s for s in experiment.seed_numbers if s not in self._files.get(experiment, ())]
        return range(seeds[0], seeds[-1] + 1) if seeds else range(0)

    def remaining(self, experiments: Mapping[str, Experiment]) -> dict[str, Experiment]:
        """Those that still lack seeds, each cut down to the seeds that it lacks."""
        return {
            prefix: e
            if seeds == e.seed_numbers
            else e.replace(first_seed=seeds[0], seeds=len(seeds))
            for prefix, e in experiments.items()
            if (seeds := self._missing(e))
        }

    def adopt_rates(self, store: Store) -> None:
        """Gives the store each study's tuned rates, so that further seeds need no new search."""
        for study, files in self._files.items():
            search = None if study.search() else study.rate_search
            if not (search and files and self._missing(study)):
                continue
            trials = read_seed(files[min(files)]).tables.get("rate_trials", Table([])).rows
            chosen: dict[ModelSpec | None, ModelSpec] = {}
            for label, spec in study.models().items():
                rows = [row for row in trials if row["model"] == label]
                if losses := {row["learning_rate"]: row["validation_loss"] for row in rows}:
                    started = spec.replace(start=chosen.get(spec.start, spec.start))
                    chosen[spec] = search.adopt(store, started, losses).spec

    def read(self, experiment: Experiment) -> list[Scores]:
        """The scores of each of its other seeds."""
        seeds = [s for s in experiment.seed_numbers if s not in self._missing(experiment)]
        return [read_seed(self._files[experiment][seed]) for seed in seeds]


def _rank(path: Path) -> tuple[int, int, Path]:
    """A report comes before the earlier results in its subfolders, and before a smaller run."""
    return len(path.parts), -len(list(path.parent.glob(PATTERN))), path


def _mismatch(
    folder: Path, found: Sequence[dict[str, Any]], studies: Mapping[Study, dict[str, Any]]
) -> str:
    """Says why a folder is of no use, by the stored setting that is nearest to a wanted one."""
    if not studies:
        return "scores: this experiment is not a Study, so it stores none. Leave them out."
    if not found:
        return f"scores: {folder} holds no {PATTERN}. Pass a report's folder, or a workdir."
    differences = [
        [name for name in wanted | stored if wanted.get(name) != stored.get(name)]
        for wanted in studies.values()
        for stored in found
    ]
    field = min(differences, key=lambda names: ("kind" in names, len(names)))[0]
    return f"scores: those in {folder} differ in {field}. Use the config and flags that made them."
