"""Loading domains of images: one alone, or a folder of them with a role for each."""

import contextlib
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from icljax.core import FieldError, InputError, Node
from icljax.core.errors import unknown
from icljax.images.cache import open_cache
from icljax.images.duplicates import also_in
from icljax.images.features import Embedder, Features, grouped, read_features
from icljax.images.resnet import FEATURES, WEIGHTS
from icljax.images.sources import HUB, is_stray, numbered, open_images, readable
from icljax.runtime.hosts import from_slow_leader

# Wu et al. 2025, appendix H. They name no validation domains, so those are our choice.
_KNOWN = {
    "train": "ilsvrc ilsvrc2012 imagenet tinyimagenet omniglot aircraft birds cubirds textures dtd "
    "quickdraw fungi",
    "validation": "flowers vggflower landuse notmnist",
    "test": "trafficsigns trafficsign gtsrb mscoco mnist cifar10 cifar100",
}
_log = logging.getLogger("icljax")

# Refuses a domain, given its name, its classes' sizes by number, and their names.
CheckClasses = Callable[[str, Mapping[int, int], Sequence[str]], object]


class Loaded(NamedTuple):
    """For each role its domains by name, and a sentence on each that had duplicate images."""

    domains: dict[str, dict[str, Features]]
    notes: tuple[str, ...]


def plain_name(name: str) -> str:
    """Without case or separators, so that "Traffic Signs" is `traffic_signs`."""
    return re.sub(r"[\s_-]", "", readable(os.fsencode(name)).casefold())


def _entries(data: str) -> dict[str, str]:
    """The path of each domain in a folder, by name."""
    folder = Path(data).expanduser()
    if not folder.is_dir():
        raise FieldError("data", f"{folder} is not a folder. Name the one that holds the domains.")
    found: dict[str, str] = {}
    for path in sorted(folder.iterdir()):
        if not is_stray(path.name) and (path.is_dir() or path.suffix.lower() in (".zip", ".npz")):
            name = readable(os.fsencode(path.name if path.is_dir() else path.stem))
            if twin := next((n for n in found if plain_name(n) == plain_name(name)), None):
                raise FieldError("data", f"{found[twin]} and {path} are one domain. Move one away.")
            found[name] = str(path)
    return found


class Roles(Node):
    """Which domains train, validate and test: names of entries in the folder, or `hf:NAME[:SPLIT]`.

    A role left at None takes the entries whose names have that role in the paper.
    """

    train: tuple[str, ...] | None = None
    validation: tuple[str, ...] | None = None
    test: tuple[str, ...] | None = None

    def sources(self, data: str) -> dict[str, dict[str, str]]:
        """For each role, the source of each of its domains, by name."""
        given = {role: getattr(self, role) or () for role in _KNOWN}
        named = Counter(plain_name(name) for names in given.values() for name in names)
        if twice := [name for name, count in named.items() if count > 1]:
            raise FieldError("domains", f"{twice[0]!r} is listed twice. Give it one role.")
        entries = _entries(data) if data else {}
        spelled, found = {plain_name(name): name for name in entries}, {}

        def source(role: str, name: str) -> tuple[str, str]:
            if name.startswith(HUB):
                return name, name
            entry = spelled.get(plain_name(re.sub(r"(?i)\.(zip|npz)$", "", name)))
            if entry is None:
                raise FieldError(f"domains.{role}", unknown("domain", name, entries))
            return entry, entries[entry]

        for role, known in _KNOWN.items():
            usual = [spelled[n] for n in spelled if n in known.split() and n not in named]
            found[role] = dict(source(role, name) for name in given[role] or usual)
            if not found[role] and not data:
                raise FieldError("data", "is not set. Pass --config.data=FOLDER of image domains.")
            if not found[role]:
                raise FieldError(
                    f"domains.{role}",
                    f"no domain in {data} has this role by name ({', '.join(entries) or 'empty'}). "
                    f"Pass --config.domains.{role}=NAME,NAME.",
                )
        used = Counter(name for names in found.values() for name in names)
        if twice := [name for name, count in used.items() if count > 1]:
            raise FieldError("domains", f"{twice[0]!r} has two roles. Give it one.")
        if idle := [name for name in entries if name not in used]:
            _log.warning("These domains have no role, and are not used: %s", ", ".join(idle))
        return found


def _embed_all(
    sources: Mapping[str, str],
    embedder: Embedder,
    cache: Path | None,
    check_classes: CheckClasses = lambda *_: None,
    dry_run: bool = False,
) -> dict[str, Features]:
    """Every domain's features. All are listed and checked before any is embedded."""
    found, listed = {}, {}
    with contextlib.ExitStack() as stack:
        for name, source in sources.items():
            if source.lower().endswith(".npz"):
                found[name] = read_features(source, embedder.images_a_class)
                labels, class_names = found[name].labels, found[name].class_names
            else:
                listed[name] = stack.enter_context(open_images(source))
                labels, class_names = numbered([entry.label for entry in listed[name]])
            sizes = np.bincount(labels).clip(0, embedder.images_a_class).tolist()
            check_classes(name, dict(enumerate(sizes)), class_names)
        for name, domain in found.items() if listed else ():
            if (width := domain.features.shape[1]) != FEATURES:
                raise FieldError(
                    "data", f"{name} has {width} features, and images {FEATURES}. Embed all alike."
                )
        store = stack.enter_context(open_cache(cache if listed else None, create=not dry_run))
        surveys = {name: embedder.survey(sources[name], listed[name], store) for name in listed}
        keys = (key for survey in surveys.values() for _, key in survey.images)
        if dry_run and (missing := sum(store.get(key) is None for key in keys)):
            embedder.check_weights()
            _log.warning(f"Up to {missing:,} images are still to embed, so the hashes will change.")
        found |= {name: embedder.features(surveys[name], store, dry_run) for name in surveys}
    if embedder.groups and all(domain.groups is None for domain in found.values()):
        _log.warning("images.groups finds no near-duplicates in the paths of any domain.")
    if skipped := sum(len(domain.skipped) for domain in found.values()):
        _log.warning("Skipped %d unreadable image%s.", skipped, "s" * (skipped > 1))
    return {name: found[name] for name in sources}


def embed(
    source: str | os.PathLike[str],
    size: int = 224,
    *,
    weights: str | os.PathLike[str] = WEIGHTS,
    cache: str | os.PathLike[str] | None = "~/.cache/icljax",
    images_a_class: int | None = None,
    groups: str = "",
) -> Features:
    """The ResNet-18 features of one domain, by class and then by file name.

    Args:
      source: A folder or zip of `class/image` files, an `.npz` of ready features, or
        `hf:NAME[:SPLIT]` for a Hugging Face data set.
      size: The side of the square that the network sees.
      weights: A repository on the Hugging Face hub, or a local safetensors file.
      cache: The folder that keeps finished features; None to keep nothing.
      images_a_class: Takes at most this many of each class, evenly spaced.
      groups: A regular expression that finds, in an image's path, its group of near-duplicates.
    """
    embedder = Embedder(
        size=size, weights=os.fspath(weights), images_a_class=images_a_class, groups=groups
    )
    source = os.path.expanduser(source)
    return _embed_all({source: source}, embedder, Path(cache) if cache else None)[source]


def _without_seen_images(
    found: Mapping[str, Mapping[str, Features]], check_classes: CheckClasses
) -> Loaded:
    """Drops each image that is also in a domain of an earlier role, and counts near-duplicates."""
    kept: dict[str, dict[str, Features]] = {}
    notes = []
    for role, domains in found.items():
        earlier = [(r, name, seen) for r in kept for name, seen in kept[r].items()]
        kept[role] = {}
        for name, domain in domains.items():
            for first_role, first, seen in earlier:
                if domain.features.shape[1] != seen.features.shape[1]:
                    continue  # The experiment refuses such domains.
                if (shared := also_in(domain.features, domain.labels, seen.features)).any():
                    notes.append(
                        f"Dropped {shared.sum():,} of the {len(shared):,} images of the {role} "
                        f"domain {name}, which are also in the {first_role} domain {first}."
                    )
                    domain = _rows(domain, np.flatnonzero(~shared))
                    try:
                        check_classes(name, Counter(domain.labels.tolist()), domain.class_names)
                    except InputError:
                        raise InputError(
                            f"{notes[-1]} Too few are left. Use another domain."
                        ) from None
            if domain.groups is not None:
                sizes = np.bincount(domain.groups)
                notes.append(
                    f"In {name}, {sizes[sizes > 1].sum():,} images are near-duplicates. Their "
                    f"groups number {(sizes > 1).sum():,}, and none is both shown and scored."
                )
            kept[role][name] = domain
    for note in notes:
        _log.warning("%s", note)
    return Loaded(kept, tuple(notes))


def _rows(domain: Features, rows: np.ndarray) -> Features:
    part = domain._replace(features=domain.features[rows], labels=domain.labels[rows])
    return grouped(part, (rows if domain.groups is None else domain.groups[rows]).tolist())


def load_domains(
    roles: Roles,
    data: str,
    embedder: Embedder,
    cache: Path,
    check_classes: CheckClasses,
    dry_run: bool = False,
) -> Loaded:
    """Every domain's features, with no image in two roles.

    With several processes, all must call it. Only the leader reads and embeds the images.
    """

    def load() -> Loaded:
        by_role = roles.sources(data)
        sources = {name: source for role in by_role.values() for name, source in role.items()}
        # A copy of the embedder reads the weights again, in case their file has changed.
        domains = _embed_all(sources, embedder.replace(), cache, check_classes, dry_run)
        found = {role: {name: domains[name] for name in names} for role, names in by_role.items()}
        return _without_seen_images(found, check_classes)

    return from_slow_leader(load)


def made_up(number: int) -> Features:
    """Twelve Gaussian clusters, which stand in for a domain when there are no data."""
    random, labels = np.random.default_rng(number), np.repeat(np.arange(12), 24)
    features = random.normal(size=(12, 16))[labels] + 1.5 * random.normal(size=(len(labels), 16))
    return Features(features.astype(np.float32), labels, [f"cluster {i}" for i in range(12)])


def made_up_domains() -> Loaded:
    """One made-up domain for each role."""
    return Loaded({role: {f"made-up {role}": made_up(i)} for i, role in enumerate(_KNOWN)}, ())
