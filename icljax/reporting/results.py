"""Scores and reports as objects, which a notebook shows as a table and a figure."""

from __future__ import annotations

import base64
import dataclasses
import html
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from icljax.core import InputError, Prompt, Task, kind_of, lower_is_better
from icljax.core.errors import unknown
from icljax.evaluation import Estimate, Scores, estimate
from icljax.evaluation.evaluator import Kept
from icljax.reporting import latex, text, verdicts
from icljax.reporting.figures import axis_notes, figure_rows
from icljax.reporting.findings import Plot, learner_labels, read_claims, read_layout
from icljax.reporting.names import distinct_labels, is_error, readable
from icljax.reporting.pictures import by_condition
from icljax.reporting.plots import FIGURE_SIZE, plot_rows
from icljax.reporting.rows import lines, result_rows
from icljax.reporting.seed_files import PATTERN, joined, read_seed
from icljax.reporting.style import as_typed
from icljax.reporting.tables import Row, read_rows, reading, to_frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _choose(what: str, name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise InputError(unknown(what, name, known))
    return known[name]


class Transcript(NamedTuple):
    """What was asked and answered, as plain arrays. With several seeds, each starts with the seeds.

    If a task scores only some rows, all but `prompts` hold just those, padded with a truth of NaN.

    Attributes:
      prompts: `x` is `[prompts, N, dim]`, and `y` is `[prompts, N, outputs]`.
      queries: `[prompts, N, dim]`. Row n is what was asked after n examples.
      truth: The noiseless labels of the queries, `[prompts, N, outputs]`.
      predictions: By name, `[prompts, N]` values or `[prompts, N, classes]` probabilities.
    """

    prompts: Prompt
    queries: np.ndarray
    truth: np.ndarray
    predictions: dict[str, np.ndarray]

    @classmethod
    def of(cls, task: Task, kept: Kept, seeds: int | slice) -> "Transcript":
        """From the evaluator's record of a curve, for one seed or for a slice of them."""
        prompts, sizes, queries, truth = jax.tree.map(lambda array: array[seeds], kept.questions)
        if kept.questions.by_row:
            queries = np.take_along_axis(prompts.x, sizes.swapaxes(-1, -2), -2)[..., None, :]
            truth = np.where(sizes[..., None] >= 0, truth, np.nan).swapaxes(-2, -3)
        x, y = (scaling.original for scaling in task.scalings)
        predictions = {}
        for name, answers in kept.answers.items():
            plain = np.asarray(task.target.decode(answers[seeds].reshape(-1, task.target.outputs)))  # type: ignore[arg-type]
            predictions[name] = y(plain.reshape(*truth.shape[:-2], *plain.shape[1:]))
        asked = prompts.x if queries is None else queries[..., 0, :]
        prompts = prompts._replace(x=x(prompts.x), y=y(prompts.y))
        return cls(prompts, x(asked), y(truth[..., 0, :]), predictions)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Results:
    """Each learner's score on the same prompts, at every context length.

    The `options` of its methods are those of `icljax.evaluation.estimate`: `statistic="median"`,
    `interval="bootstrap"` and the bootstrap's `seed`.

    Attributes:
      measured: One series for each learner.
      references: The learners that are the task's references.
      by_seed: Whether a list of models was scored. Intervals are then over its seeds.
      kept: What `evaluate` keeps if it is passed `keep=True`. See `prompts` and `predictions`.
    """

    task: Task
    measured: Scores
    references: tuple[str, ...] = ()
    by_seed: bool = False
    kept: Transcript | None = None

    @property
    def scores(self) -> dict[str, Float[np.ndarray, "*seeds prompts N"]]:
        """Each learner's score on each prompt, at each context length."""
        return {k: v if self.by_seed else v[0] for k, v in self.measured.by_predictor().items()}

    @property
    def metric(self) -> str:
        """The metric's name."""
        return next(iter(self.measured.series))[2]

    @property
    def unreadable(self) -> dict[str, float]:
        """For each language model that wrote its answers, the share that could not be read."""
        rows = self.measured.tables.get("unreadable", ([],))[0]
        return {row["learner"]: row["share"] for row in rows}

    @property
    def prompts(self) -> Any:
        """The prompts that were scored."""
        return self._kept("prompts")

    @property
    def predictions(self) -> Any:
        """Each learner's predictions on `prompts`."""
        return self._kept("predictions")

    def _kept(self, what: str) -> Any:
        if self.kept is None:
            raise InputError(f"the {what} were not kept. Pass keep=True to evaluate.")
        return getattr(self.kept, what)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The context length of each of the N columns."""
        return tuple(map(int, next(iter(self.measured.series.values())).sizes))

    def _column(self, n: int) -> int:
        """The column that holds the scores with n examples."""
        sizes = list(self.sizes)
        if isinstance(n, bool) or not isinstance(n, int | np.integer) or n not in sizes:
            unbroken = sizes == list(range(sizes[0], sizes[-1] + 1))
            allowed = f"from {sizes[0]} to {sizes[-1]}" if unbroken else f"one of {sizes}"
            raise InputError(f"n must be {allowed}, not {n!r}.")
        return sizes.index(n)

    def rows(self, **options: Any) -> list[Row]:
        """Means or medians with 95% intervals, in the columns of `results.csv`."""
        return result_rows(self.measured, options, condition=kind_of(type(self.task)))

    def to_frame(self, **options: Any) -> Any:
        """`rows` as a pandas data frame."""
        return to_frame(self.rows(**options))

    def difference(self, first: str, second: str, n: int | None = None, **options: Any) -> Estimate:
        """The first's score less the second's, paired, with n examples or averaged over all.

        A median is that of the prompts' differences, which is not the difference of two medians.
        """
        gap = self.measured.of(first) - self.measured.of(second)
        gap = gap.mean(axis=-1) if n is None else gap[..., self._column(n)]
        return estimate(gap, self.measured.unit, **options)

    def plot(self, ax: Axes | None = None, *, log_y: bool | None = None, **options: Any) -> Axes:
        """Score by context length. References are grey.

        By default the axis is logarithmic if the metric is an error and no score is negative.
        """
        trained = [name for name in self.scores if name not in self.references]
        if log_y is None:
            negative = any((self.measured.of(name) < 0).any() for name in self.scores)
            is_default = self.metric == self.task.metric_name
            falls = lower_is_better(self.task) if is_default else is_error(self.metric)
            log_y = falls and not negative
        plot = Plot("", "", lines(trained, self.references), self.metric, log_y=log_y)
        return plot_rows(self.rows(**options), plot, ax)

    def _estimates(self, n: Sequence[int] | None, **options: Any) -> dict[str, dict[int, Estimate]]:
        """Each learner's score at these context lengths; by default the first, middle and last."""
        sizes, unit = self.sizes, self.measured.unit
        usual = [sizes[0], sizes[(len(sizes) - 1) // 2], sizes[-1]]
        columns = {k: self._column(k) for k in (usual if n is None else np.ravel(n).tolist())}
        return {
            name: {k: estimate(values[..., i], unit, **options) for k, i in columns.items()}
            for name, values in self.measured.by_predictor().items()
        }

    def to_latex(self, n: Sequence[int] | None = None, *, caption: str = "", **options: Any) -> str:
        """A booktabs table of each learner's score and 95% interval, at the context lengths `n`.

        The default is the first, middle and last length. A caption makes it a floating table.
        """
        found, labels = self._estimates(n, **options), distinct_labels(self.scores)
        median = " (median)" if options.get("statistic") == "median" else ""
        lengths = [f"$n = {length}$" for length in next(iter(found.values()))]
        grid = [[latex.escape(readable(self.metric) + median), *lengths]]
        for name, values in found.items():
            cells = ("{} [{}, {}]".format(*map(latex.number, v[:3])) for v in values.values())
            grid.append([latex.escape(labels[name]), *cells])
        return latex.tabular(grid, "l" + "r" * len(lengths), caption)

    def _summary(self) -> list[Row]:
        return [
            {self.metric: name}
            | {f"n = {n}": f"{v.mean:.3g} ± {v.high - v.mean:.2g}" for n, v in values.items()}
            | ({"unreadable": f"{self.unreadable.get(name, 0):.1%}"} if self.unreadable else {})
            for name, values in self._estimates(None).items()
        ]

    def __repr__(self) -> str:
        return text.table(self._summary())

    def _repr_html_(self) -> str:
        from matplotlib.figure import Figure

        figure, image = Figure(figsize=FIGURE_SIZE, layout="constrained"), io.BytesIO()
        self.plot(figure.subplots())
        figure.savefig(image, format="png", dpi=200)
        data = base64.b64encode(image.getvalue()).decode()
        classes = "tex2jax_ignore mathjax_ignore"  # Or a name with dollar signs would be typeset.
        return (
            to_frame(self._summary()).to_html(index=False, border=0, classes=classes)
            + f'<img width="640" alt="Score by context length" src="data:image/png;base64,{data}">'
            + f"<p><small>{axis_notes(figure)}</small></p>"
        )


class Report:
    """The results folder of an experiment. A notebook shows its page."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self._layout = read_layout(self.folder, "Pass a folder like WORKDIR/NAME-HASH.")
        self.claims: list[dict[str, Any]] = read_claims(self.folder)

    @property
    def scores(self) -> Scores:
        """Every seed's scores, from which the claims and the figures were computed."""
        if not (paths := list(self.folder.glob(f"scores/{PATTERN}"))):
            fix = "Open one setting of a sweep, or run the study again."
            raise InputError(f"{self.folder} has no scores. {fix}")
        return joined(list(map(read_seed, paths)))

    def _rows(self, table: str) -> list[Row]:
        expected = ["results", "summary", *self._layout.tables]
        saved = [path.stem for path in self.folder.glob("*.csv")]
        _choose("table", table, dict.fromkeys([*expected, *saved]))
        return read_rows(self.folder, table)

    def to_frame(self, table: str = "results") -> Any:
        """One of the CSV files, or "claims", as a pandas data frame."""
        import pandas

        return pandas.DataFrame(self.claims) if table == "claims" else to_frame(self._rows(table))

    def to_latex(self, table: str = "summary") -> str:
        """One of the CSV files, or "claims", as a booktabs table under its caption, if any."""
        if table == "claims":
            rows = [
                {
                    "kind": "main" if claim.get("main") else "exploratory",
                    "verdict": claim["verdict"],
                    "scope": verdicts.scope(claim),
                    "claim": claim["statement"],
                    "effect": claim["effect"],
                }
                | dict(zip(("low", "high"), claim["interval"], strict=True))
                for claim in self.claims
            ]
            return latex.table(rows)
        caption, labels = self._layout.tables.get(table, ""), learner_labels(self._layout.plots)
        return latex.table(self._rows(table), caption, labels)

    def plot(
        self, condition: str | None = None, ax: Axes | None = None, *, name: str | None = None
    ) -> Axes:
        """One panel of a figure of curves; by default, the first of the first."""
        plots = {plot.name: plot for plot in self._layout.plots if isinstance(plot, Plot)}
        plot = _choose("figure", name or next(iter(plots), ""), plots)
        with figure_rows(self.folder, plot) as rows:
            panels = by_condition(rows)
            condition = next(iter(panels)) if condition is None else condition
            ax = plot_rows(_choose("condition", condition, panels), plot, ax)
        ax.set_title(readable(condition), **as_typed(condition))
        return ax

    def __repr__(self) -> str:
        summary = text.table(read_rows(self.folder, "summary"))
        return f"{summary}\n\n{verdicts.for_terminal(self.claims)}".rstrip()

    def _repr_html_(self) -> str:
        path = self.folder / "report.html"
        with reading(path, "Write it again with icljax.reporting.render(folder)."):
            page = path.read_text(encoding="utf-8")
            if not page.rstrip().endswith("</html>"):
                raise ValueError("it is cut short")
        size = 'width="100%" height="720" style="border:0"'
        return f'<iframe sandbox srcdoc="{html.escape(page)}" {size}></iframe>'
