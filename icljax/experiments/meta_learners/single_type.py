"""Does ICL learn the optimal algorithm for one type of task? Wu et al. 2025, section 4.2."""

import itertools
from collections.abc import Iterator
from typing import Any

from icljax.core import Learner, build, register
from icljax.evaluation import Scores, positive
from icljax.experiments.meta_learners.classifier_study import ClassifierStudy, above_best, label
from icljax.experiments.study import Claims, Evaluation
from icljax.reporting import Models
from icljax.runs import ModelSpec

# For each type, its named learner with nothing to train.
_FIXED = {"pair_wise": "fixed_matchnet", "prototype": "fixed_protonet", "amortized": "mean_rule"}


@register("single_type")
class SingleType(ClassifierStudy):
    """Every learner is trained and tested on each type alone."""

    title = "Transformers and meta-learners, each on one type of task"
    main_patterns = ("icl_is_as_good_*",)

    def models(self) -> dict[str, ModelSpec]:
        pairs = itertools.product(self.types.items(), self.learners)
        return {f"{name} on {kind}": self.spec(name, task) for (kind, task), name in pairs}

    def evaluations(self) -> Iterator[Evaluation]:
        for kind, task in self.types.items():
            entries: dict[str, Any] = {name: f"{name} on {kind}" for name in self.learners}
            if kind in _FIXED:
                entries["fixed"] = build(Learner, _FIXED[kind], task=self.task)
            twins = ("icl", named) if (named := self.named(kind)) else ()
            yield self.evaluation(kind, task, entries | self.bayes(task), twins)

    def observe(self, models: Models, scores: Scores) -> None:
        self.draw(models, scores, {k: ("bayes", "icl", self.named(k), "fixed") for k in self.types})

    def claims_from(self, scores: Scores) -> Claims:
        rivals = list(self.learners)[1:]
        for kind in scores.conditions:
            one, where = scores.select(condition=kind), f"On {label(kind)} tasks,"
            if named := self.named(kind):
                title = label(named)
                statement = f"{where} ICL is as accurate as the best meta-learner."
                lead = self.lead(one, "icl", *rivals, "fixed")
                yield self.as_good(f"icl_is_as_good_{kind}", statement, lead)
                statement = f"{where} ICL and {title} decide alike."
                yield self.decide_alike(f"icl_is_like_named_{kind}", statement, one, named)
                if others := [self.agreeing(one, "icl", r) for r in rivals if r != named]:
                    statement = f"{where} no meta-learner agrees with ICL as often as {title}."
                    more = above_best(self.agreeing(one, "icl", named), others)
                    yield positive(f"icl_is_nearest_named_{kind}", statement, more)
                statement = f"{where} {title}, the better of trained and fixed, is optimal."
                lead = -self.lead(one, "bayes", named, "fixed")
                yield self.as_good(f"named_is_optimal_{kind}", statement, lead)
                statement = f"{where} the fixed form of {title} is optimal."
                lead = self.lead(one, "fixed", "bayes")
                yield self.as_good(f"fixed_is_optimal_{kind}", statement, lead)
            if "bayes" in one.predictors:
                statement = f"{where} ICL is as accurate as the Bayes rule."
                lead = self.lead(one, "icl", "bayes")
                yield self.as_good(f"icl_is_optimal_{kind}", statement, lead)

    def method(self, scores: Scores) -> Iterator[str]:
        yield from super().method(scores)
        yield (
            "The fixed form is the named learner with nothing to train: equation 17, equation 18, "
            "or the amortized rule about the mean input. The best of several learners is picked "
            "on half of the prompts, and measured on the rest."
        )
