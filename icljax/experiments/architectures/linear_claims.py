"""What "Probing In-Context Learning", section 5.2, says of the curves on linear regression."""

from collections.abc import Iterator

import numpy as np

from icljax.evaluation import ByUnit, Claim, Scores, no_worse, positive
from icljax.evaluation.errors import rises, share_above
from icljax.evaluation.intervals import interval_of
from icljax.experiments.architectures.study import Subjects

# A claim, and the architectures that must have learned the task for it to be judged.
Tested = tuple[Claim, list[str]]


def linear_claims(
    test: Scores, validation: Scores, subjects: Subjects, margin: float, share: float
) -> Iterator[Tested]:
    """The claims whose subjects were scored."""
    gpt2, hyena, mamba, case = subjects.transformer, subjects.hyena, subjects.mamba, subjects.linear
    test, opening = test.select(condition=case), "On linear regression,"
    names = {*test.predictors}

    def early(name: str) -> ByUnit:
        """The mean from one example to a quarter of the longest context."""
        curves = test.of(name)
        return curves[..., 1 : 1 + max(1, curves.shape[-1] // 4)].mean(axis=-1)

    for role, name in (("hyena", hyena), ("mamba", mamba)):
        if name in names:
            largest_rise = np.diff(test.of(name).mean(axis=1)).max(axis=1)
            statement = (
                f"{opening} {role.title()}'s error falls consistently: no further example raises "
                f"it by {margin:g}."
            )
            yield positive(f"{role}_falls_consistently", statement, margin - largest_rise), [name]
    for role, name in (("hyena", hyena), ("mamba", mamba)):
        if {name, gpt2} <= names:
            statement = (
                f"With the longest linear context, {role.title()}'s error is under {share:.0%} "
                "above the transformer's."
            )
            lead = interval_of(-share_above(test.last(name), test.last(gpt2)))
            yield no_worse(f"{role}_catches_up", statement, lead, share), [name, gpt2]
    if {mamba, "least_squares"} <= names:
        statement = (
            f"With the longest linear context, Mamba's error is under {margin:g} above that of "
            "least squares."
        )
        lead = interval_of(test.last("least_squares") - test.last(mamba))
        yield no_worse("mamba_is_near_least_squares", statement, lead, margin), [mamba]
    if {*(both := [gpt2, hyena])} <= names:
        statement = f"{opening} Hyena's error with few examples is above the transformer's."
        yield positive("hyena_starts_higher", statement, early(hyena) - early(gpt2)), both
        statement = (
            f"{opening} Hyena's error with few examples varies more with the test prompts than "
            "the transformer's."
        )
        spread = [np.abs(e - e.mean(axis=1, keepdims=True)) for e in map(early, both)]
        yield positive("hyena_varies_more_early", statement, spread[1] - spread[0]), both
    if mamba in names:
        gain = test.late("zero") - test.late(mamba)
        yield positive("mamba_beats_zero", f"{opening} Mamba beats predicting zero.", gain), []
    if gpt2 in names and (rivals := [name for name in (hyena, mamba) if name in names]):
        rival = min(rivals, key=lambda name: rises(validation, name, case).mean())
        statement = (
            f"{opening} the transformer's error falls the most smoothly: its curve rises less "
            f"than that of {rival}."
        )
        less = rises(test, rival, case) - rises(test, gpt2, case)
        claim = positive("transformer_is_smoothest", statement, less, "groups of prompts")
        yield claim, [gpt2, *rivals]
