"""Tokens through the library: metrics, a user's task, training, scoring and predicting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

import icljax
from icljax import InputError, Tokens, TokenSequence, TokenTask
from icljax.core.token_target import distribution
from icljax.core.tracing import equations
from icljax.learners import InContext, Uniform
from icljax.learners.sizing import weight_shapes
from icljax.tasks import AssociativeRecall, LongerContext, Pooled, Recall
from icljax.training import Curriculum, Plain

KEY = jax.random.key(0)


class Repeat(TokenTask):
    """Two random tokens, over and over. `slip` is added to the ids, or 0 to leave them right."""

    slip: int = 0

    def sample_function(self, key, domain, active):
        return jax.random.randint(key, (2,), 0, self.vocabulary)

    def sample_sequence(self, key, pair):
        ids = jnp.resize(pair, self.points + 1) + self.slip
        return TokenSequence(ids[:-1], ids[1:], scored=jnp.arange(self.points) >= 1)


TASK = Repeat(vocabulary=5, points=6)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    sizes = {"width": 16, "heads": 1, "layers": 1, "learned_positions": False}
    settings = {"steps": 200, "batch_size": 16, "optimizer": "adam", "learning_rate": 0.02}
    own = {"mixers": ["deltanet"], "tied_embeddings": True, **sizes}
    return icljax.train(TASK, own, workdir=tmp_path_factory.mktemp("tokens"), **settings)


def test_metrics_match_their_dense_forms():
    random = np.random.default_rng(0)
    logits, ids = (
        random.normal(size=(40, 7)),
        random.permuted(np.tile(range(7), (40, 1)), axis=1)[:, :3],
    )
    shares, dense = np.pad(random.dirichlet([1, 1], 40), ((0, 0), (0, 1))), np.zeros((40, 7))
    np.put_along_axis(dense, ids, shares, axis=1)
    predicted, best = scipy.special.softmax(logits, axis=1), dense[range(40), logits.argmax(axis=1)]
    want = {
        "accuracy": best,
        "legal": best > 0,
        "cross_entropy": -(dense * np.log(predicted)).sum(axis=1),
        "kl": scipy.stats.entropy(dense, predicted, axis=1),
        "total_variation": abs(dense - predicted).sum(axis=1) / 2,
    }
    for name, metric in Tokens.metrics.items():
        np.testing.assert_allclose(
            jax.jit(metric)(logits, distribution(ids, shares)), want[name], atol=1e-5
        )


def test_the_largest_vocabulary_has_logits_only_at_its_queries():
    task = AssociativeRecall(vocabulary=65_536)
    learner = InContext(task=task, width=2, heads=1, layers=1, tied_embeddings=True)
    gradient = jax.grad(lambda params: learner.loss(params, task.sample(KEY).prompt, KEY))
    made = (v.aval for eqn in equations(gradient, weight_shapes(learner)) for v in eqn.outvars)
    assert max(getattr(own, "size", 0) for own in made) == task.pairs * 65_536


def test_the_loss_is_the_cross_entropy_of_the_scored_rows():
    learner = InContext(task=(task := Recall(points=12, vocabulary=6)), width=4, heads=1, layers=1)

    @jax.jit
    def both():
        params, prompt = learner.init(KEY), task.sample(KEY).prompt
        return learner.loss(params, prompt, KEY), learner.prequential(params, prompt), prompt

    loss, logits, prompt = jax.device_get(both())
    logs = scipy.special.log_softmax(logits, axis=1)[range(12), prompt.y[:, 0]]
    assert loss == pytest.approx(-logs[prompt.scored > 0].mean(), rel=1e-5)


def test_a_users_task_is_learned_scored_and_continued(model):
    def two_back(x, y, query):
        return x[-1]

    results = icljax.evaluate({"icl": model, "mine": two_back}, prompts=32, keep=True)
    assert results.scores["mine"].min() == 1 and results.scores["icl"].mean() > 0.99
    assert results.sizes == (5,) and results.predictions["icl"].shape == (32, 6, 5)
    loaded = icljax.load(model.folder)
    assert loaded.predict([3, 1, 3]).argmax() == 1
    assert loaded.generate([4, 2], 5).tolist() == [4, 2, 4, 2, 4]
    found = loaded.activations([3, 1, 3])
    assert found["block0.state"].shape == (3, 1, 16, 16)
    np.testing.assert_allclose(
        jax.nn.softmax(found["output"][-1]), loaded.predict([3, 1, 3]), atol=1e-5
    )


@pytest.mark.parametrize("ids", [[1, 5], [-1], [0.5], [], [[1, 2]], "abc", [2**40]])
def test_bad_ids_are_refused(model, ids):
    for use in (model.predict, model.activations, lambda ids: model.generate(ids, 1)):
        with pytest.raises(
            InputError, match="from 0 to 4|is empty|must (have|be numbers of) shape"
        ):
            use(ids)


@pytest.mark.slow
def test_a_task_with_ids_out_of_range_is_refused_everywhere(tmp_path):
    task, message = TASK.replace(slip=1), "holds 5, but ids are whole numbers from 0 to 4"
    with pytest.raises(InputError, match=message):
        icljax.train(
            task, {"width": 4, "heads": 1, "layers": 1}, optimizer="adam", workdir=tmp_path
        )
    with pytest.raises(InputError, match=message):
        icljax.evaluate(Uniform(task=task), prompts=16)
    with pytest.raises(icljax.ConformanceError, match=message):
        icljax.check(task)
    assert icljax.audit(task, 64).flags == ["out_of_range"]


def test_the_audit_finds_targets_that_were_not_shifted_and_a_short_bound():
    class Unshifted(Repeat):
        def sample_sequence(self, key, pair):
            ids = super().sample_sequence(key, pair).ids
            return TokenSequence(ids, ids)

    class Short(Repeat):
        most_scored = 2

    assert icljax.audit(TASK, 64).passed
    assert icljax.audit(Unshifted(points=6), 256).flags == ["no_context", "copy_last"]
    assert icljax.audit(Short(points=6), 64).flags == ["scored_rows"]


def test_a_curriculum_that_would_score_nothing_is_refused():
    with pytest.raises(InputError, match="first_points: .* at least 9"):
        Curriculum(first_points=8).require_scored_rows(AssociativeRecall())


@pytest.mark.long
def test_adapting_learns_from_more_rows_than_the_task_scores(tmp_path):
    task, ids = AssociativeRecall(vocabulary=16, points=12, pairs=2), list(range(1, 11))
    model = icljax.train(
        task, {"width": 16, "layers": 1}, steps=1, optimizer="adam", workdir=tmp_path
    )
    assert model.adapt([ids], steps=60, learning_rate=0.02).predict(ids[:8]).argmax() == 9


@pytest.mark.long
def test_probes_and_read_outs(model):
    found = icljax.analysis.probe(model, pooled=False, prompts=256)
    assert found.model[0].mean < 0.1 < 0.8 < found.model[1].mean
    with pytest.raises(InputError, match="fit=False"):
        icljax.analysis.read_outs(model)


@pytest.mark.long
def test_curricula_pools_shifts_and_adapting(model, tmp_path):
    stages = Curriculum(first_points=3, stage_steps=20)
    objective = Plain(curriculum=stages, pool=100, scored="last")
    own = icljax.train(
        TASK, model.spec.model, objective=objective, steps=300, learning_rate=0.02, workdir=tmp_path
    )
    for task in (Pooled(base=TASK, size=3), LongerContext().apply(TASK)):
        assert icljax.evaluate(own, task, prompts=32).scores["icl"].mean() > 0.7
    counting = [0, 1, 2, 3, 4]
    adapted = model.adapt([counting], steps=40, learning_rate=0.01)
    assert model.predict(counting[:3]).argmax() == 1 and adapted.predict(counting[:3]).argmax() == 3


@pytest.mark.long
@pytest.mark.parametrize(
    ("config", "flags", "claim"),
    [
        ("train:smoke", {"task.kind": "recall", "task.points": 12}, "beats_guessing"),
        ("m2icl:smoke", {"task.kind": "markov_chain", "task.domain_share": 0.8}, "gain_grows"),
    ],
)
def test_experiments_take_token_tasks(config, flags, claim, tmp_path):
    report = icljax.run(config, flags, workdir=tmp_path)
    assert claim in [own["id"] for own in report.claims]
    assert "uniform" in set(report.to_frame()["learner"])
