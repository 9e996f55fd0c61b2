"""Few-shot classification of images from unseen domains: Wu et al. 2025, appendix H."""

import functools
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from icljax.core import FieldError, Learner, Range, register, stream
from icljax.core.limits import Fraction, SampleSize, Size
from icljax.evaluation import Adaptation, FineTuned, GivenTasks, score, seed_keys
from icljax.evaluation.baselines import tuned
from icljax.evaluation.conditions import Trials
from icljax.experiments.experiment import Experiment, Models, models_table
from icljax.experiments.meta_learners.adapting import adapt_tune_test, matched, tuning_sentence
from icljax.experiments.meta_learners.cross_domain_report import (
    PUBLISHED_RECIPE,
    Method,
    Scores,
    report,
)
from icljax.images import Embedder, Roles
from icljax.images.domains import load_domains, made_up_domains
from icljax.learners import (
    Adapter,
    FixedProtoNet,
    Full,
    InContext,
    LogisticRegression,
    Standardised,
    WhitenedLogistic,
)
from icljax.reporting import Findings
from icljax.runs import ModelSpec
from icljax.tasks import Episodes
from icljax.training import MetaMAML, Train


@register("cross_domain")
class CrossDomain(Experiment):
    """ICL and M²-ICL on unseen image domains, beside two classifiers that train on nothing.

    Attributes:
      data: A folder in which each entry is a domain.
      made_up: With no data or domains given, uses Gaussian clusters.
      pretrain: Plain training, as in `M2ICL`. ICL gets the compute of the costliest M²-ICL.
      maml: One M²-ICL is trained for each of `adaptation.tasks`, which sets its `support_tasks`.
      trials: For each test domain. A trial cuts the domain in two afresh, adapts on one half, and
        scores `episodes` episodes of the other.
      margin: Accuracies this near count as comparable.
      held_out: The validation and then the test domains. `prepared` sets it, and `task`'s data.
      notes: What `prepared` found of duplicate images, for the report.
    """

    data: str = ""
    domains: Roles = Roles()
    images: Embedder = Embedder()
    made_up: bool = False
    task: Episodes = Episodes()
    model: Learner
    adapter: Adapter = Full()
    pretrain: Train = Train()
    warm_start: bool = True
    maml: MetaMAML = MetaMAML()
    train: Train = Train(batch_size=1)
    adaptation: Adaptation = Adaptation(tasks=(8, 16, 32))
    validation_trials: Annotated[int, Range(1, 1000)] = 2
    trials: SampleSize = 8
    episodes: Size = 96
    margin: Fraction = 0.02
    held_out: Episodes = Episodes()
    notes: tuple[str, ...] | None = None

    def check(self) -> None:
        least = 2 * (self.task.shots + self.task.queries)
        if (self.images.images_a_class or least) < least:
            raise FieldError("images.images_a_class", f"episodes need at least {least}. Raise it.")
        if isinstance(self.model, InContext) and self.model.tokenizer.causal:
            raise FieldError("model.encoding", "an episode's queries are a set. Use 'set'.")
        self.models()  # Refuses bad fields before any image is embedded.

    def models(self) -> dict[str, ModelSpec]:
        base = ModelSpec(task=self.task, model=self.model, train=self.pretrain)
        shared = base.replace(adapter=self.adapter, start=base if self.warm_start else None)
        costliest = self.maml.replace(support_tasks=self.adaptation.tasks[-1])
        plain = matched(costliest, self.train, self.pretrain)
        specs = {"warm_start": base} if self.warm_start else {}
        specs["icl"] = shared.replace(train=plain)
        for tasks in self.adaptation.tasks:
            maml = self.maml.replace(support_tasks=tasks)
            specs[f"m2icl {tasks}"] = shared.replace(objective=maml, train=self.train)
        return specs

    def prepared(self, workdir: Path, dry_run: bool) -> "CrossDomain":
        if self.made_up and not self.data and self.domains == Roles():
            found, notes = made_up_domains()
        else:
            cache, usable = workdir / "features", self.task.usable
            found, notes = load_domains(
                self.domains, self.data, self.images, cache, usable, dry_run
            )
        task = self.task.over(found["train"])
        held_out = self.task.replace(flip_signs=False).over(found["validation"] | found["test"])
        if held_out.dim != task.dim:
            raise FieldError(
                "data", f"domains have {task.dim} and {held_out.dim} features. Embed all alike."
            )
        named = Roles(**{role: tuple(names) for role, names in found.items()})
        model = self.model.replace(task=task)
        return self.replace(
            task=task, model=model, domains=named, held_out=held_out, notes=notes or None
        )

    def _trials(self, role: str, by_class: bool) -> Trials | None:
        """Trials of the domains of a role. Those `by_class` need domains with enough classes."""
        first, counts = len(self.domains.validation or ()), self.held_out.pool.counts
        own = np.arange(first) if role == "validation" else np.arange(first, len(counts))
        own = own[(counts[own] > 0).sum(axis=1) >= (1 + by_class) * self.task.classes]
        count = len(own) * (self.validation_trials if role == "validation" else self.trials)
        fields = {"task": self.held_out, "prompts": self.episodes, "by_class": by_class}
        return Trials(domains=tuple(own), count=count, **fields) if count else None  # type: ignore[arg-type]

    def adaptation_passes(self) -> dict[str, int]:
        domains = (len(self.domains.validation or ()), len(self.domains.test or ()))
        trials = domains[0] * self.validation_trials, domains[1] * self.trials
        return {"icl": 4 * self.seeds * self.adaptation.passes(*trials)}

    def _baselines(self, validation: Trials) -> dict[Method, Any]:
        """Each with the features and the penalty that validate best."""
        task, key = self.held_out, stream(0, "validation")
        rules = {"nearest_prototype": FixedProtoNet, "logistic_regression": LogisticRegression}
        found: dict[Method, Any] = {
            (name, 0): tuned(
                [rule(task=task), Standardised(task=task, base=rule(task=task))], validation, key
            )
            for name, rule in rules.items()
        }
        for tasks in self.adaptation.tasks:
            given = functools.partial(GivenTasks, tasks=tasks)
            best = tuned([WhitenedLogistic(task=task)], validation, key, given)
            found["logistic_regression", tasks] = given(*best)  # type: ignore[arg-type]
        return found

    def _split(self, models: Models, split: str, validation: Trials, test: Trials) -> Scores:
        """Tunes every learner for one kind of trial, and scores it."""
        tuning, tested = adapt_tune_test(
            lambda name, tasks: models[name if name == "icl" else f"m2icl {tasks}"],
            self.adaptation,
            {"validation": validation, split: test},
        )
        rows = {("icl", 0): tested[split]["icl", self.adaptation.tasks[0]].before}
        rows |= {method: own.after for method, own in tested[split].items()}
        keys, whole = seed_keys(self.seeds, split), self.adaptation.tasks[-1]
        published = self.adaptation.replace(
            batch_size=whole, clip=0, steps=(PUBLISHED_RECIPE.steps,)
        )
        for tasks in self.adaptation.tasks:
            recipe = published, tasks, [PUBLISHED_RECIPE]
            each = [FineTuned(model.learner, model.params, *recipe) for model in models["icl"]]
            rows["icl_as_published", tasks] = score({0: each}, test, keys).of(0)
        rows |= score(self._baselines(validation), test, keys).by_predictor()
        names = [*(self.domains.validation or ()), *(self.domains.test or ())]
        values = {row: own.reshape(self.seeds, -1, self.trials) for row, own in rows.items()}
        return Scores([names[i] for i in test.domains], values, tuning)

    def findings(self, models: Models) -> Findings:
        found = {}
        for split, by_class in (("test", False), ("classes", True)):
            validation = self._trials("validation", by_class) or self._trials("validation", False)
            if validation and (test := self._trials("test", by_class)):
                found[split] = self._split(models, split, validation, test)
        result = report(found, self.task.support, self._method(models), self.margin)
        return result._replace(tables=result.tables | {"models": models_table(models)})

    def _method(self, models: Models) -> list[str]:
        task, roles = self.task, self.domains
        costliest = models[f"m2icl {self.adaptation.tasks[-1]}"][0]
        return [
            f"Training domains: {', '.join(roles.train or ())}. Validation domains: "
            f"{', '.join(roles.validation or ())}. Images are {self.images.size} pixels a side.",
            *(self.notes or ()),
            f"Episodes are {task.classes}-way {task.shots}-shot, with {task.queries} other images "
            "of each class as queries. Labels are shuffled in each episode.",
            "A trial cuts a domain's images, or its classes, in two. Learners adapt on "
            f"one half, and all are scored on the same {self.episodes} episodes of the other.",
            f"ICL trained for {models['icl'][0].passes:,} passes over a prompt, and the costliest "
            f"M²-ICL for {costliest.passes:,}, apart from any shared warm start. Each number of "
            "tasks has its own M²-ICL.",
            f"On the validation domains, ICL and M²-ICL took {tuning_sentence(self.adaptation)}, "
            "apart for seen classes and for unseen ones.",
            "As published, ICL adapts by 5 steps of Adam at a rate of 0.0001, on all its tasks.",
            "The baselines' features and penalties are chosen on the validation domains. Given "
            "tasks, logistic regression first whitens the variation within their classes.",
            "Claims have intervals over the test domains, and over any seeds. They are wider than "
            "those of the tables, which hold for these domains only.",
        ]
