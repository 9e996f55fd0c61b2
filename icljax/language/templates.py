"""Writing a prompt as text, and reading an answer back."""

import re
import string
from typing import Annotated, Any, ClassVar

import numpy as np

from icljax.core import FieldError, InputError, Node, Range, Task, register
from icljax.tasks import TextExamples

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


@register("lines")
class Template(Node):
    """How a prompt becomes text. A subclass may override `inputs`, `output` or `number`.

    >>> Template().write(icljax.tasks.Linear(), np.array([[1.0, -2.0]]), [0.5], np.zeros(2))
    'Input: 1.00, -2.00\\nOutput: 0.50\\nInput: 0.00, 0.00\\nOutput:'

    Attributes:
      instruction: Stands before the examples.
      example: One example. What follows `{y}` also ends an answer that the model writes.
      labels: The names of the classes, or of a token task's symbols. By default, A, B and so on.
        Symbols are written one after the other, each after a space.
      decimals: The digits after the point.
    """

    family: ClassVar[str] = "template"
    _default_kind: ClassVar[str | None] = "lines"

    instruction: str = ""
    example: str = "Input: {x}\nOutput: {y}\n"
    labels: tuple[str, ...] | None = None
    decimals: Annotated[int, Range(0, 8)] = 2

    def check(self) -> None:
        if not re.fullmatch(r"[^{}]*\{x\}[^{}]*\{y\}[^{}]+", self.example):
            fix = r"as in '{x} -> {y}\n'"
            raise FieldError("example", f"must hold {{x}}, then {{y}}, and then an ending, {fix}.")
        if self.labels and len({label.strip() for label in self.labels} - {""}) < len(self.labels):
            raise FieldError("labels", "must all differ, and none may be blank.")

    def inputs(self, task: Task, x: np.ndarray) -> str:
        """One example's inputs."""
        if isinstance(task, TextExamples):
            return task.inputs[round(x[0])]
        return ", ".join(f"{value:z.{self.decimals}f}" for value in x)

    def output(self, task: Task, y: Any) -> str:
        """One example's label."""
        if task.target.categorical:
            return self.names(task)[y]
        if isinstance(task, TextExamples):
            return task.answers[round(y)]
        return f"{y:z.{self.decimals}f}"

    def number(self, task: Task, written: str) -> float | None:
        """The label that the model wrote, or None if it cannot be read."""
        if isinstance(task, TextExamples):  # Any other text than a known answer is just wrong.
            return task.answers.index(written) if written in task.answers else -1
        is_number = _NUMBER.fullmatch(written) and abs(float(written)) < 1e15
        return float(written) if is_number else None

    def names(self, task: Task, tokenizer: Any = None) -> tuple[str, ...]:
        """Of the classes or symbols. Past 26 symbols, they are the first words of a vocabulary."""
        count, names = task.target.outputs, self.labels or getattr(task, "answers", ())
        if not names and count > 26 and task.target.vocabulary:
            tokens = range(tokenizer.get_vocab_size())
            texts = tokenizer.decode_batch([[*tokenizer.encode("x").ids, i] for i in tokens])
            names = tuple(text[2:] for text in texts if re.fullmatch("x [a-z]{2,}", text))[:count]
        names = names or tuple(
            string.ascii_uppercase[:count] if count <= 26 else map(str, range(count))
        )
        if len(names) != count:
            raise InputError(
                f"the task needs {count:,} labels, and the template has {len(names):,}."
            )
        return names

    def symbol_ids(self, task: Task, tokenizer: Any) -> list[int]:
        """Each symbol's token, if a sequence is just those tokens. Otherwise it is empty."""
        start, *others = tokenizer.encode_batch(
            ["x", *(f"x {name}" for name in self.names(task, tokenizer))]
        )
        plain = not (self.instruction or any(start.special_tokens_mask))
        if plain and all(each.ids[:-1] == start.ids for each in others):
            return [each.ids[-1] for each in others]
        return []

    @property
    def ending(self) -> str:
        """What follows an answer."""
        return self.example.partition("{y}")[2]

    @property
    def gap(self) -> str:
        """The spaces before an answer, which tokenizers join to the word that follows."""
        before = self.example.partition("{y}")[0]
        return before[len(before.rstrip(" ")) :]

    def write(self, task: Task, x: np.ndarray, y: Any, query: np.ndarray) -> str:
        """The examples and then the query, up to the `gap` before its answer."""
        examples = (
            self.example.format(x=self.inputs(task, inputs), y=self.output(task, label))
            for inputs, label in zip(x, y, strict=True)
        )
        question = self.example.partition("{y}")[0].removesuffix(self.gap)
        return self.instruction + "".join(examples) + question.format(x=self.inputs(task, query))
