"""How an induction head forms on Markov chains: Edelman et al. 2024."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Int

from icljax.analysis import ablated
from icljax.core import FieldError, Learner, Prompt, register
from icljax.core.limits import Positive, SampleSize
from icljax.evaluation import Prompts, Scores, Series, positive
from icljax.experiments.mechanisms import induction_heads
from icljax.experiments.study import Claims, Evaluation, Figures, Headline, Study
from icljax.reporting import Models, Plot, Table, interval_note, lines, mean_row, result_rows
from icljax.reporting.rows import seed_lines
from icljax.runs import ModelSpec
from icljax.tasks import MarkovChain
from icljax.training import Train

_MODEL, _ABLATED = "icl", "induction heads ablated"
_TRAINED, _COURSE = "markov_chain", "by kept step"  # The conditions.
_SHOWN_TOKENS = 20


def _token_names(prompt: Prompt) -> list[str]:
    return [f"{i}: {token}" for i, token in enumerate(np.asarray(prompt.x)[:_SHOWN_TOKENS, 0])]


@register("induction")
class Induction(Study):
    """Follows the KL at the last token through training, beside the strongest head.

    Attributes:
      train: Its `keep` names the steps that are scored.
      margin: A KL this close to the unigram's is at its level.
      goal: The KL that training should end below.
    """

    title = "An induction head on Markov chains"
    claim_fields = ("margin", "goal")

    task: MarkovChain
    model: Learner
    train: Train = Train(keep=50)
    margin: Positive = 0.02
    goal: Positive = 0.025
    test_prompts: SampleSize = 1024

    def check(self) -> None:
        if not induction_heads.has_heads(self.model):
            raise FieldError("model", "its heads are read. Use an 'icl' with attention.")
        if len(self.train.kept_steps) < 3:
            raise FieldError("train.keep", "names the steps to score. Keep at least 3.")

    def models(self) -> dict[str, ModelSpec]:
        return {_MODEL: ModelSpec(task=self.task, model=self.model, train=self.train)}

    def evaluations(self) -> Iterator[Evaluation]:
        prompts = Prompts(task=self.task, count=self.test_prompts)
        yield Evaluation(_TRAINED, prompts, {_MODEL: _MODEL}, references=self.task)

    def observe(self, models: Models, scores: Scores) -> None:
        seeds, steps, (test,) = models[_MODEL], self.train.kept_steps, self.evaluations()
        heads = induction_heads.follow(scores, _TRAINED, seeds, self.task, 64, _token_names)
        entries = {str(step): [model.at(step) for model in seeds] for step in steps}
        entries[_ABLATED] = list(map(ablated, seeds, heads))  # type: ignore[arg-type]
        found = test._replace(predictors=entries, references=None).run(models, scores.seeds)
        course = np.stack([found.last(str(step)) for step in steps], axis=-1)
        scores.series |= found.select(_ABLATED).series
        scores.series[_MODEL, _COURSE, "kl"] = Series(course, steps)

    def stages(self, scores: Scores) -> dict[str, Int[np.ndarray, "seeds"]]:
        """For each seed, the place of the first kept step at each stage; the last if there is none.

        The KL "arrives" within the margin of the unigram's on the same prompts, or below. It
        "leaves" when it is more than the margin below that, and "falls" when it is below the goal.
        """
        kl, unigram = scores.of(_MODEL, _COURSE).mean(axis=1), scores.last("unigram").mean(axis=1)

        def first_below(level: Any) -> np.ndarray:
            below = kl < np.reshape(level, (-1, 1))
            return np.where(below.any(axis=1), below.argmax(axis=1), kl.shape[1] - 1)

        arrives, leaves = first_below(unigram + self.margin), first_below(unigram - self.margin)
        return {"arrives": arrives, "leaves": leaves, "falls": first_below(self.goal)}

    def claims_from(self, scores: Scores) -> Claims:
        arrives, leaves, falls = self.stages(scores).values()
        strength, final = induction_heads.strengths(scores), scores.last(_MODEL)
        steps, seeds = np.maximum(self.train.kept_steps, 1), np.arange(len(strength))
        statement = f"After training, the KL at the last token is below {self.goal:g}."
        yield positive("falls_below_the_goal", statement, self.goal - final)
        yield positive(
            "rests_at_the_unigram",
            f"The KL stays within {self.margin:g} of the unigram's for more steps than it took to "
            "get there. The effect is the log of half the ratio of the two steps.",
            np.log(steps[leaves] / steps[arrives] / 2),
        )
        before = strength[seeds, np.maximum(leaves - 1, 0)]
        yield positive(
            "head_forms_as_the_kl_falls",
            f"The strongest head gains more strength while the KL falls from the unigram's level "
            f"to {self.goal:g} than in all the steps before.",
            (strength[seeds, falls] - before) - (before - strength[:, 0]),
        )
        yield positive(
            "ablation_undoes_it",
            "With its induction heads attending evenly, the model loses over half of its lead on "
            "the unigram.",
            scores.last(_ABLATED) - (final + scores.last("unigram")) / 2,
        )

    def tables(self, scores: Scores) -> dict[str, Table]:
        curves, steps = scores.select(condition=_TRAINED, metric="kl"), self.train.kept_steps
        by_step, course, n = scores.of(_MODEL, _COURSE), [], self.task.points - 1
        for column, step in enumerate(steps):
            by_seed = zip(seed_lines(scores), by_step[:, None, :, column], strict=False)
            lasts = {line.learner: kl for line, kl in by_seed}
            lasts |= {name: curves.last(name) for name in self.task.references}
            course += [mean_row(lasts[k], learner=k, condition=_TRAINED, step=step) for k in lasts]
        summary = [mean_row(curves.last(k), learner=k, n=n, metric="kl") for k in curves.predictors]
        stages = [
            {"seed": seed} | {name: steps[at[i]] for name, at in self.stages(scores).items()}
            for i, seed in enumerate(scores.seeds)
        ]
        caption = f"KL from the true distribution at the last token, with {interval_note(curves)}"
        return {
            "results": Table(result_rows(curves)),
            "summary": Table(summary, caption),
            "stages": Table(
                stages,
                "The first kept steps at which the KL arrives at the unigram's level, leaves it, "
                f"and falls below {self.goal:g}. A stage that is never reached has the last step.",
            ),
            "course": Table(course),
            "induction": induction_heads.strength_table(scores),
        }

    def figures(self, scores: Scores) -> Figures:
        drawn = seed_lines(scores) + lines([], self.task.references)
        yield Plot("course", "KL at the last token.", drawn, "kl", "course", "step", "Step", False)
        caption = "Attention to tokens that followed the present one, beyond even attention."
        yield from induction_heads.figures(scores, caption)
        caption = f"After training. Bands are {interval_note(scores)}"
        yield Plot("curves", caption, lines([_MODEL, _ABLATED], self.task.references), "kl")

    def headline(self, scores: Scores) -> Headline:
        return {(_MODEL, "last token"): scores.last(_MODEL)}

    def method(self, scores: Scores) -> Iterator[str]:
        yield from (
            f"Chains have {self.task.vocabulary} tokens, order {self.task.order} and length "
            f"{self.task.points}. Every kept step of a seed is scored on the same prompts.",
            "Induction heads are those with at least half the strength of the strongest, on "
            "prompts of their own.",
        )
