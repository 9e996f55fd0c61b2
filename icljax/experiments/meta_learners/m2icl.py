"""Does training for adaptation pay? Wu et al. 2025, section 5.1 and Figure 7."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from icljax.core import FieldError, kind_of, lower_is_better, register
from icljax.core.limits import Positive, SampleSize, Size
from icljax.evaluation import Adaptation, ByUnit, Domains, GivenTasks, Scores, Series
from icljax.evaluation.claims import Judged, positive, within
from icljax.evaluation.leaks import require_unseen_domains
from icljax.evaluation.metrics import default_metric
from icljax.evaluation.predictors import Model, untrained
from icljax.experiments.study import Claims, Evaluation, Figures, FromModels, Headline, Study
from icljax.learners import Bayes, EmpiricalBayes, LeastSquares
from icljax.reporting import Line, Models, Plot, Table, interval_note, lines, mean_row, result_rows
from icljax.reporting.models import rows_of
from icljax.reporting.names import readable
from icljax.reporting.text import cell
from icljax.runs.memory import require_adapting
from icljax.runs.rate_search import require_tunable
from icljax.tasks import LinearDomains, MarkovChain
from icljax.training import Plain
from icljax.training.sharding import training_mesh
from icljax.tuning.adapting import LEARNERS, VALIDATION, adapt_and_score, given, tuning_sentence
from icljax.tuning.arms import TUNED_FIELDS, Arms, matched
from icljax.tuning.fair_search import FairSearch

_TEST = "test domains"
_ADAPTED = ("icl_adapted", "m2icl_adapted")
_LINES = [
    Line("icl", "ICL", 0, "--"),
    Line("icl_adapted", "ICL, adapted", 0),
    Line("m2icl", "M²-ICL", 1, "--"),
    Line("m2icl_adapted", "M²-ICL, adapted", 1),
    Line("empirical_bayes", "Empirical Bayes", 2),
    Line("bayes", "Bayes, domain unknown", style="-."),
    Line("bayes_domain", "Bayes, domain known"),
    Line("least_squares", "Least squares", style=":"),
]


def _main_claims(tasks: Sequence[int]) -> tuple[str, ...]:
    """M²-ICL's lead over adapted ICL with the fewest tasks, and that it shrinks with the most."""
    lead = [f"m2icl_beats_icl_adapted_{count}" for count in tasks[:1]]
    return (*lead, *["advantage_shrinks"] * (len(tasks) > 1))


@register("m2icl")
class M2ICL(Arms, Study):
    """ICL against M²-ICL on unseen domains, each with and without adaptation.

    `Arms` has the fields for training and adapting. A `rate_search` is a `FairSearch`.

    Attributes:
      prompts: Scored tasks in each test domain, apart from its adaptation tasks.
      margin: An advantage below this counts as marginal.
    """

    title = "M²-ICL: does training for adaptation pay?"
    claim_fields = ("margin",)
    _training_fields = ("warm_start_rate",)

    test_domains: SampleSize = 32
    prompts: Size = 256
    margin: Positive = 0.01

    def check(self) -> None:
        domain = jax.eval_shape(lambda: self.task.sample_domain(jax.random.key(0)))
        if domain is None or not lower_is_better(self.task):
            raise FieldError(
                "task.kind",
                f"this experiment needs domains and an error to lower, which "
                f"{kind_of(type(self.task))!r} lacks. Use 'linear_domains', 'markov_chain' "
                "with a domain_share, recorded data with groups, or a task with sample_domain.",
            )
        matched(self.maml, self.train, self.pretrain)
        if self.rate_search:
            require_tunable(self.train, self.pretrain)
        # Blank scores give the ids of the claims, so that a wrong one is refused before training.
        names = ["icl", *_ADAPTED, *["empirical_bayes"] * self._has_empirical_bayes]
        labels = itertools.product(names, map(given, (0, *self.adaptation.tasks)), [""])
        blank = Scores(dict.fromkeys(labels, Series(np.zeros((1, 1, 1)), [0])))
        ids = [claim.id for claim in self.claims_from(blank)]
        named, usual = self.main_claims or (), _main_claims(Adaptation.tasks)
        if named == usual[: len(named)] and not {*named} <= {*ids}:
            # With other numbers of tasks, the same questions are asked of those.
            present = _main_claims(self.adaptation.tasks)[: len(named)]
            object.__setattr__(self, "main_claims", present)
        self.require_main_claims(ids)

    @property
    def _has_empirical_bayes(self) -> bool:
        return self.task.target.outputs == 1

    def given_flags(self, flags: Collection[str]) -> "M2ICL":
        held = {*(self.held or ()), *flags}
        return self.replace(held=tuple(field for field in TUNED_FIELDS if field in held) or None)

    def search(self) -> FairSearch | None:
        return FairSearch(self, self.rate_search) if self.rate_search else None

    def preflight(self) -> None:
        if self.task.domain_list:  # Its test domains are held out.
            for task in (self.task, self.task.data_part("validation"), self.task.data_part("test")):
                task.split_domain(task.sample_domain(jax.random.key(0)))
        elif type(self.task) not in (LinearDomains, MarkovChain):  # These draw each afresh.
            require_unseen_domains(self.task)
        try:
            training_mesh(self.model, Plain(), self.pretrain.batch_size)
        except FieldError as error:
            raise error.under("pretrain") from None
        require_adapting(self.model, self.adaptation)
        super().preflight()

    def adaptation_passes(self) -> dict[str, int]:
        def passes(learner: str, tasks: int) -> int:
            recipe = self.fixed_recipes.get((learner, tasks))
            if self.rate_search and not recipe:  # The search's winner will be near this one.
                recipe = self.nearest_recipe(learner, tasks)
            if recipe:
                return recipe.steps * self.adaptation.batch_size * self.test_domains
            validation = 0 if self.rate_search else self.validation_domains
            return self.adaptation.replace(tasks=tasks).passes(validation, self.test_domains)

        return {
            learner: self.seeds * sum(passes(learner, tasks) for tasks in self.adaptation.tasks)
            for learner in LEARNERS
        }

    @property
    def _test(self) -> Domains:
        return Domains(task=self.task, count=self.test_domains, prompts=self.prompts)

    def evaluations(self) -> Iterator[Evaluation]:
        """The reference learners. One of them is told the true domain."""
        task, on = self.task, functools.partial(Evaluation, condition=self._test, split=_TEST)
        categorical = task.target.categorical
        rules: dict[str, Any] = {} if categorical else {"least_squares": LeastSquares(task=task)}
        if isinstance(task, LinearDomains):
            bayes = Bayes(task=task)
            rules |= {"bayes": bayes, "bayes_domain": Model(bayes, knowing=bayes.knowing)}
        yield on(given(0), predictors=rules, references=task if categorical else None)
        for tasks in self.adaptation.tasks if self._has_empirical_bayes else ():
            rule = FromModels(self._empirical_bayes, tasks)
            yield on(given(tasks), predictors={"empirical_bayes": rule})

    def _empirical_bayes(self, tasks: int, models: Models) -> GivenTasks:
        rule = EmpiricalBayes(task=self.task)
        return GivenTasks(rule, untrained(rule)[1], tasks)

    def observe(self, models: Models, scores: Scores) -> None:
        splits = {VALIDATION: self._test.replace(count=self.validation_domains), _TEST: self._test}
        adapted = adapt_and_score(models, scores.seeds, self.adaptation, splits, self.fixed_recipes)
        scores.series = adapted.series | scores.series
        scores.tables |= adapted.tables

    def claims_from(self, scores: Scores) -> Claims:
        for claim in self._claims(scores):
            yield claim._replace(main=claim.id in _main_claims(self.adaptation.tasks))

    def _claims(self, scores: Scores) -> Claims:
        """The paper's and two of ours, on each domain's error averaged over context lengths."""
        tasks, unit = self.adaptation.tasks, scores.unit
        few, many = tasks[0], tasks[-1]

        def lead(rival: str, count: int) -> ByUnit:
            theirs = scores.mean(rival, given(0 if rival == "icl" else count))
            return theirs - scores.mean("m2icl_adapted", given(count))

        for rival, words in (("icl", "unadapted ICL"), ("icl_adapted", "adapted ICL")):
            for count in tasks:
                statement = f"With {count:,} adaptation tasks, M²-ICL beats {words}."
                yield positive(f"m2icl_beats_{rival}_{count}", statement, lead(rival, count), unit)
        if few < many:
            span, left = f"from {few:,} tasks to {many:,}.", lead("icl_adapted", many)
            statement = f"M²-ICL's advantage over adapted ICL shrinks {span}"
            yield positive("advantage_shrinks", statement, lead("icl_adapted", few) - left, unit)
            gains = [scores.mean(n, given(few)) - scores.mean(n, given(many)) for n in _ADAPTED]
            statement = f"The two learners' mean gain from adapting grows {span}"
            yield positive("gain_grows", statement, (gains[0] + gains[1]) / 2, unit)
            statement = f"With {many:,} tasks, M²-ICL's advantage over adapted ICL is marginal."
            yield within("advantage_is_marginal", statement, left, self.margin, unit)
        statement = f"With the longest context, M²-ICL adapted on {few:,} tasks beats "
        statement += "unadapted ICL. This claim is ours."
        longest = scores.last("icl", given(0)) - scores.last("m2icl_adapted", given(few))
        yield positive("m2icl_beats_icl_at_longest", statement, longest, unit)
        if (rival := "empirical_bayes") in scores.predictors:
            statement = f"Given {few:,} tasks, M²-ICL beats empirical Bayes. This claim is ours."
            yield positive(f"m2icl_beats_{rival}", statement, lead(rival, few), unit)

    def report_answer(self, claims: Sequence[Judged]) -> str:
        """Whether training for adaptation pays, if the usual main claims were judged over seeds."""
        tasks, main = self.adaptation.tasks, {claim.id: claim for claim in claims if claim.main}
        if {*main} != {*_main_claims(tasks)} or any(c.scope != "method" for c in main.values()):
            return ""
        lead = main[_main_claims(tasks)[0]]
        size, few = cell(abs(lead.effect.mean)), f"{tasks[0]:,} adaptation tasks"
        error = f"M²-ICL's error is then {size}"
        if lead.verdict == "supported":
            answer = f"Yes, with {few}: {error} below adapted ICL's."
        elif lead.verdict == "contradicted":
            answer = f"No, not with {few}: {error} above adapted ICL's."
        else:
            answer = f"This run does not decide whether M²-ICL beats adapted ICL with {few}."
        if change := main.get("advantage_shrinks"):
            size, many = cell(abs(change.effect.mean)), f"{tasks[-1]:,} tasks"
            answer += {
                "supported": f" With {many}, M²-ICL's lead is smaller by {size}.",
                "contradicted": f" With {many}, M²-ICL's lead is larger by {size}.",
                "inconclusive": f" Whether its lead shrinks by {many} is not decided.",
            }[change.verdict]
        return answer

    def _lines(self, scores: Scores) -> list[Line]:
        known = {line.learner: line for line in _LINES if line.learner in scores.predictors}
        return [*known.values(), *lines([], [n for n in scores.predictors if n not in known])]

    def tables(self, scores: Scores) -> dict[str, Table]:
        """A learner that is given no tasks has the same curve at every number of them."""
        metric, results, summary, overview = default_metric(self.task), [], [], []
        for name, *_ in self._lines(scores):
            adapts = name not in scores.select(condition=given(0)).predictors
            means = {"learner": name}
            for tasks in self.adaptation.tasks:
                curve = scores.select(name, given(tasks * adapts))
                results += result_rows(curve, condition=given(tasks), tasks=tasks)
                labels = {"learner": name, "tasks": tasks * adapts, "metric": metric}
                row = mean_row(curve.mean(name), curve.unit, **labels)
                if adapts or tasks == self.adaptation.tasks[0]:
                    summary.append(row | {"last": float(curve.last(name).mean())})
                means[given(tasks)] = row["mean"]
            # Least squares is erratic with noisy labels, and M²-ICL is not meant to go unadapted.
            overview += [means] * (name not in ("m2icl", "least_squares"))
        caption = "Error averaged over context lengths, and then at the longest."
        brief = f"{readable(metric)} on unseen domains, averaged over context lengths."
        return {
            "results": Table(results),
            "summary": Table(summary, f"{caption} {interval_note(scores)}"),
            "overview": Table(overview, brief),
        }

    def figures(self, scores: Scores) -> Figures:
        caption = "Error on unseen domains, by the number of tasks to adapt on. Bands are "
        metric = default_metric(self.task)
        yield Plot("m2icl", caption + interval_note(scores), self._lines(scores), metric)

    def headline(self, scores: Scores) -> Headline:
        labels = itertools.product(_ADAPTED, map(given, self.adaptation.tasks))
        return {label: scores.mean(*label) for label in labels}

    def method(self, scores: Scores) -> Iterator[str]:
        icl, m2icl = (rows_of(scores, "models", name)[0]["passes"] for name in LEARNERS)
        yield (
            f"From {'one shared warm start' if self.warm_start else 'scratch'}, ICL trained for "
            f"{icl:,} forward-and-backward passes over a prompt, and M²-ICL for {m2icl:,}, "
            "counting its inner loop."
        )
        yield (
            f"M²-ICL used {'first' if self.maml.first_order else 'second'}-order MAML with "
            f"{self.maml.inner_steps} inner steps. Both learners adapt with the "
            f"{kind_of(type(self.adapter))!r} adapter."
        )
        if scores.tables["tuning"].rows:
            yield (
                f"On {self.validation_domains} validation domains, each model took "
                f"{tuning_sentence(self.adaptation)}, for each number of tasks that had no recipe."
            )
        yield (
            f"Each seed is scored on {scores.of('icl').shape[1]} unseen domains, each with "
            f"{self.prompts:,} tasks apart from its adaptation tasks. Every learner sees the same "
            "prompts."
        )
        if self.task.domain_list:
            yield (
                "A domain is a recorded group. Its adaptation tasks are drawn, with repeats, from "
                "half of its datasets, and the scored ones from the other half."
            )
        yield "Claims average the score over all context lengths, unless they name one."
        if not self.task.target.categorical:
            yield (
                "Error is against any noiseless target, and relative error is divided by that of "
                "predicting zero. Empirical Bayes is ridge regression whose centre, covariance and "
                "noise are fitted to the same adaptation tasks."
            )
            yield (
                "With label noise, least squares has infinite expected error near n = d. Its means "
                "and intervals there are erratic."
            )
