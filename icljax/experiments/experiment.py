"""One question: which models it needs, and what it finds from them."""

import abc
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple

from icljax.core import FieldError, Learner, Node, Range, kind_of
from icljax.core.errors import unknown
from icljax.evaluation import Claim, Judged, Match, Watch
from icljax.evaluation.claims import MAX_MAIN_CLAIMS, AnyClaim
from icljax.learners import InContext
from icljax.reporting import Findings, Table
from icljax.runs import ModelSpec, RateSearch, Store, Trained
from icljax.runs.rate_search import TRIAL_SEED
from icljax.runs.stored_training import Job

Models = Mapping[str, Sequence[Trained]]


class Searched(NamedTuple):
    """An experiment with the winners of its own search in its fields, and what to report of it."""

    experiment: "Experiment"
    method: list[str]
    tables: dict[str, Table]


class Experiment(Node, abc.ABC):
    """A config's top node.

    Attributes:
      seeds: How many independent runs to make, with seeds 0, 1, and so on. A verdict on a
        method needs at least 3.
      rate_search: Gives each model the learning rate that does best on validation prompts.
      watch: What each model is scored on while it trains, for its logs and the report.
      main_claims: The ids of up to five claims, which makes all the others exploratory. Name them
        before you run the seeds that you report. By default each claim keeps its own mark.
    """

    family: ClassVar[str] = "experiment"
    _training_fields: ClassVar[tuple[str, ...]] = ()  # Plain fields that only `models` reads.
    _may_be_empty: ClassVar[tuple[str, ...]] = ("main_claims",)

    seeds: Annotated[int, Range(1, 1000)] = 1
    rate_search: RateSearch | None = None
    watch: tuple[Watch, ...] | None = None
    main_claims: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_main_claims(self.main_claims or ())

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
        if self.main_claims is None:
            return list(claims)
        return [claim._replace(main=claim.id in self.main_claims) for claim in claims]

    def watches(self, label: str) -> tuple[Watch, ...]:
        """Those of one of its `models`."""
        return self.watch or ()

    def given_flags(self, flags: Collection[str]) -> "Experiment":
        """The experiment, knowing which dotted fields the user set, if it would override them."""
        return self

    def prepared(self, workdir: Path, dry_run: bool) -> "Experiment":
        """The experiment with its data loaded, if it has any. A dry run writes nothing."""
        return self

    @abc.abstractmethod
    def models(self) -> dict[str, ModelSpec]:
        """The models to train for each seed, by label, each after the one that it starts from."""

    def preflight(self) -> None:
        """Raises `InputError` before any training, if this machine cannot do the rest."""

    def search_jobs(self) -> Iterator[Job]:
        """The models that its `rate_search` starts with. A grid that grows needs more."""
        for label, spec in self.models().items() if self.rate_search else ():
            assert self.rate_search
            if spec.start:
                yield Job(f"the start of {label}", spec.start, TRIAL_SEED)
            for rate, trial in self.rate_search.trials(spec).items():
                yield Job(f"{label}, trying {rate:g}", trial, TRIAL_SEED)

    def searched(self, store: Store, run: bool) -> Searched | None:
        """For an experiment that carries out its own `rate_search`, by a score of its own.

        It gives None if the store lacks the result and `run` is false. By default the experiment
        stays as it is, and each of its models is then tuned by its validation loss.
        """
        return Searched(self, [], {})

    def adaptation_passes(self) -> dict[str, int]:
        """By model, the passes over a prompt that `findings` spends on adapting, for a forecast."""
        return {}

    def search_passes(self) -> dict[str, int]:
        """`adaptation_passes` for the `search_jobs`."""
        return {}

    @abc.abstractmethod
    def findings(self, models: Models) -> Findings:
        """Evaluates `models[label][seed]`."""

    def report_answer(self, claims: Sequence[Judged]) -> str:
        """What the report opens with. If it is empty, the report quotes the main verdicts."""
        return ""

    def claims_in(self, sweep: Sequence["Experiment"], found: Findings) -> Sequence[AnyClaim]:
        """Which of this setting's claims the report on a whole sweep shows."""
        return found.claims

    def claims_across(
        self, sweep: Sequence["Experiment"], found: Sequence[Findings]
    ) -> Sequence[Claim | Match]:
        """Claims that compare the settings of a sweep. The first setting is asked for them."""
        return ()


def models_table(models: Models) -> Table:
    """What each model cost, and where it is."""
    rows = [
        {
            "model": label,
            "seed": seed,
            **{size: getattr(model.spec.model, size, None) for size in ("width", "layers")},
            "encoding": _encoding(model.spec.model),
            "weights": model.spec.parameters,
            "steps": model.step,
            "learning_rate": model.spec.train.learning_rate,
            "passes": model.passes,
            "seconds": round(model.seconds),
            "ms_per_step": model.step_seconds and 1e3 * model.step_seconds,
            "folder": f"models/{model.folder.parent.name}/{model.folder.name}",
        }
        for label, by_seed in models.items()
        for seed, model in enumerate(by_seed)
    ]
    caption = (
        "The encoding is how a sequence model turns examples into tokens. Passes count "
        "forward-and-backward passes over one prompt. Steps, passes and seconds leave out any "
        "model that this one started from. Seconds include compilation; the time of a step is "
        "from the fastest run of full-size steps."
    )
    return Table(rows, caption)


def _encoding(model: Learner) -> str | None:
    return kind_of(type(model.tokenizer)) if isinstance(model, InContext) else None


def inequalities(rivals: Mapping[str, Trained]) -> list[str]:
    """A sentence for each way in which some rivals were not treated alike, by over a tenth."""
    budgets = {
        "weights": {name: model.spec.parameters for name, model in rivals.items()},
        "training passes": {name: model.passes for name, model in rivals.items()},
    }
    sentences = []
    for what, sizes in budgets.items() if rivals else ():
        least, most = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        if sizes[most] > 1.1 * sizes[least]:
            sentences.append(
                f"The rivals are not equal: {most} has {sizes[most]:,} {what}, and {least} "
                f"has {sizes[least]:,}."
            )
    return sentences


def interval_note(seeds: int, count: int, unit: str) -> str:
    """Says what the intervals are over."""
    if seeds > 1:
        return f"95% t intervals over {seeds} seeds, each with its own {count:,} test {unit}."
    return f"95% t intervals over {count:,} test {unit}, for one training seed."
