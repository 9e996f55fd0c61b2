"""A program written for an earlier release still runs. Additions are free; nothing else is."""

import pytest

import icljax

from . import interface
from .recorded import RELEASES, read

every_release = pytest.mark.parametrize("release", RELEASES)


def class_breaks(cls, entry, recorded, names):
    yield from interface.signature_breaks(entry["signature"], interface.constructor(cls))
    for name in {*getattr(cls, "__abstractmethods__", ())} - {*entry["abstract"]}:
        yield f"subclasses must now define {name}"
    members = {}
    for base in reversed(entry["bases"]):
        members |= recorded[base]["members"]
        if not issubclass(cls, names.get(base, ())):
            yield f"is no longer a subclass of {base}"
    for name, old in (members | entry["members"]).items():
        new = interface.member(cls, name)
        if type(new) is not type(old):
            yield f"{name} is gone" if new is None else f"{name} changed between method and value"
        elif old != "attribute":
            yield from (f"{name}: {why}" for why in interface.signature_breaks(old, new))


def breaks(recorded, names):
    for name, entry in recorded.items():
        entry = recorded[entry.get("same_as", name)]
        if name not in names:
            yield f"{name} is gone"
        elif "members" in entry:
            yield from (f"{name}: {x}" for x in class_breaks(names[name], entry, recorded, names))
        elif "signature" in entry:
            old, new = entry["signature"], interface.signature(names[name])
            yield from (f"{name}: {why}" for why in interface.signature_breaks(old, new))


@every_release
def test_every_public_name_takes_the_same_calls(release):
    recorded = read(release, "names")
    # The suite runs every shipped config by default, so that one default grows with them.
    suite = recorded["icljax.experiments.Suite"]["signature"]["defaults"]
    now = list(icljax.experiments.Suite.configs)
    assert [name for name in now if name in suite["configs"]] == suite["configs"]
    suite["configs"] = now
    found = list(breaks(recorded, interface.public_names()))
    assert not found, "\n".join(found)


@every_release
def test_every_kind_names_the_same_class(release):
    names = interface.public_names()
    for family, kinds in read(release, "kinds").items():
        now = icljax.registered(names[family])
        assert {kind: now.get(kind) for kind in kinds} == {k: names[v] for k, v in kinds.items()}


@every_release
def test_every_flag_keeps_its_type_and_default(release):
    old, new = read(release, "flags"), interface.command_flags()
    assert {name: new.get(name) for name in old} == old


@every_release
def test_every_shipped_config_keeps_its_fields(release):
    for name, fields in read(release, "configs").items():
        assert not {*fields} - {*interface.config_fields(name)}, name


@pytest.mark.parametrize(
    ("new", "breaks_calls"),
    [
        (lambda a, b=1, *, c=2: None, False),
        (lambda a, b=1, d=0, *, c=2, e=0: None, False),
        (lambda a=0, b=1, c=2: None, False),
        (lambda a, b=1: None, True),
        (lambda z, b=1, *, c=2: None, True),
        (lambda a, d=0, b=1, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, /, b=1, *, c=2: None, True),
        (lambda a, b=1, *, c=3: None, True),
        (lambda a, b, *, c=2: None, True),
        (lambda a, b=1, *, c=2, d: None, True),
    ],
)
def test_only_additions_to_a_signature_pass(new, breaks_calls):
    recorded = interface.describe({"f": lambda a, b=1, *, c=2: None})
    assert bool(list(breaks(recorded, {"f": new}))) == breaks_calls


def test_a_lost_name_base_or_member_is_reported():
    class Linear(icljax.core.Node):
        dim: int = 6

    names = interface.public_names() | {"icljax.tasks.Linear": Linear}
    del names["icljax.load"]
    assert {
        "icljax.load is gone",
        "icljax.tasks.Linear: is no longer a subclass of icljax.Task",
        "icljax.tasks.Linear: sample is gone",
        "icljax.tasks.Linear: the default of dim was 5 and is 6",
    } <= set(breaks(read(RELEASES[0], "names"), names))
