"""What a report keeps of its models, so that it can be written again without them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from icljax.core import kind_of
from icljax.evaluation import Scores
from icljax.learners import InContext
from icljax.reporting.findings import Findings, Line, Plot, Row, Table
from icljax.reporting.names import is_error
from icljax.reporting.rows import mean_row
from icljax.runs import ModelSpec, Trained
from icljax.runs.scalars import read_scalars
from icljax.training.forecast import step_work

Models = Mapping[str, Sequence[Trained]]  # By label, and then in the order of the seeds.
COSTS = {"weights": "Weights", "operations": "Operations of training"}  # By column.
Log = dict[int, float]  # By step.


def _each(models: Models, seeds: Sequence[int]) -> Iterator[tuple[Row, Trained]]:
    for label, by_seed in models.items():
        for seed, model in zip(seeds, by_seed, strict=True):
            yield {"model": label, "seed": seed}, model


def _operations(spec: ModelSpec, steps: int) -> float:
    """All the arithmetic behind a model, with that of any model that it started from."""
    products, others, _ = step_work(spec.learner, spec.objective, spec.train).times(steps)
    earlier = _operations(spec.start, spec.start.train.steps) if spec.start else 0
    return products + others + earlier


def models_table(models: Models, seeds: Sequence[int]) -> Table:
    """What each model cost, and where it is."""
    rows = []
    for labels, model in _each(models, seeds):
        learner = model.spec.model
        encoding = kind_of(type(learner.tokenizer)) if isinstance(learner, InContext) else None
        rows.append(
            {
                **labels,
                **{size: getattr(learner, size, None) for size in ("width", "layers")},
                "encoding": encoding,
                "weights": model.spec.parameters,
                "steps": model.step,
                "learning_rate": model.spec.train.learning_rate,
                "passes": model.passes,
                "operations": float(_operations(model.spec, model.step)),
                "seconds": round(model.seconds),
                "ms_per_step": model.step_seconds and 1e3 * model.step_seconds,
                "folder": f"models/{model.folder.parent.name}/{model.folder.name}",
            }
        )
    caption = (
        "The encoding is how a sequence model turns examples into tokens. Passes count "
        "forward-and-backward passes over one prompt. Steps, passes and seconds leave out any "
        "model that this one started from. Operations include it: they count all the arithmetic "
        "of training, with a pass as three forward passes over a prompt of full size. Seconds "
        "include compilation; the time of a step is from the fastest run of full-size steps."
    )
    return Table(rows, caption)


def log_table(models: Models, seeds: Sequence[int]) -> Table:
    """Each model's log of training, for a table "log"."""
    each = _each(models, seeds)
    return Table([labels | line for labels, model in each for line in read_scalars(model.folder)])


def watched_table(models: Models, seeds: Sequence[int]) -> Table:
    """What each model scored while it trained, for a table "watched"."""
    each = _each(models, seeds)
    return Table([labels | row for labels, m in each for row in m.history.to_dict("records")])


def rows_of(scores: Scores, table: str, label: str) -> list[Row]:
    """One model's rows of one of those tables."""
    return [row for row in scores.tables[table].rows if row["model"] == label]


def logs(scores: Scores, label: str, scalar: str) -> list[Log]:
    """One scalar of the table "log", for each seed of a model."""
    by_seed: dict[int, Log] = defaultdict(dict)
    for row in rows_of(scores, "log", label):
        if scalar in row:
            by_seed[row["seed"]][int(row["step"])] = row[scalar]
    return [by_seed[seed] for seed in scores.seeds]


def log_rows(scores: Scores, label: str, scalar: str, **labels: str) -> Iterator[Row]:
    """That scalar's mean and interval over the seeds, at each step that they all logged."""
    by_seed = logs(scores, label, scalar)
    for step in sorted(set(by_seed[0]).intersection(*by_seed)):
        yield mean_row(np.array([log[step] for log in by_seed]), **labels, step=step)


def inequalities(scores: Scores, rivals: Mapping[str, str]) -> Iterator[str]:
    """A sentence for each way in which some models, by name, differ by over a tenth."""
    for column, what in (("weights", "weights"), ("passes", "training passes")) if rivals else ():
        sizes = {name: rows_of(scores, "models", rivals[name])[0][column] for name in rivals}
        least, most = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        if sizes[most] > 1.1 * sizes[least]:
            yield (
                f"The rivals are not equal: {most} has {sizes[most]:,} {what}, and {least} "
                f"has {sizes[least]:,}."
            )


def history_rows(watched: Table) -> list[Row]:
    """A row for each watch, metric and step, with an interval over the seeds that reached it."""
    by_seed = defaultdict(list)
    for row in watched.rows:
        by_seed[row["watch"], row["model"], int(row["step"]), row["metric"]].append(row["score"])
    return [
        mean_row(np.array(scores), learner=watch, condition=model, step=step, metric=metric)
        for (watch, model, step, metric), scores in by_seed.items()
    ]


def history_plot(rows: Sequence[Row], metric: str, name: str = "history") -> Plot:
    """The figure of one metric, with a line for each watch."""
    watches = dict.fromkeys(row["learner"] for row in rows if row["metric"] == metric)
    lines = [Line(watch, watch, i) for i, watch in enumerate(watches)]
    caption = "Scores during training, on fixed prompts. Bands are 95% t intervals over the seeds."
    axes = (metric, "history", "step", "Step", is_error(metric))
    return Plot(name, caption, lines, *axes, where={"metric": metric})


def with_history(findings: Findings, drawn: bool) -> Findings:
    """The findings with the table "history", and if `drawn` a figure for each watched metric."""
    if not (rows := history_rows(findings.tables.get("watched", Table([])))):
        return findings
    metrics = dict.fromkeys(row["metric"] for row in rows if drawn)
    plots = [history_plot(rows, metric, f"history{i}") for i, metric in enumerate(metrics)]
    tables = findings.tables | {"history": Table(rows)}
    return findings._replace(tables=tables, plots=[*findings.plots, *plots])
