import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from icljax import Learner
from icljax.core import numbered
from icljax.evaluation import Adaptation, Domains, FineTuned, Recipe, curves, score
from icljax.tasks import LinearDomains

KEY = jax.random.key(0)
TASK = LinearDomains(dim=2, points=8)


class Fixed(Learner):
    def init(self, key):
        return jnp.zeros(2)

    def predict(self, params, prompt, x_query):
        return (x_query @ params)[:, None]


LEARNER, START = Fixed(task=TASK), jnp.zeros(2)


def adapted(domains, tasks, recipes):
    model = FineTuned(LEARNER, START, Adaptation(tasks=(1, 256), batch_size=256), tasks, recipes)
    return score({"a": model}, Domains(task=TASK, count=domains, prompts=500), [KEY]).of("a")[0]


@pytest.mark.slow
def test_adapting_a_fixed_predictor_finds_each_domains_mean():
    """Its error tends to tr Σ = 0.1 with many tasks. One task's w doubles that on other tasks."""
    many, one = (adapted(101, tasks, [Recipe("sgd", 0.2, 64)]).mean() for tasks in (256, 1))
    assert many == pytest.approx(0.1, rel=0.03)
    assert one == pytest.approx(0.2, rel=0.15)


def test_references_and_recipes_share_prompts_and_runs():
    recipes = [Recipe("adam", 0.1, steps) for steps in (0, 2, 8)]
    together = adapted(3, 256, recipes)
    alone = adapted(3, 256, recipes[-1:])
    unadapted = score({"a": (LEARNER, START)}, Domains(task=TASK, count=3, prompts=500), [KEY])
    chex.assert_trees_all_close(together[0], unadapted.of("a")[0], rtol=1e-5)
    chex.assert_trees_all_equal(together[-1], alone[0])
    assert not np.allclose(together[1], together[2])


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_recipe_takes_the_steps_of_optax_at_its_schedule(optimizer):
    domains = Domains(task=TASK, count=3, prompts=500)
    _, questions, domain, _ = next(domains.batches(KEY))
    questions, domain = jax.tree.map(lambda array: array[0], (questions, domain))
    keys = numbered(domain.support_key, 256)
    x, y, _ = jax.device_get(jax.jit(jax.vmap(TASK.sample, (0, None)))(keys, domain.seen).prompt)

    def error(rate, steps):
        rule = optax.chain(optax.clip_by_global_norm(1), getattr(optax, optimizer)(rate))
        w, state = START, rule.init(START)
        for _ in range(steps):
            update, state = rule.update(2 * np.mean(x * (x @ w[:, None] - y), axis=(0, 1)), state)
            w += update
        return float(np.mean((questions.prompt.x @ w - questions.truth[..., 0, 0]) ** 2))

    recipes = [Recipe(optimizer, 0.1, steps, "cosine") for steps in (0, 3, 6)]
    found = adapted(3, 256, [*recipes, Recipe(optimizer, 0.1, 6)])[:, 0].mean(axis=-1)
    decaying = [error(optax.cosine_decay_schedule(0.1, steps), steps) for steps in (3, 6)]
    assert found == pytest.approx([error(0.1, 0), *decaying, error(0.1, 6)], rel=1e-4)


def test_chunks_neither_drop_nor_repeat_prompts():
    each = curves(LEARNER, START, KEY, 301)
    assert len(np.unique(each, axis=0)) == 301
    truth = jax.jit(jax.vmap(TASK.sample))(numbered(KEY, 301)).truth
    chex.assert_trees_all_close(each, truth[..., 0] ** 2 / TASK.signal_power, atol=1e-5)
