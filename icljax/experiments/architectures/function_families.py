"""Which functions can be learned in context? "Probing In-Context Learning", 5.1 and 6.2."""

import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Annotated

import numpy as np

from icljax.core import FieldError, Range, register
from icljax.core.errors import unknown
from icljax.evaluation import Claim, estimate
from icljax.evaluation.errors import Errors, Scores
from icljax.experiments.architectures.study import Problem, Study
from icljax.experiments.architectures.system_claims import Ranking
from icljax.experiments.experiment import Models, interval_note, models_table
from icljax.experiments.rows import RELATIVE, Y_LABEL, error_rows, lines, summary_row
from icljax.experiments.thresholds import SOLVED
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.findings import Row
from icljax.tasks import BareKernel, Dynamics, GaussianKernel, Linear
from icljax.tasks.wrappers import change_root

ByCase = Mapping[str, Errors]


def _case(problem: Problem, dim: int | None = None) -> str:
    return f"{problem.name}, d = {dim or problem.task.dim}"


@register("function_families")
class FunctionFamilies(Study):
    """One architecture on each family of functions, by context length and dimension.

    Claims rank the dynamical systems at their own dimension.

    Attributes:
      dims: More dimensions to train each problem at. Where a curriculum takes longer to reach one,
        training runs that much longer.
      hardest: The problem that the paper calls the hardest system. Without it, there is no claim.
      easiest: The problems that it calls the easiest.
      sharpest: The one whose error it says falls sharply with a few examples.
      between: Those that it calls intermediate.
    """

    dims: tuple[Annotated[int, Range(1, 4096)], ...] = (1,)
    hardest: str = "lorenz"
    easiest: tuple[str, ...] = ("tanh", "polynomial")
    sharpest: str = "duffing"
    between: tuple[str, ...] = ("logistic", "van_der_pol")

    def check(self) -> None:
        super().check()
        if len(self._listed) > 1:
            raise FieldError("architectures", "this experiment takes one, unfused. Drop the rest.")
        systems = [p.name for p in self.problems if isinstance(p.task, Dynamics)]
        for field in ("hardest", "easiest", "sharpest", "between"):
            names = [own] if isinstance(own := getattr(self, field), str) else own
            changed = getattr(self, field) != getattr(FunctionFamilies, field)
            if changed and (missing := [name for name in names if name not in systems]):
                raise FieldError(field, unknown("dynamical system", missing[0], systems))

    def _dims(self, problem: Problem) -> list[int]:
        return sorted({*self.dims, problem.task.dim})

    @functools.cached_property
    def cases(self) -> dict[str, Problem]:
        cases = {}
        for problem in self.problems:
            train, settled = problem.training(self.train), problem.objective.settled
            for dim in self._dims(problem):
                task = change_root(problem.task, operator.methodcaller("replace", dim=dim))
                steps = train.steps + max(0, settled(task) - settled(problem.task))
                cases[_case(problem, dim)] = problem.replace(task=task, steps=steps)
        return cases

    def claims(self, test: ByCase, validation: ByCase) -> Iterator[Claim]:
        """The paper's claims, from errors by case."""
        name = self.names[0]
        for problem in self.problems:
            errors = test[_case(problem)]
            gain = estimate(errors.relative(name)[..., 1] - errors.last(name), "prompts")
            statement = (
                f"On {problem.name}, error is lower with the longest context than with one example."
            )
            yield Claim(f"context_helps_{problem.name}", statement, gain)

        systems = {p.name: p for p in self.problems if isinstance(p.task, Dynamics)}
        cases = [_case(problem) for problem in systems.values()]
        split = [{k: own[_case(p)] for k, p in systems.items()} for own in (test, validation)]
        ranking = Ranking(split[0], split[1], name)
        for claim in ranking.claims(self.hardest, self.easiest, self.sharpest, self.between):
            yield self.bars(test).gate(claim, [name], cases)
        if spans := [(p, dims) for p in systems.values() if len(dims := self._dims(p)) > 1]:
            rises = [
                test[_case(p, dims[-1])].late(name) - test[_case(p, dims[0])].late(name)
                for p, dims in spans
            ]
            statement = (
                "The systems' mean late error is higher at the most dimensions than the fewest."
            )
            effect = estimate(np.mean(rises, axis=0), "prompts")
            yield Claim("error_grows_with_dimension", statement, effect)
        yield from self._kernel_claims(test, validation)

    def _kernel_claims(self, test: ByCase, validation: ByCase) -> Iterator[Claim]:
        """Figure 4b, and section 6.2."""
        name, first = self.names[0], {type(p.task): _case(p) for p in reversed(self.problems)}
        kernel, bare, linear = (
            first.get(kind, "") for kind in (GaussianKernel, BareKernel, Linear)
        )

        def claim(id: str, statement: str, effect: Scores, unit: str = "prompts") -> Claim:
            return Claim(id, statement, estimate(effect, unit))

        def own_rises(case: str) -> Scores:
            best = validation[case].best(self.cases[case].task.references)
            return test[case].rises(name) - test[case].rises(best)

        def unexplained(case: str, learner: str) -> Scores:
            """The bare kernel is nearly constant, so predicting zero is no yardstick for it."""
            return test[case].late(learner) / test[case].late("mean").mean(axis=1, keepdims=True)

        if kernel:
            errors = test[kernel]
            gain = errors.relative("zero") - errors.relative(name)
            statement = "On kernel regression, the model beats predicting zero on average."
            yield claim("kernel_beats_zero", statement, gain[..., 1:].mean(axis=-1))
            n = 1 + int(validation[kernel].relative(name)[..., 1:].mean(axis=(0, 1)).argmax())
            statement = f"On kernel regression, its worst error, at n = {n}, is above that of zero."
            yield claim("kernel_spikes_above_zero", statement, -gain[..., n])
        if kernel and linear:
            statement = (
                "Beyond what the best reference's does, the error curve fluctuates more on kernel "
                "regression than on linear."
            )
            more = own_rises(kernel) - own_rises(linear)
            yield claim("kernel_is_less_stable", statement, more, "groups of prompts")
        if bare:
            statement = (
                "Smoothing solves the bare kernel: three nearest neighbours have under "
                f"{SOLVED} of the late error of the examples' mean label."
            )
            smoothed = unexplained(bare, "nearest_neighbours")
            yield claim("smoothing_solves_bare_kernel", statement, SOLVED - smoothed)
            statement = (
                f"On the bare kernel, the trained model gains under {SOLVED} on three nearest "
                "neighbours, as a share of the late error of the examples' mean label."
            )
            gain = smoothed - unexplained(bare, name)
            yield claim("bare_kernel_needs_no_training", statement, SOLVED - gain)
        if kernel and bare:
            late = [unexplained(case, name) for case in (kernel, bare)]
            statement = (
                "A readout makes the kernel task harder: the model's late error rises, as a share "
                "of that of the examples' mean label."
            )
            yield claim("readout_is_harder", statement, late[0] - late[1])
            spread = [np.abs(own - own.mean(axis=1, keepdims=True)) for own in late]
            statement = "A readout makes that share vary more from prompt to prompt."
            yield claim("readout_varies_more", statement, spread[0] - spread[1])

    def findings(self, models: Models) -> Findings:
        test, validation = self.errors(models, "test"), self.errors(models, "validation")
        note, name = interval_note(self.seeds, self.test_prompts, "prompts"), self.names[0]
        results: list[Row] = []
        summary, by_dim, plots = [], [], []
        for i, problem in enumerate(self.problems):
            rules = problem.task.references
            for dim in self._dims(problem):
                case = _case(problem, dim)
                errors, labels = test[case], {"family": problem.name, "dim": dim}
                best = validation[case].best(rules)
                results += error_rows(errors, case, **labels)
                beside = {"best_reference": best, "its_error": float(errors.late(best).mean())}
                summary.append(summary_row(errors.late(name), **labels) | beside)
                for label, learner in ((name, name), ("best_reference", best)):
                    by_dim.append(
                        summary_row(
                            errors.late(learner), learner=label, condition=problem.name, dim=dim
                        )
                    )
            caption = f"The {problem.name} family, by context length."
            where = RELATIVE | {"family": problem.name}
            plots.append(Plot(f"family{i}", caption, lines([name], rules), Y_LABEL, where=where))
        caption = f"Late error by dimension, beside the best reference learner. Bands are {note}"
        drawn = lines([name], ["best_reference"])
        first = Plot("dimensions", caption, drawn, "Late error", "dimensions", "dim", "Dimension")
        tables = {
            "results": Table(results),
            "dimensions": Table(by_dim),
            "summary": Table(summary, f"Late error of {name}. {note}"),
            "learning": self.bars(test).table(),
            "models": models_table(models),
        }
        method = [
            *self.method(),
            "The best reference, and the rival in each ranking claim, are chosen on validation "
            "prompts. Systems are ranked at the dimension that their problem states.",
        ]
        claims = list(self.claims(test, validation))
        headline = {(name, case): errors.late(name) for case, errors in test.items()}
        title = "Function families in context"
        return Findings(title, method, claims, tables, [first, *plots], headline)
