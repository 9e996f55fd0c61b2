import dataclasses
import gc
import json
import sys
import types
import typing
from collections.abc import Callable
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import icljax
from icljax.core import FieldError, Learner, Task, build, kind_of, node, registry, stream, to_plain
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


class Ordinary(Linear):
    pair: tuple[float, str] = (1.0, "a:b")
    anything: typing.Tuple = ()  # noqa: UP006
    sizes: list[int] = (1,)
    file: Path | None = None
    activation: Callable = jnp.sin
    text: str = ""


@given(text=st.text(), sizes=st.lists(st.integers(0, 9)))
def test_a_users_fields_survive_json(text, sizes):
    task = Ordinary(
        pair=[2, text], anything=[1, [text]], sizes=sizes, file="a.npy", activation=abs, text=text
    )
    assert build(Task, json.loads(json.dumps(to_plain(task)))) == task
    assert (task.sizes, task.file) == (tuple(sizes), Path("a.npy"))


def test_numpy_values_and_ranges_are_plain_fields():
    task = Ordinary(dim=np.int64(2), noise=jnp.float32(0.5), sizes=range(2), anything=np.ones(1))
    assert repr(task) == repr(Ordinary(dim=2, noise=0.5, sizes=(0, 1), anything=(1.0,)))


def test_a_field_that_cannot_be_stored_is_named():
    class Odd(Linear):
        table: dict | None = None

    class Clashing(Linear):
        kind: str = "smooth"

    for use in (hash, to_plain):
        with pytest.raises(FieldError, match="table: a field cannot hold"):
            use(Odd(table={"a": 1}))
    with pytest.raises(FieldError, match="kind: names the class"):
        to_plain(Clashing())


def test_a_field_may_be_called_family(own_registry):
    @icljax.register("mine")
    class Mine(Linear):
        family: str = "gaussian"

    assert build(Task, to_plain(Mine(family="laplace"))) == Mine(family="laplace")


def test_classes_from_one_factory_stay_apart_in_configs():
    def factory(scale):
        class Scaled(Linear):
            def truth(self, function, x):
                return scale

        return Scaled

    configs = [node(factory(1)), to_plain(factory(2)()), node(factory(3))]
    gc.collect()
    assert [build(Task, config).truth(None, None) for config in configs] == [1, 2, 3]


def test_a_function_that_is_defined_again_is_found_again(monkeypatch):
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    for result in (1, 2):
        exec(f"def f(): return {result}", vars(notebook))
        task = Ordinary(activation="notebook:f")
        assert task.activation() == result
        assert to_plain(task)["activation"] == "notebook:f"


@pytest.mark.parametrize("path", ["os:system", "jax.numpy:save", f"{__name__}:sys.exit"])
def test_a_stored_file_cannot_choose_any_function(path):
    with registry.no_imports(), pytest.raises(FieldError, match="activation"):
        Ordinary(activation=path)


@pytest.mark.parametrize("seed", [-1, 2**32, 1.5, None, "1", True])
def test_a_seed_that_would_wrap_or_round_is_refused(seed):
    with pytest.raises(icljax.InputError, match="seed"):
        stream(seed, "test")
