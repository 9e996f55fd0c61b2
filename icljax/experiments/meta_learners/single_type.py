"""Does ICL learn the optimal algorithm for one type of task? Wu et al. 2025, section 4.2."""

import functools
from collections.abc import Iterator

from icljax.core import register
from icljax.evaluation import Match, estimate
from icljax.evaluation.agreements import Agreement
from icljax.evaluation.predictors import Fitted
from icljax.experiments.experiment import Models
from icljax.experiments.meta_learners.classifier_study import ClassifierStudy, bayes, fitted, label
from icljax.reporting import Findings
from icljax.reporting.findings import Row
from icljax.runs import ModelSpec
from icljax.runtime.progress import tracked


@register("single_type")
class SingleType(ClassifierStudy):
    """Every learner is trained and tested on each type alone."""

    def models(self) -> dict[str, ModelSpec]:
        return {
            f"{name} on {kind}": self.spec(name, task)
            for kind, task in self.types.items()
            for name in self.learners
        }

    def _entrants(self, models: Models, kind: str, seed: int) -> dict[str, Fitted]:
        trained = {name: fitted(models, f"{name} on {kind}", seed) for name in self.learners}
        return trained | self.fixed(kind) | bayes(self.types[kind], self.particles)

    def claims(self, kind: str, found: Agreement) -> Iterator[Match]:
        """The claims about one type."""
        where = f"On {label(kind)} tasks,"
        if named := self.named(kind):
            rival = label(named)
            statement = f"{where} ICL is as accurate as {rival}, no more and no less."
            yield self.equal(f"icl_matches_named_{kind}", statement, found, "icl", named)
            statement = f"{where} ICL makes the same decisions as {rival}."
            yield self.one_algorithm(f"icl_is_named_{kind}", statement, found, named)
            best = max((named, "fixed"), key=lambda n: self.agreeing(found, n)[:, ::2].mean())
            statement = f"{where} {rival}, the better of trained and fixed, is optimal."
            gap = (self.agreeing(found, best) - self.agreeing(found, "bayes"))[:, 1::2]
            yield Match(
                f"named_is_optimal_{kind}", statement, estimate(gap, "prompts"), self.margin
            )
        if "bayes" in found.names:
            statement = f"{where} ICL is as accurate as the Bayes rule."
            yield self.equal(f"icl_is_optimal_{kind}", statement, found, "icl", "bayes")

    def findings(self, models: Models) -> Findings:
        found: dict[str, Agreement] = {}
        boundaries: list[Row] = []
        for kind, task in tracked("scoring", "type", self.types.items()):
            entrants = functools.partial(self._entrants, models, kind)
            twins = ("icl", named) if (named := self.named(kind)) else ()
            found[kind] = self.measure(entrants, task, twins=twins)
            shown = ("bayes", "icl", named, "fixed")
            drawn = {name: own for name, own in entrants(0).items() if name in shown}
            boundaries += self.boundaries(drawn, kind, task)
        method = [
            *self.method(),
            *self._fairness(models, f" on {next(iter(self.types))}"),
            "The fixed form is the named learner with nothing to train: equation 17, equation 18, "
            "or the amortized rule about the mean input. The better of the two forms is picked on "
            "half of the prompts, and measured on the rest.",
        ]
        return Findings(
            "Transformers and meta-learners, each on one type of task",
            method,
            [claim for kind, scores in found.items() for claim in self.claims(kind, scores)],
            self.tables(found, boundaries, models),
            self.plots(found),
            self._headline(found),
        )
