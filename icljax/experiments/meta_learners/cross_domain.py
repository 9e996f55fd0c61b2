"""Few-shot classification of images from unseen domains: Wu et al. 2025, appendix H."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import numpy as np

from icljax.core import FieldError, Learner, Range, register, stream
from icljax.core.limits import SampleSize, Size
from icljax.evaluation import Adaptation, score, seed_keys
from icljax.evaluation.baselines import tuned
from icljax.evaluation.conditions import Trials
from icljax.evaluation.predictors import Fitted
from icljax.experiments.experiment import Experiment, Models, models_table
from icljax.experiments.meta_learners.adapting import adapt_tune_test, matched
from icljax.experiments.meta_learners.cross_domain_report import Scores, report
from icljax.images import Embedder, Roles
from icljax.images.domains import load_domains, made_up_domains
from icljax.learners import (
    Adapter,
    FixedProtoNet,
    Full,
    InContext,
    LogisticRegression,
    Standardised,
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
      held_out: The validation and then the test domains. `prepared` sets it, and `task`'s data.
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
    held_out: Episodes = Episodes()

    def check(self) -> None:
        least = 2 * (self.task.shots + self.task.queries)
        if (self.images.images_a_class or least) < least:
            raise FieldError("images.images_a_class", f"episodes need at least {least}. Raise it.")
        if isinstance(self.model, InContext) and self.model.tokenizer.causal:
            raise FieldError("model.encoding", "an episode's queries are a set. Use 'set'.")
        self.models()  # Refuses bad fields before any image is embedded.

    def given_flags(self, flags: Collection[str]) -> "CrossDomain":
        if "maml.support_tasks" in flags and self.adaptation.tasks != (self.maml.support_tasks,):
            logging.getLogger("icljax").warning(
                "maml.support_tasks follows adaptation.tasks in this experiment. Set that instead."
            )
        return self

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
            found = made_up_domains()
        else:
            cache, usable = workdir / "features", self.task.usable
            found = load_domains(self.domains, self.data, self.images, cache, usable, dry_run)
        task = self.task.over(found["train"])
        held_out = self.task.replace(flip_signs=False).over(found["validation"] | found["test"])
        if held_out.dim != task.dim:
            raise FieldError(
                "data", f"domains have {task.dim} and {held_out.dim} features. Embed all alike."
            )
        named = Roles(**{role: tuple(names) for role, names in found.items()})
        model = self.model.replace(task=task)
        return self.replace(task=task, model=model, domains=named, held_out=held_out)

    @property
    def _splits(self) -> dict[str, Trials]:
        """Validation, the test, and the test on unseen classes, for domains that have enough."""
        first, counts = len(self.domains.validation or ()), self.held_out.pool.counts
        test = np.arange(first, len(counts))
        domains = {
            "validation": np.arange(first),
            "test": test,
            "classes": test[(counts[test] > 0).sum(axis=1) >= 2 * self.task.classes],
        }
        return {
            split: Trials(
                task=self.held_out,
                domains=tuple(own),
                count=len(own) * (self.validation_trials if split == "validation" else self.trials),
                prompts=self.episodes,
                by_class=split == "classes",
            )
            for split, own in domains.items()
            if len(own)
        }

    def _baselines(self) -> dict[str, Fitted]:
        """Each with the features, raw or standardised, and the penalty that validate best."""
        task, trials, key = self.held_out, self._splits["validation"], stream(0, "validation")
        rules = {"nearest_prototype": FixedProtoNet, "logistic_regression": LogisticRegression}
        return {
            name: tuned(
                [rule(task=task), Standardised(task=task, base=rule(task=task))], trials, key
            )
            for name, rule in rules.items()
        }

    def findings(self, models: Models) -> Findings:
        splits, baselines = self._splits, self._baselines()
        tuning, tested = adapt_tune_test(
            lambda name, tasks: models[name if name == "icl" else f"m2icl {tasks}"],
            self.adaptation,
            splits,
        )
        names, found = [*(self.domains.validation or ()), *(self.domains.test or ())], {}
        for split, adapted in tested.items():
            trials = splits[split]
            rules = score(baselines, trials, seed_keys(self.seeds, split)).by_predictor()
            rows = {("icl", 0): adapted["icl", self.adaptation.tasks[0]].before}
            rows |= {method: own.after for method, own in adapted.items()}
            rows |= {(name, 0): own for name, own in rules.items()}
            values = {row: own.reshape(self.seeds, -1, self.trials) for row, own in rows.items()}
            found[split] = Scores([names[i] for i in trials.domains], values)
        result = report(found, tuning, self.task.support, self._method(models, baselines))
        return result._replace(tables=result.tables | {"models": models_table(models)})

    def _method(self, models: Models, baselines: dict[str, Fitted]) -> list[str]:
        task, roles = self.task, self.domains
        costliest = models[f"m2icl {self.adaptation.tasks[-1]}"][0]
        choices = []
        for name, (rule, params) in baselines.items():
            features = "standardised" if isinstance(rule, Standardised) else "raw"
            penalty = "" if isinstance(params, dict) else f" at a penalty of {float(params):g}"
            choices.append(f"{name.replace('_', ' ')} on {features} features{penalty}")
        return [
            f"Training domains: {', '.join(roles.train or ())}. Validation domains: "
            f"{', '.join(roles.validation or ())}. Images are {self.images.size} pixels a side.",
            f"Episodes are {task.classes}-way {task.shots}-shot, with {task.queries} other images "
            "of each class as queries. Labels are shuffled in each episode.",
            "A trial cuts a domain's images, or its classes, in two. Learners adapt on "
            f"one half, and all are scored on the same {self.episodes} episodes of the other.",
            f"ICL trained for {models['icl'][0].passes:,} passes over a prompt, and the costliest "
            f"M²-ICL for {costliest.passes:,}, apart from any shared warm start. Each number of "
            "tasks has its own M²-ICL.",
            f"On the validation domains, ICL and M²-ICL took the best of the same "
            f"{len(self.adaptation.grid)} recipes.",
            f"The baselines use no adaptation tasks. Validation chose {' and '.join(choices)}.",
        ]
