"""Old names, until their callers have moved."""

from icljax.evaluation.task_audit import Audit  # noqa: F401
