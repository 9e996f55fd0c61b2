"""Few-shot classification of images from unseen domains: Wu et al. 2025, appendix H."""

from pathlib import Path
from typing import Annotated

import numpy as np
from jaxtyping import Float

from icljax.core import FieldError, Learner, Range, register, stream, to_plain
from icljax.core.limits import SampleSize, Size
from icljax.evaluation import Adaptation
from icljax.evaluation.baselines import Fitted
from icljax.evaluation.domains import Recipe
from icljax.evaluation.few_shot import EpisodeScorer, Trials, accuracies
from icljax.experiments.cross_domain_report import Scores, report
from icljax.experiments.experiment import Experiment, Models, models_table
from icljax.experiments.m2icl import matched
from icljax.experiments.m2icl_report import Tuning
from icljax.images import Embedder, Roles
from icljax.images.domains import load_domains, made_up_domains
from icljax.learners import Adapter, FixedProtoNet, Full, LogisticRegression, Standardised
from icljax.reporting import Findings
from icljax.runs import ModelSpec, Trained
from icljax.runs.scores import remembered
from icljax.runtime.hosts import progress_bar
from icljax.tasks import Episodes
from icljax.training import MetaMAML, Train

Run = tuple[str, int, int]  # A learner, a seed and a number of adaptation tasks.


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
        if getattr(self.model, "encoding", "set") != "set":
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

    def _trials(self, split: str, seed: int) -> Trials:
        """For "validation", "test", or "classes", which is the test with disjoint classes."""
        first, counts = len(self.domains.validation or ()), self.held_out.pool.counts
        numbers, repeats = np.arange(first), self.validation_trials
        if split != "validation":
            numbers, repeats = np.arange(first, len(counts)), self.trials
        if split == "classes":
            numbers = numbers[(counts[numbers] > 0).sum(axis=1) >= 2 * self.task.classes]
        return Trials(stream(seed, split), np.repeat(numbers, repeats), split == "classes")

    def _adapted(
        self, scorer: EpisodeScorer, models: Models, run: Run, split: str, recipes: list[Recipe]
    ) -> Float[np.ndarray, "recipes trials"]:
        name, seed, tasks = run
        model: Trained = models[name if name == "icl" else f"m2icl {tasks}"][seed]
        trials = self._trials(split, seed)
        data = [self.held_out.data, trials.domains.tolist(), self.episodes]
        return remembered(
            model,
            [split, *data, tasks, recipes, to_plain(self.adaptation)],
            lambda: scorer.curves(model.params, trials, len(trials.domains), tasks, recipes),
        )

    def _baselines(self) -> dict[str, Fitted]:
        """Each with the features, raw or standardised, and the penalty that validate best."""
        task, trials, chosen = self.held_out, self._trials("validation", 0), {}
        rules = {"nearest_prototype": FixedProtoNet, "logistic_regression": LogisticRegression}
        for name, rule in rules.items():
            tried = []
            for learner in (rule(task=task), Standardised(task=task, base=rule(task=task))):
                candidates = learner.candidates() or [{}]
                means = accuracies(learner, candidates, trials, self.episodes).mean(axis=1)
                tried += [(mean, learner, own) for mean, own in zip(means, candidates, strict=True)]
            chosen[name] = max(tried, key=lambda entry: entry[0])[1:]
        return chosen

    def findings(self, models: Models) -> Findings:
        learner = self.adapter.attach(self.model.replace(task=self.held_out))
        scorer = EpisodeScorer(learner, self.adaptation, self.episodes)
        seeds, grid, tuning = range(self.seeds), self.adaptation.grid, []
        runs = [(n, s, t) for s in seeds for n in ("icl", "m2icl") for t in self.adaptation.tasks]
        for name, seed, tasks in progress_bar("tuning on validation domains", "run", iterable=runs):
            scores = self._adapted(scorer, models, (name, seed, tasks), "validation", grid)
            tuning.append(Tuning(name, seed, tasks, grid, 1 - scores.mean(axis=1, dtype=float)))
        baselines = self._baselines()
        names = [*(self.domains.validation or ()), *(self.domains.test or ())]

        found: dict[str, Scores] = {}
        for split in ("test", "classes"):
            numbers = self._trials(split, 0).domains[:: self.trials]
            if not len(numbers):
                continue
            rows: dict[tuple[str, int], list[np.ndarray]] = {}
            for own in progress_bar(f"scoring on {len(numbers)} domains", "run", iterable=tuning):
                recipes = [own.best._replace(steps=0), own.best]
                before, after = self._adapted(scorer, models, own[:3], split, recipes)
                if (own.learner, own.tasks) == ("icl", self.adaptation.tasks[0]):
                    rows.setdefault(("icl", 0), []).append(before)
                rows.setdefault((own.learner, own.tasks), []).append(after)
            for name, (rule, params) in baselines.items():
                each = (self._trials(split, seed) for seed in seeds)
                rows[name, 0] = [accuracies(rule, [params], t, self.episodes)[0] for t in each]
            shape = (self.seeds, len(numbers), self.trials)
            values = {row: np.reshape(by_seed, shape) for row, by_seed in rows.items()}
            found[split] = Scores([names[i] for i in numbers], values)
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
