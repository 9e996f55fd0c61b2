"""Seeds whose scores are already stored, so that a run need not train or score them."""

import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from icljax.core import InputError
from icljax.core.nodes import identity
from icljax.evaluation import Scores
from icljax.experiments import Experiment, Study
from icljax.reporting.seed_files import PATTERN, read_seed, read_setting
from icljax.runs.files import local_folder
from icljax.runtime.edits import is_editable, reference_classes, source_hash
from icljax.runtime.numerics import unusual_settings


def setting_of(experiment: Experiment) -> dict[str, Any]:
    """All that a seed's scores depend on: fields, JAX's settings, and users' code in the fields."""
    setting = identity(experiment)
    values = tuple(getattr(experiment, name) for name in setting if hasattr(experiment, name))
    code = is_editable(values) and source_hash((*values, *reference_classes(values)))
    return json.loads(json.dumps(setting | {"JAX's settings": unusual_settings(), "code": code}))


class GivenScores:
    """The files of scores in some folders, at any depth, that belong to some experiments."""

    def __init__(
        self, folders: Sequence[str | os.PathLike[str]], experiments: Iterable[Experiment]
    ) -> None:
        studies = {e: setting_of(e) for e in experiments if folders and isinstance(e, Study)}
        self._files: dict[Experiment, dict[int, Path]] = {study: {} for study in studies}
        for folder in (local_folder(folder, "scores") for folder in folders):
            # A report comes before the earlier results that it keeps in a subfolder.
            paths = sorted(folder.rglob(PATTERN), key=lambda path: (len(path.parts), path))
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

    def read(self, experiment: Experiment) -> list[Scores]:
        """The scores of each of its other seeds."""
        seeds = [s for s in experiment.seed_numbers if s not in self._missing(experiment)]
        return [read_seed(self._files[experiment][seed]) for seed in seeds]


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
