"""Prompts, tasks, learners, and the config nodes and registry that name them."""

# ruff: noqa: F401
from icljax.core.conformance import ConformanceError, check
from icljax.core.datasets import Dataset
from icljax.core.densities import Density
from icljax.core.errors import FieldError, IcljaxError, InputError, StorageError
from icljax.core.keys import numbered, stream
from icljax.core.learner import Learner
from icljax.core.limits import Range
from icljax.core.nodes import Node, build, choose_preset, node, to_plain
from icljax.core.prompt import Prompt
from icljax.core.registry import kind_of, register, registered
from icljax.core.targets import Classes, Target, Values
from icljax.core.task import Sample, TableTask, Task, lower_is_better
from icljax.core.token_target import Tokens
from icljax.core.tokens import TokenSequence, TokenTask
