"""A pretrained language model, as a setting of the in-context learner."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from icljax.core import Dataset, FieldError, InputError, Task, build, register
from icljax.core.datasets import reattached
from icljax.core.extras import optional
from icljax.core.nodes import field_types
from icljax.core.shapes import Key, Params
from icljax.evaluation.evaluator import as_predictor
from icljax.language import files
from icljax.language.families import family_of
from icljax.language.predictor import Prompted
from icljax.language.templates import Template
from icljax.learners import InContext
from icljax.learners.sizing import count_parameters, weight_shapes
from icljax.runs import ModelSpec, Trained
from icljax.runtime.limits import require_memory
from icljax.tasks import RepeatedTokens

_COPIES = 3  # The weights as they are read, on the host, and on a device.
_MAX_WINDOW = 16_384  # The longest prompt of any task.


@register("language_model")
class LanguageModel(InContext):
    """A model of the GPT-2, Llama or GPT-NeoX family. Its config sets the fields of `InContext`.

    On a token task with a vocabulary of its own, each symbol is one of the model's tokens, and the
    model answers with one of those. Under an adapter its own weights are frozen, and not stored.

    Attributes:
      source: `hf:OWNER/NAME[@REVISION]`, or a folder in the hub's layout.
      template: How a prompt is written as text.
      weights: The checksum of the weights, which opening the source sets.
    """

    source: str
    template: Template = Template()
    weights: Dataset = ""  # type: ignore[assignment]

    comes_trained = True
    _incidental = ("source",)

    def check(self) -> None:
        if not self.task.target.vocabulary:
            raise FieldError("kind", "a language model trains on tokens only. Use a token task.")
        if not (found := files.find(self.source)):
            raise FieldError("source", f"{self.source} has no model's config.json. Check its name.")
        try:
            self._open(found)
        except (InputError, KeyError) as error:
            problem = f"its config.json lacks {error}." if isinstance(error, KeyError) else error
            raise InputError(f"{self.source}: {problem}") from None
        if self.task.points > self._rows:
            raise FieldError("task", f"has more points than the window of {self._rows:,} tokens.")
        super().check()

    def _open(self, found: files.Files) -> None:
        settings = family_of(found.config).settings(found.config)
        settings["positions"] = min(settings["positions"], _MAX_WINDOW)
        plain = InContext(task=_own_task(found.config), **settings)
        size = count_parameters(plain)
        require_memory(4 * _COPIES * size, f"opening {size:,} weights", "the model's size")
        if self.weights not in ("", checksum := found.checksum()):
            raise InputError("it holds other weights than this model was made with. Restore them.")
        if not self.weights:
            for name in field_types(InContext).keys() - {"task", "dtype"}:
                if getattr(self, name) not in (getattr(InContext, name), getattr(plain, name)):
                    raise InputError(f"its config sets the model's {name}. Leave that out.")
                vars(self)[name] = getattr(plain, name)
        if not isinstance(weights := reattached(checksum), Dataset):
            weights = Dataset.of(found.params(plain, weight_shapes(plain)), checksum)
        vars(self).update(source=found.source, weights=weights, _folder=found.folder)

    @property
    def max_context(self) -> int:
        return self._rows - 1

    @property
    def reads_text(self) -> bool:  # type: ignore[override]
        return self.task.target.vocabulary == len(self.weights.on_host["params"]["vocabulary"])

    @functools.cached_property
    def text_tokenizer(self) -> Any:
        """Its `tokenizers.Tokenizer`."""
        tokenizers, path = (
            optional("tokenizers", "language"),
            vars(self)["_folder"] / "tokenizer.json",
        )
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises no narrower type.
            raise InputError(f"cannot read {path} ({error}). Add it, or pass ids.") from None
        tokenizer.no_truncation(), tokenizer.no_padding()
        return tokenizer

    def _cut_to(self, task: Task, params: Params) -> Params:
        """The weights with only the embeddings and read-outs of the task's symbols."""
        if not (ids := self.template.symbol_ids(task, self.text_tokenizer)):
            raise InputError(
                "here each symbol must be one token, with no instruction or start token before "
                "them. Choose other labels in the template, or only evaluate the model."
            )
        weights, chosen = dict(params["params"]), np.array(ids)
        weights["vocabulary"] = weights["vocabulary"][chosen]
        if "read_out" in weights:
            weights["read_out"] = jax.tree.map(lambda w: w[..., chosen], weights["read_out"])
        return {**params, "params": weights}

    def init(self, key: Key) -> Params:
        params = jax.tree.map(jnp.asarray, self.weights.arrays)
        return params if self.reads_text else self._cut_to(self.task, params)

    def for_task(self, task: Task, params: Params) -> tuple[InContext, Params]:
        if not self.reads_text or task.target.vocabulary in (0, self.task.target.vocabulary):
            return self, params
        return self.replace(task=task), self._cut_to(task, params)

    def as_predictor(self, params: Params) -> Prompted:
        """What `evaluate` scores, on any task that the template can write."""
        return Prompted(self, params)


def _own_task(config: Mapping[str, Any]) -> Task:
    window = family_of(config).settings(config)["positions"]
    return RepeatedTokens(
        vocabulary=config["vocab_size"], points=min(RepeatedTokens.points, window)
    )


def open_model(source: str) -> Trained:
    """The model as `icljax.load` gives it. Its own task is to continue repeated tokens."""
    task: Task = RepeatedTokens()
    # If the config is at fault, the learner raises that error again, with the source's name.
    with contextlib.suppress(InputError, KeyError):
        task = _own_task(found.config) if (found := files.find(source)) else task
    learner = LanguageModel(task=task, source=source)
    spec, folder = ModelSpec(task=task, model=learner), vars(learner)["_folder"]
    return Trained(spec, learner.weights.arrays, folder, 0, 0.0, str(learner.weights))


def prompted(model: Any, template: Template | Mapping[str, Any]) -> tuple[LanguageModel, Params]:
    """A language model with another `Template`, or its fields, as a pair that `evaluate` takes."""
    if not isinstance(predictor := as_predictor(model), Prompted):
        raise InputError("only a language model has a template. Pass what icljax.load gave.")
    template = template if isinstance(template, Template) else build(Template, template)
    return predictor.learner.replace(template=template), predictor.params
