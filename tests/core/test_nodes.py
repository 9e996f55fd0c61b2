import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import icljax
from icljax.core import FieldError, Learner, Task, build, kind_of, node, registry, to_plain
from icljax.learners import InContext
from icljax.runs import ModelSpec
from icljax.tasks import Linear, LinearDomains
from icljax.training import Train


@given(
    dim=st.integers(1, 100),
    noise=st.floats(0, 10),
    covariance=st.sampled_from(["isotropic", "wishart"]),
    heads=st.integers(1, 8),
    defaults=st.booleans(),
)
def test_a_node_survives_json(dim, noise, covariance, heads, defaults):
    task = LinearDomains(dim=dim, noise=noise, covariance=covariance)
    spec = ModelSpec(task=task, model=InContext(task=task, width=8 * heads, heads=heads))
    again = build(ModelSpec, json.loads(json.dumps(to_plain(spec, defaults=defaults))))
    assert again == spec
    assert hash(again) == hash(spec)


def test_a_config_spells_out_every_default():
    defaults = {"points": 11, "noise": 0, "inputs": "gaussian", "weights": "gaussian"}
    assert node(Linear, dim=3).to_dict() == {"kind": "linear", "dim": 3, **defaults}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"steps": -1}, "steps: must be at least 1"),
        ({"steps": 2.5}, "steps: must be a whole number"),
        ({"steps": True}, "steps: must be a whole number"),
        ({"learning_rate": 0}, "learning_rate: must be above 0"),
        ({"learning_rate": float("nan")}, "learning_rate: must be a finite number"),
        ({"optimizer": "Moun"}, "Did you mean 'muon'"),
        ({"stpes": 3}, "Did you mean 'steps'"),
        ({"optimizer": "adam", "weight_decay": 0.1}, "use 'adamw'"),
    ],
)
def test_bad_fields_are_named(fields, message):
    with pytest.raises(FieldError, match=message):
        build(Train, fields)


def test_equal_numbers_have_one_form():
    assert json.dumps(to_plain(Train(steps=1e3, clip=2))) == json.dumps(
        to_plain(Train(steps=1000, clip=2.0))
    )


def test_nodes_are_frozen_with_or_without_a_decorator():
    @dataclasses.dataclass(frozen=True)
    class Decorated(Linear):
        extra: int = 1

    for task in (Linear(), Decorated(extra=2)):
        with pytest.raises(dataclasses.FrozenInstanceError):
            task.dim = 3


def test_a_kind_may_be_an_import_path():
    assert build(Task, {"kind": "icljax.tasks:Linear", "dim": 2}) == Linear(dim=2)
    with pytest.raises(FieldError, match="subclass of Learner"):
        build(Learner, "icljax.tasks:Linear", task=Linear())
    with pytest.raises(FieldError, match="cannot import"):
        build(Task, "no_such_module:Task")


def test_registering_again_replaces(monkeypatch):
    monkeypatch.setitem(registry._FAMILIES, "task", icljax.registered(Task))
    classes = [icljax.register("mine")(type("Mine", (Linear,), {})) for _ in range(2)]
    assert type(build(Task, "mine")) is classes[1]
    assert kind_of(type("Child", (classes[1],), {})).endswith(":Child")
