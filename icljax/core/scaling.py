"""Between a user's own units and the standard ones in which learners work."""

from typing import Any, NamedTuple


class Scaling(NamedTuple):
    """A mean and a deviation, or arrays of them by column. The default changes nothing."""

    mean: Any = None
    deviation: Any = None

    def standard(self, values: Any) -> Any:
        """A user's values, as a prompt holds them."""
        return values if self.mean is None else (values - self.mean) / self.deviation

    def original(self, values: Any) -> Any:
        """The inverse of `standard`."""
        return values if self.mean is None else values * self.deviation + self.mean
