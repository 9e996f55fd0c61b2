"""What "Probing In-Context Learning", section 5.2, says of the curves on linear regression."""

from collections.abc import Iterator, Sequence

import numpy as np

from icljax.evaluation import Claim, Match, estimate
from icljax.evaluation.errors import Errors, Scores
from icljax.experiments.architectures.study import Subjects

# A claim, and the architectures that must have learned the task for it to be judged.
Tested = tuple[Claim | Match, list[str]]


def linear_claims(
    test: Errors, validation: Errors, subjects: Subjects, names: Sequence[str], margin: float
) -> Iterator[Tested]:
    """The claims whose subjects are among `names`."""
    gpt2, hyena, mamba = subjects.transformer, subjects.hyena, subjects.mamba

    def above(id: str, statement: str, effect: Scores) -> Claim:
        return Claim(id, f"On linear regression, {statement}", estimate(effect, "prompts"))

    def equal(id: str, subject: str, rival: str, first: str, second: str) -> Match:
        statement = f"With the longest linear context, {subject}'s error equals {rival}."
        return Match(
            id, statement, estimate(test.last(first) - test.last(second), "prompts"), margin
        )

    for role, name in (("hyena", hyena), ("mamba", mamba)):
        if name in names:
            largest_rise = np.diff(test.relative(name).mean(axis=1)).max(axis=1)
            statement = (
                f"On linear regression, {role.title()}'s error falls consistently: no further "
                f"example raises it by {margin:g}."
            )
            effect = estimate(margin - largest_rise[None], "seeds")
            yield Claim(f"{role}_falls_consistently", statement, effect), [name]
    if {gpt2, hyena} <= {*names}:
        both = [gpt2, hyena]
        yield equal("hyena_catches_up", "Hyena", "the transformer's", hyena, gpt2), both
        statement = "Hyena's error with few examples is above the transformer's."
        yield above("hyena_starts_higher", statement, test.early(hyena) - test.early(gpt2)), both
        statement = "Hyena's error with few examples varies more by prompt than the transformer's."
        spread = [np.abs(e - e.mean(axis=1, keepdims=True)) for e in map(test.early, both)]
        yield above("hyena_varies_more_early", statement, spread[1] - spread[0]), both
    if mamba in names:
        statement = "Mamba beats predicting zero."
        yield above("mamba_beats_zero", statement, test.late("zero") - test.late(mamba)), []
        if gpt2 in names:
            yield (
                equal("mamba_catches_up", "Mamba", "the transformer's", mamba, gpt2),
                [gpt2, mamba],
            )
        if "least_squares" in test.raw:
            words = "Mamba", "that of least squares"
            yield equal("mamba_is_near_least_squares", *words, mamba, "least_squares"), [mamba]
    if gpt2 in names and (rivals := [name for name in (hyena, mamba) if name in names]):
        rival = min(rivals, key=lambda name: validation.rises(name).mean())
        statement = (
            "On linear regression, the transformer's error falls the most smoothly: its curve "
            f"rises less than that of {rival}."
        )
        effect = estimate(test.rises(rival) - test.rises(gpt2), "groups of prompts")
        yield Claim("transformer_is_smoothest", statement, effect), [gpt2, *rivals]
