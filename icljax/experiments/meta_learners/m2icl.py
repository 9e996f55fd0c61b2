"""Does training for adaptation pay? Wu et al. 2025, section 5.1 and Figure 7."""

import functools

import jax

from icljax.core import FieldError, Learner, Task, kind_of, register
from icljax.core.limits import Positive, SampleSize, Size
from icljax.core.task import blank_prompt
from icljax.evaluation import Adaptation, Domains, GivenTasks, references, score, seed_keys
from icljax.evaluation.conditions import context_sizes
from icljax.evaluation.metrics import default_metric
from icljax.evaluation.predictors import Model, untrained
from icljax.experiments.experiment import Experiment, Models, models_table
from icljax.experiments.meta_learners.adapting import adapt_tune_test, matched, tuning_sentence
from icljax.experiments.meta_learners.m2icl_report import Scores, report
from icljax.learners import Adapter, Bayes, EmpiricalBayes, Full, LeastSquares
from icljax.reporting import Findings
from icljax.runs import ModelSpec
from icljax.runs.memory import gradient_bytes, require_scoring
from icljax.runtime.devices import mesh_for
from icljax.runtime.limits import require_memory
from icljax.tasks import LinearDomains
from icljax.training import MetaMAML, Train

_TEST = "test domains"


@register("m2icl")
class M2ICL(Experiment):
    """ICL against M²-ICL on unseen domains, each with and without adaptation.

    Attributes:
      pretrain: Plain training. Its `steps` are a warm start that both learners share. ICL then goes
        on with these settings until it has had the compute of M²-ICL's meta-training.
      warm_start: Without it, both learners start from scratch.
      maml: M²-ICL's objective.
      train: M²-ICL's meta-training. Its `batch_size` counts domains.
      adaptation: Test-time adaptation, and the tuning grid that both learners get.
      prompts: Scored tasks in each validation or test domain, apart from its adaptation tasks.
      margin: An advantage below this counts as marginal.
    """

    task: Task
    model: Learner
    adapter: Adapter = Full()
    pretrain: Train = Train()
    warm_start: bool = True
    maml: MetaMAML = MetaMAML()
    train: Train = Train(batch_size=1)
    adaptation: Adaptation = Adaptation()
    validation_domains: Size = 8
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

    def models(self) -> dict[str, ModelSpec]:
        base = ModelSpec(task=self.task, model=self.model, train=self.pretrain)
        shared = base.replace(adapter=self.adapter, start=base if self.warm_start else None)
        return ({"warm_start": base} if self.warm_start else {}) | {
            "icl": shared.replace(train=matched(self.maml, self.train, self.pretrain)),
            "m2icl": shared.replace(objective=self.maml, train=self.train),
        }

    def preflight(self) -> None:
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
        passes = self.seeds * self.adaptation.passes(self.validation_domains, self.test_domains)
        return {"icl": passes, "m2icl": passes}

    def findings(self, models: Models) -> Findings:
        test = Domains(task=self.task, count=self.test_domains, prompts=self.prompts)
        splits = {"validation domains": test.replace(count=self.validation_domains), _TEST: test}
        tuning, tested = adapt_tune_test(lambda name, _: models[name], self.adaptation, splits)
        scores: Scores = {}
        for (name, tasks), (before, after) in tested[_TEST].items():
            scores |= {(name, tasks): before, (f"{name}_adapted", tasks): after}
        keys = seed_keys(self.seeds, _TEST)
        rules = score(self._rules, test, keys).by_predictor()
        scores |= {(name, tasks): rules[name] for name in rules for tasks in self.adaptation.tasks}
        if self.task.outputs == 1:
            rule = EmpiricalBayes(task=self.task)
            pooled = {
                ("empirical_bayes", tasks): GivenTasks(rule, untrained(rule)[1], tasks)
                for tasks in self.adaptation.tasks
            }
            scores |= score(pooled, test, keys).by_predictor()
        metric, method = default_metric(self.task), self._method(models)
        found = report(scores, tuning, metric, method, self.margin, context_sizes(self.task))
        return found._replace(tables=found.tables | {"models": models_table(models)})

    @functools.cached_property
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

    def _method(self, models: Models) -> list[str]:
        icl, m2icl = (models[name][0] for name in ("icl", "m2icl"))
        start = "one shared warm start" if self.warm_start else "scratch"
        return [
            f"From {start}, ICL trained for {icl.passes:,} forward-and-backward passes over a "
            f"prompt, and M²-ICL for {m2icl.passes:,}, counting its inner loop.",
            f"M²-ICL used {'first' if self.maml.first_order else 'second'}-order MAML with "
            f"{self.maml.inner_steps} inner steps. Both learners adapt with the "
            f"{kind_of(type(self.adapter))!r} adapter.",
            f"On {self.validation_domains} validation domains, each learner took "
            f"{tuning_sentence(self.adaptation)}, for each number of tasks.",
            f"Scores come from {self.test_domains} other domains, each with {self.prompts:,} tasks "
            "apart from its adaptation tasks. Every learner sees the same prompts.",
            "Claims average the score over all context lengths, unless they name one.",
        ] + (not self.task.categorical) * [
            "Error is against the noiseless target, and relative error is divided by that of "
            "predicting zero.",
            "Empirical Bayes is ridge regression whose centre, covariance and noise are fitted to "
            "the same adaptation tasks.",
            "With label noise, least squares has infinite expected error near n = d. Its means and "
            "intervals there are erratic.",
        ]
