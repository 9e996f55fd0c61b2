"""How an induction head forms on Markov chains: Edelman et al. 2024."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from icljax.core import FieldError, Learner, Prompt, register
from icljax.core.limits import Positive, SampleSize
from icljax.evaluation import Claim, Prompts, estimate, references, score, seed_keys
from icljax.experiments.experiment import Experiment, Models, interval_note, models_table
from icljax.experiments.mechanisms.induction_heads import InductionHeads, pattern_figure
from icljax.experiments.rows import lines, summary_row, task_rows
from icljax.learners import InContext
from icljax.models import Attention
from icljax.reporting import Findings, Plot, Table
from icljax.runs import ModelSpec
from icljax.tasks import MarkovChain
from icljax.training import Train

_MODEL, _ABLATED = "icl", "induction heads ablated"
_SHOWN_TOKENS = 20


class Stages(NamedTuple):
    """For each seed, the first kept step at each stage, by its place. The last if never reached.

    Attributes:
      arrives: The KL is within the margin of the unigram's, or below.
      leaves: It is more than the margin below the unigram's.
      falls: It is below the goal.
    """

    arrives: Int[np.ndarray, "seeds"]
    leaves: Int[np.ndarray, "seeds"]
    falls: Int[np.ndarray, "seeds"]


def _token_names(prompt: Prompt) -> list[str]:
    return [f"{i}: {token}" for i, token in enumerate(np.asarray(prompt.x)[:_SHOWN_TOKENS, 0])]


@register("induction")
class Induction(Experiment):
    """Follows the KL at the last token through training, beside the strongest head.

    Attributes:
      train: Its `keep` names the steps that are scored.
      margin: A KL this close to the unigram's is at its level.
      goal: The KL that training should end below.
    """

    task: MarkovChain
    model: Learner
    train: Train = Train(keep=50)
    margin: Positive = 0.02
    goal: Positive = 0.025
    test_prompts: SampleSize = 1024

    def check(self) -> None:
        model = self.model
        if not isinstance(model, InContext) or not any(
            isinstance(mixer, Attention) for mixer in model.mixers[: model.layers]
        ):
            raise FieldError("model", "its heads are read. Use an 'icl' with attention.")
        if len(self.train.kept_steps) < 3:
            raise FieldError("train.keep", "names the steps to score. Keep at least 3.")

    def models(self) -> dict[str, ModelSpec]:
        return {_MODEL: ModelSpec(task=self.task, model=self.model, train=self.train)}

    def stages(
        self, kl: Float[np.ndarray, "seeds steps"], unigram: Float[np.ndarray, "seeds"]
    ) -> Stages:
        """From each seed's KL at the kept steps, and the unigram's on the same prompts."""

        def first_below(level: Any) -> np.ndarray:
            below = kl < np.reshape(level, (-1, 1))
            return np.where(below.any(axis=1), below.argmax(axis=1), kl.shape[1] - 1)

        return Stages(*map(first_below, (unigram + self.margin, unigram - self.margin, self.goal)))

    def claims(
        self, stages: Stages, strengths: Float[np.ndarray, "seeds steps"]
    ) -> Iterator[Claim]:
        """Those on the course of training."""
        steps, seeds = np.maximum(self.train.kept_steps, 1), np.arange(len(strengths))
        rest = np.log(steps[stages.leaves] / steps[stages.arrives]) - math.log(2)
        yield Claim(
            "rests_at_the_unigram",
            f"The KL stays within {self.margin:g} of the unigram's for more steps than it took to "
            "get there. The effect is the log of half the ratio of the two steps.",
            estimate(rest[None], "seeds"),
        )
        before = strengths[seeds, np.maximum(stages.leaves - 1, 0)]
        during = strengths[seeds, stages.falls] - before
        yield Claim(
            "head_forms_as_the_kl_falls",
            f"The strongest head gains more strength while the KL falls from the unigram's level "
            f"to {self.goal:g} than in all the steps before.",
            estimate((during - (before - strengths[:, 0]))[None], "seeds"),
        )

    def findings(self, models: Models) -> Findings:
        own, keys, steps = list(models[_MODEL]), seed_keys(self.seeds), self.train.kept_steps
        test, rules = Prompts(task=self.task, count=self.test_prompts), references(self.task)
        heads = InductionHeads.of(own, self.task, self.task.induction_pattern, 64)
        curves = score({_MODEL: own, _ABLATED: heads.without()} | rules, test, keys).by_predictor()
        last = {name: curve[..., -1] for name, curve in curves.items()}
        kept = score({n: [model.at(n) for model in own] for n in steps}, test, keys).by_predictor()
        course = {step: curve[..., -1] for step, curve in kept.items()}
        kl = np.stack([values.mean(axis=1) for values in course.values()], axis=1)
        stages = self.stages(kl, last["unigram"].mean(axis=1))
        claims = [
            Claim(
                "falls_below_the_goal",
                f"After training, the KL at the last token is below {self.goal:g}.",
                estimate(self.goal - last[_MODEL], "prompts"),
            ),
            *self.claims(stages, heads.strengths),
            Claim(
                "ablation_undoes_it",
                "With its induction heads attending evenly, the model loses over half of its lead "
                "on the unigram.",
                estimate(last[_ABLATED] - (last[_MODEL] + last["unigram"]) / 2, "prompts"),
            ),
        ]

        seeds, by_step = heads.lines, []
        for step in steps:
            at = {"condition": "markov_chain", "step": step}
            for i, line in enumerate(seeds):
                by_step.append(summary_row(course[step][i : i + 1], learner=line.learner, **at))
            by_step += [summary_row(last[name], learner=name, **at) for name in rules]
        note, n = interval_note(self.seeds, self.test_prompts, "prompts"), self.task.points - 1
        tables = {
            "results": Table(
                [
                    r
                    for k, v in curves.items()
                    for r in task_rows(k, "markov_chain", "kl", v, self.task)
                ]
            ),
            "summary": Table(
                [
                    summary_row(values, learner=name, n=n, metric="kl")
                    for name, values in last.items()
                ],
                f"KL from the true distribution at the last token, with {note}",
            ),
            "stages": Table(
                [
                    {"seed": i} | {name: steps[at[i]] for name, at in stages._asdict().items()}
                    for i in range(self.seeds)
                ],
                "The first kept steps at which the KL arrives at the unigram's level, leaves it, "
                f"and falls below {self.goal:g}. A stage that is never reached has the last step.",
            ),
            "course": Table(by_step),
            "induction": Table(list(heads.rows("markov_chain"))),
            "attention": Table(list(heads.pattern_rows(_token_names))),
            "models": models_table(models),
        }
        grey, axis = lines([], rules), ("step", "Step", False)
        strength = "Attention to tokens that followed the present one, beyond even attention."
        plots: list[Any] = [
            Plot("course", "KL at the last token.", seeds + grey, "kl", "course", *axis),
            Plot("induction", strength, seeds, "Induction strength", "induction", *axis),
            pattern_figure("The first seed's strongest head, before it forms and after training."),
            Plot(
                "curves",
                f"After training. Bands are {note}",
                lines([_MODEL, _ABLATED], rules),
                "kl",
            ),
        ]
        method = [
            f"Chains have {self.task.vocabulary} tokens, order {self.task.order} and length "
            f"{self.task.points}. Every kept step of a seed is scored on the same prompts.",
            "Induction heads are those with at least half the strength of the strongest, on "
            "prompts of their own.",
        ]
        headline = {(_MODEL, "last token"): last[_MODEL]}
        return Findings(
            "An induction head on Markov chains", method, claims, tables, plots, headline
        )
