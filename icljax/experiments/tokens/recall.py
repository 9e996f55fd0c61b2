"""How much can a mixer recall with a state of a given size? Arora et al. 2023 and 2024."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from icljax.core import FieldError, InputError, Node, Range, Task, register
from icljax.core.errors import unknown
from icljax.core.limits import Fraction, SampleSize, Size
from icljax.evaluation import ByUnit, Prompts, Scores, positive
from icljax.evaluation.predictors import require_suited
from icljax.experiments.study import Claims, Evaluation, Figures, Headline, Study
from icljax.learners import InContext
from icljax.models import Mixer
from icljax.reporting import Plot, Table, interval_note, lines, mean_row
from icljax.reporting.names import readable
from icljax.runs import ModelSpec
from icljax.tasks import AssociativeRecall, Mixture
from icljax.training import Train
from icljax.training.settings import TrainOverrides

_PUBLISHED = "published: "  # Starts the label of a model of the published setting.
_TRAINED = "lengths seen in training"


class Contender(TrainOverrides):
    """A mixer at one size of state. Those that share a `name` make one curve."""

    name: str
    mixer: Mixer
    learned_positions: bool = False


class RecallSetting(Node):
    """Models that differ only in their mixer, and the task that they train on.

    Attributes:
      pairs: Each training prompt has one of these numbers of pairs. By default, the task's own.
      longer: Models are also tested at these multiples of the length and of the most pairs.
    """

    task: AssociativeRecall
    contenders: tuple[Contender, ...]
    width: Size = 64
    heads: Size = 1
    layers: Annotated[int, Range(1, 128)] = 2
    pairs: tuple[Size, ...] | None = None
    longer: tuple[Annotated[int, Range(2, 256)], ...] | None = None

    def check(self) -> None:
        try:
            for label, (_, model) in self.models.items():
                for task in self.tests.values():
                    require_suited(label, model, task)
        except InputError as error:
            raise FieldError("", str(error)) from None
        if len(self.models) < len(self.contenders):
            raise FieldError("contenders", "two have one name and one state size. Rename one.")

    @functools.cached_property
    def seen(self) -> list[AssociativeRecall]:
        """The tasks that training draws from."""
        return [self.task.replace(pairs=n) for n in sorted(set(self.pairs or [self.task.pairs]))]

    @functools.cached_property
    def tests(self) -> dict[str, AssociativeRecall]:
        """Those, and then the longer ones, by label."""
        most = self.seen[-1]
        longer = [
            most.replace(points=times * most.points, pairs=pairs)
            for times in self.longer or ()
            for pairs in (most.pairs, times * most.pairs)
        ]
        return {f"{t.pairs} pairs in {t.points} tokens": t for t in (*self.seen, *longer)}

    @functools.cached_property
    def models(self) -> dict[str, tuple[Contender, InContext]]:
        """By label, each on the training task."""
        task: Task = Mixture(tasks=tuple(self.seen)) if len(self.seen) > 1 else self.seen[0]
        sizes: dict[str, Any] = {"width": self.width, "heads": self.heads, "layers": self.layers}
        longest, found = max(test.points for test in self.tests.values()), {}
        for contender in self.contenders:
            model = InContext(
                task=task,
                mixers=(contender.mixer,),
                positions=longest,
                learned_positions=contender.learned_positions,
                tied_embeddings=True,
                **sizes,
            )
            found[f"{contender.name}, state {model.state_size():,}"] = contender, model
        return found


@register("recall")
class RecallStudy(Study):
    """Trains mixers on multi-query associative recall, at several sizes of state.

    Attributes:
      study: The comparison. A name's contenders must be listed from the least state to the most.
      published: A published setting, in which each contender should reach `solved`.
      order: The published order of some names, best first. Each is compared with the next. Names
        with as many contenders are compared over all of them, and others at their largest.
    """

    title = "Recall against the size of the state"
    claim_fields = ("solved", "order")

    study: RecallSetting
    published: RecallSetting | None = None
    solved: Fraction = 0.99
    order: tuple[str, ...] | None = None
    train: Train = Train()
    test_prompts: SampleSize = 512

    def check(self) -> None:
        names = {contender.name for contender in self.study.contenders}
        for name in self.order or ():
            if name not in names:
                raise FieldError("order", unknown("name", name, names))

    @property
    def _settings(self) -> dict[str, RecallSetting]:
        """By the prefix of their models' labels."""
        return ({_PUBLISHED: self.published} if self.published else {}) | {"": self.study}

    def models(self) -> dict[str, ModelSpec]:
        return {
            prefix + label: ModelSpec(task=model.task, model=model, train=each.training(self.train))
            for prefix, setting in self._settings.items()
            for label, (each, model) in setting.models.items()
        }

    def evaluations(self) -> Iterator[Evaluation]:
        for prefix, setting in self._settings.items():
            entries = {prefix + label: prefix + label for label in setting.models}
            for test, task in setting.tests.items():
                prompts = Prompts(task=task, count=self.test_prompts)
                yield Evaluation(test, prompts, entries, ["accuracy"])

    @property
    def _seen(self) -> list[str]:
        return list(self.study.tests)[: len(self.study.seen)]

    def _recall(self, scores: Scores, label: str) -> ByUnit:
        """A model's accuracy at the lengths of training."""
        return np.mean([scores.last(label, test) for test in self._seen], axis=0)

    def _published(self, scores: Scores) -> Iterator[tuple[str, InContext, str, ByUnit]]:
        """Each contender's name and model, with a test of that setting and its accuracy."""
        for label, (contender, model) in self.published.models.items() if self.published else ():
            for (_, test, _), series in scores.select(_PUBLISHED + label).series.items():
                yield contender.name, model, test, series.values[..., 0]

    def claims_from(self, scores: Scores) -> Claims:
        by_name = defaultdict(list)  # From the least state to the most.
        for label, (contender, _) in self.study.models.items():
            by_name[contender.name].append(self._recall(scores, label))
        for better, worse in itertools.pairwise(self.order or ()):
            first, second = by_name[better], by_name[worse]
            alike = len(first) == len(second) > 1
            lead = np.mean(first, 0) - np.mean(second, 0) if alike else first[-1] - second[-1]
            where = "as a mean over sizes of state" if alike else "each at its largest state"
            statement = f"{readable(better)} recalls more than {readable(worse)}, {where}."
            yield positive(f"{better}_beats_{worse}", statement, lead)
        if gains := [sizes[-1] - sizes[0] for sizes in by_name.values() if len(sizes) > 1]:
            statement = "A mixer recalls more with its largest state than its least, on average."
            yield positive("state_buys_recall", statement, np.mean(gains, axis=0))
        for name, model, test, accuracy in self._published(scores):
            statement = (
                f"{readable(name)} passes {self.solved:g} with a vocabulary of "
                f"{model.task.target.outputs:,}, {test} and a width of {model.width}."
            )
            yield positive(f"{name}_solves_recall", statement, accuracy - self.solved)

    def tables(self, scores: Scores) -> dict[str, Table]:
        results, by_pairs, summary = [], {}, []
        for label, (contender, model) in self.study.models.items():
            name, size = contender.name, model.state_size()
            row = functools.partial(mean_row, learner=name, state_size=size, metric="accuracy")
            summary.append(row(self._recall(scores, label), condition=_TRAINED))
            for test, task in self.study.tests.items():
                accuracy = scores.last(label, test)
                results.append(row(accuracy, condition=test, n=task.points - 1, tick=size))
                length = f"{task.points} tokens"
                by_pairs[name, test] = row(accuracy, condition=length, pairs=task.pairs)
        for name, model, test, accuracy in self._published(scores):
            sized = {"learner": name, "state_size": model.state_size(), "metric": "accuracy"}
            summary.append(mean_row(accuracy, **sized, condition=f"published setting: {test}"))
        return {
            "results": Table(results),
            "summary": Table(summary, f"Accuracy at the queries, with {interval_note(scores)}"),
            "by_pairs": Table(list(by_pairs.values())),
        }

    def figures(self, scores: Scores) -> Figures:
        drawn = lines(contender.name for contender in self.study.contenders)
        axes = ("accuracy", "results", "state_size", "Numbers in the state", False)
        yield Plot("state", "Accuracy against the size of the state.", drawn, *axes)
        axes = ("accuracy", "by_pairs", "pairs", "Pairs", False)
        yield Plot("pairs", "Each mixer at its largest state.", drawn, *axes)

    def headline(self, scores: Scores) -> Headline:
        return {(label, _TRAINED): self._recall(scores, label) for label in self.study.models}

    def method(self, scores: Scores) -> Iterator[str]:
        study = self.study
        yield from (
            f"Models have depth {study.layers}, width {study.width} and tied embeddings, and "
            f"differ only in their mixer. They train on {', '.join(self._seen)}, in equal shares, "
            f"with a vocabulary of {study.task.vocabulary:,}.",
            "The state counts every number that all layers keep to read a training sequence a "
            "token at a time, with their convolutions' last inputs.",
        )
