"""The rules for a user's flags: a flag beats the preset, and one that has no effect is refused."""

import copy
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from icljax.core import FieldError, InputError, Learner, Node, build, to_plain
from icljax.core.fingerprints import is_built_in
from icljax.core.nodes import field_types
from icljax.experiments.experiment import Experiment
from icljax.launching.contrasts import Chosen, series_of_settings
from icljax.launching.overrides import set_fields, steps_of
from icljax.learners import Adapter
from icljax.runs import ModelSpec
from icljax.training import Objective, Train
from icljax.training.settings import TrainOverrides


def with_flags(config: ConfigDict, flags: Collection[str]) -> Experiment:
    """The experiment of a config in which the user set these dotted fields.

    A flag for a field of `train` also holds for each part that had a value of its own.
    """
    experiment, paths = build(Experiment, config), [tuple(steps_of(flag)) for flag in flags]
    shared = {path[1] for path in paths if path[:1] == ("train",) and len(path) == 2}
    shared &= field_types(TrainOverrides).keys()

    def sharing(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, tuple):
            return tuple(sharing(item, (*path, str(i))) for i, item in enumerate(value))
        if not isinstance(value, Node):
            return value
        fields = {name: getattr(value, name) for name in field_types(type(value))}
        changed = {name: sharing(field, (*path, name)) for name, field in fields.items()}
        if isinstance(value, TrainOverrides):
            changed |= {name: None for name in shared if (*path, name) not in paths}
        return value if changed == fields else value.replace(**changed)

    return (sharing(experiment, ()) if shared else experiment).given_flags(flags)


def follow(value: Any, step: str) -> Any:
    """The field or item that one step of a dotted field names, or None if there is no such."""
    is_item = isinstance(value, tuple) and step.isdecimal()
    return value[int(step)] if is_item else getattr(value, step, None)


def _only_affects_training(experiment: Experiment, flag: str) -> bool:
    """Whether a field can have no effect but on the models that are trained.

    An experiment of the user's own might use any field for anything.
    """
    if flag in experiment._training_fields:
        return True
    value: Any = experiment
    for step in steps_of(flag) if is_built_in(type(experiment)) else ():
        if isinstance(value, Train | Objective | Adapter):
            return True
        if isinstance(value, Learner) and value.trainable:
            return True
        if isinstance(value, TrainOverrides) and step in field_types(TrainOverrides):
            return True
        value = follow(value, step)
    return False


def _training_plan(experiment: Experiment) -> list[Any]:
    """The specs of an experiment's models as plain data, without the fields that go unused."""

    def in_effect(spec: ModelSpec) -> Any:
        defaults = {field.name: field.default for field in dataclasses.fields(Train)}
        train = spec.train.replace(**{name: defaults[name] for name in spec.train.unused})
        return to_plain(spec.replace(train=train, start=None)), spec.start and in_effect(spec.start)

    return list(map(in_effect, experiment.models().values()))


def idle_flags(
    config: ConfigDict, experiment: Experiment, flags: Collection[str], before: Mapping[str, str]
) -> set[str]:
    """The flags that change no model, compared with their fields' values `before` them."""

    def is_idle(flag: str) -> bool:
        undone = copy.deepcopy(config)
        try:
            set_fields(undone, {flag: before[flag]}, optional=lambda _: False)
            return _training_plan(with_flags(undone, flags)) == _training_plan(experiment)
        except InputError:  # The flag is what makes the config valid.
            return False

    changed = (flag for flag in flags if flag in before)
    return {flag for flag in changed if _only_affects_training(experiment, flag) and is_idle(flag)}


def idle_sweeps(chosen: Chosen, experiments: Sequence[Experiment]) -> set[str]:
    """The swept fields whose every value trains the same models."""
    idle = {path for path in chosen[0] if all(_only_affects_training(e, path) for e in experiments)}
    for path, _, group in series_of_settings(chosen):
        plans = itertools.pairwise(_training_plan(experiments[i]) for i in group)
        if path in idle and (len(group) == 1 or any(one != other for one, other in plans)):
            idle.remove(path)
    return idle


def refuse_idle(flags: Iterable[str]) -> None:
    """Raises `FieldError` for the first of some flags that change nothing."""
    for flag in sorted(flags):
        raise FieldError(
            flag,
            "changes nothing here, since the config's other fields overrule it or leave it unused. "
            "Leave it out, or see with --dry_run what is trained.",
        )
