"""One experiment at every combination of some fields' values."""

import copy
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from icljax.core import FieldError, Node, register
from icljax.evaluation import Judged, judge
from icljax.evaluation.claims import AnyClaim
from icljax.experiments.experiment import Experiment
from icljax.launching.collection import Collection, Outcome, stacked
from icljax.launching.contrasts import differences, is_number, scaling
from icljax.launching.flags import follow, idle_flags, idle_sweeps, refuse_idle, with_flags
from icljax.launching.overrides import (
    SWEEP,
    as_text,
    depends_on,
    editable_copy,
    explicit_flags,
    set_fields,
    steps_of,
    swept_fields,
    values_before_flags,
)
from icljax.reporting import Findings, Line, Plot, Table
from icljax.reporting.findings import interval_columns
from icljax.reporting.names import readable
from icljax.reporting.tables import Row

_MAX_SETTINGS = 1000
_MAX_PANELS = 24
_STACKED = (
    "results",
    "overview",
    "beside_best",
    "summary",
    "learning",
    "learning_rates",
    "recipes",
    "models",
)
_BORDERS = ("threshold", "lower_threshold")

AT = " at "  # In a claim's id, between its own id and its setting.


def sweep(config: ConfigDict, values: Mapping[str, Iterable[Any]]) -> ConfigDict:
    """`config`, to be run at every combination of the values of some dotted fields.

    Its report compares the settings with each other, paired by seed and by test prompt.

    >>> config = icljax.launching.read_config("train:smoke")
    >>> config = sweep(config, {"task.dim": [2, 5], "model.mixers": ["attention", "mamba"]})
    >>> len(build_experiment(config).settings)
    4
    """
    config, fields = editable_copy(config), swept_fields(config)
    for path, listed in values.items():
        if isinstance(listed, str) or not isinstance(listed, Iterable):
            raise FieldError(f"sweep.{path}", f"must be a list of values, as in [{listed!r}].")
        fields[path] = tuple(map(as_text, listed))
    with config.ignore_type():
        config[SWEEP] = tuple(fields.items())
    return config


class Setting(Node):
    """One combination of values, as text, and the experiment that has them."""

    values: tuple[str, ...]
    experiment: Experiment


def build_experiment(config: ConfigDict) -> Experiment:
    """The experiment of a config, or its `Sweep` if it lists values."""
    if not (fields := swept_fields(config)):
        experiment = with_flags(config, flags := explicit_flags(config))
        refuse_idle(idle_flags(config, experiment, flags, values_before_flags(config)))
        return experiment
    for path, values in fields.items():
        if not values or len(set(values)) < len(values):
            raise FieldError(f"sweep.{path}", "must list each value once, and at least one.")
    if (count := math.prod(map(len, fields.values()))) > _MAX_SETTINGS:
        raise FieldError("sweep", f"has {count:,} settings, and the limit is 1,000. List fewer.")
    flags = {p: text for p, text in explicit_flags(config).items() if p not in fields}
    again = {path: text for path, text in flags.items() if depends_on(path, fields)}
    settings, skipped, before = [], [], values_before_flags(config)
    idle = set(flags)  # A flag need only matter in one setting.
    for values in itertools.product(*fields.values()):
        changed, chosen = copy.deepcopy(config).unlock(), dict(zip(fields, values, strict=True))
        del changed[SWEEP]
        try:
            skipped.append(set_fields(changed, again | chosen, optional=again.__contains__))
            experiment = with_flags(changed, flags | chosen)
            earlier = {path: before[path] for path in idle & {*before}}
            idle = idle_flags(changed, experiment, flags | chosen, earlier)
        except FieldError as error:
            raise FieldError(f"sweep, at {_label(chosen)}", str(error)) from None
        settings.append(Setting(values=values, experiment=experiment))
    for path in again:
        if all(path in errors for errors in skipped):
            raise skipped[0][path]
    swept = Sweep(fields=tuple(fields), settings=tuple(settings))
    refuse_idle(idle | idle_sweeps(swept.chosen, [each.experiment for each in settings]))
    return swept


def _label(chosen: Mapping[str, str]) -> str:
    return ", ".join(f"{path} = {value}" for path, value in chosen.items())


def _cell(experiment: Experiment, path: str, text: str) -> Any:
    """A swept value for a table: a number if its field is one, and otherwise the text as typed."""
    value = functools.reduce(follow, steps_of(path), experiment)
    return value if isinstance(value, int | float) else text


def _verdicts(claims: list[Judged]) -> Table:
    """Whether each claim gets the same verdict at every setting that tests it."""
    settings: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for claim in claims:
        name, at, label = claim.id.partition(AT)
        if at:
            settings[name][claim.verdict].append(label)
    rows: list[Row] = [
        {"claim": name, "at_every_setting": "varies" if len(at) > 1 else next(iter(at))}
        | {"where": "; ".join(f"{v} at {', '.join(at[v])}" for v in at) * (len(at) > 1)}
        for name, at in settings.items()
        if sum(map(len, at.values())) > 1
    ]
    return Table(rows, "Whether each claim's verdict holds at every setting.")


@register("sweep")
class Sweep(Collection):
    """One experiment at several settings. `icljax.sweep` and `--config.sweep.FIELD` make it."""

    fields: tuple[str, ...]
    settings: tuple[Setting, ...]

    @property
    def chosen(self) -> list[dict[str, str]]:
        """Each setting's values, by field."""
        return [dict(zip(self.fields, each.values, strict=True)) for each in self.settings]

    @property
    def parts(self) -> dict[str, Experiment]:
        pairs = zip(self.chosen, self.settings, strict=True)
        return {_label(chosen): setting.experiment for chosen, setting in pairs}

    def prepared(self, workdir: Path, dry_run: bool) -> "Sweep":
        ready = [
            s.replace(experiment=s.experiment.prepared(workdir, dry_run)) for s in self.settings
        ]
        return self.replace(settings=tuple(ready))

    def _place(self, chosen: Mapping[str, str], panel: str) -> Row:
        """Where a setting is drawn: the first field is the axis, and others split the panels."""
        first = self.fields[0]
        ticks, tick = list(dict.fromkeys(each[first] for each in self.chosen)), chosen[first]
        rest = _label({path: value for path, value in chosen.items() if path != first})
        value = tick if all(map(is_number, ticks)) else ticks.index(tick)
        return {"condition": "\n".join(filter(None, [panel, rest])), "value": value, "tick": tick}

    def _effects(self, claims: list[Judged]) -> Iterator[Row]:
        """The effect of each setting's main claims, beside the values that they must pass."""
        settings = {_label(chosen): chosen for chosen in self.chosen}
        for claim in claims:
            name, _, label = claim.id.partition(AT)
            if label in settings and claim.main and math.isfinite(claim.effect.low):
                row = self._place(settings[label], name) | interval_columns(claim.effect)
                yield {"learner": "effect"} | row
                for line, border in zip(_BORDERS, claim.claim.borders[::-1], strict=False):
                    yield {"learner": line} | row | dict.fromkeys(("mean", "low", "high"), border)

    def _comparison(self, found: list[Findings], curves: Plot) -> Iterator[Row]:
        """The end of each curve."""
        for chosen, findings in zip(self.chosen, found, strict=True):
            ends: dict[tuple[str, str], Row] = defaultdict(dict)
            for row in findings.tables[curves.table].rows:
                if all(str(row[column]) == text for column, text in (curves.where or {}).items()):
                    ends[row["learner"], row["condition"]] = row
            for (learner, condition), row in ends.items():
                place = self._place(chosen, condition * (len({c for _, c in ends}) > 1))
                interval = {name: row.get(name, math.nan) for name in ("mean", "low", "high")}
                yield {"learner": learner} | place | interval

    def combine(self, outcomes: Mapping[str, Outcome]) -> Findings:
        found = [outcome.findings for outcome in outcomes.values()]
        experiments = list(self.parts.values())
        shown: list[AnyClaim] = [
            claim._replace(id=f"{claim.id}{AT}{label}", statement=f"{label}: {claim.statement}")
            for (label, part), each in zip(self.parts.items(), found, strict=True)
            for claim in part.claims_in(experiments, each)
        ]
        first = experiments[0]
        across = first.marked_claims(first.claims_across(experiments, found))
        made = [*across, *(claim for each in found for claim in each.claims)]
        first.require_main_claims({claim.id for claim in made})
        claims = judge([*across, *shown])

        cells = [
            {path: _cell(part, path, text) for path, text in chosen.items()}
            for chosen, part in zip(self.chosen, experiments, strict=True)
        ]
        links = [{"setting": label, "report": outcome.link} for label, outcome in outcomes.items()]
        tables = {"verdicts": _verdicts(claims)}
        tables |= {name: stacked(name, zip(cells, found, strict=True)) for name in _STACKED}
        tables["differences"] = differences(self.chosen, found)
        tables["settings"] = Table(links, "Each setting's own report.")
        plots = []
        firsts = [next((p for p in each.plots if isinstance(p, Plot)), None) for each in found]
        if (curves := firsts[0]) and all(p and p.table == curves.table for p in firsts):
            lines = {line.learner: line for plot in firsts if plot for line in plot.lines}
            tables["comparison"] = Table(list(self._comparison(found, curves)))
            caption = f"The end of each curve, by {self.fields[0]}. Bands are 95% intervals."
            y_label = f"{readable(curves.y_label)} at the last point"
            plot = Plot("sweep", caption, list(lines.values()), y_label, "comparison", "value")
            if len({row["condition"] for row in tables["comparison"].rows}) <= _MAX_PANELS:
                plots.append(plot._replace(x_label=self.fields[0], log_y=curves.log_y))
        tables["effects"] = Table(list(self._effects(claims)))
        if 0 < len({row["condition"] for row in tables["effects"].rows}) <= _MAX_PANELS:
            caption = f"Each main claim's effect, by {self.fields[0]}. Bands are 95% intervals."
            drawn = [Line("effect", "Effect", 0), *(Line(b, b, style="--") for b in _BORDERS)]
            axes = ("effects", "value", self.fields[0], False)
            plots.append(Plot("effects", caption, drawn, "Effect", *axes))
        fits, figures = scaling(self.chosen, experiments, found)
        tables, plots = tables | fits, plots + figures
        title = f"{found[0].title}, by {' and '.join(self.fields)}"
        method = [text for text in found[0].method if all(text in each.method for each in found)]
        if claims:
            method.append(
                "Verdicts here are corrected over all the settings together, so a "
                "setting's own report may decide more."
            )
        return Findings(title, method, claims, {k: t for k, t in tables.items() if t.rows}, plots)
