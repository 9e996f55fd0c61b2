"""Pretrained language models as in-context learners. They need the `language` extra."""

from icljax.language.examples import read_examples
from icljax.language.model import LanguageModel, prompted
from icljax.language.templates import Template

__all__ = ["LanguageModel", "Template", "prompted", "read_examples"]
