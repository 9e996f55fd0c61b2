"""How a model is trained."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeAlias

import optax

from icljax.core import FieldError, Node
from icljax.core.limits import Fraction, NonNegative, Positive, Size, Steps, StepsOrZero
from icljax.training.chosen_steps import ChosenSteps, checked_choice, chosen_steps
from icljax.training.given_optimizers import has_own_rate, optimizer_name

# A node holds any of these as its `optimizer_name`.
Optimizer: TypeAlias = str | optax.GradientTransformation | Callable[..., Any]


def _name_optimizer(settings: Any) -> None:
    try:
        object.__setattr__(settings, "optimizer", optimizer_name(settings.optimizer))
    except FieldError as error:
        raise error.under("optimizer") from None


class Train(Node):
    """Optimisation settings.

    Attributes:
      batch_size: Draws a step: prompts, or domains under meta-level MAML.
      microbatch: The most draws that a device handles at once. By default, what fits a CPU's
        cache or an accelerator's memory. It changes only memory, speed and rounding.
      together: The most models that train at once, among those that differ only in their seed,
        learning rate, weight decay or clipping. By default, one on each CPU core, or as many as
        fit an accelerator. It changes only memory, speed and rounding.
      optimizer: "muon", "adam", "adamw", "sgd", or the name of any other in optax, such as "lion".
        It may also be an optax optimizer with its own rate or schedule, or a function that makes
        one from the schedule, as `lambda rate: optax.lion(rate, b1=0.95)` does.
      weight_decay: Of the matrices under "adamw", and of the hidden ones under "muon".
      warmup: The share of the steps over which "cosine" rises to the learning rate.
      clip: The largest gradient norm; 0 for no limit.
      patience: Stops after this many validations with no new best, and returns the best weights.
        0 never stops early. Validations during a curriculum do not count.
      monitor: Logs the validation loss even with no patience, and changes nothing else.
      validation_size: Draws in the fixed validation set, scored each `validate_every` steps.
      precision: Of float32 matrix products in training. "default" is JAX's: TF32 on a GPU and
        bfloat16 on a TPU. "high" is TF32 on a GPU and three bfloat16 passes on a TPU. "highest" is
        float32, which a CPU always uses. Prompts are drawn, and models scored, at "highest".
      keep: The steps whose weights stay on disk: a list, a number n for every nth, or "log" for
        a dozen on a log scale ("log 30" for 30). `icljax.load(folder, step=)` opens one.
    """

    # These change what is written along the way, never the weights.
    bookkeeping: ClassVar[tuple[str, ...]] = ("log_every", "checkpoint_every", "keep")

    steps: Steps = 2000
    batch_size: Size = 64
    microbatch: Size | None = None
    together: Size | None = None
    optimizer: Optimizer = "muon"
    learning_rate: Positive = 3e-3
    weight_decay: NonNegative = 0.0
    schedule: Literal["constant", "cosine"] = "cosine"
    warmup: Fraction = 0.05
    clip: NonNegative = 1.0
    patience: StepsOrZero = 0
    monitor: bool = False
    validate_every: Steps = 250
    validation_size: Size = 1024
    log_every: Steps = 50
    checkpoint_every: Steps = 1000
    precision: Literal["default", "high", "highest"] = "default"
    keep: ChosenSteps | None = None

    @property
    def kept_steps(self) -> tuple[int, ...]:
        """The steps that `keep` names."""
        return () if self.keep is None else chosen_steps("keep", self.keep, self.steps)

    @property
    def validates(self) -> bool:
        """Whether the loss on held-out draws of the final size is taken as training goes."""
        return self.monitor or self.patience > 0

    @property
    def unused(self) -> tuple[str, ...]:
        """The fields that the others leave with no effect."""
        validation = () if self.validates else ("validate_every", "validation_size")
        if self.has_own_rate:
            return (*validation, "learning_rate", "schedule", "warmup")
        return (*validation, *["warmup"] * (self.schedule == "constant"))

    @property
    def has_own_rate(self) -> bool:
        """Whether the optimizer came with its learning rate or schedule."""
        return has_own_rate(str(self.optimizer))

    @property
    def _incidental(self) -> tuple[str, ...]:
        only_logged = () if self.patience else ("validate_every", "validation_size")
        return (*self.bookkeeping, "monitor", "microbatch", "together", *only_logged, *self.unused)

    def check(self) -> None:
        _name_optimizer(self)
        if self.optimizer not in ("adamw", "muon") and self.weight_decay:
            fix = "Set it to 0, or use 'adamw', or give it to an optax optimizer."
            raise FieldError("weight_decay", f"serves only 'muon' and 'adamw'. {fix}")
        if self.keep is not None:
            object.__setattr__(self, "keep", checked_choice("keep", self.keep))
            _ = self.kept_steps


class TrainOverrides(Node):
    """A part of an experiment. Each of these fields, if set, overrides the experiment's `train`."""

    steps: Steps | None = None
    batch_size: Size | None = None
    microbatch: Size | None = None
    optimizer: Optimizer | None = None
    learning_rate: Positive | None = None
    weight_decay: NonNegative | None = None
    warmup: Fraction | None = None
    patience: StepsOrZero | None = None

    def __post_init__(self) -> None:
        if self.optimizer is not None:
            _name_optimizer(self)
        super().__post_init__()

    def training(self, shared: Train) -> Train:
        """The settings for this part."""
        overrides = {k: v for k, v in vars(self).items() if k in vars(shared) and v is not None}
        return shared.replace(**overrides)
