"""Few-shot episodes from fixed sets of labelled features: Wu et al. 2025, appendix H."""

import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from icljax.core import Dataset, InputError, Range, Sample, register
from icljax.core.datasets import reattached
from icljax.core.limits import Dimension
from icljax.core.shapes import Index, Inputs, Key, Outputs, Vector
from icljax.tasks.classification.synthetic import Classification

_log = logging.getLogger("icljax")
# Every device holds a copy of the features.
_MAX_BYTES = 2**30


class Pool(NamedTuple):
    """Class c of domain k has the `counts[k, c]` rows of `features` from `starts[k, c]`.

    Attributes:
      groups: Numbers each class's groups of near-duplicates from 0, if any domain has groups.
    """

    features: Float[np.ndarray, "M D"]
    starts: Int[np.ndarray, "K classes"]
    counts: Int[np.ndarray, "K classes"]
    groups: Int[np.ndarray, "M"] | None = None


class Part(NamedTuple):
    """Where episodes come from: one domain, or one half of its images or of its classes.

    Attributes:
      half: 0 or 1, or −1 for the whole domain.
      cut: Moves the border between the halves.
    """

    domain: Index
    signs: Vector
    cut: Index
    half: Index = -1
    by_class: Bool[Array, ""] | bool = False


class Episode(NamedTuple):
    """The function of an episode is just its labelled images."""

    x: Inputs
    y: Outputs


def _pick(key: Key, allowed: Bool[Array, "... slots"], count: int) -> Int[Array, "... count"]:
    """Distinct allowed slots, in random order."""
    return jax.lax.top_k(jnp.where(allowed, jax.random.uniform(key, allowed.shape), -1), count)[1]


def _members(size: Array, slots: int, part: Part, halved: Array) -> Bool[Array, "... slots"]:
    """Which of the first `size` slots belong to the part."""
    size, places = size[..., None], jnp.arange(slots)
    half = (places + part.cut) % size >= size // 2
    return (places < size) & (~halved | (part.half < 0) | (half == part.half))


def _sides(
    key: Key, groups: Int[Array, "slots"], size: Index, part: Part, halved: Array
) -> Bool[Array, "2 slots"]:
    """Which images of a class may be examples, and which queries. A group is never split."""
    real = jnp.arange(len(groups)) < size
    count = 1 + jnp.max(groups, where=real, initial=0)
    allowed = _members(count, len(groups), part, halved)
    # Each allowed group's place in a random order of them.
    places = jnp.where(allowed, jax.random.uniform(key, allowed.shape), 2).argsort().argsort()
    first = (places < allowed.sum() // 2)[groups]
    return real & allowed[groups] & jnp.stack([first, ~first])


@register("episodes")
class Episodes(Classification):
    """`classes`-way `shots`-shot episodes. `over` gives the task its data.

    A prompt has the support examples, then `queries` other images of each class. Each episode
    numbers its classes afresh. If a domain has `groups` of near-duplicates, no group is both among
    an episode's examples and its queries, or in both halves of the domain.

    Attributes:
      flip_signs: Gives each draw of a domain random signs on its features. That keeps every
        distance, and stops a model from learning the training classes by heart.
      data: The features, which `over` sets. A stored model holds only their hash.
    """

    classes: Annotated[int, Range(2, 1024)] = 5
    shots: Annotated[int, Range(1, 1024)] = 5
    queries: Annotated[int, Range(1, 1024)] = 5
    flip_signs: bool = False
    dim: Dimension = 512
    points: int = dataclasses.field(init=False)
    data: str = ""

    references = ("fixed_protonet",)

    def check(self) -> None:
        super().check()
        object.__setattr__(self, "points", self.classes * (self.shots + self.queries))

    @property
    def support(self) -> int:
        """The number of support examples."""
        return self.classes * self.shots

    def usable(self, name: str, sizes: Mapping[Any, int], names: Sequence[str] = ()) -> list[Any]:
        """The classes with an episode's images for adapting, and as many again for scoring.

        Args:
          name: The domain's name.
          sizes: The number of images in each class.
          names: What a refusal calls the classes, where the keys of `sizes` are their numbers.
        """
        least = 2 * (self.shots + self.queries)
        kept = [label for label, size in sizes.items() if size >= least]
        if len(kept) < self.classes:
            shown = ", ".join(
                f"{names[label] if names else label!r} has {size}"
                for label, size in list(sizes.items())[:4]
            )
            raise InputError(
                f"{name} has {len(kept)} classes of at least {least} distinct images, and an "
                f"episode needs {self.classes} ({shown}). Add images, or lower task.classes, "
                "task.shots or task.queries."
            )
        return kept

    def over(self, domains: Mapping[str, Any]) -> "Episodes":
        """This task on `icljax.images.embed`'s results, by name. Small classes are left out."""
        if len(widths := {d.features.shape[1]: name for name, d in domains.items()}) != 1:
            raise InputError(f"the domains' numbers of features differ: {widths}. Embed all alike.")
        grouped = any(getattr(domain, "groups", None) is not None for domain in domains.values())
        by_domain = [self._classes(name, domain, grouped) for name, domain in domains.items()]
        counts = np.zeros((len(by_domain), max(map(len, by_domain))), np.int32)
        for row, classes in zip(counts, by_domain, strict=True):
            row[: len(classes)] = [len(images) for images, _ in classes]
        features, numbers = map(np.concatenate, zip(*itertools.chain(*by_domain), strict=True))
        if features.nbytes > _MAX_BYTES:
            raise InputError(
                f"{len(features):,} images' features are over the limit of 1 GiB. Lower "
                "images.images_a_class."
            )
        starts = (counts.cumsum() - counts.ravel()).reshape(counts.shape).astype(np.int32)
        groups = numbers.astype(np.int32) if grouped else None
        content = hashlib.sha256(features.data)
        content.update(counts.tobytes() + (b"" if groups is None else groups.tobytes()))
        data = Dataset.of(Pool(features, starts, counts, groups), content.hexdigest())
        return self.replace(data=data, dim=features.shape[1])

    def _classes(
        self, name: str, domain: Any, grouped: bool
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each class's distinct images and their groups, shuffled without regard to names."""
        import pandas

        rows, first = np.unique(np.asarray(domain.features, "f"), axis=0, return_index=True)
        labels, random = np.asarray(domain.labels)[first], np.random.default_rng(0)
        sizes = np.bincount(labels, minlength=len(domain.class_names)).tolist()
        kept = self.usable(name, dict(enumerate(sizes)), list(domain.class_names))
        for number, (label, size) in enumerate(zip(domain.class_names, sizes, strict=True)):
            if number not in kept:
                _log.warning(
                    "%s: leaving out class %r for too few distinct images (%d)", name, label, size
                )
        given = getattr(domain, "groups", None)
        groups = first if given is None else np.asarray(given)[first]
        if grouped:
            kept = self._with_enough_groups(name, {i: groups[labels == i] for i in kept})
        order = random.permutation([i for i in dict.fromkeys(labels.tolist()) if i in kept])
        members = (random.permutation(np.flatnonzero(labels == i)) for i in order)
        return [(rows[chosen], pandas.factorize(groups[chosen])[0]) for chosen in members]

    def _with_enough_groups(self, name: str, groups: Mapping[int, np.ndarray]) -> list[int]:
        """The classes in which any quarter of the groups can supply the examples or the queries."""
        least, kept = max(self.shots, self.queries), []
        for label, members in groups.items():
            sizes = np.sort(np.unique(members, return_counts=True)[1])
            kept += [label] * int(sizes[: len(sizes) // 4].sum() >= least)
        rule = f"the smallest quarter of a class's groups must hold {least} images"
        if len(kept) < self.classes:
            raise InputError(
                f"{name} has enough groups in {len(kept)} of its classes, and an episode needs "
                f"{self.classes}: {rule}. Add images, or lower task.shots and task.queries."
            )
        if left_out := len(groups) - len(kept):
            _log.warning("%s: leaving out %d of its classes, since %s", name, left_out, rule)
        return kept

    @property
    def pool(self) -> Pool:
        """The features, as NumPy arrays."""
        return self._dataset.on_host

    @property
    def _dataset(self) -> Dataset:
        if not isinstance(data := reattached(self.data), Dataset):
            raise InputError(
                "episodes have no images to draw from. Run configs/cross_domain.py, or call "
                "task.over({name: icljax.images.embed(folder)})."
            )
        return data

    def sample_domain(self, key: Key) -> Part:
        which, sign_key, cut_key = jax.random.split(key, 3)
        signs = jnp.ones(self.dim)
        if self.flip_signs:
            signs = jax.random.rademacher(sign_key, (self.dim,), float)
        domain = jax.random.randint(which, (), 0, len(self.pool.counts))
        return Part(domain, signs, jax.random.randint(cut_key, (), 0, 2**30))

    def split_domain(self, domain: Part) -> tuple[Part, Part]:
        return domain._replace(half=0), domain._replace(half=1)

    def sample_function(self, key: Key, domain: Part, active: Vector) -> Episode:
        class_key, image_key, order_key = jax.random.split(key, 3)
        pool, by_class = self._dataset.arrays, jnp.asarray(domain.by_class)
        starts, counts = (table[domain.domain] for table in pool[1:3])
        classes = _members((counts > 0).sum(), len(counts), domain, by_class)
        classes = _pick(class_key, classes, self.classes)
        largest, first = int(self.pool.counts.max()), starts[classes, None]
        if pool.groups is not None:
            groups = jnp.take(pool.groups, first + jnp.arange(largest), mode="clip")
            keys = jax.random.split(image_key, 2 + self.classes)
            each = jax.vmap(_sides, (0, 0, 0, None, None), out_axes=1)
            examples, queries = each(keys[2:], groups, counts[classes], domain, ~by_class)
            picks = _pick(keys[0], examples, self.shots), _pick(keys[1], queries, self.queries)
            rows = first + jnp.hstack(picks)
        else:
            images = _members(counts[classes], largest, domain, ~by_class)
            rows = first + _pick(image_key, images, self.shots + self.queries)
        # Slot s is image s // classes of class s % classes. Support and queries shuffle apart.
        late = jnp.arange(self.points) >= self.support
        slots = jnp.argsort(2 * late + jax.random.uniform(order_key, late.shape))
        x = pool.features[rows.T.ravel()[slots]] * domain.signs * active
        return Episode(x, jax.nn.one_hot(slots % self.classes, self.classes))

    def sample_inputs(self, key: Key, function: Episode) -> Inputs:
        return function.x

    def truth(self, function: Episode, x: Inputs) -> Outputs:
        """The label of the episode's nearest image."""
        closeness = 2 * jnp.dot(x, function.x.T, precision="highest") - (function.x**2).sum(axis=1)
        return function.y[closeness.argmax(axis=1)]

    def sample_context_size(self, key: Key, rows: Index) -> Index:
        return self.support

    def sample(
        self, key: Key, domain: Any = None, *, n: Index | None = None, dims: Index | None = None
    ) -> Sample:
        """The labels are the episode's own, which `truth` could only recover up to rounding."""
        sample = super().sample(key, domain, n=n, dims=dims)
        y = sample.function.y
        return Sample(sample.prompt._replace(y=y), y, sample.function)
