"""Choosing a model's learning rate by its loss on validation prompts."""

import contextlib
import functools
import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from icljax.core import FieldError, InputError, Node, Range, to_plain
from icljax.core.limits import Size
from icljax.runs.files import digest, write_json
from icljax.runs.scalars import read_scalars
from icljax.runs.spec import ModelSpec
from icljax.runs.store import Store
from icljax.runs.stored_training import Job
from icljax.runs.trained import Trained
from icljax.runtime.hosts import from_leader
from icljax.training import DivergenceError, Train
from icljax.training.costs import draw_cost

# No experiment has this seed, so the luck that picks a rate is in none of the models it scores.
TRIAL_SEED = 1000
_log = logging.getLogger("icljax")


class Choice(NamedTuple):
    """A model at its best learning rate, and the validation loss of each rate that was tried.

    A trial that diverged has an infinite loss.
    """

    spec: ModelSpec
    losses: dict[float, float]

    @property
    def at_edge(self) -> bool:
        """Whether the grid reached its limit with the best rate still at one end."""
        return self.spec.train.learning_rate in (min(self.losses), max(self.losses))


class RateSearch(Node):
    """A grid of learning rates around a model's own, which grows while the best is at an end.

    Attributes:
      factor: The ratio of neighbouring rates.
      rates: How many rates the grid starts with.
      most_rates: How many it may grow to.
      share: A trial's share of the model's steps. A curriculum's stages keep their length.
      validation_prompts: Held-out prompts that score a trial. All trials meet the same ones.
    """

    factor: Annotated[float, Range(1.1, 100)] = 3.0
    rates: Annotated[int, Range(2, 64)] = 3
    most_rates: Annotated[int, Range(2, 64)] = 8
    share: Annotated[float, Range(0, 1, strict=True)] = 1.0
    validation_prompts: Size = 4096

    def _rate(self, spec: ModelSpec, place: int) -> float:
        """Rate number `place`, in a grid whose number 0 is the model's own."""
        rate = spec.train.learning_rate
        return float(f"{rate * self.factor**place:.3g}") if place else rate

    def trials(self, spec: ModelSpec, places: Sequence[int] = ()) -> dict[float, ModelSpec]:
        """The model to try at each of some places in the grid; by default, those it starts with."""
        require_tunable(spec.train)
        growing = spec.objective.curriculum_steps(spec.task)
        steps = growing + math.ceil(self.share * (spec.train.steps - growing))
        draws = math.ceil(self.validation_prompts / draw_cost(spec.objective).prompts)
        train = spec.train.replace(steps=steps, monitor=True, keep=None)
        if not train.patience:
            train = train.replace(validate_every=steps, validation_size=draws)
        rates = (self._rate(spec, place) for place in places or self._first_places)
        tag = f"trial on {train.validation_size} draws"
        return {r: spec.replace(train=train.replace(learning_rate=r), tag=tag) for r in rates}

    @property
    def _first_places(self) -> range:
        return range(-(self.rates // 2), self.rates - self.rates // 2)

    def _file(self, store: Store, spec: ModelSpec) -> Path:
        name = store.folder(spec, 0).parent.name
        parts = [name, digest(to_plain(self, defaults=False)), spec.training_identity]
        return store.workdir / "rates" / f"{'-'.join(filter(None, parts))}.json"

    def _save(self, store: Store, spec: ModelSpec, losses: dict[float, float]) -> None:
        record = {repr(rate): loss if loss < math.inf else None for rate, loss in losses.items()}
        from_leader(lambda: write_json(self._file(store, spec), record))

    def stored(self, store: Store, spec: ModelSpec) -> Choice | None:
        """What `choose` found, if it has finished and its record is whole. Writes nothing."""

        def read() -> dict[float, float]:
            file = self._file(store, spec)
            with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
                saved = json.loads(file.read_bytes()).items()
                return {float(r): math.inf if loss is None else float(loss) for r, loss in saved}
            return store.given_rates.get(file, {})

        return _best(spec, losses) if (losses := from_leader(read)) else None

    def adopt(self, store: Store, spec: ModelSpec, losses: dict[float, float]) -> Choice:
        """Takes the losses of trials that ran elsewhere. The store's own must agree with them."""
        store.given_rates.setdefault(self._file(store, spec), losses)
        choice, found = _best(spec, losses), self.stored(store, spec)
        if found and found.spec != choice.spec:
            raise InputError(
                f"scores: their search chose another learning rate than {self._file(store, spec)} "
                "has. Use another workdir, or delete that file."
            )
        return choice

    def choose(self, store: Store, spec: ModelSpec, label: str = "training") -> Choice:
        """Trains the trials that the store lacks. Raises `DivergenceError` if all diverge."""
        if found := self.stored(store, spec):
            return found
        losses: dict[float, float] = {}
        places = new = list(self._first_places)
        while True:
            trials = self.trials(spec, new)
            jobs = [Job(f"{label}, trying {r:g}", trials[r], TRIAL_SEED) for r in trials]
            losses |= dict(zip(trials, map(_validation_loss, store.try_all(jobs)), strict=True))
            choice = _best(spec, losses)
            if not choice.at_edge or len(places) >= self.most_rates:
                break
            lowest = choice.spec.train.learning_rate == min(losses)
            new = [min(places) - 1 if lowest else max(places) + 1]
            places = places + new
        if min(losses.values()) == math.inf:
            raise DivergenceError(
                f"{label} diverged at every learning rate from {min(losses):g} to "
                f"{max(losses):g}. Lower train.learning_rate, or clip the gradient."
            )
        if choice.at_edge:
            _log.warning(
                "%s: the best learning rate, %g, is at the edge of the grid. Raise "
                "rate_search.most_rates.", label, choice.spec.train.learning_rate
            )  # fmt: skip
        self._save(store, spec, choice.losses)
        return choice

    def reject(self, store: Store, spec: ModelSpec, choice: Choice, label: str) -> bool:
        """Rules out a rate at which a scored seed diverged, and those above it, if any is left."""
        rate = choice.spec.train.learning_rate
        losses = {r: loss if r < rate else math.inf for r, loss in choice.losses.items()}
        if left := min(losses.values()) < math.inf:
            self._save(store, spec, losses)
            _log.warning("A seed of %s diverged at its tuned rate, so all take a lower one.", label)
        return left


def require_tunable(*settings: Train) -> None:
    """Raises `FieldError` if an optimizer came with its own learning rate."""
    if any(train.has_own_rate for train in settings):
        fix = "Pass a function of the rate, as in optimizer=optax.lion, or search for none."
        raise FieldError("rate_search", f"cannot change the rate inside an optimizer. {fix}")


def _best(spec: ModelSpec, losses: dict[float, float]) -> Choice:
    """A tie goes to the lowest rate, so a grid that diverged throughout grows downwards."""
    losses = dict(sorted(losses.items()))
    rate = min(losses, key=losses.__getitem__)
    return Choice(spec.replace(train=spec.train.replace(learning_rate=rate)), losses)


def _validation_loss(trial: Trained | DivergenceError) -> float:
    """The loss of the weights that the trial delivers: the last, or with patience the best."""
    if isinstance(trial, DivergenceError):
        return math.inf
    records = from_leader(functools.partial(read_scalars, trial.folder))
    growing = trial.spec.objective.curriculum_steps(trial.spec.task)
    losses = [
        r["validation_loss"] for r in records if "validation_loss" in r and r["step"] > growing
    ]
    if not losses:
        raise InputError(f"{trial.folder} has lost its metrics.jsonl. Delete it, and run again.")
    return min(losses)
