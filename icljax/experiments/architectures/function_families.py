"""Which functions can be learned in context? "Probing In-Context Learning", 5.1 and 6.2."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Annotated

import numpy as np

from icljax.core import FieldError, Range, register
from icljax.core.errors import unknown
from icljax.evaluation import ByUnit, Scores, positive, reaches
from icljax.evaluation.errors import best, errors, rises
from icljax.evaluation.intervals import interval_of
from icljax.evaluation.scores import Curves, late_mean
from icljax.evaluation.thresholds import SOLVED
from icljax.experiments.architectures.study import ArchitectureStudy, Problem
from icljax.experiments.study import VALIDATION_ERROR, Claims, Figures
from icljax.reporting import Plot, Table, interval_note, lines, mean_row, result_rows
from icljax.tasks import BareKernel, Dynamics, GaussianKernel, Linear
from icljax.tasks.wrappers import change_root

_Measure = Callable[[Curves], ByUnit]
_Pair = tuple[str, str]  # Of systems.

_FEW = 3  # "Only a few examples."


def _case(problem: Problem, dim: int | None = None) -> str:
    return f"{problem.name}, d = {dim or problem.task.dim}"


def _share_left(curves: Curves) -> ByUnit:
    """The mean error with any examples, as a share of the error with none."""
    return curves[..., 1:].mean(axis=-1) / curves[..., 0].mean(axis=1, keepdims=True)


@register("function_families")
class FunctionFamilies(ArchitectureStudy):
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

    title = "Function families in context"
    main_patterns = ("*_solves_bare_kernel",)
    claim_fields = ("hardest", "easiest", "sharpest", "between")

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
            names = [value] if isinstance(value := getattr(self, field), str) else value
            changed = value != getattr(FunctionFamilies, field)
            if changed and (missing := [name for name in names if name not in systems]):
                raise FieldError(field, unknown("dynamical system", missing[0], systems))

    def _dims(self, problem: Problem) -> list[int]:
        return sorted({*self.dims, problem.task.dim})

    @functools.cached_property
    def cases(self) -> dict[str, Problem]:
        cases = {}
        for problem in self.problems:
            train, stages = problem.training(self.train), problem.objective.curriculum_steps
            for dim in self._dims(problem):
                task = change_root(problem.task, operator.methodcaller("replace", dim=dim))
                steps = train.steps + max(0, stages(task) - stages(problem.task))
                cases[_case(problem, dim)] = problem.replace(task=task, steps=steps)
        return cases

    @property
    def _name(self) -> str:
        return self.architectures[0].name

    def claims_from(self, scores: Scores) -> Claims:
        test, validation, name = errors(scores), errors(scores, VALIDATION_ERROR), self._name
        for problem in self.problems:
            curves = test.of(name, _case(problem))
            statement = "error is lower with the longest context than with one example."
            id, gain = f"context_helps_{problem.name}", curves[..., 1] - curves[..., -1]
            yield positive(id, f"On {problem.name}, {statement}", gain)
        systems = [problem for problem in self.problems if isinstance(problem.task, Dynamics)]
        for claim in self._rankings(test, validation, {p.name: _case(p) for p in systems}):
            yield self.thresholds(test).gate(claim, [name], list(map(_case, systems)))
        if growth := [
            test.late(name, _case(problem, dims[-1])) - test.late(name, _case(problem, dims[0]))
            for problem in systems
            if len(dims := self._dims(problem)) > 1
        ]:
            statement = (
                "The systems' mean late error is higher at the most dimensions than the fewest."
            )
            yield positive("error_grows_with_dimension", statement, np.mean(growth, axis=0))
        yield from self._kernel_claims(test, validation)

    def _rankings(self, test: Scores, validation: Scores, cases: dict[str, str]) -> Claims:
        """Section 5.1 and Figure 5, as far as their subjects are among the systems in `cases`."""
        hardest, easiest, between, name = self.hardest, self.easiest, self.between, self._name

        def above(id: str, statement: str, measure: _Measure, pairs: list[_Pair]) -> Claims:
            """The claim that in every pair the first system measures higher."""

            def gap(scores: Scores, pair: _Pair) -> ByUnit:
                return np.subtract(*(measure(scores.of(name, cases[system])) for system in pair))

            if pairs and {system for pair in pairs for system in pair} <= {*cases}:
                pair = min(pairs, key=lambda pair: gap(validation, pair).mean())
                statement = f"{statement} The hardest test is {pair[0]} against {pair[1]}."
                yield positive(id, statement, gap(test, pair))

        pairs = [(hardest, other) for other in cases if other != hardest]
        statement = f"With one example, {hardest} has the highest error."
        yield from above(f"{hardest}_starts_highest", statement, lambda c: c[..., 1], pairs)
        statement = f"Over all contexts, {hardest} keeps the largest share of its first error."
        yield from above(f"{hardest}_converges_slowest", statement, _share_left, pairs)
        statement = f"Late error is highest on {hardest}."
        yield from above(f"{hardest}_is_hardest", statement, late_mean, pairs)
        pairs = [(other, low) for low in easiest for other in cases if other not in easiest]
        easy, easy_id = " and ".join(easiest), "_and_".join(easiest)
        statement = f"Over all contexts, {easy} keep the smallest share of their first error."
        yield from above(f"{easy_id}_converge_fastest", statement, _share_left, pairs)
        statement = f"Late error is lowest on {easy}."
        yield from above(f"{easy_id}_are_easiest", statement, late_mean, pairs)
        if (sharpest := self.sharpest) in cases:
            curves = test.of(name, cases[sharpest])
            fall = 1 - _share_left(curves[..., [0, min(_FEW, curves.shape[-1] - 1)]])
            statement = f"On {sharpest}, {_FEW} examples remove over half of the error."
            yield reaches(f"{sharpest}_falls_sharply", statement, interval_of(fall), 0.5)
        pairs = [*itertools.product(between, easiest), *itertools.product([hardest], between)]
        statement = f"Late error on {' and '.join(between)} is above {easy} and below {hardest}."
        yield from above(f"{'_and_'.join(between)}_are_between", statement, late_mean, pairs)

    def _kernel_claims(self, test: Scores, validation: Scores) -> Claims:
        """Figure 4b, and section 6.2."""
        name, first = self._name, {type(p.task): _case(p) for p in reversed(self.problems)}
        kernel, bare, linear = (first.get(cls) for cls in (GaussianKernel, BareKernel, Linear))

        def excess_rises(case: str) -> ByUnit:
            reference = best(validation, self.cases[case].task.references, case)
            return rises(test, name, case) - rises(test, reference, case)

        def unexplained(case: str, learner: str) -> ByUnit:
            """The bare kernel is nearly constant, so predicting zero is no yardstick for it."""
            return test.late(learner, case) / test.late("mean", case).mean(axis=1, keepdims=True)

        if kernel:
            gain = test.of("zero", kernel) - test.of(name, kernel)
            statement = "On kernel regression, the model beats predicting zero on average."
            yield positive("kernel_beats_zero", statement, gain[..., 1:].mean(axis=-1))
            n = 1 + int(validation.of(name, kernel)[..., 1:].mean(axis=(0, 1)).argmax())
            statement = f"On kernel regression, its worst error, at n = {n}, is above that of zero."
            yield positive("kernel_spikes_above_zero", statement, -gain[..., n])
        if kernel and linear:
            statement = (
                "Beyond what the best reference's does, the error curve fluctuates more on kernel "
                "regression than on linear."
            )
            more = excess_rises(kernel) - excess_rises(linear)
            yield positive("kernel_is_less_stable", statement, more, "groups of prompts")
        # With four points along each axis, a query has near neighbours.
        if bare and (task := self.cases[bare].task).points >= 4**task.dim:
            for id, learner, subject in (
                ("smoothing", "nearest_neighbours", "three nearest neighbours, untrained, remove"),
                ("model", name, "the model removes"),
            ):
                statement = (
                    f"On the bare kernel, {subject} over {1 - SOLVED:.0%} of the late error of the "
                    "examples' mean label."
                )
                removed = interval_of(1 - unexplained(bare, learner))
                yield reaches(f"{id}_solves_bare_kernel", statement, removed, 1 - SOLVED)
        if kernel and bare:
            shares = [unexplained(case, name) for case in (kernel, bare)]
            statement = (
                "A readout makes the kernel task harder: the model's late error rises, as a share "
                "of that of the examples' mean label."
            )
            yield positive("readout_is_harder", statement, shares[0] - shares[1])
            spread = [np.abs(share - share.mean(axis=1, keepdims=True)) for share in shares]
            statement = "A readout makes that share vary more from prompt to prompt."
            yield positive("readout_varies_more", statement, spread[0] - spread[1])

    def tables(self, scores: Scores) -> dict[str, Table]:
        test, validation, name = errors(scores), errors(scores, VALIDATION_ERROR), self._name
        results, summary, by_dim = [], [], []
        for case, problem in self.cases.items():
            family, dim = problem.name, problem.task.dim
            reference = best(validation, problem.task.references, case)
            late = {name: test.late(name, case), "best_reference": test.late(reference, case)}
            results += result_rows(test.select(condition=case), family=family, dim=dim)
            row, error = mean_row(late[name], family=family, dim=dim), late["best_reference"].mean()
            summary.append(row | {"best_reference": reference, "its_error": float(error)})
            by_dim += [mean_row(late[k], learner=k, condition=family, dim=dim) for k in late]
        return {
            "results": Table(results),
            "dimensions": Table(by_dim),
            "summary": Table(summary, f"Late error of {name}. {interval_note(test)}"),
            "learning": self.thresholds(test).table([name]),
        }

    def figures(self, scores: Scores) -> Figures:
        caption = "Late error by dimension, beside the best reference learner. Bands are "
        drawn, axes = lines([self._name], ["best_reference"]), ("dimensions", "dim", "Dimension")
        yield Plot("dimensions", caption + interval_note(scores), drawn, "Late error", *axes)
        for i, problem in enumerate(self.problems):
            caption = f"The {problem.name} family, by context length."
            yield self.curves(scores, f"family{i}", caption, problem.task, family=problem.name)

    def method(self, scores: Scores) -> Iterator[str]:
        yield from super().method(scores)
        yield "The best reference, and each ranking's rival, are chosen on validation prompts."
        yield "Systems are ranked at the dimension that their problem states."
