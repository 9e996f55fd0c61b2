"""Which functions can be learned in context? "Probing In-Context Learning", 5.1 and 6.2."""

import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Annotated

from icljax.core import FieldError, Range, register
from icljax.core.errors import unknown
from icljax.evaluation import Claim, estimate
from icljax.evaluation.errors import Errors, Scores
from icljax.experiments.architectures.study import Problem, Study
from icljax.experiments.experiment import Models, interval_note, models_table
from icljax.experiments.rows import RELATIVE, Y_LABEL, error_rows, lines, summary_row
from icljax.experiments.thresholds import SOLVED
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.findings import Row
from icljax.tasks import Dynamics, GaussianKernel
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
    """

    dims: tuple[Annotated[int, Range(1, 4096)], ...] = (1,)
    hardest: str = "lorenz"
    easiest: tuple[str, ...] = ("tanh", "polynomial")

    def check(self) -> None:
        super().check()
        if len(self._listed) > 1:
            raise FieldError("architectures", "this experiment takes one, unfused. Drop the rest.")
        systems = [p.name for p in self.problems if isinstance(p.task, Dynamics)]
        for field, names in (("hardest", [self.hardest]), ("easiest", self.easiest)):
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

        systems = {p.name: _case(p) for p in self.problems if isinstance(p.task, Dynamics)}
        ranked = sorted(systems, key=lambda system: validation[systems[system]].late(name).mean())
        gate = functools.partial(self.bars(test).gate, names=[name], cases=list(systems.values()))

        def harder(first: str, second: str) -> Scores:
            return test[systems[first]].late(name) - test[systems[second]].late(name)

        if (hardest := self.hardest) in systems and len(systems) > 1:
            rival = [system for system in ranked if system != hardest][-1]
            statement = f"The hardest system is {hardest}: its late error is above that of {rival}."
            effect = estimate(harder(hardest, rival), "prompts")
            yield gate(Claim(f"{hardest}_is_hardest", statement, effect))
        easy = [system for system in ranked if system in self.easiest]
        if len(easy) == len(self.easiest) < len(systems):
            rival = next(system for system in ranked if system not in easy)
            names = " and ".join(self.easiest)
            statement = f"The easiest systems are {names}: even {easy[-1]} is easier than {rival}."
            effect = estimate(harder(rival, easy[-1]), "prompts")
            yield gate(Claim(f"{'_and_'.join(self.easiest)}_are_easiest", statement, effect))

        for problem in [p for p in self.problems if isinstance(p.task, GaussianKernel)][:1]:
            dim = self._dims(problem)[0]
            spare = SOLVED - test[_case(problem, dim)].last("nearest_neighbours")
            statement = (
                f"Local smoothing solves the kernel task at d = {dim}: with the longest context, "
                f"three nearest neighbours have a relative error below {SOLVED}."
            )
            yield Claim("smoothing_solves_low_dimensions", statement, estimate(spare, "prompts"))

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
