"""A task and a learner of a user's, which compile in a fraction of a second."""

import jax
import jax.numpy as jnp

import icljax
from icljax.runs import ModelSpec
from icljax.training import Train


class Line(icljax.Task):
    dim: int = 2
    points: int = 3

    def sample_function(self, key, domain, active):
        return active

    def sample_inputs(self, key, function):
        return jax.random.uniform(key, (self.points, self.dim))

    def truth(self, function, x):
        return x @ function[:, None]


class Gain(icljax.Learner):
    def init(self, key):
        return {"gain": jnp.ones(()), "empty": jnp.zeros((2, 0))}

    def predict(self, params, prompt, x_query):
        return params["gain"] * x_query[:, :1] + params["empty"].sum()

    def prequential(self, params, prompt):
        return self.predict(params, prompt, prompt.x)


def spec_of(task, **parts):
    train = Train(steps=2, batch_size=2, optimizer="adam", schedule="constant")
    return ModelSpec(task=task, model=Gain(task=task), train=train, **parts)
