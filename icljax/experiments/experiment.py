"""One question: which models it needs, and what it finds from them."""

import abc
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, ClassVar

from icljax.core import FieldError, Node, Range
from icljax.core.errors import unknown
from icljax.evaluation import Judged, Watch
from icljax.evaluation.claims import MAX_MAIN_CLAIMS, AnyClaim
from icljax.reporting import Findings, Models
from icljax.runs import ModelSpec, RateSearch
from icljax.tuning.fair_search import FairSearch


class Experiment(Node, abc.ABC):
    """A config's top node. Most are a `Study`, which derives its findings from stored scores.

    Attributes:
      seeds: How many independent runs to make, with seeds 0, 1, and so on. A verdict on a
        method needs at least 3.
      rate_search: Gives each model the learning rate that does best on validation prompts.
      watch: What each model is scored on while it trains, for its logs and the report.
      main_claims: The ids of up to five claims, which makes all the others exploratory. Name them
        before you run the seeds that you report. By default they are those of
        `main_patterns`, and without those each claim keeps its own mark.
      main_patterns: The main claims of a kind of experiment, as ids in which `*` is any text.
    """

    family: ClassVar[str] = "experiment"
    main_patterns: ClassVar[tuple[str, ...]] = ()
    _training_fields: ClassVar[tuple[str, ...]] = ()  # Plain fields that only `models` reads.
    _may_be_empty: ClassVar[tuple[str, ...]] = ("main_claims",)

    seeds: Annotated[int, Range(1, 1000)] = 1
    rate_search: RateSearch | None = None
    watch: tuple[Watch, ...] | None = None
    main_claims: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_main_claims(self.main_claims or ())

    @property
    def seed_numbers(self) -> range:
        """The seeds to run."""
        return range(self.seeds)

    @abc.abstractmethod
    def models(self) -> dict[str, ModelSpec]:
        """The models to train for each seed, by label, each after the one that it starts from."""

    @abc.abstractmethod
    def findings(self, models: Models) -> Findings:
        """Evaluates `models[label][seed]`."""

    def require_main_claims(self, ids: Collection[str]) -> None:
        """Raises `FieldError` if `main_claims` names too many, or one that is not among these."""
        if (count := len(set(self.main_claims or ()))) > MAX_MAIN_CLAIMS:
            problem = f"names {count} claims, and the limit is {MAX_MAIN_CLAIMS}"
            raise FieldError("main_claims", f"{problem}. Those left out are exploratory.")
        for name in self.main_claims or ():
            if name not in ids:
                raise FieldError("main_claims", unknown("claim", name, ids))

    def marked_claims(self, claims: Sequence[AnyClaim]) -> list[AnyClaim]:
        """The claims, each marked as main or exploratory."""
        if self.main_claims is not None:
            return [claim._replace(main=claim.id in self.main_claims) for claim in claims]
        if patterns := self.main_patterns:
            return [c._replace(main=any(fnmatchcase(c.id, p) for p in patterns)) for c in claims]
        return list(claims)

    def watches(self, label: str) -> tuple[Watch, ...]:
        """Those of one of its `models`."""
        return self.watch or ()

    def given_flags(self, flags: Collection[str]) -> "Experiment":
        """The experiment, knowing which dotted fields the user set, if it would override them."""
        return self

    def prepared(self, workdir: Path, dry_run: bool) -> "Experiment":
        """The experiment with its data loaded, if it has any. A dry run writes nothing."""
        return self

    def preflight(self) -> None:
        """Raises `InputError` before any training, if this machine cannot do the rest."""

    def search(self) -> FairSearch | None:
        """Its own way to carry out a `rate_search`, in place of each model's validation loss."""
        return None

    def adaptation_passes(self) -> dict[str, int]:
        """By model, the passes over a prompt that `findings` spends on adapting, for a forecast."""
        return {}

    def report_answer(self, claims: Sequence[Judged]) -> str:
        """What the report opens with. If it is empty, the report quotes the main verdicts."""
        return ""

    def claims_in(self, sweep: Sequence["Experiment"], found: Findings) -> Sequence[AnyClaim]:
        """Which of this setting's claims the report on a whole sweep shows."""
        return found.claims

    def claims_across(
        self, sweep: Sequence["Experiment"], found: Sequence[Findings]
    ) -> Sequence[AnyClaim]:
        """Claims that compare the settings of a sweep. The first setting is asked for them."""
        return ()


def require_distinct(field: str, names: Sequence[str]) -> None:
    """Raises `FieldError` if a field's items share a name."""
    for name in names:
        if names.count(name) > 1:
            raise FieldError(field, f"the name {name!r} is taken. Give each its own.")
