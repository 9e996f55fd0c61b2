"""Does the architecture matter? "Probing In-Context Learning", sections 5.2 and 6.1."""

from collections.abc import Iterator, Mapping

import numpy as np

from icljax.core import FieldError, Node, register
from icljax.core.errors import unknown
from icljax.core.limits import Positive
from icljax.evaluation import Claim, Match, estimate
from icljax.evaluation.errors import Errors, Scores
from icljax.experiments.architectures.study import Study
from icljax.experiments.experiment import Models, interval_note, models_table
from icljax.experiments.rows import RELATIVE, Y_LABEL, error_rows, lines, summary_row
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.findings import Row, curve_rows
from icljax.reporting.names import readable

ByCase = Mapping[str, Errors]


class Subjects(Node):
    """Which architectures and problems the paper's claims are about, by their names in the study.

    A claim is left out if the study lacks one of its subjects.
    """

    transformer: str = "gpt2"
    hyena: str = "hyena"
    mamba: str = "mamba"
    linear: str = "linear"
    dynamics: str = "dynamics"
    dynamics_independent: str = "dynamics_independent"


@register("architectures")
class Architectures(Study):
    """Architectures of one size, on tasks of rising difficulty.

    Attributes:
      margin: Two relative errors this near count as the same.
    """

    margin: Positive = 0.02
    subjects: Subjects = Subjects()

    def check(self) -> None:
        super().check()
        for role, name in vars(self.subjects).items():
            known = self._listed if role in ("transformer", "hyena", "mamba") else list(self.cases)
            if name not in (getattr(Subjects(), role), *known):
                raise FieldError(f"subjects.{role}", unknown("name", name, known))

    def claims(self, test: ByCase, validation: ByCase) -> Iterator[Claim | Match]:
        """The paper's claims, from errors by problem."""
        bars, names, cases = self.bars(test), set(self.names), list(self.cases)
        gpt2, hyena, mamba, linear, dynamics, independent = vars(self.subjects).values()
        fused = f"{gpt2}_fused"

        def lead(winner: str, loser: str, case: str) -> Scores:
            return test[case].late(loser) - test[case].late(winner)

        if {gpt2, mamba} <= names and dynamics in test:
            edge = lead(mamba, gpt2, dynamics)
            statement = "On dynamics, Mamba's late error is below the transformer's."
            claim = Claim("mamba_wins_on_dynamics", statement, estimate(edge, "prompts"))
            yield bars.gate(claim, [gpt2, mamba], [dynamics])
            if independent in test:
                more = estimate(edge - lead(mamba, gpt2, independent), "prompts")
                statement = "Mamba's lead is larger on trajectories than on independent inputs."
                claim = Claim("mamba_gains_from_time", statement, more)
                yield bars.gate(claim, [gpt2, mamba], [dynamics, independent])
        if {gpt2, hyena} <= names and linear in test:
            gap = estimate(test[linear].last(hyena) - test[linear].last(gpt2), "prompts")
            statement = "With the longest linear context, Hyena's error equals the transformer's."
            match = Match("hyena_catches_up", statement, gap, self.margin)
            yield bars.gate(match, [gpt2, hyena], [linear])
        if {gpt2, fused} <= names:
            gap = estimate(np.mean([lead(gpt2, fused, c) for c in cases], 0), "prompts")
            statement = "The fused kernel's late error differs from the baseline's."
            match = Match("fused_kernel_differs", statement, gap, self.margin, apart=True)
            yield bars.gate(match, [gpt2, fused], cases)
        rivals = [design.name for design in self.architectures]
        if len(rivals) > 1 and len(cases) > 1 and linear in test:
            spreads = {}
            for case in cases:
                best, *_, worst = sorted(rivals, key=lambda n: validation[case].late(n).mean())
                spreads[case] = lead(best, worst, case)
            easy = spreads.pop(linear)
            wider = estimate(np.mean(list(spreads.values()), axis=0) - easy, "prompts")
            statement = "Best and worst architecture differ more on harder tasks than on linear."
            yield bars.gate(Claim("gaps_widen_on_harder_tasks", statement, wider), rivals, cases)

    def findings(self, models: Models) -> Findings:
        test, validation = self.errors(models, "test"), self.errors(models, "validation")
        note = interval_note(self.seeds, self.test_prompts, "prompts")
        results: list[Row] = []
        overview: list[Row] = []
        summary, plots = [], []
        for i, (case, problem) in enumerate(self.cases.items()):
            errors, rules = test[case], problem.task.references
            best = validation[case].best(rules)
            results += error_rows(errors, case)
            for label, name in {
                **{name: name for name in self.names},
                "best_reference": best,
            }.items():
                overview += curve_rows(
                    label, case, "relative_error", errors.relative(name), "prompts"
                )
                last = float(errors.last(name).mean())
                summary.append(
                    summary_row(errors.late(name), condition=case, learner=name) | {"last": last}
                )
            caption = f"{readable(case)}, beside all its reference learners."
            where = RELATIVE | {"condition": case}
            plots.append(
                Plot(f"problem{i}", caption, lines(self.names, rules), Y_LABEL, where=where)
            )
        caption = f"Each architecture, and the best reference learner. Bands are {note}"
        drawn = lines(self.names, ["best_reference"])
        tables = {
            "results": Table(results),
            "overview": Table(overview),
            "summary": Table(
                summary, f"Late error, and the error with the longest context. {note}"
            ),
            "learning": self.bars(test).table(),
            "models": models_table(models),
        }
        method = [
            *self.method(),
            "The best reference, and the best and worst architecture, are chosen on validation "
            "prompts.",
        ]
        return Findings(
            "Architectures on tasks of rising difficulty",
            method,
            list(self.claims(test, validation)),
            tables,
            [Plot("architectures", caption, drawn, Y_LABEL, "overview"), *plots],
            {(name, case): test[case].late(name) for case in test for name in self.names},
        )
