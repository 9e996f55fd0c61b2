"""The public interface as plain data, read through public names only and without annotations."""

import dataclasses
import importlib
import inspect
from collections.abc import Mapping

from absl import flags
from flax import linen as nn
from ml_collections import ConfigDict

import icljax
from icljax.core import Node, to_plain
from icljax.launching import read_config

PRESETS = ("smoke", "small", "paper")
Parameter = inspect.Parameter


def public_names():
    """Every object in the `__all__` of icljax and of its packages, by dotted name."""
    found, packages = {}, [icljax, icljax.core]
    for package in packages:
        for name in package.__all__:
            value = found[f"{package.__name__}.{name}"] = getattr(package, name)
            if inspect.ismodule(value) and value not in packages:
                packages.append(value)
    return found


def plain(value):
    """A default as JSON. A node with no fields set is its bare kind, as in a config."""
    if isinstance(value, Node):
        value = to_plain(value, defaults=False)
    if isinstance(value, Mapping):
        fields = {name: plain(item) for name, item in value.items()}
        return fields["kind"] if list(fields) == ["kind"] else fields
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return f"<{type(value).__name__}>"


def signature(function):
    """Which arguments go by position, which go by name, and their defaults."""
    found = {"positional": [], "named": [], "defaults": {}}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            found["positional"].append("*")
        elif parameter.kind is Parameter.VAR_KEYWORD:
            found["named"].append("**")
        elif name != "self":
            if parameter.kind is not Parameter.KEYWORD_ONLY:
                found["positional"].append(name)
            if parameter.kind is not Parameter.POSITIONAL_ONLY:
                found["named"].append(name)
            if parameter.default is not Parameter.empty:
                found["defaults"][name] = plain(parameter.default)
    return found


def signature_breaks(old, new):
    """Why a call that suited the signature `old` might fail, or change, under `new`."""
    if new["positional"][: len(old["positional"])] != old["positional"]:
        yield f"the positional arguments {old['positional']} are now {new['positional']}"
    for name in old["named"]:
        if name not in new["named"]:
            yield f"the argument {name} is gone"
    for name, default in old["defaults"].items():
        if (now := new["defaults"].get(name, "<required>")) != default:
            yield f"the default of {name} was {default!r} and is {now!r}"
    required = {*old["positional"], *old["named"]} - {*old["defaults"]}
    for name in {*new["positional"], *new["named"]} - {*new["defaults"], *required, "*", "**"}:
        yield f"the argument {name} is newly required"


def member(cls, name):
    """A method's signature, "attribute" for a property, field or constant, or None if absent."""
    value = getattr(cls, name, None)
    if inspect.isfunction(value) or inspect.ismethod(value):
        return signature(value)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return "attribute" if hasattr(cls, name) or name in [f.name for f in fields] else None


def _members(cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("icljax.")]
    # Flax copies some of its own members into each module class.
    foreign = {name for base in cls.__mro__ if base not in own for name in vars(base)}
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names = sorted(name for name in names - foreign if not name.startswith("_"))
    return {name: found for name in names if (found := member(cls, name))}


def constructor(cls):
    """Its signature. Exceptions that define no `__init__` take any positional arguments."""
    if issubclass(cls, BaseException) and not inspect.isfunction(cls.__init__):
        return {"positional": ["*"], "named": [], "defaults": {}}
    found = signature(cls)
    if issubclass(cls, nn.Module):  # Flax adds `parent` and `name` after a module's own fields.
        found["positional"] = found["positional"][:-2]
    return found


def describe(names):
    """An entry for each public name. A class lists only members that its public bases lack."""
    first_name = {id(value): name for name, value in reversed(names.items())}
    entries = {}
    for name, value in names.items():
        if first_name[id(value)] != name:
            entries[name] = {"same_as": first_name[id(value)]}
        elif inspect.isclass(value):
            bases = [base for base in value.__mro__[1:] if id(base) in first_name]
            inherited = [item for base in bases for item in _members(base).items()]
            entries[name] = {
                "signature": constructor(value),
                "bases": [first_name[id(base)] for base in bases],
                "abstract": sorted(getattr(value, "__abstractmethods__", ())),
                "members": dict(item for item in _members(value).items() if item not in inherited),
            }
        else:
            entries[name] = {"signature": signature(value)} if callable(value) else {}
    return entries


def kinds(names):
    """The public name of each registered class, by the public name of its family and its kind."""
    first_name = {id(value): name for name, value in reversed(names.items())}
    return {
        first_name[id(base)]: {k: first_name[id(c)] for k, c in icljax.registered(base).items()}
        for base in names.values()
        if inspect.isclass(base) and vars(base).get("family")
    }


def command_flags():
    """The type and default of each flag of `python -m icljax.main`."""
    importlib.import_module("icljax.main")
    by_module = flags.FLAGS.flags_by_module_dict().items()
    own = [flag for module, some in by_module if module.startswith("icljax.") for flag in some]
    return {flag.name: [flag.flag_type(), flag.default] for flag in own}


def config_fields(name):
    """Every dotted path that a preset of a shipped config offers to `--config.PATH=VALUE`."""

    def paths(value, path):
        if isinstance(value, Mapping | ConfigDict):
            return [p for field, item in value.items() for p in paths(item, f"{path}.{field}")]
        items = enumerate(value) if isinstance(value, tuple | list) else ()
        groups = [(i, item) for i, item in items if isinstance(item, Mapping | ConfigDict)]
        return [path, *(p for i, item in groups for p in paths(item, f"{path}[{i}]"))]

    configs = [read_config(f"{name}:{preset}") for preset in PRESETS]
    found = {path[1:] for config in configs for path in paths(config, "")}
    return sorted(found)
