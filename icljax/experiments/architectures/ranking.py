"""Does the architecture matter? "Probing In-Context Learning", 5.2, 6.1 and appendix A."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import numpy as np
from jaxtyping import Float

from icljax.core import Range, register
from icljax.core.limits import Positive
from icljax.evaluation import ByUnit, Claim, Scores, no_worse, positive, reaches, undecided, within
from icljax.evaluation.errors import RELATIVE, best, errors, exponent, rises, share_above
from icljax.evaluation.intervals import interval_of
from icljax.experiments.architectures.study import ArchitectureStudy, Subjects
from icljax.experiments.experiment import Experiment
from icljax.experiments.study import VALIDATION_ERROR, Claims, Figures
from icljax.reporting import Findings, Plot, Table, interval_note, lines, mean_row, result_rows
from icljax.reporting.models import Models, log_rows, log_table, logs
from icljax.reporting.names import readable
from icljax.tasks import Dynamics


def _lead(scores: Scores, case: str, winner: str, loser: str) -> ByUnit:
    return scores.late(loser, case) - scores.late(winner, case)


def _share_below(scores: Scores, case: str, winner: str, loser: str) -> ByUnit:
    return -share_above(scores.late(winner, case), scores.late(loser, case))


def _of_other_seeds(
    errors: Float[np.ndarray, "*labels seeds units"],
) -> Float[np.ndarray, "*labels seeds 1"]:
    """For each seed, the mean of the others. A choice by these owes nothing to that seed's luck."""
    means, others = errors.mean(axis=-1, keepdims=True), errors.shape[-2] - 1
    return (means.sum(axis=-2, keepdims=True) - means) / others if others else means


def _at(options: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Each seed's choice along the first axis."""
    return np.take_along_axis(options, choices[None], 0)[0]


def _jitter(losses: list[float]) -> float:
    """The typical second difference of the log loss, which a smooth trend leaves small."""
    return float(np.abs(np.diff(np.log(losses), 2)).mean()) if len(losses) > 2 else np.nan


@register("architectures")
class Architectures(ArchitectureStudy):
    """Architectures of one size, on tasks of rising difficulty. Sweep `parameters` for a ladder.

    Attributes:
      margin: The least gap in relative error that matters, on a scale where predicting zero is 1.
      margin_share: The least gap between two architectures that matters, as a share of the error.
      shortfall: How far a robust architecture may trail the best on any task, in relative error.
    """

    title = "Architectures on tasks of rising difficulty"
    main_patterns = (
        "mamba_excels_on_dynamics",
        "transformer_is_robust",
        "hyena_varies_more_in_training",
        "gaps_widen_on_harder_tasks",
        "larger_is_better",
    )
    claim_fields = ("margin", "margin_share", "shortfall", "subjects")

    margin: Positive = 0.02
    margin_share: Annotated[float, Range(0, 1, strict=True)] = 0.1
    shortfall: Positive = 0.05
    subjects: Subjects = Subjects()

    def check(self) -> None:
        super().check()
        self.subjects.require_among(self._listed, list(self.cases))

    @property
    def _rivals(self) -> list[str]:
        """Those that the paper's claims rank. If all are beyond it, all."""
        papers = [design for design in self.architectures if not design.beyond_paper]
        return [design.name for design in papers or self.architectures]

    def observe(self, models: Models, scores: Scores) -> None:
        scores.tables["log"] = log_table(models, scores.seeds)

    def claims_from(self, scores: Scores) -> Claims:
        test, validation = errors(scores), errors(scores, VALIDATION_ERROR)
        gate, roles, cases = self.thresholds(test).gate, self.subjects, list(self.cases)
        yield from self._on_dynamics(test, validation)
        for claim, names in self._on_linear(test, validation):
            yield gate(claim, names, [roles.linear])
        # Least squares blows up near n = d, which the longest context is well past.
        kernel = test.select(condition=roles.kernel)
        for rule in ("least_squares", "affine_ridge"):
            if {rule, roles.mamba} <= {*kernel.predictors}:
                words, lead = rule.replace("_", " "), kernel.last(rule) - kernel.last(roles.mamba)
                statement = f"With the longest kernel context, Mamba beats {words}."
                claim = positive(f"mamba_beats_{rule}_on_kernel", statement, lead)
                yield gate(claim, [roles.mamba], [roles.kernel])
        if (fused := f"{roles.transformer}_fused") in test.predictors:
            gap = np.mean([_share_below(test, c, fused, roles.transformer) for c in cases], axis=0)
            statement = "The fused kernel's late error differs from the baseline's."
            match = within("fused_kernel_differs", statement, gap, self.margin_share)
            match = match._replace(apart=True)
            if self.trains_fused(scores):
                yield gate(match, [roles.transformer, fused], cases)
            else:
                yield undecided(match, "without a GPU the two share their weights")
        if roles.linear in cases and len(cases) > 1:
            easiest, *rankings = self._by_task(test, validation)
            yield easiest  # A task that goes unlearned is evidence here, so it has no gate.
            # Here too one architecture's failure is evidence, but only if another succeeds.
            passed = self.thresholds(test).passed
            unlearned = [c for c in cases if not any(passed(name, c) for name in self._rivals)]
            reason = f"no architecture has learned {', '.join(unlearned)}"
            yield from (undecided(claim, reason) if unlearned else claim for claim in rankings)
        yield from self._on_training(scores)

    def _on_dynamics(self, test: Scores, validation: Scores) -> Iterator[Claim]:
        """Section 6.1 and Figure 7, on each problem that has trajectories."""
        gate, roles = self.thresholds(test).gate, self.subjects
        gpt2, mamba, hyena, dynamics = roles.transformer, roles.mamba, roles.hyena, roles.dynamics
        if not {gpt2, mamba} <= {*test.predictors}:
            return
        for case, task in ((case, problem.task) for case, problem in self.cases.items()):
            if case == dynamics or (isinstance(task, Dynamics) and not task.independent_inputs):
                name = "dynamics" if case == dynamics else case
                statement = f"On {name}, Mamba's late error is below the transformer's."
                claim = positive(f"mamba_wins_on_{name}", statement, _lead(test, case, mamba, gpt2))
                yield gate(claim, [gpt2, mamba], [case])
        if dynamics in self.cases:
            statement = (
                f"Mamba excels on dynamics: its late error is at least {self.margin_share:.0%} "
                "below the transformer's."
            )
            lead = interval_of(_share_below(test, dynamics, mamba, gpt2))
            claim = reaches("mamba_excels_on_dynamics", statement, lead, self.margin_share)
            yield gate(claim, [gpt2, mamba], [dynamics])
        if {*(cases := [dynamics, roles.dynamics_independent])} <= {*self.cases}:
            more = np.subtract(*(_lead(test, case, mamba, gpt2) for case in cases))
            statement = "Mamba's lead is larger on trajectories than on independent inputs."
            yield gate(positive("mamba_gains_from_time", statement, more), [gpt2, mamba], cases)
        if dynamics in self.cases and hyena in test.predictors:
            low, high = sorted((gpt2, mamba), key=lambda n: validation.late(n, dynamics).mean())
            pairs = (low, hyena), (hyena, high)
            pair = min(pairs, key=lambda pair: _lead(validation, dynamics, *pair).mean())
            statement = "On dynamics, Hyena's late error is between Mamba's and the transformer's."
            claim = positive("hyena_falls_between", statement, _lead(test, dynamics, *pair))
            yield gate(claim, [gpt2, mamba, hyena], [dynamics])

    def _on_linear(self, test: Scores, validation: Scores) -> Iterator[tuple[Claim, list[str]]]:
        """Section 5.2. Each claim comes with the architectures that must have learned the task."""
        roles, margin, share = self.subjects, self.margin, self.margin_share
        gpt2, hyena, mamba, case = roles.transformer, roles.hyena, roles.mamba, roles.linear
        test, opening = test.select(condition=case), "On linear regression,"
        names = {*test.predictors}
        rivals = {role: name for role in ("hyena", "mamba") if (name := vars(roles)[role]) in names}

        def early(name: str) -> ByUnit:
            """The mean from one example to a quarter of the longest context."""
            curves = test.of(name)
            return curves[..., 1 : 1 + max(1, curves.shape[-1] // 4)].mean(axis=-1)

        for role, name in rivals.items():
            largest_rise = np.diff(test.of(name).mean(axis=1)).max(axis=1)
            statement = f"{opening} {role.title()}'s error falls consistently: "
            statement += f"no further example raises it by {margin:g}."
            yield positive(f"{role}_falls_consistently", statement, margin - largest_rise), [name]
        longest = "With the longest linear context,"
        for role, name in rivals.items() if gpt2 in names else ():
            excess = f"under {share:.0%} above the transformer's"
            statement = f"{longest} {role.title()}'s error is {excess}."
            lead = interval_of(-share_above(test.last(name), test.last(gpt2)))
            yield no_worse(f"{role}_catches_up", statement, lead, share), [name, gpt2]
        if {mamba, "least_squares"} <= names:
            statement = f"{longest} Mamba's error is under {margin:g} above that of least squares."
            lead = interval_of(test.last("least_squares") - test.last(mamba))
            yield no_worse("mamba_is_near_least_squares", statement, lead, margin), [mamba]
        if {*(both := [gpt2, hyena])} <= names:
            subject = f"{opening} Hyena's error with few examples"
            statement = f"{subject} is above the transformer's."
            yield positive("hyena_starts_higher", statement, early(hyena) - early(gpt2)), both
            statement = f"{subject} varies more with the test prompts than the transformer's."
            spread = [np.abs(e - e.mean(axis=1, keepdims=True)) for e in map(early, both)]
            yield positive("hyena_varies_more_early", statement, spread[1] - spread[0]), both
        if mamba in names:
            gain = test.late("zero") - test.late(mamba)
            yield positive("mamba_beats_zero", f"{opening} Mamba beats predicting zero.", gain), []
        if gpt2 in names and rivals:
            rival = min(rivals.values(), key=lambda name: rises(validation, name, case).mean())
            statement = f"{opening} the transformer's error falls the most smoothly: "
            statement += f"its curve rises less than that of {rival}."
            less = rises(test, rival, case) - rises(test, gpt2, case)
            claim = positive("transformer_is_smoothest", statement, less, "groups of prompts")
            yield claim, [gpt2, *rivals.values()]

    def _by_task(self, test: Scores, validation: Scores) -> Iterator[Claim]:
        """The first and third main claims of appendix A, and the transformer's steadiness."""
        linear, gpt2, rivals = self.subjects.linear, self.subjects.transformer, self._rivals
        harder = [case for case in self.cases if case != linear]

        def excess(scores: Scores, name: str, case: str) -> ByUnit:
            return scores.late(name, case) - scores.late(name, linear)

        pairs = itertools.product(rivals, harder)
        name, case = min(pairs, key=lambda pair: excess(validation, *pair).mean())
        statement = "Every architecture does best on linear regression."
        statement += f" The hardest test is {name} on {case}."
        yield positive("linear_is_easiest", statement, excess(test, name, case))
        if len(rivals) < 2:
            return
        cases = list(self.cases)
        late = np.array([[test.late(name, case) for case in cases] for name in rivals])
        ranks = _of_other_seeds(np.array([[validation.late(n, c) for c in cases] for n in rivals]))
        shortfalls = late - np.take_along_axis(late, ranks.argmin(0, keepdims=True), 0)
        gaps = dict(zip(cases, _at(shortfalls, ranks.argmax(0)), strict=True))
        statement = (
            "The gap in late error between the best and the worst architecture is wider on the "
            "harder tasks than on linear regression."
        )
        wider = np.mean([gaps[case] for case in harder], axis=0) - gaps[linear]
        yield positive("gaps_widen_on_harder_tasks", statement, wider)
        if gpt2 not in rivals:
            return
        behind, i = ranks - ranks.min(0), rivals.index(gpt2)
        worst = np.array([_at(s, b.argmax(0)) for s, b in zip(shortfalls, behind, strict=True)])
        statement = (
            "The transformer is robust across tasks: on its worst, its late error is under "
            f"{self.shortfall:g} above that of the best architecture."
        )
        yield no_worse("transformer_is_robust", statement, interval_of(-worst[i]), self.shortfall)
        steadiest = _at(np.delete(worst, i, 0), np.delete(behind.max(1), i, 0).argmin(0))
        statement = (
            "On its worst task, the transformer trails the best by less than any rival does."
        )
        yield positive("transformer_is_steadiest", statement, steadiest - worst[i])

    def _on_training(self, scores: Scores) -> Iterator[Claim]:
        """What the paper says of the start of training."""
        roles, specs = self.subjects, self.models()

        def early(name: str, measure: Callable[[list[float]], Any], start: int = 0) -> np.ndarray:
            """Each seed's measure of the losses in the first quarter of the steps after `start`."""
            label = f"{name} on {roles.linear}"
            end = start + (specs[label].train.steps - start) / 4
            losses = (
                [log[s] for s in log if start < s <= end] for log in logs(scores, label, "loss")
            )
            return np.array([measure(some or [np.nan]) for some in losses])

        if not (gpt2 := specs.get(f"{roles.transformer} on {roles.linear}")):
            return
        opening = "Early in training on linear regression,"
        if f"{roles.hyena} on {roles.linear}" in specs:
            # Each stage of a curriculum makes the loss jump, so this starts once they are over.
            start = gpt2.objective.curriculum_steps(gpt2.task) + gpt2.train.log_every
            hyenas, gpt2s = (early(n, _jitter, start) for n in (roles.hyena, roles.transformer))
            statement = (
                f"{opening} Hyena's loss varies at least {self.margin_share:.0%} more than the "
                "transformer's."
            )
            more = interval_of(hyenas / gpt2s - 1)
            yield reaches("hyena_varies_more_in_training", statement, more, self.margin_share)
        if f"{roles.mamba} on {roles.linear}" in specs:
            higher = early(roles.mamba, np.mean) - early(roles.transformer, np.mean)
            statement = f"{opening} Mamba's loss is higher than the transformer's."
            yield positive("mamba_starts_slower", statement, higher)

    def claims_across(self, sweep: Sequence[Experiment], found: Sequence[Findings]) -> list[Claim]:
        """The second main claim of appendix A, if the settings differ in their size alone."""
        sizes = [getattr(setting, "parameters", 1) for setting in sweep]
        if len(sweep) < 2 or [self.replace(parameters=size) for size in sizes] != list(sweep):
            return []

        def fall(names: Sequence[str]) -> ByUnit:
            pairs = itertools.product(names, self.cases)
            late = ([(each.headline or {})[pair] for each in found] for pair in pairs)
            return -np.mean([exponent(sizes, errors) for errors in late], axis=0)

        statement = (
            f"Larger models do better: from {min(sizes):,} weights to {max(sizes):,}, the late "
            "error of {} falls as a power of the weights, on average over the tasks."
        ).format
        return [
            *(positive(f"larger_is_better_{n}", statement(n), fall([n])) for n in self._rivals),
            positive("larger_is_better", statement("the architectures"), fall(self._rivals)),
        ]

    def tables(self, scores: Scores) -> dict[str, Table]:
        test, validation = errors(scores), errors(scores, VALIDATION_ERROR)
        names, overview, summary = self.names(scores), [], []
        training: list[dict[str, Any]] = []
        for case, problem in self.cases.items():
            for name in (*names, best(validation, problem.task.references, case)):
                label, late = name if name in names else "best_reference", test.late(name, case)
                overview += result_rows(test.select(name, case, RELATIVE), learner=label)
                model = f"{name} on {case}"  # One that was not trained has no log, and so no rows.
                training += log_rows(scores, model, "loss", learner=name, condition=case)
                spread = float(late.mean(axis=1).std(ddof=len(late) > 1))
                beside = {"last": float(test.last(name, case).mean()), "seed_spread": spread}
                summary.append(mean_row(late, condition=case, learner=name) | beside)
        caption = (
            "Late error, the error with the longest context, and the deviation of late error "
            "between seeds, by which even an exact kernel's model would differ."
        )
        return {
            "results": Table(result_rows(test)),
            "beside_best": Table(overview),
            "training": Table(training),
            "summary": Table(summary, f"{caption} {interval_note(test)}"),
            "learning": self.thresholds(test).table(names),
        }

    def figures(self, scores: Scores) -> Figures:
        ours = {design.name for design in self.architectures if design.beyond_paper}
        drawn = [
            line._replace(label=f"{readable(line.label)}, beyond the paper")
            if line.learner in ours
            else line
            for line in lines(self.names(scores), ["best_reference"])
        ]
        caption = "Each architecture, and the best reference learner. Bands are "
        yield Plot("architectures", caption + interval_note(scores), drawn, RELATIVE, "beside_best")
        caption = "Training loss, averaged over the steps since the point before."
        logged = {row["model"] for row in scores.tables["log"].rows}  # A twin may share weights.
        trained = [line for line in drawn if f"{line.learner} on {[*self.cases][0]}" in logged]
        yield Plot("loss", caption, trained, "Loss", "training", "step", "Step")
        for i, (case, problem) in enumerate(self.cases.items()):
            caption = f"{readable(case)}, beside all its reference learners."
            yield self.curves(scores, f"problem{i}", caption, problem.task, condition=case)

    def method(self, scores: Scores) -> Iterator[str]:
        yield from super().method(scores)
        yield "The best reference, and each ranking's rival, are chosen on validation prompts."
        yield "Each seed's best architecture and worst task are chosen on the other seeds."
