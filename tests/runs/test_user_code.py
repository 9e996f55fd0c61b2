"""An edit to a user's code trains a new model if, and only if, it can change the weights."""

import functools
import importlib
import json
import linecache
import sys
import textwrap
import types
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import icljax
from icljax.core.fingerprints import fingerprint
from icljax.runs import Store, provenance, user_code
from icljax.runtime.edits import current_code
from icljax.training import Plain

from .tiny import Line, spec_of

CALLBACK = """
class Mine(Line):
    def truth(self, function, x):
        return jax.pure_callback(simulate, x[:, :1], x[:, :1], vmap_method="broadcast_all")
"""


@pytest.fixture
def cell(monkeypatch):
    """Runs source as a notebook would, and gives the names that all cells so far define."""
    notebook = types.ModuleType("notebook")
    vars(notebook).update(Line=Line, Plain=Plain, jax=jax, np=np, functools=functools)
    monkeypatch.setitem(sys.modules, "notebook", notebook)

    def run(source):
        source, name = textwrap.dedent(source), f"/cell-{hash(source)}.py"
        monkeypatch.setitem(linecache.cache, name, (0, None, source.splitlines(True), name))
        exec(compile(source, name, "exec"), vars(notebook))
        return notebook

    return run


def claim(store, spec):
    """The model's folder, with the record that training would leave there."""
    with current_code(spec):
        folder = store.folder(spec, 0)
        folder.mkdir(parents=True, exist_ok=True)
        spec.code.write(folder.parent)
    return folder


def upgrade(monkeypatch):
    """Another release of JAX, which lowers the same code to another text."""
    versions, identify = provenance.library_versions() | {"jax": "99"}, user_code.identify
    monkeypatch.setattr(user_code, "library_versions", lambda: versions)

    def otherwise(*programs):
        return (found := identify(*programs))._replace(digest=f"{found.digest} 99")

    monkeypatch.setattr(user_code, "identify", otherwise)


@pytest.mark.parametrize(
    "source",
    [
        "SCALE = EDIT\ndef f(x): return SCALE * x",
        "TABLE = np.arange(5000.0); TABLE[2500] = EDIT\ndef f(x): return TABLE",
        "def g(x, scale=EDIT): return x\ndef f(x): return g(x)",
        "f = functools.partial(np.multiply, EDIT)",
        "g = jax.jit(lambda x: EDIT)\ndef f(x): return g(x)",
        "@functools.cache\ndef f(x): return EDIT",
        "def make(scale): return lambda x: scale\nf = jax.vmap(make(EDIT))",
        "class T:\n def __getitem__(self, i): return EDIT\nt = T()\ndef f(x): return t[x]",
        "f = functools.wraps(np.sin)(lambda x: EDIT)",
    ],
)
def test_the_hash_follows_what_code_names(cell, source):
    hashes = [fingerprint(cell(source.replace("EDIT", edit)).f) for edit in ("1", "2", "1")]
    assert hashes[0] == hashes[2] != hashes[1]


def test_the_hash_ignores_comments_and_layout(cell):
    plain = fingerprint(cell("def f(x): return x + 1").f)
    assert fingerprint(cell("\ndef f(x: int):\n  'Adds.'\n  return (x+1)  # One.").f) == plain


def test_the_hash_is_the_same_under_every_python_and_jax(cell):
    """CI runs this under several. A new value here would rename users' models at an upgrade."""
    source = """
    from typing import NamedTuple
    import flax.linen as nn
    from jax.nn import gelu

    class Weights(NamedTuple):
        w: jax.Array

    class Network(nn.Module):
        width: int = 3

        @nn.compact
        def __call__(self, x):
            return gelu(nn.Dense(self.width)(x))

    class Objective(Plain):
        scale: float = 2.0

        def loss(self, learner, params, key, step):
            return Network().apply(Weights(*[w for w in params]), np.arange(self.scale))
    """
    assert fingerprint(cell(source).Objective) == "9a2c96b1c213"


@pytest.mark.parametrize("line", ["import simulator as s", "from simulator import step"])
def test_the_hash_follows_an_import_inside_a_function(cell, tmp_path, monkeypatch, line):
    monkeypatch.syspath_prepend(tmp_path)
    function, hashes = cell(f"def f():\n  {line}\n  return s.step()").f, []
    for result in ("1", "22"):
        (tmp_path / "simulator.py").write_text(f"def step(): return {result}")
        importlib.invalidate_caches()
        hashes += [fingerprint(function), fingerprint(function)]
        del sys.modules["simulator"]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(
    "body",
    [
        "np.load('data/a.npy')",
        "np.load(PATH)",
        "[np.load(f'data/{name}') for name in os.listdir('data')]",
        "os.environ['ICLJAX_TEST_LEVEL']",
    ],
)
def test_the_hash_follows_the_files_and_variables_that_code_names(
    cell, tmp_path, monkeypatch, body
):
    function, hashes = cell(f"import os\nPATH = 'data/a.npy'\ndef f(): return {body}").f, []
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for value in (1, 2, 1):
        np.save("data/a.npy", value)
        monkeypatch.setenv("ICLJAX_TEST_LEVEL", str(value))
        hashes.append(fingerprint(function))
    assert hashes[0] == hashes[2] != hashes[1]


def test_an_edit_behind_a_callback_trains_on_the_new_code(cell, tmp_path):
    task, gains = cell(CALLBACK).Mine(), []
    for factor in (3, -3):
        cell(f"def simulate(x): return {factor} * np.asarray(x)")
        gains.append(Store(tmp_path).get(spec_of(task)).params["gain"])
    assert gains[0] > 1 > gains[1]


def test_a_scoring_method_counts_only_if_training_uses_it(cell, tmp_path):
    def folder(metric, simulate):
        source = f"{CALLBACK}    def metric(self, a, b): return {metric}\nsimulate = {simulate}"
        return claim(Store(tmp_path), spec_of(cell(source).Mine()))

    assert folder("a - b", "np.sin") == folder("a + b", "np.sin")
    used = "lambda x: Mine().metric(x, x)"
    assert folder("a - b", used) != folder("a + b", used)


def test_an_edit_to_validation_trains_again(cell, tmp_path):
    def folder(result):
        mine = cell(f"class Mine(Plain):\n  def held_out(self): return {result}").Mine
        return claim(Store(tmp_path), spec_of(Line(), objective=mine()))

    assert folder("self") != folder("Plain()")


def test_a_model_outlasts_refactoring_and_an_upgrade_but_not_an_edit(cell, tmp_path, monkeypatch):
    def folder(body):
        mine = cell(f"class Mine(Line):\n  def truth(self, function, x): {body}").Mine
        return claim(Store(tmp_path), spec_of(mine()))

    first = folder("return x[:, :1]")
    assert folder("y = x[:, :1]; return y") == first
    upgrade(monkeypatch)
    assert folder("return x[:, 1:]") != first
    assert folder("y = x[:, :1]; return y") == first
    assert len(json.loads((first.parent / "code.json").read_text())["traces"]) == 2


class FromFile(Line):
    file: str = "table.npy"

    def truth(self, function, x):
        return jnp.asarray(np.load(self.file))[x[:, :1].astype(int)]


class FromFixedFile(Line):
    def truth(self, function, x):
        def look_up():  # The array is then a constant of an inner program only.
            return jax.jit(lambda: FromFile.truth(FromFile(), function, x))()

        return jax.lax.cond(x[0, 0] > 0, look_up, lambda: x[:, :1])


def test_a_changed_data_file_trains_again(tmp_path, monkeypatch):
    def folder(task, value):
        np.save("table.npy", np.where(np.arange(5000) == 2500, value, np.arange(5000.0)))
        return claim(Store(tmp_path), spec_of(task))

    monkeypatch.chdir(tmp_path)
    named, hidden = folder(FromFile(), 1), [folder(FromFixedFile(), value) for value in (1, 2)]
    assert hidden[0] != hidden[1]
    upgrade(monkeypatch)
    assert folder(FromFile(), 2) != named
    # Nothing now tells which of the two was trained on which content.
    assert folder(FromFixedFile(), 2) not in hidden


def test_a_task_with_ordinary_fields_trains_and_loads(tmp_path):
    class Local(Line):
        span: tuple[float, float] = (-1.0, 1.0)
        sizes: list[int]
        split: str = "os:system $\\frac$ 007\n"
        file: Path
        activation: Callable = jnp.sin
        scale: Callable

        def truth(self, function, x):
            return self.scale(self.activation(x[:, :1])) * float(self.file.read_text())

    (data := tmp_path / "factor [1].txt").write_text("9")
    task = Local(sizes=[1, 2], file=data, scale=lambda y: 2 * y)
    spec = spec_of(task)
    model = icljax.train(task, spec.model, workdir=tmp_path, steps=2, batch_size=2)
    opened = icljax.load(icljax.load(tmp_path).save(tmp_path / "saved"))
    assert opened.spec.task == task
    assert opened.params["gain"] == model.params["gain"] > 1
    assert opened.params["empty"].shape == (2, 0)

    data.write_text("10")
    with pytest.raises(icljax.InputError, match="other code or data"):
        icljax.load(model.folder)
    data.unlink()  # Predicting needs no training data.
    assert icljax.load(model.folder).params["gain"] == model.params["gain"]
