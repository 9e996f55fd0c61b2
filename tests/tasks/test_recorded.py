"""Recorded datasets: the split, the units, and what intervals count."""

import dataclasses

import jax
import numpy as np
import pandas
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import icljax
from icljax import InputError
from icljax.core import numbered, stream
from icljax.evaluation import Domains, references, score
from icljax.learners import EmpiricalBayes
from icljax.tables import CsvFile
from icljax.tasks import Linear, Mixture, from_arrays
from icljax.tasks.recorded.exposure import require_same_columns, require_unseen
from icljax.training import MetaMAML, Plain, Train
from icljax.training.trainer import Trainer

TINY = {"width": 8, "heads": 2, "layers": 1}


def tagged(lengths, groups=None, **options):
    """A row holds the number of its dataset and its own, and its label is the first."""
    x = [np.c_[np.full(n, i), np.arange(n)] for i, n in enumerate(lengths)]
    return from_arrays(x, [rows[:, 0] for rows in x], groups, **options)


def drawn(task, domain=None, count=512):
    prompts = jax.jit(jax.vmap(lambda k: task.sample(k, domain)))(numbered(stream(0, "a"), count))[
        0
    ]
    return task.scalings[0].original(np.asarray(prompts.x)).round().astype(int), prompts.n


@settings(max_examples=3)
@given(st.integers(5, 12), st.integers(1, 3), st.integers(0, 99))
def test_the_parts_share_no_group_and_use_every_dataset(groups, each, seed):
    names = np.random.default_rng(seed).permutation(np.arange(groups * each) % groups)
    task = tagged([4] * len(names), [f"site {name}" for name in names], seed=seed)
    parts = [task, task.data_part("validation"), task.data_part()]
    seen = [{*drawn(part)[0][:, 0, 0]} for part in parts]
    assert sorted(i for part in seen for i in part) == list(range(len(names)))
    assert sum(len({*names[list(part)]}) for part in seen) == groups


@pytest.mark.parametrize("shuffle", [False, True])
def test_short_datasets_train_and_only_whole_prompts_are_scored(shuffle, caplog):
    lengths = np.array([2, 4, 9] * 10)
    task = tagged(lengths, points=4, shuffle=shuffle)
    assert "have under 4 rows" in caplog.text
    x, n = drawn(task)
    assert (n == lengths[x[:, 0, 0]].clip(0, 4)).all() and n.min() == 2
    rows = x[n == 4, :, 1]
    assert {*rows.ravel()} == {*range(9)} and np.diff(np.sort(rows)).min() == 1
    assert (np.diff(rows) == 1).all() != shuffle
    assert drawn(task.data_part())[1].min() == 4


def test_nan_labels_are_padding():
    x = np.random.default_rng(0).normal(size=(6, 5, 2))
    y = np.where(np.arange(5) < [[3], [4], [5]] * np.ones((2, 1, 1)), 1, np.nan).reshape(6, 5)
    lists = [[a[i, : 3 + i % 3] for i in range(6)] for a in (x, y * x[..., 0])]
    assert from_arrays(x, y * x[..., 0]) == from_arrays(*lists)


def test_intervals_count_the_groups_and_functions_meet_the_users_units():
    task, met = tagged([3] * 60, np.arange(60) // 3), set()

    def zero(x, y, query):
        met.update(query[:, 0].round())
        assert y == pytest.approx(x[:, 0], abs=1e-4)
        return np.zeros(1)

    options = {"prompts": 128, "references": False, "metric": "squared_error"}
    results = icljax.evaluate(zero, task, keep=True, **options)
    assert met == {*drawn(task.data_part())[0][:, 0, 0]} and len(met) == 12
    assert abs(results.predictions["zero"]).max() < 1e-4
    labels = results.kept.truth[:, 0, 0]
    by_group = pandas.Series(labels**2).groupby(labels.round() // 3).mean()
    expected = scipy.stats.ttest_1samp(by_group / task.deviations[-1] ** 2, 0).confidence_interval()
    row = results.rows()[0]
    assert (row["interval_over"], row["count"]) == ("groups", 4)
    assert (row["low"], row["high"]) == pytest.approx(expected, rel=1e-3)
    # More seeds meet the same groups, so they cannot narrow the interval.
    seeds = icljax.evaluate([zero] * 5, task, **options).rows()[0]
    assert seeds["interval_over"] == "seeds and groups"
    assert seeds["high"] - seeds["low"] > 0.9 * (row["high"] - row["low"])


class Labels(icljax.Learner):
    """Its loss is the label, which tells the dataset."""

    def init(self, key):
        return {"w": jax.numpy.ones(1)}

    def predict(self, params, prompt, x_query):
        return x_query[:, :1] * params["w"]

    def loss(self, params, prompt, key):
        return prompt.y[0, 0] + 0 * params["w"].sum()


def test_validation_and_tuning_draw_from_their_own_part(monkeypatch):
    task = tagged([3] * 5)
    (wanted,) = {*drawn(task.data_part("validation"))[0][:, 0, 0]}
    trainer = Trainer(Labels(task=task), Plain(), Train(validation_size=8))
    loss = trainer.validate({"w": np.ones(1)}, stream(0, "validation"))
    assert task.scalings[1].original(loss) == pytest.approx(wanted, abs=1e-4)
    tuned_on = []
    monkeypatch.setattr("icljax.evaluation.baselines.tuned", lambda *a: tuned_on.append(a[1].task))
    references(task)
    assert {each.part for each in tuned_on} == {"validation"}
    mixture = Mixture(tasks=(Linear(dim=2, points=3), task))
    assert icljax.evaluation.Prompts(task=mixture, count=2).task.tasks[1].part == "test"
    with pytest.raises(InputError, match="one part of its data"):
        icljax.train(task.data_part("test"))


def test_adapting_and_scoring_take_different_datasets_of_one_group():
    groups = np.r_[np.arange(50) // 5, 10:15]  # Five groups have one dataset.
    task = tagged([3] * 55, groups)
    draw = jax.jit(jax.vmap(lambda key: MetaMAML(support_tasks=8).draw_tasks(task, key, 0)))
    support, query = (
        task.scalings[1].original(np.asarray(prompts.y[:, :, 0, 0])).round().astype(int)
        for prompts, _ in draw(numbered(stream(0, "a"), 32))
    )
    for shown, scored in zip(support, query, strict=True):
        assert not {*shown} & {*scored} and len({*groups[[*shown, *scored]]}) == 1
    condition = Domains(task=task, count=100, prompts=2)
    kept = score({"": lambda x, y, q: q[:, 0]}, condition, [stream(0, "a")], keep=True).kept[""]
    found = task.scalings[1].original(kept.questions.truth[0, ::2, 0, 0, 0]).round().astype(int)
    assert len({*groups[found]}) == len(found) == condition.units[1] and groups[found].max() < 10


@pytest.mark.slow
def test_empirical_bayes_recovers_a_mixed_model():
    random = np.random.default_rng(0)
    x = random.normal(50, 10, (2000, 8, 1))
    y = random.normal(100, 3, (2000, 1)) + 0.5 * x[..., 0] + random.normal(0, 2, (2000, 8))
    task = from_arrays(x, y)
    prior, scale = jax.jit(EmpiricalBayes(task=task).init)(stream(0, "a")), task.deviations[1]
    assert prior["mean"][1] * scale / task.deviations[0] == pytest.approx(0.5, abs=0.02)
    assert prior["covariance"][0, 0] ** 0.5 * scale == pytest.approx(3, rel=0.1)
    assert prior["noise"] ** 0.5 * scale == pytest.approx(2, rel=0.1)


@pytest.mark.slow
def test_a_model_predicts_in_the_users_units_also_without_its_data(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(1e9, 10, (50, 4, 1))
    task = from_arrays(x, 3 * (x[..., 0] - 1e9) + 500)
    model = icljax.train(
        task, TINY, steps=200, optimizer="adam", learning_rate=0.02, workdir=tmp_path
    )
    loaded = icljax.load(model.save(tmp_path / "model.safetensors"))
    bare = task.replace(data="0" * 64)
    spec = loaded.spec.replace(task=bare, model=loaded.spec.model.replace(task=bare))
    loaded = dataclasses.replace(loaded, spec=spec)
    assert loaded.predict([[1e9]], [500], [[1e9 + 10]]) == pytest.approx([530], abs=5)
    with pytest.raises(InputError, match="lacks its recorded datasets"):
        icljax.evaluate(loaded)
    with pytest.raises(InputError, match="or on another split"):
        icljax.evaluate(model, from_arrays(x, x[..., 0], seed=1))
    y = 3 * (x[..., 0] - 1e9) + 500
    with pytest.raises(InputError, match="has trained on .* held-out datasets"):
        icljax.train(from_arrays(x, y, seed=1), start=model, workdir=tmp_path)
    other = from_arrays(x, y + 1)
    with pytest.raises(InputError, match="pass unseen=True"):
        icljax.train(other, start=loaded, workdir=tmp_path)
    settings = {"steps": 1, "optimizer": "sgd", "workdir": tmp_path}
    assert icljax.train(other, start=loaded, unseen=True, **settings).step == 1
    between = icljax.train(icljax.tasks.Linear(dim=1, points=4), start=model, **settings)
    between, resplit = icljax.load(between.folder), from_arrays(x, y, seed=1)
    with pytest.raises(InputError, match="has trained on .* held-out datasets"):
        icljax.train(resplit, start=between, **settings)
    with pytest.raises(InputError, match="or on another split"):
        icljax.evaluate(between, resplit)


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), slice(1, None)])
def test_a_dataset_is_known_in_another_order_or_with_a_row_less(rows):
    x, y = np.split(np.random.default_rng(0).normal(size=(50, 5, 3)), [2], axis=2)
    task = from_arrays(x, y[..., 0])
    with pytest.raises(InputError, match="has trained on"):
        require_unseen(from_arrays(x[:, rows], y[:, rows, 0], seed=1), task)
    require_unseen(from_arrays(x[:, rows], y[:, rows, 0] + 1, seed=1), task)


def test_named_columns_must_keep_their_places():
    task = from_arrays(np.ones((9, 3, 2)), np.ones((9, 3))).replace(columns=("dose", "age"))
    require_same_columns(task.replace(columns=("rain", "wind")), task)
    with pytest.raises(InputError, match="reads 'dose' where this task has 'age'"):
        require_same_columns(task.replace(columns=("age", "dose")), task)


@pytest.mark.slow
def test_a_probe_cannot_learn_the_test_datasets_by_heart():
    random = np.random.default_rng(0)
    task = from_arrays(random.normal(size=(30, 4, 2)), random.normal(size=(30, 4)), [*range(30)])
    learner = icljax.learners.InContext(task=task, **TINY)
    model = learner, learner.init(stream(0, "a"))
    found = icljax.analysis.probe(model, prompts=64).model[-1]
    assert found.mean < 0.5 and found[3:] == ("groups", 6)
    with pytest.raises(InputError, match="no latent function"):
        icljax.analysis.probe(model, "function")


X, Y = np.ones((6, 3, 2)), np.ones((6, 3))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X[0], Y), {}, r"x must be \[datasets, rows, d\], not \[3, 2\]"),
        ((X, Y[:5]), {}, "x has 6 datasets and y has 5"),
        ((X, Y[:, :2]), {}, r"y\[0\] must have shape \[3\]"),
        (([*X, np.ones((3, 1))], [*Y, Y[0]]), {}, r"x\[6\] must have shape \[rows, 2\]"),
        ((X * np.nan, Y), {}, r"x\[0\] holds NaN"),
        ((X, Y, [0, 0, 0, 1, 1, 1]), {}, "2 groups are too few"),
        ((X, Y, [0, 1]), {}, "one name for each of 6 datasets"),
        ((X, Y, [0, 1, 2, 3, 4, None]), {}, "dataset 5 has no group"),
        ((X, Y), {"points": 4}, "Lower points"),
        ((X, Y), {"test": 0.9}, "sum to under 1"),
        ((X, Y * 2), {"classes": 2}, "the classes are 0 to 1"),
    ],
)
def test_bad_arrays_get_one_line(arguments, options, message):
    with pytest.raises(InputError, match=message) as error:
        from_arrays(*arguments, **options)
    assert "\n" not in str(error.value)


def test_an_array_in_place_of_a_task_points_to_from_arrays():
    for call in (icljax.train, lambda x: icljax.evaluate(len, x)):
        with pytest.raises(InputError, match="^task: must be a Task.{,60}from_arrays"):
            call(X)


@pytest.fixture
def table():
    random, rows = np.random.default_rng(0), np.arange(80)
    columns = {"Dataset": [f"p{i:02}" for i in rows % 20], "Group": rows % 10}
    columns |= {"dose": random.integers(1, 99, 80) / 4, "sex": random.choice(["f", "m"], 80)}
    return pandas.DataFrame(columns | {"Target": random.integers(1, 99, 80) / 4})


def test_a_long_file_gives_the_task_of_its_arrays(table, tmp_path):
    table.to_csv(path := tmp_path / "long.csv", index=False, sep=";", decimal=",")
    x = np.c_[table.dose, table.sex == "f", table.sex == "m"].reshape(4, 20, 3).swapaxes(0, 1)
    expected = from_arrays(x, table.Target.to_numpy().reshape(4, 20).T, np.arange(20) % 10)
    task = CsvFile(file=str(path))
    assert (task.data, task.means, task.grouped) == (expected.data, expected.means, True)
    assert str(tmp_path) not in repr(task) and task.columns == ("dose", "sex = f", "sex = m")
    with pytest.raises(InputError, match="must be read again"):
        task.replace(seed=1)
    classes = CsvFile(file=str(path), label="SEX", inputs=("dose",))
    assert (classes.classes, classes.dim) == (2, 1)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("dose", None, "'dose' has empty cells"),
        ("Dataset", None, "'Dataset' has empty cells"),
        ("Group", 7, "dataset 'p03' is in several groups"),
    ],
)
def test_a_faulty_file_is_named_with_its_cause(table, tmp_path, column, value, message):
    table.loc[3, column] = value
    table.to_csv(path := tmp_path / "long.csv", index=False)
    with pytest.raises(InputError, match=f"long.csv: .*{message}"):
        CsvFile(file=str(path))


@pytest.mark.slow
@pytest.mark.parametrize("config", ["train", pytest.param("m2icl", marks=pytest.mark.long)])
def test_the_shipped_configs_take_a_file(table, tmp_path, config):
    table.to_csv(path := tmp_path / "long.csv", index=False)
    icljax.check(CsvFile(file=str(path)))
    flags = {"task.kind": "csv", "task.file": str(path), "seeds": 2}
    report = icljax.run(f"{config}:smoke", flags, workdir=tmp_path)
    assert {(c["interval_over"], c["count"]) for c in report.claims} == {("seeds and groups", 2)}
    assert "empirical_bayes" in {*report.to_frame("summary").learner}
