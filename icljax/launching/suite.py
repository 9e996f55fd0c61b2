"""Every experiment, and one page with every claim."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from icljax.core import FieldError, InputError, register
from icljax.core.errors import unknown
from icljax.experiments.experiment import Experiment
from icljax.launching.collection import Collection, Outcome, stacked
from icljax.launching.config_file import read_config, shipped_configs, shipped_sources
from icljax.launching.ledger import ledger
from icljax.launching.sweeps import build_experiment
from icljax.reporting import Findings, Table
from icljax.reporting.verdicts import VERDICTS

SOURCES = shipped_sources()


@register("all")
class Suite(Collection):
    """Runs the shipped configs at one preset, and gathers their claims.

    Attributes:
      configs: By default, every shipped config that states its `SOURCE`.
      data: The folder of image domains. Without it, only `smoke` can run `cross_domain`.
      same_seeds: Gives every experiment `seeds` even if that is 1, in place of its preset's number.
        A `seeds` flag sets it.
      experiments: What `prepared` reads from the configs.
    """

    preset: Literal["smoke", "small", "medium", "paper"] = "small"
    configs: tuple[str, ...] = tuple(SOURCES)
    data: str = ""
    same_seeds: bool = False
    experiments: tuple[Experiment, ...] | None = None

    def check(self) -> None:
        super().check()
        for name in self.configs:
            if name not in SOURCES:
                raise FieldError("configs", unknown("config", name, SOURCES))
        if not self._runnable:
            raise FieldError("data", "is not set. Pass --config.data=FOLDER of image domains.")

    def given_flags(self, flags: Iterable[str]) -> "Suite":
        return self.replace(same_seeds=True) if "seeds" in flags else self

    @property
    def _runnable(self) -> list[str]:
        images = bool(self.data) or self.preset == "smoke"
        return [name for name in dict.fromkeys(self.configs) if name != "cross_domain" or images]

    @property
    def parts(self) -> dict[str, Experiment]:
        return dict(zip(self._runnable, self.experiments or (), strict=False))

    def prepared(self, workdir: Path, dry_run: bool) -> "Suite":
        if set(self.configs) - set(self._runnable):
            logging.getLogger("icljax").warning("cross_domain is left out: it needs --config.data.")
        experiments = []
        for name in self._runnable:
            flags = {"seeds": str(self.seeds)} if self.seeds > 1 or self.same_seeds else {}
            flags |= {"data": self.data} if name == "cross_domain" else {}
            try:
                config = read_config(f"{shipped_configs()[name]}:{self.preset}", flags)
                experiments.append(build_experiment(config).prepared(workdir, dry_run))
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        return self.replace(experiments=tuple(experiments))

    def combine(self, outcomes: Mapping[str, Outcome]) -> Findings:
        found = {name: outcome.findings for name, outcome in outcomes.items()}
        claims = [
            claim._replace(id=f"{name}/{claim.id}", statement=f"[{name}] {claim.statement}")
            for name in found
            for claim in found[name].claims
        ]
        records = {name: [claim.record() for claim in found[name].claims] for name in found}
        summary = []
        for name in dict.fromkeys(self.configs):
            verdicts = [record["verdict"] for record in records.get(name, ())]
            counts = {verdict: verdicts.count(verdict) for verdict in VERDICTS}
            link = outcomes[name].link if name in outcomes else "not run: it needs --config.data"
            summary.append({"config": name, "source": SOURCES[name], **counts, "report": link})
        parts = [({"config": name}, found[name]) for name in found]
        tables = {
            "ledger": ledger(records),
            "results": Table(stacked("results", parts).rows),
            "summary": Table(summary, "Verdicts by experiment. Each report has its figures."),
        }
        if (models := stacked("models", parts)).rows:
            tables["models"] = models
        scale = {
            "smoke": "only shows that the code runs, so its verdicts mean nothing",
            "small": "is far below the papers' scale, so it does not settle their claims there",
            "medium": "is a replication at reduced scale, which may not carry over to the papers'",
            "paper": "is the published scale",
        }
        method = [f"The preset is {self.preset}, which {scale[self.preset]}."]
        return Findings("Every claim and its verdict", method, claims, tables, [])
