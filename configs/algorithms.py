"""Which algorithm do a transformer, Hyena and Mamba run: gradient descent, ridge or Newton?"""

from ml_collections import ConfigDict

from icljax import choose_preset, node
from icljax.configs._study import SHORT_HYENA, designs
from icljax.experiments import Algorithms, Design, Iterations, NearestRidge, OneStep
from icljax.models import Attention
from icljax.runs import RateSearch
from icljax.training import Train

SOURCE = "von Oswald et al. 2023; Akyürek et al. 2023; Fu et al. 2024"
PLACE = 14  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """`medium` is `small` with 5 seeds and tuned rates, and `paper` has the published sizes."""
    medium = _small() | {"seeds": 5, "rate_search": node(RateSearch)}
    fields = choose_preset(preset, smoke=_smoke(), small=_small(), medium=medium, paper=_paper())
    return node(Algorithms, main_claims=(), **fields)


def _rivals(layers: int, **shared: object) -> tuple[ConfigDict, ...]:
    rivals = designs((layers,) * 4, SHORT_HYENA, {"state": 8}, **shared)[:3]
    rivals[0].fused = False
    return rivals


def _one_step(*rivals: ConfigDict, **fields: object) -> ConfigDict:
    """The model of the theory has one head, and no MLP, positions or normalisation."""
    mixer = node(Attention, normaliser="linear", mlp=False)
    bare = {"layers": 1, "heads": 1, "learned_positions": False, "layer_norm": False}
    # From larger weights, some seeds shrink to the saddle at zero and stay there.
    theory = node(Design, name="linear_attention", mixers=(mixer,), initializer="gpt2", **bare)
    return node(OneStep, architectures=(theory, *rivals), **fields)


def _smoke() -> dict[str, object]:
    rival = {"architectures": _rivals(2, heads=1)[:1], "parameters": 2000, "dim": 2, "prompts": 32}
    questions = (
        _one_step(parameters=350, dim=2, examples=3, prompts=32),
        node(NearestRidge, variances=(0.1, 1.0), **rival),
        node(Iterations, newton_steps=(1, 4), descent_steps=(1, 16), **rival),
    )
    train = node(Train, steps=20, batch_size=8, optimizer="adam")
    return {"seeds": 2, "questions": questions, "train": train}


def _small() -> dict[str, object]:
    questions = (
        _one_step(*_rivals(1, heads=1)[1:], parameters=5000, batch_size=128, prompts=16_384),
        node(NearestRidge, architectures=_rivals(2, heads=2), parameters=15_000, dim=2, steps=1000),
        node(Iterations, architectures=_rivals(6, heads=2), parameters=44_000, dim=3, steps=1800),
    )
    train = node(Train, steps=2000, batch_size=48, learning_rate=0.01)
    return {"seeds": 3, "questions": questions, "train": train}


def _paper() -> dict[str, object]:
    deep = _rivals(12, heads=8, encoding="interleaved", initializer="gpt2")
    large = {"architectures": deep, "parameters": 9_500_000, "prompts": 10_000}
    one = {"steps": 10_000, "batch_size": 2048, "learning_rate": 0.001, "prompts": 100_000}
    newton, descent = tuple(range(0, 23, 2)), tuple(2**i for i in range(12))
    questions = (
        _one_step(*_rivals(1, heads=1)[1:], parameters=5000, **one),
        node(NearestRidge, dim=8, variances=(1 / 16, 1 / 9, 1 / 4, 4 / 9), **large),
        node(Iterations, dim=20, newton_steps=newton, descent_steps=descent, **large),
    )
    every = {"checkpoint_every": 10_000, "log_every": 500}
    train = node(Train, steps=500_000, optimizer="adam", learning_rate=1e-4, **every)
    return {"seeds": 3, "questions": questions, "train": train}
