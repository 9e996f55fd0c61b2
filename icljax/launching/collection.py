"""An experiment that is made of others."""

import abc
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from icljax.core import FieldError
from icljax.experiments.experiment import Experiment
from icljax.reporting import Findings, Table
from icljax.reporting.models import Models
from icljax.reporting.tables import Row
from icljax.runs import ModelSpec
from icljax.runs.stored_training import Job


class Outcome(NamedTuple):
    """What an experiment found, and the folder of its report."""

    findings: Findings
    folder: Path

    @property
    def link(self) -> str:
        """Its page, from the folder of another report."""
        return f"../{self.folder.name}/report.html"


class Collection(Experiment):
    """Runs each of its parts, which writes its own report, and then compares them in one more."""

    @property
    @abc.abstractmethod
    def parts(self) -> Mapping[str, Experiment]:
        """By label."""

    @abc.abstractmethod
    def combine(self, outcomes: Mapping[str, Outcome]) -> Findings:
        """The report on all the parts."""

    def check(self) -> None:
        for field in ("rate_search", "watch", "main_claims"):
            if getattr(self, field):
                raise FieldError(field, "belongs to one experiment. Set it in that config.")

    def models(self) -> dict[str, ModelSpec]:
        return {}

    def findings(self, models: Models) -> Findings:
        raise TypeError("A collection has no models of its own. Run it with launch().")


def leaves(experiment: Experiment, prefix: str = "") -> dict[str, Experiment]:
    """The experiments that are not collections, by the prefix of their models' labels."""
    if not isinstance(experiment, Collection):
        return {prefix: experiment}
    parts = [leaves(part, f"{prefix}{name}: ") for name, part in experiment.parts.items()]
    return {label: leaf for part in parts for label, leaf in part.items()}


def jobs(experiments: Mapping[str, Experiment]) -> Iterator[Job]:
    """The label, model and seed of all that some `leaves` train."""
    for prefix, experiment in experiments.items():
        for label, spec in experiment.models().items():
            for seed in experiment.seed_numbers:
                yield Job(prefix + label, spec, seed, experiment.watches(label))


def distinct(some: Iterable[Job]) -> list[Job]:
    """One job for each model and seed."""
    return list({(job.spec.name, job.seed): job for job in some}.values())


def stacked(name: str, parts: Iterable[tuple[Row, Findings]]) -> Table:
    """The parts' tables of this name one under another, with columns in front to tell them by."""
    tables = [(labels, found.tables[name]) for labels, found in parts if name in found.tables]
    rows = [labels | row | labels for labels, table in tables for row in table.rows]
    blank = {column: "" for row in rows for column in row}
    return Table([blank | row for row in rows], tables[0][1].caption if tables else "")
