"""Does training for adaptation pay? Wu et al. 2025, section 5.1 and Figure 7."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from icljax.core import FieldError, Learner, Task, kind_of, register, stream, to_plain
from icljax.core.limits import SampleSize, Size
from icljax.core.shapes import Domain, Params
from icljax.evaluation import Adaptation
from icljax.evaluation.domains import DomainScorer, Recipe, reference_curves
from icljax.experiments.experiment import Experiment, Models, models_table
from icljax.experiments.m2icl_report import Scores, Tuning, report
from icljax.learners import Adapter, Bayes, Full, LeastSquares
from icljax.reporting import Findings
from icljax.runs import ModelSpec, Trained
from icljax.runs.memory import gradient_bytes, require_scoring
from icljax.runs.scores import remembered
from icljax.runtime.devices import mesh_for
from icljax.runtime.hosts import progress_bar
from icljax.runtime.limits import require_memory
from icljax.tasks import LinearDomains
from icljax.training import MetaMAML, Train

# `cost` counts matrix products. The rest of MAML's arithmetic adds a few percent.
_COMPUTE_MARGIN = 1.05


def matched(maml: MetaMAML, train: Train, plain: Train) -> Train:
    """`plain` for as long as it takes to use the compute of `train` under `maml`."""
    passes = train.steps * train.batch_size * maml.cost
    steps = math.ceil(_COMPUTE_MARGIN * passes / plain.batch_size)
    if steps > 10**9:
        raise FieldError("train.steps", "ICL would need over 10⁹ steps to match it. Lower it.")
    return plain.replace(steps=steps, patience=0)  # Stopping early would leave it with less.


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

    def check(self) -> None:
        domain = jax.eval_shape(lambda: self.task.sample_domain(jax.random.key(0)))
        if domain is None or not self.task.lower_is_better:
            raise FieldError(
                "task.kind",
                f"this experiment needs domains and an error to lower, which "
                f"{kind_of(type(self.task))!r} lacks. Use 'linear_domains', or a regression task "
                "that defines sample_domain.",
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
        prompts = 4 * most * task.points * (task.dim + task.outputs)
        require_memory(
            devices * (step + prompts), "adapting", "adaptation.batch_size or adaptation.tasks"
        )

        kept = 4 * 7 * self.seeds * len(self.adaptation.tasks) * self.test_domains * task.points
        require_memory(kept, "keeping the scores", "test_domains, task.points or seeds")
        for rule, _ in self._rules.values():
            require_scoring(rule, self.prompts)

    def findings(self, models: Models) -> Findings:
        scorer = DomainScorer(models["icl"][0].learner, self.adaptation, self.prompts)
        runs = [
            (name, seed, tasks)
            for seed in range(self.seeds)
            for name in ("icl", "m2icl")
            for tasks in self.adaptation.tasks
        ]
        grid, tuning = self.adaptation.grid, []
        for name, seed, tasks in progress_bar("tuning on validation domains", "run", iterable=runs):
            errors = self._score(scorer, models[name][seed], seed, "validation", tasks, grid)
            tuning.append(Tuning(name, seed, tasks, grid, errors.mean(axis=(1, 2), dtype=float)))

        curves: dict[tuple[str, int], list[np.ndarray]] = {}
        for run in progress_bar("scoring on test domains", "run", iterable=tuning):
            model, recipes = models[run.learner][run.seed], [run.best._replace(steps=0), run.best]
            before, after = self._score(scorer, model, run.seed, "test", run.tasks, recipes)
            curves.setdefault((run.learner, run.tasks), []).append(before)
            curves.setdefault((f"{run.learner}_adapted", run.tasks), []).append(after)
        scores: Scores = {key: np.stack(by_seed) for key, by_seed in curves.items()}
        for name, values in self._references().items():
            scores |= {(name, tasks): values for tasks in self.adaptation.tasks}

        found = report(scores, tuning, self.task.metric_name, self._method(models))
        return found._replace(tables=found.tables | {"models": models_table(models)})

    def _score(
        self,
        scorer: DomainScorer,
        model: Trained,
        seed: int,
        split: str,
        tasks: int,
        recipes: list[Recipe],
    ) -> Float[np.ndarray, "recipes domains N"]:
        domains = self.test_domains if split == "test" else self.validation_domains
        return remembered(
            model,
            [split, domains, self.prompts, tasks, recipes, to_plain(self.adaptation)],
            lambda: scorer.curves(
                model.params, stream(seed, f"{split} domains"), domains, tasks, recipes
            ),
        )

    @property
    def _rules(self) -> dict[str, tuple[Learner, Callable[[Domain], Params]]]:
        """The references, each with its parameters given the true domain."""
        rules: dict[str, Any] = {"least_squares": (LeastSquares(task=self.task), lambda _: {})}
        if isinstance(self.task, LinearDomains):
            bayes = Bayes(task=self.task)
            rules["bayes"] = (bayes, lambda _: bayes.knowing(None))
            rules["bayes_domain"] = (bayes, bayes.knowing)
        return rules

    def _references(self) -> dict[str, Float[np.ndarray, "seeds domains N"]]:
        rules, keys = self._rules, [stream(seed, "test domains") for seed in range(self.seeds)]
        curves = reference_curves(list(rules.values()), keys, self.test_domains, self.prompts)
        return dict(zip(rules, curves, strict=True))

    def _method(self, models: Models) -> list[str]:
        icl, m2icl = (models[name][0] for name in ("icl", "m2icl"))
        start = "one shared warm start" if self.warm_start else "scratch"
        return [
            f"From {start}, ICL trained for {icl.passes:,} forward-and-backward passes over a "
            f"prompt, and M²-ICL for {m2icl.passes:,}, counting its inner loop.",
            f"M²-ICL used {'first' if self.maml.first_order else 'second'}-order MAML with "
            f"{self.maml.inner_steps} inner steps. Both learners adapt with the "
            f"{kind_of(type(self.adapter))!r} adapter.",
            f"For each number of tasks, each learner took the best of the same "
            f"{len(self.adaptation.grid)} recipes on {self.validation_domains} validation domains.",
            f"Scores come from {self.test_domains} other domains, each with {self.prompts:,} tasks "
            "apart from its adaptation tasks. Every learner sees the same prompts.",
            "Error is against the noiseless target, and relative error is divided by that of "
            "predicting zero. Claims and the summary average it over all context lengths.",
            "With label noise, least squares has infinite expected error near n = d. Its means and "
            "intervals there are erratic, and it may leave the figure.",
        ]
