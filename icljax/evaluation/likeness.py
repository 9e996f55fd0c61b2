"""How alike two regressors are, from their answers to the same questions."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

from icljax.core import InputError

Answers: TypeAlias = Float[np.ndarray, "... prompts S Q E"]
Queries: TypeAlias = Float[np.ndarray, "... prompts Q D"]
BySize: TypeAlias = Float[np.ndarray, "... prompts S"]


def prediction_distance(first: Answers, second: Answers, truth: Answers, x: Queries) -> BySize:
    """The mean squared gap between two learners' answers, over d: Akyürek et al. 2023."""
    return np.mean((first - second) ** 2, axis=(-2, -1)) / x.shape[-1]


def fitted_weights(answers: Answers, x: Queries) -> Float[np.ndarray, "... prompts S D E"]:
    """The linear function that best explains a learner's answers at many queries."""
    if x.shape[-2] < x.shape[-1]:
        raise InputError(
            f"implied weights need a query for each of {x.shape[-1]} dimensions. Raise queries."
        )
    return np.linalg.pinv(x.astype(float))[..., None, :, :] @ answers


def weight_distance(first: Answers, second: Answers, truth: Answers, x: Queries) -> BySize:
    """The squared distance between two learners' implied weights, over d: Akyürek et al. 2023."""
    return np.mean(fitted_weights(first - second, x) ** 2, axis=(-2, -1))


def residual_cosine(first: Answers, second: Answers, truth: Answers, x: Queries) -> BySize:
    """The cosine between two learners' errors along a prompt, up to each size: Fu et al. 2024.

    It is 0 for a learner that has made no error, such as the truth.
    """
    a, b = (np.asarray(answers, float) - truth for answers in (first, second))
    ab, aa, bb = (np.cumsum(np.sum(p * q, axis=-1), axis=-2) for p, q in ((a, b), (a, a), (b, b)))
    return np.mean(ab / np.sqrt(aa * bb).clip(1e-300), axis=-1)


LIKENESSES: dict[str, Callable[[Answers, Answers, Answers, Queries], BySize]] = {
    f.__name__: f for f in (prediction_distance, weight_distance, residual_cosine)
}
