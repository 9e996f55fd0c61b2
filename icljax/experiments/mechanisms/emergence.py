"""When does in-context learning emerge? Chan et al. 2022 and Reddy 2024."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from icljax.core import FieldError, Learner, Prompt, Range, register
from icljax.core.limits import SampleSize
from icljax.evaluation import Claim, Prompts, Watch, estimate, score, seed_keys
from icljax.evaluation.errors import Scores
from icljax.experiments.experiment import Experiment, Models, interval_note, models_table
from icljax.experiments.mechanisms.induction_heads import InductionHeads, pattern_figure
from icljax.experiments.rows import summary_row
from icljax.learners import InContext
from icljax.models import Attention
from icljax.reporting import Findings, Line, Plot, Table
from icljax.reporting.findings import Row
from icljax.runs import ModelSpec, Trained
from icljax.tasks import BurstyClasses
from icljax.training import Train
from icljax.training.chosen_steps import ChosenSteps, checked_choice

Setting = tuple[int, int]  # A burst, and a number of item classes.

_CONTEXT, _LABELS, _WEIGHTS = _TESTS = ("new_classes", "changed_labels", "in_weights")
_LINES = [
    Line(_CONTEXT, "In context: new classes", 0),
    Line(_LABELS, "In context: changed labels", 2, "--"),
    Line(_WEIGHTS, "In weights", 1),
]
_LEARNED = 0.75  # An accuracy far above that of picking any label in the context.


def _label(setting: Setting) -> str:
    return "burst {}, {:,} classes".format(*setting)


def _token_names(prompt: Prompt) -> list[str]:
    labels = np.asarray(prompt.y).argmax(axis=1)
    names = [name for i, y in enumerate(labels, 1) for name in (f"x{i}", f"y{i} = {y}")]
    return [*names[:-2], f"query ({labels[-1]})"]


def _course(label: str, seeds: Sequence[Trained]) -> Iterator[Row]:
    """Each test's mean and range over the seeds. Near a sudden change they are not normal."""
    scores = defaultdict(list)
    for model in seeds:
        for watch, _, step, value in model.history.itertuples(index=False):
            scores[watch, int(step)].append(value)
    for (watch, step), own in scores.items():
        if watch in _TESTS:
            spread = {"mean": float(np.mean(own)), "low": min(own), "high": max(own)}
            yield {"learner": watch, "condition": label, "step": step} | spread


@register("emergence")
class Emergence(Experiment):
    """Trains at each burstiness and number of classes, and watches both kinds of learning.

    Attributes:
      task: Its own `burst` is that of every in-context test.
      bursts: The `burst` to train at, rising.
      item_classes: The numbers of item classes to train on, rising.
      scored_at: The steps at which models are scored, in any form that `train.keep` takes. The
        burstiest model with the most classes keeps them too.
    """

    task: BurstyClasses
    model: Learner
    bursts: tuple[Annotated[int, Range(0)], ...] = (0, 4)
    item_classes: tuple[Annotated[int, Range(2)], ...] = (64, 4096)
    train: Train = Train()
    scored_at: ChosenSteps = 100
    test_prompts: SampleSize = 1024

    def check(self) -> None:
        object.__setattr__(self, "scored_at", checked_choice("scored_at", self.scored_at))
        for name in ("bursts", "item_classes"):
            if list(own := getattr(self, name)) != sorted(set(own)):
                raise FieldError(name, f"must increase, as in {tuple(sorted(set(own)))}.")
        model = self.model
        if not (
            isinstance(model, InContext)
            and model.encoding == "interleaved"
            and any(isinstance(mixer, Attention) for mixer in model.mixers[: model.layers])
        ):
            raise FieldError("model", "its heads are read. Use attention on 'interleaved' tokens.")
        for setting in self._settings:
            try:
                self._task(setting), self._test(setting, _CONTEXT)
            except FieldError as error:
                raise FieldError("bursts or task.burst", error.problem) from None

    @functools.cached_property
    def _settings(self) -> list[Setting]:
        return [(b, k) for k, b in itertools.product(self.item_classes, self.bursts)]

    def _task(self, setting: Setting) -> BurstyClasses:
        return self.task.replace(burst=setting[0], item_classes=setting[1])

    def _test(self, setting: Setting, test: Any) -> BurstyClasses:
        return self.task.replace(item_classes=setting[1], test=test)

    def models(self) -> dict[str, ModelSpec]:
        kept = self.train.replace(keep=self.scored_at)
        return {
            _label(own): ModelSpec(
                task=self._task(own),
                model=self.model.replace(task=self._task(own)),
                train=kept if own == self._settings[-1] else self.train,
            )
            for own in self._settings
        }

    def watches(self, label: str) -> tuple[Watch, ...]:
        (setting,) = (own for own in self._settings if _label(own) == label)
        own = [Watch(name=t, task=self._test(setting, t), at=self.scored_at, n=-1) for t in _TESTS]
        return (*own, *super().watches(label))

    def _accuracy(self, seeds: list[Any], setting: Setting, test: str) -> Scores:
        condition = Prompts(task=self._test(setting, test), count=self.test_prompts)
        return score({"": seeds}, condition, seed_keys(self.seeds)).of("")[..., -1]

    def claims(self, final: Mapping[tuple[Setting, str], Scores]) -> Iterator[Claim]:
        """From the accuracy of each setting on each test."""
        plain, rich = self._settings[0], self._settings[-1]
        for id, setting, test, words in (
            ("learns_in_context", rich, _CONTEXT, "new classes"),
            ("learns_in_weights", plain, _WEIGHTS, "queries whose class is absent"),
        ):
            statement = f"With {_label(setting)}, accuracy on {words} is above {_LEARNED}."
            yield Claim(id, statement, estimate(final[setting, test] - _LEARNED, "prompts"))
        for factor, other in (
            ("burstiness", (plain[0], rich[1])),
            ("classes", (rich[0], plain[1])),
        ):
            if other != rich:
                statement = f"{_label(rich)} gives more in-context accuracy than {_label(other)}."
                gain = final[rich, _CONTEXT] - final[other, _CONTEXT]
                yield Claim(
                    f"more_{factor}_favours_context",
                    statement.capitalize(),
                    estimate(gain, "prompts"),
                )
        if plain != rich:
            statement = f"{_label(plain)} gives more in-weights accuracy than {_label(rich)}."
            gain = final[plain, _WEIGHTS] - final[rich, _WEIGHTS]
            yield Claim(
                "less_of_both_favours_weights", statement.capitalize(), estimate(gain, "prompts")
            )

    def findings(self, models: Models) -> Findings:
        final = {
            (setting, test): self._accuracy(list(models[_label(setting)]), setting, test)
            for setting in self._settings
            for test in _TESTS
        }
        plain, rich = self._settings[0], self._settings[-1]
        probed = self._test(rich, _CONTEXT)
        found = InductionHeads.of(
            models[_label(rich)], probed, probed.induction_pattern, self.test_prompts
        )
        # The control: the heads in the same places, in a model that answers from its weights.
        control = found._replace(models=models[_label(plain)])
        after = {
            (rich, _CONTEXT): self._accuracy(found.without(), rich, _CONTEXT),
            (plain, _WEIGHTS): self._accuracy(control.without(), plain, _WEIGHTS),
        }
        cost, control_cost = (final[key] - scores for key, scores in after.items())
        growth = found.strengths[:, -1] - found.strengths[:, 0]
        claims = [
            *self.claims(final),
            Claim(
                "induction_head_forms",
                f"With {_label(rich)}, a head comes to attend from the query to the right label.",
                estimate(growth[None], "seeds"),
            ),
            Claim(
                "ablation_costs_context",
                "Ablating the induction heads costs more in-context accuracy than ablating the "
                f"same heads costs the model with {_label(plain)} in in-weights accuracy.",
                estimate(cost - control_cost, "prompts"),
            ),
        ]
        note, query = interval_note(self.seeds, self.test_prompts, "prompts"), self.task.points - 1
        summary = [
            summary_row(
                scores, condition=_label(setting), learner=test + end, n=query, metric="accuracy"
            )
            for end, each in (("", final), (", ablated", after))
            for (setting, test), scores in each.items()
        ]
        tables = {
            "results": Table(summary),
            "summary": Table(summary, f"Accuracy at the query after training, by test. {note}"),
            "course": Table([row for label in models for row in _course(label, models[label])]),
            "induction": Table(list(found.rows(_label(rich)))),
            "attention": Table(list(found.pattern_rows(_token_names))),
            "models": models_table(models),
        }
        by_step = ("step", "Step", False)
        caption = "In-context and in-weights accuracy over training. Bands span the seeds."
        strength = "The query's attention to the right label, less that to as many wrong ones."
        plots: list[Any] = [
            Plot("emergence", caption, _LINES, "accuracy", "course", *by_step),
            Plot(
                "induction",
                strength,
                found.lines,
                "Induction strength",
                "induction",
                *by_step,
            ),
            pattern_figure("The first seed's strongest head, before it forms and after training."),
        ]
        method = [
            f"In-context tests have a burst of {self.task.burst} for every model. New classes have "
            "means that training never saw. Changed labels permute those of the training classes.",
            "The in-weights test leaves the query's class out of the context.",
            "Induction heads are those with at least half the strength of the strongest, on "
            "prompts of their own. An ablated head attends evenly.",
        ]
        headline = {(test, _label(setting)): own for (setting, test), own in final.items()}
        return Findings(
            "In-context and in-weights learning", method, claims, tables, plots, headline
        )
