"""Scoring a language model on any task, through its template."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from icljax.core import InputError, Task
from icljax.evaluation.conditions import Batch
from icljax.evaluation.predictors import BatchAnswers, Model
from icljax.evaluation.python_predictors import Context, Function
from icljax.language.reading import Ids, Reader, shared_length
from icljax.tasks import TextExamples

_NUMBER_TOKENS = 7  # A number may take this many, besides its decimals.


class _AsText(Function):
    """Classes and symbols are scored by their probabilities. Any other label is written out."""

    def __init__(self, model: Any, params: Any) -> None:
        self._template, self._tokenizer = model.template, model.text_tokenizer
        self._reader, self._unreadable = Reader(model, params), list[bool]()

    def _ids(self, texts: Iterable[str]) -> list[Ids]:
        return [encoded.ids for encoded in self._tokenizer.encode_batch([*texts])]

    def predict_all(self, prompts: Sequence[Sequence[Context]], batch: Batch) -> Iterator[Any]:
        task, template = batch.condition.task, self._template
        if task.target.outputs > 1 and not task.target.categorical:
            raise InputError("a language model writes one number for a query. Use such a task.")
        names = template.names(task, self._tokenizer) if task.target.categorical else ()

        def question(x: np.ndarray, y: np.ndarray, query: np.ndarray) -> str:
            if task.target.vocabulary:
                return template.instruction + "".join(f" {names[i]}" for i in (*x[:, 0], *query))
            return template.write(task, x, y, query)

        texts = [[question(x, y, q) for x, y, asked in each for q in asked] for each in prompts]
        found = self._chances(task, texts, names) if names else self._written(task, texts)
        for _, y, asked in itertools.chain(*prompts):
            guess = y.mean() if len(y) else task.scalings[1].original(0)
            yield [guess if a is None else a for a in itertools.islice(found, len(asked))]

    def _chances(self, task: Task, texts: list[list[str]], names: Sequence[str]) -> Iterator[Any]:
        """The probability of each label, given that one of them comes."""
        from scipy.special import softmax

        gap, ending = (
            (" ", "") if task.target.vocabulary else (self._template.gap, self._template.ending)
        )
        labels = [gap + name for name in names]
        options = sorted(self._ids(texts[0][0] + label for label in labels))
        nested = any(a == b[: len(a)] for a, b in itertools.pairwise(options))
        if nested and not ending:
            raise InputError("one symbol's tokens begin another's. Choose other labels.")
        if nested:  # The chance of "good" would include that of "good enough".
            labels = [label + ending for label in labels]
        # Each whole text is tokenised, since a token may span the end of the question.
        choices = [[self._ids(text + label for label in labels) for text in each] for each in texts]
        starts = [shared_length(*ids) for each in choices for ids in each for _ in labels]
        groups = [[*itertools.chain(*each)] for each in choices]
        logs = self._reader.log_probabilities(groups, starts).reshape(-1, len(labels))
        return iter(softmax(logs, axis=1))

    def _written(self, task: Task, texts: list[list[str]]) -> Iterator[float | None]:
        template, stop = self._template, self._template.ending.splitlines(True)[0].strip(" ") or " "
        limit = _NUMBER_TOKENS + template.decimals + len(stop)
        if isinstance(task, TextExamples):
            longest = sorted(task.answers, key=len)[-32:]
            limit = max(map(len, self._ids(template.gap + a + template.ending for a in longest)))
        elif stop == ".":
            raise InputError("a full stop cannot end a number. Add a line break to the template.")

        def text(ids: Ids) -> str:
            return self._tokenizer.decode(ids).lstrip(" ")

        groups = [self._ids(each) for each in texts]
        for ids in self._reader.continuations(groups, limit, lambda ids: stop in text(ids)):
            written, ended, _ = text(ids).partition(stop)
            whole = ended or isinstance(task, TextExamples)  # A number may have been cut short.
            label = template.number(task, written.strip()) if whole else None
            self._unreadable.append(label is None)
            yield label

    def finish(self, name: object) -> dict[str, float]:
        flags, self._unreadable = self._unreadable, []
        return {"unreadable": float(np.mean(flags))} if flags else {}


@dataclasses.dataclass(frozen=True, eq=False)
class Prompted(Model):
    """A language model. Where each symbol is one token, it reads a prompt in a single pass."""

    learner: Any

    @functools.cached_property
    def _by_task(self) -> dict[Task, Model | _AsText]:
        return {}

    def answer(self, batch: Batch) -> BatchAnswers:
        if (task := batch.condition.task) not in self._by_task:
            self._by_task[task] = self._reading(task)
        return self._by_task[task].answer(batch)

    def _reading(self, task: Task) -> Model | _AsText:
        model, size = self.learner, task.target.vocabulary
        own = size == model.task.target.vocabulary
        if own or (size and model.template.symbol_ids(task, model.text_tokenizer)):
            return Model(*model.for_task(task, self._placed))
        return _AsText(model, self._placed)

    def finish(self, name: object) -> dict[str, float]:
        return {
            k: v for each in self._by_task.values() for k, v in (each.finish(name) or {}).items()
        }
