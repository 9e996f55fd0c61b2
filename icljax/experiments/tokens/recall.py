"""How much can a mixer recall with a state of a given size? Arora et al. 2023 and 2024."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np

from icljax.core import FieldError, InputError, Node, Range, Task, register
from icljax.core.errors import unknown
from icljax.core.limits import Fraction, SampleSize, Size
from icljax.evaluation import Claim, Prompts, estimate, score, seed_keys
from icljax.evaluation.errors import Scores
from icljax.evaluation.predictors import require_suited
from icljax.experiments.experiment import Experiment, Models, interval_note, models_table
from icljax.experiments.rows import lines, summary_row
from icljax.learners import InContext
from icljax.models import Mixer
from icljax.reporting import Findings, Plot, Table
from icljax.reporting.names import readable
from icljax.runs import ModelSpec
from icljax.tasks import AssociativeRecall, Mixture
from icljax.training import Train
from icljax.training.settings import OwnSettings

_ACCURACY = {"metric": "accuracy"}
_TRAINED = "lengths seen in training"


class Contender(OwnSettings):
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
            labels = list(self.models)
            for label, (_, model) in self.models.items():
                for task in self.tests.values():
                    require_suited(label, model, task)
        except InputError as error:
            raise FieldError("", str(error)) from None
        if len(labels) < len(self.contenders):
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
        return {f"{own.pairs} pairs in {own.points} tokens": own for own in (*self.seen, *longer)}

    @functools.cached_property
    def models(self) -> dict[str, tuple[Contender, InContext]]:
        """By label, each on the training task."""
        task: Task = Mixture(tasks=tuple(self.seen)) if len(self.seen) > 1 else self.seen[0]
        sizes: dict[str, Any] = {"width": self.width, "heads": self.heads, "layers": self.layers}
        longest, found = max(own.points for own in self.tests.values()), {}
        for own in self.contenders:
            model = InContext(
                task=task,
                mixers=(own.mixer,),
                positions=longest,
                learned_positions=own.learned_positions,
                tied_embeddings=True,
                **sizes,
            )
            found[f"{own.name}, state {model.state_size():,}"] = own, model
        return found


@register("recall")
class RecallStudy(Experiment):
    """Trains mixers on multi-query associative recall, at several sizes of state.

    Attributes:
      study: The comparison. A name's contenders must be listed from the least state to the most.
      published: A published setting, in which each contender should reach `solved`.
      order: The published order of some names, best first. Each is compared with the next. Names
        with as many contenders are compared over all of them, and others at their largest.
    """

    study: RecallSetting
    published: RecallSetting | None = None
    solved: Fraction = 0.99
    order: tuple[str, ...] | None = None
    train: Train = Train()
    test_prompts: SampleSize = 512

    def check(self) -> None:
        names = Counter(own.name for own in self.study.contenders)
        for name in self.order or ():
            if name not in names:
                raise FieldError("order", unknown("name", name, names))

    def models(self) -> dict[str, ModelSpec]:
        return {
            prefix + label: ModelSpec(task=model.task, model=model, train=own.training(self.train))
            for prefix, setting in (("published: ", self.published), ("", self.study))
            for label, (own, model) in (setting.models.items() if setting else ())
        }

    def _scores(self, setting: RecallSetting, prefix: str, models: Models) -> dict[Any, Scores]:
        """By model and test."""
        own = {label: list(models[prefix + label]) for label in setting.models}
        tests = {
            k: Prompts(task=task, count=self.test_prompts) for k, task in setting.tests.items()
        }
        found = score(own, tests, seed_keys(self.seeds), ["accuracy"])
        return {(label, test): found.of(label, test)[..., 0] for label in own for test in tests}

    def claims(self, by_name: Mapping[str, list[Scores]]) -> Iterator[Claim]:
        """From each name's accuracy at the lengths of training, by size of state."""
        for better, worse in zip(self.order or (), (self.order or ())[1:], strict=False):
            first, second = by_name[better], by_name[worse]
            alike = len(first) == len(second) > 1
            lead = np.mean(first, 0) - np.mean(second, 0) if alike else first[-1] - second[-1]
            where = "as a mean over sizes of state" if alike else "each at its largest state"
            statement = f"{readable(better)} recalls more than {readable(worse)}, {where}."
            yield Claim(f"{better}_beats_{worse}", statement, estimate(lead, "prompts"))
        if gains := [own[-1] - own[0] for own in by_name.values() if len(own) > 1]:
            statement = "A mixer recalls more with its largest state than its least, on average."
            yield Claim("state_buys_recall", statement, estimate(np.mean(gains, 0), "prompts"))

    def findings(self, models: Models) -> Findings:
        study, found = self.study, self._scores(self.study, "", models)
        seen = list(study.tests)[: len(study.seen)]
        for label in study.models:
            found[label, _TRAINED] = np.mean([found[label, test] for test in seen], axis=0)
        by_name: dict[str, list[Scores]] = defaultdict(list)
        results, by_pairs, summary = [], {}, []
        for label, (own, model) in study.models.items():
            by_name[own.name].append(found[label, _TRAINED])
            sized = {"learner": own.name, "state_size": model.state_size()}
            row = functools.partial(summary_row, **sized, **_ACCURACY)
            summary.append(row(found[label, _TRAINED], condition=_TRAINED))
            for test, task in study.tests.items():
                point = {"condition": test, "n": task.points - 1, "tick": sized["state_size"]}
                results.append(row(found[label, test], **point))
                at = {"condition": f"{task.points} tokens", "pairs": task.pairs}
                by_pairs[own.name, test] = row(found[label, test], **at)
        claims = list(self.claims(by_name))
        for (label, test), accuracy in self._published(models).items():
            (own, model), where = self.published.models[label], f"published setting: {test}"  # type: ignore[union-attr]
            sized = {"learner": own.name, "state_size": model.state_size()}
            summary.append(summary_row(accuracy, **sized, **_ACCURACY, condition=where))
            statement = (
                f"{readable(own.name)} passes {self.solved:g} with a vocabulary of "
                f"{model.task.outputs:,}, {test} and a width of {model.width}."
            )
            effect = estimate(accuracy - self.solved, "prompts")
            claims.append(Claim(f"{own.name}_solves_recall", statement, effect))

        note, drawn = interval_note(self.seeds, self.test_prompts, "prompts"), lines(list(by_name))
        tables = {
            "results": Table(results),
            "summary": Table(summary, f"Accuracy at the queries, with {note}"),
            "by_pairs": Table(list(by_pairs.values())),
            "models": models_table(models),
        }
        by_state = ("results", "state_size", "Numbers in the state", False)
        by_count = ("by_pairs", "pairs", "Pairs", False)
        plots = [
            Plot("state", "Accuracy against the size of the state.", drawn, "accuracy", *by_state),
            Plot("pairs", "Each mixer at its largest state.", drawn, "accuracy", *by_count),
        ]
        method = [
            f"Models have depth {study.layers}, width {study.width} and tied embeddings, and "
            f"differ only in their mixer. They train on {', '.join(seen)}, in equal shares, with a "
            f"vocabulary of {study.task.vocabulary:,}.",
            "The state counts every number that all layers keep to read a training sequence a "
            "token at a time, with their convolutions' last inputs.",
        ]
        headline = {(label, _TRAINED): found[label, _TRAINED] for label in study.models}
        return Findings(
            "Recall against the size of the state", method, claims, tables, plots, headline
        )

    def _published(self, models: Models) -> dict[Any, Scores]:
        return self._scores(self.published, "published: ", models) if self.published else {}
