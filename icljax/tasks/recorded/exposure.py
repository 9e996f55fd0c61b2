"""Which recorded datasets a model has trained on, so that it is never scored on them."""

import numpy as np
from jaxtyping import Float

from icljax.core import Dataset, InputError, Node
from icljax.core.datasets import reattached
from icljax.core.nodes import contents, field_types
from icljax.tasks.recorded.task import Recorded

_SAME_ROW = 1e-4  # In standard deviations. Rows are stored in float32.


def recorded_in(value: Node) -> tuple[Recorded, ...]:
    """Each split of recorded data that a task or a model's spec holds, free of any subclass."""
    found = {part.data: part for part in contents(value) if isinstance(part, Recorded)}
    fields = field_types(Recorded)
    return tuple(Recorded(**{k: getattr(task, k) for k in fields}) for task in found.values())


def require_same_columns(task: Recorded, earlier: Recorded) -> None:
    """Raises `InputError` if both name their inputs, share some, and differ at some place."""
    new, old = task.columns or (), earlier.columns or ()
    for found, wanted in zip(new, old, strict=False):
        if found != wanted and {*new} & {*old}:
            raise InputError(
                f"start reads {wanted!r} where this task has {found!r}. Give the file the same "
                "columns and words, and set inputs to start's order."
            )


def require_unseen(task: Recorded, earlier: Recorded) -> None:
    """Raises `InputError` if training on `earlier` may have shown a held-out dataset of `task`.

    A dataset counts as shown if over half of its rows were, in whichever dataset and order.
    """
    from scipy.spatial import KDTree

    if earlier.data == task.data or earlier.dim != task.dim:
        return
    if not isinstance(data := reattached(earlier.data), Dataset):
        raise InputError(
            "start trained on other recorded data, or another split, and may have seen this task's "
            "held-out datasets. Make its task again and keep it in a variable, so that they can be "
            "compared. If you know that it has not, pass unseen=True."
        )
    tree = KDTree(np.unique(np.vstack(_datasets(earlier, data, task, held_out=False)), axis=0))
    distances = (
        tree.query(rows, p=np.inf, distance_upper_bound=_SAME_ROW)[0]
        for rows in _datasets(task, task.data, task, held_out=True)
    )
    if shared := sum(np.isfinite(each).mean() > 0.5 for each in distances):
        raise InputError(
            f"start has trained on the rows of {shared} of this task's held-out datasets. Use its "
            "own split, or leave those out. If rows repeat only by chance, pass unseen=True."
        )


def _datasets(
    task: Recorded, data: Dataset, units: Recorded, held_out: bool
) -> list[Float[np.ndarray, "rows columns"]]:
    """Those that a task holds out, or else trains on, in the standard units of another."""
    arrays = data.on_host
    rows = np.c_[arrays["x"], arrays["y"]] * np.array(task.deviations) + task.means
    rows, wanted = (rows - units.means) / units.deviations, (arrays["part"] > 0) == held_out
    spans = zip(arrays["start"][wanted], arrays["length"][wanted], strict=True)
    return [rows[first : first + length] for first, length in spans]
