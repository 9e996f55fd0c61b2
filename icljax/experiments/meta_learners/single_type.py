"""Does ICL learn the optimal algorithm for one type of task? Wu et al. 2025, section 4.2."""

from collections.abc import Iterator
from typing import Any

from icljax.core import Learner, build, register
from icljax.evaluation import Scores, within
from icljax.experiments.meta_learners.classifier_study import NAMED, ClassifierStudy, label
from icljax.experiments.study import Claims, Evaluation
from icljax.reporting import Models
from icljax.runs import ModelSpec


@register("single_type")
class SingleType(ClassifierStudy):
    """Every learner is trained and tested on each type alone."""

    title = "Transformers and meta-learners, each on one type of task"

    def models(self) -> dict[str, ModelSpec]:
        return {
            f"{name} on {kind}": self.spec(name, task)
            for kind, task in self.types.items()
            for name in self.learners
        }

    def evaluations(self) -> Iterator[Evaluation]:
        for kind, task in self.types.items():
            entries: dict[str, Any] = {name: f"{name} on {kind}" for name in self.learners}
            if kind in NAMED:
                entries["fixed"] = build(Learner, NAMED[kind][1], task=self.task)
            twins = ("icl", named) if (named := self.named(kind)) else ()
            yield self.evaluation(kind, task, entries | self.bayes(task), twins)

    def observe(self, models: Models, scores: Scores) -> None:
        self.draw(models, scores, {k: ("bayes", "icl", self.named(k), "fixed") for k in self.types})

    def claims_from(self, scores: Scores) -> Claims:
        for kind in scores.conditions:
            one, where = scores.select(condition=kind), f"On {label(kind)} tasks,"
            if named := self.named(kind):
                statement = f"{where} ICL is as accurate as {label(named)}, no more and no less."
                yield self.equal(f"icl_matches_named_{kind}", statement, one, named)
                statement = f"{where} ICL makes the same decisions as {label(named)}."
                yield self.one_algorithm(f"icl_is_named_{kind}", statement, one, named)
                forms = [self.agreeing(one, form) for form in (named, "fixed")]
                gap = max(forms, key=lambda form: form[:, ::2].mean()) - self.agreeing(one, "bayes")
                statement = f"{where} {label(named)}, the better of trained and fixed, is optimal."
                yield within(f"named_is_optimal_{kind}", statement, gap[:, 1::2], self.margin)
            if "bayes" in one.predictors:
                statement = f"{where} ICL is as accurate as the Bayes rule."
                yield self.equal(f"icl_is_optimal_{kind}", statement, one, "bayes")

    def method(self, scores: Scores) -> Iterator[str]:
        yield from super().method(scores)
        yield (
            "The fixed form is the named learner with nothing to train: equation 17, equation 18, "
            "or the amortized rule about the mean input. The better of the two forms is picked on "
            "half of the prompts, and measured on the rest."
        )
