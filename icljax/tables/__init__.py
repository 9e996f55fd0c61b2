"""Real tables: trained models as scikit-learn estimators, and a reader for CSV files."""

import importlib
from typing import TYPE_CHECKING, Any

from icljax.core.extras import optional
from icljax.tables.files import read_csv
from icljax.tables.long_file import CsvFile

if TYPE_CHECKING:
    from icljax.tables.estimators import Classifier, Regressor

__all__ = ["Classifier", "CsvFile", "Regressor", "read_csv"]


def require_scikit_learn() -> None:
    """Raises `InputError` if the extra is not installed."""
    optional("sklearn", "tables")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_scikit_learn()
    return getattr(importlib.import_module("icljax.tables.estimators"), name)
