"""Pretrained language models beside the Bayes rule, and the heads with which they copy."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from icljax.analysis import ablated, head_scores
from icljax.core import FieldError, Task, register
from icljax.core.limits import SampleSize, Size
from icljax.evaluation import Prompts, Scores, Series, positive, reaches
from icljax.evaluation.intervals import interval_of
from icljax.experiments.experiment import require_distinct
from icljax.experiments.study import Claims, Evaluation, Figures, FromModels, Study
from icljax.language.model import open_model
from icljax.learners import InContext
from icljax.models import Attention
from icljax.reporting import Models, Plot, Table, interval_note, lines, mean_row, result_rows
from icljax.runs import ModelSpec, Trained
from icljax.tasks import Linear, MarkovChain, RepeatedTokens
from icljax.training import Train

_REPEATS, _TRAINED = "repeated tokens", "trained for the task"
_ABLATIONS = ("whole", "without induction heads", "without other heads")
_STRONG = 0.5  # An induction head gives at least this share of its attention to the right token.


@register("language_models")
class LanguageModels(Study):
    """A language model is the same for every seed, which then decides just its prompts.

    Attributes:
      sources: What `icljax.load` takes. The first is searched for induction heads.
      heads: How many of its strongest are ablated, beside as many others at random.
      repeats: The length of the sequences of random tokens, said twice, on which that is done.
      train: Of the small transformers that are trained for the two tasks.
    """

    title = "Language models as in-context learners"

    sources: tuple[str, ...]
    heads: Size = 8
    repeats: Size = 60
    chains: MarkovChain = MarkovChain(points=64)
    regression: Linear = Linear(dim=2, points=9, noise=0.1)
    train: Train = Train()
    test_prompts: SampleSize = 32

    def check(self) -> None:
        require_distinct("sources", self._names)

    @property
    def _names(self) -> list[str]:
        return [source.partition("@")[0].rstrip("/").rpartition("/")[2] for source in self.sources]

    @property
    def _tasks(self) -> dict[str, Task]:
        return {"chains": self.chains, "regression": self.regression}

    @functools.cached_property
    def _opened(self) -> dict[str, Trained]:
        return dict(zip(self._names, map(open_model, self.sources), strict=True))

    def preflight(self) -> None:
        first: Any = self._opened[self._names[0]].learner
        if 2 * self.heads > first.depth * first.heads:
            raise FieldError("heads", "must be at most half of the first model's. Lower it.")
        super().preflight()

    def models(self) -> dict[str, ModelSpec]:
        small = functools.partial(InContext, width=32, heads=2)
        relative = (Attention(positions="relative"),)
        learners = {
            "chains": small(task=self.chains, layers=2, mixers=relative, learned_positions=False),
            "regression": small(task=self.regression, layers=3),
        }
        return {k: ModelSpec(task=m.task, model=m, train=self.train) for k, m in learners.items()}

    def evaluations(self) -> Iterator[Evaluation]:
        rivals = {n: FromModels(lambda name, _: self._opened[name], n) for n in self._names}
        for label, task in self._tasks.items():
            prompts = Prompts(task=task, count=self.test_prompts)
            yield Evaluation(label, prompts, rivals | {_TRAINED: label}, references=task)

    def observe(self, models: Models, scores: Scores) -> None:
        model = self._opened[self._names[0]]
        task = RepeatedTokens(vocabulary=model.spec.task.target.vocabulary, points=self.repeats)
        measure = functools.partial(head_scores, model, task.induction_pattern, task, prompts=8)
        rows, strengths, without, controls = [], [], [], []  # type: ignore[var-annotated]
        for seed in scores.seeds:  # Some prompts pick the heads, and others measure them.
            picking, fresh = measure(seed=2 * seed), measure(seed=2 * seed + 1)
            ranked = sorted(picking, key=lambda head: -picking[head])
            top, others = ranked[: self.heads], sorted(ranked[self.heads :])
            rows += [
                {"seed": seed, "head": f"block {b}, head {h}", "score": fresh[b, h]} for b, h in top
            ]
            strengths.append(np.mean([fresh[head] for head in top]))
            without.append(ablated(model, top))
            at_random = np.random.default_rng(seed).permutation(others)[: self.heads]
            controls.append(ablated(model, at_random))
        entries = dict(zip(_ABLATIONS, (model, without, controls), strict=True))
        ablation = Evaluation(_REPEATS, Prompts(task=task, count=self.test_prompts), entries)
        scores.series |= ablation.run(models, scores.seeds).series
        by_seed = np.reshape(strengths, (-1, 1, 1))
        scores.series["heads", "attention", "score"] = Series(by_seed, [0])
        scores.tables["heads"] = Table(rows, "The attention that each gives to the token to copy.")

    def claims_from(self, scores: Scores) -> Claims:
        heads = f"{self._names[0]}'s {self.heads} strongest induction heads"
        statement = f"On average, {heads} give over half their attention to the token to copy."
        strength = interval_of(scores.last("heads")[:, 0])
        yield reaches("induction_heads_exist", statement, strength, _STRONG)
        _, without, control = (scores.last(name, _REPEATS) for name in _ABLATIONS)
        statement = f"Ablating {heads} costs more accuracy than ablating as many others."
        yield positive("induction_heads_matter", statement, control - without)
        for label in self._tasks:
            late = np.array([scores.late(name, label) for name in self._names])
            statement = (
                f"On {label}, a small model that is trained for it beats every language model."
            )
            lead = late[late.mean(axis=(1, 2)).argmin()] - scores.late(_TRAINED, label)
            yield positive(f"training_wins_on_{label}", statement, lead)
            for name in self._names:
                statement = f"On {label}, {name} does better with long contexts than with none."
                gain = scores.of(name, label)[..., 0] - scores.late(name, label)
                yield positive(f"{name}_learns_{label}", statement, gain)._replace(main=False)

    def tables(self, scores: Scores) -> dict[str, Table]:
        scores = scores.select(condition=[*self._tasks, _REPEATS])
        summary = [
            mean_row(scores.late(name, label), condition=label, learner=name, metric=metric)
            for name, label, metric in scores.series
        ]
        caption = f"Scores over the longer half of the contexts. {interval_note(scores)}"
        return {"results": Table(result_rows(scores)), "summary": Table(summary, caption)}

    def figures(self, scores: Scores) -> Figures:
        for label, task in self._tasks.items():
            shown = [rule for rule in task.references if rule in ("bayes", "bigram", "uniform")]
            drawn = lines([*self._names, _TRAINED], shown)
            caption = f"On {label}, by the length of the context. Bands are {interval_note(scores)}"
            yield Plot(label, caption, drawn, task.metric_name, where={"condition": label})

    def method(self, scores: Scores) -> Iterator[str]:
        yield "A language model has one set of weights, so its verdicts are about that model."
        yield "On chains it chooses between two letters, and the bigram rule is the Bayes rule."
        yield "On regression it writes a number, with two decimals in its examples."
        yield "An ablated head attends evenly to all the tokens that it sees."
