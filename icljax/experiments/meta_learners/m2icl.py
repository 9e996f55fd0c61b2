"""Does training for adaptation pay? Wu et al. 2025, section 5.1 and Figure 7."""

from collections.abc import Collection, Iterator, Sequence

import jax

from icljax.core import FieldError, kind_of, register
from icljax.core.limits import Positive, SampleSize, Size
from icljax.core.task import blank_prompt
from icljax.evaluation import Adaptation, Domains, GivenTasks, Judged, references, score, seed_keys
from icljax.evaluation.conditions import context_sizes
from icljax.evaluation.leaks import require_unseen_domains
from icljax.evaluation.metrics import default_metric
from icljax.evaluation.predictors import Model, untrained
from icljax.experiments.experiment import Models, Searched, models_table
from icljax.experiments.meta_learners.adapting import (
    LEARNERS,
    VALIDATION,
    adapt_tune_test,
    matched,
    tuning_sentence,
)
from icljax.experiments.meta_learners.arms import TUNED_FIELDS, Arms
from icljax.experiments.meta_learners.fair_search import FairSearch
from icljax.experiments.meta_learners.m2icl_report import (
    Scores,
    answer,
    claim_ids,
    main_claims,
    report,
)
from icljax.learners import Bayes, EmpiricalBayes, LeastSquares
from icljax.reporting import Findings
from icljax.runs import Store
from icljax.runs.memory import gradient_bytes, require_scoring
from icljax.runs.stored_training import Job
from icljax.runtime.devices import mesh_for
from icljax.runtime.limits import require_memory
from icljax.runtime.progress import advance_run
from icljax.tasks import LinearDomains, MarkovChain

_TEST = "test domains"


@register("m2icl")
class M2ICL(Arms):
    """ICL against M²-ICL on unseen domains, each with and without adaptation.

    `Arms` has the fields for training and adapting. A `rate_search` is a `FairSearch`.

    Attributes:
      prompts: Scored tasks in each test domain, apart from its adaptation tasks.
      margin: An advantage below this counts as marginal.
    """

    test_domains: SampleSize = 32
    prompts: Size = 256
    margin: Positive = 0.01

    def check(self) -> None:
        domain = jax.eval_shape(lambda: self.task.sample_domain(jax.random.key(0)))
        if domain is None or not self.task.lower_is_better:
            raise FieldError(
                "task.kind",
                f"this experiment needs domains and an error to lower, which "
                f"{kind_of(type(self.task))!r} lacks. Use 'linear_domains', 'markov_chain' "
                "with a domain_share, or a task that defines sample_domain.",
            )
        matched(self.maml, self.train, self.pretrain)
        ids = claim_ids(self.adaptation.tasks, self._has_empirical_bayes)
        named, usual = self.main_claims or (), main_claims(Adaptation.tasks)
        if named == usual[: len(named)] and not {*named} <= {*ids}:
            # With other numbers of tasks, the same questions are asked of those.
            present = main_claims(self.adaptation.tasks)[: len(named)]
            object.__setattr__(self, "main_claims", present)
        self.require_main_claims(ids)

    @property
    def _has_empirical_bayes(self) -> bool:
        return self.task.outputs == 1

    def given_flags(self, flags: Collection[str]) -> "M2ICL":
        held = {*(self.held or ()), *flags}
        return self.replace(held=tuple(field for field in TUNED_FIELDS if field in held) or None)

    def search_jobs(self) -> Iterator[Job]:
        return iter(FairSearch(self, self.rate_search).first_trials() if self.rate_search else ())

    def searched(self, store: Store, run: bool) -> Searched | None:
        if not self.rate_search:
            return super().searched(store, run)
        return FairSearch(self, self.rate_search).result(store, run)

    def search_passes(self) -> dict[str, int]:
        return FairSearch(self, self.rate_search).passes() if self.rate_search else {}

    def preflight(self) -> None:
        if type(self.task) not in (LinearDomains, MarkovChain):  # These draw each domain afresh.
            require_unseen_domains(self.task)
        try:
            mesh_for(self.model, self.pretrain.batch_size)
        except FieldError as error:
            raise error.under("pretrain") from None
        task, most = self.task, self.adaptation.tasks[-1]
        devices = jax.local_device_count() if jax.default_backend() == "cpu" else 1
        step = gradient_bytes(self.model, min(self.adaptation.batch_size, most))
        prompts = 4 * most * task.points * sum(own.size for own in blank_prompt(task, 1)[:2])
        require_memory(
            devices * (step + prompts), "adapting", "adaptation.batch_size or adaptation.tasks"
        )

        kept = 4 * 8 * self.seeds * len(self.adaptation.tasks) * self.test_domains * task.points
        require_memory(kept, "keeping the scores", "test_domains, task.points or seeds")
        require_scoring(self.model if task.categorical else LeastSquares(task=task), self.prompts)
        if isinstance(task, LinearDomains):  # Before its prior is made, which may not fit either.
            require_scoring(Bayes(task=task), self.prompts)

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

    def report_answer(self, claims: Sequence[Judged]) -> str:
        return answer(claims, self.adaptation.tasks)

    def findings(self, models: Models) -> Findings:
        test = Domains(task=self.task, count=self.test_domains, prompts=self.prompts)
        splits = {VALIDATION: test.replace(count=self.validation_domains), _TEST: test}
        tuning, tested = adapt_tune_test(
            lambda name, _: models[name], self.adaptation, splits, self.fixed_recipes
        )
        scores: Scores = {}
        for (name, tasks), (before, after) in tested[_TEST].items():
            scores |= {(name, tasks): before, (f"{name}_adapted", tasks): after}
        advance_run("scoring the reference learners", 0)
        keys = seed_keys(self.seeds, _TEST)
        rules = score(self._rules, test, keys).by_predictor()
        scores |= {(name, tasks): rules[name] for name in rules for tasks in self.adaptation.tasks}
        if self._has_empirical_bayes:
            rule = EmpiricalBayes(task=self.task)
            pooled = {
                ("empirical_bayes", tasks): GivenTasks(rule, untrained(rule)[1], tasks)
                for tasks in self.adaptation.tasks
            }
            scores |= score(pooled, test, keys).by_predictor()
        metric, method = default_metric(self.task), self._method(models, bool(tuning))
        found = report(scores, tuning, metric, method, self.margin, context_sizes(self.task))
        return found._replace(tables=found.tables | {"models": models_table(models)})

    @property
    def _rules(self) -> dict[str, Model]:
        """The reference learners. One of them is told the true domain."""
        if self.task.categorical:
            return {kind: Model(*rule) for kind, rule in references(self.task).items()}
        rules = {"least_squares": Model(LeastSquares(task=self.task), {})}
        if isinstance(self.task, LinearDomains):
            bayes = Bayes(task=self.task)
            rules["bayes"] = Model(*untrained(bayes))
            rules["bayes_domain"] = Model(bayes, knowing=bayes.knowing)
        return rules

    def _method(self, models: Models, tuned_each: bool) -> list[str]:
        icl, m2icl = (models[name][0] for name in ("icl", "m2icl"))
        start = "one shared warm start" if self.warm_start else "scratch"
        tuning = (
            f"On {self.validation_domains} validation domains, each model took "
            f"{tuning_sentence(self.adaptation)}, for each number of tasks that had no recipe."
        )
        return [
            f"From {start}, ICL trained for {icl.passes:,} forward-and-backward passes over a "
            f"prompt, and M²-ICL for {m2icl.passes:,}, counting its inner loop.",
            f"M²-ICL used {'first' if self.maml.first_order else 'second'}-order MAML with "
            f"{self.maml.inner_steps} inner steps. Both learners adapt with the "
            f"{kind_of(type(self.adapter))!r} adapter.",
            *[tuning] * tuned_each,
            f"Each seed is scored on {self.test_domains} fresh domains, each with {self.prompts:,} "
            "tasks apart from its adaptation tasks. Every learner sees the same prompts.",
            "Claims average the score over all context lengths, unless they name one.",
        ] + (not self.task.categorical) * [
            "Error is against the noiseless target, and relative error is divided by that of "
            "predicting zero.",
            "Empirical Bayes is ridge regression whose centre, covariance and noise are fitted to "
            "the same adaptation tasks.",
            "With label noise, least squares has infinite expected error near n = d. Its means and "
            "intervals there are erratic.",
        ]
