"""Does the architecture matter? "Probing In-Context Learning", 5.2, 6.1 and appendix A."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from icljax.core import register
from icljax.core.limits import Positive
from icljax.evaluation import Claim, Estimate, Match, estimate
from icljax.evaluation.claims import undecided
from icljax.evaluation.errors import Errors, Scores
from icljax.experiments.architectures.linear_claims import linear_claims
from icljax.experiments.architectures.study import Study, Subjects
from icljax.experiments.experiment import Experiment, Models, interval_note, models_table
from icljax.experiments.rows import RELATIVE, Y_LABEL, error_rows, lines, summary_row
from icljax.kernels.backends import pallas_runs
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.findings import Row, curve_rows
from icljax.reporting.names import readable
from icljax.runs import Trained
from icljax.runs.scalars import read_scalars
from icljax.tasks import Dynamics
from icljax.training.forecast import work_of

ByCase = Mapping[str, Errors]


def _lead(errors: Errors, winner: str, loser: str) -> Scores:
    return errors.late(loser) - errors.late(winner)


@register("architectures")
class Architectures(Study):
    """Architectures of one size, on tasks of rising difficulty. Sweep `parameters` for a ladder.

    Attributes:
      margin: Two relative errors this near count as the same.
    """

    margin: Positive = 0.02
    subjects: Subjects = Subjects()

    def check(self) -> None:
        super().check()
        self._check_subjects(self.subjects)

    @property
    def _rivals(self) -> list[str]:
        """Those that the paper's claims rank. If all are beyond it, all."""
        own = [design for design in self.architectures if not design.beyond_paper]
        return [design.name for design in own or self.architectures]

    def claims(self, test: ByCase, validation: ByCase) -> Iterator[Claim | Match]:
        """The paper's claims, from errors by problem."""
        bars, own = self.bars(test), self.subjects
        yield from self._on_dynamics(test, validation)
        if own.linear in test:
            pair = test[own.linear], validation[own.linear]
            for claim, names in linear_claims(*pair, own, self.names, self.margin):
                yield bars.gate(claim, names, [own.linear])  # type: ignore[type-var]
        if own.mamba in self.names and (kernel := test.get(own.kernel)):
            # Least squares blows up near n = d, which the longest context is well past.
            for rule in [name for name in ("least_squares", "affine_ridge") if name in kernel.raw]:
                effect = estimate(kernel.last(rule) - kernel.last(own.mamba), "prompts")
                statement = (
                    f"With the longest kernel context, Mamba beats {rule.replace('_', ' ')}."
                )
                claim = Claim(f"mamba_beats_{rule}_on_kernel", statement, effect)
                yield bars.gate(claim, [own.mamba], [own.kernel])
        if (fused := f"{own.transformer}_fused") in self.names:
            gaps = [_lead(errors, own.transformer, fused) for errors in test.values()]
            statement = "The fused kernel's late error differs from the baseline's."
            effect = estimate(np.mean(gaps, axis=0), "prompts")
            match = Match("fused_kernel_differs", statement, effect, self.margin, apart=True)
            if pallas_runs():
                yield bars.gate(match, [own.transformer, fused], list(test))
            else:
                yield undecided(match, "without a GPU the two share their weights")
        if own.linear in test and len(test) > 1:
            easiest, *rankings = self._by_task(test, validation)
            yield easiest  # A task that goes unlearned is evidence here, so it has no gate.
            yield from (bars.gate(claim, self._rivals, list(test)) for claim in rankings)

    def _on_dynamics(self, test: ByCase, validation: ByCase) -> Iterator[Claim]:
        """Section 6.1 and Figure 7, on each problem that has trajectories."""
        bars, own = self.bars(test), self.subjects
        gpt2, mamba, hyena = both = own.transformer, own.mamba, own.hyena
        if not {gpt2, mamba} <= {*self.names}:
            return
        for case, problem in self.cases.items():
            trajectories = (
                isinstance(problem.task, Dynamics) and not problem.task.independent_inputs
            )
            if trajectories or case == own.dynamics:
                name = "dynamics" if case == own.dynamics else case
                statement = f"On {name}, Mamba's late error is below the transformer's."
                effect = estimate(_lead(test[case], mamba, gpt2), "prompts")
                yield bars.gate(Claim(f"mamba_wins_on_{name}", statement, effect), both[:2], [case])
        if (cases := [own.dynamics, own.dynamics_independent]) and {*cases} <= {*test}:
            more = np.subtract(*(_lead(test[case], mamba, gpt2) for case in cases))
            statement = "Mamba's lead is larger on trajectories than on independent inputs."
            claim = Claim("mamba_gains_from_time", statement, estimate(more, "prompts"))
            yield bars.gate(claim, both[:2], cases)
        if own.dynamics in test and hyena in self.names:
            choosing, errors = validation[own.dynamics], test[own.dynamics]
            best, worst = sorted((gpt2, mamba), key=lambda name: choosing.late(name).mean())
            pair = min((best, hyena), (hyena, worst), key=lambda p: _lead(choosing, *p).mean())
            statement = "On dynamics, Hyena's late error is between Mamba's and the transformer's."
            claim = Claim(
                "hyena_falls_between", statement, estimate(_lead(errors, *pair), "prompts")
            )
            yield bars.gate(claim, both, [own.dynamics])

    def _by_task(self, test: ByCase, validation: ByCase) -> Iterator[Claim]:
        """The first and third main claims of appendix A, and the transformer's steadiness."""
        linear, gpt2, rivals = self.subjects.linear, self.subjects.transformer, self._rivals
        harder = [case for case in test if case != linear]

        def excess(errors: ByCase, name: str, case: str) -> Scores:
            return errors[case].late(name) - errors[linear].late(name)

        name, case = min(
            itertools.product(rivals, harder), key=lambda pair: excess(validation, *pair).mean()
        )
        statement = (
            "Every architecture does best on linear regression. The hardest test is "
            f"{name} on {case}."
        )
        yield Claim("linear_is_easiest", statement, estimate(excess(test, name, case), "prompts"))
        if len(rivals) < 2:
            return
        order = {c: sorted(rivals, key=lambda n: validation[c].late(n).mean()) for c in test}
        spreads = {c: _lead(test[c], order[c][0], order[c][-1]) for c in test}
        wider = np.mean([spreads[case] for case in harder], axis=0) - spreads[linear]
        statement = "Best and worst architecture differ more on harder tasks than on linear."
        yield Claim("gaps_widen_on_harder_tasks", statement, estimate(wider, "prompts"))

        def behind(errors: ByCase, name: str) -> Scores:
            """How far it trails the best architecture, on the task where that is furthest."""
            worst = max(test, key=lambda c: _lead(validation[c], order[c][0], name).mean())
            return _lead(errors[worst], order[worst][0], name)

        if gpt2 in rivals:
            rival = min({*rivals} - {gpt2}, key=lambda n: (behind(validation, n).mean(), n))
            statement = (
                "The transformer is the steadiest across tasks: on its worst it trails the best "
                f"architecture by less than {rival} does."
            )
            effect = estimate(behind(test, rival) - behind(test, gpt2), "prompts")
            yield Claim("transformer_is_steadiest", statement, effect)

    def _training_claims(self, models: Models) -> Iterator[Claim]:
        """What the paper says of training, and of its cost."""
        own = self.subjects
        gpt2 = models.get(f"{own.transformer} on {own.linear}")
        for id, name, measure, words in (
            ("hyena_varies_more_in_training", own.hyena, _jitter, "Hyena's loss varies more"),
            ("mamba_starts_slower", own.mamba, np.mean, "Mamba's loss is higher"),
        ):
            if gpt2 and (rival := models.get(f"{name} on {own.linear}")):
                early = [
                    [measure(_early_losses(model)) for model in seeds] for seeds in (rival, gpt2)
                ]
                statement = (
                    f"In the first quarter of training on linear regression, {words} than the "
                    "transformer's."
                )
                yield Claim(id, statement, estimate(-np.diff(np.array(early), axis=0), "seeds"))
        labels = [f"{name} on {own.dynamics}" for name in (own.mamba, own.transformer)]
        if {*labels} <= {*models}:
            mamba_work, gpt2_work = (sum(work_of(models[label][0].learner)) for label in labels)
            saved = 1 - mamba_work / gpt2_work
            statement = "On dynamics, Mamba takes a tenth fewer operations than the transformer."
            effect = Estimate(saved - 0.1, saved - 0.1, saved - 0.1, "count of operations", 1)
            yield Claim("mamba_is_cheaper", statement, effect)

    def claims_across(self, sweep: Sequence[Experiment], found: Sequence[Findings]) -> list[Claim]:
        """The second main claim of appendix A, if the settings differ in their size alone."""
        sizes = [getattr(setting, "parameters", 0) for setting in sweep]
        if len(sweep) < 2 or any(
            self.replace(parameters=n) != s for n, s in zip(sizes, sweep, strict=True)
        ):
            return []
        doublings = np.log2(sizes) - np.log2(sizes).mean()
        claims = []
        for name in self._rivals:
            late = [
                np.mean([(f.headline or {})[name, c] for c in self.cases], axis=0) for f in found
            ]
            slope = np.tensordot(doublings, late, 1) / (doublings @ doublings)
            statement = (
                f"Larger models do better: from {min(sizes):,} weights to {max(sizes):,}, the late "
                f"error of {name}, averaged over the tasks, falls with each doubling."
            )
            claims.append(Claim(f"larger_is_better_{name}", statement, estimate(-slope, "prompts")))
        return claims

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
                    summary_row(errors.late(name), condition=case, learner=name)
                    | {"last": last}
                    | {
                        "seed_spread": float(
                            errors.late(name).mean(axis=1).std(ddof=self.seeds > 1)
                        )
                    }
                )
            caption = f"{readable(case)}, beside all its reference learners."
            where = RELATIVE | {"condition": case}
            plots.append(
                Plot(f"problem{i}", caption, lines(self.names, rules), Y_LABEL, where=where)
            )
        caption = f"Each architecture, and the best reference learner. Bands are {note}"
        ours = {design.name for design in self.architectures if design.beyond_paper}
        drawn = [
            line._replace(label=f"{readable(line.label)}, beyond the paper")
            if line.learner in ours
            else line
            for line in lines(self.names, ["best_reference"])
        ]
        tables = {
            "results": Table(results),
            "overview": Table(overview),
            "summary": Table(
                summary,
                "Late error, the error with the longest context, and the deviation of late error "
                f"between seeds, by which even an exact kernel's model would differ. {note}",
            ),
            "learning": self.bars(test).table(),
            "models": models_table(models),
        }
        method = [
            *self.method(),
            "The best reference, and the rival in each claim that ranks, are chosen on validation "
            "prompts.",
        ]
        return Findings(
            "Architectures on tasks of rising difficulty",
            method,
            [*self.claims(test, validation), *self._training_claims(models)],
            tables,
            [Plot("architectures", caption, drawn, Y_LABEL, "overview"), *plots],
            {(name, case): test[case].late(name) for case in test for name in self.names},
        )


def _early_losses(model: Trained) -> list[float]:
    records = read_scalars(model.folder)
    return [record["loss"] for record in records if record["step"] <= model.step / 4] or [np.nan]


def _jitter(losses: list[float]) -> float:
    """The typical second difference of the log loss, which a smooth trend leaves small."""
    return float(np.abs(np.diff(np.log(losses), 2)).mean()) if len(losses) > 2 else np.nan
